//! Finds the bucket of each row, by its time and its namespace.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_buffer::ScalarBuffer;

use super::Router;
use crate::pass::Reason;
use crate::stateful::input::Target;
use crate::stateful::timing::{LONG_AGO, Retention};
use crate::{Batch, Refusal};

/// A bucket that this batch has rows for.
struct TouchedBucket<'a> {
    namespace: &'a str,
    pane: i64,
    span: Range<i64>,
    first: i64,
    last: i64,
    rows: u64,
}

/// The rows that have a usable time, each with the position of its target.
pub(super) struct Placed {
    pub(super) rows: Vec<(usize, usize)>,
    pub(super) targets: Vec<Arc<Target>>,
    /// How many rows each target has.
    pub(super) counts: Vec<u64>,
    pub(super) refusals: Vec<Refusal>,
    /// The newest time that is not ahead of the clock.
    pub(super) newest: i64,
}

impl Router {
    pub(super) fn place(&mut self, batch: &Batch, times: &ScalarBuffer<i64>, floor: i64, now: i64) -> Placed {
        let retention = &self.step.plan.timing.retention;
        let namespaces = self.step.namespace.map(|position| batch.columns[position].as_string_view());
        let mut rows = Vec::with_capacity(batch.live.len());
        let mut refusals = Vec::new();
        let mut newest = LONG_AGO;
        let mut touched = Vec::<TouchedBucket>::new();
        let mut positions = HashMap::<(i64, &str), usize>::new();
        // Records near a boundary alternate between two buckets.
        let mut recent = [0, 0];
        for row in batch.live.set_indices() {
            let time = times[row];
            let namespace = namespaces.map_or("", |namespaces| namespaces.value(row));
            if self.timeline.is_too_old(namespace, time) {
                refusals.push(Refusal { row, reason: Reason::TooOld, detail: retention.why_too_old().to_owned() });
                continue;
            }
            let holds = |at: &usize| {
                touched.get(*at).is_some_and(|known| {
                    known.span.contains(&time) && (namespaces.is_none() || known.namespace == namespace)
                })
            };
            let position = recent.into_iter().find(holds).unwrap_or_else(|| {
                let (pane, span) = retention.around(time);
                let position = *positions.entry((pane, namespace)).or_insert_with(|| {
                    touched.push(TouchedBucket { namespace, pane, span, first: time, last: time, rows: 0 });
                    touched.len() - 1
                });
                recent = [position, recent[0]];
                position
            });
            let bucket = &mut touched[position];
            bucket.rows += 1;
            bucket.first = bucket.first.min(time);
            bucket.last = bucket.last.max(time);
            newest = if time <= now { newest.max(time) } else { newest };
            rows.push((row, position));
        }
        let counts = touched.iter().map(|bucket| bucket.rows).collect();
        let target = |TouchedBucket { namespace, pane, mut first, mut last, .. }| {
            if let Retention::Keys { gap } = retention {
                let first_due = first + self.step.plan.first_due(*gap);
                self.gate.iter_mut().for_each(|gate| gate.note_due(first_due));
                first = floor.max(first_due);
                last = floor.max(last + gap);
            }
            let (bucket, copy) = self.timeline.touch(retention, (pane, namespace.into()), first, last);
            Arc::new(Target { pane, bucket, copy })
        };
        Placed { rows, targets: touched.into_iter().map(target).collect(), counts, refusals, newest }
    }
}
