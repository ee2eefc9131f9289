//! A sink's `where` and `columns`. They run as a step, so that the books know what no sink wanted.

use millrace_config::Fields;
use millrace_formats::Schema;

use super::{Filter, Run, Stateless};
use crate::Batch;
use crate::expr::Scope;

pub(crate) struct Deliver {
    sink: usize,
    filter: Option<Filter>,
    columns: Vec<usize>,
}

impl Deliver {
    /// The step, and the columns that the sink writes.
    pub(crate) fn read(options: Fields, scope: Scope, sink: usize) -> Option<(Self, Schema)> {
        let filter = options.optional("where", |condition| Filter::read(condition, scope));
        let schema = &scope.stream.schema;
        let columns =
            options.or("columns", (0..schema.fields.len()).collect(), |list| scope.stream.read_fields(list))?;
        let written = schema.project(&columns);
        Some((Self { sink, filter: filter?, columns }, written))
    }
}

impl Stateless for Deliver {
    fn apply(&self, batch: &mut Batch, run: &mut Run) {
        if let Some(filter) = &self.filter {
            filter.apply(batch, run);
        }
        let columns = self.columns.iter().map(|position| batch.columns[*position].clone()).collect();
        run.pass.deliver(self.sink, Batch { columns, ..batch.clone() });
    }
}
