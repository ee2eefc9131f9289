//! Keeps the account of a step that holds rows.

use std::collections::BTreeMap;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::{Change, Movement, Tally};

use super::Router;
use super::placing::Placed;
use crate::Batch;
use crate::pass::rows_of;
use crate::stateful::StatefulStep;
use crate::stateful::timeline::BucketId;

impl StatefulStep {
    /// Adds up the rows of each pane. `batch` has the rows that the groups have accepted.
    pub(super) fn tally_received(
        &self,
        batch: &Batch,
        Placed { panes, pane_of, .. }: Placed,
    ) -> Vec<(BucketId, Tally)> {
        let measures = &self.carried.input;
        let has_all = panes.iter().map(|pane| pane.rows).sum::<u64>() == batch.live.count_set_bits() as u64;
        if let [only] = &panes[..] {
            return vec![(only.id.clone(), measures.tally(&batch.columns, &batch.live))];
        } else if measures.0.is_empty() && has_all {
            return panes.into_iter().map(|pane| (pane.id, Tally::of(pane.rows))).collect();
        }
        let mut by_pane = BTreeMap::<u32, Vec<usize>>::new();
        batch.live.set_indices().for_each(|row| by_pane.entry(pane_of[row]).or_default().push(row));
        let tally = |rows: Vec<usize>| measures.tally(&batch.columns, &rows_of(batch.live.len(), rows.into_iter()));
        by_pane.into_iter().map(|(pane, rows)| (panes[pane as usize].id.clone(), tally(rows))).collect()
    }

    /// Adds up a batch that the step has emitted, for [`Router::count_emitted`].
    pub fn tally_emitted(&self, columns: &[ArrayRef]) -> Tally {
        self.carried.output.tally(columns, &BooleanBuffer::new_set(columns[0].len()))
    }
}

impl Router {
    pub fn count_emitted(&mut self, tally: &Tally) {
        self.holdings.note_emitted(tally);
    }

    /// Call it when the step has emitted all that is due. Returns further changes to commit.
    pub fn settle(&mut self) -> Vec<Change> {
        let mut changes = self.holdings.settle(&self.step, &self.timeline);
        changes.extend(self.reclaimed.end_unit());
        changes
    }

    /// The lines of the step's account for the unit that ends.
    pub fn take_account(&mut self) -> [(Movement, Tally); 4] {
        self.holdings.end_unit()
    }
}
