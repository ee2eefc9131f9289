//! `mode: exact`: stores a hash of every key.
//!
//! A cell's latest keys are in a table and in its log. When the cell is evicted they are sealed into pages, so a record
//! for an old hour costs one small read, however many keys that hour has.

use millrace_checkpoint::{StoreError, codec};

use super::released::ReleasedKeys;
use super::sealed::{PAGE_KEYS, PageCache, Runs, seal};
use super::table::Table;
use super::{Fingerprint, KeySet, chunk};
use crate::stateful::cells::Cell;
use crate::stateful::storage::{CHUNK_BYTES, CellStorage};

const KEY_BYTES: usize = size_of::<Fingerprint>();

#[derive(Default)]
pub(crate) struct SeenKeys {
    latest: Table,
    unsaved: Vec<Fingerprint>,
    sealed: PageCache,
    released: ReleasedKeys,
}

impl SeenKeys {
    fn save_released(&mut self, is_new_log: bool, storage: &mut CellStorage<Runs>) -> Result<(), StoreError> {
        self.released.save(is_new_log).iter().try_for_each(|chunk| storage.append(codec::encode(chunk)))
    }
}

impl KeySet for SeenKeys {
    fn released(&mut self) -> &mut ReleasedKeys {
        &mut self.released
    }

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
            let chunk = chunk?;
            let bytes: &[u8] = codec::decode(&chunk)?;
            if !seen.released.read(bytes) {
                chunk::read(bytes, &mut keys)?;
            }
        }
        // Size the table for all keys at once. A snapshot is nearly sorted, so a part of it would crowd one end of a
        // smaller table.
        seen.latest.reserve_for(&keys);
        keys.iter().for_each(|key| _ = seen.latest.insert(key));
        Ok(seen)
    }

    fn memory(&self) -> usize {
        self.latest.memory() + self.unsaved.capacity() * KEY_BYTES + self.sealed.memory() + self.released.memory()
    }

    fn unsaved(&self) -> usize {
        self.unsaved.len() * KEY_BYTES + self.released.unsaved_bytes()
    }

    fn save(&mut self, storage: &mut CellStorage<Runs>) -> Result<(), StoreError> {
        let mut keys = std::mem::take(&mut self.unsaved);
        let added = keys.len() * KEY_BYTES + self.released.unsaved_bytes();
        let is_new_log =
            storage.is_compaction_due(added, self.latest.count() * KEY_BYTES + self.released.stored_bytes());
        if is_new_log {
            storage.clear_log();
            keys = self.latest.keys();
        }
        self.save_released(is_new_log, storage)?;
        keys.chunks(CHUNK_BYTES / KEY_BYTES).try_for_each(|keys| storage.append(codec::encode(&chunk::write(keys)[..])))
    }

    fn retire(mut self, storage: &mut CellStorage<Runs>) -> Result<(), StoreError> {
        // Less than a page of keys is read from the log just as quickly.
        if self.latest.count() < PAGE_KEYS {
            return if self.unsaved() == 0 { Ok(()) } else { self.save(storage) };
        }
        storage.clear_log();
        self.save_released(true, storage)?;
        seal(self.latest.keys(), storage)
    }
}
