//! Everything that touches an app's input and output directories, as plain functions.

pub(crate) mod archive;
pub(crate) mod cut;
pub(crate) mod directory_lock;
pub(crate) mod earlier;
pub(crate) mod fingerprint;
pub(crate) mod followed;
pub(crate) mod frames;
pub(crate) mod growing;
pub(crate) mod identity;
pub(crate) mod inbox;
pub(crate) mod listing;
mod log_file;
mod marks;
mod moving;
pub(crate) mod paths;
pub(crate) mod publish;
mod recognition;
pub(crate) mod regrowth;
pub(crate) mod rotation;
pub(crate) mod spool;
pub(crate) mod staging;
mod writers;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use millrace_checkpoint::durable;

pub(crate) use writers::lacks_line_end;

use crate::fault::{Doing, Fault};

pub(crate) use moving::rename_unless_taken;

/// Makes the names in a directory durable.
pub(crate) fn sync_directory(directory: &Path) -> Result<(), Fault> {
    durable("sync_directory", || File::open(directory)?.sync_all()).doing("sync", directory)
}

/// Creates a directory, durably, inside one that must exist.
pub(crate) fn ensure_directory(directory: &Path) -> Result<(), Fault> {
    match fs::create_dir(directory) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created.doing("create", directory).and_then(|()| sync_directory(&directory.join(".."))),
    }
}

/// A file for input that is fetched or sent. It goes when it is dropped, or else with the next start.
pub(crate) fn scratch_file(state: &Path) -> Result<tempfile::NamedTempFile, Fault> {
    let scratch = paths::scratch(state);
    ensure_directory(&scratch)?;
    tempfile::NamedTempFile::new_in(&scratch).doing("create a file in", &scratch)
}

/// Creates a directory and those above it, durably.
pub(crate) fn ensure_path(directory: &Path) -> Result<(), Fault> {
    let missing: Vec<&Path> =
        directory.ancestors().take_while(|path| *path != Path::new("") && !path.is_dir()).collect();
    missing.into_iter().rev().try_for_each(ensure_directory)
}
