//! Wires `record_number()` and `unit()`.
//!
//! A chain runs before its unit has a number. So a step that calls `unit()` runs after the chain, as the stateless
//! steps of a context do, and so does everything below it.

use millrace_config::Node;

use super::{Graph, GraphBuilder, Operator};
use crate::expr::calls;
use crate::steps::Cite;
use crate::stream::{CHANNEL, RECORD_NUMBER, UNIT};
use crate::{Pass, RecordNumbers, StreamId};

/// Whether any value in this part of the app file has the call.
fn has_call(node: &Node, call: &str) -> bool {
    if node.is_single() {
        calls(node, call)
    } else if node.is_map() {
        node.entries().unwrap_or_default().iter().any(|(_, value)| has_call(value, call))
    } else {
        node.list().unwrap_or_default().iter().any(|item| has_call(item, call))
    }
}

impl GraphBuilder<'_> {
    /// The stream, with a hidden field for each of the two functions that the `reader` calls.
    pub(super) fn cited(&mut self, mut input: StreamId, reader: &Node, label: &str) -> StreamId {
        // Only the rows that come from records have this field.
        if self.streams[input.0].stream.schema.position(CHANNEL).is_none() {
            return input;
        }
        for call in [RECORD_NUMBER, UNIT].into_iter().filter(|call| has_call(reader, call)) {
            let mut stream = self.streams[input.0].stream.clone();
            let cite = Cite::new(call, &mut stream);
            let output = self.declare_inner(stream, label, call == UNIT || self.streams[input.0].is_in_context);
            self.add(output, Operator::Stateless(input, Box::new(cite)));
            self.graph.cites_records = true;
            self.graph.cites_units |= call == UNIT;
            input = output;
        }
        input
    }
}

impl Graph {
    /// Whether an expression calls `unit()`.
    pub fn cites_units(&self) -> bool {
        self.cites_units
    }

    /// Tells a pass which records it has. `unit` is the unit that has read them, if that has its number yet.
    pub fn identify(&self, pass: &mut Pass, unit: Option<u64>, number_of: impl Fn(usize) -> u64) {
        if self.cites_records {
            pass.unit = unit;
            pass.numbers = RecordNumbers::of(pass.records(), number_of);
        }
    }
}
