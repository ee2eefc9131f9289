//! The encoded keys of a batch's rows, with their hashes. Steps that go by the same fields share them.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use millrace_lookup::{Keys, key_hash, warm_slice};

use super::Pass;

pub(crate) struct HashedKeys {
    columns: Vec<ArrayRef>,
    live: BooleanBuffer,
    /// These two have an entry for each row. The key of a row that is not live is empty.
    keys: Keys,
    hashes: Vec<u64>,
}

impl HashedKeys {
    #[inline]
    pub(crate) fn key(&self, row: usize) -> &[u8] {
        self.keys.get(row)
    }

    #[inline]
    pub(crate) fn hash(&self, row: usize) -> u64 {
        self.hashes[row]
    }

    pub(crate) fn warm(&self) {
        self.keys.warm();
        warm_slice(&self.hashes);
    }

    fn covers(&self, columns: &[ArrayRef], live: &BooleanBuffer) -> bool {
        self.columns.len() == columns.len()
            && self.columns.iter().zip(columns).all(|(own, other)| Arc::ptr_eq(own, other))
            && self.live.len() == live.len()
            && &self.live & live == *live
    }
}

impl Pass {
    pub(crate) fn hashed_keys(&mut self, columns: Vec<ArrayRef>, live: &BooleanBuffer) -> Arc<HashedKeys> {
        if let Some(known) = self.hashed_keys.iter().find(|known| known.covers(&columns, live)) {
            return known.clone();
        }
        let keys = Keys::encode_live(&columns, live);
        let hashes = keys.iter().map(key_hash).collect();
        let hashed = Arc::new(HashedKeys { columns, live: live.clone(), keys, hashes });
        self.hashed_keys.push(hashed.clone());
        hashed
    }
}
