//! A cell with an entry for each key. The latest entries are in memory and in the log. When the cell is evicted they
//! are sealed into pages.

use bincode::{Decode, Encode};
use millrace_checkpoint::{StoreError, codec};
use millrace_lookup::{KeyTable, Keys, key_hash};

use super::sealed::{self, PAGE_BYTES, Run};
use super::{Entry, NEVER};
use crate::stateful::cells::Cell;
use crate::stateful::fold::records;
use crate::stateful::storage::{CHUNK_BYTES, CellStorage};

#[derive(Default, PartialEq, Encode, Decode)]
pub(crate) struct Summary {
    /// No key falls due before this.
    pub(super) next_due: Option<i64>,
    /// The oldest first.
    pub(super) runs: Vec<Run>,
    pub(super) next_page: u64,
}

/// An entry as it is stored. A deleted entry is a tombstone: it is due [`NEVER`], and hides the key's entries in older
/// runs.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub(super) key: &'a [u8],
    pub(super) due: i64,
    pub(super) value: &'a [u8],
}

impl<'a> Item<'a> {
    #[inline]
    pub(super) fn read(rest: &mut &'a [u8]) -> Result<Self, StoreError> {
        let key = records::read_bytes(rest)?;
        let [due] = records::read_ints(rest)?;
        Ok(Self { key, due, value: records::read_bytes(rest)? })
    }

    #[inline]
    pub(super) fn write(self, out: &mut Vec<u8>) {
        records::write_bytes(out, self.key);
        records::write_ints(out, [self.due]);
        records::write_bytes(out, self.value);
    }

    pub(super) fn entry(self) -> Option<Entry> {
        (self.due != NEVER).then(|| Entry { due: self.due, value: self.value.to_vec(), large: None })
    }
}

pub(crate) struct Entries {
    /// For each key, when it is due, and where its latest item starts and ends.
    table: KeyTable,
    /// Items in the order of their writing.
    log: Vec<u8>,
    saved: usize,
    /// The size of the items that have not been replaced or deleted.
    live_bytes: usize,
}

impl Entries {
    fn new() -> Self {
        Self { table: KeyTable::new(3 * size_of::<i64>(), 0), log: Vec::new(), saved: 0, live_bytes: 0 }
    }

    #[inline]
    fn place(&self, entry: millrace_lookup::Entry) -> (i64, &[u8]) {
        let numbers = self.table.payload(entry).as_chunks().0;
        let [due, start, end] = [0, 1, 2].map(|at| i64::from_le_bytes(numbers[at]));
        (due, &self.log[start as usize..end as usize])
    }

    fn append(&mut self, item: Item, has_runs: bool) {
        let start = self.log.len();
        item.write(&mut self.log);
        let (entry, _) = self.table.find_or_insert(key_hash(item.key), item.key);
        // Without older runs a tombstone hides nothing, so the next compaction may drop it.
        let end = if item.due == NEVER && !has_runs { start } else { self.log.len() };
        self.live_bytes = self.live_bytes + (end - start) - self.place(entry).1.len();
        let place = [item.due, start as i64, end as i64].map(i64::to_le_bytes);
        self.table.payload_mut(entry).copy_from_slice(place.as_flattened());
    }

    fn items(&self) -> impl Iterator<Item = Result<Item<'_>, StoreError>> {
        let latest = self.table.entries().map(|entry| self.place(entry).1);
        latest.filter(|bytes| !bytes.is_empty()).map(|mut bytes| Item::read(&mut bytes))
    }

    /// Drops the items that later ones have replaced. The remaining items count as saved.
    fn compact(&mut self, has_runs: bool) -> Result<(), StoreError> {
        let mut fresh = Self { log: Vec::with_capacity(self.live_bytes), ..Self::new() };
        for item in self.items() {
            Some(item?)
                .into_iter()
                .filter(|item| has_runs || item.due != NEVER)
                .for_each(|item| fresh.append(item, has_runs));
        }
        *self = Self { saved: fresh.log.len(), ..fresh };
        Ok(())
    }

    pub(super) fn warm(&self, hashes: &[u64]) {
        self.table.warm(hashes);
    }

    pub(super) fn get(
        &self,
        hash: u64,
        key: &[u8],
        storage: &CellStorage<Summary>,
    ) -> Result<Option<Entry>, StoreError> {
        match self.table.find(hash, key).map(|entry| self.place(entry)) {
            Some((NEVER, _)) => Ok(None),
            Some((_, mut bytes)) => Item::read(&mut bytes).map(Item::entry),
            None => sealed::find(hash, key, storage),
        }
    }

    pub(super) fn put(&mut self, key: &[u8], Entry { due, value, .. }: &Entry, storage: &mut CellStorage<Summary>) {
        let summary = &mut storage.header.summary;
        if !value.is_empty() {
            summary.next_due = Some(summary.next_due.map_or(*due, |next| next.min(*due)));
        }
        self.append(Item { key, due: if value.is_empty() { NEVER } else { *due }, value }, !summary.runs.is_empty());
    }

    /// Returns the keys that are due by `until`, and possibly some that have been renewed since. Sets the summary's
    /// `next_due` to the earliest time among the other keys.
    pub(super) fn take_timers(&self, until: i64, storage: &mut CellStorage<Summary>) -> Result<Keys, StoreError> {
        let mut keys = Keys::default();
        let until = until.min(NEVER - 1);
        let mut next = sealed::take_timers(until, storage, &mut keys)?;
        for entry in self.table.entries() {
            match self.place(entry).0 {
                due if due <= until => keys.push(self.table.key(entry)),
                due => next = next.min(due),
            }
        }
        storage.header.summary.next_due = Some(next).filter(|next| *next != NEVER);
        *storage.is_changed = true;
        Ok(keys)
    }
}

impl Cell for Entries {
    type Plan = ();
    type Summary = Summary;

    fn open((): &(), storage: &CellStorage<Summary>) -> Result<Self, StoreError> {
        let mut entries = Self::new();
        let mut log = Vec::new();
        let has_runs = !storage.header.summary.runs.is_empty();
        for chunk in storage.log() {
            log.extend_from_slice(codec::decode(&chunk?)?);
        }
        let mut rest = &log[..];
        while !rest.is_empty() {
            entries.append(Item::read(&mut rest)?, has_runs);
        }
        entries.compact(has_runs).map(|()| entries)
    }

    fn memory(&self) -> usize {
        self.table.memory() + self.log.capacity()
    }

    fn unsaved(&self) -> usize {
        self.log.len() - self.saved
    }

    fn save(&mut self, storage: &mut CellStorage<Summary>) -> Result<(), StoreError> {
        let has_runs = !storage.header.summary.runs.is_empty();
        if storage.is_compaction_due(self.unsaved(), self.live_bytes) {
            storage.clear_log();
            self.compact(has_runs)?;
            self.saved = 0;
        }
        self.log[self.saved..].chunks(CHUNK_BYTES).try_for_each(|chunk| storage.append(codec::encode(chunk)))?;
        self.saved = self.log.len();
        if self.log.len() > 2 * self.live_bytes + PAGE_BYTES { self.compact(has_runs) } else { Ok(()) }
    }

    fn retire(mut self, storage: &mut CellStorage<Summary>) -> Result<(), StoreError> {
        // Less than a page is read from the log just as quickly.
        if self.live_bytes < PAGE_BYTES {
            return if self.unsaved() > 0 { self.save(storage) } else { Ok(()) };
        }
        storage.clear_log();
        sealed::seal(self.items().collect::<Result<_, _>>()?, storage)
    }
}
