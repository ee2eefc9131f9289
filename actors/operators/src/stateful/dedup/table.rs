//! A set of fingerprints, with linear probing.
//!
//! A fingerprint is already a hash, so its high bits pick the slot. A lookup then reads one cache line, which can be
//! prefetched, and the keys come out nearly sorted.

use std::hint::black_box;

use super::Fingerprint;

const EMPTY: Fingerprint = [0; 16];
const MOST_FULL_PERCENT: usize = 80;

#[derive(Default)]
pub(super) struct Table {
    /// The length is zero or a power of two.
    slots: Vec<Fingerprint>,
    count: usize,
}

impl Table {
    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn memory(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    pub(super) fn keys(&self) -> Vec<Fingerprint> {
        let mut keys = Vec::with_capacity(self.count);
        keys.extend(self.slots.iter().filter(|slot| **slot != EMPTY));
        keys
    }

    #[inline]
    fn home(&self, key: &Fingerprint) -> usize {
        (((u128::from_be_bytes(*key) >> 64) * self.slots.len() as u128) >> 64) as usize
    }

    /// Makes room for these keys, and prefetches their slots. Call it before inserting them.
    pub(super) fn reserve_for(&mut self, keys: &[Fingerprint]) {
        let needed = (self.count + keys.len()) * 100 / MOST_FULL_PERCENT + 1;
        if needed > self.slots.len() {
            let old = std::mem::replace(self, Self { slots: vec![EMPTY; needed.next_power_of_two()], count: 0 });
            old.slots.iter().filter(|slot| **slot != EMPTY).for_each(|key| _ = self.insert(key));
        }
        black_box(keys.iter().fold(0, |all, key| all ^ self.slots[self.home(key)][0]));
    }

    /// Returns whether the key is new. The key must not be all zeroes.
    #[inline]
    pub(super) fn insert(&mut self, key: &Fingerprint) -> bool {
        let mut at = self.home(key);
        while self.slots[at] != EMPTY {
            if self.slots[at] == *key {
                return false;
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
        self.slots[at] = *key;
        self.count += 1;
        true
    }
}
