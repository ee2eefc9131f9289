//! What waits for an app, and what has not come.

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
    /// The senders whose numbers have a gap.
    pub(crate) with_gaps: Vec<SenderStatus>,
    /// The names of those that have sent nothing for too long. The source as a whole has an empty one.
    pub(crate) silent: Vec<String>,
}
