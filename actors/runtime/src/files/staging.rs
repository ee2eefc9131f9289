//! `out/.staging`: unfinished output, and the stamp of the state and app that own the directory.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::durable;
use serde::{Deserialize, Serialize};

use super::identity::if_present;
use super::{ensure_directory, paths, sync_directory};
use crate::fault::{Doing, Fault};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    app: String,
    state: String,
}

impl Stamp {
    pub(crate) fn new(app: &str, state_id: u128) -> Self {
        Self { app: app.to_owned(), state: format!("{state_id:032x}") }
    }

    /// Whether the directory has this stamp already. Another one is refused.
    pub(crate) fn is_on(&self, output: &Path) -> Result<bool, Fault> {
        let path = paths::stamp(output);
        let Some(bytes) = if_present(fs::read(&path)).doing("read", &path)? else { return Ok(false) };
        let owner = match serde_json::from_slice::<Self>(&bytes) {
            Ok(found) if found == *self => return Ok(true),
            Ok(found) if found.app != self.app => format!("the app `{}` and its state", found.app),
            Ok(_) => "another state of this app".to_owned(),
            Err(error) => format!("a state that cannot be told ({error})"),
        };
        Err(Fault::Fatal(format!(
            "{} belongs to {owner}. With this state, file names would be used twice and duplicates would pass. \
             Point --state at the right state; or, to start afresh, move that directory away",
            output.display(),
        )))
    }

    pub(crate) fn put_on(&self, output: &Path) -> Result<(), Fault> {
        ensure_directory(&paths::staging(output))?;
        let (path, unfinished) = (paths::stamp(output), paths::stamp(output).with_extension("new"));
        let write = || {
            let mut file = File::create(&unfinished)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.sync_all()?;
            fs::rename(&unfinished, &path)
        };
        durable("stamp", write).doing("write", &path)?;
        sync_directory(&paths::staging(output))
    }
}

/// The last unit that this directory has heard of. A state that has not is an old copy, or has lost commits.
pub(crate) fn marked_unit(output: &Path) -> Result<Option<u64>, Fault> {
    let staging = paths::staging(output);
    let mut last = None;
    for entry in if_present(fs::read_dir(&staging)).doing("list", &staging)?.into_iter().flatten() {
        last = last.max(paths::marked_unit(&entry.doing("list", &staging)?.file_name().to_string_lossy()));
    }
    Ok(last)
}

/// The mark may lag after a power cut, which is harmless, so it is not synced.
pub(crate) fn move_mark(output: &Path, from: Option<u64>, to: u64) -> Result<(), Fault> {
    let path = paths::mark(output, to);
    let moved = durable("mark", || match from {
        Some(from) => fs::rename(paths::mark(output, from), &path),
        None => File::create(&path).map(drop),
    });
    moved.doing("write", &path)
}

/// Deletes staged output. Only for when every committed output has been published.
pub(crate) fn clear(output: &Path) -> Result<(), Fault> {
    let staging = paths::staging(output);
    for entry in fs::read_dir(&staging).doing("list", &staging)? {
        let entry = entry.doing("list", &staging)?;
        if paths::is_staged(entry.file_name().as_bytes()) {
            durable("clear_staging", || fs::remove_file(entry.path())).doing("delete", &entry.path())?;
        }
    }
    Ok(())
}

/// One sink's output for one unit, while it is written.
pub(crate) struct StagedFile {
    path: PathBuf,
    file: File,
}

impl StagedFile {
    pub(crate) fn create(output: &Path, unit: u64, sink: &str) -> Result<Self, Fault> {
        let path = paths::staged(output, unit, sink);
        Ok(Self { file: File::create(&path).doing("create", &path)?, path })
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.file.write_all(bytes).doing("write", &self.path)
    }

    pub(crate) fn seal(self) -> Result<(), Fault> {
        durable("seal", || self.file.sync_data()).doing("sync", &self.path)
    }
}
