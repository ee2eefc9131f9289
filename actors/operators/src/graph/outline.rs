//! An app's sources, steps and sinks as the app file has them, for display in the console and the CLI.

use std::sync::Arc;

use millrace_formats::Schema;

use crate::stream::Stream;
use crate::{Batch, Pass, StreamId};

pub struct Part {
    pub name: Arc<str>,
    /// The step's operator, or one of `source`, `records`, `branch`, `ledger` and `sink`.
    pub kind: &'static str,
    /// The store of a `lookup`, or the reason of a `reject`.
    pub subject: Option<String>,
    /// The positions of the nodes that this node reads. They all come before it.
    pub inputs: Vec<usize>,
    /// Which of the app's contexts it runs in.
    pub context: Option<usize>,
    /// The fields that a sink would write. `columns` has their positions in the node's batches.
    pub schema: Schema,
    pub columns: Vec<usize>,
    outflow: Outflow,
}

enum Outflow {
    /// The node has no stream of its own. All of its rows go to the nodes below it.
    None,
    Stream(StreamId),
    Sink(usize),
}

impl Part {
    pub(super) fn new(name: &str, kind: &'static str, inputs: Vec<usize>) -> Self {
        Self {
            name: name.into(),
            kind,
            subject: None,
            inputs,
            context: None,
            schema: Schema::default(),
            columns: Vec::new(),
            outflow: Outflow::None,
        }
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

    /// The node's output in a pass whose steps have all run.
    pub fn rows<'p>(&self, pass: &'p Pass) -> Option<&'p Batch> {
        match self.outflow {
            Outflow::None => None,
            // The shard that sent the records has already shown the chain's rows.
            Outflow::Stream(_) if self.context.is_none() && pass.is_received() => None,
            Outflow::Stream(stream) => pass.rows(stream),
            Outflow::Sink(sink) => pass.delivered(sink),
        }
    }
}
