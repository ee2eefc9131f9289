//! The work that a log does in the background: uploading a snapshot, or deleting old objects.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use millrace_checkpoint::{Access, Database, Purpose, StoreError};
use millrace_connectors::disk::identity::if_present;

use crate::head::{Head, Snapshot};
use crate::log::Log;

type Outcome<T> = Result<Option<T>, StoreError>;

/// A thread whose failure costs only space in the store, and time when the log is read. Dropping it cancels it.
pub struct Task<T> {
    /// `None` once the outcome has been taken.
    thread: Option<io::Result<JoinHandle<Outcome<T>>>>,
    is_cancelled: Arc<AtomicBool>,
}

fn unavailable(error: io::Error) -> StoreError {
    StoreError::Unavailable(error.to_string())
}

impl<T: Send + 'static> Task<T> {
    fn start(work: impl FnOnce(&AtomicBool) -> Outcome<T> + Send + 'static) -> Self {
        let is_cancelled = Arc::<AtomicBool>::default();
        let seen = is_cancelled.clone();
        let warn = |error: &StoreError| {
            tracing::warn!("cannot replace old commits in the store with a snapshot, and will try again later: {error}")
        };
        let thread = std::thread::Builder::new().name("snapshot".into()).spawn(move || work(&seen).inspect_err(warn));
        Self { thread: Some(thread), is_cancelled }
    }

    pub fn cleaning(work: impl FnOnce() -> Result<(), StoreError> + Send + 'static) -> Self {
        Self::start(|_| work().map(|()| None))
    }

    /// Copies an app's database to `copy` now, and uploads the copy in the background. `describe` makes the task's
    /// result of the snapshot and the copy.
    ///
    /// The copy may have writes that the log does not have yet. The entry that names the snapshot brings them again.
    pub fn snapshot(
        log: &Log,
        head: &Head,
        database: &Database,
        copy: &Path,
        describe: impl FnOnce(Snapshot, &Database) -> Result<T, StoreError> + Send + 'static,
    ) -> Self {
        let copied =
            if_present(std::fs::remove_dir_all(copy)).map_err(unavailable).and_then(|_| database.copy_to(copy));
        let log = log.clone();
        let head = head.clone();
        let copy = copy.to_owned();
        Self::start(move |is_cancelled| {
            let database = copied.and_then(|()| Database::open(&copy, Access::ReadOnly, Purpose::App))?;
            let is_cancelled = || is_cancelled.load(Ordering::SeqCst);
            let snapshot = log.snapshot(&head, &|take| {
                database.dump(&mut |batch| if is_cancelled() { Err(StoreError::Preempted) } else { take(batch) })
            });
            let described = snapshot.and_then(|snapshot| describe(snapshot, &database));
            drop((database, std::fs::remove_dir_all(&copy)));
            if described.is_err() && is_cancelled() { Ok(None) } else { described.map(Some) }
        })
    }
}

impl<T> Task<T> {
    pub fn is_finished(&self) -> bool {
        self.thread.iter().flatten().all(JoinHandle::is_finished)
    }

    /// Makes an upload end early.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::SeqCst);
    }

    /// Waits for the thread. The result is `None` for a task that only cleans, or that was cancelled.
    pub fn join(&mut self) -> Outcome<T> {
        let Some(thread) = self.thread.take() else { return Ok(None) };
        let panicked = |_| StoreError::Unavailable("the thread for snapshots has panicked".into());
        thread.map_err(unavailable)?.join().map_err(panicked)?
    }
}

impl<T> Drop for Task<T> {
    /// RocksDB aborts if a thread still uses it when the process exits.
    fn drop(&mut self) {
        self.cancel();
        let _ = self.join();
    }
}
