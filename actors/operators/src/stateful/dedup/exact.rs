//! Every key's hash. A cell's latest keys are in a table and in its log. When it leaves memory they are sealed into
//! pages, so that a record for an old hour costs one small read, however many keys that hour has.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use millrace_checkpoint::{StoreError, codec};

use super::sealed::{PAGE_KEYS, PageCache, Runs, keys_in, seal};
use super::{Fingerprint, KeySet};
use crate::stateful::cells::Cell;
use crate::stateful::shelf::{CHUNK_BYTES, Shelf};

const KEY_BYTES: usize = size_of::<Fingerprint>();

#[derive(Default)]
pub(crate) struct SeenKeys {
    latest: HashTable<Fingerprint>,
    unsaved: Vec<Fingerprint>,
    sealed: PageCache,
}

#[inline]
fn table_hash(key: &Fingerprint) -> u64 {
    u128::from_le_bytes(*key) as u64
}

impl SeenKeys {
    /// Whether the key is new to the table.
    #[inline]
    fn insert(&mut self, key: Fingerprint) -> bool {
        let entry = self.latest.entry(table_hash(&key), |known| *known == key, table_hash);
        let is_new = matches!(entry, Entry::Vacant(_));
        entry.or_insert(key);
        is_new
    }
}

impl KeySet for SeenKeys {
    fn add(
        &mut self,
        keys: &[Fingerprint],
        shelf: &Shelf<Runs>,
        mut repeated: impl FnMut(usize),
    ) -> Result<(), StoreError> {
        let has_runs = !shelf.header.summary.is_empty();
        for (position, key) in keys.iter().enumerate() {
            if (has_runs && self.sealed.contains(key, shelf)?) || !self.insert(*key) {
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

    fn open((): &(), shelf: &Shelf<Runs>) -> Result<Self, StoreError> {
        let mut seen = Self::default();
        for chunk in shelf.log() {
            for key in keys_in(&chunk?)? {
                seen.insert(*key);
            }
        }
        Ok(seen)
    }

    fn memory(&self) -> usize {
        self.latest.allocation_size() + self.unsaved.capacity() * KEY_BYTES + self.sealed.memory()
    }

    fn unsaved(&self) -> usize {
        self.unsaved.len() * KEY_BYTES
    }

    fn save(&mut self, shelf: &mut Shelf<Runs>) -> Result<(), StoreError> {
        let mut keys = std::mem::take(&mut self.unsaved);
        if shelf.is_fold_due(keys.len() * KEY_BYTES, self.latest.len() * KEY_BYTES) {
            shelf.clear_log();
            keys = self.latest.iter().copied().collect();
        }
        keys.as_flattened().chunks(CHUNK_BYTES).try_for_each(|chunk| shelf.append(codec::encode(chunk)))
    }

    fn retire(mut self, shelf: &mut Shelf<Runs>) -> Result<(), StoreError> {
        // Fewer keys than a page are as quickly read from the log.
        if self.latest.len() < PAGE_KEYS {
            return if self.unsaved.is_empty() { Ok(()) } else { self.save(shelf) };
        }
        shelf.clear_log();
        seal(self.latest.into_iter().collect(), shelf)
    }
}
