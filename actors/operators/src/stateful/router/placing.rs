//! Finds the pane of each row, by its time and its namespace, and opens the buckets of those panes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;

use super::{Outlook, Router};
use crate::pass::Reason;
use crate::stateful::StatefulStep;
use crate::stateful::input::{GroupInput, Partition, Share, StepInput, Target};
use crate::stateful::timeline::BucketId;
use crate::stateful::timing::{LONG_AGO, Retention};
use crate::{Batch, Refusal};

/// A pane that a batch has rows for.
pub(super) struct TouchedPane {
    pub(super) id: BucketId,
    span: Range<i64>,
    first: i64,
    last: i64,
    pub(super) rows: u64,
}

/// Where the rows of a batch go.
pub(super) struct Placed {
    pub(super) panes: Vec<TouchedPane>,
    /// For each row that has a usable time, the position of its pane.
    pub(super) pane_of: Vec<u32>,
    /// The newest time that is not ahead of the clock.
    pub(super) newest: i64,
}

impl Placed {
    pub(super) fn namespaces(&self) -> impl ExactSizeIterator<Item = &str> {
        self.panes.iter().map(|pane| &*pane.id.1)
    }
}

impl StatefulStep {
    /// Also returns the rows that are too old.
    pub(super) fn place(&self, batch: &Batch, times: &[i64], outlook: &Outlook) -> (Placed, Vec<Refusal>) {
        let retention = &self.plan.timing.retention;
        let namespaces = self.namespace.map(|position| batch.columns[position].as_string_view());
        let mut pane_of = vec![0; batch.live.len()];
        let mut refusals = Vec::new();
        let mut newest = LONG_AGO;
        let mut panes = Vec::<TouchedPane>::new();
        let mut positions = HashMap::<(i64, &str), usize>::new();
        // Records near a boundary alternate between two panes.
        let mut recent = [0, 0];
        for row in batch.live.set_indices() {
            let time = times[row];
            let namespace = namespaces.map_or("", |namespaces| namespaces.value(row));
            if outlook.forgotten.has(namespace, time) {
                refusals.push(Refusal { row, reason: Reason::TooOld, detail: retention.why_too_old().to_owned() });
                continue;
            }
            let holds = |at: &usize| {
                panes.get(*at).is_some_and(|known| {
                    known.span.contains(&time) && (namespaces.is_none() || *known.id.1 == *namespace)
                })
            };
            let position = recent.into_iter().find(holds).unwrap_or_else(|| {
                let (pane, span) = retention.around(time);
                let position = *positions.entry((pane, namespace)).or_insert_with(|| {
                    panes.push(TouchedPane { id: (pane, namespace.into()), span, first: time, last: time, rows: 0 });
                    panes.len() - 1
                });
                recent = [position, recent[0]];
                position
            });
            let pane = &mut panes[position];
            pane.rows += 1;
            pane.first = pane.first.min(time);
            pane.last = pane.last.max(time);
            newest = if time <= outlook.now { newest.max(time) } else { newest };
            pane_of[row] = position as u32;
        }
        (Placed { panes, pane_of, newest }, refusals)
    }
}

impl Router {
    fn open_bucket(&mut self, pane: &TouchedPane, shards: u64, floor: i64) -> Target {
        let plan = &self.step.plan;
        let TouchedPane { mut first, mut last, .. } = *pane;
        if let Retention::Keys { gap } = plan.timing.retention {
            let first_due = first + plan.first_due(gap);
            self.gate.iter_mut().for_each(|gate| gate.note_due(first_due));
            first = floor.max(first_due);
            last = floor.max(last + gap);
        }
        let (bucket, copy) = self.timeline.touch(&plan.timing.retention, pane.id.clone(), first, last);
        if matches!(plan.timing.retention, Retention::Panes(_)) {
            self.timeline.note_shards(&pane.id, shards);
        }
        Target { bucket, copy }
    }

    /// Opens the buckets of the rows. Returns each group that has rows, and those rows.
    pub(super) fn assign(
        &mut self,
        input: StepInput,
        placed: &Placed,
        partition: Partition,
    ) -> Vec<(usize, GroupInput)> {
        let panes = placed.panes.iter().zip(partition.shards);
        let targets: Arc<[Target]> = panes.map(|(pane, shards)| self.open_bucket(pane, shards, input.floor)).collect();
        let shared = Arc::new(input);
        let shares = partition.shares.into_iter().enumerate().filter(|(_, share)| !share.rows.is_empty());
        let input = |Share { rows, runs }| GroupInput { shared: shared.clone(), targets: targets.clone(), rows, runs };
        shares.map(|(group, share)| (group, input(share))).collect()
    }
}
