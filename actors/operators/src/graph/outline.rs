//! An app's sources, steps and sinks as its author has written them, for all that shows them to people.

use std::sync::Arc;

use millrace_formats::Schema;

use crate::stream::Stream;
use crate::{Batch, Pass, StreamId};

pub struct Part {
    pub name: Arc<str>,
    /// The step's operator; or `source`, `records`, `branch`, `ledger` or `sink`.
    pub kind: &'static str,
    /// The store of a `lookup`, or the reason of a `reject`.
    pub subject: Option<String>,
    /// The parts that it reads, by position. They all stand before it.
    pub inputs: Vec<usize>,
    /// Which of the app's contexts it runs in.
    pub context: Option<usize>,
    /// The fields that a sink would write, and where the part's batches have them.
    pub schema: Schema,
    pub columns: Vec<usize>,
    outflow: Outflow,
}

enum Outflow {
    /// Its rows all go on in the parts below it.
    None,
    Stream(StreamId),
    Sink(usize),
}

impl Part {
    pub(super) fn new(name: &str, kind: &'static str, inputs: Vec<usize>) -> Self {
        let (subject, context, schema, columns) = Default::default();
        Self { name: name.into(), kind, subject, inputs, context, schema, columns, outflow: Outflow::None }
    }

    pub(super) fn giving(self, id: StreamId, stream: &Stream) -> Self {
        let columns = stream.own_fields();
        Self { schema: stream.schema.project(&columns), columns, outflow: Outflow::Stream(id), ..self }
    }

    pub(super) fn delivering(self, sink: usize, schema: Schema) -> Self {
        Self { columns: (0..schema.fields.len()).collect(), schema, outflow: Outflow::Sink(sink), ..self }
    }

    pub fn has_rows(&self) -> bool {
        !matches!(self.outflow, Outflow::None)
    }

    /// What it has given out in a pass whose steps have all run.
    pub fn rows<'p>(&self, pass: &'p Pass) -> Option<&'p Batch> {
        match self.outflow {
            Outflow::None => None,
            // The shard that has handed the records on has seen these.
            Outflow::Stream(_) if self.context.is_none() && pass.is_received() => None,
            Outflow::Stream(stream) => pass.rows(stream),
            Outflow::Sink(sink) => pass.delivered(sink),
        }
    }
}
