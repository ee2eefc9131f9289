//! Makes a shard's writes durable in its log. Each commit succeeds only while the shard's lease lasts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{Batch, Database, Digest, Journal, Outcome, StoreError, fail_point};
use millrace_connectors::clock;
use millrace_history::{Head, Snapshot, Task, Writer};
use millrace_runtime::engine::ShardLog;
use millrace_runtime::supervisor::RestartHistory;
use parking_lot::Mutex;

use crate::client::{ClusterClient, FirstCommit, MAX_CHANGES};
use crate::etcd::Compare;
use crate::keys::{Key, ShardId};
use crate::lease;
use crate::log::{ClusterLog, Proposal, SubmitOutcome};

/// How many bytes of writes may wait in memory for the next commit. Beyond that, they get a log entry of their own.
const MAX_BUFFERED_BYTES: usize = 32 << 20;

/// An entry that etcd may or may not have accepted, or that the database does not have yet.
struct PendingEntry {
    proposal: Proposal,
    buffered: Vec<Batch>,
    commit: Option<Batch>,
    files: Vec<(Digest, u64)>,
    has_snapshot: bool,
}

/// The end of the log, as its only writer knows it.
struct LogTail {
    head: Head,
    writer: Writer,
    pending: Option<PendingEntry>,
    /// A thread that uploads a snapshot, or deletes the objects that a snapshot has replaced.
    task: Option<Task<Snapshot>>,
    /// An uploaded snapshot, which the next entry will name.
    snapshot: Option<Snapshot>,
}

pub(crate) struct Replica {
    log: ClusterLog,
    shard_id: ShardId,
    epoch: i64,
    /// Whether the app has other shards, which must learn of this shard's files to recognize duplicates.
    shares_digests: bool,
    /// Where the database is copied to for a snapshot.
    copy: PathBuf,
    /// The writes that wait for the next commit, and their size in bytes.
    buffered: Mutex<(Vec<Batch>, usize)>,
    tail: Mutex<LogTail>,
    /// The supervisor's restart history, until it is saved in etcd.
    restart_history: Mutex<Option<RestartHistory>>,
}

impl Replica {
    /// Fills an empty database from the log.
    pub(super) fn rebuild(
        client: &Arc<ClusterClient>,
        shard_id: ShardId,
        epoch: i64,
        shares_digests: bool,
        database: &Database,
        state: &Path,
    ) -> Result<Arc<Self>, StoreError> {
        let log = ClusterLog::of_shard(client, &shard_id);
        let head = log.head()?;
        log.entries.read(&head, 0, &mut |batch| database.apply(&batch))?;
        let tail = Mutex::new(LogTail { head, writer: Writer::random(), pending: None, task: None, snapshot: None });

        let copy = lease::snapshot_copy(state);
        Ok(Arc::new(Self {
            log,
            shard_id,
            epoch,
            shares_digests,
            copy,
            buffered: Mutex::default(),
            tail,
            restart_history: Mutex::default(),
        }))
    }

    pub(super) fn persist_restart_history(&self) -> Result<(), StoreError> {
        let Some(restart_history) = self.restart_history.lock().clone() else { return Ok(()) };
        let client = &self.log.client;
        client.etcd.change(
            &[client.fence(&self.shard_id, self.epoch)],
            &[client.put(Key::RestartHistory(&self.shard_id), &restart_history)],
        )?;
        self.restart_history.lock().take_if(|latest| *latest == restart_history);
        Ok(())
    }

    /// Tries to commit the buffered writes and a finished snapshot, which saves the next holder work. No actor may be
    /// running.
    pub(super) fn close(&self) {
        let tail = &mut *self.tail.lock();
        tail.task.iter().for_each(Task::cancel);
        tail.finish_task();
        if tail.snapshot.is_some() || self.buffered.lock().1 > 0 {
            let _ = self.append(tail, None, &[]);
        }
        tail.finish_task();
    }

    fn put_back(&self, mut earlier: Vec<Batch>) {
        let (buffered, bytes) = &mut *self.buffered.lock();
        *bytes += earlier.iter().map(Vec::len).sum::<usize>();
        earlier.append(buffered);
        *buffered = earlier;
    }

    fn append(
        &self,
        tail: &mut LogTail,
        commit: Option<(&Database, Batch)>,
        files: &[(Digest, u64)],
    ) -> Result<(), StoreError> {
        if tail.pending.is_some() {
            return Err(StoreError::Unavailable("the outcome of the last commit is not known yet".into()));
        } else if tail.task.as_ref().is_some_and(Task::is_finished) {
            tail.finish_task();
        }
        let (buffered, _) = std::mem::take(&mut *self.buffered.lock());
        let (database, commit) = commit.unzip();
        let entry = |take: &mut dyn FnMut(Batch) -> Result<(), StoreError>| {
            buffered.iter().chain(&commit).cloned().try_for_each(take)
        };
        match self.log.propose(&tail.head, tail.snapshot, tail.writer, &entry) {
            Ok(proposal) => {
                let files = if self.shares_digests { files.to_vec() } else { Vec::new() };
                tail.pending =
                    Some(PendingEntry { proposal, buffered, commit, files, has_snapshot: tail.snapshot.is_some() });
                self.submit_pending(tail, database)
            }
            Err(error) => {
                tail.writer = Writer::random();
                self.put_back(buffered);
                Err(error)
            }
        }
    }

    /// Submits the pending entry, and acts on the outcome. `database` may be `None` only for an entry without a commit.
    fn submit_pending(&self, tail: &mut LogTail, database: Option<&Database>) -> Result<(), StoreError> {
        let Some(PendingEntry { proposal, commit, files, has_snapshot, .. }) = &tail.pending else { return Ok(()) };
        let client = &self.log.client;
        let mut compares = vec![client.fence(&self.shard_id, self.epoch)];
        let mut ops = Vec::new();
        for (digest, unit) in files {
            let key = || Key::Digest(&self.shard_id.app, digest);
            let shard = self.shard_id.shard.to_string();
            compares.push(Compare::Created(client.key(key()), 0));
            ops.push(client.put(key(), &FirstCommit { shard, unit: *unit, at: clock::now() }));
        }
        match self.log.submit(proposal, &compares, &ops, Some(&client.key(Key::Holder(&self.shard_id))))? {
            SubmitOutcome::Accepted(_) if fail_point("submit", "") => {
                Err(StoreError::Unavailable("a fail point has lost the answer".into()))
            }
            SubmitOutcome::Accepted(head) => {
                database.zip(commit.as_ref()).map_or(Ok(()), |(database, commit)| database.apply(commit))?;
                if *has_snapshot {
                    let log = self.log.clone();
                    let head = head.clone();
                    tail.snapshot = None;
                    tail.task = Some(Task::cleaning(move || log.entries.collect_garbage(&head, &[])));
                }
                tail.head = head;
                tail.pending = None;
                Ok(())
            }
            SubmitOutcome::Refused(Some(holder)) if holder.created == self.epoch => {
                tail.writer = Writer::random();
                self.put_back(tail.pending.take().map(|refused| refused.buffered).unwrap_or_default());
                Err(StoreError::Preempted)
            }
            // The entry stays pending, so that nothing more is uploaded.
            SubmitOutcome::Refused(_) => {
                Err(StoreError::Unavailable(format!("this node no longer holds the shard {}", self.shard_id)))
            }
        }
    }
}

impl LogTail {
    fn finish_task(&mut self) {
        self.snapshot = self.task.take().and_then(|mut task| task.join().ok()?).or(self.snapshot);
    }
}

impl Journal for Replica {
    fn note(&self, batch: Batch) -> Result<(), StoreError> {
        let mut buffered = self.buffered.lock();
        buffered.1 += batch.len();
        buffered.0.push(batch);
        let is_full = buffered.1 > MAX_BUFFERED_BYTES;
        drop(buffered);
        if is_full { self.append(&mut self.tail.lock(), None, &[]) } else { Ok(()) }
    }

    fn commit(&self, database: &Database, batch: Batch, files: &[(Digest, u64)]) -> Result<(), StoreError> {
        let tail = &mut *self.tail.lock();
        self.append(tail, Some((database, batch)), files)?;
        if tail.task.is_none() && self.log.entries.wants_snapshot(&tail.head) {
            let task = Task::snapshot(&self.log.entries, &tail.head, database, &self.copy, |snapshot, _| Ok(snapshot));
            tail.task = Some(task);
        }
        Ok(())
    }
}

impl ShardLog for Replica {
    fn settle(self: Arc<Self>, database: Database) -> Result<Database, StoreError> {
        match self.submit_pending(&mut self.tail.lock(), Some(&database)) {
            Ok(()) | Err(StoreError::Preempted) => Ok(database.with_journal(self.clone())),
            Err(error) => Err(error),
        }
    }

    fn original_of(&self, digest: &Digest) -> Result<Option<Outcome>, StoreError> {
        let original =
            if self.shares_digests { self.log.client.get(Key::Digest(&self.shard_id.app, digest))? } else { None };
        Ok(original.map(|FirstCommit { shard, unit, .. }| Outcome::Duplicate { of_unit: unit, of_shard: Some(shard) }))
    }

    fn save_restart_history(&self, restart_history: RestartHistory) {
        *self.restart_history.lock() = Some(restart_history);
    }

    fn max_units_per_commit(&self) -> usize {
        // Each unit brings a key of its own into the transaction.
        MAX_CHANGES
    }
}
