//! What operators see of a running app: its status, metrics, alerts and samples. No result depends on any of it.

pub mod alerts;
mod backlog;
mod history;
pub mod metrics;
mod samples;
mod stats;
mod status;
mod traffic;

pub(crate) use backlog::{Backlog, SourceBacklog};
pub(crate) use history::History;
pub use history::HistoryPoint;
pub(crate) use samples::Samples;
pub use samples::{Breakpoint, Column, RecordPlace, SampleRow, Sampling, StreamSample};
pub(crate) use stats::{AppStats, CommitStats, Queues};

pub use status::{AppState, AppStatus, Files, HistoryStatus, SinkLag, SourceStatus};
pub(crate) use traffic::{ActorTraffic, Queued, Traffic};
