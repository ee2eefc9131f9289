//! An app's dataflow, to be drawn.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AppPlan, names};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Outline {
    /// Its sources, steps and sinks. Each reads only those before it.
    pub nodes: Vec<OutlineNode>,
    /// Its actors, in the order in which a record meets them.
    pub stages: Vec<Stage>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OutlineNode {
    pub name: String,
    /// The step's operator; or `source`, `records` for a record type, `branch`, `ledger` or `sink`.
    pub kind: String,
    /// The store of a `lookup`, or the reason of a `reject`.
    pub subject: Option<String>,
    /// The nodes that it reads, by position from 0.
    pub inputs: Vec<usize>,
    /// The context that it runs in, from 1.
    pub context: Option<usize>,
    /// Whether it takes records in, and gives rows of its own out.
    pub holds_rows: bool,
    /// For an aggregate whose open windows can be read, the fields of `by`.
    pub live_key: Option<Vec<String>>,
    /// How many rows it has given out since the app was started or reloaded, unless it only passes them to others.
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
            ("sink", names::sinks(self)),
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
