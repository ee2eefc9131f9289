//! A pane's cell. Records are only appended to its log, and are added up when the log is compacted or the window
//! closes.
//!
//! So an open window needs almost no memory, and the adding happens one cell at a time, within the processor's cache.
//! Only the check for overflow cannot wait. An upper bound, the load, rules an overflow out for all but huge values.

use std::ops::Range;
use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::StoreError;

use super::block::{self, BlockRows, BlockWriter, MAX_BLOCK_ROWS};
use super::totals::Totals;
use crate::stateful::GroupInput;
use crate::stateful::cells::Cell;
use crate::stateful::fold::{Contributions, Layout, Number};
use crate::stateful::storage::{Address, CellReader, CellStorage};

/// Below this load no value can overflow. It leaves ample room for rounding errors in the load itself.
const SAFE_LOAD: f64 = 0.5;
/// About what a number takes once it is the total of several records.
const TOTAL_BYTES: usize = 4;

#[derive(Default, PartialEq, Encode, Decode)]
pub(crate) struct Summary {
    /// The number of keys at the last compaction. `bytes` is about the size that a compaction would leave.
    pub(super) keys: u64,
    bytes: u64,
    /// An upper bound of how close any value is to overflow, where 1 is an overflow.
    load: f64,
}

pub(crate) struct PaneLog {
    layout: Arc<Layout>,
    writer: BlockWriter,
    unsaved: Vec<u8>,
    load: f64,
    /// Kept only while an overflow is possible.
    totals: Option<Totals>,
    /// Whether the log is known to have each key only once.
    is_compacted: bool,
}

/// A log as it was at one moment. Its stored chunks never change, so it has only their numbers.
pub(super) struct LogCopy {
    address: Address,
    chunks: Range<u64>,
    stored_bytes: u64,
    unsaved: Vec<u8>,
    /// At least so many keys are in the log.
    known_keys: usize,
}

impl LogCopy {
    pub(super) fn bytes(&self) -> u64 {
        self.stored_bytes + self.unsaved.len() as u64
    }

    pub(super) fn add_up(logs: &[Self], layout: &Arc<Layout>, stored: CellReader) -> Result<Totals, StoreError> {
        let mut totals = Totals::new(layout, logs.first().map_or(0, |log| log.known_keys));
        for log in logs {
            totals.add_log(log.chunks.clone().map(|chunk| stored.chunk(log.address, chunk)))?;
            totals.add_blocks(&layout.ids, &log.unsaved)?;
        }
        Ok(totals)
    }
}

/// A group's rows of a batch, with what each adds to its key's fold.
#[derive(Clone, Copy)]
pub(super) struct Records<'a> {
    pub(super) input: &'a GroupInput,
    pub(super) added: &'a Contributions,
}

/// Some of the records, by their positions in the input.
struct Picked<'a>(Records<'a>, &'a [usize]);

impl BlockRows for Picked<'_> {
    fn count(&self) -> usize {
        self.1.len()
    }

    #[inline]
    fn key(&self, row: usize) -> &[u8] {
        self.0.input.keys().key(self.0.input.rows[self.1[row]])
    }

    #[inline]
    fn hash(&self, row: usize) -> u64 {
        self.0.input.keys().hash(self.0.input.rows[self.1[row]])
    }

    #[inline]
    fn column(&self, column: usize, out: &mut Vec<Number>) {
        out.extend(self.1.iter().map(|position| self.0.added.number(*position, column)));
    }

    #[inline]
    fn strings(&self, row: usize) -> impl Iterator<Item = &[u8]> {
        self.0.added.strings(self.1[row])
    }
}

impl PaneLog {
    /// Prepares for records whose loads add up to `load`. Call it before adding them.
    pub(super) fn add_load(&mut self, load: f64, storage: &CellStorage<Summary>) -> Result<(), StoreError> {
        self.load += load;
        if self.load >= SAFE_LOAD && self.totals.is_none() {
            let totals = self.add_up(storage)?;
            self.load = totals.load() + load;
            self.totals = (self.load >= SAFE_LOAD).then_some(totals);
        }
        Ok(())
    }

    /// Gives out the totals, if records whose loads add up to `load` could make them overflow.
    pub(super) fn take_totals(
        &mut self,
        load: f64,
        storage: &CellStorage<Summary>,
    ) -> Result<Option<Totals>, StoreError> {
        self.add_load(load, storage)?;
        Ok(self.totals.take())
    }

    /// Call it after writing the records. Their load counts again, since a compaction in between forgets it.
    pub(super) fn return_totals(&mut self, load: f64, totals: Option<Totals>) {
        self.load += load;
        self.totals = totals;
    }

    /// Whether each record must be [checked](Self::check) before it is written.
    pub(super) fn may_overflow(&self) -> bool {
        self.totals.is_some()
    }

    /// Adds the record to the totals, also to `of_copy`. If a value of either would overflow, it returns the reason
    /// instead.
    pub(super) fn check<'l>(
        &mut self,
        layout: &'l Layout,
        Records { input, added }: Records,
        position: usize,
        of_copy: Option<&mut Totals>,
    ) -> Result<Option<&'l str>, StoreError> {
        let watched = [self.totals.as_mut(), of_copy];
        let key = input.keys().key(input.rows[position]);
        let hash = input.keys().hash(input.rows[position]);
        let numbers = added.numbers(position);
        let overflowing = watched.iter().flatten().find_map(|totals| match totals.table.find(hash, key) {
            Some(entry) => {
                layout.overflowing(totals.numbers(entry), numbers, totals.strings(entry), added.strings(position))
            }
            None => layout.overflowing_for_row(&layout.empty(), added, position),
        });
        for totals in watched.into_iter().flatten().filter(|_| overflowing.is_none()) {
            totals.add(hash, key, numbers, added.strings(position))?;
        }
        Ok(overflowing)
    }

    /// Appends the records at these positions. With `has_room`, it may use memory to log fewer bytes.
    pub(super) fn write(&mut self, records: Records, positions: &[usize], has_room: bool) {
        let (width, _) = self.layout.widths();
        // Beside whole records, their keys are not worth the search.
        let may_remember = has_room && !self.layout.keeps_every_record();
        for positions in positions.chunks(MAX_BLOCK_ROWS) {
            self.writer.write(&Picked(records, positions), width, may_remember, &mut self.unsaved);
            self.is_compacted = false;
        }
    }

    /// It can be read until the next commit that follows a change of the cell.
    pub(super) fn copy(&self, storage: &CellStorage<Summary>) -> LogCopy {
        LogCopy {
            address: storage.address,
            chunks: storage.header.log.clone(),
            stored_bytes: storage.header.log_cost,
            unsaved: self.unsaved.clone(),
            known_keys: self.writer.remembered().0.max(storage.header.summary.keys as usize),
        }
    }

    pub(super) fn added_up(&self, storage: &CellStorage<Summary>) -> Result<Totals, StoreError> {
        LogCopy::add_up(&[self.copy(storage)], &self.layout, storage.stored())
    }

    fn add_up(&mut self, storage: &CellStorage<Summary>) -> Result<Totals, StoreError> {
        self.totals.take().map_or_else(|| self.added_up(storage), Ok)
    }

    /// Replaces the log with its totals. The last chunk of those is left in `unsaved`.
    fn compact(&mut self, storage: &mut CellStorage<Summary>) -> Result<(), StoreError> {
        let totals = self.add_up(storage)?;
        let mut bytes = 0;
        storage.clear_log();
        self.unsaved.clear();
        self.writer = BlockWriter::default();
        for blocks in totals.blocks() {
            bytes += blocks.len() as u64;
            let earlier = std::mem::replace(&mut self.unsaved, blocks);
            if !earlier.is_empty() {
                storage.append(block::chunk(&self.layout.ids, &earlier))?;
            }
        }
        storage.header.summary.keys = totals.table.count() as u64;
        storage.header.summary.bytes = bytes;
        self.load = totals.load();
        self.is_compacted = true;
        Ok(())
    }

    pub(super) fn compact_once(&mut self, storage: &mut CellStorage<Summary>) -> Result<(), StoreError> {
        if self.is_compacted { Ok(()) } else { self.compact(storage) }
    }
}

impl Cell for PaneLog {
    type Plan = Arc<Layout>;
    type Summary = Summary;

    fn open(layout: &Arc<Layout>, storage: &CellStorage<Summary>) -> Result<Self, StoreError> {
        Ok(Self {
            layout: layout.clone(),
            writer: BlockWriter::default(),
            unsaved: Vec::new(),
            load: storage.header.summary.load,
            totals: None,
            is_compacted: false,
        })
    }

    fn memory(&self) -> usize {
        self.unsaved.capacity() + self.writer.memory() + self.totals.as_ref().map_or(0, Totals::memory)
    }

    fn unsaved(&self) -> usize {
        self.unsaved.len()
    }

    fn save(&mut self, storage: &mut CellStorage<Summary>) -> Result<(), StoreError> {
        if self.layout.keeps_every_record() && !self.is_compacted {
            storage.header.summary.bytes += self.unsaved.len() as u64;
        }
        let (keys, key_bytes) = self.writer.remembered();
        let of_keys = key_bytes + keys * self.layout.widths().0 * TOTAL_BYTES;
        if storage.is_compaction_due(self.unsaved.len(), of_keys.max(storage.header.summary.bytes as usize)) {
            self.compact_once(storage)?;
        }
        storage.append(block::chunk(&self.layout.ids, &self.unsaved))?;
        storage.header.summary.load = self.load;
        self.unsaved = Vec::new();
        Ok(())
    }
}
