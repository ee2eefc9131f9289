//! A pane's cell. Records are only appended to its log, and are added up when the log is compacted or the window
//! closes.
//!
//! So an open window takes almost no memory, and the adding happens one cell at a time, within the processor's cache.
//! Only the check for overflow cannot wait. An upper bound, the load, rules an overflow out for all but huge values.

use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::StoreError;
use millrace_lookup::key_hash;

use super::totals::Totals;
use crate::stateful::cells::Cell;
use crate::stateful::fold::{Contributions, Layout, records};
use crate::stateful::storage::CellStorage;

/// Below this load no value can overflow. It leaves ample room for rounding errors in the load itself.
const SAFE_LOAD: f64 = 0.5;

#[derive(Default, PartialEq, Encode, Decode)]
pub(crate) struct Summary {
    /// The number of keys at the last compaction. `bytes` is their size.
    pub(super) keys: u64,
    bytes: u64,
    /// An upper bound of how close any value is to overflow, where 1 is an overflow.
    load: f64,
}

pub(crate) struct PaneLog {
    layout: Arc<Layout>,
    unsaved: Vec<u8>,
    load: f64,
    /// Kept only while an overflow is possible.
    totals: Option<Totals>,
    /// Whether the log is known to have each key only once.
    is_compacted: bool,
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

    /// Adds the record, also to `of_copy`. If a value of either would overflow, it returns the reason instead.
    #[inline]
    pub(super) fn add<'l>(
        &mut self,
        layout: &'l Layout,
        key: &[u8],
        added: &Contributions,
        position: usize,
        of_copy: Option<&mut Totals>,
    ) -> Result<Option<&'l str>, StoreError> {
        let watched = [self.totals.as_mut(), of_copy];
        if watched.iter().any(Option::is_some) {
            let hash = key_hash(key);
            let numbers = added.numbers(position);
            let overflowing = watched.iter().flatten().find_map(|totals| match totals.table.find(hash, key) {
                Some(entry) => {
                    layout.overflowing(totals.numbers(entry), numbers, totals.strings(entry), added.strings(position))
                }
                None => layout.overflowing_for_row(&layout.empty(), added, position),
            });
            if overflowing.is_some() {
                return Ok(overflowing);
            }
            for totals in watched.into_iter().flatten() {
                totals.add(hash, key, numbers, added.strings(position))?;
            }
        }
        self.write(key, added, position);
        Ok(None)
    }

    #[inline]
    pub(super) fn write(&mut self, key: &[u8], added: &Contributions, position: usize) {
        records::write_bytes(&mut self.unsaved, key);
        records::write_numbers(&mut self.unsaved, added.numbers(position).iter().copied());
        added.strings(position).for_each(|bytes| records::write_bytes(&mut self.unsaved, bytes));
        self.is_compacted = false;
    }

    pub(super) fn add_to(&self, totals: &mut Totals, storage: &CellStorage<Summary>) -> Result<(), StoreError> {
        totals.add_log(storage.log())?;
        totals.add_records(&self.layout.ids, &self.unsaved)
    }

    fn add_up(&mut self, storage: &CellStorage<Summary>) -> Result<Totals, StoreError> {
        if let Some(totals) = self.totals.take() {
            return Ok(totals);
        }
        let mut totals = Totals::new(&self.layout, storage.header.summary.keys as usize);
        self.add_to(&mut totals, storage).map(|()| totals)
    }

    /// Replaces the log with its totals. The last chunk of those is left in `unsaved`.
    fn compact(&mut self, storage: &mut CellStorage<Summary>) -> Result<(), StoreError> {
        let totals = self.add_up(storage)?;
        let mut bytes = 0;
        storage.clear_log();
        self.unsaved.clear();
        for records in totals.records() {
            bytes += records.len() as u64;
            let earlier = std::mem::replace(&mut self.unsaved, records);
            if !earlier.is_empty() {
                storage.append(records::chunk(&self.layout.ids, &earlier))?;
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
            unsaved: Vec::new(),
            load: storage.header.summary.load,
            totals: None,
            is_compacted: false,
        })
    }

    fn memory(&self) -> usize {
        self.unsaved.capacity() + self.totals.as_ref().map_or(0, Totals::memory)
    }

    fn unsaved(&self) -> usize {
        self.unsaved.len()
    }

    fn save(&mut self, storage: &mut CellStorage<Summary>) -> Result<(), StoreError> {
        if storage.is_compaction_due(self.unsaved.len(), storage.header.summary.bytes as usize) {
            self.compact_once(storage)?;
        }
        storage.append(records::chunk(&self.layout.ids, &self.unsaved))?;
        storage.header.summary.load = self.load;
        self.unsaved.clear();
        Ok(())
    }
}
