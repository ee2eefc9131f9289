//! A pane's cell. A record is only appended to the log, and is added up when that is folded or the window closes.
//!
//! So an open window takes almost no memory, and the adding is done a cell at a time, in the processor's cache. The
//! one answer that cannot wait is whether a record overflows a value. A bound rules that out, for all but huge values.

use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::StoreError;
use millrace_lookup::key_hash;

use super::totals::Totals;
use crate::stateful::cells::Cell;
use crate::stateful::fold::{Contributions, Layout, records};
use crate::stateful::shelf::Shelf;

/// Leaves ample room for the rounding of the bound itself.
const SAFE_LOAD: f64 = 0.5;

#[derive(Default, PartialEq, Encode, Decode)]
pub(crate) struct Summary {
    /// As of the last fold.
    pub(super) keys: u64,
    bytes: u64,
    /// At least the share of the way to an overflow that any value has gone.
    load: f64,
}

pub(crate) struct Journal {
    layout: Arc<Layout>,
    unsaved: Vec<u8>,
    load: f64,
    /// Only while an overflow is possible.
    totals: Option<Totals>,
    /// Whether it is known to have each key once.
    is_folded: bool,
}

impl Journal {
    /// Must come before the records that it is for, which bring this much load together.
    pub(super) fn expect(&mut self, load: f64, shelf: &Shelf<Summary>) -> Result<(), StoreError> {
        self.load += load;
        if self.load >= SAFE_LOAD && self.totals.is_none() {
            let totals = self.add_up(shelf)?;
            self.load = totals.load() + load;
            self.totals = (self.load >= SAFE_LOAD).then_some(totals);
        }
        Ok(())
    }

    /// Takes the record, unless it would make a value overflow, whose name it then returns.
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

    /// Replaces the log with its totals, whose last chunk it leaves unsaved.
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
