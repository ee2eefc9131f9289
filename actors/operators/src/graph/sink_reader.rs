//! Reads the part of a sink that runs as a step: its input, its condition and its columns.

use std::sync::Arc;

use crate::StatefulStep;
use millrace_config::{Fields, Node};
use millrace_formats::OutputFormat;

use super::{GraphBuilder, GraphNode, LEDGER, Sink};
use crate::MeasureColumns;
use crate::consumers::SINK_LABEL;
use crate::steps::Deliver;
use crate::steps::sink::{FROM, SINK_COLUMNS, WHERE};

impl GraphBuilder<'_> {
    /// Reads a sink's `from`, `where` and `columns`. Sinks are numbered in the order of these calls.
    pub fn sink(&mut self, name: &Node, options: Fields, format: OutputFormat) -> Option<Sink> {
        if self.is_too_large() {
            return None;
        }
        let sink = self.sinks;
        self.sinks += 1;
        let ends = self.streams.iter().filter(|declared| !declared.is_read_by_a_step).count();
        let inputs = match options.get(FROM) {
            Some(from) => self.named_streams(from),
            None if ends > 1 || ends == 1 && self.above.is_none() => {
                name.refuse("the streams branch, so this sink must say `from`", self.stream_choices())
            }
            None => self.above.map(|above| vec![above]),
        };
        inputs.iter().flatten().for_each(|input| self.streams[input.0].is_read_by_a_sink = true);
        let is_in_context = inputs.iter().flatten().any(|input| self.streams[input.0].is_in_context);
        let reads_ledger = inputs.iter().flatten().all(|input| self.graph.ledger == Some(*input));
        let label = format!("{SINK_LABEL}{}", name.text()?);
        if let Some(ledger) = self.graph.ledger.filter(|id| self.streams[id.0].graph_node.is_none())
            && self.streams[ledger.0].is_read_by_a_sink
        {
            self.add_node(Some(ledger), GraphNode::new(LEDGER, "ledger", Vec::new()));
        }
        let graph_node = GraphNode::new(&label, "sink", self.nodes_of(inputs.as_deref().unwrap_or_default()));
        let input = self.input(inputs, options.get(FROM).unwrap_or(name), false, &label, is_in_context);
        let input = options
            .get(WHERE)
            .into_iter()
            .chain(options.get(SINK_COLUMNS))
            .fold(input, |input, reader| self.cited(input, reader, &label));
        let deliver = Deliver::read(options, self.scope(input), sink, format)?;
        let schema = deliver.schema.clone();
        let file_fields = self.streams[input.0].stream.file_fields.clone();
        self.add_node(None, graph_node.with_sink(sink, schema.clone()));
        self.note_consumer(&label, input, 0);
        self.end(input, &label, Box::new(deliver));
        let lineage = &self.streams[input.0].stream.lineage;
        let is_total_above =
            |step: &Arc<StatefulStep>| step.gives_totals() && lineage.upstreams.contains(&step.name().into());
        Some(Sink {
            name: name.name()?.to_owned(),
            measures: if reads_ledger { MeasureColumns::default() } else { self.measures_in(&schema) },
            schema,
            file_fields,
            additive_step: lineage.additive_step.clone(),
            has_totals: self.graph.stateful.iter().any(is_total_above),
        })
    }
}
