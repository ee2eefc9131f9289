//! Finds the rejects that can still be replayed.

use std::collections::BTreeMap;

use millrace_checkpoint::{AppStore, Held, HeldKey};
use serde::Serialize;

use super::Selection;
use crate::fault::Fault;
use crate::{App, clock};

/// The batches that have a selected record, oldest first.
pub(crate) struct HeldRejects<'a> {
    app: &'a App,
    store: &'a AppStore,
    selection: &'a Selection,
    from: HeldKey,
    end: u64,
}

impl<'a> HeldRejects<'a> {
    /// `end` is the first unit that has not committed.
    pub(crate) fn new(app: &'a App, store: &'a AppStore, selection: &'a Selection, end: u64) -> Self {
        let units = &selection.units;
        Self { app, store, selection, from: (*units.start(), 0), end: end.min(units.end().saturating_add(1)) }
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<(HeldKey, Held)>, Fault> {
        while let Some(((unit, batch), held)) = self.store.next_held(self.from, self.end)? {
            self.from = (unit, batch + 1);
            // Those past their time are deleted only by later commits.
            if clock::since(held.read_at) < self.app.keep_rejects && self.selection.has_batch(&held) {
                return Ok(Some(((unit, batch), held)));
            }
        }
        Ok(None)
    }
}

#[derive(Default, Serialize)]
pub(super) struct Count {
    records: u64,
    /// A record that several branches have refused counts under each of their reasons.
    reasons: BTreeMap<String, u64>,
}

pub(super) fn count(app: &App, store: &AppStore, selection: &Selection) -> Result<Count, Fault> {
    let (mut count, mut rejects) = (Count::default(), HeldRejects::new(app, store, selection, store.next_unit()?));
    while let Some((_, held)) = rejects.next_batch()? {
        for mut record in held.records.into_iter().filter(|record| selection.has_record(record)) {
            count.records += 1;
            record.reasons.sort();
            record.reasons.dedup();
            record.reasons.into_iter().for_each(|reason| *count.reasons.entry(reason).or_default() += 1);
        }
    }
    Ok(count)
}
