//! A database's log: a snapshot, and the entries after it. Each is an object in the store. An entry is committed when
//! the log's head in etcd names it.

use std::sync::Arc;

use millrace_checkpoint::{Batch, StoreError, durable};
use millrace_lookup::Dump;

use crate::client::ClusterClient;
use crate::etcd::{Compare, KeyValue, Op, encode};
use crate::head::{Head, Snapshot, Writer, entry_name};
use crate::keys::{Key, ShardId};

/// The least weight of an entry, because even a small one costs a request to read.
const LIGHTEST_ENTRY: u64 = 256 << 10;

/// An entry that has been uploaded, but is not committed in etcd yet.
pub(super) struct Proposal {
    after_revision: i64,
    head: Head,
}

pub(super) enum SubmitOutcome {
    Accepted(Head),
    /// Has the key `or_read`, if that key exists.
    Refused(Option<KeyValue>),
}

#[derive(Clone)]
pub(super) struct Log {
    pub(super) client: Arc<ClusterClient>,
    key: String,
    folder: String,
}

impl Log {
    pub(super) fn of_shard(client: &Arc<ClusterClient>, shard_id: &ShardId) -> Self {
        Self {
            client: client.clone(),
            key: client.key(Key::Head(shard_id)),
            folder: format!("{}.{}", shard_id.app, shard_id.shard),
        }
    }

    pub(super) fn of_lookups(client: &Arc<ClusterClient>) -> Self {
        Self { client: client.clone(), key: client.key(Key::Lookups), folder: "lookups".into() }
    }

    pub(super) fn head(&self) -> Result<Head, StoreError> {
        Head::of(self.client.etcd.get(&self.key)?.as_ref())
    }

    /// Reads all batches that are missing in a database which has the entries up to `after`.
    pub(super) fn read(
        &self,
        head: &Head,
        mut after: u64,
        take: &mut dyn FnMut(Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if let Some(snapshot) = head.snapshot.filter(|snapshot| snapshot.number > after) {
            self.client.objects.get(&self.folder, &snapshot.name(), take)?;
            after = snapshot.number;
        }
        (after + 1..=head.last).try_for_each(|number| {
            let writer =
                head.writer_of(number).ok_or_else(|| StoreError::damaged(format!("{} lacks an entry", self.key)))?;
            self.client.objects.get(&self.folder, &entry_name(number, writer), take)
        })
    }

    /// A snapshot waits until the new entries weigh as much as the last snapshot, so snapshots never cost more than
    /// entries.
    pub(super) fn wants_snapshot(&self, head: &Head) -> bool {
        let (weight, bytes) = head.snapshot.map_or((0, 0), |snapshot| (snapshot.weight, snapshot.bytes));
        head.weight - weight >= self.client.cluster.snapshot_after.max(bytes)
    }

    /// Uploads a database that has all entries of this head. The snapshot is used once a later entry names it.
    pub(super) fn snapshot(&self, head: &Head, dump: Dump) -> Result<Snapshot, StoreError> {
        let snapshot = Snapshot { number: head.last, weight: head.weight, writer: Writer::new(), bytes: 0 };
        Ok(Snapshot { bytes: self.client.objects.put(&self.folder, &snapshot.name(), dump)?, ..snapshot })
    }

    /// Replaces the whole log with a snapshot of this database.
    pub(super) fn begin_with(&self, dump: Dump) -> Result<(), StoreError> {
        let head = Head { last: self.head()?.last + 1, ..Head::default() };
        let head = Head { snapshot: Some(self.snapshot(&head, dump)?), ..head };
        self.client.etcd.change(&[], &[Op::Put(self.key.clone(), encode(&head))])?;
        self.collect_garbage(&head)
    }

    /// Uploads the entry that is to follow this head.
    pub(super) fn propose(
        &self,
        head: &Head,
        snapshot: Option<Snapshot>,
        writer: Writer,
        dump: Dump,
    ) -> Result<Proposal, StoreError> {
        let last = head.last + 1;
        let snapshot = snapshot.or(head.snapshot);
        let weight =
            head.weight + LIGHTEST_ENTRY.max(self.client.objects.put(&self.folder, &entry_name(last, writer), dump)?);
        let mut writers = head.writers.clone();
        writers.extend((head.writer_of(head.last) != Some(writer)).then_some((last, writer)));
        let first_needed = snapshot.map_or(0, |snapshot| snapshot.number) + 1;
        writers.drain(..writers.iter().rposition(|(first, _)| *first <= first_needed).unwrap_or(0));
        Ok(Proposal { after_revision: head.revision, head: Head { last, weight, snapshot, writers, revision: 0 } })
    }

    /// The commit point. After an error, the outcome is unknown until the same proposal is submitted again and gets an
    /// answer.
    pub(super) fn submit(
        &self,
        proposal: &Proposal,
        compares: &[Compare],
        ops: &[Op],
        or_read: Option<&str>,
    ) -> Result<SubmitOutcome, StoreError> {
        let Proposal { after_revision, head } = proposal;
        let compares = [&[Compare::Changed(self.key.clone(), *after_revision)], compares].concat();
        let ops = [&[Op::Put(self.key.clone(), encode(head))], ops].concat();
        let or_read = Vec::from_iter(or_read.into_iter().chain([&*self.key]));
        Ok(match durable("submit", || self.client.etcd.transact(&compares, &ops, &or_read))? {
            Ok(revision) => SubmitOutcome::Accepted(Head { revision, ..head.clone() }),
            Err(mut found) => match Head::of(found.pop_if(|last| last.key == self.key).as_ref())? {
                // An earlier attempt has succeeded. If another writer has appended since, the next proposal is refused.
                now if now.writer_of(head.last) == head.writer_of(head.last) => {
                    SubmitOutcome::Accepted(if now.last == head.last { now } else { head.clone() })
                }
                _ => SubmitOutcome::Refused(found.pop()),
            },
        })
    }

    /// Deletes all objects that the head's snapshot replaces, and those that failed writes have left before it.
    pub(super) fn collect_garbage(&self, head: &Head) -> Result<(), StoreError> {
        let Some(snapshot) = head.snapshot else { return Ok(()) };
        let number = |name: &str| name.split_once('-')?.0.parse::<u64>().ok();
        let is_garbage =
            |name: &str| number(name).is_some_and(|number| number <= snapshot.number) && name != snapshot.name();
        self.client.objects.sweep(&self.folder, is_garbage)
    }
}
