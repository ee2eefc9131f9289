//! Ships the lookups of a server. As in a cluster, a load is in the log before the storage switches to it.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use millrace_checkpoint::{Batch, StoreError, Writes};
use millrace_lookup::{Dump, LookupStorage, Switch};
use parking_lot::Mutex;

use crate::heads::Heads;
use crate::settings::HistoryConfig;
use crate::tail::{Tail, has_pending, interrupt};

/// How often a caller that waits for another's upload reports progress. The other has a watchdog of its own.
const WAIT_STEP: Duration = Duration::from_secs(1);

type Take<'a> = &'a mut dyn FnMut(Batch) -> Result<(), StoreError>;

/// Runs the dump, and calls `beat` after each batch.
fn watched(dump: Dump, beat: &dyn Fn(), take: Take) -> Result<(), StoreError> {
    dump(&mut |batch| take(batch).inspect(|()| beat()))
}

pub struct LookupShipper {
    heads: Heads,
    /// It is locked during a switch, so that no version changes while a snapshot is read.
    tail: Mutex<Option<Tail>>,
    /// Once this is set, the history has every version that a unit can see.
    has_shipped: AtomicBool,
}

impl LookupShipper {
    pub fn new(config: &HistoryConfig, scratch: &Path) -> Self {
        Self { heads: Heads::of_lookups(config, scratch), tail: Mutex::default(), has_shipped: false.into() }
    }

    /// Returns once the history has the storage's versions. Only the first call of a run has work to do, so later
    /// callers never wait for a load. `beat` is told of progress.
    pub fn catch_up(&self, storage: &LookupStorage, beat: &dyn Fn()) -> Result<(), StoreError> {
        if self.has_shipped.load(Ordering::SeqCst) {
            return Ok(());
        }
        // Even an empty entry takes the log over from a server that had it before.
        self.with_tail(storage, beat, |tail| {
            let database = storage.database()?;
            tail.append(&database, &|_| Ok(()), Writes::default(), 0)?.apply(&database)
        })
    }

    /// Like [`LookupStorage::switch`].
    pub fn switch(&self, storage: &LookupStorage, switches: &[Switch], beat: &dyn Fn()) -> Result<(), StoreError> {
        self.with_tail(storage, beat, |tail| {
            let mut receipt = None;
            storage.switch(switches, |dump| {
                receipt = Some(tail.append(
                    &*storage.database()?,
                    &|take| watched(dump, beat, take),
                    Writes::default(),
                    0,
                )?);
                Ok(())
            })?;
            receipt.map_or(Ok(()), |receipt| receipt.apply(&*storage.database()?))
        })
    }

    fn open(&self, storage: &LookupStorage) -> Result<Tail, StoreError> {
        let database = storage.database()?;
        // The log may have a load that the storage has not switched to.
        if has_pending(&database)? {
            interrupt(&database)?;
        }
        Tail::open(&self.heads, &database)
    }

    fn with_tail(
        &self,
        storage: &LookupStorage,
        beat: &dyn Fn(),
        append: impl FnOnce(&mut Tail) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut slot = loop {
            match self.tail.try_lock_for(WAIT_STEP) {
                Some(slot) => break slot,
                None => beat(),
            }
        };
        let mut tail = slot.take().map_or_else(|| self.open(storage), Ok)?;
        let log = &self.heads.log;
        let dump = |take: Take| watched(&|take| storage.dump(take), beat, take);
        if tail.must_begin {
            tail.begin(&dump)?;
        } else if log.wants_snapshot(&tail.stored.head) {
            tail.snapshot = Some(log.snapshot(&tail.stored.head, &dump)?);
        }
        let has_snapshot = tail.snapshot.is_some();
        append(&mut tail)?;
        self.has_shipped.store(true, Ordering::SeqCst);
        if has_snapshot && let Err(error) = log.collect_garbage(&tail.stored.head, &[]) {
            tracing::warn!("cannot delete old lookups from the history, and will try again later: {error}");
        }
        *slot = Some(tail);
        Ok(())
    }
}
