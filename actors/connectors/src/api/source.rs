//! How a kind of source is registered, and what the engine knows about one source.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_config::{Fields, Kind, Opt, Registered};
use millrace_formats::archive::enclosing_names;
use millrace_formats::{DecodingConfig, Schema};
use regex::Regex;

use super::{Guarantee, SourceConfig};

#[derive(Clone, Copy)]
pub struct SourceKind {
    /// The key that selects this kind in a source's options.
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

/// The form of a source's input. It decides which of the common source options are allowed.
#[derive(Clone, Copy)]
pub enum InputKind {
    /// Files with names, from a directory or another store. The source's own options include [`FileRules`].
    NamedFiles,
    /// Whole files that have no names of their own.
    Bodies,
    /// A stream of records, which `cut` divides into units.
    Stream,
    /// A stream in which each message is decoded on its own. The app file must name a `format`.
    Messages,
    /// A stream of records that the source itself turns into JSON, so there is no `format`.
    Objects,
    /// Rows with named columns, so there is no `format`.
    Rows,
    /// Rows with named columns, in Arrow files. The source's own options include `where`.
    ArrowRows,
    /// Records that the source generates, with this schema.
    Generated(fn() -> Schema),
}

impl InputKind {
    pub const WHERE: Opt = Opt::new("where", Kind::Text, "A condition. Rows for which it is not true are filtered.");
    pub const FIELDS: Opt = Opt::new(
        "fields",
        Kind::Named(&Kind::Text),
        "Further fields, each with the part of the message that it gets, such as key or header.NAME.",
    );
}

/// What [`SourceKind::read`] is given.
#[derive(Clone, Copy)]
pub struct SourceOptions<'a> {
    pub name: &'a str,
    /// The map below the connector's key.
    pub own: Fields<'a>,
    /// `None` if the format's options have an error, which has been reported already.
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
    /// The source's options, if they are of this type.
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
    /// The members of an archive that are not input.
    pub skipped_members: Option<Regex>,
    pub has_unique_names: bool,
    pub finds_duplicates: bool,
    /// Whether its files are also compared with the files of other sources.
    pub shares_duplicates: bool,
    /// The names of the hosts that it collects from. Each file's path then starts with the name of its host.
    pub hosts: Vec<String>,
}

impl Default for FileRules {
    fn default() -> Self {
        Self {
            pattern: None,
            skipped_members: None,
            has_unique_names: false,
            finds_duplicates: true,
            shares_duplicates: true,
            hosts: Vec::new(),
        }
    }
}

impl FileRules {
    /// The host that the file at this path has come from. A file that an operator has named may have none.
    pub fn host_of(&self, path: &Path) -> Option<&str> {
        self.hosts.iter().map(String::as_str).find(|host| path.parent().is_some_and(|folder| folder.starts_with(host)))
    }

    /// The names that the pattern captures.
    pub fn captures(&self) -> impl Iterator<Item = &str> {
        self.pattern.iter().flat_map(Regex::capture_names).flatten()
    }

    /// The value of each capture for the file at this path. A member of an archive takes what its own name lacks from
    /// the archive's name.
    pub fn captured(&self, path: &Path) -> Vec<String> {
        let Some(pattern) = self.pattern.as_ref().filter(|_| self.captures().next().is_some()) else {
            return Vec::new();
        };
        let own = path.file_name().unwrap_or_default().to_string_lossy();
        let names = Vec::from_iter([own].into_iter().chain(enclosing_names(path)));
        let matches = Vec::from_iter(names.iter().filter_map(|name| pattern.captures(name)));
        let value = |capture| matches.iter().find_map(|found| found.name(capture)).map_or("", |value| value.as_str());
        self.captures().map(|capture| value(capture).to_owned()).collect()
    }
}

/// The size and the age at which a unit of a stream ends.
#[derive(Clone, Copy)]
pub struct CutLimits {
    pub bytes: usize,
    /// Measured from the unit's first record.
    pub age: Duration,
}

/// What a source can do, and what it needs.
#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    /// Units of a source with a higher priority go first.
    pub priority: usize,
    /// Whether it tells the engine up to when its input has been read, so that windows can wait for a backlog.
    pub reports_progress: bool,
    /// Whether each file can be read independently, so that the files can be divided among shards.
    pub can_be_sharded: bool,
    /// Whether each unit is only a part of a file, so that no header, trailer or total can be checked.
    pub reads_parts_of_files: bool,
    pub after_reading: AfterReading,
    /// Whether it opens connections on its actor's thread.
    pub is_client: bool,
    /// Whether it keeps running while the app is paused. It must then check [`super::Engine::may_take_input`] itself.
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
    /// It stays in a remote store, at least for a while. The source remembers it by its name.
    StaysInStore,
}

/// What a source does under `--once`.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Once {
    #[default]
    ReadsWhatIsThere,
    /// It waits for senders, so it is not opened.
    StaysClosed,
    /// It would never end. The text says why, and follows the source's name in a message.
    NeverEnds(&'static str),
}
