//! Type-checks and runs expressions and steps. It does no I/O: it is handed its state store and its clock.

mod expr;
mod graph;
mod grouping;
mod pass;
mod segment;
mod stateful;
mod steps;
mod stream;
#[cfg(test)]
mod tests;

pub use graph::{Graph, GraphBuilder, Sink, Step};
pub use grouping::{Grouping, read_pattern};
pub use pass::{Batch, Delivery, Pass, Refusal, Reject, Settled};
pub use segment::Segment;
pub use stateful::{Bucket, ClosedRows, Cursor, Ended, GroupState, Page, Routed, Router, Share, StatefulStep};
pub use stream::StreamId;
