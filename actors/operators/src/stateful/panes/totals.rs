//! One shard's records, added up by key.

use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_lookup::{Entry, KeyTable, WARM_RUN, key_hash};

use crate::stateful::emit::rank_start;
use crate::stateful::fold::{Folded, Layout, Number, UNKNOWN, UNKNOWN_STRING, records};
use crate::stateful::storage::CHUNK_BYTES;

const NUMBER_BYTES: usize = size_of::<Number>();

pub(super) struct Totals {
    /// Maps each key to its numbers. If the layout has strings, the position of the key's first string follows.
    pub(super) table: KeyTable,
    strings: Vec<Vec<u8>>,
    /// An upper bound of the strings' total size.
    string_bytes: usize,
    layout: Arc<Layout>,
}

impl Totals {
    pub(super) fn new(layout: &Arc<Layout>, expected_keys: usize) -> Self {
        let (numbers, strings) = layout.widths();
        let table =
            KeyTable::new(numbers * NUMBER_BYTES + if strings > 0 { size_of::<usize>() } else { 0 }, expected_keys);
        Self { table, strings: Vec::new(), string_bytes: 0, layout: layout.clone() }
    }

    pub(super) fn memory(&self) -> usize {
        self.table.memory() + size_of_val(&self.strings[..]) + self.string_bytes
    }

    #[inline]
    pub(super) fn numbers(&self, entry: Entry) -> impl Iterator<Item = Number> {
        self.table.payload(entry).as_chunks().0.iter().map(|bytes| Number::from_le_bytes(*bytes))
    }

    #[inline]
    pub(super) fn strings(&self, entry: Entry) -> &[Vec<u8>] {
        let start = self.table.payload(entry).as_chunks::<NUMBER_BYTES>().1.first_chunk();
        start.map_or(&[], |start| &self.strings[usize::from_le_bytes(*start)..][..self.layout.widths().1])
    }

    pub(super) fn folded(&self, entry: Entry) -> Folded {
        Folded { numbers: self.numbers(entry).collect(), strings: self.strings(entry).to_vec() }
    }

    /// The caller must have ruled out an overflow.
    #[inline]
    pub(super) fn add<'s>(
        &mut self,
        hash: u64,
        key: &[u8],
        numbers: &[Number],
        strings: impl Iterator<Item = &'s [u8]>,
    ) -> Result<(), StoreError> {
        let (entry, is_new) = self.table.find_or_insert(hash, key);
        let (held, start) = self.table.payload_mut(entry).as_chunks_mut::<NUMBER_BYTES>();
        for (position, (held, added)) in held.iter_mut().zip(numbers).enumerate() {
            let sum =
                if is_new { *added } else { self.layout.combine(position, Number::from_le_bytes(*held), *added)? };
            *held = sum.to_le_bytes();
        }
        if let Some(start) = start.first_chunk_mut() {
            if is_new {
                *start = self.strings.len().to_le_bytes();
                self.strings.resize(self.strings.len() + self.layout.widths().1, Vec::new());
            }
            let strings = strings.inspect(|bytes| self.string_bytes += bytes.len());
            self.layout.add_strings(&mut self.strings[usize::from_le_bytes(*start)..], strings);
        }
        Ok(())
    }

    pub(super) fn add_log(&mut self, log: impl Iterator<Item = Result<Vec<u8>, StoreError>>) -> Result<(), StoreError> {
        for chunk in log {
            let chunk = chunk?;
            let (ids, records) = records::open_chunk(&chunk)?;
            self.add_records(&ids, records)?;
        }
        Ok(())
    }

    /// Adds encoded records, which have the values that `ids` lists. The layout's other values become unknown for their
    /// keys.
    pub(super) fn add_records(&mut self, ids: &[u64], mut rest: &[u8]) -> Result<(), StoreError> {
        let layout = self.layout.clone();
        let positions: Option<Vec<usize>> =
            ids.iter().map(|id| layout.ids.iter().position(|known| known == id)).collect();
        let positions =
            positions.ok_or_else(|| StoreError::damaged("a stored window has a value that its step does not have"))?;
        let (all_numbers, all_strings) = layout.widths();
        let (of_numbers, of_strings) =
            positions.split_at(positions.partition_point(|position| *position < all_numbers));
        let is_alike = ids == layout.ids;
        let width = of_numbers.len();
        let mut widened = vec![UNKNOWN; all_numbers];
        let mut strings = Vec::<&[u8]>::new();
        let mut keys = Vec::new();
        let mut hashes = Vec::new();
        let mut numbers = vec![0; WARM_RUN.min(rest.len()) * width];
        while !rest.is_empty() {
            strings.clear();
            while !rest.is_empty() && keys.len() < WARM_RUN {
                let key = records::read_bytes(&mut rest)?;
                records::read_numbers(&mut rest, &mut numbers[keys.len() * width..][..width])?;
                if all_strings > 0 {
                    let start = strings.len();
                    strings.resize(start + all_strings, UNKNOWN_STRING);
                    for position in of_strings {
                        strings[start + position - all_numbers] = records::read_bytes(&mut rest)?;
                    }
                }
                keys.push(key);
            }
            hashes.extend(keys.iter().map(|key| key_hash(key)));
            self.table.warm(&hashes);
            for (at, (key, hash)) in keys.drain(..).zip(hashes.drain(..)).enumerate() {
                let mut numbers = &numbers[at * width..][..width];
                if !is_alike {
                    of_numbers.iter().zip(numbers).for_each(|(position, value)| widened[*position] = *value);
                    numbers = &widened;
                }
                self.add(hash, key, numbers, strings[at * all_strings..][..all_strings].iter().copied())?;
            }
        }
        Ok(())
    }

    /// An upper bound of how close any value is to overflow, where 1 is an overflow.
    pub(super) fn load(&self) -> f64 {
        let load = |position: usize| {
            self.layout
                .number_load(position, self.table.entries().filter_map(|entry| self.numbers(entry).nth(position)))
        };
        let (numbers, strings) = self.layout.widths();
        let string_load = |position: usize| {
            let longest = self.strings.iter().skip(position).step_by(strings).map(Vec::len).max();
            self.layout.string_load(position, longest.unwrap_or(0))
        };
        (0..numbers).map(load).chain((0..strings).map(string_load)).fold(0.0, f64::max)
    }

    pub(super) fn sorted(&self) -> Vec<Entry> {
        let mut entries: Vec<_> =
            self.table.entries().map(|entry| (rank_start(self.table.key(entry)), entry)).collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| self.table.key(a.1).cmp(self.table.key(b.1))));
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    /// Encodes the totals as records, one chunk at a time.
    pub(super) fn records(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut entries = self.table.entries();
        std::iter::from_fn(move || {
            let mut out = Vec::new();
            while out.len() < CHUNK_BYTES
                && let Some(entry) = entries.next()
            {
                records::write_bytes(&mut out, self.table.key(entry));
                records::write_numbers(&mut out, self.numbers(entry));
                self.strings(entry).iter().for_each(|bytes| records::write_bytes(&mut out, bytes));
            }
            (!out.is_empty()).then_some(out)
        })
    }
}
