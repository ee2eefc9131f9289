//! A sink's `where` and `columns`. They run as a step, so that the books count the rows that no sink wanted or could
//! write.

use millrace_checkpoint::StoreError;
use millrace_config::{Fields, Kind, Opt};
use millrace_formats::{Malformed, OutputFormat, Schema};

use super::columns::{COLUMN_LIST, read_expressions};
use super::{Filter, Stateless, StepRun};
use crate::Batch;
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::{Reason, Refusal};

pub(crate) const FROM: Opt =
    Opt::new("from", Kind::TEXTS, "The streams that the sink writes. Without it, the sink reads the last step.");
pub(crate) const WHERE: Opt = Opt::new("where", Kind::Text, "The sink writes only the rows that meet this condition.");
pub const SINK_COLUMNS: Opt =
    Opt::new("columns", COLUMN_LIST, "The columns to write. Without it, the sink writes every field.");

/// The options of a sink that [`GraphBuilder::sink`](crate::GraphBuilder::sink) reads.
pub const SINK_OPTIONS: &[Opt] = &[FROM, WHERE, SINK_COLUMNS];

pub(crate) struct Deliver {
    sink: usize,
    filter: Option<Filter>,
    columns: Vec<Expression>,
    format: OutputFormat,
    pub(crate) schema: Schema,
}

impl Deliver {
    pub(crate) fn read(options: Fields, scope: Scope, sink: usize, format: OutputFormat) -> Option<Self> {
        let filter = options.optional(WHERE, |condition| Filter::read(condition, scope, None));
        let stream = scope.stream;
        let own = scope.stream.own_fields();
        let (columns, schema) = match options.get(SINK_COLUMNS) {
            Some(list) => read_expressions(list, scope)?,
            None => (own.iter().map(|at| Expression::field(*at, stream)).collect(), stream.schema.project(&own)),
        };
        Some(Self { sink, filter: filter?, columns, format, schema })
    }
}

impl Stateless for Deliver {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        run.pass.skip_consumed(run.step, batch);
        if let Some(filter) = &self.filter {
            filter.apply(batch, run)?;
        }
        let mut errors = RowErrors::new();
        let columns =
            Vec::from_iter(self.columns.iter().map(|value| value.evaluate(&batch.columns, &batch.live, &mut errors)));
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        let misfits = self.format.unwritable_rows(&self.schema, &columns, batch.live.set_indices());
        let refusal = |Malformed { row, detail }| Refusal { row, reason: Reason::Malformed, detail };
        run.pass.refuse(run.step, batch, misfits.into_iter().map(refusal).collect());
        run.pass.deliver(self.sink, run.step, Batch { columns, ..batch.clone() });
        Ok(())
    }
}
