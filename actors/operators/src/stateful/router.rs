//! Sorts a stateful step's rows into cells, and deals the cells out to the groups.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::{Change, StateStore, StoreError};
use millrace_lookup::{Keys, key_hash};

use super::shelf::Address;
use super::timeline::{BucketId, Timeline};
use super::{Bucket, Kind, StatefulStep};
use crate::expr::RowErrors;
use crate::grouping::SHARDS;
use crate::pass::Reason;
use crate::{Batch, Grouping, Pass, Refusal};

pub struct Router {
    step: Arc<StatefulStep>,
    timeline: Timeline,
}

/// A step's input, while its groups work on it.
pub struct Routed {
    batch: Batch,
    /// The rows of a replay that the step has seen before.
    spared: Option<BooleanBuffer>,
    /// Each group that has rows, and those rows.
    pub shares: Vec<(usize, Share)>,
}

/// One group's rows of a batch. The columns are shared, not copied.
#[derive(Clone)]
pub struct Share {
    pub(super) key: Vec<ArrayRef>,
    /// The argument of each aggregate function that has one.
    pub(super) arguments: Vec<Option<ArrayRef>>,
    /// In the order of the input, which is the quickest to read the columns in.
    pub(super) rows: Vec<usize>,
    /// Positions in `rows`, cell by cell, and within a cell in order.
    pub(super) by_cell: Vec<u32>,
    pub(super) runs: Vec<Run>,
}

/// The rows for one cell, as a part of [`Share::by_cell`].
#[derive(Clone)]
pub(super) struct Run {
    pub(super) address: Address,
    pub(super) positions: Range<usize>,
}

/// A bucket that this batch has rows for.
struct Met {
    scope: Arc<str>,
    span: Range<i64>,
    first: i64,
    last: i64,
}

impl Router {
    /// Also deletes what an earlier run wrote for buckets that it never committed.
    pub fn open(step: Arc<StatefulStep>, store: &dyn StateStore) -> Result<Self, StoreError> {
        let timeline = Timeline::read(&step.name, step.keyed.retention, store)?;
        store.write_ahead(&step.name, &timeline.leftovers())?;
        Ok(Self { step, timeline })
    }

    /// `None` where the pass has no rows for this step. `now` is the clock, in microseconds.
    pub fn route(&mut self, pass: &mut Pass, now: i64) -> Option<Routed> {
        let step = self.step.clone();
        let mut batch = pass.get(step.input)?;
        let spared = pass.spare(&step.name, &mut batch);
        let mut errors = RowErrors::new();
        let mut evaluate = |value: &crate::expr::Expression| value.evaluate(&batch.columns, &batch.live, &mut errors);
        let key: Vec<ArrayRef> = step.keyed.key.iter().map(&mut evaluate).collect();
        let time = evaluate(&step.keyed.time);
        let arguments: Vec<Option<ArrayRef>> = match &step.keyed.kind {
            Kind::Dedup(_) => Vec::new(),
            Kind::Aggregate(aggregate) => aggregate.arguments().map(|argument| argument.map(&mut evaluate)).collect(),
        };
        pass.refuse(&step.name, &mut batch, Refusal::of_errors(errors));

        let (rows, buckets, refusals) = self.place_in_time(pass, &batch, &time, now);
        pass.refuse(&step.name, &mut batch, refusals);
        let shard_columns: Vec<ArrayRef> = step.shard_by.iter().map(|entry| key[*entry].clone()).collect();
        let shard_keys = Keys::encode(&shard_columns, rows.iter().map(|(row, _)| *row));
        let cell_of = |((_, bucket), key): (&(usize, usize), &[u8])| bucket * SHARDS + shard_of(key);
        let cells: Vec<usize> = rows.iter().zip(shard_keys.iter()).map(cell_of).collect();

        let empty = Share { key, arguments, rows: Vec::new(), by_cell: Vec::new(), runs: Vec::new() };
        let shares = deal(&step.grouping, &empty, &buckets, &cells, rows.iter().map(|(row, _)| *row));
        Some(Routed { batch, spared, shares })
    }

    /// Each row that has a usable time, with its bucket's position in the second list.
    fn place_in_time(
        &mut self,
        pass: &Pass,
        batch: &Batch,
        time: &ArrayRef,
        now: i64,
    ) -> (Vec<(usize, usize)>, Vec<Bucket>, Vec<Refusal>) {
        let (keyed, times) = (&self.step.keyed, time.as_primitive::<TimestampMicrosecondType>());
        let (is_scoped, no_scope) = (matches!(self.step.grouping, Grouping::ByFileName { .. }), Arc::from(""));
        let (mut rows, mut refusals) = (Vec::with_capacity(batch.live.len()), Vec::new());
        let (mut met, mut positions) = (Vec::<Met>::new(), HashMap::<BucketId, usize>::new());
        // Records near a boundary alternate between two buckets.
        let mut recent = [0, 0];
        for row in batch.live.set_indices() {
            let (time, scope) = (times.value(row), if is_scoped { pass.scope(batch, row) } else { &no_scope });
            if times.is_null(row) {
                refusals.push(Refusal {
                    row,
                    reason: Reason::Malformed,
                    detail: format!("{} is empty", keyed.time.text()),
                });
                continue;
            }
            if self.timeline.is_too_old(scope, time) {
                let detail = "keys of its time have been forgotten, so it may be a duplicate".to_owned();
                refusals.push(Refusal { row, reason: Reason::TooOld, detail });
                continue;
            }
            let holds =
                |at: &usize| met.get(*at).is_some_and(|m| m.span.contains(&time) && Arc::ptr_eq(&m.scope, scope));
            let position = recent.into_iter().find(holds).unwrap_or_else(|| {
                let span = keyed.buckets.around(time);
                let position = *positions.entry((span.start, scope.clone())).or_insert_with(|| {
                    met.push(Met { scope: scope.clone(), span, first: time, last: time });
                    met.len() - 1
                });
                recent = [position, recent[0]];
                position
            });
            let bucket = &mut met[position];
            (bucket.first, bucket.last) = (bucket.first.min(time), bucket.last.max(time));
            self.timeline.witness(time, now);
            rows.push((row, position));
        }
        let buckets = met.into_iter().map(|met| self.timeline.touch(&met.scope, met.span, met.first, met.last));
        (rows, buckets.collect(), refusals)
    }

    /// Completes the step, given what its groups would not take.
    pub fn settle(&self, pass: &mut Pass, Routed { mut batch, spared, .. }: Routed, mut refusals: Vec<Refusal>) {
        refusals.sort_by_key(|refusal| refusal.row);
        pass.refuse(&self.step.name, &mut batch, refusals);
        match self.step.keyed.kind {
            Kind::Dedup(_) => {
                pass.note_taken(&self.step.name, &batch);
                spared.inspect(|spared| batch.live = &batch.live | spared);
                pass.put(self.step.output, batch);
            }
            Kind::Aggregate(_) => pass.accept(&self.step.name, &batch),
        }
    }

    /// The buckets that every group must now give up, and the router's own changes. `flush` closes all windows.
    pub fn end_unit(&mut self, now: i64, flush: bool) -> (Vec<Bucket>, Vec<Change>) {
        self.timeline.end_unit(now, flush)
    }

    pub fn has_open_windows(&self) -> bool {
        self.timeline.has_open_windows()
    }
}

#[inline]
pub(super) fn shard_of(key: &[u8]) -> usize {
    (key_hash(key) >> (u64::BITS - SHARDS.ilog2())) as usize
}

/// A counting sort of `rows` by their `cells`, with each cell going to its group.
fn deal(
    grouping: &Grouping,
    empty: &Share,
    buckets: &[Bucket],
    cells: &[usize],
    rows: impl Iterator<Item = usize>,
) -> Vec<(usize, Share)> {
    let mut counts = vec![0u32; buckets.len() * SHARDS];
    cells.iter().for_each(|cell| counts[*cell] += 1);
    let mut shares: Vec<(usize, Share)> = Vec::new();
    // For each cell, its share and the next free position there.
    let mut cursors = vec![(0u32, 0u32); counts.len()];
    for (cell, count) in counts.into_iter().enumerate().filter(|(_, count)| *count > 0) {
        let (bucket, shard) = (&buckets[cell / SHARDS], (cell % SHARDS) as u8);
        let group = grouping.group_of(&bucket.scope, shard);
        let position = shares.iter().position(|(known, _)| *known == group).unwrap_or_else(|| {
            shares.push((group, empty.clone()));
            shares.len() - 1
        });
        let share = &mut shares[position].1;
        let positions = share.by_cell.len()..share.by_cell.len() + count as usize;
        cursors[cell] = (position as u32, positions.start as u32);
        share.by_cell.resize(positions.end, 0);
        share.runs.push(Run { address: bucket.address(shard), positions });
    }
    shares.iter_mut().for_each(|(_, share)| share.rows.reserve(share.by_cell.len()));
    for (row, cell) in rows.zip(cells) {
        let (share, next) = &mut cursors[*cell];
        let share = &mut shares[*share as usize].1;
        share.by_cell[*next as usize] = share.rows.len() as u32;
        share.rows.push(row);
        *next += 1;
    }
    shares
}
