//! A list of steps with one input and one output, and no app around it. A segment runs one on the rows that it loads.

use arrow_array::ArrayRef;
use jiff::tz::TimeZone;
use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt};
use millrace_formats::Schema;

use super::builder::peek;
use super::{Graph, GraphBuilder};
use crate::registry::STEP_TYPES;
use crate::steps::{explode, filter, reject, select, set};
use crate::stream::Stream;
use crate::{Batch, ConsumerLog, Pass, Reject, StreamId};

/// The steps that need nothing but the row, and send it nowhere else.
const STEPS: &[Opt] =
    &[set::STEP.option, filter::STEP.option, reject::STEP.option, select::STEP.option, explode::STEP.option];
pub(crate) const PIPELINE: Kind = Kind::List(&Kind::Map(STEPS));

pub(crate) struct Pipeline {
    graph: Graph,
    input: StreamId,
    output: StreamId,
}

/// Reports what a step may have in a chain, but not here.
fn check_step(step: &Node) -> Option<()> {
    let entries = step.entries()?;
    let is_allowed = |key: &Node| STEPS.iter().any(|option| key.is(option.name));
    let is_step = |key: &Node| STEP_TYPES.options().iter().any(|option| key.is(option.name));
    if let Some((key, _)) = entries.iter().find(|(key, _)| is_step(key) && !is_allowed(key)) {
        let names = Vec::from_iter(STEPS.iter().map(|option| option.name)).join(", ");
        return key.refuse(format!("`{}` cannot run in a load", key.text()?), format!("the steps here are: {names}"));
    }
    step.fields(STEPS).filter(|_| entries.iter().all(|(key, _)| is_allowed(key)))?;
    match peek(step, filter::STEP.option).and_then(|condition| peek(condition, filter::ELSE)) {
        Some(branch) => branch.refuse("a load has no other stream for `else`", "remove it"),
        None => Some(()),
    }
}

impl Pipeline {
    /// Also returns the stream that the last step gives. After a mistake, some of its fields are in doubt.
    pub(crate) fn read(steps: &Node, schema: Schema, zone: &TimeZone) -> (Self, Stream) {
        let mut builder = GraphBuilder::new(zone, &[], None);
        let mut stream = Stream::of(Some(schema));
        stream.check_names(steps);
        let input = builder.declare(stream, None, "", false);
        let mut output = input;
        for (number, step) in (1..).zip(builder.admit_steps(steps)) {
            builder.above = Some(output);
            match check_step(step) {
                Some(()) => builder.step(step, &format!("steps.{number}"), None),
                None => builder.streams[output.0].stream.doubt_all(),
            }
            output = builder.above.unwrap_or(output);
        }
        let stream = builder.streams.swap_remove(output.0).stream;
        (Self { graph: builder.graph, input, output }, stream)
    }

    /// Returns what is left of the rows, and the rejects.
    pub(crate) fn run(&self, columns: Vec<ArrayRef>) -> Result<(Option<Batch>, Vec<Reject>), StoreError> {
        let mut pass = Pass::new(self.graph.labels.len(), columns[0].len(), None, ConsumerLog::default());
        pass.begin(self.input, columns, None);
        for step in &self.graph.chain {
            step.run(&mut pass, &crate::Lookups::default())?;
        }
        Ok((pass.get(self.output), pass.finish().rejects))
    }
}
