//! Finds the rows whose `dedup` key can be released, and notes the release in the pass.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow_array::ArrayRef;

use super::batch::DIVERTED;
use super::{Batch, Pass, Reject, rows_of};
use crate::StreamId;

impl Pass {
    /// The first reject of each record that is not only a duplicate.
    pub(crate) fn first_rejects(&self) -> BTreeMap<usize, &Reject> {
        self.rejects.iter().rev().filter(|reject| !reject.is_duplicate()).map(|reject| (reject.row, reject)).collect()
    }

    /// The rows of `batch` whose record is rejected, and that none of the `takers` has taken, now or before a replay.
    /// Each taker comes with whether it numbers the copies of a record as `batch` does.
    pub(crate) fn rejected_and_untaken(
        &self,
        batch: &Batch,
        takers: impl FnOnce() -> HashMap<Arc<str>, bool>,
    ) -> Vec<usize> {
        let live_rows = |record: usize| batch.rows_from(record).filter(|row| batch.live.value(*row));
        let records =
            Vec::from_iter(self.first_rejects().into_keys().filter(|record| live_rows(*record).next().is_some()));
        if records.is_empty() {
            return Vec::new();
        }
        let takers = takers();
        let mut untaken = Vec::new();
        for record in records {
            // `None` stands for any copy.
            let consumptions = self.consumers.of(record).filter(|consumption| consumption.copy & DIVERTED == 0);
            let taken: HashSet<Option<u64>> =
                consumptions.filter_map(|it| Some(takers.get(&it.label)?.then_some(it.copy))).collect();
            untaken.extend(
                live_rows(record).filter(|row| !taken.contains(&None) && !taken.contains(&Some(batch.copy(*row)))),
            );
        }
        untaken
    }

    /// Makes a replay check the `released` rows at this step again. `first` has those that were first with their key.
    pub(crate) fn release(&mut self, step: &str, released: &Batch, first: &Batch, key: &[ArrayRef]) {
        self.consumers.release(step, released, first, key);
    }

    /// Rejects the duplicates whose original was rejected just before. It is too late to let them pass, so they are
    /// held for a replay. `copies` has the row of each, with the reject of its original.
    pub(crate) fn hold_copies(
        &mut self,
        step: &Arc<str>,
        output: StreamId,
        batch: &Batch,
        copies: &BTreeMap<usize, &Reject>,
    ) {
        if copies.is_empty() {
            return;
        }
        let held = Vec::from_iter(copies.iter().map(|(copy, Reject { reason, step: rejecting, .. })| {
            let detail = format!("it has the key of a record shortly before it, which `{rejecting}` has rejected");
            Reject { row: batch.origin(*copy), step: step.clone(), reason: reason.clone(), detail }
        }));
        let mut replaced = HashMap::<usize, usize>::new();
        held.iter().for_each(|reject| *replaced.entry(reject.row).or_default() += 1);
        self.rejects.retain(|reject| match replaced.get_mut(&reject.row) {
            Some(count @ 1..) if reject.is_duplicate() && reject.step == *step => {
                *count -= 1;
                false
            }
            _ => true,
        });
        self.rejects.extend(held);
        self.log_as_rejected(output, &rows_of(batch.live.len(), copies.keys().copied()));
    }
}
