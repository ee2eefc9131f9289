//! The daily snapshots of an app's database, from which a rerun starts. They are mostly hard links.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{AppStore, durable};
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::disk::{ensure_path, sync_directory};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::paths;

use crate::plan::AppPlan;

/// A snapshot has this name while it is written or deleted.
const UNFINISHED: &str = "unfinished";

/// A directory that is named after a unit. A snapshot has the state before that unit.
pub(crate) struct UnitDirectory {
    pub(crate) unit: u64,
    pub(crate) path: PathBuf,
}

/// The oldest comes first.
pub(crate) fn list(directory: &Path) -> Result<Vec<UnitDirectory>, Fault> {
    let mut found = Vec::new();
    for entry in if_present(fs::read_dir(directory)).doing("list", directory)?.into_iter().flatten() {
        let entry = entry.doing("list", directory)?;
        let unit = entry.file_name().to_str().and_then(|name| name.parse().ok());
        found.extend(unit.map(|unit| UnitDirectory { unit, path: entry.path() }));
    }
    found.sort_by_key(|found| found.unit);
    Ok(found)
}

pub(crate) fn remove_tree(directory: &Path) -> Result<(), Fault> {
    if_present(fs::remove_dir_all(directory)).map(drop).doing("delete", directory)
}

impl UnitDirectory {
    /// Renames it first, so that a crash leaves no half of it under its name.
    pub(crate) fn delete(&self) -> Result<(), Fault> {
        let unfinished = self.path.with_file_name(UNFINISHED);
        remove_tree(&unfinished)?;
        durable("drop_snapshot", || fs::rename(&self.path, &unfinished)).doing("delete", &self.path)?;
        sync_directory(self.path.parent().unwrap_or(&self.path))?;
        remove_tree(&unfinished)
    }
}

/// No commit may be in progress.
pub(crate) fn take(directory: &Path, store: &AppStore) -> Result<(), Fault> {
    let path = directory.join(paths::numbered(store.next_unit()?));
    let unfinished = directory.join(UNFINISHED);
    if path.exists() {
        return Ok(());
    }
    ensure_path(directory)?;
    // RocksDB writes the copy under a name of its own first.
    [&unfinished, &unfinished.with_extension("tmp")].into_iter().try_for_each(|left| remove_tree(left))?;
    store.database().copy_to(&unfinished)?;
    durable("snapshot", || fs::rename(&unfinished, &path)).doing("create", &path)?;
    sync_directory(directory)
}

/// The size of the files in `directory` whose inodes have not been `seen` yet.
fn unseen_bytes(directory: &Path, seen: &mut HashSet<u64>) -> Result<u64, Fault> {
    let files = fs::read_dir(directory).doing("list", directory)?.flatten().filter_map(|entry| entry.metadata().ok());
    Ok(files.filter(|file| file.is_file() && seen.insert(file.ino())).map(|file| file.len()).sum())
}

/// Deletes the snapshots that are past the app's `rerun.keep`, or beyond its `rerun.max_size`. `database` is the
/// directory of the app's database, whose own files cost nothing.
pub(crate) fn expire(
    app: &AppPlan,
    directory: &Path,
    database: &Path,
    store: &AppStore,
    now: i64,
) -> Result<(), Fault> {
    let clock = store.retention_clock(now)?;
    let oldest_unit = store.oldest_unit()?;
    let max_bytes = app.rerun.max_bytes(database);
    let mut seen = HashSet::new();
    unseen_bytes(database, &mut seen)?;
    let mut bytes = 0;
    // The newest snapshot that is past the retention stays, because the units after it may not be.
    let mut is_covered = app.rerun.retention().is_zero();
    for snapshot in list(directory)?.into_iter().rev() {
        bytes += unseen_bytes(&snapshot.path, &mut seen)?;
        if is_covered || snapshot.unit < oldest_unit {
            snapshot.delete()?;
        } else if bytes > max_bytes {
            tracing::warn!(
                "{}: deleting the snapshot before unit {}, since the newer ones take up `rerun.max_size`",
                app.name,
                snapshot.unit
            );
            snapshot.delete()?;
        }
        let age = store.entry(snapshot.unit)?.map(|entry| clock.age(entry.unit, entry.committed_at));
        is_covered |= age.is_some_and(|age| age >= app.rerun.retention());
    }
    Ok(())
}
