//! A hash table from byte keys to fixed-size payloads, built for probing whole batches.
//!
//! With a million keys, a probe costs two cache misses and little else. General-purpose tables cannot prefetch. This
//! one can: `warm` loads the slots of many keys and then their records, so that the cache misses overlap.

use std::hint::black_box;

use xxhash_rust::xxh3::xxh3_64;

/// How many probes to warm at once: enough to overlap, and few enough to stay in the cache.
pub const WARM_RUN: usize = 256;

const OFFSET_BITS: u32 = 40;
const OFFSET_MASK: u64 = (1 << OFFSET_BITS) - 1;
const LENGTH_BYTES: usize = size_of::<u32>();
const CACHE_LINE: usize = 64;

/// Stored state is sharded by this hash, so it must never change.
#[inline]
pub fn key_hash(key: &[u8]) -> u64 {
    xxh3_64(key)
}

/// Prefetches a slice. Reading it once in order is much faster than the first reads at random.
pub fn warm_slice<T: Copy>(values: &[T]) {
    values.iter().step_by((CACHE_LINE / size_of::<T>()).max(1)).for_each(|value| _ = black_box(*value));
}

/// A record's position. It stays valid as the table grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry(usize);

pub struct KeyTable {
    /// A free slot is zero. A used slot has a tag from the hash in its high bits, and the record's offset plus one in
    /// its low bits. At most half of the slots are used.
    slots: Vec<u64>,
    /// Each record is the key's length, the payload and the key.
    records: Vec<u8>,
    payload_bytes: usize,
    count: usize,
}

fn slots_for(keys: usize) -> usize {
    (2 * keys).next_power_of_two().max(4)
}

/// Leaves out the hash's low bits, which pick the slot, and its top bits, which pick the shard.
fn tag(hash: u64) -> u64 {
    (hash << 8) & !OFFSET_MASK
}

/// Compares keys of common lengths by their first and last bytes, which avoids a call to `memcmp`.
#[inline(always)]
fn is_same(one: &[u8], other: &[u8]) -> bool {
    fn by_ends<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        (one.first_chunk::<N>() == other.first_chunk()) & (one.last_chunk::<N>() == other.last_chunk())
    }
    one.len() == other.len()
        && match one.len() {
            4..8 => by_ends::<4>(one, other),
            8..16 => by_ends::<8>(one, other),
            16..=32 => by_ends::<16>(one, other),
            _ => one == other,
        }
}

impl KeyTable {
    pub fn new(payload_bytes: usize, expected_keys: usize) -> Self {
        Self { slots: vec![0; slots_for(expected_keys)], records: Vec::new(), payload_bytes, count: 0 }
    }

    #[must_use]
    pub fn with_room_for(self, keys: usize, key_bytes: usize) -> Self {
        Self { records: Vec::with_capacity(keys * (LENGTH_BYTES + self.payload_bytes) + key_bytes), ..self }
    }

    pub(crate) fn memory_for(payload_bytes: usize, keys: usize, key_bytes: usize) -> usize {
        slots_for(keys) * size_of::<u64>() + keys * (LENGTH_BYTES + payload_bytes) + key_bytes
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.slots[..]) + self.records.capacity()
    }

    /// Like [`Self::memory`], without the room for further records, which no page backs yet.
    pub(crate) fn used_memory(&self) -> usize {
        size_of_val(&self.slots[..]) + self.records.len()
    }

    #[inline]
    fn home(&self, hash: u64) -> usize {
        hash as usize & (self.slots.len() - 1)
    }

    /// Prefetches the memory that probes for these hashes will most likely read.
    pub fn warm(&self, hashes: &[u64]) {
        black_box(hashes.iter().fold(0, |all, hash| all ^ self.slots[self.home(*hash)]));
        black_box(hashes.iter().fold(0, |all, hash| all ^ self.warm_record(*hash)));
    }

    /// Prefetches these records.
    pub fn warm_entries(&self, entries: impl Iterator<Item = Entry>) {
        black_box(entries.fold(0, |all, entry| all ^ self.warm_entry(entry)));
    }

    /// The record that a probe for this hash will most likely find.
    #[inline]
    pub fn likely(&self, hash: u64) -> Option<Entry> {
        let slot = self.likely_slot(hash);
        (slot != 0 && slot & !OFFSET_MASK == tag(hash)).then(|| Entry((slot & OFFSET_MASK) as usize - 1))
    }

    #[inline]
    fn likely_slot(&self, hash: u64) -> u64 {
        let home = self.home(hash);
        let first = self.slots[home];
        let second = self.slots[(home + 1) & (self.slots.len() - 1)];
        std::hint::select_unpredictable(first & !OFFSET_MASK == tag(hash), first, second)
    }

    #[inline]
    fn warm_record(&self, hash: u64) -> u64 {
        self.warm_entry(Entry((self.likely_slot(hash) & OFFSET_MASK).saturating_sub(1) as usize))
    }

    #[inline]
    fn warm_entry(&self, entry: Entry) -> u64 {
        let typical_record = LENGTH_BYTES + self.payload_bytes + 16;
        let byte = |at: usize| u64::from(self.records.get(entry.0 + at).copied().unwrap_or(0));
        byte(0) ^ byte(typical_record.min(CACHE_LINE)) ^ byte(typical_record)
    }

    /// The key's record, or else the free slot where it belongs.
    #[inline]
    fn search(&self, hash: u64, key: &[u8]) -> Result<Entry, usize> {
        let mut at = self.home(hash);
        loop {
            let slot = self.slots[at];
            if slot == 0 {
                return Err(at);
            }
            let entry = Entry((slot & OFFSET_MASK) as usize - 1);
            if slot & !OFFSET_MASK == tag(hash) && is_same(self.key(entry), key) {
                return Ok(entry);
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
    }

    #[inline]
    pub fn find(&self, hash: u64, key: &[u8]) -> Option<Entry> {
        self.search(hash, key).ok()
    }

    /// Returns the key's record, and whether it is new. A new record's payload is all zeroes.
    #[inline]
    pub fn find_or_insert(&mut self, hash: u64, key: &[u8]) -> (Entry, bool) {
        let free = match self.search(hash, key) {
            Ok(entry) => return (entry, false),
            Err(free) => free,
        };
        let entry = Entry(self.records.len());
        let length = u32::try_from(key.len()).expect("a key is no longer than a few records");
        self.records.extend_from_slice(&length.to_le_bytes());
        self.records.resize(self.records.len() + self.payload_bytes, 0);
        self.records.extend_from_slice(key);
        self.slots[free] = tag(hash) | (entry.0 as u64 + 1);
        self.count += 1;
        if 2 * self.count > self.slots.len() {
            self.grow();
        }
        (entry, true)
    }

    #[cold]
    fn grow(&mut self) {
        let mut slots = vec![0; 2 * self.slots.len()];
        let mask = slots.len() - 1;
        for entry in self.entries() {
            let hash = key_hash(self.key(entry));
            let mut at = hash as usize & mask;
            while slots[at] != 0 {
                at = (at + 1) & mask;
            }
            slots[at] = tag(hash) | (entry.0 as u64 + 1);
        }
        self.slots = slots;
    }

    #[inline]
    pub fn key(&self, entry: Entry) -> &[u8] {
        let (length, rest) = self.records[entry.0..].split_first_chunk().expect("a record starts with a length");
        &rest[self.payload_bytes..][..u32::from_le_bytes(*length) as usize]
    }

    #[inline]
    pub fn payload(&self, entry: Entry) -> &[u8] {
        &self.records[entry.0 + LENGTH_BYTES..][..self.payload_bytes]
    }

    #[inline]
    pub fn payload_mut(&mut self, entry: Entry) -> &mut [u8] {
        &mut self.records[entry.0 + LENGTH_BYTES..][..self.payload_bytes]
    }

    /// All records, in the order of insertion.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let within = |at: usize| (at < self.records.len()).then_some(Entry(at));
        std::iter::successors(within(0), move |entry| {
            within(entry.0 + LENGTH_BYTES + self.payload_bytes + self.key(*entry).len())
        })
    }
}
