//! Backpressure: limits the memory of an app's work in flight. A permit travels with the work, and is returned when the
//! work is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::observe::Queues;

pub(super) const MAX_UNITS_IN_FLIGHT: usize = 256;
/// Extra memory for the oldest unit. Later units may have used up the shared memory, and they wait for the oldest.
const RESERVE_BYTES: usize = 96 << 20;
/// A unit whose batches are smaller than this is read to its end before any context sees a record of it.
pub(super) const BUFFERED_BYTES: usize = 64 << 20;
/// The most that one batch counts for. With this limit, the reserve has room for one batch beyond the buffered ones.
const MAX_BATCH_PERMITS: usize = RESERVE_BYTES - BUFFERED_BYTES;
/// The memory for state changes that wait for their commit.
const COMMIT_BYTES: usize = 64 << 20;

pub(super) type Permit = OwnedSemaphorePermit;

pub(super) struct Budget {
    units: Arc<Semaphore>,
    batches: Arc<Semaphore>,
    /// The memory for the batches of all units together.
    batch_bytes: usize,
    commits: Arc<Semaphore>,
    /// This is only reported, and not limited here: each group enforces its own limit.
    state_bytes: AtomicUsize,
    /// Each request to another system holds a clone until it is answered.
    open_requests: Arc<()>,
}

pub(super) async fn take(semaphore: &Arc<Semaphore>, permits: usize) -> Permit {
    semaphore.clone().acquire_many_owned(permits as u32).await.expect("a budget is never closed")
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(0)
    }
}

impl Budget {
    pub(super) fn new(batch_bytes: usize) -> Self {
        // A request for more than there is would wait in front of all others.
        let batch_bytes = batch_bytes.max(MAX_BATCH_PERMITS);
        let of = |permits| Arc::new(Semaphore::new(permits));
        Self {
            units: of(MAX_UNITS_IN_FLIGHT),
            batches: of(batch_bytes),
            batch_bytes,
            commits: of(COMMIT_BYTES),
            state_bytes: 0.into(),
            open_requests: Arc::default(),
        }
    }

    /// A unit that `is_alone` takes every permit. So it waits for the earlier units to commit, and holds back later
    /// ones.
    pub(super) async fn for_unit(&self, is_alone: bool) -> Permit {
        take(&self.units, if is_alone { MAX_UNITS_IN_FLIGHT } else { 1 }).await
    }

    pub(super) fn queues(&self) -> Queues {
        Queues {
            units: MAX_UNITS_IN_FLIGHT - self.units.available_permits(),
            batch_bytes: self.batch_bytes - self.batches.available_permits(),
            commit_bytes: COMMIT_BYTES - self.commits.available_permits(),
            state_bytes: self.state_bytes.load(Ordering::Relaxed),
        }
    }

    /// The app counts as busy until the result is dropped.
    pub(super) fn begin_request(&self) -> Arc<()> {
        self.open_requests.clone()
    }

    pub(super) fn has_work(&self) -> bool {
        self.queues().units > 0 || Arc::strong_count(&self.open_requests) > 1
    }

    pub(super) fn record_state_memory(&self, bytes_before: usize, bytes_now: usize) {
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

    pub(super) fn try_for_commit(&self, bytes: usize) -> Option<Permit> {
        self.commits.clone().try_acquire_many_owned(bytes.clamp(1, COMMIT_BYTES) as u32).ok()
    }

    /// Waits until every unit that was sent to the checkpointer has committed and is archived.
    pub(super) async fn commits_done(&self) {
        drop(take(&self.commits, COMMIT_BYTES).await);
    }
}

/// The memory that only one unit may use. It is empty until that unit is the oldest in flight.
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
