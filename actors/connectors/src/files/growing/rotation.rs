//! Finds a growing file again after a rotation has renamed, copied or compressed it, or reports it as lost.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use millrace_checkpoint::Change;
use millrace_formats::Compression;

use super::followed::{Followed, GrowingSource, as_path, before_rotation};
use super::keys;
use super::log_file::{self, LogFile};
use super::position::{ReadPosition, SampledRecord};
use crate::disk::identity::Stat;
use crate::fault::{Doing, Fault};
use crate::files::DirectorySource;
use crate::files::listing::{self, Listed};
use crate::{clock, connector_state};

/// After this time without a change, the writer is assumed to have finished the file.
const IDLE_AFTER: Duration = Duration::from_secs(3600);
/// A lost file is remembered this long, in case an edited version of it appears.
const LOST_FILE_MEMORY: Duration = Duration::from_secs(90 * 86_400);
/// Some tools and file systems round a file's time to this many microseconds.
const TIME_PRECISION: i64 = 2_000_000;

/// What has happened to a source's files since the last scan.
#[derive(Default)]
pub(crate) struct Rotations {
    /// Files that may have unread records.
    open: Vec<Followed>,
    /// Compressed files that have been read to their end.
    pub(crate) finished: Vec<(PathBuf, Stat)>,
    /// Files that now continue another file. They were skipped as copies before, and must be looked at again.
    pub(crate) successors: Vec<PathBuf>,
    /// An alert's text for each file that is gone and may have had unread records.
    pub(crate) losses: Vec<String>,
    /// Store these only after the losses have been reported.
    pub(crate) changes: Vec<Change>,
}

impl Rotations {
    fn add(&mut self, followed: Followed, path: PathBuf, metadata: &Metadata) {
        if log_file::compression_of(&path) != Compression::None && followed.unread_bytes == 0 {
            self.finished.push((path, Stat::of(metadata)));
        } else {
            self.open.push(followed);
        }
    }

    /// Visits each file that may have unread records, even if its name no longer matches the pattern.
    pub(in crate::files) fn visit(
        &self,
        source: &DirectorySource,
        mut visit: impl FnMut(Listed) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        for directory in &source.options.directories {
            let is_remote = listing::is_remote(&directory.path);
            for followed in self.open.iter().filter(|followed| followed.directory == directory.configured) {
                let name = as_path(&followed.name);
                if let Some(metadata) = listing::regular_file(&directory.path.join(name))? {
                    visit(Listed { directory, name, metadata, is_remote })?;
                }
            }
        }
        Ok(())
    }
}

/// Call it only while the source has no uncommitted unit.
pub(crate) fn follow(growing: GrowingSource) -> Result<Rotations, Fault> {
    let GrowingSource { app, source, store, .. } = growing;
    let mut rotations = Rotations::default();
    let since_key = keys::following_since(&source.name);
    if store.note::<i64>(&since_key)?.is_none() {
        rotations.changes.push(connector_state::put(since_key, &clock::now()));
    }
    let mut missing = Vec::new();
    let mut taken_inodes = HashSet::new();
    for (key, followed) in growing.all_followed()? {
        if let Some(lost_at) = followed.lost_at {
            let is_forgotten = clock::since(lost_at) > LOST_FILE_MEMORY;
            rotations.changes.extend(is_forgotten.then(|| Change::Delete { key: keys::followed_file(&key) }));
            continue;
        } else if source.options.directories.iter().all(|directory| directory.configured != followed.directory) {
            continue;
        }
        let path = followed.path(app);
        let metadata = listing::regular_file(&path)?;
        if let Some(metadata) = metadata.as_ref().filter(|metadata| followed.is_unchanged(metadata)) {
            if !followed.is_idle && clock::since(followed.modified) > IDLE_AFTER {
                rotations.changes.push(Followed { is_idle: true, ..followed.clone() }.to_change(&key));
            }
            taken_inodes.insert(followed.inode);
            rotations.add(followed, path, metadata);
            continue;
        }
        let position: ReadPosition = store.note(&key)?.unwrap_or_default();
        // One record alone may be a line that the writer begins each file with.
        let is_plausible = |metadata: &Metadata| metadata.ino() == followed.inode || position.records > 1;
        match metadata.filter(is_plausible) {
            Some(metadata) if open_if_continues(growing, &path, &position)?.is_some() => {
                taken_inodes.insert(metadata.ino());
                rotations.open.push(followed);
            }
            _ => missing.push((key, followed, position)),
        }
    }
    // Search for the longest files first, because they are the hardest to mistake for another.
    missing.sort_by_key(|(_, _, position)| Reverse(position.offset));
    for (key, followed, position) in missing {
        if let Some((moved, metadata)) = search(growing, &followed, &position, &taken_inodes)? {
            taken_inodes.insert(moved.inode);
            let path = moved.path(app);
            rotations.successors.push(path.clone());
            rotations.changes.push(moved.to_change(&key));
            rotations.add(moved, path, &metadata);
        } else if is_finished(&followed, followed.path(app).exists()) {
            rotations.changes.push(Change::Delete { key: keys::followed_file(&key) });
        } else {
            rotations.losses.push(loss(&followed, &position));
            rotations.changes.push(Followed { lost_at: Some(clock::now()), ..followed }.to_change(&key));
        }
    }
    Ok(rotations)
}

/// Whether a missing file had been read to its end, and its writer had finished it.
fn is_finished(followed: &Followed, is_name_taken: bool) -> bool {
    let has_rotated_name = before_rotation(as_path(&followed.name)).next().is_some();
    let is_done = followed.name != followed.first_name || followed.is_idle && (has_rotated_name || !is_name_taken);
    followed.unread_bytes == 0 && is_done
}

fn loss(followed: &Followed, position: &ReadPosition) -> String {
    let missing = match followed.unread_bytes {
        0 => "Whatever".to_owned(),
        bytes => format!("The {bytes} bytes that it had after that are missing. Whatever"),
    };
    format!(
        "the growing file {:?} has been deleted, emptied, edited or moved out of reach. It was read up to record {}, \
         at byte {}. {missing} was added to it after {} is unread",
        as_path(&followed.name),
        position.records,
        position.offset,
        clock::text(followed.modified),
    )
}

/// Opens the file, if it contains everything that has been read.
fn open_if_continues(growing: GrowingSource, path: &Path, position: &ReadPosition) -> Result<Option<LogFile>, Fault> {
    if position.samples.first().is_some_and(|sample| !has_sample(path, sample).unwrap_or(false)) {
        return Ok(None);
    }
    let Some(log) = LogFile::open(path, growing.state, u64::MAX)? else { return Ok(None) };
    Ok(position.is_in(&log).doing("read", path)?.then_some(log))
}

/// Decompresses the file only up to the end of the sampled record.
fn has_sample(path: &Path, SampledRecord { place, hash, .. }: &SampledRecord) -> io::Result<bool> {
    let mut input = log_file::compression_of(path).unpack(File::open(path)?)?;
    io::copy(&mut input.by_ref().take(place.start), &mut io::sink())?;
    Ok(blake3::Hasher::new().update_reader(input.take(place.end - place.start))?.finalize() == *hash)
}

/// The files in this folder, and one level below it, where logrotate's `olddir` usually is.
fn neighbours(growing: GrowingSource, folder: &Path) -> Vec<(PathBuf, Metadata)> {
    let foreign = listing::excluded_directories(growing.app, growing.state);
    let paths_in = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files = Vec::new();
    for path in paths_in(folder) {
        let is_entered = path.is_dir() && listing::place(&path).is_some_and(|place| !foreign.contains(&place));
        let paths = if is_entered { Vec::from_iter(paths_in(&path)) } else { vec![path] };
        let with_metadata = |path: PathBuf| path.metadata().ok().filter(Metadata::is_file).map(|found| (path, found));
        files.extend(paths.into_iter().filter_map(with_metadata));
    }
    files
}

/// Prefers the same inode, then a name that a rotation gives, and then the longest file.
fn search(
    growing: GrowingSource,
    followed: &Followed,
    position: &ReadPosition,
    taken_inodes: &HashSet<u64>,
) -> Result<Option<(Followed, Metadata)>, Fault> {
    let directory = growing.app.directory().join(&followed.directory);
    // A missing mount must pause the app. Its files must not be reported as lost.
    fs::metadata(&directory).doing("list", &directory)?;
    let first_path = directory.join(as_path(&followed.first_name));
    let mut best: Option<((bool, bool, u64), _)> = None;
    let neighbours = neighbours(growing, first_path.parent().unwrap_or(&directory));
    let name_of = |path: &Path| path.strip_prefix(&directory).unwrap_or(path).as_os_str().as_bytes().to_vec();
    // Each rotation renames all compressed files. They are recognised without being decompressed.
    let is_compressed = |path: &Path| log_file::compression_of(path) != Compression::None;
    if let Some((path, metadata)) =
        neighbours.iter().find(|(path, metadata)| is_compressed(path) && followed.is_unchanged(metadata))
    {
        return Ok(Some((Followed { name: name_of(path), ..followed.clone() }, metadata.clone())));
    }
    for (path, metadata) in neighbours {
        let is_hidden = path.file_name().unwrap_or_default().as_bytes().starts_with(b".");
        let is_recent = log_file::modified(&metadata) >= followed.modified.saturating_sub(TIME_PRECISION);
        let is_same = metadata.ino() == followed.inode;
        let is_candidate = is_same || is_recent && !is_hidden && !position.samples.is_empty();
        if !is_candidate || taken_inodes.contains(&metadata.ino()) {
            continue;
        }
        let Some(log) = open_if_continues(growing, &path, position)? else { continue };
        let name = name_of(&path);
        let rank = (is_same, followed.is_known_as(&followed.directory, as_path(&name)), log.length);
        if best.as_ref().is_none_or(|(best, _)| rank > *best) {
            let moved = Followed {
                name,
                inode: log.stat.inode,
                size: log.stat.size,
                modified: log.modified,
                unread_bytes: log.length - position.offset,
                ..followed.clone()
            };
            best = Some((rank, (moved, metadata)));
        }
    }
    Ok(best.map(|(_, moved)| moved))
}
