//! Finds the sinks and steps that keep something of a record, so that giving it to them again would count it twice.

use std::collections::HashMap;
use std::sync::Arc;

use super::Graph;
use crate::StatefulStep;

impl Graph {
    /// Whether the sink or step with this label keeps a record's values. A `dedup` keeps only its key.
    pub fn keeps_values(&self, label: &str) -> bool {
        self.lineage(label).is_some() && !self.stateful.iter().any(|step| step.name() == label && step.is_dedup())
    }

    /// Those below this step, each with whether it numbers the copies of a record as the step does.
    pub(crate) fn takers_below(&self, step: &StatefulStep) -> HashMap<Arc<str>, bool> {
        let mut is_below = Vec::new();
        for node in &self.nodes {
            is_below.push(node.inputs.iter().any(|input| is_below[*input] || *self.nodes[*input].name == *step.name()));
        }
        let below =
            self.nodes.iter().zip(is_below).filter(|(node, is_below)| *is_below && self.keeps_values(&node.name));
        below.map(|(node, _)| (node.name.clone(), self.lineage(&node.name) == self.lineage(step.name()))).collect()
    }
}
