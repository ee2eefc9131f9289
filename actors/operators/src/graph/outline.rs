//! An app's sources, steps and sinks as the app file has them, for display in the console and the CLI.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use millrace_config::Node;
use millrace_formats::{Schema, Type};

use crate::expr::{Expression, RowErrors, Scope};
use crate::stream::Stream;
use crate::{Batch, Pass, StreamId};

pub struct GraphNode {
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
    /// The fields whose values this node has computed.
    pub computed: Vec<String>,
    output: Output,
}

/// A condition on the rows of one node.
pub struct RowCondition(Expression);

enum Output {
    /// The node has no stream of its own. All of its rows go to the nodes below it.
    None,
    Stream(StreamId),
    Sink(usize),
}

impl super::Graph {
    /// Whether all rows of the node at this position come from the ledger.
    pub fn reads_only_ledger(&self, node: usize) -> bool {
        let inputs = &self.nodes[node].inputs;
        !inputs.is_empty() && inputs.iter().all(|input| self.nodes[*input].kind == "ledger")
    }
}

impl GraphNode {
    pub(super) fn new(name: &str, kind: &'static str, inputs: Vec<usize>) -> Self {
        Self {
            name: name.into(),
            kind,
            subject: None,
            inputs,
            context: None,
            schema: Schema::default(),
            columns: Vec::new(),
            computed: Vec::new(),
            output: Output::None,
        }
    }

    pub(super) fn with_stream(self, id: StreamId, stream: &Stream) -> Self {
        let columns = stream.own_fields();
        let schema = stream.schema.project(&columns);
        let computed = schema.names().filter(|name| stream.writers[*name] == [id]).map(str::to_owned).collect();
        Self { schema, columns, computed, output: Output::Stream(id), ..self }
    }

    pub(super) fn with_sink(self, sink: usize, schema: Schema) -> Self {
        Self { columns: (0..schema.fields.len()).collect(), schema, output: Output::Sink(sink), ..self }
    }

    pub(super) fn stream(&self) -> Option<StreamId> {
        if let Output::Stream(stream) = self.output { Some(stream) } else { None }
    }

    pub fn has_rows(&self) -> bool {
        !matches!(self.output, Output::None)
    }

    /// Reads a condition on the node's fields.
    pub fn condition(&self, text: &Node, zone: &TimeZone) -> Option<RowCondition> {
        let scope = Scope { stream: &Stream::of(Some(self.schema.clone())), zone };
        Expression::read_as(text, scope, Type::Bool).map(RowCondition)
    }

    /// The rows of one of the node's batches that meet the condition. A row for which it fails does not.
    pub fn rows_meeting(&self, RowCondition(condition): &RowCondition, batch: &Batch) -> BooleanBuffer {
        let columns = Vec::from_iter(self.columns.iter().map(|at| batch.columns[*at].clone()));
        condition.test(&columns, &batch.live, &mut RowErrors::new())
    }

    /// The node's output in a pass whose steps have all run.
    pub fn rows<'p>(&self, pass: &'p Pass) -> Option<&'p Batch> {
        match self.output {
            Output::None => None,
            // The shard that sent the records has already shown the chain's rows.
            Output::Stream(_) if self.context.is_none() && pass.is_received() => None,
            Output::Stream(stream) => pass.rows(stream),
            Output::Sink(sink) => pass.delivered(sink),
        }
    }
}
