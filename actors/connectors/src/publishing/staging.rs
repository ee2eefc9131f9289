//! `out/.staging`: unfinished output, and the stamp of the state and app that own the directory.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::durable;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::disk::identity::if_present;
use crate::disk::{ensure_directory, sync_directory};
use crate::fault::{Doing, Fault};
use crate::paths;

const SMALL_FILE_BYTES: usize = 256 << 10;
/// With this many files, one sync of the file system is faster than a sync of each.
const MANY_FILES: usize = 16;
/// ext4, XFS, Btrfs and tmpfs. On others, such as those in user space, `syncfs` may return before the data is safe.
const LOCAL_FILE_SYSTEMS: [u32; 4] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994];
/// The first Linux version whose `syncfs` reports write errors.
const SYNCFS_REPORTS_ERRORS: [u32; 2] = [5, 8];

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    app: String,
    state: String,
}

impl Stamp {
    pub fn new(app: &str, state_id: u128) -> Self {
        Self { app: app.to_owned(), state: format!("{state_id:032x}") }
    }

    /// Whether the directory has this stamp already. A different stamp is an error.
    pub fn is_on(&self, output: &Path) -> Result<bool, Fault> {
        let path = paths::stamp(output);
        let Some(bytes) = if_present(fs::read(&path)).doing("read", &path)? else { return Ok(false) };
        let owner = match serde_json::from_slice::<Self>(&bytes) {
            Ok(found) if found == *self => return Ok(true),
            Ok(found) if found.app != self.app => format!("the app `{}` and its state", found.app),
            Ok(_) => "another state of this app".to_owned(),
            Err(error) => format!("an unknown state ({error})"),
        };
        Err(Fault::Fatal(format!(
            "{} belongs to {owner}. With this state, file names would be used twice and duplicates would pass. \
             Point --state at the right state, or give --cluster if a cluster has it; or, to start afresh, move that directory away",
            output.display(),
        )))
    }

    pub fn put_on(&self, output: &Path) -> Result<(), Fault> {
        ensure_directory(&paths::staging(output))?;
        let path = paths::stamp(output);
        let unfinished = paths::stamp(output).with_extension("new");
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

/// Shows a restore that a server still uses the output directory. It is a shared lock on the stamp.
#[derive(Default)]
pub struct OutputLock(Mutex<Option<File>>);

impl OutputLock {
    /// On a file system without locks it does nothing.
    pub fn renew(&self, output: &Path) {
        *self.0.lock() = File::open(paths::stamp(output)).ok().filter(|stamp| stamp.lock_shared().is_ok());
    }

    pub fn is_held(output: &Path) -> bool {
        // NFS gives an exclusive lock only to a writer.
        let stamp = File::options().append(true).open(paths::stamp(output));
        stamp.is_ok_and(|stamp| matches!(stamp.try_lock(), Err(TryLockError::WouldBlock)))
    }
}

/// The last committed unit according to the output directory. A state that does not know this unit is an old copy, or
/// has lost commits.
pub fn marked_unit(output: &Path) -> Result<Option<u64>, Fault> {
    let staging = paths::staging(output);
    let mut last = None;
    for entry in if_present(fs::read_dir(&staging)).doing("list", &staging)?.into_iter().flatten() {
        last = last.max(paths::marked_unit(&entry.doing("list", &staging)?.file_name().to_string_lossy()));
    }
    Ok(last)
}

/// The mark may lag after a power cut, which is harmless, so it is not synced.
pub fn move_mark(output: &Path, from: Option<u64>, to: u64) -> Result<(), Fault> {
    let path = paths::mark(output, to);
    let moved = durable("mark", || match from {
        Some(from) => fs::rename(paths::mark(output, from), &path),
        None => File::create(&path).map(drop),
    });
    moved.doing("write", &path)
}

/// Deletes all staged output, except that of the units which are still to be published.
pub fn clear(output: &Path, is_unpublished: impl Fn(u64) -> bool) -> Result<(), Fault> {
    let staging = paths::staging(output);
    for entry in fs::read_dir(&staging).doing("list", &staging)? {
        let entry = entry.doing("list", &staging)?;
        let name = entry.file_name();
        if paths::is_staged(name.as_bytes())
            && !paths::staged_unit(&name.to_string_lossy()).is_some_and(&is_unpublished)
        {
            durable("clear_staging", || fs::remove_file(entry.path())).doing("delete", &entry.path())?;
        }
    }
    Ok(())
}

fn is_local(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|found| LOCAL_FILE_SYSTEMS.contains(&(found.f_type as u32)))
}

/// One sink's output for one unit, while it is written.
pub struct StagedFile {
    path: PathBuf,
    file: File,
    bytes: usize,
}

impl StagedFile {
    pub fn create(path: PathBuf) -> Result<Self, Fault> {
        Ok(Self { file: File::create(&path).doing("create", &path)?, path, bytes: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.bytes += bytes.len();
        self.file.write_all(bytes).doing("write", &self.path)
    }

    /// Lets `write` append to the file.
    pub fn write_with(&mut self, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Fault> {
        let end = write(&mut self.file).and_then(|()| self.file.stream_position()).doing("write", &self.path)?;
        self.bytes = end as usize;
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Syncs a large file now, in parallel with other work. For a small file on a local disk, it returns the path for
    /// [`Syncer::sync`] instead. On NFS every file is synced now, because a failed write may otherwise show only in the
    /// result of `close`, which Rust ignores.
    pub fn seal(self) -> Result<Option<PathBuf>, Fault> {
        if self.bytes < SMALL_FILE_BYTES && is_local(&self.file) {
            return Ok(Some(self.path));
        }
        durable("seal", || self.file.sync_data()).doing("sync", &self.path).map(|()| None)
    }
}

/// Syncs the small files of a commit, and the staging directory.
pub struct Syncer {
    staging: PathBuf,
    /// Set if one `syncfs` is as safe as a sync of each file. `syncfs` reports the errors since this handle was opened.
    file_system: Option<File>,
}

impl Syncer {
    /// Call it before any of the files is written.
    pub fn open(output: &Path) -> Result<Self, Fault> {
        let staging = paths::staging(output);
        let directory = File::open(&staging).doing("open", &staging)?;
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let version: Vec<u32> = release.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
        let can_sync_all = is_local(&directory) && version[..] >= SYNCFS_REPORTS_ERRORS[..];
        Ok(Self { staging, file_system: can_sync_all.then_some(directory) })
    }

    pub fn sync(&self, files: &[PathBuf]) -> Result<(), Fault> {
        let device = |found: io::Result<fs::Metadata>| found.ok().map(|found| found.dev());
        match self.file_system.as_ref().filter(|_| files.len() >= MANY_FILES) {
            Some(held) if device(held.metadata()) == device(self.staging.metadata()) => {
                durable("seal", || Ok(rustix::fs::syncfs(held)?)).doing("sync", &self.staging)?;
            }
            _ => {
                for file in files {
                    durable("seal", || File::open(file)?.sync_data()).doing("sync", file)?;
                }
            }
        }
        sync_directory(&self.staging)
    }
}
