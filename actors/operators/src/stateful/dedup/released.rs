//! The keys of a cell whose records were rejected below the step. The next record with such a key passes.

use std::collections::BTreeSet;

use super::Fingerprint;
use crate::stateful::storage::CHUNK_BYTES;

/// The approximate memory of a key in a set.
const KEY_BYTES: usize = 2 * size_of::<Fingerprint>();

#[derive(Default)]
pub(crate) struct ReleasedKeys {
    keys: BTreeSet<Fingerprint>,
    /// The keys that were released or claimed since the last save.
    unsaved: BTreeSet<Fingerprint>,
}

impl ReleasedKeys {
    pub(super) fn release(&mut self, key: Fingerprint) {
        self.keys.insert(key);
        self.unsaved.insert(key);
    }

    /// Returns whether the key was released. It is not any more.
    pub(super) fn claim(&mut self, key: Fingerprint) -> bool {
        let was_released = self.keys.remove(&key);
        self.unsaved.extend(was_released.then_some(key));
        was_released
    }

    pub(super) fn memory(&self) -> usize {
        (self.keys.len() + self.unsaved.len()) * KEY_BYTES
    }

    pub(super) fn stored_bytes(&self) -> usize {
        self.keys.len() * size_of::<Fingerprint>()
    }

    pub(super) fn unsaved_bytes(&self) -> usize {
        self.unsaved.len() * size_of::<Fingerprint>()
    }

    /// Chunks for the cell's log: the changes, or all keys for a new log. A chunk has keys, and then one byte that is 1
    /// if they are released and 0 if they are claimed.
    pub(super) fn save(&mut self, is_new_log: bool) -> Vec<Vec<u8>> {
        let unsaved = std::mem::take(&mut self.unsaved);
        let keys = if is_new_log { &self.keys } else { &unsaved };
        let (released, claimed): (Vec<Fingerprint>, Vec<Fingerprint>) =
            keys.iter().partition(|key| self.keys.contains(*key));
        let chunks = |keys: Vec<Fingerprint>, mark: u8| {
            Vec::from_iter(keys.as_flattened().chunks(CHUNK_BYTES).map(|keys| [keys, &[mark]].concat()))
        };
        [chunks(released, 1), chunks(claimed, 0)].concat()
    }

    /// Reads a chunk of the log. Returns false if it is not one that [`Self::save`] has made.
    pub(super) fn read(&mut self, chunk: &[u8]) -> bool {
        match chunk.as_chunks() {
            (keys, [1]) => self.keys.extend(keys),
            (keys, [_]) => keys.iter().for_each(|key: &Fingerprint| _ = self.keys.remove(key)),
            _ => return false,
        }
        true
    }
}
