//! Compares the rows of three versions by key, in bounded memory.

use millrace_checkpoint::StoreError;

use crate::item::Item;
use crate::sort::{SORT_BYTES, Sorter, merge};
use crate::{Keys, LookupStorage, key_hash};

/// For each version, a hash of its row for one key. 0 means that it has no row.
pub type Contents = [u64; 3];

pub struct Comparison(Sorter);

impl Comparison {
    pub fn new(storage: &LookupStorage) -> Self {
        Self(Sorter::new(storage.directory(), SORT_BYTES))
    }

    /// `version` is a position in [`Contents`].
    pub fn add(&mut self, version: usize, keys: &Keys, rows: &Keys) -> Result<(), StoreError> {
        keys.iter().zip(rows.iter()).try_for_each(|(key, row)| {
            let hash = key_hash(row).to_le_bytes();
            self.0.push(&Item::of_key(key, version as u64, &hash))
        })
    }

    /// Visits each key once, in order.
    pub fn finish<E: From<StoreError>>(self, mut visit: impl FnMut(&[u8], Contents) -> Result<(), E>) -> Result<(), E> {
        let mut key = Vec::new();
        let mut contents = Contents::default();
        merge(self.0.finish(), |item| {
            if item.low != key {
                if !key.is_empty() {
                    visit(&key, std::mem::take(&mut contents))?;
                }
                item.low.clone_into(&mut key);
            }
            // A version can have several rows for one key, if a field has been removed from the key since.
            let content = &mut contents[item.id as usize];
            *content = content.wrapping_add(u64::from_le_bytes(item.values.try_into().expect("it is a hash")));
            Ok::<_, E>(())
        })?;
        if key.is_empty() { Ok(()) } else { visit(&key, contents) }
    }
}
