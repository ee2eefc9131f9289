//! Finds out when each record's call was made, so that a rerun can select calls by their own dates.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use millrace_formats::Type;

use super::{Graph, GraphNode};
use crate::{Pass, StreamId};

/// Where the time of a call first appears on each way through the app.
#[derive(Default)]
pub struct CallTimes {
    /// In the order of the steps.
    places: Vec<Place>,
    /// For each node of the graph, whether all of its input has a time.
    is_known: Vec<bool>,
    have_found_any: AtomicBool,
}

struct Place {
    stream: StreamId,
    column: usize,
    /// For the rows of a window, the column with its end. `column` then has its start.
    end: Option<usize>,
}

fn time_column(node: &GraphNode, name: &str) -> Option<usize> {
    let position = node.schema.position(name).filter(|at| node.schema.fields[*at].ty == Type::Timestamp)?;
    Some(node.columns[position])
}

impl Graph {
    /// The timestamp fields of the sources' records.
    pub fn source_times(&self) -> BTreeSet<&str> {
        let sources = self.nodes.iter().filter(|node| matches!(node.kind, "source" | "records"));
        let fields = sources.flat_map(|node| &node.schema.fields);
        fields.filter(|field| field.ty == Type::Timestamp).map(|field| field.name.as_str()).collect()
    }

    /// Whether a source or a step gives a timestamp field of this name.
    pub fn has_time(&self, field: &str) -> bool {
        self.nodes.iter().any(|node| node.stream().is_some() && time_column(node, field).is_some())
    }

    /// A record's time is the first of these fields that it gets. A window's row that has none spans its window.
    pub fn call_times(&self, fields: &[String]) -> CallTimes {
        let mut times = CallTimes::default();
        let mut gives_time: Vec<bool> = Vec::new();
        for node in &self.nodes {
            let is_known = !node.inputs.is_empty() && node.inputs.iter().all(|input| gives_time[*input]);
            let emits = self.stateful.iter().any(|step| step.can_flush() && Some(step.output) == node.stream());
            let is_carried = is_known && !emits;
            let place = node.stream().filter(|_| !is_carried).and_then(|stream| {
                if let Some(column) = fields.iter().find_map(|field| time_column(node, field)) {
                    return Some(Place { stream, column, end: None });
                }
                let column = time_column(node, "window_start").filter(|_| emits)?;
                Some(Place { stream, column, end: Some(time_column(node, "window_end")?) })
            });
            gives_time.push(is_carried || place.is_some());
            times.is_known.push(is_known);
            times.places.extend(place);
        }
        times
    }
}

impl CallTimes {
    /// Whether every row that reaches the node at this position in the graph has a time.
    pub fn are_known_at(&self, node: usize) -> bool {
        self.is_known[node]
    }

    /// Whether [`Self::records_within`] has ever found a record.
    pub fn have_found_any(&self) -> bool {
        self.have_found_any.load(Ordering::Relaxed)
    }

    /// The records of the pass whose time lies in `calls`. A record with several times, as after an `explode`, counts
    /// if any of them does.
    pub fn records_within(&self, pass: &Pass, calls: &Range<i64>) -> BooleanBuffer {
        let mut within = BooleanBufferBuilder::new(pass.records());
        within.append_n(pass.records(), false);
        for Place { stream, column, end } in &self.places {
            let Some(batch) = pass.rows(*stream) else { continue };
            let times = |column: usize| batch.columns[column].as_primitive::<TimestampMicrosecondType>();
            let starts = times(*column);
            let ends = end.map(times);
            for row in batch.live.set_indices().filter(|row| starts.is_valid(*row)) {
                let start = starts.value(row);
                let last = ends.map_or(start, |ends| start.max(ends.value(row).saturating_sub(1)));
                if start < calls.end && last >= calls.start {
                    within.set_bit(batch.origin(row), true);
                }
            }
        }
        let within = within.finish();
        self.have_found_any.fetch_or(within.count_set_bits() > 0, Ordering::Relaxed);
        within
    }
}
