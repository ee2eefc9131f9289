//! One shard's records, added up by key.

use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_lookup::{Entry, KeyTable, key_hash};

use super::block::{BlockRows, BlockWriter, Chunk, MAX_BLOCK_ROWS};
use super::packing::unpack;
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
    /// The keys that the log which is being read has spelled out, by their numbers.
    spelled: Vec<Entry>,
}

/// Where the values of a chunk are in the layout. The layout's other values become unknown for the chunk's keys.
struct Positions {
    numbers: Vec<usize>,
    strings: Vec<usize>,
}

impl Positions {
    fn of(layout: &Layout, ids: &[u64]) -> Result<Self, StoreError> {
        let all: Option<Vec<usize>> = ids.iter().map(|id| layout.ids.iter().position(|known| known == id)).collect();
        let all = all.ok_or_else(|| StoreError::damaged("a stored window has a value that its step does not have"))?;
        let (width, _) = layout.widths();
        let (numbers, strings) = all.split_at(all.partition_point(|position| *position < width));
        Ok(Self { numbers: numbers.to_vec(), strings: strings.iter().map(|position| position - width).collect() })
    }

    #[inline]
    fn read_strings<'a>(&self, rest: &mut &'a [u8], strings: &mut [&'a [u8]]) -> Result<(), StoreError> {
        self.strings.iter().try_for_each(|position| records::read_bytes(rest).map(|bytes| strings[*position] = bytes))
    }
}

/// Some entries, as the rows of a block.
struct EntryRows<'a>(&'a Totals, &'a [Entry]);

impl BlockRows for EntryRows<'_> {
    fn count(&self) -> usize {
        self.1.len()
    }

    fn key(&self, row: usize) -> &[u8] {
        self.0.table.key(self.1[row])
    }

    fn hash(&self, row: usize) -> u64 {
        key_hash(self.key(row))
    }

    fn column(&self, position: usize, out: &mut Vec<Number>) {
        let number = |entry: &Entry| Number::from_le_bytes(self.0.table.payload(*entry).as_chunks().0[position]);
        out.extend(self.1.iter().map(number));
    }

    fn strings(&self, row: usize) -> impl Iterator<Item = &[u8]> {
        self.0.strings(self.1[row]).iter().map(Vec::as_slice)
    }
}

impl Totals {
    pub(super) fn new(layout: &Arc<Layout>, expected_keys: usize) -> Self {
        let (numbers, strings) = layout.widths();
        let table =
            KeyTable::new(numbers * NUMBER_BYTES + if strings > 0 { size_of::<usize>() } else { 0 }, expected_keys);
        Self { table, strings: Vec::new(), string_bytes: 0, layout: layout.clone(), spelled: Vec::new() }
    }

    pub(super) fn memory(&self) -> usize {
        self.table.memory() + size_of_val(&self.strings[..]) + self.string_bytes + size_of_val(&self.spelled[..])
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
        self.add_to_entry(entry, is_new, numbers.iter().copied(), strings)
    }

    #[inline]
    fn add_to_entry<'s>(
        &mut self,
        entry: Entry,
        is_new: bool,
        numbers: impl Iterator<Item = Number>,
        strings: impl Iterator<Item = &'s [u8]>,
    ) -> Result<(), StoreError> {
        let (held, start) = self.table.payload_mut(entry).as_chunks_mut::<NUMBER_BYTES>();
        for (position, (held, added)) in held.iter_mut().zip(numbers).enumerate() {
            let sum =
                if is_new { added } else { self.layout.combine(position, Number::from_le_bytes(*held), added)? };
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
            match Chunk::open(&chunk)? {
                Chunk { ids, content, has_blocks: true } => self.add_blocks(&ids, content)?,
                Chunk { ids, content, has_blocks: false } => self.add_records(&ids, content)?,
            }
        }
        Ok(())
    }

    /// Adds blocks, which have the values that `ids` lists. They must follow the earlier blocks of their log.
    pub(super) fn add_blocks(&mut self, ids: &[u64], mut rest: &[u8]) -> Result<(), StoreError> {
        let positions = Positions::of(&self.layout, ids)?;
        let (width, all_strings) = self.layout.widths();
        let mut strings = vec![UNKNOWN_STRING; all_strings];
        // The numbers of the keys come last.
        let mut columns = Vec::new();
        while !rest.is_empty() {
            let [rows, is_numbered_anew] = records::read_ints(&mut rest)?;
            let rows = usize::try_from(rows).ok().filter(|rows| *rows <= MAX_BLOCK_ROWS).ok_or_else(damaged_block)?;
            if is_numbered_anew != 0 {
                self.spelled.clear();
            }
            if positions.numbers.len() < width {
                columns.clear();
            }
            columns.resize((width + 1) * rows, UNKNOWN);
            for position in [&width].into_iter().chain(&positions.numbers) {
                unpack(&mut rest, &mut columns[position * rows..][..rows])?;
            }
            let key_numbers = &columns[width * rows..];
            let known = key_numbers.iter().filter_map(|number| self.spelled.get((*number as usize).wrapping_sub(1)));
            self.table.warm_entries(known.copied());
            for (row, number) in key_numbers.iter().enumerate() {
                let (entry, is_new) = match (*number as usize).checked_sub(1) {
                    Some(at) => (*self.spelled.get(at).ok_or_else(damaged_block)?, false),
                    None => {
                        let key = records::read_bytes(&mut rest)?;
                        let found = self.table.find_or_insert(key_hash(key), key);
                        self.spelled.push(found.0);
                        found
                    }
                };
                positions.read_strings(&mut rest, &mut strings)?;
                let numbers = (0..width).map(|position| columns[position * rows + row]);
                self.add_to_entry(entry, is_new, numbers, strings.iter().copied())?;
            }
        }
        Ok(())
    }

    /// Adds the records of format version 1: each has its key, its numbers and its strings.
    fn add_records(&mut self, ids: &[u64], mut rest: &[u8]) -> Result<(), StoreError> {
        let positions = Positions::of(&self.layout, ids)?;
        let (width, all_strings) = self.layout.widths();
        let mut numbers = vec![UNKNOWN; width];
        let mut strings = vec![UNKNOWN_STRING; all_strings];
        while !rest.is_empty() {
            let key = records::read_bytes(&mut rest)?;
            for position in &positions.numbers {
                records::read_numbers(&mut rest, &mut numbers[*position..=*position])?;
            }
            positions.read_strings(&mut rest, &mut strings)?;
            self.add(key_hash(key), key, &numbers, strings.iter().copied())?;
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

    /// The entries that are wanted, in the order of their keys.
    pub(super) fn sorted(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let mut entries: Vec<_> =
            self.table.entries().filter(is_wanted).map(|entry| (rank_start(self.table.key(entry)), entry)).collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| self.table.key(a.1).cmp(self.table.key(b.1))));
        entries.into_iter().map(|(_, entry)| entry).collect()
    }

    /// Encodes the totals as the blocks of a new log, one chunk at a time.
    pub(super) fn blocks(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut entries = self.table.entries().peekable();
        let mut writer = BlockWriter::default();
        std::iter::from_fn(move || {
            let mut out = Vec::new();
            while out.len() < CHUNK_BYTES && entries.peek().is_some() {
                let mut bytes = 0;
                let mut has_room = |entry: &Entry| {
                    let before = bytes;
                    bytes += self.table.key(*entry).len() + self.strings(*entry).iter().map(Vec::len).sum::<usize>();
                    before < CHUNK_BYTES
                };
                let block = Vec::from_iter(std::iter::from_fn(|| entries.next_if(&mut has_room)).take(MAX_BLOCK_ROWS));
                writer.write(&EntryRows(self, &block), self.layout.widths().0, false, &mut out);
            }
            (!out.is_empty()).then_some(out)
        })
    }
}

#[cold]
fn damaged_block() -> StoreError {
    StoreError::damaged("a stored block of records cannot be read")
}
