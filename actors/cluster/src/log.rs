//! A database as a snapshot and the entries since. Each is an object in the store, and counts once the head in etcd
//! names it.

use std::sync::Arc;

use millrace_checkpoint::{Batch, StoreError, durable};
use millrace_connectors::paths;
use millrace_lookup::Dump;
use serde::{Deserialize, Serialize};

use crate::etcd::{If, Stored, Then};
use crate::registry::{Key, Registry, Seat, decode, encode};

/// What an entry counts for at least, since each costs a request to read.
const LIGHTEST_ENTRY: u64 = 256 << 10;

/// Random, and new after each write that has failed. That write may still arrive, and must replace nothing.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Writer(u64);

impl Writer {
    pub(super) fn new() -> Self {
        Self(fastrand::u64(..))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    /// Of the last entry that it has, as is the weight.
    number: u64,
    weight: u64,
    writer: Writer,
    bytes: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Head {
    /// Entries are numbered from 1.
    pub(super) last: u64,
    /// Of all entries that there have ever been.
    weight: u64,
    snapshot: Option<Snapshot>,
    /// Who has written the entries from which number on.
    writers: Vec<(u64, Writer)>,
    /// etcd's, when it was last changed.
    #[serde(skip)]
    revision: i64,
}

fn entry_name(number: u64, Writer(writer): Writer) -> String {
    format!("{}-{writer:016x}", paths::numbered(number))
}

impl Snapshot {
    fn name(&self) -> String {
        entry_name(self.number, self.writer) + ".snapshot"
    }
}

impl Head {
    pub(super) fn of(stored: Option<&Stored>) -> Result<Self, StoreError> {
        stored.map_or(Ok(Self::default()), |stored| Ok(Self { revision: stored.changed, ..decode(stored)? }))
    }

    fn writer_of(&self, number: u64) -> Option<Writer> {
        self.writers.iter().rfind(|(first, _)| (*first..=self.last).contains(&number)).map(|(_, writer)| *writer)
    }
}

/// An entry that is in the store, and that etcd is yet to name.
pub(super) struct Proposal {
    after_revision: i64,
    head: Head,
}

pub(super) enum Ruling {
    Accepted(Head),
    /// With the key that was to be read then, if it is there.
    Refused(Option<Stored>),
}

#[derive(Clone)]
pub(super) struct Log {
    pub(super) registry: Arc<Registry>,
    key: String,
    folder: String,
}

impl Log {
    pub(super) fn of_shard(registry: &Arc<Registry>, seat: &Seat) -> Self {
        Self {
            registry: registry.clone(),
            key: registry.key(Key::Head(seat)),
            folder: format!("{}.{}", seat.app, seat.shard),
        }
    }

    pub(super) fn of_lookups(registry: &Arc<Registry>) -> Self {
        Self { registry: registry.clone(), key: registry.key(Key::Lookups), folder: "lookups".into() }
    }

    pub(super) fn head(&self) -> Result<Head, StoreError> {
        Head::of(self.registry.etcd.get(&self.key)?.as_ref())
    }

    /// Gives what a database lacks that has the entries up to `after`.
    pub(super) fn read(
        &self,
        head: &Head,
        mut after: u64,
        take: &mut dyn FnMut(Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if let Some(snapshot) = head.snapshot.filter(|snapshot| snapshot.number > after) {
            self.registry.objects.get(&self.folder, &snapshot.name(), take)?;
            after = snapshot.number;
        }
        (after + 1..=head.last).try_for_each(|number| {
            let writer =
                head.writer_of(number).ok_or_else(|| StoreError::damaged(format!("{} lacks an entry", self.key)))?;
            self.registry.objects.get(&self.folder, &entry_name(number, writer), take)
        })
    }

    /// Not before the entries weigh as much as the last one, so that snapshots never cost more than entries do.
    pub(super) fn wants_snapshot(&self, head: &Head) -> bool {
        let (weight, bytes) = head.snapshot.map_or((0, 0), |snapshot| (snapshot.weight, snapshot.bytes));
        head.weight - weight >= self.registry.cluster.snapshot_after.max(bytes)
    }

    /// Uploads a database that has all of this head's entries. It counts from a later entry on.
    pub(super) fn snapshot(&self, head: &Head, dump: Dump) -> Result<Snapshot, StoreError> {
        let snapshot = Snapshot { number: head.last, weight: head.weight, writer: Writer::new(), bytes: 0 };
        Ok(Snapshot { bytes: self.registry.objects.put(&self.folder, &snapshot.name(), dump)?, ..snapshot })
    }

    /// Makes this database all that the log has.
    pub(super) fn begin_with(&self, dump: Dump) -> Result<(), StoreError> {
        let head = Head { last: self.head()?.last + 1, ..Head::default() };
        let head = Head { snapshot: Some(self.snapshot(&head, dump)?), ..head };
        self.registry.etcd.change(&[], &[Then::Put(self.key.clone(), encode(&head))])?;
        self.collect(&head)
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
        let weight = head.weight
            + LIGHTEST_ENTRY.max(self.registry.objects.put(&self.folder, &entry_name(last, writer), dump)?);
        let mut writers = head.writers.clone();
        writers.extend((head.writer_of(head.last) != Some(writer)).then_some((last, writer)));
        let first_needed = snapshot.map_or(0, |snapshot| snapshot.number) + 1;
        writers.drain(..writers.iter().rposition(|(first, _)| *first <= first_needed).unwrap_or(0));
        Ok(Proposal { after_revision: head.revision, head: Head { last, weight, snapshot, writers, revision: 0 } })
    }

    /// The commit point. After an error the outcome is unknown until the same proposal has had a ruling.
    pub(super) fn submit(
        &self,
        proposal: &Proposal,
        ifs: &[If],
        thens: &[Then],
        or_read: Option<&str>,
    ) -> Result<Ruling, StoreError> {
        let Proposal { after_revision, head } = proposal;
        let ifs = [&[If::Changed(self.key.clone(), *after_revision)], ifs].concat();
        let thens = [&[Then::Put(self.key.clone(), encode(head))], thens].concat();
        let or_read = Vec::from_iter(or_read.into_iter().chain([&*self.key]));
        Ok(match durable("submit", || self.registry.etcd.transact(&ifs, &thens, &or_read))? {
            Ok(revision) => Ruling::Accepted(Head { revision, ..head.clone() }),
            Err(mut found) => match Head::of(found.pop_if(|last| last.key == self.key).as_ref())? {
                // An earlier try has arrived. Where others have written since, the next proposal is refused.
                now if now.writer_of(head.last) == head.writer_of(head.last) => {
                    Ruling::Accepted(if now.last == head.last { now } else { head.clone() })
                }
                _ => Ruling::Refused(found.pop()),
            },
        })
    }

    /// Deletes what the snapshot of an accepted head has made needless, and what writes that failed have left before it.
    pub(super) fn collect(&self, head: &Head) -> Result<(), StoreError> {
        let Some(snapshot) = head.snapshot else { return Ok(()) };
        let number = |name: &str| name.split_once('-')?.0.parse::<u64>().ok();
        let is_garbage =
            |name: &str| number(name).is_some_and(|number| number <= snapshot.number) && name != snapshot.name();
        self.registry.objects.sweep(&self.folder, is_garbage)
    }
}
