//! Files and directories on a local disk: syncing, safe moves, and the identity of files.

pub(crate) mod changed;
pub(crate) mod copies;
pub(crate) mod entries;
pub mod fingerprint;
pub mod frames;
pub mod identity;
pub mod moving;
pub mod relocation;

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use millrace_checkpoint::durable;
use rustix::fs::Mode;

use crate::fault::{Doing, Fault};
use crate::paths;

/// Makes the names in a directory durable.
pub fn sync_directory(directory: &Path) -> Result<(), Fault> {
    durable("sync_directory", || File::open(directory)?.sync_all()).doing("sync", directory)
}

/// Creates a directory, durably, inside one that must exist.
pub fn ensure_directory(directory: &Path) -> Result<(), Fault> {
    match fs::create_dir(directory) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created.doing("create", directory).and_then(|()| sync_directory(&directory.join(".."))),
    }
}

/// A temporary file for downloaded or posted input. It is deleted when it is dropped, or after a crash at the next
/// start.
pub fn scratch_file(state: &Path) -> Result<tempfile::NamedTempFile, Fault> {
    let scratch = paths::scratch(state);
    ensure_directory(&scratch)?;
    tempfile::NamedTempFile::new_in(&scratch).doing("create a file in", &scratch)
}

/// Creates a directory and those above it, durably.
pub fn ensure_path(directory: &Path) -> Result<(), Fault> {
    let missing: Vec<&Path> =
        directory.ancestors().take_while(|path| *path != Path::new("") && !path.is_dir()).collect();
    missing.into_iter().rev().try_for_each(ensure_directory)
}

/// Removes these permissions from a directory. A directory that another user owns, such as the root of a volume, is
/// left unchanged.
pub fn withhold(directory: &Path, withheld: Mode) -> Result<(), Fault> {
    let mode = fs::metadata(directory).doing("look at", directory)?.permissions().mode();
    if mode & withheld.bits() == 0 {
        return Ok(());
    }
    match fs::set_permissions(directory, Permissions::from_mode(mode & !withheld.bits())) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        changed => changed.doing("set the permissions of", directory),
    }
}

/// Whether two paths name the same file. Paths that do not exist yet are compared as absolute paths.
pub fn same_path(one: &Path, other: &Path) -> bool {
    let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    resolved(one) == resolved(other)
}
