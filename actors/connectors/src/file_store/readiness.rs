//! The options that say which files of a directory are ready, and in which order they are read.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use millrace_config::{Kind, Node, Opt};
use millrace_formats::{Compression, InputFormat, archive};

use super::selection::FileOrder;
use crate::api::FileRules;

pub(crate) const RECURSIVE: Opt =
    Opt::new("recursive", Kind::Flag, "Also take files from nested directories.").default("false");
pub(crate) const MARKER: Opt =
    Opt::new("marker", Kind::Text, "A file is ready once a file of this name is beside it, such as '{name}.done'.");
const ORDERS: [(&str, FileOrder); 2] = [("name", FileOrder::Name), ("time", FileOrder::Time)];
pub(crate) const ORDER: Opt = Opt::new(
    "order",
    Kind::Either(&Kind::Text, &Kind::Choice(&["name", "time"])),
    "The order in which waiting files are read: by name, by time, or by a capture such as file.number.",
)
.default("name");

/// The name pattern of a marker file, which says that another file is complete.
#[derive(Clone)]
pub(crate) struct Marker {
    before: String,
    is_of_stem: bool,
    after: String,
}

impl Marker {
    pub(crate) fn read(node: &Node) -> Option<Self> {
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

    pub(crate) fn matches(&self, name: &str) -> bool {
        name.starts_with(&self.before) && name.ends_with(&self.after)
    }

    /// The path of the marker for `file`. The stem of both `a.csv` and `a.csv.gz` is `a`.
    pub(crate) fn of(&self, file: &Path) -> PathBuf {
        let name = file.file_name().unwrap_or_default();
        let is_compressed = Compression::of_name(&file.to_string_lossy()) != Compression::None;
        let stem = (if is_compressed { file.file_stem() } else { Some(name) })
            .and_then(|name| Path::new(name).file_stem())
            .filter(|_| self.is_of_stem);
        file.with_file_name(OsString::from_iter([self.before.as_ref(), stem.unwrap_or(name), self.after.as_ref()]))
    }
}

pub(crate) fn read_order(node: &Node, rules: &FileRules) -> Option<FileOrder> {
    let Some(capture) = node.text()?.strip_prefix("file.") else {
        return node.choice("order", ORDERS);
    };
    match rules.captures().any(|known| known == capture) {
        true => Some(FileOrder::Capture(capture.to_owned())),
        false => {
            node.refuse(format!("the `pattern` captures no `{capture}`"), format!("put `(?<{capture}>...)` in it"))
        }
    }
}

/// Whether a file's last line has no line end, in a format where that is a sign of an unfinished upload. `name` tells
/// the compression. False for an unreadable file, because its chain reports that.
pub(crate) fn ends_within_line(path: &Path, name: &str, format: &InputFormat) -> bool {
    format.can_grow()
        && Compression::of_name(name) == Compression::None
        && File::open(path).is_ok_and(|file| lacks_line_end(&file) && !archive::is_archive(&file, name))
}

/// False for a file that is empty, or cannot be read.
pub fn lacks_line_end(file: &File) -> bool {
    let last_byte = || {
        let mut byte = [0];
        file.read_exact_at(&mut byte, file.metadata().ok()?.len().checked_sub(1)?).ok()?;
        Some(byte[0])
    };
    last_byte().is_some_and(|byte| !b"\r\n".contains(&byte))
}
