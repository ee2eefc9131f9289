//! The supervised actors that run an app.
//!
//! An [`AppPlan`] is a checked app file. A [`Server`] runs apps: `engine` has the actors of one app, and `supervisor`
//! keeps them alive. The engine reaches sources and sinks only through the traits of `millrace_connectors`.
//!
//! The public modules are for `millrace_cluster`, which runs a server for each shard that it holds.

mod audit;
mod correction;
pub mod engine;
mod errors;
mod history;
mod ledger_row;
pub mod lookup_manager;
mod meters;
mod numbering;
pub mod observe;
mod offline;
pub mod plan;
mod senders;
pub mod server;
mod snapshots;
pub mod spool;
pub mod state;
pub mod state_paths;
pub mod supervisor;
pub mod trail;
mod values;

pub use audit::{
    AccountReport, AmendRequest, Discrepancy, EditRequest, FailedFile, FailedFiles, HeldReject, LedgerCursor,
    LedgerPage, Query, Question, Reconciliation, RejectCount, RejectList, ReportLine, Side, WaitingList, WaitingRow,
    WriteOffRequest,
};
pub use engine::{AmendAnswer, Amended, Replayed};
pub use errors::{EditError, RequestError, RunError, StartError};
pub use ledger_row::{Changes, EditRow, Figures, LedgerRow, MeasureLine, OUTCOMES, OutputRow, WrittenOffRow};
pub use lookup_manager::{
    BadLine, Entry, Export, Load, LoadKind, LoadPart, Loaded, LookupError, Rows, SegmentChange, SegmentStatus,
};
pub use millrace_checkpoint::{Books, StepBooks};
pub use millrace_formats::{Compression, CustomDecoder, Inspection, Type, inspect, register_decoder};
pub use millrace_operators::{CustomStep, Value, register_step, stateful_operators};
pub use observe::{
    AppState, AppStatus, Column, Files, HistoryPoint, HistoryStatus, RecordPlace, SampleRow, Sampling, SinkLag,
    SourceStatus, StreamSample,
};
pub use offline::{
    AmountReport, CorrectionGoal, CorrectionReport, CorrectionRequest, Job, Rejection, Rerun, RerunRequest, Runner,
    SinkReport, Trial, TrialResult, ask as ask_state, changed_segments, forget_sender, outdated_segments, plan_edits,
    work_out_corrections,
};
pub use offline::{BackupChoices, RestoredApp, Rewound, restore_backup, restore_history};
pub use plan::{AppError, AppPlan, AppSource, Outline, OutlineNode};
pub use senders::{Gap, SenderStatus};
pub use server::{
    AggregatePage, AggregateQuery, EditEffects, Options, Posted, Posting, RetriedFiles, RunProgress, Server, Task,
};
pub use state::{AppBackup, Backup, BackupManifest, check as check_state, restore, verify_backup};
pub use supervisor::{ActorState, ActorStatus, CommandError};
