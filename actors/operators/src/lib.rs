//! Type-checks and runs expressions and steps. The crate does no I/O: the caller supplies the state store and the time.
//!
//! Every step that an app file can name is listed in `registry.rs`.

mod custom;
mod expr;
mod file_values;
mod graph;
mod grouping;
mod pass;
mod registry;
mod segment;
mod stateful;
mod step_type;
mod steps;
mod stream;
mod takers;
#[cfg(test)]
mod tests;
mod totals;

pub use custom::{CustomStep, Value, register_step};
pub use file_values::{FileExpression, FileValues};
pub use graph::{
    Border, CONTEXT_LIST, Division, Graph, GraphBuilder, LEDGER, Part, RowSource, STEP_LIST, Sink, SourceBatch,
    SourceStreams, Step, held_fields, held_values, part_of,
};
pub use grouping::{Grouping, read_pattern};
pub use pass::{Batch, Delivery, Pass, Portion, Refusal, Reject, Settled};
pub use segment::{SEGMENT_OPTIONS, Segment, Store};
pub use stateful::{
    ALL_READ, Closing, Cursor, Ended, Ending, GroupState, Moment, Page, ReleasedRows, Reply, Routed, Router, Share,
    StatefulStep, Subject,
};
pub use steps::sink::SINK_OPTIONS;
pub use steps::{Meter, MeterKind, Reading};
pub use stream::StreamId;
pub use takers::{Takers, Taking};
pub use totals::{ControlTotal, Tally, Trailer};
