//! The directories that a series of moves has changed, so that each is synced once.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::ensure_directory;
use super::sync_directory;
use crate::fault::Fault;

/// Splits a path into its directory and its file name.
pub(crate) fn split(path: &Path) -> (&Path, &[u8]) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default().as_bytes())
}

#[derive(Default)]
pub(crate) struct ChangedDirectories {
    sources: BTreeSet<PathBuf>,
    targets: BTreeSet<PathBuf>,
}

impl ChangedDirectories {
    /// Registers a move from `source` to `target`. Creates `target` and its ancestors up to `top`. The parent of `top`
    /// must exist.
    pub(crate) fn prepare_move(&mut self, source: &Path, top: &Path, target: &Path) -> Result<(), Fault> {
        self.sources.insert(source.to_owned());
        if !self.targets.insert(target.to_owned()) {
            return Ok(());
        }
        let levels: Vec<&Path> = target.ancestors().take_while(|above| above.starts_with(top)).collect();
        levels.into_iter().rev().try_for_each(ensure_directory)
    }

    /// Targets first, so that a power cut never finds a file in neither place.
    pub(crate) fn sync(&self) -> Result<(), Fault> {
        self.targets.iter().chain(&self.sources).try_for_each(|directory| sync_directory(directory))
    }
}
