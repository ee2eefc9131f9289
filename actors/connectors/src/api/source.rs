//! A source: its options, what it can do, and what the engine asks of it.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::{AppStore, Input, LedgerEntry, StoreError};
use millrace_config::{Fields, Kind, Opt, Registered};
use millrace_formats::{DecodingConfig, Schema};
use millrace_operators::ALL_READ;
use regex::Regex;

use super::{AppContext, AppView, Guarantee, InputFile, Resources, SourceContext};
use crate::clock;
use crate::fault::Fault;

/// As a time up to which a source's input has been read: none of it is known to be read.
pub const NOTHING_READ: i64 = i64::MIN;

#[derive(Clone, Copy)]
pub struct SourceKind {
    /// Its key in a source.
    pub option: Opt,
    pub guarantee: Guarantee,
    pub input: InputKind,
    pub read: fn(SourceOptions) -> Option<Arc<dyn SourceConfig>>,
}

impl Registered for SourceKind {
    fn option(&self) -> Opt {
        self.option
    }
}

/// What a source brings. That decides which of the options that all sources share go with it.
#[derive(Clone, Copy)]
pub enum InputKind {
    /// Files with names, from a directory or another store. The source's own options include [`FileRules`].
    NamedFiles,
    /// Whole files that have no names of their own.
    Bodies,
    /// A stream of records, which `cut` divides into units.
    Stream,
    /// The same, where each message is decoded on its own. The app file must name a `format`.
    Messages,
    /// Rows with named columns, so there is no `format`.
    Rows,
    /// The same, as Arrow files. The source's own options include `where`.
    ArrowRows,
    /// Records that the source makes up, with this schema.
    Generated(fn() -> Schema),
}

impl InputKind {
    pub const WHERE: Opt = Opt::new("where", Kind::Text, "A condition. Rows for which it is not true are filtered.");
}

/// What [`SourceKind::read`] is given.
#[derive(Clone, Copy)]
pub struct SourceOptions<'a> {
    pub name: &'a str,
    /// The map below the connector's key.
    pub own: Fields<'a>,
    /// Absent after a mistake, which has been reported.
    pub decoding: Option<&'a DecodingConfig>,
    pub rules: &'a FileRules,
    /// The directory of the app file.
    pub base: &'a Path,
}

/// A source of an app, as connectors see it.
#[derive(Clone)]
pub struct SourceSpec {
    pub name: String,
    pub decoding: DecodingConfig,
    pub rules: FileRules,
    pub cut_limits: CutLimits,
    /// Whether each file is checked against control totals.
    pub has_totals: bool,
    pub config: Arc<dyn SourceConfig>,
}

impl SourceSpec {
    /// Its options, if it belongs to the connector that has this type for them.
    pub fn config_as<T: SourceConfig>(&self) -> Option<&T> {
        (&*self.config as &dyn Any).downcast_ref()
    }

    pub fn capabilities(&self) -> Capabilities {
        self.config.capabilities()
    }
}

/// Which files a source wants, and what makes one a duplicate.
#[derive(Clone)]
pub struct FileRules {
    /// Without a pattern, every name matches.
    pub pattern: Option<Regex>,
    pub has_unique_names: bool,
    pub finds_duplicates: bool,
    /// Whether its files are compared with those of other sources.
    pub shares_duplicates: bool,
}

impl Default for FileRules {
    fn default() -> Self {
        Self { pattern: None, has_unique_names: false, finds_duplicates: true, shares_duplicates: true }
    }
}

impl FileRules {
    /// The names that the pattern captures.
    pub fn captures(&self) -> impl Iterator<Item = &str> {
        self.pattern.iter().flat_map(Regex::capture_names).flatten()
    }
}

/// When a unit of a stream ends.
#[derive(Clone, Copy)]
pub struct CutLimits {
    pub bytes: usize,
    /// Counted from its first record.
    pub age: Duration,
}

/// What a source can do, and what it needs.
#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    /// Units of a source with a higher priority go first.
    pub priority: usize,
    /// Whether it tells the engine up to when its input has been read, so that windows can wait for a backlog.
    pub reports_progress: bool,
    /// Whether any of its files can be read without a look at the others, so that shards can share them.
    pub can_be_sharded: bool,
    /// Whether each unit is only a part of a file, so that no header, trailer or total can be checked.
    pub reads_parts_of_files: bool,
    pub after_reading: AfterReading,
    /// Whether it opens connections on its actor's thread.
    pub is_client: bool,
    /// Whether it runs while the app takes no input. It must then ask [`Engine::may_take_input`] itself.
    pub runs_while_paused: bool,
    pub reads_standard_input: bool,
    pub once: Once,
}

/// What becomes of a whole file once its unit has committed.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum AfterReading {
    /// It is moved away, or there never was a file.
    #[default]
    Gone,
    /// It stays in its directory. The source remembers it by its name and its inode.
    StaysInDirectory,
    /// It stays in a remote store. The source remembers it by its name.
    StaysInStore,
}

/// What a source does under `--once`.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Once {
    #[default]
    ReadsWhatIsThere,
    /// It waits for senders, so it is not opened.
    StaysClosed,
    /// It would never end, for this reason.
    NeverEnds(&'static str),
}

/// Why a source cannot stand beside another part of its app.
pub struct Conflict {
    pub message: String,
    pub help: &'static str,
}

/// Why an edited app cannot go on with the stored state.
pub struct StateMismatch {
    pub message: String,
    pub help: &'static str,
}

/// The files that wait to be read.
#[derive(Clone, Copy, Default)]
pub struct WaitingFiles {
    pub files: u64,
    pub bytes: u64,
    /// When the oldest file last changed, in microseconds since the epoch.
    pub since: Option<i64>,
    /// The same, among the whole files that lack nothing but their turn.
    pub ready_since: Option<i64>,
}

impl WaitingFiles {
    pub fn age(&self) -> Duration {
        self.since.map(clock::since).unwrap_or_default()
    }
}

/// Lends the app's state for one question at a time, so that a slow listing does not keep it from being reopened.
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
    /// All failed units of the app.
    pub all_failed: &'a [LedgerEntry],
}

pub enum Retry {
    /// The input has been tried again or taken away since it failed.
    Nothing,
    /// This file is input again.
    File(InputFile),
    /// The source's next listing finds the input of this name.
    AtNextListing(PathBuf),
    /// This file stays where it is, because another of its name is waiting.
    Blocked(PathBuf),
}

/// The checked options of one source. Only `capabilities` and `run` are needed for a new connector.
pub trait SourceConfig: Any + Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Hands splits to the engine. Ends when there is no more input, or the app winds down. It starts anew, from what
    /// has committed, after each restart of the app.
    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>>;

    /// Like `run`, for files that an operator has named.
    fn read_files<'a>(&'a self, _: SourceContext<'a>, _: Vec<InputFile>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(async { Ok(()) })
    }

    /// How many of its units may be uncommitted at once, in an app with so many chains. A source whose units wait in
    /// memory needs a limit.
    fn max_units_in_flight(&self, _chains: usize) -> Option<usize> {
        None
    }

    /// What no other source of the same app may read, in words for a message.
    fn exclusive(&self) -> Option<String> {
        None
    }

    /// The stream of another app that it reads.
    fn imported_stream(&self) -> Option<&str> {
        None
    }

    /// Whether it would take the files that a sink writes into this directory.
    fn reads_directory(&self, _: &Path) -> bool {
        false
    }

    /// Checks it against the app's other sources and sinks.
    fn conflicts_in(&self, _: &dyn AppView) -> Vec<Conflict> {
        Vec::new()
    }

    /// Why it cannot run beside this source of another app. The text continues "the apps `a` and `b` ".
    fn conflict_with(&self, _: &SourceSpec) -> Option<String> {
        None
    }

    /// Checks it against what an earlier version of the source has stored.
    fn check_state(&self, _: &AppStore) -> Result<Option<StateMismatch>, StoreError> {
        Ok(None)
    }

    /// The local directories to create when the app is started or reloaded.
    fn directories_to_create(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Is called once when the server starts, after all sinks of all apps have been claimed.
    fn on_server_start(&self, _: AppContext) -> Result<(), Fault> {
        Ok(())
    }

    /// Moves the input of these committed units out of the way. After a crash it is called for them again.
    fn archive(&self, _: &dyn AppView, _: &[&LedgerEntry]) -> Result<(), Fault> {
        Ok(())
    }

    fn retry(&self, _: AppContext, _: FailedUnit) -> Result<Retry, Fault> {
        Ok(Retry::Nothing)
    }

    /// Counts its backlog, for operators. It is called on a thread of its own, also while the app is stopped.
    fn waiting_files(&self, _: &dyn AppView, _: &Resources, _: &dyn StoreAccess) -> WaitingFiles {
        WaitingFiles::default()
    }

    /// At the end of a `--once` run that began at `began`: the time up to which its input has been read. If the run
    /// `is_caught_up`, it has taken all input that was ready then.
    fn read_until(&self, _: AppContext, _began: i64, is_caught_up: bool) -> i64 {
        if is_caught_up { ALL_READ } else { NOTHING_READ }
    }
}
