//! Finds files that have grown after they were archived, because their sender still had them open.
//!
//! Such a file is moved back to its input directory. Then only its [new records](crate::file_store::earlier) are read.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use millrace_checkpoint::{AppStore, FileIdentity, Input, LedgerEntry, Outcome};

use super::{DirectorySource, archive, layout};
use crate::api::AppView;
use crate::disk::identity::{Start, if_present};
use crate::disk::sync_directory;
use crate::fault::{Doing, Fault};
use crate::file_store::earlier::CountedFile;
use crate::file_store::memory;
use crate::{clock, connector_state};

/// A file is watched until the ledger's newest entry is this much younger, or until it has `MAX_WATCHED_UNITS` newer
/// entries.
const WATCH_MICROS: i64 = Duration::from_secs(24 * 3600).as_micros() as i64;
const MAX_WATCHED_UNITS: usize = 10_000;
/// How long the original of a file that was archived on another file system is kept. It uses space in the input
/// directory.
const KEEP_ORIGINALS: Duration = Duration::from_secs(3600);

/// A file that is longer now than when `unit` read it.
pub(super) struct LongerFile {
    unit: u64,
    input: Input,
    path: PathBuf,
}

/// Whether the records of this unit's file have been counted, so that a longer version must skip them.
fn has_counted(source: &DirectorySource, entry: &LedgerEntry) -> bool {
    match entry.outcome {
        Outcome::Committed => true,
        // It may be a duplicate by its name alone.
        Outcome::Duplicate { .. } => !source.options.has_unique_names,
        Outcome::Failed { .. } => false,
    }
}

/// The recently archived files that have grown. `progress` is called for each ledger entry, as a heartbeat.
pub(super) fn longer_files(
    app: &dyn AppView,
    source: &DirectorySource,
    store: &AppStore,
    progress: impl Fn(),
) -> Result<Vec<LongerFile>, Fault> {
    let mut longer = Vec::new();
    // A file that has grown before has several units. Only the latest has its current size.
    let mut visited = HashSet::new();
    let mut latest = None;
    let mut units = 0;
    store.ledger(u64::MAX, |entry| {
        progress();
        units += 1;
        if units > MAX_WATCHED_UNITS || *latest.get_or_insert(entry.committed_at) - entry.committed_at > WATCH_MICROS {
            return ControlFlow::Break(());
        }
        let Some(input) = entry.input.as_ref().filter(|input| input.source == source.name) else {
            return ControlFlow::Continue(());
        };
        let destination = layout::destination(app, &source.options, &app.directory().join(&input.directory), &entry);
        for path in archive::possible_paths(&destination, entry.unit, input) {
            if let Ok(found) = path.symlink_metadata()
                && found.ino() == input.identity.inode
                && visited.insert(path.clone())
                && found.size() > input.identity.size
                && has_counted(source, &entry)
            {
                longer.push(LongerFile { unit: entry.unit, input: input.clone(), path });
            }
        }
        ControlFlow::Continue(())
    })?;
    Ok(longer)
}

/// Like [`longer_files`], for the originals of files that were archived on another file system. Deletes the originals
/// that have been unchanged for [`KEEP_ORIGINALS`].
pub(super) fn longer_originals(
    app: &dyn AppView,
    source: &DirectorySource,
    store: &AppStore,
) -> Result<Vec<LongerFile>, Fault> {
    let owner = layout::input_owner(app);
    let mut longer = Vec::new();
    // A directory that cannot be listed pauses the app at the scan, which says why.
    let listed = source.options.directories.iter().filter_map(|directory| fs::read_dir(&directory.path).ok());
    for file in listed.flatten().flatten() {
        let Some(unit) = layout::watched_unit(&file.file_name(), &owner) else { continue };
        let path = file.path();
        let Some(found) = if_present(file.metadata()).doing("look at", &path)? else { continue };
        let counted = store.entry(unit)?.filter(|entry| has_counted(source, entry)).and_then(|entry| entry.input);
        match counted {
            Some(input) if found.size() > input.identity.size => {
                longer.extend((input.source == source.name).then_some(LongerFile { unit, input, path }));
            }
            _ if clock::since(found.ctime().saturating_mul(1_000_000)) > KEEP_ORIGINALS => {
                if_present(fs::remove_file(&path)).doing("delete", &path)?;
            }
            _ => {}
        }
    }
    Ok(longer)
}

/// Moves the files back to their input directories. A file whose name is in use there is left for the next call.
pub(super) fn put_back(
    app: &dyn AppView,
    source: &DirectorySource,
    store: &AppStore,
    files: Vec<LongerFile>,
) -> Result<(), Fault> {
    for LongerFile { unit, input, path } in files {
        let FileIdentity { size, digest, .. } = input.identity;
        let name = Path::new(OsStr::from_bytes(&input.name));
        let place = app.directory().join(&input.directory).join(name);
        let Some(file) = if_present(File::open(&path)).doing("read", &path)? else { continue };
        if place.exists() || Start::of(&file, size).digest().doing("read", &path)? != digest {
            continue;
        }
        let taken = CountedFile::of(unit, &input.identity);
        store.change_notes(&[connector_state::put(
            memory::counted_file(&source.name, &input.directory, name),
            &taken,
        )])?;
        if archive::put_back(source, &path, &place)? {
            sync_directory(path.parent().unwrap_or(&path))?;
            tracing::warn!(
                "{} has grown since unit {unit} read it, so it is moved back and its new records are read",
                path.display()
            );
        }
    }
    Ok(())
}
