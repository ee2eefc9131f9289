//! `mode: exact`: stores a hash of every key.
//!
//! A cell's latest keys are in a table and in its log. When the cell is evicted they are sealed into pages, so a record
//! for an old hour costs one small read, however many keys that hour has.

use millrace_checkpoint::{StoreError, codec};

use super::sealed::{PAGE_KEYS, PageCache, Runs, keys_in, seal};
use super::table::Table;
use super::{Fingerprint, KeySet};
use crate::stateful::cells::Cell;
use crate::stateful::storage::{CHUNK_BYTES, CellStorage};

const KEY_BYTES: usize = size_of::<Fingerprint>();

#[derive(Default)]
pub(crate) struct SeenKeys {
    latest: Table,
    unsaved: Vec<Fingerprint>,
    sealed: PageCache,
}

impl KeySet for SeenKeys {
    fn add(
        &mut self,
        keys: &[Fingerprint],
        storage: &CellStorage<Runs>,
        mut repeated: impl FnMut(usize),
    ) -> Result<(), StoreError> {
        let has_runs = !storage.header.summary.is_empty();
        self.latest.reserve_for(keys);
        self.unsaved.reserve(keys.len());
        for (position, key) in keys.iter().enumerate() {
            if (has_runs && self.sealed.contains(key, storage)?) || !self.latest.insert(key) {
                repeated(position);
            } else {
                self.unsaved.push(*key);
            }
        }
        Ok(())
    }
}

impl Cell for SeenKeys {
    type Plan = ();
    type Summary = Runs;

    fn open((): &(), storage: &CellStorage<Runs>) -> Result<Self, StoreError> {
        let mut seen = Self::default();
        let mut keys = Vec::new();
        for chunk in storage.log() {
            keys.extend_from_slice(keys_in(&chunk?)?);
        }
        // Size the table for all keys at once. A snapshot is nearly sorted, so a part of it would crowd one end of a
        // smaller table.
        seen.latest.reserve_for(&keys);
        keys.iter().for_each(|key| _ = seen.latest.insert(key));
        Ok(seen)
    }

    fn memory(&self) -> usize {
        self.latest.memory() + self.unsaved.capacity() * KEY_BYTES + self.sealed.memory()
    }

    fn unsaved(&self) -> usize {
        self.unsaved.len() * KEY_BYTES
    }

    fn save(&mut self, storage: &mut CellStorage<Runs>) -> Result<(), StoreError> {
        let mut keys = std::mem::take(&mut self.unsaved);
        if storage.is_compaction_due(keys.len() * KEY_BYTES, self.latest.count() * KEY_BYTES) {
            storage.clear_log();
            keys = self.latest.keys();
        }
        keys.as_flattened().chunks(CHUNK_BYTES).try_for_each(|chunk| storage.append(codec::encode(chunk)))
    }

    fn retire(mut self, storage: &mut CellStorage<Runs>) -> Result<(), StoreError> {
        // Less than a page of keys is read from the log just as quickly.
        if self.latest.count() < PAGE_KEYS {
            return if self.unsaved.is_empty() { Ok(()) } else { self.save(storage) };
        }
        storage.clear_log();
        seal(self.latest.keys(), storage)
    }
}
