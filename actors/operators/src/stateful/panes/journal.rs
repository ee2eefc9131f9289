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
use crate::stateful::shelf::Shelf;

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

pub(crate) struct Journal {
    layout: Arc<Layout>,
    unsaved: Vec<u8>,
    load: f64,
    /// Kept only while an overflow is possible.
    totals: Option<Totals>,
    /// Whether the log is known to have each key only once.
    is_folded: bool,
}

impl Journal {
    /// Prepares for records whose loads add up to `load`. Call it before adding them.
    pub(super) fn expect(&mut self, load: f64, shelf: &Shelf<Summary>) -> Result<(), StoreError> {
        self.load += load;
        if self.load >= SAFE_LOAD && self.totals.is_none() {
            let totals = self.add_up(shelf)?;
            self.load = totals.load() + load;
            self.totals = (self.load >= SAFE_LOAD).then_some(totals);
        }
        Ok(())
    }

    /// Adds the record. If that would make a value overflow, it returns the value's name instead.
    #[inline]
    pub(super) fn add<'l>(
        &mut self,
        layout: &'l Layout,
        key: &[u8],
        added: &Contributions,
        position: usize,
    ) -> Result<Option<&'l str>, StoreError> {
        if let Some(totals) = &mut self.totals {
            let hash = key_hash(key);
            let numbers = added.numbers(position);
            let misfit = match totals.table.find(hash, key) {
                Some(entry) => {
                    layout.misfit((totals.numbers(entry), numbers), (totals.strings(entry), added.strings(position)))
                }
                None => layout.misfit_of(&layout.empty(), added, position),
            };
            if misfit.is_some() {
                return Ok(misfit);
            }
            totals.add(hash, key, numbers, added.strings(position))?;
        }
        self.write(key, added, position);
        Ok(None)
    }

    #[inline]
    pub(super) fn write(&mut self, key: &[u8], added: &Contributions, position: usize) {
        records::write_bytes(&mut self.unsaved, key);
        records::write_numbers(&mut self.unsaved, added.numbers(position).iter().copied());
        added.strings(position).for_each(|bytes| records::write_bytes(&mut self.unsaved, bytes));
        self.is_folded = false;
    }

    pub(super) fn add_to(&self, totals: &mut Totals, shelf: &Shelf<Summary>) -> Result<(), StoreError> {
        totals.add_log(shelf.log())?;
        totals.add_records(&self.layout.ids, &self.unsaved)
    }

    fn add_up(&mut self, shelf: &Shelf<Summary>) -> Result<Totals, StoreError> {
        if let Some(totals) = self.totals.take() {
            return Ok(totals);
        }
        let mut totals = Totals::new(&self.layout, shelf.header.summary.keys as usize);
        self.add_to(&mut totals, shelf).map(|()| totals)
    }

    /// Replaces the log with its totals. The last chunk of those is left in `unsaved`.
    fn fold(&mut self, shelf: &mut Shelf<Summary>) -> Result<(), StoreError> {
        let totals = self.add_up(shelf)?;
        let mut bytes = 0;
        shelf.clear_log();
        self.unsaved.clear();
        for records in totals.records() {
            bytes += records.len() as u64;
            let earlier = std::mem::replace(&mut self.unsaved, records);
            if !earlier.is_empty() {
                shelf.append(records::chunk(&self.layout.ids, &earlier))?;
            }
        }
        shelf.header.summary.keys = totals.table.count() as u64;
        shelf.header.summary.bytes = bytes;
        self.load = totals.load();
        self.is_folded = true;
        Ok(())
    }

    pub(super) fn fold_once(&mut self, shelf: &mut Shelf<Summary>) -> Result<(), StoreError> {
        if self.is_folded { Ok(()) } else { self.fold(shelf) }
    }
}

impl Cell for Journal {
    type Plan = Arc<Layout>;
    type Summary = Summary;

    fn open(layout: &Arc<Layout>, shelf: &Shelf<Summary>) -> Result<Self, StoreError> {
        Ok(Self {
            layout: layout.clone(),
            unsaved: Vec::new(),
            load: shelf.header.summary.load,
            totals: None,
            is_folded: false,
        })
    }

    fn memory(&self) -> usize {
        self.unsaved.capacity() + self.totals.as_ref().map_or(0, Totals::memory)
    }

    fn unsaved(&self) -> usize {
        self.unsaved.len()
    }

    fn save(&mut self, shelf: &mut Shelf<Summary>) -> Result<(), StoreError> {
        if shelf.is_fold_due(self.unsaved.len(), shelf.header.summary.bytes as usize) {
            self.fold_once(shelf)?;
        }
        shelf.append(records::chunk(&self.layout.ids, &self.unsaved))?;
        shelf.header.summary.load = self.load;
        self.unsaved.clear();
        Ok(())
    }
}
