//! Tells whether a file is the one that was read.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use millrace_checkpoint::{Digest, FileIdentity};

use super::fingerprint::Hashing;

/// What can be known of a file without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub inode: u64,
    pub size: u64,
    /// Nanoseconds since the epoch. A writer can set a modification time back, but not a status-change time.
    pub changed_at: i128,
}

fn nanos(seconds: i64, nanos: i64) -> i128 {
    i128::from(seconds) * 1_000_000_000 + i128::from(nanos)
}

impl Stat {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.size(),
            changed_at: nanos(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    pub fn is_of(self, known: &FileIdentity) -> bool {
        self == Self { inode: known.inode, size: known.size, changed_at: known.changed_at }
    }
}

/// A file as it was when it was found ready.
#[derive(Debug, PartialEq, Eq)]
pub struct FileVersion {
    pub path: PathBuf,
    pub stat: Stat,
}

impl FileVersion {
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }
}

/// Turns "not found" into `None`. NFS reports a file that another machine has deleted as a stale handle.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle) => Ok(None),
        other => other.map(Some),
    }
}

/// A file that is hashed as it is read.
pub struct HashedFile {
    input: Hashing<File>,
    stat: Stat,
}

impl HashedFile {
    /// `is_text` says whether its line ends are left out of [`Self::content`].
    pub fn open(path: &Path, is_text: bool) -> io::Result<Option<Self>> {
        let Some(file) = if_present(File::open(path))? else { return Ok(None) };
        Ok(Some(Self { stat: Stat::of(&file.metadata()?), input: Hashing::new(file, is_text) }))
    }

    pub fn stat(&self) -> Stat {
        self.stat
    }

    /// Lets `read` look at the file before it is hashed, and rewinds the file afterwards.
    pub fn look_ahead<T>(&mut self, read: impl FnOnce(&File) -> T) -> io::Result<T> {
        let found = read(self.input.get_ref());
        self.input.get_ref().rewind().map(|()| found)
    }

    /// Reads the rest, and returns the hash of the content.
    pub fn content(&mut self) -> io::Result<Digest> {
        self.input.content()
    }

    /// Reads the rest. Returns `None` if the file has changed since it was opened.
    pub fn identity(mut self) -> io::Result<Option<FileIdentity>> {
        let Stat { inode, size, changed_at } = self.stat;
        let identity = FileIdentity { inode, size, changed_at, digest: self.input.digest()? };
        Ok((Stat::of(&self.input.get_ref().metadata()?) == self.stat).then_some(identity))
    }
}

impl Read for HashedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer)
    }
}

/// Reads a file's first bytes. It does not move the file's cursor, so several can be used at once.
pub struct Start<'a> {
    file: &'a File,
    left: Range<u64>,
}

impl<'a> Start<'a> {
    pub fn of(file: &'a File, size: u64) -> Self {
        Self { file, left: 0..size }
    }

    pub fn digest(self) -> io::Result<Digest> {
        Ok(blake3::Hasher::new().update_reader(self)?.finalize().into())
    }
}

impl Read for Start<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = (self.left.end - self.left.start).min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..most], self.left.start)?;
        self.left.start += read as u64;
        Ok(read)
    }
}

/// Hashes the file. Returns `None` if it is gone, or changes while it is read.
pub fn identify(path: &Path) -> io::Result<Option<FileIdentity>> {
    HashedFile::open(path, false)?.map_or(Ok(None), HashedFile::identity)
}

/// Whether a renamed file differs from the `known` one. A rename changes the status-change time, and on some file
/// systems the inode, so in doubt the bytes are compared.
pub(crate) fn is_another(path: &Path, known: &FileIdentity) -> io::Result<bool> {
    let Some(found) = if_present(path.metadata())? else { return Ok(false) };
    let is_untouched = (found.ino(), found.size()) == (known.inode, known.size)
        && nanos(found.mtime(), found.mtime_nsec()) <= known.changed_at;
    Ok(!is_untouched && identify(path)?.is_none_or(|now| now.digest != known.digest))
}

/// Whether the file is still the `known` one. Inode numbers are reused, so the bytes are compared unless the status is
/// unchanged.
pub(crate) fn is_still(path: &Path, known: &FileIdentity) -> io::Result<bool> {
    let Some(stat) = if_present(path.metadata())?.as_ref().map(Stat::of) else { return Ok(false) };
    if (stat.inode, stat.size) != (known.inode, known.size) {
        return Ok(false);
    }
    Ok(stat.changed_at == known.changed_at || identify(path)?.is_some_and(|now| now.digest == known.digest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_file_is_told_from_another_by_its_bytes() {
        let root = tempfile::tempdir().unwrap();
        let [read, moved, copy, other] = ["read", "moved", "copy", "other"].map(|name| root.path().join(name));
        for (path, text) in [(&read, "one"), (&copy, "one"), (&other, "two")] {
            std::fs::write(path, text).unwrap();
        }
        let known = identify(&read).unwrap().unwrap();
        std::fs::rename(&read, &moved).unwrap();
        assert_eq!(
            [&read, &moved, &copy, &other].map(|path| is_another(path, &known).unwrap()),
            [false, false, false, true]
        );

        // As if its inode were used again.
        std::fs::write(&moved, "two").unwrap();
        File::open(&moved)
            .unwrap()
            .set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(1))
            .unwrap();
        assert!(is_another(&moved, &known).unwrap());
    }
}
