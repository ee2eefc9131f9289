//! A resident index over one set of rows.

use std::collections::BTreeSet;

use arrow_array::{Array, ArrayRef, RecordBatch};

use crate::{KeyTable, Keying, Keys, Matching, WARM_RUN, key_hash};

const KEYS_PER_SIEVE_WORD: usize = 4;

/// A row whose key an earlier row has too.
pub(crate) struct Repeat {
    pub(crate) row: usize,
    pub(crate) earlier: usize,
}

pub(crate) struct Index {
    table: KeyTable,
    /// For a prefix index, the lengths that its keys have, longest first.
    pub(crate) lengths: Vec<usize>,
    /// For a prefix index, a bit for each key's hash. Most probes miss, and this tells so from the cache.
    sieve: Vec<u64>,
}

pub(crate) fn key_columns(rows: &RecordBatch, keying: &Keying) -> Vec<ArrayRef> {
    keying.columns.iter().map(|column| rows.column(*column).clone()).collect()
}

/// Those of `rows` that can match: as in SQL, NULL equals nothing.
pub(crate) fn without_nulls(columns: &[ArrayRef], rows: impl Iterator<Item = usize>) -> Vec<usize> {
    let nullable: Vec<_> = columns.iter().filter_map(|column| column.nulls()).collect();
    rows.filter(|row| nullable.iter().all(|nulls| nulls.is_valid(*row))).collect()
}

impl Matching {
    /// A prefix is indexed without the byte that ends its text, so that it starts the keys that it matches.
    pub(crate) fn indexed_part(self, key: &[u8]) -> &[u8] {
        match self {
            Self::Exact => key,
            Self::LongestPrefix => &key[..key.len() - 1],
        }
    }
}

impl Index {
    /// Of rows with the same key the first is indexed, and `on_repeat` hears of the others.
    pub(crate) fn build(rows: &RecordBatch, keying: &Keying, mut on_repeat: impl FnMut(Repeat)) -> Self {
        let columns = key_columns(rows, keying);
        let mut table = KeyTable::new(size_of::<u32>(), rows.num_rows());
        let mut lengths = BTreeSet::new();
        let sifted_keys = if keying.matching == Matching::LongestPrefix { rows.num_rows() } else { 0 };
        let mut sieve = vec![0; (sifted_keys / KEYS_PER_SIEVE_WORD).next_power_of_two()];
        for start in (0..rows.num_rows()).step_by(WARM_RUN) {
            let run = without_nulls(&columns, start..rows.num_rows().min(start + WARM_RUN));
            let keys = Keys::encode(&columns, run.iter().copied());
            let keys: Vec<&[u8]> = keys.iter().map(|key| keying.matching.indexed_part(key)).collect();
            let hashes: Vec<u64> = keys.iter().map(|key| key_hash(key)).collect();
            table.warm(&hashes);
            for ((row, key), hash) in run.into_iter().zip(keys).zip(hashes) {
                match table.find_or_insert(hash, key) {
                    (entry, true) => table.payload_mut(entry).copy_from_slice(&(row as u32).to_le_bytes()),
                    (entry, false) => on_repeat(Repeat { row, earlier: row_in(table.payload(entry)) }),
                }
                if keying.matching == Matching::LongestPrefix {
                    lengths.insert(key.len());
                    let (word, bits) = sieve_bits(&sieve, hash);
                    sieve[word] |= bits;
                }
            }
        }
        Self { table, lengths: lengths.into_iter().rev().collect(), sieve }
    }

    /// Only for a prefix index.
    #[inline]
    pub(crate) fn may_have(&self, hash: u64) -> bool {
        let (word, bits) = sieve_bits(&self.sieve, hash);
        self.sieve[word] & bits == bits
    }

    pub(crate) fn warm(&self, hashes: &[u64]) {
        self.table.warm(hashes);
    }

    #[inline]
    pub(crate) fn row(&self, hash: u64, key: &[u8]) -> Option<usize> {
        self.table.find(hash, key).map(|entry| row_in(self.table.payload(entry)))
    }
}

#[inline]
fn sieve_bits(sieve: &[u64], hash: u64) -> (usize, u64) {
    (hash as usize & (sieve.len() - 1), 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
}

fn row_in(payload: &[u8]) -> usize {
    u32::from_le_bytes(payload.try_into().expect("the payload is a row number")) as usize
}
