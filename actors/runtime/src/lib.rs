//! The supervised actors that run an app.
//!
//! [`App`] is a checked app file. [`Server`] runs apps: `pipeline` has the actors of one app and the file that wires
//! them, `supervisor` keeps them alive, and `files` has every step that touches input and output directories.
//! `inlets` and `outlets` hold the connections that outlast the actors. A [`Node`] of a `cluster` runs a server for
//! each shard that it holds.

mod alerts;
mod app;
mod audit;
mod census;
mod clock;
mod cluster;
mod entries;
mod exports;
mod fault;
mod files;
mod inlets;
mod lookup_manager;
mod meters;
mod metrics;
mod notes;
mod outlets;
mod pipeline;
mod reject_line;
mod remote;
mod rerun;
mod senders;
mod server;
mod state;
mod status;
mod supervisor;
mod trial;
mod values;
mod watch;

pub use app::{App, AppError, Outline, OutlineNode};
pub use audit::{Query, Question};
pub use cluster::{Cluster, ClusterStatus, Member, Node, NodeStatus, ShardStatus, import};
pub use lookup_manager::{
    BadLine, Entry, Export, Load, LoadKind, LoadPart, Loaded, LookupError, Rows, SegmentChange, SegmentStatus,
};
pub use millrace_checkpoint::{Books, StepBooks};
pub use millrace_formats::{Compression, CustomDecoder, Inspection, Type, inspect, register_decoder};
pub use millrace_operators::{CustomStep, Value, register_step};
pub use pipeline::Replayed;
pub use rerun::Rerun;
pub use senders::SenderStatus;
pub use server::{
    AggregatePage, AggregateQuery, Options, Posted, Posting, Progress, RequestError, RetriedFiles, Server, StartError,
    Task,
};
pub use state::{
    AppBackup, Backup, Contents, STATE_IN_USE, ask as ask_state, check as check_state, forget_sender,
    outdated_segments, restore, verify_backup,
};
pub use status::{AppState, AppStatus};
pub use supervisor::{ActorState, ActorStatus, CommandError};
pub use trial::{Rejection, Trial, Tried};
pub use watch::{Column, Moment, Sample, SampleRow, Sampling};
