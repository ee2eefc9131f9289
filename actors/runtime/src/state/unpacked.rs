//! A restored state, while it is made. Nothing appears in the state directory before it is whole.

use std::fs;
use std::path::Path;

use millrace_checkpoint::durable;
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::disk::{ensure_path, sync_directory};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::paths;
use tempfile::TempDir;

use super::Lock;
use crate::errors::StartError;
use crate::state_paths::{app_database, app_databases, lookup_database};

/// An empty state inside the scratch directory of another. It is deleted when this is dropped.
pub(super) fn scratch_state(state: &Path) -> Result<TempDir, Fault> {
    let scratch = paths::scratch(state);
    super::ensure_private(&scratch)?;
    let directory = TempDir::new_in(&scratch).doing("create a directory in", &scratch)?;
    ensure_path(&app_databases(directory.path()))?;
    Ok(directory)
}

/// The apps that have a state in this directory.
pub(super) fn apps_in(state: &Path) -> Result<Vec<String>, Fault> {
    let entries = if_present(fs::read_dir(app_databases(state))).doing("list", state)?.into_iter().flatten();
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.collect::<std::io::Result<_>>().doing("list", state)
}

pub(crate) struct Unpacked {
    directory: TempDir,
    lock: Lock,
    /// The apps that the state directory has already. They keep their lookups.
    pub(crate) present: Vec<String>,
}

impl Unpacked {
    pub(crate) fn begin(state: &Path) -> Result<Self, StartError> {
        if let Some(moved) = Lock::moved_from(state) {
            return Err(StartError::Failed(format!(
                "a server is still running on the state that was moved to {}, and would damage the restored one. Stop \
                 that server first",
                moved.display()
            )));
        }
        let lock = Lock::take(state)?;
        Ok(Self { directory: scratch_state(state)?, lock, present: apps_in(state)? })
    }

    /// It is laid out like a state directory.
    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }

    pub(crate) fn refusal(&self) -> StartError {
        StartError::Unfit(format!("{} holds a state already; move it away first", self.lock.path().display()))
    }

    /// Moves the databases into the state directory. The apps come last, so an interrupted restore can be run again.
    pub(crate) fn install(self) -> Result<(), Fault> {
        let state = self.lock.path();
        let rename = |from: &Path, to: &Path| {
            super::ensure_private(from)?;
            durable("restore", || fs::rename(from, to)).doing("create", to)?;
            sync_directory(to.parent().unwrap_or(state))
        };
        if !self.present.is_empty() {
            let apps = apps_in(self.path())?;
            return apps.iter().try_for_each(|app| rename(&app_database(self.path(), app), &app_database(state, app)));
        }
        for place in [lookup_database, app_databases] {
            if_present(fs::remove_dir_all(place(state))).doing("delete", &place(state))?;
            rename(&place(self.path()), &place(state))?;
        }
        Ok(())
    }
}
