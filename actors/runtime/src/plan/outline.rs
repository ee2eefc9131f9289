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
        }
    }
}
