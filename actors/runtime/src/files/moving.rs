//! Moves a file without overwriting another, also to another file system. A move that was cut off can be repeated.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use millrace_checkpoint::durable;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::identity::if_present;
use super::{paths, sync_directory};
use crate::fault::{Doing, Fault};

/// How often a taken name gets the unit's number in front before the move is given up.
const MAX_NAME_ATTEMPTS: usize = 8;

pub(super) struct Move<'a> {
    pub(super) file: &'a Path,
    pub(super) directory: &'a Path,
    pub(super) name: &'a [u8],
    /// The app, and for an output its sink too.
    pub(super) owner: &'a str,
    pub(super) unit: u64,
    /// Whether someone waits for the file under its name.
    pub(super) is_output: bool,
}

impl Move<'_> {
    pub(super) fn make(&self) -> Result<(), Fault> {
        match self.rename(self.file) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => self.copy_across(),
            renamed => renamed.doing(&format!("move {} to", self.file.display()), self.directory),
        }
    }

    /// For when the file is no longer where it was: it may have arrived, and lack only its name.
    pub(super) fn complete(&self) -> Result<(), Fault> {
        let [copying, whole] = paths::arriving(self.directory, self.owner, self.unit);
        if_present(fs::remove_file(&copying)).doing("delete", &copying)?;
        if !whole.try_exists().doing("look at", &whole)? {
            return Ok(());
        }
        // The original must be gone for good before a consumer can see the copy, or it would be delivered again.
        sync_directory(self.file.parent().unwrap_or(self.file))?;
        self.rename(&whole).doing("rename", &whole)
    }

    fn copy_across(&self) -> Result<(), Fault> {
        let [copying, whole] = paths::arriving(self.directory, self.owner, self.unit);
        let copy = || {
            let (mut original, mut copy) = (File::open(self.file)?, File::create(&copying)?);
            io::copy(&mut original, &mut copy)?;
            copy.sync_all()?;
            // Only a courtesy, which some network file systems refuse.
            let _ = original.metadata().and_then(|known| {
                copy.set_modified(known.modified()?).and_then(|()| copy.set_permissions(known.permissions()))
            });
            fs::rename(&copying, &whole)
        };
        if_present(fs::remove_file(&copying)).doing("delete", &copying)?;
        durable("copy", copy).doing(&format!("copy {} to", self.file.display()), self.directory)?;
        sync_directory(self.directory)?;
        durable("delete_original", || fs::remove_file(self.file)).doing("delete", self.file)?;
        self.complete()
    }

    /// A name that is taken gets the unit's number in front.
    fn rename(&self, file: &Path) -> io::Result<()> {
        let mut name = self.name.to_vec();
        for _ in 0..MAX_NAME_ATTEMPTS {
            match durable("rename", || rename_unless_taken(file, &self.directory.join(OsStr::from_bytes(&name)))) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => name = paths::next_name(self.unit, &name),
                Ok(()) if self.is_output && name != self.name => {
                    let [wanted, given] = [self.name, &name].map(OsStr::from_bytes);
                    tracing::warn!(
                        "{wanted:?} is taken in {}, so the file is called {given:?}",
                        self.directory.display()
                    );
                    return Ok(());
                }
                result => return result,
            }
        }
        Err(ErrorKind::AlreadyExists.into())
    }
}

pub(crate) fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS does not know the flag. Only this app writes here, so looking first is enough.
        Err(Errno::INVAL | Errno::NOTSUP) if to.symlink_metadata().is_ok() => Err(ErrorKind::AlreadyExists.into()),
        Err(Errno::INVAL | Errno::NOTSUP) => fs::rename(from, to),
        result => Ok(result?),
    }
}
