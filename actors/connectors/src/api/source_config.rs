//! The trait that each source implements, and the types of its answers.

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::{AppStore, Input, LedgerEntry, StoreError};
use millrace_formats::Field;
use millrace_operators::ALL_READ;

use super::{AppContext, AppView, Capabilities, InputFile, Probe, Resources, SourceContext, SourceSpec};
use crate::clock;
use crate::disk::relocation::Relocation;
use crate::fault::Fault;
use crate::logbook::LoggedInput;

/// The value of "read up to this time" for a source that cannot promise anything yet.
pub const NOTHING_READ: i64 = i64::MIN;

/// The checked options of one source. Only `capabilities` and `run` are needed for a new connector.
pub trait SourceConfig: Any + Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Submits splits to the engine, until there is no more input or the app winds down. It is called again after each
    /// restart of the app, and must continue from what has committed.
    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>>;

    /// Like `run`, for files that an operator has named.
    fn read_files<'a>(&'a self, _: SourceContext<'a>, _: Vec<InputFile>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(async { Ok(()) })
    }

    /// How many of its units may be uncommitted at once, given the app's number of chains. A source whose units wait in
    /// memory needs a limit.
    fn max_units_in_flight(&self, _chains: usize) -> Option<usize> {
        None
    }

    /// Tries the connections and the rights that it needs.
    fn probe(&self, _: &dyn AppView, _: &SourceSpec) -> Vec<Probe> {
        Vec::new()
    }

    /// The hosts that it cannot read at present, each with the cause. The app goes on without them.
    fn down_hosts(&self, _: &Resources) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// The fields that each record gets from its message, such as the key.
    fn metadata(&self) -> Vec<Field> {
        Vec::new()
    }

    /// How long a unit stays open if the app does not say, where the usual time would keep senders waiting.
    fn cut_age(&self) -> Option<Duration> {
        None
    }

    /// Describes an input that no other source of the same app may read, such as "standard input".
    fn exclusive(&self) -> Option<String> {
        None
    }

    /// The stream of another app that it reads.
    fn imported_stream(&self) -> Option<&str> {
        None
    }

    /// Whether it would read the files that a sink writes into this directory.
    fn reads_directory(&self, _: &Path) -> bool {
        false
    }

    /// Checks the source against the app's other sources and sinks.
    fn conflicts_in(&self, _: &dyn AppView) -> Vec<Conflict> {
        Vec::new()
    }

    /// Why it cannot run beside this source of another app. The text continues "the apps `a` and `b` ".
    fn conflict_with(&self, _: &SourceSpec) -> Option<String> {
        None
    }

    /// Checks the source against the state that an earlier version of it has stored.
    fn check_state(&self, _: &AppStore) -> Result<Option<StateMismatch>, StoreError> {
        Ok(None)
    }

    /// The local directories to create when the app is started or reloaded.
    fn directories_to_create(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Called once when the server starts, after the same method of all sinks of all apps.
    fn on_server_start(&self, _: AppContext) -> Result<(), Fault> {
        Ok(())
    }

    /// Archives the input of these committed units. It must be idempotent, because it is called again after a crash.
    fn archive(&self, _: &dyn AppView, _: &[&LedgerEntry]) -> Result<(), Fault> {
        Ok(())
    }

    fn failed_input(&self, _: AppContext, _: FailedUnit) -> Result<FailedInput, Fault> {
        Ok(FailedInput::NotKept)
    }

    fn retry(&self, _: AppContext, _: FailedUnit) -> Result<Retry, Fault> {
        Ok(Retry::Nothing)
    }

    /// What must be done so that it reads again what it has read since a backup. It changes nothing.
    fn rewind(&self, _: &dyn AppView, _later: &[&LoggedInput]) -> Result<Rewind, Fault> {
        Ok(Rewind::Impossible("the other side does not repeat what it has delivered".into()))
    }

    /// The files that a rewind has returned and that still wait, each with its position among those of all sources.
    /// `source` is this source's position in the app.
    fn returned_files(&self, _: &dyn AppView, _source: usize) -> Result<Vec<(u64, InputFile)>, Fault> {
        Ok(Vec::new())
    }

    /// The files that have come into its archive since this time, which is in microseconds since the epoch.
    fn archived_since(&self, _: &dyn AppView, _time: i64) -> Result<Vec<(PathBuf, Metadata)>, Fault> {
        Ok(Vec::new())
    }

    /// An input directory in which another server is running this app.
    fn locked_directory(&self, _: &dyn AppView) -> Option<PathBuf> {
        None
    }

    /// Counts its backlog, for operators. It is called on a thread of its own, also while the app is stopped.
    fn visit_waiting_files(&self, _: &dyn AppView, _: &Resources, _: &dyn StoreAccess, _: &mut dyn FnMut(WaitingFile)) {
    }

    /// Returns the time up to which the input has been read, at the end of a `--once` run that started at `began`.
    /// `is_caught_up` says that the run has read all input that was ready at its start.
    fn read_until(&self, _: AppContext, _began: i64, is_caught_up: bool) -> i64 {
        if is_caught_up { ALL_READ } else { NOTHING_READ }
    }
}

pub enum Rewind {
    Possible {
        /// The files to return. A source that goes on from the position in its state has none.
        files: Vec<Relocation>,
        /// Whether its records will come in their original order.
        is_in_order: bool,
    },
    /// Some input is gone, and an operator may be able to put it back. The text names it.
    Missing(String),
    /// With the reason.
    Impossible(String),
}

impl Rewind {
    /// For a source that makes the same records again by itself.
    pub(crate) const BY_ITSELF: Self = Self::Possible { files: Vec::new(), is_in_order: true };

    /// For a source that goes on from its position in another system, which may have dropped records since.
    pub(crate) fn unless_it_has_read(later: &[&LoggedInput]) -> Self {
        match later.iter().find(|input| input.has_records) {
            None => Self::BY_ITSELF,
            Some(LoggedInput { unit, .. }) => {
                Self::Impossible(format!("it is not certain that the other side still has the records of unit {unit}"))
            }
        }
    }
}

/// A conflict between a source and another part of its app.
pub struct Conflict {
    pub message: String,
    pub help: &'static str,
}

/// Why an edited source cannot continue with the stored state.
pub struct StateMismatch {
    pub message: String,
    pub help: &'static str,
}

pub struct WaitingFile<'a> {
    /// As the ledger will have it.
    pub name: &'a Path,
    pub bytes: u64,
    /// When it last changed, in microseconds since the epoch.
    pub since: i64,
    /// Whether it is a whole file that is ready to be read.
    pub is_ready: bool,
}

/// The files that wait to be read.
#[derive(Clone, Copy, Default)]
pub struct WaitingFiles {
    pub files: u64,
    pub bytes: u64,
    /// When the oldest file last changed, in microseconds since the epoch.
    pub since: Option<i64>,
    /// Like `since`, but only for whole files that are ready to be read.
    pub ready_since: Option<i64>,
}

impl WaitingFiles {
    pub fn add(&mut self, WaitingFile { bytes, since, is_ready, .. }: WaitingFile) {
        self.files += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        self.since = self.since.into_iter().chain([since]).min();
        self.ready_since = self.ready_since.into_iter().chain(is_ready.then_some(since)).min();
    }

    pub fn age(&self) -> Duration {
        self.since.map(clock::since).unwrap_or_default()
    }
}

/// Gives access to the app's state for one query at a time, so that a slow listing does not keep the state from being
/// reopened.
pub trait StoreAccess {
    fn ask(&self, question: &dyn Fn(&AppStore) -> Result<bool, Fault>) -> Result<bool, Fault>;
}

/// A unit that has failed, and that an operator wants to be tried again.
#[derive(Clone, Copy)]
pub struct FailedUnit<'a> {
    pub entry: &'a LedgerEntry,
    pub input: &'a Input,
    /// The position of its source in the app.
    pub source: usize,
    /// Failed units of the app. All that have a file of the same name are among them.
    pub all_failed: &'a [LedgerEntry],
}

/// Where the input of a failed unit is now.
pub enum FailedInput {
    /// It waits in this place to be mended.
    At(String),
    /// It has been retried, changed or removed since.
    Gone,
    /// The source cannot read it a second time.
    NotKept,
}

pub enum Retry {
    /// There is nothing to retry: the input has been retried or removed since it failed.
    Nothing,
    /// This file is ready to be read again.
    File(InputFile),
    /// The source's next listing finds the input of this name.
    AtNextListing(PathBuf),
    /// This file cannot be moved back, because another file of its name is waiting in the input directory.
    Blocked(PathBuf),
}
