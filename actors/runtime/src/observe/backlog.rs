//! The input that waits for an app, and the input that is missing.

use std::collections::BTreeMap;

use millrace_connectors::api::WaitingFiles;

use crate::senders::SenderStatus;

#[derive(Clone, Default)]
pub(crate) struct Backlog {
    pub(crate) sources: BTreeMap<String, SourceBacklog>,
    pub(crate) exchange_files: u64,
    pub(crate) state_bytes: u64,
}

#[derive(Clone, Default)]
pub struct SourceBacklog {
    pub(crate) waiting: WaitingFiles,
    /// The senders whose sequence numbers have a gap.
    pub(crate) with_gaps: Vec<SenderStatus>,
    /// The senders that have sent nothing for `silent_after`. An empty name stands for the whole source.
    pub(crate) silent: Vec<String>,
    /// The hosts that cannot be read, each with the cause.
    pub(crate) down: BTreeMap<String, String>,
}
