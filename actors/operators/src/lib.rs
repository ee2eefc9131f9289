//! Type-checks and runs expressions and steps. The crate does no I/O: the caller supplies the state store and the time.
//!
//! Every step that an app file can name is listed in `registry.rs`.

mod consumers;
mod custom;
mod expr;
mod file_values;
mod graph;
mod grouping;
mod lookups;
mod measures;
mod pass;
mod registry;
mod segment;
mod stateful;
mod step_type;
mod steps;
mod stream;
#[cfg(test)]
mod tests;
mod totals;

pub use consumers::{ConsumerLog, Consumption};
pub use custom::{CustomStep, Value, register_step};
pub use expr::ExpressionError;
pub use file_values::{FileExpression, FileValueError, FileValues};
pub use graph::{
    CONTEXT_LIST, CallTimes, ExchangePoint, Graph, GraphBuilder, GraphNode, LEDGER, Partitioning, RowCondition,
    RowSource, STEP_LIST, Sink, SourceBatch, SourceStreams, Step, held_fields, held_values, partition_of,
};
pub use grouping::{Grouping, read_pattern};
pub use lookups::{DatedVersion, Lookups};
pub use measures::{MEASURES, Measure, MeasureColumn, MeasureColumns};
pub use pass::{
    Batch, CheckedKeys, Delivery, ExchangeBatch, Fate, Flow, HistoryEvent, Pass, PassHistory, PassOutcome,
    RecordNumbers, Refusal, Reject, TracedValues,
};
pub use registry::stateful_operators;
pub use segment::{LoadSteps, SEGMENT_OPTIONS, SEGMENT_REPEATS, SEGMENT_STEPS, Segment, Store};
pub use stateful::{
    ALL_READ, ClockTick, ClosePlan, CloseTrigger, ContextPass, Cursor, EmittedBatch, EmittedRows, GroupInput,
    GroupOutput, GroupState, MAX_OPEN_PASSES, Outlooks, Page, PartitionError, Reply, RevisionKey, Router, StatefulStep,
};
pub use steps::query::{DatabaseKind, QueryAnswer, QueryKey, QueryShape, RemoteTable, register_database};
pub use steps::sink::{SINK_COLUMNS, SINK_OPTIONS};
pub use steps::{Meter, MeterKind, Reading};
pub use stream::StreamId;
pub use totals::{ControlTotal, FileFacts, FileTotals, RunningTotal, Summaries, TotalError};
