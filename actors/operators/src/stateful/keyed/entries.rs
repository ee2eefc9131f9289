//! A cell with an entry for each key. The latest entries are in memory and in the log. When the cell is evicted they
//! are sealed into pages.

use std::hint::black_box;

use bincode::{Decode, Encode};
use millrace_checkpoint::{StoreError, codec};
use millrace_lookup::{Entry as TableEntry, KeyTable, Keys, WARM_RUN, key_hash, warm_slice};

use super::sealed::{self, PAGE_BYTES, Run};
use super::timers::Timers;
use super::{Entry, NEVER};
use crate::stateful::cells::Cell;
use crate::stateful::fold::records;
use crate::stateful::storage::{CHUNK_BYTES, CellStorage};

/// The size of an item without its key and its value: two lengths, and the time.
const ITEM_FRAME_BYTES: usize = 11;
const USUAL_TOMBSTONE_BYTES: usize = 2 * ITEM_FRAME_BYTES;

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
    fn bytes(key: usize, value: usize) -> usize {
        ITEM_FRAME_BYTES + key + value
    }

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

/// What the table has for each key.
#[derive(Clone, Copy)]
struct Place {
    due: i64,
    /// Where the value is.
    start: usize,
    length: u32,
    /// Whether the log has an entry for the key, so that deleting the key needs a tombstone.
    is_logged: bool,
    is_changed: bool,
}

impl Place {
    const BYTES: usize = 2 * size_of::<u64>() + size_of::<u32>() + 2;

    #[inline]
    fn read(bytes: &[u8]) -> Self {
        let [numbers @ .., a, b, c, d, is_logged, is_changed]: [u8; Self::BYTES] =
            bytes.try_into().expect("it is a place");
        let numbers = numbers.as_chunks().0;
        Self {
            due: i64::from_le_bytes(numbers[0]),
            start: u64::from_le_bytes(numbers[1]) as usize,
            length: u32::from_le_bytes([a, b, c, d]),
            is_logged: is_logged != 0,
            is_changed: is_changed != 0,
        }
    }

    #[inline]
    fn write(self, bytes: &mut [u8]) {
        bytes[..8].copy_from_slice(&self.due.to_le_bytes());
        bytes[8..16].copy_from_slice(&(self.start as u64).to_le_bytes());
        bytes[16..20].copy_from_slice(&self.length.to_le_bytes());
        bytes[20..].copy_from_slice(&[self.is_logged.into(), self.is_changed.into()]);
    }
}

pub(crate) struct Entries {
    table: KeyTable,
    /// In the order of their writing. Those that have been replaced stay until the table is rebuilt.
    values: Vec<u8>,
    /// Only a key's last change before a save is logged. A key that has come and gone by then costs nothing.
    changed: Vec<TableEntry>,
    /// The size of all items that have been put since the last save.
    unsaved_bytes: usize,
    /// The size of the items that have not been replaced or deleted.
    live_bytes: usize,
    timers: Timers,
}

impl Entries {
    fn new(keys: usize, key_bytes: usize, value_bytes: usize) -> Self {
        Self {
            table: KeyTable::new(Place::BYTES, keys).with_room_for(keys, key_bytes),
            values: Vec::with_capacity(value_bytes),
            changed: Vec::new(),
            unsaved_bytes: 0,
            live_bytes: 0,
            timers: Timers::default(),
        }
    }

    #[inline]
    fn place(&self, entry: TableEntry) -> Place {
        Place::read(self.table.payload(entry))
    }

    #[inline]
    fn item(&self, entry: TableEntry) -> Item<'_> {
        let Place { due, start, length, .. } = self.place(entry);
        Item { key: self.table.key(entry), due, value: &self.values[start..][..length as usize] }
    }

    /// Replaces the key's item. Returns the key's entry, and its place before, if it had one.
    #[inline]
    fn set(&mut self, hash: u64, item: Item, is_saved: bool) -> (TableEntry, Option<Place>) {
        let (entry, is_new) = self.table.find_or_insert(hash, item.key);
        let before = (!is_new).then(|| self.place(entry));
        let live_bytes = |due: i64, value: usize| if due == NEVER { 0 } else { Item::bytes(item.key.len(), value) };
        self.live_bytes += live_bytes(item.due, item.value.len());
        self.live_bytes -= before.map_or(0, |before| live_bytes(before.due, before.length as usize));
        let is_logged = if is_saved { item.due != NEVER } else { before.is_some_and(|before| before.is_logged) };
        let length = u32::try_from(item.value.len()).expect("a larger state is in pages");
        let place = Place { due: item.due, start: self.values.len(), length, is_logged, is_changed: !is_saved };
        place.write(self.table.payload_mut(entry));
        self.values.extend_from_slice(item.value);
        (entry, before)
    }

    /// Without older runs a tombstone hides nothing, so it is left out.
    fn items(&self, has_runs: bool) -> impl Iterator<Item = Item<'_>> {
        self.table.entries().map(|entry| self.item(entry)).filter(move |item| has_runs || item.due != NEVER)
    }

    /// The size of all items that a new log would need.
    fn needed_bytes(&self, has_runs: bool) -> usize {
        self.live_bytes + if has_runs { self.table.count() * USUAL_TOMBSTONE_BYTES } else { 0 }
    }

    /// Frees the memory of replaced values and deleted keys, once that is more than the rest. All must be saved.
    fn tidy(&mut self, has_runs: bool) {
        let taken = self.values.len() + self.table.count() * USUAL_TOMBSTONE_BYTES;
        if taken > 2 * self.needed_bytes(has_runs) + PAGE_BYTES {
            let items = Vec::from_iter(self.items(has_runs));
            // With room to grow as much again, unless the cell is shrinking.
            let room = |live: usize, taken: usize| (3 * live).min(taken + taken / 8);
            let keys = room(items.len(), self.table.count());
            let key_bytes = items.iter().map(|item| item.key.len()).sum::<usize>().div_ceil(items.len().max(1)) * keys;
            let value_bytes = room(items.iter().map(|item| item.value.len()).sum(), self.values.len());
            let mut fresh = Self::new(keys, key_bytes, value_bytes);
            warm_slice(&self.values);
            items.into_iter().for_each(|item| _ = fresh.set(key_hash(item.key), item, true));
            *self = fresh;
        }
    }

    /// Prefetches what [`Self::get`] needs for these keys.
    pub(super) fn warm(&self, hashes: &[u64]) {
        self.table.warm(hashes);
        self.warm_values(hashes.iter().filter_map(|hash| self.table.likely(*hash)));
    }

    fn warm_values(&self, entries: impl Iterator<Item = TableEntry>) {
        let starts = entries.map(|entry| self.place(entry).start);
        let byte = |at: usize| self.values.get(at).copied().unwrap_or(0);
        black_box(starts.fold(0, |all, start| all ^ byte(start) ^ byte(start + 63)));
    }

    pub(super) fn get(
        &self,
        hash: u64,
        key: &[u8],
        storage: &CellStorage<Summary>,
    ) -> Result<Option<Entry>, StoreError> {
        match self.table.find(hash, key) {
            Some(entry) => Ok(self.item(entry).entry()),
            None => sealed::find(hash, key, storage),
        }
    }

    pub(super) fn put(
        &mut self,
        hash: u64,
        key: &[u8],
        Entry { due, value, .. }: &Entry,
        storage: &mut CellStorage<Summary>,
    ) {
        let due = if value.is_empty() { NEVER } else { *due };
        let (entry, before) = self.set(hash, Item { key, due, value }, false);
        if !before.is_some_and(|before| before.is_changed) {
            self.changed.push(entry);
        }
        self.unsaved_bytes += Item::bytes(key.len(), value.len());
        if due != NEVER {
            let next_due = &mut storage.header.summary.next_due;
            *next_due = Some(next_due.map_or(due, |next| next.min(due)));
            self.timers.set(entry, due);
        }
    }

    /// Returns the keys that are due by `until`, and possibly some that have been renewed since. Sets the summary's
    /// `next_due` to the earliest time among the other keys.
    pub(super) fn take_timers(&mut self, until: i64, storage: &mut CellStorage<Summary>) -> Result<Keys, StoreError> {
        let mut keys = Keys::default();
        let until = until.min(NEVER - 1);
        let next_sealed = sealed::take_timers(until, storage, &mut keys)?;
        let Self { table, timers, .. } = self;
        let due = |entry| Place::read(table.payload(entry)).due;
        let next = timers.take(until, table, due, |entry| keys.push(table.key(entry)));
        storage.header.summary.next_due = Some(next.min(next_sealed)).filter(|next| *next != NEVER);
        *storage.is_changed = true;
        Ok(keys)
    }

    /// Encodes the items of the keys that have changed, and notes that they are logged.
    fn take_changes(&mut self, has_runs: bool) -> Vec<u8> {
        let mut log = Vec::with_capacity(std::mem::take(&mut self.unsaved_bytes));
        for run in std::mem::take(&mut self.changed).chunks(WARM_RUN) {
            self.table.warm_entries(run.iter().copied());
            self.warm_values(run.iter().copied());
            for entry in run.iter().copied() {
                let place = self.place(entry);
                if place.due != NEVER || place.is_logged || has_runs {
                    self.item(entry).write(&mut log);
                }
                Place { is_logged: place.due != NEVER, is_changed: false, ..place }
                    .write(self.table.payload_mut(entry));
            }
        }
        log
    }
}

impl Cell for Entries {
    type Plan = ();
    type Summary = Summary;

    fn open((): &(), storage: &CellStorage<Summary>) -> Result<Self, StoreError> {
        let mut entries = Self::new(0, 0, 0);
        let mut log = Vec::new();
        for chunk in storage.log() {
            log.extend_from_slice(codec::decode(&chunk?)?);
        }
        let mut rest = &log[..];
        while !rest.is_empty() {
            let item = Item::read(&mut rest)?;
            entries.set(key_hash(item.key), item, true);
        }
        entries.tidy(!storage.header.summary.runs.is_empty());
        Ok(entries)
    }

    fn memory(&self) -> usize {
        self.table.memory() + self.values.capacity() + size_of_val(&self.changed[..]) + self.timers.memory()
    }

    fn unsaved(&self) -> usize {
        self.unsaved_bytes
    }

    fn save(&mut self, storage: &mut CellStorage<Summary>) -> Result<(), StoreError> {
        let has_runs = !storage.header.summary.runs.is_empty();
        let mut log = self.take_changes(has_runs);
        if storage.is_compaction_due(log.len(), self.needed_bytes(has_runs)) {
            storage.clear_log();
            log.clear();
            self.items(has_runs).for_each(|item| item.write(&mut log));
        }
        *storage.is_changed = true;
        log.chunks(CHUNK_BYTES).try_for_each(|chunk| storage.append(codec::encode(chunk)))?;
        self.tidy(has_runs);
        Ok(())
    }

    fn retire(mut self, storage: &mut CellStorage<Summary>) -> Result<(), StoreError> {
        let has_runs = !storage.header.summary.runs.is_empty();
        // Less than a page is read from the log just as quickly.
        if self.needed_bytes(has_runs) < PAGE_BYTES {
            return if self.unsaved() > 0 { self.save(storage) } else { Ok(()) };
        }
        storage.clear_log();
        sealed::seal(self.items(has_runs).collect(), storage)
    }
}
