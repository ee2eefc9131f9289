//! What a source remembers of where its growing files are.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, StoreError};
use millrace_formats::Compression;

use super::{keys, log_file};
use crate::api::AppView;
use crate::connector_state;
use crate::files::DirectorySource;

/// The key of a file's [position](super::position::ReadPosition).
pub(super) type Key = Vec<u8>;

/// A source of growing files, with its app and its state.
#[derive(Clone, Copy)]
pub(crate) struct GrowingSource<'a> {
    pub(crate) app: &'a dyn AppView,
    pub(crate) source: &'a DirectorySource,
    pub(crate) store: &'a AppStore,
    pub(crate) state: &'a Path,
}

/// The file that a position belongs to, as it was last seen. Any other file with the same records is a copy.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(super) struct Followed {
    /// As written in the app file.
    pub(super) directory: String,
    pub(super) name: Vec<u8>,
    /// The name that it was written under, before any rotation.
    pub(super) first_name: Vec<u8>,
    pub(super) inode: u64,
    pub(super) size: u64,
    /// In microseconds since the epoch.
    pub(super) modified: i64,
    pub(super) unread_bytes: u64,
    /// Whether the file has been unchanged for so long that its writer has probably finished it.
    pub(super) is_idle: bool,
    /// When the file was found to be missing.
    pub(super) lost_at: Option<i64>,
}

pub(super) fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

impl Followed {
    pub(super) fn path(&self, app: &dyn AppView) -> PathBuf {
        app.directory().join(&self.directory).join(as_path(&self.name))
    }

    pub(super) fn is_unchanged(&self, found: &Metadata) -> bool {
        found.ino() == self.inode && found.size() == self.size && log_file::modified(found) == self.modified
    }

    /// Whether `name` is the file's current name, its first name, or a rotated form of its first name.
    pub(super) fn is_known_as(&self, directory: &str, name: &Path) -> bool {
        let first_name = as_path(&self.first_name);
        self.directory == directory
            && (name == as_path(&self.name)
                || name == first_name
                || before_rotation(name).any(|name| name == first_name))
    }

    pub(super) fn to_change(&self, key: &Key) -> Change {
        connector_state::put(keys::followed_file(key), self)
    }
}

impl GrowingSource<'_> {
    pub(super) fn followed(&self, key: &Key) -> Result<Option<Followed>, StoreError> {
        self.store.note(&keys::followed_file(key))
    }

    pub(super) fn all_followed(&self) -> Result<Vec<(Key, Followed)>, StoreError> {
        let prefix = keys::growing_files(&self.source.name, &[]);
        let all = self.store.notes(&keys::followed_file(&prefix))?.into_iter();
        Ok(all.map(|(rest, followed): (Vec<u8>, _)| ([&prefix[..], &rest].concat(), followed)).collect())
    }
}

/// The names that a file may have had before a rotation gave it this one. For `a.csv.1.gz` they are `a.csv.1` and `a.csv`.
pub(super) fn before_rotation(path: &Path) -> impl Iterator<Item = PathBuf> {
    let is_compressed = log_file::compression_of(path) != Compression::None;
    let name = (if is_compressed { path.file_stem() } else { path.file_name() }).unwrap_or_default().as_bytes();
    let number_length = name.iter().rev().take_while(|byte| byte.is_ascii_digit() || b".-_:T".contains(byte)).count();
    let starts_number = |at: &usize| matches!(name[*at..], [b'.' | b'-' | b'_', b'0'..=b'9', ..]) && *at > 0;
    let ends = Vec::from_iter((name.len() - number_length..name.len()).rev().filter(starts_number));
    is_compressed
        .then_some(name.len())
        .into_iter()
        .chain(ends)
        .map(move |end| path.with_file_name(as_path(&name[..end])))
}

/// The first name that the source wants, among those that this file may have had before a rotation.
pub(crate) fn wanted_before_rotation(source: &DirectorySource, path: &Path) -> Option<PathBuf> {
    before_rotation(path).find(|earlier| source.options.wants(earlier.file_name().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_adds_a_number_or_a_date_and_may_pack() {
        let earlier =
            |name: &str| Vec::from_iter(before_rotation(Path::new(name)).map(|name| name.display().to_string()));
        assert_eq!(earlier("north/a.csv.1.gz"), ["north/a.csv.1", "north/a.csv"]);
        assert_eq!(earlier("a.csv-20260301"), ["a.csv"]);
        assert_eq!(earlier("acc_7.2"), ["acc_7", "acc"]);
        assert_eq!(earlier("a.csv.zst"), ["a.csv"]);
        assert!(["a.csv", "a.csv.md5", "a.csv1", ".1"].iter().all(|name| earlier(name).is_empty()));
    }
}
