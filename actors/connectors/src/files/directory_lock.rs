//! Keeps two servers from reading the same file.
//!
//! A server that moves files out of a directory keeps a locked dot-file there, which has its `pattern`. If two patterns
//! match one file, the server that came first reads it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use regex::Regex;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::listing::MAX_DEPTH;
use super::options::Handling;
use super::source::directory_sources;
use super::{DirectorySource, layout};
use crate::api::{AppView, Directory, Resources};
use crate::fault::{Doing, Fault};

const MAX_LOCK_FILE_BYTES: u64 = 1 << 20;
/// How long a server waits for another server that is creating its lock file. `flock` has no timeout, so the wait
/// polls.
const GUARD_TIMEOUT: Duration = Duration::from_secs(2);
const GUARD_POLL: Duration = Duration::from_millis(5);

/// Identifies this server. The nodes of a cluster use the cluster's identity instead.
static SERVER: LazyLock<u128> = LazyLock::new(|| fastrand::u128(..));

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Wanted {
    pattern: Option<String>,
    is_recursive: bool,
}

/// The content of a lock file.
#[derive(Serialize, Deserialize)]
struct LockInfo {
    owner: String,
    app: String,
    state: String,
    wanted: Wanted,
}

/// Another server's lock.
struct ForeignLock {
    file: File,
    info: LockInfo,
}

impl ForeignLock {
    /// Returns the locks of other servers in this directory, and deletes the lock files of servers that have been
    /// killed.
    fn all_in(directory: &Path, owner: &str) -> Vec<Self> {
        let read = |path: PathBuf| {
            let file = File::open(&path).ok()?;
            if !is_held(&file) {
                let _ = fs::remove_file(&path);
                return None;
            }
            let info: LockInfo = serde_json::from_reader(BufReader::new((&file).take(MAX_LOCK_FILE_BYTES))).ok()?;
            (info.owner != owner).then_some(Self { file, info })
        };
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        entries
            .filter(|entry| layout::is_directory_lock(&entry.file_name()))
            .filter_map(|entry| read(entry.path()))
            .collect()
    }

    fn refusal(&self, directory: &Path) -> Fault {
        let LockInfo { app, state, .. } = &self.info;
        Fault::Fatal(format!(
            "another server takes the files in {}: the app `{app}`, with its state in {state}. Stop that server, or \
             give the two different directories or patterns",
            directory.display(),
        ))
    }
}

fn is_held(file: &File) -> bool {
    let locked = file.try_lock_shared();
    let _ = file.unlock();
    matches!(locked, Err(TryLockError::WouldBlock))
}

struct Lock {
    /// The lock file is deleted when this is dropped.
    own: NamedTempFile,
    /// The locks that were there before this one, with their patterns.
    others: Vec<(ForeignLock, Regex)>,
}

impl Lock {
    fn take(directory: &Path, info: &LockInfo) -> Result<Self, Fault> {
        let _guard = guard_directory(directory).doing("list", directory)?;
        let prefix = layout::DIRECTORY_LOCK_PREFIX;
        let mut own =
            tempfile::Builder::new().prefix(prefix).tempfile_in(directory).doing("create a file in", directory)?;
        if let Err(error) = own.as_file().lock() {
            tracing::warn!(
                "{} cannot be locked, so a second server there would go unnoticed: {error}",
                directory.display()
            );
        }
        // Servers of other users must be able to read it. Some network file systems refuse this, which does no harm.
        let _ = own.as_file().set_permissions(Permissions::from_mode(0o644));
        let text = serde_json::to_vec(info).expect("plain data always encodes");
        own.write_all(&text).doing("write to", directory)?;

        let mut others = Vec::new();
        for (place, other) in foreign_locks_near(directory, info) {
            let Wanted { pattern, .. } = &other.info.wanted;
            let other_pattern = pattern.as_ref().filter(|_| *pattern != info.wanted.pattern);
            let Some(Ok(pattern)) = other_pattern.map(|pattern| Regex::new(pattern)) else {
                return Err(other.refusal(&place));
            };
            others.push((other, pattern));
        }
        Ok(Self { own, others })
    }
}

/// Locks the directory itself, so that two servers which start together create their lock files one after the other. If
/// that fails, both may skip a file, but they never both read it.
fn guard_directory(directory: &Path) -> io::Result<File> {
    let handle = File::open(directory)?;
    let started = Instant::now();
    while matches!(handle.try_lock(), Err(TryLockError::WouldBlock)) && started.elapsed() < GUARD_TIMEOUT {
        std::thread::sleep(GUARD_POLL);
    }
    Ok(handle)
}

/// The locks of servers that scan a directory which this one scans too, each with that directory.
fn foreign_locks_near(directory: &Path, LockInfo { owner, wanted, .. }: &LockInfo) -> Vec<(PathBuf, ForeignLock)> {
    let mut others = Vec::new();
    let real = directory.canonicalize().unwrap_or_default();
    let is_entered = |below: &&Path| below.file_name().is_some_and(|name| !layout::is_left_alone(name));
    for above in real.ancestors().take_while(is_entered).filter_map(Path::parent) {
        let recursive = ForeignLock::all_in(above, owner).into_iter().filter(|other| other.info.wanted.is_recursive);
        others.extend(recursive.map(|other| (directory.to_owned(), other)));
    }
    let mut pending = vec![(directory.to_owned(), 0)];
    while let Some((folder, depth)) = pending.pop() {
        others.extend(ForeignLock::all_in(&folder, owner).into_iter().map(|other| (folder.clone(), other)));
        if wanted.is_recursive && depth < MAX_DEPTH {
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            let nested = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(
                nested
                    .filter(|entry| !layout::is_left_alone(&entry.file_name()))
                    .map(|entry| (entry.path(), depth + 1)),
            );
        }
    }
    others
}

/// The locks of one app. They last through its pauses and reloads.
#[derive(Default)]
struct DirectoryLocks(Mutex<HashMap<(PathBuf, Wanted), Lock>>);

/// The names in each directory that other servers want.
#[derive(Default)]
pub(crate) struct Reserved(Vec<(PathBuf, Regex)>);

impl Reserved {
    pub(crate) fn has(&self, directory: &Directory, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        self.0.iter().any(|(place, pattern)| *place == directory.path && pattern.is_match(&name.to_string_lossy()))
    }
}

fn needed(app: &dyn AppView, source: &DirectorySource) -> Vec<(PathBuf, Wanted)> {
    let options = &source.options;
    let pattern = options.pattern.as_ref().map(|pattern| pattern.as_str().to_owned());
    let wanted = Wanted { pattern, is_recursive: options.is_recursive };
    let moved = options.directories.iter().filter(|_| options.handling == Handling::Move && app.reads(&source.name));
    moved.map(|directory| (directory.path.clone(), wanted.clone())).collect()
}

/// Makes sure that the source has a lock in each of its directories. The app may have been edited, or a directory
/// replaced.
pub(crate) fn renew(app: &dyn AppView, source: &DirectorySource, resources: &Resources) -> Result<Reserved, Fault> {
    let locks = resources.of_app::<DirectoryLocks>();
    let mut held = locks.0.lock();
    let all = Vec::from_iter(directory_sources(app).flat_map(|source| needed(app, source)));
    held.retain(|key, lock| all.contains(key) && lock.own.path().exists());
    let mut reserved = Reserved::default();
    for key in needed(app, source) {
        let directory = key.0.clone();
        let lock = match held.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let info = LockInfo {
                    owner: format!("{:032x}", resources.cluster.unwrap_or(*SERVER)),
                    app: app.name().to_owned(),
                    state: std::path::absolute(&resources.state)
                        .as_ref()
                        .unwrap_or(&resources.state)
                        .display()
                        .to_string(),
                    wanted: entry.key().1.clone(),
                };
                entry.insert(Lock::take(&directory, &info)?)
            }
        };
        lock.others.retain(|(other, _)| is_held(&other.file));
        reserved.0.extend(lock.others.iter().map(|(_, pattern)| (directory.clone(), pattern.clone())));
    }
    Ok(reserved)
}

/// A directory in which another server holds the lock of this same source.
pub(super) fn held_for(app: &dyn AppView, source: &DirectorySource) -> Option<PathBuf> {
    let is_held = |(directory, wanted): &(PathBuf, Wanted)| {
        ForeignLock::all_in(directory, "").iter().any(|lock| lock.info.app == app.name() && lock.info.wanted == *wanted)
    };
    needed(app, source).into_iter().find(is_held).map(|(directory, _)| directory)
}
