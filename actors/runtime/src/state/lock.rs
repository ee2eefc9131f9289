//! The lock that lets only one server use a state directory.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use millrace_connectors::disk::ensure_path;
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::paths;

use crate::errors::StartError;
use crate::state_paths;

/// Held for as long as the server runs. The system frees it when the process ends, however that happens.
pub struct Lock {
    state: PathBuf,
    file: File,
}

impl Lock {
    pub fn take(state: &Path) -> Result<Self, StartError> {
        ensure_path(state)?;
        super::private::close(state)?;
        let path = state_paths::lock_file(state);
        let scratch = paths::scratch(state);
        let file = File::options().create(true).append(true).open(&path).doing("open", &path)?;
        match file.try_lock() {
            Ok(()) => if_present(fs::remove_dir_all(&scratch)).doing("delete", &scratch)?,
            Err(TryLockError::WouldBlock) => return Err(StartError::StateInUse(state.to_owned())),
            Err(TryLockError::Error(error)) => Err(error).doing("lock", &path)?,
        };
        // The file keeps this path when its directory is moved. A full disk must not keep the server from starting.
        let _ =
            state.canonicalize().and_then(|real| file.set_len(0).and((&file).write_all(real.as_os_str().as_bytes())));
        Ok(Self { state: state.to_owned(), file })
    }

    /// Finds a state that was renamed while its server ran. That server still writes to the old path.
    pub(crate) fn moved_from(state: &Path) -> Option<PathBuf> {
        let state = std::path::absolute(state).ok()?;
        let parent = state.parent()?.canonicalize().ok()?;
        let real = parent.join(state.file_name()?);
        let is_moved = |other: &PathBuf| {
            let lock = state_paths::lock_file(other);
            let has_its_size = |found: fs::Metadata| found.is_file() && found.len() == real.as_os_str().len() as u64;
            lock.metadata().is_ok_and(has_its_size)
                && fs::read(&lock).is_ok_and(|path| path == real.as_os_str().as_bytes())
                && File::open(&lock).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
        };
        fs::read_dir(parent).ok()?.flatten().map(|entry| entry.path()).filter(|other| *other != real).find(is_moved)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.state
    }

    /// The state directory. It fails if the directory has been replaced since the lock was taken.
    pub(crate) fn state(&self) -> Result<&Path, Fault> {
        let path = state_paths::lock_file(&self.state);
        let held = self.file.metadata().doing("look at", &path)?;
        let found = path.metadata().doing("look at", &path)?;
        if (held.dev(), held.ino()) == (found.dev(), found.ino()) {
            return Ok(&self.state);
        }
        Err(Fault::Retryable(format!(
            "{} is not the state that this server started on. Put that one back, or restart the server",
            self.state.display(),
        )))
    }
}
