//! What a source remembers of the files on its hosts: in the state those that it has read, and in memory those that
//! wait.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::Digest;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Version;
use crate::api::{Resources, WaitingFile};
use crate::connector_state;

/// A file whose unit has committed.
#[derive(Clone, Encode, Decode)]
pub(super) struct ReadFile {
    pub(super) version: Version,
    pub(super) digest: Digest,
    pub(super) unit: u64,
    pub(super) has_failed: bool,
    /// Whether its records have not been counted, so that it must not be moved or deleted.
    pub(super) must_stay: bool,
}

/// The path comes first, so that the entries of a renamed source or host can be found.
pub(super) fn key(path: &str, source: &str, host: &str) -> Vec<u8> {
    connector_state::key(connector_state::REMOTE_FILES, &[path.as_bytes(), source.as_bytes(), host.as_bytes()])
}

/// The start of the keys of all files whose paths start with this text.
pub(super) fn key_prefix(start: &str) -> Vec<u8> {
    connector_state::key(connector_state::REMOTE_FILES, &[start.as_bytes()])
}

/// A file that has not been read in this version.
#[derive(Clone, Copy)]
pub(super) struct Unread {
    pub(super) version: Version,
    /// When this version was first listed, and the same in microseconds since the epoch.
    pub(super) since: Instant,
    pub(super) first_seen: i64,
    pub(super) lacks_marker: bool,
    pub(super) ends_within_line: bool,
}

#[derive(Default)]
pub(super) struct HostState {
    /// By their paths relative to the host's directory.
    pub(super) unread: HashMap<String, Unread>,
    /// Why the last attempt at the host has failed.
    pub(super) failure: Option<String>,
    /// When its last listing began, in microseconds since the epoch.
    pub(super) listed_at: Option<i64>,
}

impl HostState {
    /// When the oldest file that is complete, or may be, was first seen. A host that is down has none.
    pub(super) fn oldest_ready(&self) -> Option<i64> {
        let ready = self.unread.values().filter(|file| self.failure.is_none() && !file.lacks_marker);
        ready.map(|file| file.first_seen).min()
    }

    pub(super) fn visit_unread(&self, host: &str, visit: &mut dyn FnMut(WaitingFile)) {
        for (path, file) in &self.unread {
            let is_ready = self.failure.is_none() && !file.lacks_marker;
            let name = &Path::new(host).join(path);
            visit(WaitingFile { name, bytes: file.version.size, since: file.first_seen, is_ready });
        }
    }
}

type SharedHostState = Arc<Mutex<HostState>>;

/// By source and host. It outlives the app's restarts, so that they do not make files settle again.
#[derive(Default)]
struct HostStates(Mutex<BTreeMap<(String, String), SharedHostState>>);

pub(super) fn host_state(resources: &Resources, source: &str, host: &str) -> SharedHostState {
    resources.of_app::<HostStates>().0.lock().entry((source.to_owned(), host.to_owned())).or_default().clone()
}
