//! What bounds an app's memory for work in hand. Permits travel with the work, and come back when it is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::observe::Queues;

pub(super) const MAX_UNITS_IN_FLIGHT: usize = 256;
/// For the batches of all units.
const SHARED_BYTES: usize = 96 << 20;
/// For the oldest unit alone. Later units may have used up the shared bytes, and they wait for this one.
const RESERVE_BYTES: usize = 96 << 20;
/// A unit that decodes to less is read to its end before a context sees it.
pub(super) const BUFFERED_BYTES: usize = 64 << 20;
/// The most that one batch is charged, so that the reserve always has room for one more beyond what is held.
const MAX_BATCH_PERMITS: usize = RESERVE_BYTES - BUFFERED_BYTES;
/// For state changes that wait for their commit.
const COMMIT_BYTES: usize = 64 << 20;

pub(super) type Permit = OwnedSemaphorePermit;

pub(super) struct Budget {
    units: Arc<Semaphore>,
    batches: Arc<Semaphore>,
    commits: Arc<Semaphore>,
    /// Only counted here: each group keeps to a budget of its own.
    state_bytes: AtomicUsize,
    /// Has one further owner for each source that waits for another system to answer.
    open_requests: Arc<()>,
}

pub(super) async fn take(semaphore: &Arc<Semaphore>, permits: usize) -> Permit {
    semaphore.clone().acquire_many_owned(permits as u32).await.expect("a budget is never closed")
}

impl Default for Budget {
    fn default() -> Self {
        let of = |permits| Arc::new(Semaphore::new(permits));
        Self {
            units: of(MAX_UNITS_IN_FLIGHT),
            batches: of(SHARED_BYTES),
            commits: of(COMMIT_BYTES),
            state_bytes: 0.into(),
            open_requests: Arc::default(),
        }
    }
}

impl Budget {
    /// A unit that must be alone waits for those before it to commit, and holds back those after it.
    pub(super) async fn for_unit(&self, is_alone: bool) -> Permit {
        take(&self.units, if is_alone { MAX_UNITS_IN_FLIGHT } else { 1 }).await
    }

    pub(super) fn queues(&self) -> Queues {
        Queues {
            units: MAX_UNITS_IN_FLIGHT - self.units.available_permits(),
            batch_bytes: SHARED_BYTES - self.batches.available_permits(),
            commit_bytes: COMMIT_BYTES - self.commits.available_permits(),
            state_bytes: self.state_bytes.load(Ordering::Relaxed),
        }
    }

    /// Until the result is dropped, the app counts as having work.
    pub(super) fn begin_request(&self) -> Arc<()> {
        self.open_requests.clone()
    }

    pub(super) fn has_work(&self) -> bool {
        self.queues().units > 0 || Arc::strong_count(&self.open_requests) > 1
    }

    pub(super) fn note_state(&self, bytes_before: usize, bytes_now: usize) {
        self.state_bytes.fetch_add(bytes_now.wrapping_sub(bytes_before), Ordering::Relaxed);
    }

    pub(super) async fn for_batch(&self, bytes: usize, reserve: &Reserve) -> Permit {
        tokio::select! {
            biased;
            permit = take(&self.batches, bytes.min(MAX_BATCH_PERMITS)) => permit,
            permit = take(&reserve.0, bytes.min(MAX_BATCH_PERMITS)) => permit,
        }
    }

    pub(super) async fn for_commit(&self, bytes: usize) -> Permit {
        take(&self.commits, bytes.clamp(1, COMMIT_BYTES)).await
    }

    /// Ends when no unit waits for its commit.
    pub(super) async fn commits_done(&self) {
        drop(take(&self.commits, COMMIT_BYTES).await);
    }
}

/// A unit's own bytes. It has none until it is the oldest.
#[derive(Clone)]
pub(super) struct Reserve(Arc<Semaphore>);

impl Reserve {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }

    pub(super) fn open(&self) {
        self.0.add_permits(RESERVE_BYTES);
    }
}
