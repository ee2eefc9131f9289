//! Finds and moves the files that have come after a backup, when it is restored.

use std::fs::{self, File, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::durable;

use super::identity::if_present;
use super::moving::rename_unless_taken;
use super::{ensure_path, sync_directory};
use crate::fault::{Doing, Fault};

/// How far a file server's clock may be from ours, in seconds.
const CLOCK_SLACK: i64 = 3600;
const PARTIAL: &str = ".millrace.restoring";

/// The files below a directory that may have arrived there since this time, which is in seconds since the epoch. Their
/// paths are relative and sorted. Names that start with a dot are left out, and links are not followed.
pub fn changed_since(top: &Path, time: i64) -> Result<Vec<(PathBuf, Metadata)>, Fault> {
    let mut files = Vec::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(within) = pending.pop() {
        let directory = top.join(&within);
        for entry in if_present(fs::read_dir(&directory)).doing("list", &directory)?.into_iter().flatten() {
            let entry = entry.doing("list", &directory)?;
            let name = entry.file_name();
            match if_present(entry.metadata()).doing("look at", &entry.path())? {
                _ if name.as_bytes().starts_with(b".") || name == "lost+found" => {}
                Some(found) if found.is_dir() => pending.push(within.join(name)),
                Some(found) if found.ctime() >= time - CLOCK_SLACK => files.push((within.join(name), found)),
                _ => {}
            }
        }
    }
    files.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(files)
}

/// One file that is to be moved.
pub struct Relocation {
    pub from: PathBuf,
    pub to: PathBuf,
    /// The marker to delete, which would make the next file at `from` look complete.
    pub marker: Option<PathBuf>,
}

impl Relocation {
    /// It overwrites nothing. If it is interrupted, the file is at `from`, and may be at `to` as well.
    pub fn make(&self) -> Result<(), Fault> {
        let Self { from, to, marker } = self;
        if from == to {
            return Ok(());
        }
        let directory = to.parent().unwrap_or(to);
        ensure_path(directory)?;
        // The marker goes first, because a repeated restore no longer finds the file at `from`.
        marker.iter().try_for_each(|marker| if_present(fs::remove_file(marker)).doing("delete", marker).map(drop))?;
        let copy = || {
            let partial = directory.join(PARTIAL);
            if_present(fs::remove_file(&partial))?;
            fs::copy(from, &partial)?;
            let copy = File::open(&partial)?;
            // Some network file systems refuse to set the time.
            let _ = from.metadata().and_then(|original| copy.set_modified(original.modified()?));
            copy.sync_all()?;
            rename_unless_taken(&partial, to)?;
            File::open(directory)?.sync_all()?;
            fs::remove_file(from)
        };
        let moved = durable("relocate", || match rename_unless_taken(from, to) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => copy(),
            renamed => renamed,
        });
        moved.doing(&format!("move {} to", from.display()), directory)?;
        [directory, from.parent().unwrap_or(from)].into_iter().try_for_each(sync_directory)
    }
}
