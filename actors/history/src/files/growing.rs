//! Ships the files that grow: spools, files of refused rows, and the files in the state directory.
//!
//! A file is shipped as far as it has been written, also beyond its last commit. So a restore finds it as a crash would
//! leave it, and recovery cuts it. Recovery ends with a round, which notices the cut before the file can grow again.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use millrace_checkpoint::{Database, StoreError, Writes};
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::{connector_state, paths};

use super::index::{self, GrowingFile, Piece, Version};
use super::transfer::{Upload, Uploader};
use super::{Occasion, Round, unavailable};

/// A file stays in the history until it has been missing for this long. If its disk is failing, the app has stopped
/// shipping by then.
const GRACE: Duration = Duration::from_secs(10);
const NO_INODE: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct GrowingFiles(BTreeMap<GrowingFile, Shipped>);

struct Shipped {
    last_piece: Piece,
    missing_since: Option<Instant>,
}

impl Shipped {
    /// The offset from which the file must be shipped, or `None` if the history has all of it.
    fn lacks(&self, file: &GrowingFile, now: Version) -> Option<u64> {
        let known = self.last_piece.version;
        let has_only_grown = now.inode == known.inode && now.length >= known.length && !file.has_refusals();
        match self.missing_since {
            // A restore gives a file its time back, but not its inode.
            None if (now.length, now.modified) == (known.length, known.modified) => None,
            None if has_only_grown => Some(known.length).filter(|length| *length < now.length),
            _ => Some(0),
        }
    }
}

fn entries(directory: &Path) -> Result<Vec<DirEntry>, Fault> {
    let entries = if_present(fs::read_dir(directory)).doing("list", directory)?;
    Result::from_iter(entries.into_iter().flatten()).doing("list", directory)
}

fn list(round: Round, has_output: bool) -> Result<BTreeMap<GrowingFile, Version>, Fault> {
    let places = round.places;
    let mut files = Vec::new();
    if has_output {
        let names = entries(&paths::staging(places.app.workplace()))?.into_iter().map(|entry| entry.file_name());
        let staging = names.map(|name| GrowingFile::Staging(name.into_vec()));
        files.extend(staging.filter(|file| file.has_refusals() || paths::is_spool(file.name().as_os_str().as_bytes())));
    }
    for folder in (places.folders)(round.next_unit)? {
        let names = entries(&folder)?.into_iter().map(|entry| entry.file_name());
        let folder = folder.strip_prefix(&places.database).expect("the folders are below the database's directory");
        let names = names.filter(|name| !name.as_bytes().starts_with(b"."));
        files.extend(names.map(|name| GrowingFile::State(folder.join(name).into_os_string().into_vec())));
    }
    let mut found = BTreeMap::new();
    for file in files {
        let path = file.path(places);
        if let Some(metadata) = if_present(path.metadata()).doing("look at", &path)?.filter(fs::Metadata::is_file) {
            let modified = metadata.modified().doing("look at", &path)?.max(SystemTime::UNIX_EPOCH);
            found.insert(file, Version { inode: metadata.ino(), length: metadata.len(), modified });
        }
    }
    Ok(found)
}

/// For a spool, the name of its sink.
fn gathering_sink(file: &GrowingFile) -> Option<&OsStr> {
    file.name().extension().filter(|_| matches!(file, GrowingFile::Staging(name) if paths::is_spool(name)))
}

/// A sink with partitions or a header has a spool that lasts for one unit only. No commit names such a spool.
fn is_needed(file: &GrowingFile, database: &Database) -> Result<bool, StoreError> {
    match gathering_sink(file) {
        Some(sink) => database.has_note(&connector_state::spool(&sink.to_string_lossy())),
        None => Ok(true),
    }
}

impl GrowingFiles {
    pub(super) fn load(database: &Database) -> Result<Self, StoreError> {
        let mut files = BTreeMap::new();
        index::each_piece(database, |_, last_piece| {
            files.insert(last_piece.file.clone(), Shipped { last_piece, missing_since: None });
        })?;
        Ok(Self(files))
    }

    /// Uploads the new bytes, and forgets the files that have gone. Returns whether any piece has left the index.
    pub(super) fn upload(
        &mut self,
        round: Round,
        uploader: &mut Uploader,
        changes: &mut Writes,
    ) -> Result<bool, StoreError> {
        let has_output = round.has_output()?;
        let found = list(round, has_output).map_err(unavailable)?;
        // A sink's newest spool has not gone but is lost, if the state still has gathered rows for that sink.
        let all = BTreeSet::from_iter(self.0.keys().chain(found.keys()));
        let newest = BTreeMap::from_iter(all.into_iter().filter_map(|file| Some((gathering_sink(file)?, file))));
        let mut lost = Vec::new();
        for file in newest.into_values().filter(|file| !found.contains_key(file)) {
            lost.extend(is_needed(file, round.database)?.then(|| file.clone()));
        }
        let mut has_garbage = false;
        self.0.retain(|file, shipped| {
            if found.contains_key(file) || matches!(file, GrowingFile::Staging(_)) && !has_output {
                return true;
            }
            if shipped.missing_since.is_none() {
                // A new file of this name may get the same inode, and must not pass for this one grown.
                shipped.last_piece.version.inode = NO_INODE;
                changes.put(&file.key(shipped.last_piece.offset), &shipped.last_piece);
            }
            let missing_for = shipped.missing_since.get_or_insert_with(Instant::now).elapsed();
            // Refusals that have gone are out of date, and must not come back.
            let is_overdue = missing_for > GRACE || round.occasion == Occasion::End;
            let has_gone = is_overdue && !lost.contains(file) || file.has_refusals();
            if has_gone {
                changes.delete_prefix(&file.prefix());
                has_garbage = true;
            }
            !has_gone
        });

        // The files of one directory share an object, because they are likely to go at about the same time.
        let mut by_directory = BTreeMap::<_, Vec<_>>::new();
        for (file, version) in found {
            let offset = self.0.get(&file).map_or(Some(0), |shipped| shipped.lacks(&file, version));
            if let Some(offset) = offset
                && is_needed(&file, round.database)?
            {
                by_directory.entry(file.name().parent().map(Path::to_owned)).or_default().push((file, offset, version));
            }
        }
        for files in by_directory.into_values() {
            let upload = |(file, offset, version): &(GrowingFile, u64, Version)| Upload {
                key: file.key(*offset),
                places: vec![file.path(round.places)],
                range: *offset..version.length,
            };
            let (object, ends) = uploader.put(&Vec::from_iter(files.iter().map(upload)))?;
            for ((file, offset, version), end) in files.into_iter().zip(ends) {
                // A file that has gone meanwhile is noticed by the next round.
                let Some(length) = end else { continue };
                let piece = Piece {
                    file: file.clone(),
                    offset,
                    version: Version { length, ..version },
                    object: object.clone(),
                };
                if self.0.contains_key(&file) && offset == 0 {
                    changes.delete_prefix(&file.prefix());
                    has_garbage = true;
                }
                changes.put(&file.key(offset), &piece);
                self.0.insert(file, Shipped { last_piece: piece, missing_since: None });
            }
        }
        Ok(has_garbage)
    }
}
