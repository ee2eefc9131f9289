//! One group's rows of a batch, sorted into cells.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::ScalarBuffer;
use millrace_lookup::{Keys, key_hash};

use super::timeline::Bucket;
use crate::Grouping;
use crate::grouping::SHARDS;

/// The columns are shared with the batch, not copied.
#[derive(Clone)]
pub struct Share {
    pub(super) key: Vec<ArrayRef>,
    pub(super) arguments: Vec<ArrayRef>,
    /// For each row of the batch, on the step's axis.
    pub(super) times: ScalarBuffer<i64>,
    pub(super) has_event_times: bool,
    pub(super) closed_until: i64,
    /// No key that gets a record may fall due earlier. All that is earlier has fallen due, and waits for files.
    pub(super) floor: i64,
    /// For each row of the batch, the record that it has come from. Absent where each is a record of its own.
    pub(super) origins: Option<Arc<[u32]>>,
    /// In the order of the input, which is the quickest to read the columns in.
    pub(super) rows: Vec<usize>,
    /// Positions in `rows`, cell by cell, and within a cell in order.
    pub(super) by_cell: Vec<u32>,
    pub(super) runs: Vec<Run>,
}

/// Where the rows of one pane go.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) pane: i64,
    pub(super) bucket: Bucket,
    /// Gets those that the bucket takes too, for the pane's windows that have closed.
    pub(super) late: Option<Bucket>,
}

/// The rows for one cell, as a part of [`Share::by_cell`].
#[derive(Clone)]
pub(super) struct Run {
    pub(super) target: Arc<Target>,
    pub(super) shard: u8,
    pub(super) positions: Range<usize>,
}

#[inline]
pub(crate) fn shard_of(key: &[u8]) -> usize {
    (key_hash(key) >> (u64::BITS - SHARDS.ilog2())) as usize
}

impl Share {
    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn event_time(&self, row: usize) -> Option<i64> {
        self.has_event_times.then(|| self.times[row])
    }

    /// For each position in `rows`.
    pub(super) fn keys(&self) -> Keys {
        Keys::encode(&self.key, self.rows.iter().copied())
    }

    /// The run's positions in `rows`.
    pub(super) fn positions(&self, run: &Run) -> impl Iterator<Item = usize> + Clone {
        self.by_cell[run.positions.clone()].iter().map(|position| *position as usize)
    }

    /// A counting sort of `rows` by their `cells`, with each cell going to its group. This share is the empty one.
    pub(super) fn deal(
        &self,
        grouping: &Grouping,
        targets: &[Arc<Target>],
        cells: &[usize],
        rows: impl Iterator<Item = usize>,
    ) -> Vec<(usize, Self)> {
        let mut counts = vec![0u32; targets.len() * SHARDS];
        cells.iter().for_each(|cell| counts[*cell] += 1);
        let mut shares: Vec<(usize, Self)> = Vec::new();
        // For each cell, its share and the next free position there.
        let mut cursors = vec![(0u32, 0u32); counts.len()];
        for (cell, count) in counts.into_iter().enumerate().filter(|(_, count)| *count > 0) {
            let target = targets[cell / SHARDS].clone();
            let shard = (cell % SHARDS) as u8;
            let group = grouping.group_of(&target.bucket.scope, shard);
            let position = shares.iter().position(|(known, _)| *known == group).unwrap_or_else(|| {
                shares.push((group, self.clone()));
                shares.len() - 1
            });
            let share = &mut shares[position].1;
            let positions = share.by_cell.len()..share.by_cell.len() + count as usize;
            cursors[cell] = (position as u32, positions.start as u32);
            share.by_cell.resize(positions.end, 0);
            share.runs.push(Run { target, shard, positions });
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
}
