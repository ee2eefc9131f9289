//! An app's dataflow, to be drawn.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AppPlan, names};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Outline {
    /// The app's sources, steps and sinks. Each reads only nodes that are earlier in the list.
    pub nodes: Vec<OutlineNode>,
    /// The app's actors, in the order in which a record passes through them.
    pub stages: Vec<Stage>,
    /// The fields by which a record can be traced. It is null if the app has no `trace`.
    pub traced_fields: Option<Vec<String>>,
    /// Whether rejected records are held for a replay.
    pub holds_rejects: bool,
    /// The names of the app's lookup segments.
    pub segments: Vec<String>,
    /// The sinks that have no `corrections`.
    pub uncorrected_sinks: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OutlineNode {
    pub name: String,
    /// The step's operator. For other nodes it is `source`, `records` (a record type), `branch`, `ledger` or `sink`.
    pub kind: String,
    /// The store of a `lookup`, or the reason of a `reject`.
    pub subject: Option<String>,
    /// The positions, from 0, of the nodes that this node reads.
    pub inputs: Vec<usize>,
    /// The number, from 1, of the context that the node runs in.
    pub context: Option<usize>,
    /// Whether the node holds records back and emits rows of its own.
    pub holds_rows: bool,
    /// The fields of `by`, if the node is an aggregate whose open windows can be queried.
    pub live_key: Option<Vec<String>>,
    /// How many rows the node has emitted since the app was started or reloaded. It is null for a node that only routes
    /// rows.
    pub rows: Option<u64>,
    pub fields: Vec<String>,
    /// Those of the `fields` whose values the node has computed.
    pub computed: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Stage {
    /// `ingestion`, `chain`, `sequencer`, `context`, `sink`, `checkpointer` or `publisher`.
    pub role: String,
    pub actors: Vec<String>,
}

impl AppPlan {
    pub fn outline(&self) -> Outline {
        self.outline_with(&vec![0; self.graph.nodes().len()])
    }

    pub(crate) fn outline_with(&self, rows: &[u64]) -> Outline {
        let node = |(node, rows): (&millrace_operators::GraphNode, &u64)| {
            let mut steps = self.graph.stateful_steps().iter();
            let step = steps.find(|step| node.context.is_some() && step.name() == &*node.name);
            OutlineNode {
                name: node.name.to_string(),
                kind: node.kind.to_owned(),
                subject: node.subject.clone(),
                inputs: node.inputs.clone(),
                context: node.context.map(|context| context + 1),
                holds_rows: step.is_some_and(|step| step.can_flush()),
                live_key: step.and_then(|step| Some(step.aggregate_key()?.names().map(str::to_owned).collect())),
                rows: node.has_rows().then_some(*rows),
                fields: node.schema.names().map(str::to_owned).collect(),
                computed: node.computed.clone(),
            }
        };
        let above = [
            ("ingestion", names::ingestions(self)),
            ("chain", names::chains(self)),
            ("sequencer", vec![names::sequencer(self)]),
        ];
        let below = [
            ("sink", names::sinks(self).into_iter().chain(names::trail(self)).collect()),
            ("checkpointer", vec![names::checkpointer(self)]),
            ("publisher", [names::publishers(self), vec![names::archiver(self)]].concat()),
        ];
        let stages =
            above.into_iter().chain(names::contexts(self).into_iter().map(|groups| ("context", groups))).chain(below);
        Outline {
            nodes: self.graph.nodes().iter().zip(rows).map(node).collect(),
            stages: stages.map(|(role, actors)| Stage { role: role.to_owned(), actors }).collect(),
            traced_fields: self.trace.as_ref().map(|trace| {
                let by = trace.fields.fields.len() - usize::from(trace.has_time);
                trace.fields.names().take(by).map(str::to_owned).collect()
            }),
            holds_rejects: !self.keep_rejects.is_zero(),
            segments: self.segments.iter().map(|plan| plan.name().to_owned()).collect(),
            uncorrected_sinks: Vec::from_iter(
                self.sinks.iter().filter(|sink| sink.corrections.is_none()).map(|sink| sink.name.clone()),
            ),
        }
    }
}
