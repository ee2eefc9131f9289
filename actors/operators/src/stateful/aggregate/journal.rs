//! An aggregate's cell. A record is only appended to the log, and is added up when that is folded or the window closes.
//!
//! So an open window takes almost no memory, and the adding is done a cell at a time, in the processor's cache. The
//! one answer that cannot wait is whether a record overflows a sum. A bound rules that out, for all but huge values.

use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::StoreError;
use millrace_lookup::key_hash;

use super::accumulator::Held;
use super::closed::Sorted;
use super::records;
use super::totals::{Layout, Totals};
use crate::stateful::cells::Cell;
use crate::stateful::shelf::Shelf;

/// Leaves ample room for the rounding of the bound itself.
const SAFE_LOAD: f64 = 0.5;

#[derive(Default, PartialEq, Encode, Decode)]
pub(crate) struct Summary {
    /// As of the last fold.
    pub(super) keys: u64,
    bytes: u64,
    /// At least the share of the way to an overflow that any sum has gone.
    load: f64,
}

pub(crate) struct Journal {
    layout: Arc<Layout>,
    unsaved: Vec<u8>,
    load: f64,
    /// Only while an overflow is possible.
    totals: Option<Totals>,
}

impl Journal {
    /// Must come before the records that it is for, which bring this much load together.
    pub(super) fn expect(&mut self, load: f64, shelf: &Shelf<Summary>) -> Result<(), StoreError> {
        self.load += load;
        if self.load >= SAFE_LOAD && self.totals.is_none() {
            self.totals = Some(self.add_up(shelf)?);
        }
        Ok(())
    }

    /// Takes the record, unless it would make a value overflow, whose name it then returns.
    #[inline]
    pub(super) fn add(&mut self, key: &[u8], values: &[Held]) -> Result<Option<String>, StoreError> {
        if let Some(totals) = &mut self.totals {
            match totals.overflow(key, values) {
                Some(value) => return Ok(Some(value.name.clone())),
                None => totals.add(key_hash(key), key, values)?,
            }
        }
        records::write(&mut self.unsaved, key, values.iter().copied());
        Ok(None)
    }

    fn add_up(&mut self, shelf: &Shelf<Summary>) -> Result<Totals, StoreError> {
        if let Some(totals) = self.totals.take() {
            return Ok(totals);
        }
        let mut totals = Totals::of_log(&self.layout, shelf.header.summary.keys as usize, shelf.log())?;
        totals.add_records(&self.layout.ids, &self.unsaved)?;
        Ok(totals)
    }

    /// Its totals by key. They stay in memory as far as the `allowance` of bytes goes.
    pub(super) fn close(mut self, shelf: &mut Shelf<Summary>, allowance: &mut usize) -> Result<Sorted, StoreError> {
        let (totals, first) = (self.add_up(shelf)?, shelf.header.log.end);
        let mut held = Vec::new();
        for mut records in totals.records(totals.sorted().into_iter()) {
            match allowance.checked_sub(records.len()).filter(|_| shelf.header.log.end == first) {
                Some(rest) => {
                    records.shrink_to_fit();
                    held.push(records);
                    *allowance = rest;
                }
                None => shelf.append(records::chunk(&self.layout.ids, &records))?,
            }
        }
        Ok(Sorted { held: held.into_iter(), address: shelf.address, stored: first..shelf.header.log.end })
    }
}

impl Cell for Journal {
    type Plan = Arc<Layout>;
    type Summary = Summary;

    fn open(layout: &Arc<Layout>, shelf: &Shelf<Summary>) -> Result<Self, StoreError> {
        Ok(Self { layout: layout.clone(), unsaved: Vec::new(), load: shelf.header.summary.load, totals: None })
    }

    fn memory(&self) -> usize {
        self.unsaved.capacity() + self.totals.as_ref().map_or(0, |totals| totals.table.memory())
    }

    fn unsaved(&self) -> usize {
        self.unsaved.len()
    }

    fn save(&mut self, shelf: &mut Shelf<Summary>) -> Result<(), StoreError> {
        if shelf.is_fold_due(self.unsaved.len(), shelf.header.summary.bytes as usize) {
            let (totals, mut bytes) = (self.add_up(shelf)?, 0);
            shelf.clear_log();
            for records in totals.records(totals.table.entries()) {
                bytes += records.len() as u64;
                shelf.append(records::chunk(&self.layout.ids, &records))?;
            }
            (shelf.header.summary.keys, shelf.header.summary.bytes) = (totals.table.count() as u64, bytes);
            self.load = totals.load();
        } else {
            shelf.append(records::chunk(&self.layout.ids, &self.unsaved))?;
        }
        shelf.header.summary.load = self.load;
        self.unsaved.clear();
        Ok(())
    }
}
