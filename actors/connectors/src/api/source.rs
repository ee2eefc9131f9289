//! How a kind of source is registered, and what the engine knows about one source.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_config::{Fields, Kind, Opt, Registered};
use millrace_formats::{DecodingConfig, Schema};
use regex::Regex;

use super::{Guarantee, SourceConfig};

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
