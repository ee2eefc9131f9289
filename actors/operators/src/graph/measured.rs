//! Finds the measures in an app's streams.

use std::sync::Arc;

use millrace_config::Node;
use millrace_formats::Schema;

use super::{Graph, GraphBuilder, Operator};
use crate::StreamId;
use crate::measures::{Measure, MeasureColumns};

/// What a pass needs to account for the rows and measures of each step.
pub(crate) struct FlowPlan {
    /// By stream.
    pub(crate) streams: Vec<FlowStream>,
    pub(crate) steps: Vec<FlowStep>,
}

pub(crate) struct FlowStream {
    pub(crate) label: Arc<str>,
    pub(crate) measures: MeasureColumns,
    /// How many steps read it.
    pub(crate) readers: usize,
}

pub(crate) struct FlowStep {
    pub(crate) inputs: Vec<StreamId>,
    pub(crate) output: StreamId,
    pub(crate) is_union: bool,
}

impl GraphBuilder<'_> {
    /// Call it before any step is read.
    pub fn measure(&mut self, section: &Node) {
        self.measures = Measure::read_all(section).unwrap_or_default();
    }

    /// The measures, each with the scale that it has in the streams so far.
    pub fn measures(&self) -> Vec<Measure> {
        let with_scale = |(measure, _): &(Measure, Node)| {
            let columns = self.streams.iter().filter_map(|declared| measure.column_in(&declared.stream.schema));
            let mut measure = measure.clone();
            measure.scale = columns.map(|column| column.scale).max().unwrap_or(0);
            measure
        };
        self.measures.iter().map(with_scale).collect()
    }

    pub(super) fn measures_in(&self, schema: &Schema) -> MeasureColumns {
        MeasureColumns::of(self.measures.iter().map(|(measure, _)| measure), schema)
    }

    /// Reports each measure that no stream and no sink has.
    fn check_measures(&self) {
        let streams = self.streams.iter().enumerate().filter(|(at, _)| self.graph.ledger != Some(StreamId(*at)));
        let is_in_doubt = |fields: &Node| {
            let names = fields.one_or_more().unwrap_or_default().iter().filter_map(Node::text);
            let mut all = streams.clone().flat_map(|(_, declared)| names.clone().map(|name| (&declared.stream, name)));
            all.any(|(stream, name)| stream.may_have(name) && stream.schema.position(name).is_none())
        };
        for (measure, fields) in &self.measures {
            let sinks = self.graph.nodes.iter().filter(|node| node.kind == "sink").map(|node| &node.schema);
            let mut schemas = streams.clone().map(|(_, declared)| &declared.stream.schema).chain(sinks);
            if schemas.all(|schema| measure.column_in(schema).is_none()) && !is_in_doubt(fields) {
                fields.problem(
                    format!("no stream and no sink has an int or decimal field for the measure `{}`", measure.name),
                    "check the name; sums of floats are not exact, so CAST a float to a decimal",
                );
            }
        }
    }

    /// `None` if the app has no measures.
    pub(super) fn flow_plan(&self) -> Option<Arc<FlowPlan>> {
        self.measures.first()?;
        self.check_measures();
        let Graph { chain, context, stateful, labels, .. } = &self.graph;
        let steps = Vec::from_iter(chain.iter().chain(context).map(|step| FlowStep {
            inputs: step.operator.inputs(stateful),
            output: step.output,
            is_union: matches!(step.operator, Operator::Union(_)),
        }));
        let mut streams = Vec::from_iter(self.streams.iter().zip(labels).map(|(declared, label)| FlowStream {
            label: label.clone(),
            measures: self.measures_in(&declared.stream.schema),
            readers: 0,
        }));
        steps.iter().flat_map(|step| &step.inputs).for_each(|input| streams[input.0].readers += 1);
        Some(Arc::new(FlowPlan { streams, steps }))
    }
}
