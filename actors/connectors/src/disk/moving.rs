//! Moves a file without overwriting another, also to another file system. An interrupted move can be repeated.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{FileIdentity, durable};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::identity::{if_present, is_another};
use super::{ensure_path, sync_directory};
use crate::fault::{Doing, Fault};
use crate::paths;

/// How many times a name that is in use gets the unit's number as a prefix, before the move fails.
const MAX_NAME_ATTEMPTS: usize = 8;

pub struct Move<'a> {
    pub file: &'a Path,
    pub directory: &'a Path,
    pub name: &'a [u8],
    /// Part of the temporary names: the app, and for an output also its sink.
    pub owner: &'a str,
    pub unit: u64,
    /// For an input, the identity of the file that was read. Its sender may replace the file at any time.
    pub input: Option<&'a FileIdentity>,
    /// Where the original goes after a copy to another file system, if its sender may still be writing to it.
    pub watched: Option<&'a Path>,
}

impl Move<'_> {
    pub fn make(&self) -> Result<(), Fault> {
        // A rename cannot be limited to one inode. So an input first gets a dot-name, and is then checked to be the
        // file that was read.
        let [_, whole] = paths::arriving(self.directory, self.owner, self.unit);
        let moved = match self.input {
            Some(_) => durable("take_in", || rename_unless_taken(self.file, &whole)),
            None => self.rename(self.file).map(drop),
        };
        match moved {
            Err(error) if error.kind() == ErrorKind::CrossesDevices && self.input.is_some() => self.move_input_across(),
            Err(error) if error.kind() == ErrorKind::CrossesDevices => self.copy_across(self.file),
            Ok(()) if self.input.is_some() => self.finish_arrival(&whole),
            moved => moved.doing(&format!("move {} to", self.file.display()), self.directory),
        }
    }

    /// Finishes an interrupted move, if the file is no longer at its origin. It may still have a temporary name.
    pub fn complete(&self) -> Result<(), Fault> {
        let [copying, whole] = paths::arriving(self.directory, self.owner, self.unit);
        if_present(fs::remove_file(&copying)).doing("delete", &copying)?;
        let leaving = self.leaving();
        if self.input.is_some() && leaving.try_exists().doing("look at", &leaving)? {
            return self.copy_across(&leaving);
        } else if !whole.try_exists().doing("look at", &whole)? {
            return Ok(());
        }
        self.sync_origin().and_then(|()| self.finish_arrival(&whole))
    }

    /// The deletion of the original must be durable before a consumer can see the copy. Otherwise it could be delivered
    /// twice.
    fn sync_origin(&self) -> Result<(), Fault> {
        // A sender may have removed its nested directory.
        self.file.ancestors().skip(1).find(|above| above.is_dir()).map_or(Ok(()), sync_directory)
    }

    fn origin(&self) -> &Path {
        self.file.parent().unwrap_or(self.file)
    }

    fn leaving(&self) -> PathBuf {
        paths::leaving(self.origin(), self.owner, self.unit)
    }

    /// Whether this is an input that has replaced the one which was read, or has grown since.
    fn is_unread(&self, file: &Path) -> Result<bool, Fault> {
        self.input.map_or(Ok(false), |read| is_another(file, read)).doing("read", file)
    }

    /// Gives a moved file its final name, or moves it back if it is not the file that was read.
    fn finish_arrival(&self, whole: &Path) -> Result<(), Fault> {
        if self.is_unread(whole)? {
            self.return_to_origin(whole)
        } else {
            self.rename(whole).map(drop).doing("rename", whole)
        }
    }

    fn return_to_origin(&self, unread: &Path) -> Result<(), Fault> {
        let directory = self.origin();
        let name = self.file.file_name().unwrap_or_default();
        ensure_path(directory)?;
        match (Move { directory, name: name.as_bytes(), ..*self }).rename(unread) {
            // In this case the file is a copy, and the original is still in place.
            Err(error) if error.kind() == ErrorKind::CrossesDevices => fs::remove_file(unread).doing("delete", unread),
            back => {
                let back = back.doing("move back", unread)?;
                tracing::warn!("{:?} was replaced as it was moved, so the new file is back as {back:?}", self.file);
                sync_directory(directory)
            }
        }
    }

    /// A deletion cannot be limited to one inode either, so an input first gets a name that no sender uses.
    fn move_input_across(&self) -> Result<(), Fault> {
        let leaving = self.leaving();
        durable("take_in", || rename_unless_taken(self.file, &leaving)).doing("rename", self.file)?;
        self.copy_across(&leaving)
    }

    fn copy_across(&self, file: &Path) -> Result<(), Fault> {
        let [copying, whole] = paths::arriving(self.directory, self.owner, self.unit);
        let copy = || {
            let mut original = File::open(file)?;
            let mut copy = File::create(&copying)?;
            io::copy(&mut original, &mut copy)?;
            copy.sync_all()?;
            // The time and the permissions are optional. Some network file systems refuse to set them.
            let _ = original.metadata().and_then(|known| {
                copy.set_modified(known.modified()?).and_then(|()| copy.set_permissions(known.permissions()))
            });
            fs::rename(&copying, &whole)
        };
        if_present(fs::remove_file(&copying)).doing("delete", &copying)?;
        durable("copy", copy).doing(&format!("copy {} to", self.file.display()), self.directory)?;
        sync_directory(self.directory)?;
        if self.is_unread(file)? {
            fs::remove_file(&whole).doing("delete", &whole)?;
            sync_directory(self.directory)?;
            return self.return_to_origin(file);
        }
        durable("delete_original", || self.dispose_of(file)).doing("delete", self.file)?;
        self.sync_origin()?;
        self.rename(&whole).map(drop).doing("rename", &whole)
    }

    fn dispose_of(&self, original: &Path) -> io::Result<()> {
        match self.watched.map(|watched| fs::rename(original, watched)) {
            None => fs::remove_file(original),
            // Its nested directory is a mount of its own.
            Some(Err(error)) if error.kind() == ErrorKind::CrossesDevices => fs::remove_file(original),
            Some(renamed) => renamed,
        }
    }

    /// If the name is in use, it gets the unit's number as a prefix. Returns the file's new path.
    fn rename(&self, file: &Path) -> io::Result<PathBuf> {
        let mut name = self.name.to_vec();
        for _ in 0..MAX_NAME_ATTEMPTS {
            let place = self.directory.join(OsStr::from_bytes(&name));
            match durable("rename", || rename_unless_taken(file, &place)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => name = paths::next_name(self.unit, &name),
                // A consumer may wait for the original name, so warn.
                Ok(()) if self.input.is_none() && name != self.name => {
                    let [wanted, given] = [self.name, &name].map(OsStr::from_bytes);
                    tracing::warn!(
                        "{wanted:?} is taken in {}, so the file is called {given:?}",
                        self.directory.display()
                    );
                    return Ok(place);
                }
                result => return result.map(|()| place),
            }
        }
        Err(ErrorKind::AlreadyExists.into())
    }
}

pub fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS does not support the flag. Only this app writes here, so checking first is enough.
        Err(Errno::INVAL | Errno::NOTSUP) if to.symlink_metadata().is_ok() => Err(ErrorKind::AlreadyExists.into()),
        Err(Errno::INVAL | Errno::NOTSUP) => fs::rename(from, to),
        result => Ok(result?),
    }
}
