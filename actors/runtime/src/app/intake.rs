//! A source's `files`: where they are, when one is ready, and what becomes of it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use millrace_config::{Fields, Node, all};
use millrace_formats::Compression;
use regex::Regex;

use super::same_path;

const DEFAULT_SETTLE: Duration = Duration::from_secs(5);
const MAX_PRIORITY: usize = 1000;

pub(crate) struct Intake {
    pub(crate) directories: Vec<Arc<Directory>>,
    pub(crate) is_recursive: bool,
    /// Without one, every name matches.
    pub(crate) pattern: Option<Regex>,
    /// How long a file must stay unchanged before it is taken.
    pub(crate) settle: Duration,
    pub(crate) marker: Option<Marker>,
    pub(crate) order: FileOrder,
    pub(crate) priority: usize,
    /// Without one, it follows how long a listing takes.
    pub(crate) poll: Option<Duration>,
    pub(crate) handling: Handling,
    pub(crate) has_unique_names: bool,
    pub(crate) finds_duplicates: bool,
    /// Whether its files are compared with those of other sources.
    pub(crate) shares_duplicates: bool,
    pub(crate) archive: Archive,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Directory {
    /// As the app file has it. The ledger knows it by this, so that an app can be moved with its files.
    pub(crate) spelled: String,
    pub(crate) path: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Handling {
    /// Read whole, and then moved away.
    Move,
    /// Read whole, and remembered.
    ReadOnly,
    /// Read in parts, as lines are added.
    Growing,
    /// There are none: the source has an inlet.
    NoFiles,
}

#[derive(Clone, Copy, PartialEq)]
enum Duplicates {
    Content,
    Name,
    None,
}

#[derive(Clone)]
pub(crate) enum FileOrder {
    Name,
    Time,
    Capture(String),
}

#[derive(Default)]
pub(crate) struct Archive {
    /// Without one, each input directory has its own.
    pub(crate) directory: Option<PathBuf>,
    pub(crate) is_by_day: bool,
    pub(crate) keep: Option<Duration>,
}

/// The name of the file that says that another is whole.
pub(crate) struct Marker {
    before: String,
    is_of_stem: bool,
    after: String,
}

impl Marker {
    fn read(node: &Node) -> Option<Self> {
        let text = node.text()?;
        let parts = |(place, is_of_stem)| text.split_once(place).map(|(before, after)| (before, is_of_stem, after));
        match [("{name}", false), ("{stem}", true)].into_iter().find_map(parts) {
            Some((before, is_of_stem, after))
                if before.len() + after.len() > 0 && ![before, after].concat().contains(['/', '{', '}', '\0']) =>
            {
                Some(Self { before: before.to_owned(), is_of_stem, after: after.to_owned() })
            }
            _ => node.refuse("a marker's name is made from `{name}` or `{stem}`", "such as '{name}.done', in quotes"),
        }
    }

    /// A stem lacks the last ending, and before that any of compression.
    pub(crate) fn of(&self, file: &Path) -> PathBuf {
        let name = file.file_name().unwrap_or_default();
        let is_packed = Compression::of_name(&file.to_string_lossy()) != Compression::None;
        let stem = (if is_packed { file.file_stem() } else { Some(name) })
            .and_then(|name| Path::new(name).file_stem())
            .filter(|_| self.is_of_stem);
        file.with_file_name(OsString::from_iter([self.before.as_ref(), stem.unwrap_or(name), self.after.as_ref()]))
    }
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
        let options = node.fields(&["directory", "by_day", "keep"])?;
        let directory = options.optional("directory", read_directory);
        let keep = options.optional("keep", Node::positive_duration);
        let is_by_day = options.or("by_day", options.get("keep").is_some(), |node| match node.boolean()? {
            false if options.get("keep").is_some() => {
                node.refuse("`keep` deletes whole days, so it needs them apart", "")
            }
            is_by_day => Some(is_by_day),
        });
        Some(Self { directory: directory?, is_by_day: is_by_day?, keep: keep? })
    }
}

fn read_directories(node: &Node, base: &Path) -> Option<Vec<Arc<Directory>>> {
    let entries = node.one_or_more()?;
    let read = |entry: &Node| Some(Arc::new(Directory { spelled: entry.string()?, path: base.join(entry.text()?) }));
    let directories = all(entries.iter().map(read))?;
    let is_repeated =
        |at: &usize| directories[..*at].iter().any(|earlier| same_path(&earlier.path, &directories[*at].path));
    match (1..entries.len()).find(is_repeated) {
        Some(at) => entries[at].refuse("this directory is listed twice", ""),
        None => Some(directories),
    }
}

fn read_handling(options: Fields) -> Option<Handling> {
    let [is_read_only, is_growing] = ["read_only", "growing"].map(|name| options.or(name, false, Node::boolean));
    let (handling, word, unfit): (_, _, &[&str]) = match (is_read_only?, is_growing?) {
        (_, true) => (Handling::Growing, "growing", &["archive", "marker", "duplicates", "duplicate_scope", "order"]),
        (true, _) => (Handling::ReadOnly, "read_only", &["archive"]),
        _ => return Some(Handling::Move),
    };
    for (name, node) in unfit.iter().filter_map(|name| Some((name, options.get(name)?))) {
        node.problem(format!("`{name}` does not go with `{word}`"), "remove it");
    }
    Some(handling)
}

fn read_order(node: &Node, pattern: Option<&Regex>) -> Option<FileOrder> {
    let Some(capture) = node.text()?.strip_prefix("file.") else {
        return node.choice("order", [("name", FileOrder::Name), ("time", FileOrder::Time)]);
    };
    match captures(pattern).any(|known| known == capture) {
        true => Some(FileOrder::Capture(capture.to_owned())),
        false => {
            node.refuse(format!("the `pattern` captures no `{capture}`"), format!("put `(?<{capture}>...)` in it"))
        }
    }
}

pub(crate) fn captures(pattern: Option<&Regex>) -> impl Iterator<Item = &str> {
    pattern.into_iter().flat_map(Regex::capture_names).flatten()
}

impl Intake {
    pub(super) const OPTIONS: [&str; 13] = [
        "directory",
        "recursive",
        "pattern",
        "settle",
        "marker",
        "order",
        "priority",
        "poll",
        "read_only",
        "growing",
        "duplicates",
        "duplicate_scope",
        "archive",
    ];

    pub(super) fn read(options: Fields, pattern: Option<Regex>, base: &Path) -> Option<Self> {
        let directories = options.required("directory").and_then(|node| read_directories(node, base));
        let archive = options.or("archive", Archive::default(), |node| {
            Archive::read(node, base, directories.as_deref().unwrap_or_default())
        });
        let is_recursive = options.or("recursive", false, Node::boolean);
        let handling = read_handling(options);
        let marker = options.optional("marker", Marker::read);
        let settle = options.or(
            "settle",
            if options.get("marker").is_some() { Duration::ZERO } else { DEFAULT_SETTLE },
            Node::duration,
        );
        // What is left of a rotated file is older than the file that has taken its name.
        let usual_order = if handling == Some(Handling::Growing) { FileOrder::Time } else { FileOrder::Name };
        let order = options.or("order", usual_order, |node| read_order(node, pattern.as_ref()));
        let priority = options.or("priority", 0, |node| node.count(0..=MAX_PRIORITY));
        let poll = options.optional("poll", Node::positive_duration);
        let duplicates = Self::without_files(None).with_duplicates(options);
        Some(Self {
            directories: directories?,
            is_recursive: is_recursive?,
            pattern,
            settle: settle?,
            marker: marker?,
            order: order?,
            priority: priority?,
            poll: poll?,
            handling: handling?,
            archive: archive?,
            ..duplicates?
        })
    }

    /// Reads `duplicates` and `duplicate_scope`, which a source of objects has too.
    pub(super) fn with_duplicates(self, options: Fields) -> Option<Self> {
        let duplicates = options.or("duplicates", Duplicates::Content, |node| {
            node.choice(
                "choice",
                [("content", Duplicates::Content), ("name", Duplicates::Name), ("none", Duplicates::None)],
            )
        });
        let shares_duplicates = options.or("duplicate_scope", true, |node| match duplicates {
            Some(Duplicates::None) => node.refuse("`duplicate_scope` does not go with `duplicates: none`", "remove it"),
            _ => node.choice("scope", [("app", true), ("source", false)]),
        });
        Some(Self {
            has_unique_names: duplicates? == Duplicates::Name,
            finds_duplicates: duplicates? != Duplicates::None,
            shares_duplicates: shares_duplicates?,
            ..self
        })
    }

    pub(crate) fn without_files(pattern: Option<Regex>) -> Self {
        Self {
            directories: Vec::new(),
            is_recursive: false,
            pattern,
            settle: Duration::ZERO,
            marker: None,
            order: FileOrder::Name,
            priority: 0,
            poll: None,
            handling: Handling::NoFiles,
            has_unique_names: false,
            finds_duplicates: true,
            shares_duplicates: true,
            archive: Archive::default(),
        }
    }

    pub(crate) fn wants(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        let is_marker = |Marker { before, after, .. }: &Marker| name.starts_with(before) && name.ends_with(after);
        !self.directories.is_empty()
            && !name.starts_with('.')
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&name))
            && !self.marker.as_ref().is_some_and(is_marker)
            && (self.handling != Handling::Growing || Compression::of_name(&name) == Compression::None)
    }

    pub(crate) fn watches(&self, directory: &Path) -> bool {
        self.directories.iter().any(|own| same_path(&own.path, directory))
    }

    /// A directory from which the two would take each other's files.
    pub(super) fn competes_with(&self, other: &Self) -> Option<&Path> {
        let patterns = self.pattern.as_ref().zip(other.pattern.as_ref());
        let want_the_same = patterns.is_none_or(|(mine, its)| mine.as_str() == its.as_str());
        let moves = self.handling == Handling::Move || other.handling == Handling::Move;
        self.directories.iter().map(|own| &*own.path).find(|own| want_the_same && moves && other.watches(own))
    }

    pub(crate) fn archives(&self) -> impl Iterator<Item = PathBuf> {
        let moved = self.directories.iter().filter(|_| self.handling == Handling::Move);
        moved.map(|directory| crate::files::paths::archive(self, &directory.path))
    }

    /// An archive from which one of the two would delete what the other keeps.
    pub(super) fn disagrees_on_archive(&self, other: &Self) -> Option<PathBuf> {
        self.archives()
            .find(|own| self.archive.keep != other.archive.keep && other.archives().any(|its| same_path(own, &its)))
    }
}
