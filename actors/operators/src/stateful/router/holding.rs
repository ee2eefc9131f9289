//! Keeps the account of a step that holds rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_checkpoint::{Change, Movement, Tally};

use super::Router;
use crate::Batch;
use crate::pass::rows_of;
use crate::stateful::input::Target;

/// Where the rows of a batch have gone.
pub(super) struct Placement {
    /// Each row, with the position of its target.
    pub(super) rows: Vec<(usize, usize)>,
    pub(super) targets: Vec<Arc<Target>>,
    /// How many rows each target has.
    pub(super) counts: Vec<u64>,
}

impl Router {
    /// `batch` has the rows that the groups have accepted.
    pub(super) fn count_received(&mut self, batch: &Batch, Placement { rows, targets, counts }: Placement) {
        let step = self.step.clone();
        let measures = &step.carried.input;
        let tallies = if targets.len() == 1 {
            vec![(0, measures.tally(&batch.columns, &batch.live))]
        } else if measures.0.is_empty() && rows.len() == batch.live.count_set_bits() {
            counts.into_iter().map(Tally::of).enumerate().collect()
        } else {
            let mut by_target = BTreeMap::<usize, Vec<usize>>::new();
            for (row, target) in rows.into_iter().filter(|(row, _)| batch.live.value(*row)) {
                by_target.entry(target).or_default().push(row);
            }
            let tally = |rows: Vec<usize>| measures.tally(&batch.columns, &rows_of(batch.live.len(), rows.into_iter()));
            by_target.into_iter().map(|(target, rows)| (target, tally(rows))).collect()
        };
        for (target, tally) in tallies {
            let Target { pane, bucket, .. } = &*targets[target];
            self.holdings.receive(&step, (*pane, bucket.namespace.clone()), tally);
        }
    }

    /// Call it with each batch that the step emits.
    pub fn count_emitted(&mut self, columns: &[ArrayRef]) {
        self.holdings.note_emitted(&self.step, columns);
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
