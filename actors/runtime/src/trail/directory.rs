//! The trail's directory: which files have committed, and the deletion of all others and of the expired ones.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, StoreError, durable};
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::disk::sync_directory;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::{clock, connector_state, paths};

use super::file::stored_index;
use super::frame::{FrameReader, Position};
use crate::plan::AppPlan;

const EXTENSION: &str = ".trail";

/// Where the trail ends after a unit. It commits with that unit.
#[derive(Clone, Copy, Encode, Decode)]
pub(crate) struct TrailEnd {
    pub(super) unit: u64,
    /// The first frame of the newest file.
    pub(super) file: Position,
    pub(super) length: u64,
    /// The retention that the app had. It applies to what is left when the app writes no trail any more.
    pub(super) keep: Duration,
}

/// A file whose first `length` bytes have committed. Those never change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedFile {
    pub name: String,
    pub length: u64,
    /// Whether the file will not grow.
    pub is_closed: bool,
}

impl TrailEnd {
    pub(super) fn committed(store: &AppStore) -> Result<Option<Self>, StoreError> {
        store.note(connector_state::TRAIL_END)
    }

    pub(crate) fn to_change(self) -> Change {
        connector_state::put(connector_state::TRAIL_END.to_vec(), &self)
    }

    /// Makes the trail durable up to here. The writer has synced the earlier files, and the directory.
    pub(crate) fn sync(self, directory: &Path) -> Result<(), Fault> {
        let path = path_of(directory, self.file);
        durable("sync_trail", || File::open(&path)?.sync_data()).doing("sync", &path)
    }
}

/// A file is named after its first frame.
fn name_of(Position { unit, serial }: Position) -> String {
    format!("{}-{serial:06}{EXTENSION}", paths::numbered(unit))
}

pub(super) fn path_of(directory: &Path, first: Position) -> PathBuf {
    directory.join(name_of(first))
}

/// The first frame of each file, in order. A missing directory has no files.
pub(super) fn list(directory: &Path) -> Result<Vec<Position>, Fault> {
    let parse = |name: &str| {
        let (unit, serial) = name.strip_suffix(EXTENSION)?.split_once('-')?;
        Some(Position { unit: unit.parse().ok()?, serial: serial.parse().ok()? })
            .filter(|first| name_of(*first) == name)
    };
    let mut files = Vec::new();
    for entry in if_present(fs::read_dir(directory)).doing("list", directory)?.into_iter().flatten() {
        files.extend(entry.doing("list", directory)?.file_name().to_str().and_then(parse));
    }
    files.sort();
    Ok(files)
}

/// The files that have committed, each with the most bytes that may be read of it.
pub(super) fn committed(directory: &Path, store: &AppStore) -> Result<Vec<(Position, u64)>, Fault> {
    let Some(end) = TrailEnd::committed(store)? else { return Ok(Vec::new()) };
    let files = list(directory)?.into_iter().filter(|first| *first <= end.file);
    Ok(files.map(|first| (first, if first == end.file { end.length } else { u64::MAX })).collect())
}

/// What a copy of this store needs of the trail, oldest first.
pub fn committed_files(directory: &Path, store: &AppStore) -> Result<Vec<CommittedFile>, Fault> {
    let mut files = Vec::new();
    for (first, most) in committed(directory, store)? {
        let path = path_of(directory, first);
        let Some(found) = if_present(fs::metadata(&path)).doing("look at", &path)? else { continue };
        files.push(CommittedFile { name: name_of(first), length: found.len().min(most), is_closed: most == u64::MAX });
    }
    Ok(files)
}

fn delete(directory: &Path, first: Position) -> Result<(), Fault> {
    let path = path_of(directory, first);
    durable("delete_trail", || fs::remove_file(&path)).doing("delete", &path)
}

/// Removes all that has not committed. A missing file is no error: the app goes on, and a reader reports the gap.
pub(crate) fn recover(directory: &Path, store: &AppStore) -> Result<(), Fault> {
    let files = list(directory)?;
    if files.is_empty() {
        return Ok(());
    }
    let end = TrailEnd::committed(store)?;
    for first in files {
        match end.filter(|end| first <= end.file) {
            None => delete(directory, first)?,
            Some(end) if first == end.file => {
                let path = path_of(directory, first);
                let truncate = || {
                    let file = File::options().write(true).open(&path)?;
                    if file.metadata()?.len() > end.length { file.set_len(end.length) } else { Ok(()) }
                };
                durable("truncate_trail", truncate).doing("write", &path)?;
            }
            Some(_) => {}
        }
    }
    // A deleted file must not come back after a power cut, because its units' numbers are about to be used again.
    sync_directory(directory)
}

/// Deletes the oldest files, as long as all of their units are older than its retention.
pub(crate) fn expire(app: &AppPlan, directory: &Path, store: &AppStore) -> Result<(), Fault> {
    let Some(end) = TrailEnd::committed(store)? else { return Ok(()) };
    let clock = store.retention_clock(clock::now())?;
    let keep = if app.has_trail() { app.trail_keep() } else { end.keep };
    let files = committed(directory, store)?;
    for (at, (first, most)) in files.iter().enumerate() {
        let Some(reader) = FrameReader::open(&path_of(directory, *first), *most)? else { continue };
        let at_the_latest = files.get(at + 1).map_or(end.unit, |(next, _)| next.unit);
        let index = stored_index(&reader).ok().flatten();
        let last = index.map_or(at_the_latest, |(index, _)| index.extent.last_unit());
        let is_expired = match store.entry(last)? {
            Some(entry) => clock.age(last, entry.committed_at) >= keep,
            None => last < store.oldest_unit()?,
        };
        // The writer may still append to the newest file.
        if !is_expired || end.file == *first && app.has_trail() {
            break;
        }
        delete(directory, *first)?;
    }
    Ok(())
}
