//! The keys and values that say which files the history has. They are stored in the app's database.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bincode::{Decode, Encode};
use millrace_checkpoint::{Database, StoreError, Writes, codec};
use millrace_connectors::api::{AppView, REFUSED};
use millrace_connectors::paths;

use super::FilePlaces;

const INDEX: &[u8] = b"~f";
pub(super) const OUTPUTS: &[u8] = b"~fo";
const PIECES: &[u8] = b"~fp";
pub(super) const PROGRESS: &[u8] = b"~fu";

pub(crate) fn forget_all(writes: &mut Writes) {
    writes.delete_prefix(INDEX);
}

/// A sink's directory: the sink's name, and its `directory` as the app file spells it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(super) struct Table {
    pub(super) sink: String,
    pub(super) directory: Option<String>,
}

/// Tells a directory from one that was created in its place: its inode, and its time of birth where that is known.
pub(super) type DirectoryId = (u64, Option<SystemTime>);

impl Table {
    pub(super) fn path(&self, app: &dyn AppView) -> PathBuf {
        app.table(&self.sink, self.directory.as_deref())
    }

    pub(super) fn identify(&self, app: &dyn AppView) -> Option<DirectoryId> {
        let found = self.path(app).metadata().ok()?;
        Some((found.ino(), found.created().ok().filter(|born| *born > SystemTime::UNIX_EPOCH)))
    }
}

#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct Progress {
    /// The files of all earlier units have been shipped.
    pub(super) next_unit: u64,
    /// Each directory that files are published to, as it was last seen.
    pub(super) tables: BTreeMap<Table, Option<DirectoryId>>,
    /// See `SinkConfig::registrations`.
    pub(super) registrations: BTreeSet<(Table, PathBuf)>,
}

/// A file of a unit. It is in the index while it is staged, and then until a consumer removes it.
#[derive(Encode, Decode)]
pub(super) struct ShippedOutput {
    pub(super) unit: u64,
    pub(super) committed_at: i64,
    pub(super) table: Table,
    pub(super) part: u32,
    /// Its path within the table. `None` for a file that is sent to another system.
    pub(super) file: Option<String>,
    pub(super) object: String,
    pub(super) bytes: u64,
}

impl ShippedOutput {
    pub(super) fn key(&self) -> Vec<u8> {
        [OUTPUTS, &self.unit.to_be_bytes(), self.table.sink.as_bytes(), &[0], &self.part.to_be_bytes()].concat()
    }

    pub(super) fn staged(&self, app: &dyn AppView) -> PathBuf {
        paths::staged(app.workplace(), self.unit, &self.table.sink, self.part)
    }

    pub(super) fn published(&self, app: &dyn AppView) -> Option<PathBuf> {
        Some(self.table.path(app).join(self.file.as_ref()?))
    }

    /// Where it may be. A file moves from the first place to the second, so look in this order.
    pub(super) fn places(&self, app: &dyn AppView) -> Vec<PathBuf> {
        [self.staged(app)].into_iter().chain(self.published(app)).collect()
    }
}

/// A file that is shipped while it is written.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(super) enum GrowingFile {
    /// A spool, or a file of refused rows, by its name in the staging directory.
    Staging(Vec<u8>),
    /// By its path within the directory of the app's database.
    State(Vec<u8>),
}

impl GrowingFile {
    pub(super) fn name(&self) -> &Path {
        let (Self::Staging(name) | Self::State(name)) = self;
        Path::new(OsStr::from_bytes(name))
    }

    pub(super) fn path(&self, places: &FilePlaces) -> PathBuf {
        match self {
            Self::Staging(_) => paths::staging(places.app.workplace()).join(self.name()),
            Self::State(_) => places.database.join(self.name()),
        }
    }

    /// Unlike the others, such a file is written anew by each attempt to send its unit.
    pub(super) fn has_refusals(&self) -> bool {
        matches!(self, Self::Staging(name) if paths::is_staged(name))
            && self.name().extension().is_some_and(|ending| ending == REFUSED)
    }

    /// The keys of its pieces start with this.
    pub(super) fn prefix(&self) -> Vec<u8> {
        let kind = if matches!(self, Self::Staging(_)) { b"o" } else { b"s" };
        [PIECES, kind, self.name().as_os_str().as_bytes(), &[0]].concat()
    }

    pub(super) fn key(&self, offset: u64) -> Vec<u8> {
        [self.prefix(), offset.to_be_bytes().to_vec()].concat()
    }
}

/// A growing file at one moment.
#[derive(Clone, Copy, Encode, Decode)]
pub(super) struct Version {
    pub(super) inode: u64,
    pub(super) length: u64,
    pub(super) modified: SystemTime,
}

/// The bytes of a growing file from `offset` up to the length of `version`.
#[derive(Clone, Encode, Decode)]
pub(super) struct Piece {
    pub(super) file: GrowingFile,
    pub(super) offset: u64,
    pub(super) version: Version,
    pub(super) object: String,
}

/// Visits each output with its key.
pub(super) fn each_output(db: &Database, mut visit: impl FnMut(Vec<u8>, ShippedOutput)) -> Result<(), StoreError> {
    db.scan(OUTPUTS, |key, value| codec::decode(value).map(|output| visit([OUTPUTS, key].concat(), output)))
}

/// Visits each piece with its key. The pieces of a file come together, and in their order.
pub(super) fn each_piece(db: &Database, mut visit: impl FnMut(Vec<u8>, Piece)) -> Result<(), StoreError> {
    db.scan(PIECES, |key, value| codec::decode(value).map(|piece| visit([PIECES, key].concat(), piece)))
}

/// Whether the history has any file that belongs into the app's output directory, or into a sink's.
pub fn has_output_files(db: &Database) -> Result<bool, StoreError> {
    let mut has_any = false;
    each_output(db, |_, _| has_any = true)?;
    each_piece(db, |_, piece| has_any |= matches!(piece.file, GrowingFile::Staging(_)))?;
    Ok(has_any)
}
