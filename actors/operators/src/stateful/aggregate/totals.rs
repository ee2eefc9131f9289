//! One cell's records, added up by key.

use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_lookup::{Entry, KeyTable, WARM_RUN, first_block, key_hash};

use super::accumulator::{Accumulator, Held};
use super::records;
use crate::stateful::shelf::CHUNK_BYTES;

const HELD_BYTES: usize = size_of::<Held>();

/// A step's values.
pub(crate) struct Layout {
    pub(super) values: Vec<Accumulator>,
    /// The hash of each one's signature.
    pub(super) ids: Vec<u64>,
}

impl Layout {
    pub(super) fn new(values: Vec<Accumulator>) -> Self {
        Self { ids: values.iter().map(|value| key_hash(value.signature().as_bytes())).collect(), values }
    }
}

pub(super) struct Totals {
    pub(super) table: KeyTable,
    layout: Arc<Layout>,
}

impl Totals {
    pub(super) fn of_log(
        layout: &Arc<Layout>,
        expected_keys: usize,
        log: impl Iterator<Item = Result<Vec<u8>, StoreError>>,
    ) -> Result<Self, StoreError> {
        let mut totals =
            Self { table: KeyTable::new(layout.ids.len() * HELD_BYTES, expected_keys), layout: layout.clone() };
        for chunk in log {
            let chunk = chunk?;
            let (ids, records) = records::open_chunk(&chunk)?;
            totals.add_records(&ids, records)?;
        }
        Ok(totals)
    }

    #[inline]
    pub(super) fn values(&self, entry: Entry) -> impl Iterator<Item = Held> {
        self.table.payload(entry).as_chunks().0.iter().map(|bytes| Held::from_le_bytes(*bytes))
    }

    /// The value that these would make overflow, if any.
    pub(super) fn overflow(&self, key: &[u8], added: &[Held]) -> Option<&Accumulator> {
        let mut values = self.layout.values.iter().zip(self.values(self.table.find(key_hash(key), key)?)).zip(added);
        values.find(|((value, held), added)| value.combine(*held, **added).is_none()).map(|((value, _), _)| value)
    }

    /// Only for what is known not to overflow.
    #[inline]
    pub(super) fn add(&mut self, hash: u64, key: &[u8], added: &[Held]) -> Result<(), StoreError> {
        let (entry, is_new) = self.table.find_or_insert(hash, key);
        let held = self.table.payload_mut(entry).as_chunks_mut::<HELD_BYTES>().0;
        for ((value, held), added) in self.layout.values.iter().zip(held).zip(added) {
            let sum = if is_new { Some(*added) } else { value.combine(Held::from_le_bytes(*held), *added) };
            *held = sum.ok_or_else(|| StoreError::damaged("an aggregate's records overflow"))?.to_le_bytes();
        }
        Ok(())
    }

    /// The records have the values that `ids` names.
    pub(super) fn add_records(&mut self, ids: &[u64], mut rest: &[u8]) -> Result<(), StoreError> {
        let layout = self.layout.clone();
        let positions: Option<Vec<usize>> =
            ids.iter().map(|id| layout.ids.iter().position(|known| known == id)).collect();
        let positions =
            positions.ok_or_else(|| StoreError::damaged("an aggregate's state has other values than its step"))?;
        let (is_alike, width) = (ids == layout.ids, ids.len());
        let mut widened: Vec<Held> = layout.values.iter().map(Accumulator::empty).collect();
        let (mut keys, mut hashes, mut values) = (Vec::new(), Vec::new(), vec![0; WARM_RUN.min(rest.len()) * width]);
        while !rest.is_empty() {
            while !rest.is_empty() && keys.len() < WARM_RUN {
                let key = records::read(&mut rest, &mut values[keys.len() * width..][..width]);
                keys.push(key.ok_or_else(records::cut_short)?);
            }
            hashes.extend(keys.iter().map(|key| key_hash(key)));
            self.table.warm(&hashes);
            for (at, (key, hash)) in keys.drain(..).zip(hashes.drain(..)).enumerate() {
                let mut values = &values[at * width..][..width];
                if !is_alike {
                    positions.iter().zip(values).for_each(|(position, value)| widened[*position] = *value);
                    values = &widened;
                }
                self.add(hash, key, values)?;
            }
        }
        Ok(())
    }

    /// At least the share of the way to an overflow that any sum has gone.
    pub(super) fn load(&self) -> f64 {
        let load = |(position, value): (usize, &Accumulator)| {
            value.load(self.table.entries().filter_map(|entry| self.values(entry).nth(position)))
        };
        self.layout.values.iter().enumerate().map(load).fold(0.0, f64::max)
    }

    pub(super) fn sorted(&self) -> Vec<Entry> {
        let mut entries: Vec<_> = self.table.entries().map(|entry| (key_start(self.table.key(entry)), entry)).collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| self.table.key(a.1).cmp(self.table.key(b.1))));
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    /// These entries as records, a chunk's worth at a time.
    pub(super) fn records(&self, mut entries: impl Iterator<Item = Entry>) -> impl Iterator<Item = Vec<u8>> {
        std::iter::from_fn(move || {
            let mut out = Vec::new();
            while out.len() < CHUNK_BYTES
                && let Some(entry) = entries.next()
            {
                records::write(&mut out, self.table.key(entry), self.values(entry));
            }
            (!out.is_empty()).then_some(out)
        })
    }
}

/// Sorts like the key. Most comparisons end here, and never fetch the rest.
#[inline]
pub(super) fn key_start(key: &[u8]) -> u128 {
    u128::from_be_bytes(first_block(key))
}
