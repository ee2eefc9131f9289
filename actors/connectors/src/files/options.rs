//! The options under a source's `files`: where the files are, when one is ready, and what happens to it afterwards.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use millrace_config::{Fields, Kind, Node, Opt, all};
use millrace_formats::Compression;
use regex::Regex;

use super::layout;
use crate::api::{Directory, FileRules};
use crate::disk::same_path;
use crate::file_store::readiness::{MARKER, Marker, ORDER, RECURSIVE, read_order};
use crate::file_store::selection::FileOrder;
use crate::file_store::{DUPLICATE_SCOPE, DUPLICATES, PATTERN, SKIP_MEMBERS};

const MAX_PRIORITY: usize = 1000;

const DIRECTORY: Opt =
    Opt::new("directory", Kind::TEXTS, "The directory in which the files arrive, or a list of directories.");
const SETTLE: Opt = Opt::new(
    "settle",
    Kind::Duration,
    "How long a file must stay unchanged before it is read. With a marker, it need not wait.",
)
.default("5s");
const PRIORITY: Opt =
    Opt::new("priority", Kind::Number, "Files of a source with a higher priority are read first.").default("0");
const POLL: Opt =
    Opt::new("poll", Kind::Duration, "The time between two listings. By default it follows how long a listing takes.");
const READ_ONLY: Opt =
    Opt::new("read_only", Kind::Flag, "Leave the files where they are, and remember which have been read.")
        .default("false");
const GROWING: Opt = Opt::new("growing", Kind::Flag, "Read lines as they are added to the files.").default("false");
const ARCHIVE_DIRECTORY: Opt = Opt::new(
    "directory",
    Kind::Text,
    "Where the files go. By default each input directory has a folder called archive.",
);
const BY_DAY: Opt = Opt::new("by_day", Kind::Flag, "Use a folder for each day. This is on if keep is given.");
const KEEP: Opt = Opt::new("keep", Kind::Duration, "Delete the folders of days that are older than this.");
const ARCHIVE_OPTIONS: &[Opt] = &[ARCHIVE_DIRECTORY, BY_DAY, KEEP];
const ARCHIVE: Opt = Opt::new(
    "archive",
    Kind::Either(&Kind::Text, &Kind::Map(ARCHIVE_OPTIONS)),
    "Where a file goes once its unit has committed.",
);
pub(super) const OPTIONS: &[Opt] = &[
    DIRECTORY,
    RECURSIVE,
    PATTERN,
    SKIP_MEMBERS,
    SETTLE,
    MARKER,
    ORDER,
    PRIORITY,
    POLL,
    READ_ONLY,
    GROWING,
    DUPLICATES,
    DUPLICATE_SCOPE,
    ARCHIVE,
];

#[derive(Clone)]
pub(super) struct DirectoryOptions {
    pub(super) directories: Vec<Arc<Directory>>,
    pub(super) is_recursive: bool,
    /// Without a pattern, every name matches.
    pub(super) pattern: Option<Regex>,
    /// How long a file must stay unchanged before it is read.
    pub(super) settle: Duration,
    pub(super) marker: Option<Marker>,
    pub(super) order: FileOrder,
    pub(super) priority: usize,
    /// The time between two listings. By default it depends on how long a listing takes.
    pub(super) poll: Option<Duration>,
    pub(super) handling: Handling,
    pub(super) has_unique_names: bool,
    pub(super) archive: Archive,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Handling {
    /// Read whole, and then moved away.
    Move,
    /// Read whole, and remembered.
    ReadOnly,
    /// Read in slices, as lines are added.
    Growing,
}

#[derive(Clone, Default)]
pub(super) struct Archive {
    /// By default each input directory has its own archive.
    pub(super) directory: Option<PathBuf>,
    pub(super) is_by_day: bool,
    pub(super) keep: Option<Duration>,
}

impl Archive {
    fn read(node: &Node, base: &Path, inputs: &[Arc<Directory>]) -> Option<Self> {
        let read_directory = |node: &Node| match base.join(node.text()?) {
            path if inputs.iter().any(|input| same_path(&input.path, &path)) => {
                node.refuse("archived files would be taken again", "name another directory than the input's")
            }
            path => Some(path),
        };
        if !node.is_map() {
            return Some(Self { directory: Some(read_directory(node)?), ..Self::default() });
        }
        let options = node.fields(ARCHIVE_OPTIONS)?;
        let directory = options.optional(ARCHIVE_DIRECTORY, read_directory);
        let keep = options.optional(KEEP, Node::positive_duration);
        let is_by_day = options.or(BY_DAY, options.get(KEEP).is_some(), |node| match node.boolean()? {
            false if options.get(KEEP).is_some() => node.refuse("`keep` deletes whole days, so it needs `by_day`", ""),
            is_by_day => Some(is_by_day),
        });
        Some(Self { directory: directory?, is_by_day: is_by_day?, keep: keep? })
    }
}

fn read_directories(node: &Node, base: &Path) -> Option<Vec<Arc<Directory>>> {
    let entries = node.one_or_more()?;
    let read = |entry: &Node| Some(Arc::new(Directory { configured: entry.string()?, path: base.join(entry.text()?) }));
    let directories = all(entries.iter().map(read))?;
    let is_repeated =
        |at: &usize| directories[..*at].iter().any(|earlier| same_path(&earlier.path, &directories[*at].path));
    match (1..entries.len()).find(is_repeated) {
        Some(at) => entries[at].refuse("this directory is listed twice", ""),
        None => Some(directories),
    }
}

fn read_handling(options: Fields) -> Option<Handling> {
    let [is_read_only, is_growing] = [READ_ONLY, GROWING].map(|option| options.value(option, Node::boolean));
    let (handling, word, unfit): (_, _, &[Opt]) = match (is_read_only?, is_growing?) {
        (_, true) => {
            (Handling::Growing, "growing", &[ARCHIVE, MARKER, DUPLICATES, DUPLICATE_SCOPE, ORDER, SKIP_MEMBERS])
        }
        (true, _) => (Handling::ReadOnly, "read_only", &[ARCHIVE]),
        _ => return Some(Handling::Move),
    };
    for (name, node) in unfit.iter().filter_map(|option| Some((option.name, options.get(option)?))) {
        node.problem(format!("`{name}` does not go with `{word}`"), "remove it");
    }
    Some(handling)
}

impl DirectoryOptions {
    pub(super) fn read(options: Fields, rules: &FileRules, base: &Path) -> Option<Self> {
        let directories = options.required(DIRECTORY).and_then(|node| read_directories(node, base));
        let archive =
            options.optional(ARCHIVE, |node| Archive::read(node, base, directories.as_deref().unwrap_or_default()));
        let is_recursive = options.value(RECURSIVE, Node::boolean);
        let handling = read_handling(options);
        let marker = options.optional(MARKER, Marker::read);
        let settle = match options.get(MARKER) {
            Some(_) => options.or(SETTLE, Duration::ZERO, Node::duration),
            None => options.value(SETTLE, Node::duration),
        };
        let order = match handling {
            // Read a rotated file's remaining records before those of the newer file that now has its name.
            Some(Handling::Growing) => Some(FileOrder::Time),
            _ => options.value(ORDER, |node| read_order(node, rules)),
        };
        let priority = options.value(PRIORITY, |node| node.count(0..=MAX_PRIORITY));
        let poll = options.optional(POLL, Node::positive_duration);
        Some(Self {
            directories: directories?,
            is_recursive: is_recursive?,
            pattern: rules.pattern.clone(),
            settle: settle?,
            marker: marker?,
            order: order?,
            priority: priority?,
            poll: poll?,
            handling: handling?,
            has_unique_names: rules.has_unique_names,
            archive: archive?.unwrap_or_default(),
        })
    }

    /// The options for files that an operator names. No directory is scanned, and no file is moved. `order` is
    /// for the members of an archive.
    pub(super) fn of_named_files(order: FileOrder) -> Self {
        Self {
            directories: Vec::new(),
            is_recursive: false,
            pattern: None,
            settle: Duration::ZERO,
            marker: None,
            order,
            priority: 0,
            poll: None,
            handling: Handling::ReadOnly,
            has_unique_names: false,
            archive: Archive::default(),
        }
    }

    pub(super) fn wants(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        !self.directories.is_empty()
            && !name.starts_with('.')
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&name))
            && !self.marker.as_ref().is_some_and(|marker| marker.matches(&name))
            && (self.handling != Handling::Growing || Compression::of_name(&name) == Compression::None)
    }

    pub(super) fn watches(&self, directory: &Path) -> bool {
        self.directories.iter().any(|own| same_path(&own.path, directory))
    }

    /// A directory in which the two sources would take each other's files.
    pub(super) fn competes_with(&self, other: &Self) -> Option<&Path> {
        let patterns = self.pattern.as_ref().zip(other.pattern.as_ref());
        let want_the_same = patterns.is_none_or(|(mine, its)| mine.as_str() == its.as_str());
        let moves = self.handling == Handling::Move || other.handling == Handling::Move;
        self.directories.iter().map(|own| &*own.path).find(|own| want_the_same && moves && other.watches(own))
    }

    pub(super) fn archives(&self) -> impl Iterator<Item = PathBuf> {
        let moved = self.directories.iter().filter(|_| self.handling == Handling::Move);
        moved.map(|directory| layout::archive(self, &directory.path))
    }

    /// A shared archive in which one source would delete files that the other wants to keep.
    pub(super) fn disagrees_on_archive(&self, other: &Self) -> Option<PathBuf> {
        self.archives()
            .find(|own| self.archive.keep != other.archive.keep && other.archives().any(|its| same_path(own, &its)))
    }
}
