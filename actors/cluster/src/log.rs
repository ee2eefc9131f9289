//! A log whose head is committed in etcd.

use std::sync::Arc;

use millrace_checkpoint::{StoreError, durable};
use millrace_history::{Head, Log, Snapshot, Writer};
use millrace_lookup::Dump;

use crate::client::{ClusterClient, head_of};
use crate::etcd::{Compare, KeyValue, Op, encode};
use crate::keys::{Key, ShardId};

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
pub(super) struct ClusterLog {
    pub(super) client: Arc<ClusterClient>,
    pub(super) entries: Log,
    key: String,
}

impl ClusterLog {
    fn new(client: &Arc<ClusterClient>, key: Key, folder: String) -> Self {
        let entries = Log { objects: client.objects.clone(), folder, snapshot_after: client.cluster.snapshot_after };
        Self { client: client.clone(), entries, key: client.key(key) }
    }

    pub(super) fn of_shard(client: &Arc<ClusterClient>, shard_id: &ShardId) -> Self {
        Self::new(client, Key::Head(shard_id), format!("{}.{}", shard_id.app, shard_id.shard))
    }

    pub(super) fn of_lookups(client: &Arc<ClusterClient>) -> Self {
        Self::new(client, Key::Lookups, "lookups".into())
    }

    pub(super) fn head(&self) -> Result<Head, StoreError> {
        head_of(self.client.etcd.get(&self.key)?.as_ref())
    }

    /// Replaces the whole log with a snapshot of this database.
    pub(super) fn begin_with(&self, dump: Dump) -> Result<(), StoreError> {
        let head = self.entries.begin_anew(&self.head()?, dump)?;
        self.client.etcd.change(&[], &[Op::Put(self.key.clone(), encode(&head))])?;
        self.entries.collect_garbage(&head, &[])
    }

    /// Uploads the entry that is to follow this head.
    pub(super) fn propose(
        &self,
        head: &Head,
        snapshot: Option<Snapshot>,
        writer: Writer,
        dump: Dump,
    ) -> Result<Proposal, StoreError> {
        Ok(Proposal { after_revision: head.revision, head: self.entries.propose(head, snapshot, writer, dump)? })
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
            Err(mut found) => match head_of(found.pop_if(|last| last.key == self.key).as_ref())? {
                // An earlier attempt has succeeded. If another writer has appended since, the next proposal is refused.
                now if now.writer_of(head.last) == head.writer_of(head.last) => {
                    SubmitOutcome::Accepted(if now.last == head.last { now } else { head.clone() })
                }
                _ => SubmitOutcome::Refused(found.pop()),
            },
        })
    }
}
