//! One group's rows of a batch, sorted by cell.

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
pub struct GroupInput {
    pub(super) key: Vec<ArrayRef>,
    pub(super) arguments: Vec<ArrayRef>,
    /// For each row of the batch, its time in the step's time domain.
    pub(super) times: ScalarBuffer<i64>,
    pub(super) has_event_times: bool,
    pub(super) is_traced: bool,
    pub(super) closed_until: i64,
    /// The earliest due time that a key with a record may get. Earlier times are already due, and only wait for files.
    pub(super) floor: i64,
    /// For each row of the batch, the record that it came from. `None` if row n is record n.
    pub(super) origins: Option<Arc<[u32]>>,
    /// The group's rows, in input order, which is the fastest order for reading the columns.
    pub(super) rows: Vec<usize>,
    /// Positions in `rows`, cell by cell, and within a cell in order.
    pub(super) by_cell: Vec<u32>,
    pub(super) runs: Vec<CellRun>,
    /// Whether a `dedup` is to release the keys of these rows, and not to check them.
    pub(super) is_release: bool,
}

/// Where the rows of one pane go.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) pane: i64,
    pub(super) bucket: Bucket,
    /// A bucket of late or of recent records, which also gets the rows that `bucket` accepts.
    pub(super) copy: Option<Bucket>,
}

/// The rows for one cell, as a range of [`GroupInput::by_cell`].
#[derive(Clone)]
pub(super) struct CellRun {
    pub(super) target: Arc<Target>,
    pub(super) shard: u8,
    pub(super) positions: Range<usize>,
}

#[inline]
pub(crate) fn shard_of(key: &[u8]) -> usize {
    (key_hash(key) >> (u64::BITS - SHARDS.ilog2())) as usize
}

impl GroupInput {
    /// The template for the rows whose keys a `dedup` is to release.
    pub(super) fn of_release(key: Vec<ArrayRef>, times: ScalarBuffer<i64>) -> Self {
        Self {
            key,
            arguments: Vec::new(),
            times,
            has_event_times: true,
            is_traced: false,
            closed_until: i64::MIN,
            floor: i64::MIN,
            origins: None,
            rows: Vec::new(),
            by_cell: Vec::new(),
            runs: Vec::new(),
            is_release: true,
        }
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn event_time(&self, row: usize) -> Option<i64> {
        self.has_event_times.then(|| self.times[row])
    }

    /// The encoded key of each entry of `rows`.
    pub(super) fn keys(&self) -> Keys {
        Keys::encode(&self.key, self.rows.iter().copied())
    }

    /// The positions in `rows` of one cell's rows.
    pub(super) fn positions(&self, run: &CellRun) -> impl Iterator<Item = usize> + Clone {
        self.by_cell[run.positions.clone()].iter().map(|position| *position as usize)
    }

    /// Partitions `rows` among the groups, with a counting sort by `cells`. `self` is the template, and has no rows.
    pub(super) fn partition(
        &self,
        grouping: &Grouping,
        targets: &[Arc<Target>],
        cells: &[usize],
        rows: impl Iterator<Item = usize>,
    ) -> Vec<(usize, Self)> {
        let mut counts = vec![0u32; targets.len() * SHARDS];
        cells.iter().for_each(|cell| counts[*cell] += 1);
        let mut inputs: Vec<(usize, Self)> = Vec::new();
        // For each cell, its group's input and the next free position there.
        let mut cursors = vec![(0u32, 0u32); counts.len()];
        for (cell, count) in counts.into_iter().enumerate().filter(|(_, count)| *count > 0) {
            let target = targets[cell / SHARDS].clone();
            let shard = (cell % SHARDS) as u8;
            let group = grouping.group_of(&target.bucket.namespace, shard);
            let position = inputs.iter().position(|(known, _)| *known == group).unwrap_or_else(|| {
                inputs.push((group, self.clone()));
                inputs.len() - 1
            });
            let input = &mut inputs[position].1;
            let positions = input.by_cell.len()..input.by_cell.len() + count as usize;
            cursors[cell] = (position as u32, positions.start as u32);
            input.by_cell.resize(positions.end, 0);
            input.runs.push(CellRun { target, shard, positions });
        }
        inputs.iter_mut().for_each(|(_, input)| input.rows.reserve(input.by_cell.len()));
        for (row, cell) in rows.zip(cells) {
            let (input, next) = &mut cursors[*cell];
            let input = &mut inputs[*input as usize].1;
            input.by_cell[*next as usize] = input.rows.len() as u32;
            input.rows.push(row);
            *next += 1;
        }
        inputs
    }
}
