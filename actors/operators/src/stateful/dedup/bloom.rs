//! `mode: bloom`: stores a few bytes for each key in place of its hash, at the price of rejecting some new records.
//!
//! A cell keeps plain hashes until a filter would be smaller, so a stray date costs little. A cell that gets more keys
//! than expected adds a larger and stricter filter, so the false positive rate still holds.

use std::f64::consts::LN_2;

use bincode::{BorrowDecode, Encode};
use hashbrown::HashTable;
use millrace_checkpoint::{StoreError, codec};
use millrace_config::{Fields, Kind, Opt};

use super::released::ReleasedKeys;
use super::{Fingerprint, KeySet};
use crate::grouping::SHARDS;
use crate::stateful::cells::Cell;
use crate::stateful::storage::{CHUNK_BYTES, CellStorage};

/// Each mode, and whether it uses Bloom filters.
const MODES: [(&str, bool); 2] = [("exact", false), ("bloom", true)];

pub(super) const MODE: Opt = Opt::new(
    "mode",
    Kind::Choice(&MODES),
    "How keys are stored. Bloom filters need less space, but reject some new records as duplicates.",
)
.default("exact");
pub(super) const EXPECTED_KEYS: Opt =
    Opt::new("expected_keys", Kind::Number, "With `mode: bloom`: how many keys one day has.");
pub(super) const FALSE_POSITIVE_RATE: Opt = Opt::new(
    "false_positive_rate",
    Kind::Number,
    "With `mode: bloom`: the share of new records that may be rejected wrongly, such as 1e-6.",
);

const MAX_EXPECTED_KEYS: usize = 100_000_000_000;
const RATES: std::ops::RangeInclusive<f64> = 1e-15..=0.5;

/// The memory that a plain hash takes in its table.
const PLAIN_KEY_BYTES: usize = 32;

#[derive(Clone, Copy, Encode, BorrowDecode)]
pub(crate) struct Sizing {
    /// The number of keys in one day.
    expected_keys: usize,
    false_positive_rate: f64,
}

impl Sizing {
    /// The inner `None` is the exact mode.
    pub(super) fn read(options: Fields) -> Option<Option<Self>> {
        let is_bloom = options.value(MODE, |mode| mode.choice("mode", MODES));
        if !is_bloom? {
            let stray = options.get(EXPECTED_KEYS).or(options.get(FALSE_POSITIVE_RATE));
            return stray.map_or(Some(None), |stray| stray.refuse("this option needs `mode: bloom`", ""));
        }
        let expected_keys = options.value(EXPECTED_KEYS, |keys| keys.count(1..=MAX_EXPECTED_KEYS));
        let rate = options.value(FALSE_POSITIVE_RATE, |node| {
            let rate = node.text()?.parse().ok().filter(|rate| RATES.contains(rate));
            rate.or_else(|| node.refuse("expected a rate from 1e-15 to 0.5", "one record in a million is 1e-6"))
        });
        Some(Some(Self { expected_keys: expected_keys?, false_positive_rate: rate? }))
    }

    /// The size of the filter that follows `earlier`. Successive filters get a half, a quarter and so on of the false
    /// positive rate.
    fn next_shape(self, earlier: &[Filter]) -> Shape {
        let share = self.expected_keys.div_ceil(SHARDS);
        // Leave room for a shard that gets more than the average by chance.
        let capacity = earlier.last().map_or(0, |last| 2 * last.shape.capacity).max(share + 4 * share.isqrt() + 64);
        Shape { capacity, probes: (earlier.len() as f64 + 1.0 - self.false_positive_rate.log2()).ceil() as u32 }
    }
}

#[derive(Clone, Copy, Encode, BorrowDecode)]
struct Shape {
    capacity: usize,
    probes: u32,
}

impl Shape {
    fn bytes(self) -> usize {
        (self.capacity as f64 * f64::from(self.probes) / LN_2 / 8.0).ceil() as usize
    }
}

struct Filter {
    shape: Shape,
    keys: usize,
    bits: Vec<u8>,
}

impl Filter {
    /// The bytes and bits for a key. Stored filters depend on this, so it must never change.
    #[inline]
    fn places(&self, key: &Fingerprint) -> impl Iterator<Item = (usize, u8)> + use<> {
        let mut state = u128::from_be_bytes(*key) | 1;
        let bits = self.bits.len() as u128 * 8;
        (0..self.shape.probes).map(move |_| {
            // A multiplicative generator. Steps of equal size would give far more false positives at strict rates.
            state = state.wrapping_mul(0xda94_2042_e4dd_58b5);
            let bit = (((state >> 64) * bits) >> 64) as usize;
            (bit / 8, 1 << (bit % 8))
        })
    }
}

#[derive(Encode, BorrowDecode)]
enum Chunk<'a> {
    /// Keys, with the options that they were added under, so that an edit of the options changes no existing filter.
    Keys(Sizing, &'a [u8]),
    /// Starts a filter that has this many keys. Its bits follow.
    Filter(Shape, usize),
    Bits(&'a [u8]),
    Released(&'a [u8]),
}

pub(crate) struct Filters {
    sizing: Sizing,
    /// The plain hashes, until there is a filter.
    plain: HashTable<Fingerprint>,
    filters: Vec<Filter>,
    unsaved: Vec<Fingerprint>,
    released: ReleasedKeys,
}

impl Filters {
    #[inline]
    fn contains(&self, key: &Fingerprint) -> bool {
        let has = |filter: &Filter| filter.places(key).all(|(byte, bit)| filter.bits[byte] & bit != 0);
        self.filters.iter().any(has) || self.plain.find(plain_hash(key), |known| known == key).is_some()
    }

    #[inline]
    fn insert(&mut self, key: &Fingerprint, sizing: Sizing) {
        if let Some(filter) = self.filters.last_mut().filter(|filter| filter.keys < filter.shape.capacity) {
            filter.places(key).for_each(|(byte, bit)| filter.bits[byte] |= bit);
            filter.keys += 1;
            return;
        }
        let shape = sizing.next_shape(&self.filters);
        self.plain.insert_unique(plain_hash(key), *key, plain_hash);
        if !self.filters.is_empty() || self.plain.len() * PLAIN_KEY_BYTES >= shape.bytes() {
            let shape = Shape { capacity: shape.capacity.max(self.plain.len()), ..shape };
            self.filters.push(Filter { shape, keys: 0, bits: vec![0; shape.bytes()] });
            std::mem::take(&mut self.plain).iter().for_each(|key| self.insert(key, sizing));
        }
    }

    fn filter_bytes(&self) -> usize {
        self.filters.iter().map(|filter| filter.bits.len()).sum()
    }
}

fn plain_hash(key: &Fingerprint) -> u64 {
    u128::from_le_bytes(*key) as u64
}

impl KeySet for Filters {
    fn released(&mut self) -> &mut ReleasedKeys {
        &mut self.released
    }

    fn add(
        &mut self,
        keys: &[Fingerprint],
        _: &CellStorage<()>,
        mut repeated: impl FnMut(usize),
    ) -> Result<(), StoreError> {
        for (position, key) in keys.iter().enumerate() {
            if self.contains(key) {
                repeated(position);
            } else {
                self.insert(key, self.sizing);
                self.unsaved.push(*key);
            }
        }
        Ok(())
    }
}

impl Cell for Filters {
    type Plan = Sizing;
    type Summary = ();

    fn open(sizing: &Sizing, storage: &CellStorage<()>) -> Result<Self, StoreError> {
        let mut this = Self {
            sizing: *sizing,
            plain: HashTable::new(),
            filters: Vec::new(),
            unsaved: Vec::new(),
            released: ReleasedKeys::default(),
        };
        for chunk in storage.log() {
            match (codec::decode(&chunk?)?, this.filters.last_mut()) {
                (Chunk::Keys(sizing, keys), _) => keys.as_chunks().0.iter().for_each(|key| this.insert(key, sizing)),
                (Chunk::Filter(shape, keys), _) => this.filters.push(Filter { shape, keys, bits: Vec::new() }),
                (Chunk::Bits(bits), Some(filter)) => filter.bits.extend_from_slice(bits),
                (Chunk::Released(keys), _) => _ = this.released.read(keys),
                (Chunk::Bits(_), None) => return Err(StoreError::damaged("the header of a Bloom filter is missing")),
            }
        }
        this.filters.iter_mut().for_each(|filter| filter.bits.shrink_to_fit());
        Ok(this)
    }

    fn memory(&self) -> usize {
        self.filter_bytes()
            + self.plain.allocation_size()
            + self.unsaved.capacity() * size_of::<Fingerprint>()
            + self.released.memory()
    }

    fn unsaved(&self) -> usize {
        size_of_val(&self.unsaved[..]) + self.released.unsaved_bytes()
    }

    fn save(&mut self, storage: &mut CellStorage<()>) -> Result<(), StoreError> {
        let mut keys = std::mem::take(&mut self.unsaved);
        let is_new_log = storage.is_compaction_due(
            size_of_val(&keys[..]) + self.released.unsaved_bytes(),
            self.filter_bytes() + self.plain.len() * size_of::<Fingerprint>() + self.released.stored_bytes(),
        );
        if is_new_log {
            storage.clear_log();
            for Filter { shape, keys, bits } in &self.filters {
                storage.append(codec::encode(&Chunk::Filter(*shape, *keys)))?;
                bits.chunks(CHUNK_BYTES).try_for_each(|bits| storage.append(codec::encode(&Chunk::Bits(bits))))?;
            }
            keys = self.plain.iter().copied().collect();
        }
        for chunk in self.released.save(is_new_log) {
            storage.append(codec::encode(&Chunk::Released(&chunk)))?;
        }
        keys.as_flattened()
            .chunks(CHUNK_BYTES)
            .try_for_each(|keys| storage.append(codec::encode(&Chunk::Keys(self.sizing, keys))))
    }
}
