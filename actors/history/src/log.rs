//! A database's log: a snapshot, and the entries after it. Each is an object in the store. An entry is committed when
//! the log's head names it, and committing the head is the caller's part.

use std::sync::Arc;

use millrace_checkpoint::{Batch, StoreError};
use millrace_lookup::Dump;

use crate::head::{Head, Snapshot, Writer, entry_name, number_in};
use crate::objects::Objects;

/// The least weight of an entry, because even a small one costs a request to read.
const LIGHTEST_ENTRY: u64 = 256 << 10;

#[derive(Clone)]
pub struct Log {
    pub objects: Arc<Objects>,
    pub folder: String,
    /// How many bytes of entries there are at least between two snapshots.
    pub snapshot_after: u64,
}

impl Log {
    /// Reads all batches that are missing in a database which has the entries up to `after`.
    pub fn read(
        &self,
        head: &Head,
        mut after: u64,
        take: &mut dyn FnMut(Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if let Some(snapshot) = head.snapshot.filter(|snapshot| snapshot.number > after) {
            self.objects.get(&self.folder, &snapshot.name(), take)?;
            after = snapshot.number;
        }
        (after + 1..=head.last).try_for_each(|number| {
            let lacks = || StoreError::damaged(format!("the log {} lacks an entry", self.folder));
            self.objects.get(&self.folder, &entry_name(number, head.writer_of(number).ok_or_else(lacks)?), take)
        })
    }

    /// A snapshot waits until the new entries weigh as much as the last snapshot, so snapshots never cost more than
    /// entries.
    pub fn wants_snapshot(&self, head: &Head) -> bool {
        let (weight, bytes) = head.snapshot.map_or((0, 0), |snapshot| (snapshot.weight, snapshot.bytes));
        head.weight - weight >= self.snapshot_after.max(bytes)
    }

    /// Uploads a database that has all entries of this head. The snapshot is used once a later entry names it.
    pub fn snapshot(&self, head: &Head, dump: Dump) -> Result<Snapshot, StoreError> {
        let snapshot = Snapshot { number: head.last, weight: head.weight, writer: Writer::random(), bytes: 0 };
        Ok(Snapshot { bytes: self.objects.put(&self.folder, &snapshot.name(), dump)?, ..snapshot })
    }

    /// Uploads a snapshot of this database, and returns a head that has it in place of all that `replaced` names.
    pub fn begin_anew(&self, replaced: &Head, dump: Dump) -> Result<Head, StoreError> {
        let head = Head { last: replaced.last + 1, ..Head::default() };
        Ok(Head { snapshot: Some(self.snapshot(&head, dump)?), ..head })
    }

    /// Uploads the entry that is to follow this head, and returns the head that names it.
    pub fn propose(
        &self,
        head: &Head,
        snapshot: Option<Snapshot>,
        writer: Writer,
        dump: Dump,
    ) -> Result<Head, StoreError> {
        let last = head.last + 1;
        let snapshot = snapshot.or(head.snapshot);
        let weight =
            head.weight + LIGHTEST_ENTRY.max(self.objects.put(&self.folder, &entry_name(last, writer), dump)?);
        let mut writers = head.writers.clone();
        writers.extend((head.writer_of(head.last) != Some(writer)).then_some((last, writer)));
        let first_needed = snapshot.map_or(0, |snapshot| snapshot.number) + 1;
        writers.drain(..writers.iter().rposition(|(first, _)| *first <= first_needed).unwrap_or(0));
        Ok(Head { last, weight, snapshot, writers, revision: 0 })
    }

    /// Deletes all objects that the head's snapshot replaces, and those that failed writes have left before it. The
    /// `kept` snapshots stay.
    pub fn collect_garbage(&self, head: &Head, kept: &[Snapshot]) -> Result<(), StoreError> {
        let Some(snapshot) = head.snapshot else { return Ok(()) };
        let kept = Vec::from_iter(kept.iter().chain([&snapshot]).map(Snapshot::name));
        let is_garbage = |name: &str| {
            number_in(name).is_some_and(|number| number <= snapshot.number) && kept.iter().all(|kept| kept != name)
        };
        self.objects.sweep(&self.folder, is_garbage)
    }
}
