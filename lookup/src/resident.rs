//! A store's table held entirely in memory: its values as columns, and an index over its keys.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::mpsc::{SyncSender, sync_channel};

use arrow_array::{Array, ArrayRef, new_empty_array};
use arrow_select::concat::concat;
use millrace_checkpoint::StoreError;

use crate::item::{ALWAYS, depth, items};
use crate::probe::{BestMatches, Place, decode_values};
use crate::spans::Spans;
use crate::table::{Extent, Table};
use crate::{KeyTable, Keys, Matching, Repeats, StoreDefinition, Validity, WARM_RUN, key_hash};

const KEYS_PER_FILTER_WORD: usize = 4;
/// The payload of a key is the range of its rows.
const PAYLOAD_BYTES: usize = 2 * size_of::<u32>();
const VIEW_BYTES: usize = 16;
/// How many blocks may wait to be indexed.
const BLOCKS_AHEAD: usize = 64;
/// Exceeds any budget. It stands for a table whose rows cannot be numbered in 32 bits.
const TOO_MANY_BYTES: usize = 1 << 50;

pub(crate) struct Resident {
    pub(crate) rows: Rows,
    index: Index,
}

pub(crate) struct Rows {
    pub(crate) values: Vec<ArrayRef>,
    ids: Vec<u64>,
    /// Empty where rows are always valid.
    periods: Vec<[i64; 2]>,
}

enum Index {
    Exact(KeyTable),
    Prefix {
        table: KeyTable,
        lengths: BTreeSet<usize>,
        /// A Bloom filter with two bits for each key. Most prefix probes miss, and the filter is small enough for the
        /// processor's cache.
        filter: Vec<u64>,
    },
    Spans(Spans),
}

fn filter_words(keys: usize) -> usize {
    (keys / KEYS_PER_FILTER_WORD).next_power_of_two()
}

#[inline]
fn filter_bits(filter: &[u64], hash: u64) -> (usize, u64) {
    (hash as usize & (filter.len() - 1), 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
}

#[inline]
fn rows_of(table: &KeyTable, hash: u64, key: &[u8]) -> Option<Range<usize>> {
    let ends = u64::from_le_bytes(table.payload(table.find(hash, key)?).try_into().expect("it has two numbers"));
    Some(ends as u32 as usize..(ends >> 32) as usize)
}

/// Indexes consecutive rows. All rows of one key must be adjacent.
fn insert(table: &mut KeyTable, keys: &[&[u8]], hashes: &[u64], first_row: usize) {
    table.warm(hashes);
    for ((row, key), hash) in (first_row as u32..).zip(keys).zip(hashes) {
        let (entry, is_new) = table.find_or_insert(*hash, key);
        let (first, end) = table.payload_mut(entry).split_at_mut(size_of::<u32>());
        if is_new {
            first.copy_from_slice(&row.to_le_bytes());
        }
        end.copy_from_slice(&(row + 1).to_le_bytes());
    }
}

impl Index {
    fn of(store: &StoreDefinition, extent: &Extent, blocks: impl Iterator<Item = Vec<u8>>) -> Self {
        let rows = extent.items as usize;
        let keys = || KeyTable::new(PAYLOAD_BYTES, rows).with_room_for(rows, extent.key_bytes as usize);
        let mut index = match store.matching {
            Matching::Exact => Self::Exact(keys()),
            Matching::Prefix => {
                Self::Prefix { table: keys(), lengths: BTreeSet::new(), filter: vec![0; filter_words(rows)] }
            }
            Matching::Range | Matching::Nested => Self::Spans(Spans::default()),
        };
        let mut first_row = 0;
        for block in blocks {
            for run in Vec::from_iter(items(&block)).chunks(WARM_RUN) {
                let keys = Vec::from_iter(run.iter().map(|item| item.low));
                let hashes = || Vec::from_iter(keys.iter().map(|key| key_hash(key)));
                match &mut index {
                    Self::Exact(table) => insert(table, &keys, &hashes(), first_row),
                    Self::Prefix { table, lengths, filter } => {
                        let hashes = hashes();
                        insert(table, &keys, &hashes, first_row);
                        lengths.extend(keys.iter().map(|key| key.len()));
                        for hash in hashes {
                            let (word, bits) = filter_bits(filter, hash);
                            filter[word] |= bits;
                        }
                    }
                    Self::Spans(spans) => run.iter().for_each(|item| spans.push(item.low, item.high)),
                }
                first_row += run.len();
            }
        }
        index
    }
}

impl Rows {
    /// Passes each block on to `indexer`.
    fn read(store: &StoreDefinition, table: &Table, indexer: &SyncSender<Vec<u8>>) -> Result<Self, StoreError> {
        let mut ids = Vec::with_capacity(table.extent.items as usize);
        let mut periods = Vec::new();
        let mut parts = Vec::from_iter(store.values.iter().map(|ty| vec![new_empty_array(ty)]));
        for block in table.blocks() {
            let block = block?;
            let mut values = Keys::default();
            for item in items(&block) {
                ids.push(item.id);
                periods.extend((store.validity != Validity::Always).then_some(item.period));
                values.push(item.values);
            }
            // The indexer goes only by a panic, which ends the read anyway.
            let _ = indexer.send(block);
            parts.iter_mut().zip(decode_values(store, &values)?).for_each(|(parts, part)| parts.push(part));
        }
        let joined = |parts: Vec<ArrayRef>| {
            concat(&Vec::from_iter(parts.iter().map(|part| part as &dyn Array))).expect("they are of one type")
        };
        Ok(Self { values: parts.into_iter().map(joined).collect(), ids, periods })
    }
}

impl Resident {
    /// An upper bound of the memory that the table would take.
    pub(crate) fn memory(store: &StoreDefinition, extent: &Extent) -> usize {
        if extent.items >= u32::MAX.into() {
            return TOO_MANY_BYTES;
        }
        let rows = extent.items as usize;
        let keys = KeyTable::memory_for(PAYLOAD_BYTES, rows, extent.key_bytes as usize);
        let index = match store.matching {
            Matching::Exact => keys,
            Matching::Prefix => keys + filter_words(rows) * size_of::<u64>(),
            Matching::Range | Matching::Nested => rows * Spans::BYTES_EACH + 2 * extent.key_bytes as usize,
        };
        let period = if store.validity == Validity::Always { 0 } else { size_of::<[i64; 2]>() };
        let widths = store.values.iter().map(|ty| ty.primitive_width().unwrap_or(VIEW_BYTES));
        let has_text = store.values.iter().any(|ty| ty.primitive_width().is_none());
        let text = if has_text { extent.value_bytes as usize } else { 0 };
        index + rows * (size_of::<u64>() + period + widths.sum::<usize>()) + text
    }

    /// Records wait for this, so a second thread reads the rows while this one indexes their keys.
    pub(crate) fn read(store: &StoreDefinition, table: &Table) -> Result<Self, StoreError> {
        let (sender, blocks) = sync_channel(BLOCKS_AHEAD);
        std::thread::scope(|scope| {
            let reader = std::thread::Builder::new().name("lookup-reader".into());
            let reader = reader
                .spawn_scoped(scope, move || Rows::read(store, table, &sender))
                .map_err(|error| StoreError::Unavailable(format!("cannot start a thread: {error}")))?;
            let index = Index::of(store, &table.extent, blocks.into_iter());
            Ok(Self { rows: reader.join().unwrap_or_else(|panic| resume_unwind(panic))?, index })
        })
    }

    /// Offers the matching rows for each key. `source` identifies this table.
    pub(crate) fn probe(&self, keys: &Keys, source: u32, matches: &mut BestMatches) {
        for start in (0..keys.count()).step_by(WARM_RUN) {
            let run = start..keys.count().min(start + WARM_RUN);
            match &self.index {
                Index::Exact(table) => {
                    let hashes = Vec::from_iter(run.clone().map(|at| key_hash(keys.get(at))));
                    table.warm(&hashes);
                    for (at, hash) in run.zip(hashes) {
                        if let Some(rows) = rows_of(table, hash, keys.get(at)) {
                            self.offer(at, rows, 0, source, matches);
                        }
                    }
                }
                // Probe all keys for one prefix length at a time, so that their cache misses overlap.
                Index::Prefix { table, lengths, filter } => {
                    let mut is_found = [false; WARM_RUN];
                    let mut candidates = [0; WARM_RUN];
                    let mut hashes = [0; WARM_RUN];
                    for length in lengths.iter().rev() {
                        let mut count = 0;
                        for at in run.clone() {
                            let Some(hash) = keys.get(at).get(..*length).map(key_hash) else { continue };
                            let (word, bits) = filter_bits(filter, hash);
                            candidates[count] = at;
                            hashes[count] = hash;
                            count += usize::from(!is_found[at - start] & (filter[word] & bits == bits));
                        }
                        table.warm(&hashes[..count]);
                        for (at, hash) in candidates[..count].iter().zip(hashes) {
                            if let Some(rows) = rows_of(table, hash, &keys.get(*at)[..*length]) {
                                is_found[at - start] = self.offer(*at, rows, 8 * *length as u32, source, matches);
                            }
                        }
                    }
                }
                Index::Spans(spans) => {
                    for at in run {
                        for row in spans.overlapping(keys.get(at), keys.get(at)) {
                            let [low, high] = spans.get(row);
                            self.offer(at, row..row + 1, depth(low, high), source, matches);
                        }
                    }
                }
            }
        }
    }

    /// Offers the rows of one key, which are sorted by period. Returns whether any of them is valid for the probe.
    #[inline(always)]
    fn offer(&self, probe: usize, rows: Range<usize>, depth: u32, source: u32, matches: &mut BestMatches) -> bool {
        let begun = match matches.time(probe) {
            None => rows.end,
            Some(time) => rows.start + self.rows.periods[rows.clone()].partition_point(|[from, _]| *from <= time),
        };
        let mut is_found = false;
        for row in (rows.start..begun).rev() {
            // Reading an id costs a cache miss.
            let id = if matches.needs_ids() { self.rows.ids[row] } else { 0 };
            let period = self.rows.periods.get(row).copied().unwrap_or(ALWAYS);
            let place = Place { source, row: row as u32 };
            if matches.is_valid(probe, period, id) {
                matches.offer(probe, depth, period, id, place);
                is_found = true;
                if matches.store.repeats == Repeats::Fail {
                    break;
                }
            }
        }
        is_found
    }
}
