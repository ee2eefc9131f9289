//! Makes a shard's writes durable in its log, under the fence of its lease.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use millrace_checkpoint::{Access, Batch, Database, Digest, Journal, Outcome, Purpose, StoreError, fail_point};
use millrace_connectors::clock;
use millrace_connectors::disk::identity::if_present;
use millrace_runtime::engine::ShardLog;
use millrace_runtime::supervisor::RestartHistory;
use parking_lot::Mutex;

use crate::etcd::If;
use crate::lease_paths;
use crate::log::{Head, Log, Proposal, Ruling, Snapshot, Writer};
use crate::registry::{Key, MAX_CHANGES, Original, Registry, Seat};

/// Writes that wait in memory for the next commit. Past it they get an entry of their own.
const MAX_NOTED_BYTES: usize = 32 << 20;

/// An entry that etcd may or may not have accepted, or that the database does not have yet.
struct Unsettled {
    proposal: Proposal,
    noted: Vec<Batch>,
    commit: Option<Batch>,
    files: Vec<(Digest, u64)>,
    has_snapshot: bool,
}

struct Tip {
    head: Head,
    writer: Writer,
    unsettled: Option<Unsettled>,
    /// Makes a snapshot, or collects after one.
    chore: Option<JoinHandle<Option<Snapshot>>>,
    /// For the next entry to name.
    snapshot: Option<Snapshot>,
}

pub(crate) struct Replica {
    log: Log,
    seat: Seat,
    epoch: i64,
    /// Whether other shards take files too.
    has_rivals: bool,
    /// Where a snapshot is copied to.
    copy: PathBuf,
    /// With their size.
    noted: Mutex<(Vec<Batch>, usize)>,
    tip: Mutex<Tip>,
    /// What the supervisor remembers, until etcd has it.
    memory: Mutex<Option<RestartHistory>>,
    is_closing: Arc<AtomicBool>,
}

impl Replica {
    /// Fills an empty database from the log.
    pub(super) fn rebuild(
        registry: &Arc<Registry>,
        (seat, epoch): (Seat, i64),
        has_rivals: bool,
        database: &Database,
        state: &Path,
    ) -> Result<Arc<Self>, StoreError> {
        let log = Log::of_shard(registry, &seat);
        let head = log.head()?;
        log.read(&head, 0, &mut |batch| database.apply(&batch))?;
        let tip = Mutex::new(Tip { head, writer: Writer::new(), unsettled: None, chore: None, snapshot: None });
        let (noted, memory, is_closing) = Default::default();
        let copy = lease_paths::snapshot_copy(state);
        Ok(Arc::new(Self { log, seat, epoch, has_rivals, copy, noted, tip, memory, is_closing }))
    }

    pub(super) fn save_memory(&self) -> Result<(), StoreError> {
        let (Some(memory), registry) = (self.memory.lock().clone(), &self.log.registry) else { return Ok(()) };
        registry
            .etcd
            .change(&[registry.fence(&self.seat, self.epoch)], &[registry.put(Key::Budgets(&self.seat), &memory)])?;
        self.memory.lock().take_if(|latest| *latest == memory);
        Ok(())
    }

    /// Spares the next holder some work, if it can. No actor may be running.
    pub(super) fn close(&self) {
        self.is_closing.store(true, Ordering::SeqCst);
        let tip = &mut *self.tip.lock();
        tip.finish_chore();
        if tip.snapshot.is_some() || self.noted.lock().1 > 0 {
            let _ = self.append(tip, None, &[]);
        }
        tip.finish_chore();
    }

    fn put_back(&self, mut earlier: Vec<Batch>) {
        let (noted, bytes) = &mut *self.noted.lock();
        *bytes += earlier.iter().map(Vec::len).sum::<usize>();
        earlier.append(noted);
        *noted = earlier;
    }

    fn append(
        &self,
        tip: &mut Tip,
        commit: Option<(&Database, Batch)>,
        files: &[(Digest, u64)],
    ) -> Result<(), StoreError> {
        if tip.unsettled.is_some() {
            return Err(StoreError::Unavailable("the outcome of the last commit is not known yet".into()));
        } else if tip.chore.as_ref().is_some_and(JoinHandle::is_finished) {
            tip.finish_chore();
        }
        let (noted, _) = std::mem::take(&mut *self.noted.lock());
        let (database, commit) = commit.unzip();
        let entry = |take: &mut dyn FnMut(Batch) -> Result<(), StoreError>| {
            noted.iter().chain(&commit).cloned().try_for_each(take)
        };
        match self.log.propose(&tip.head, tip.snapshot, tip.writer, &entry) {
            Ok(proposal) => {
                let files = if self.has_rivals { files.to_vec() } else { Vec::new() };
                tip.unsettled =
                    Some(Unsettled { proposal, noted, commit, files, has_snapshot: tip.snapshot.is_some() });
                self.conclude(tip, database)
            }
            Err(error) => {
                tip.writer = Writer::new();
                self.put_back(noted);
                Err(error)
            }
        }
    }

    /// Gets a ruling on the unsettled entry, and acts on it. Only an entry without a commit needs no database.
    fn conclude(&self, tip: &mut Tip, database: Option<&Database>) -> Result<(), StoreError> {
        let (Some(Unsettled { proposal, commit, files, has_snapshot, .. }), registry) =
            (&tip.unsettled, &self.log.registry)
        else {
            return Ok(());
        };
        let mut ifs = vec![registry.fence(&self.seat, self.epoch)];
        let mut thens = Vec::new();
        for (digest, unit) in files {
            let key = || Key::Digest(&self.seat.app, digest);
            let shard = self.seat.shard.to_string();
            ifs.push(If::Created(registry.key(key()), 0));
            thens.push(registry.put(key(), &Original { shard, unit: *unit, at: clock::now() }));
        }
        match self.log.submit(proposal, &ifs, &thens, Some(&registry.key(Key::Holder(&self.seat))))? {
            Ruling::Accepted(_) if fail_point("submit", "") => {
                Err(StoreError::Unavailable("a fail point has lost the answer".into()))
            }
            Ruling::Accepted(head) => {
                database.zip(commit.as_ref()).map_or(Ok(()), |(database, commit)| database.apply(commit))?;
                if *has_snapshot {
                    let log = self.log.clone();
                    let head = head.clone();
                    tip.snapshot = None;
                    tip.begin_chore(move || log.collect(&head).map(|()| None));
                }
                tip.head = head;
                tip.unsettled = None;
                Ok(())
            }
            Ruling::Refused(Some(holder)) if holder.created == self.epoch => {
                tip.writer = Writer::new();
                self.put_back(tip.unsettled.take().map(|refused| refused.noted).unwrap_or_default());
                Err(StoreError::Preempted)
            }
            // It stays unsettled, so nothing more is uploaded either.
            Ruling::Refused(_) => {
                Err(StoreError::Unavailable(format!("this node no longer holds the shard {}", self.seat)))
            }
        }
    }

    /// The copy may have noted writes beyond the head, as a database may after a crash.
    fn begin_snapshot(&self, tip: &mut Tip, database: &Database) {
        let unavailable = |error: std::io::Error| StoreError::Unavailable(error.to_string());
        let copied = if_present(std::fs::remove_dir_all(&self.copy))
            .map_err(unavailable)
            .and_then(|_| database.copy_to(&self.copy));
        let log = self.log.clone();
        let head = tip.head.clone();
        let copy = self.copy.clone();
        let is_closing = self.is_closing.clone();
        tip.begin_chore(move || {
            let database = copied.and_then(|()| Database::open(&copy, Access::ReadOnly, Purpose::App))?;
            let is_closing = || is_closing.load(Ordering::SeqCst);
            let snapshot = log.snapshot(&head, &|take| {
                database.dump(&mut |batch| if is_closing() { Err(StoreError::Preempted) } else { take(batch) })
            });
            drop((database, std::fs::remove_dir_all(&copy)));
            if snapshot.is_err() && is_closing() { Ok(None) } else { snapshot.map(Some) }
        });
    }
}

impl Tip {
    /// One that fails costs only room in the store, and time at the next takeover.
    fn begin_chore(&mut self, work: impl FnOnce() -> Result<Option<Snapshot>, StoreError> + Send + 'static) {
        let work =
            || work().inspect_err(|error| tracing::warn!("old commits stay in the store for now: {error}")).ok()?;
        self.chore = std::thread::Builder::new().name("snapshot".into()).spawn(work).ok();
    }

    fn finish_chore(&mut self) {
        self.snapshot = self.chore.take().and_then(|chore| chore.join().ok()?).or(self.snapshot);
    }
}

impl Journal for Replica {
    fn note(&self, batch: Batch) -> Result<(), StoreError> {
        let mut noted = self.noted.lock();
        noted.1 += batch.len();
        noted.0.push(batch);
        let is_full = noted.1 > MAX_NOTED_BYTES;
        drop(noted);
        if is_full { self.append(&mut self.tip.lock(), None, &[]) } else { Ok(()) }
    }

    fn commit(&self, database: &Database, batch: Batch, files: &[(Digest, u64)]) -> Result<(), StoreError> {
        let tip = &mut *self.tip.lock();
        self.append(tip, Some((database, batch)), files)?;
        if tip.chore.is_none() && self.log.wants_snapshot(&tip.head) {
            self.begin_snapshot(tip, database);
        }
        Ok(())
    }
}

impl ShardLog for Replica {
    fn settle(self: Arc<Self>, database: Database) -> Result<Database, StoreError> {
        match self.conclude(&mut self.tip.lock(), Some(&database)) {
            Ok(()) | Err(StoreError::Preempted) => Ok(database.with_journal(self.clone())),
            Err(error) => Err(error),
        }
    }

    fn original_of(&self, digest: &Digest) -> Result<Option<Outcome>, StoreError> {
        let original = if self.has_rivals { self.log.registry.get(Key::Digest(&self.seat.app, digest))? } else { None };
        Ok(original.map(|Original { shard, unit, .. }| Outcome::Duplicate { of_unit: unit, of_shard: Some(shard) }))
    }

    fn save_restart_history(&self, memory: RestartHistory) {
        *self.memory.lock() = Some(memory);
    }

    fn max_units_per_commit(&self) -> usize {
        // Each unit brings a key of its own into the transaction.
        MAX_CHANGES
    }
}
