//! A step's rows of a batch, divided among the groups and sorted by cell.

use std::ops::{Deref, Range};
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use millrace_lookup::{key_hash, warm_slice};

use super::dedup::Fingerprint;
use super::timeline::Bucket;
use crate::Grouping;
use crate::grouping::SHARDS;
use crate::pass::HashedKeys;

/// A group prefetches a batch if it has at least this many of its rows, and one in so many.
const LEAST_WARMED_ROWS: usize = 512;
const WARMED_SHARE: usize = 12;
const MOST_WARMED_BYTES_PER_ROW: usize = 64;

/// What all groups share of one batch. Each list has an entry for every row of the batch.
#[derive(Clone)]
pub struct StepInput {
    pub(super) key: Vec<ArrayRef>,
    pub(super) identities: Identities,
    pub(super) arguments: Vec<ArrayRef>,
    /// In the step's time domain.
    pub(super) times: ScalarBuffer<i64>,
    pub(super) has_event_times: bool,
    pub(super) is_traced: bool,
    pub(super) closed_until: i64,
    /// The earliest due time that a key with a record may get. Earlier times are already due, and only wait for files.
    pub(super) floor: i64,
    /// The record that each row came from. `None` if row n is record n.
    pub(super) origins: Option<Arc<[u32]>>,
    /// Whether a `dedup` is to release the keys of these rows, and not to check them.
    pub(super) is_release: bool,
}

/// What a step's state knows a row's key by.
#[derive(Clone)]
pub(super) enum Identities {
    Keys(Arc<HashedKeys>),
    Fingerprints(Arc<Vec<Fingerprint>>),
}

/// One group's rows of a batch. A *position* is an index into `rows`.
pub struct GroupInput {
    pub(super) shared: Arc<StepInput>,
    pub(super) targets: Arc<[Target]>,
    /// Cell by cell, and within a cell in the order of the input.
    pub(super) rows: Vec<usize>,
    pub(super) runs: Vec<CellRun>,
}

/// Where the rows of one pane go.
pub(super) struct Target {
    pub(super) bucket: Bucket,
    /// A bucket of late or of recent records, which also gets the rows that `bucket` accepts.
    pub(super) copy: Option<Bucket>,
}

/// The rows for one cell.
pub(super) struct CellRun {
    target: usize,
    pub(super) shard: u8,
    pub(super) positions: Range<usize>,
}

/// One group's rows, before their buckets are known.
#[derive(Default)]
pub(super) struct Share {
    pub(super) rows: Vec<usize>,
    pub(super) runs: Vec<CellRun>,
}

/// The rows of a batch, by group and cell.
pub(super) struct Partition {
    /// One for each group, up to the last that has rows.
    pub(super) shares: Vec<Share>,
    /// For each target, a bit for each shard that has rows.
    pub(super) shards: Vec<u64>,
}

#[inline]
pub(super) fn shard_of_hash(hash: u64) -> usize {
    (hash >> (u64::BITS - SHARDS.ilog2())) as usize
}

#[inline]
pub(crate) fn shard_of(key: &[u8]) -> usize {
    shard_of_hash(key_hash(key))
}

impl StepInput {
    pub(super) fn event_time(&self, row: usize) -> Option<i64> {
        self.has_event_times.then(|| self.times[row])
    }

    pub(super) fn keys(&self) -> &HashedKeys {
        match &self.identities {
            Identities::Keys(keys) => keys,
            Identities::Fingerprints(_) => unreachable!("a `dedup` keeps no keys"),
        }
    }

    pub(super) fn fingerprints(&self) -> &[Fingerprint] {
        match &self.identities {
            Identities::Fingerprints(fingerprints) => fingerprints,
            Identities::Keys(_) => unreachable!("only a `dedup` has fingerprints"),
        }
    }
}

impl Deref for GroupInput {
    type Target = StepInput;

    fn deref(&self) -> &StepInput {
        &self.shared
    }
}

impl GroupInput {
    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    /// Prefetches the batch, if the group has enough of its rows. Another core has made it, perhaps long ago, and the
    /// group reads it by cell.
    pub(super) fn warm(&self) {
        if self.rows.len() < LEAST_WARMED_ROWS.max(self.times.len() / WARMED_SHARE) {
            return;
        }
        match &self.identities {
            Identities::Keys(keys) => keys.warm(),
            Identities::Fingerprints(fingerprints) => return warm_slice(fingerprints),
        }
        for argument in &self.arguments {
            // The texts of a lookup's column lie among those of all its rows.
            let is_of_batch = |buffer: &&Buffer| buffer.len() <= MOST_WARMED_BYTES_PER_ROW * argument.len();
            let data = argument.to_data();
            let buffers = data.buffers().iter().take(2).filter(is_of_batch);
            buffers.for_each(|buffer| warm_slice(buffer.as_slice()));
        }
    }

    pub(super) fn target(&self, run: &CellRun) -> &Target {
        &self.targets[run.target]
    }

    pub(super) fn rows_of(&self, run: &CellRun) -> &[usize] {
        &self.rows[run.positions.clone()]
    }

    /// The input of only these runs. There must be at least one.
    pub(super) fn part(&self, runs: Range<usize>) -> Self {
        let runs = &self.runs[runs];
        let [first, end] = [runs[0].positions.start, runs[runs.len() - 1].positions.end];
        let moved =
            |run: &CellRun| CellRun { positions: run.positions.start - first..run.positions.end - first, ..*run };
        Self {
            shared: self.shared.clone(),
            targets: self.targets.clone(),
            rows: self.rows[first..end].to_vec(),
            runs: runs.iter().map(moved).collect(),
        }
    }
}

impl Partition {
    /// Sorts the `live` rows by counting. `namespaces` has that of each target. `place` is called for each row in turn,
    /// and gives the row's target and shard.
    pub(super) fn of<'n>(
        grouping: &Grouping,
        namespaces: impl ExactSizeIterator<Item = &'n str>,
        live: &BooleanBuffer,
        mut place: impl FnMut(usize) -> (usize, usize),
    ) -> Self {
        // For each cell, first the number of its rows, and then the position of its next row.
        let mut cursors = vec![0u32; namespaces.len() * SHARDS];
        let mut cells = Vec::with_capacity(live.len());
        for (target, shard) in live.set_indices().map(&mut place) {
            cursors[target * SHARDS + shard] += 1;
            cells.push((target * SHARDS + shard) as u32);
        }
        let mut shards = vec![0; namespaces.len()];
        let mut shares = Vec::<Share>::new();
        let mut groups = vec![0u32; cursors.len()];
        for (target, namespace) in namespaces.enumerate() {
            for shard in 0..SHARDS {
                let cell = target * SHARDS + shard;
                if cursors[cell] == 0 {
                    continue;
                }
                let group = grouping.group_of(namespace, shard as u8);
                shares.resize_with(shares.len().max(group + 1), Share::default);
                let runs = &mut shares[group].runs;
                let start = runs.last().map_or(0, |run| run.positions.end);
                let count = std::mem::replace(&mut cursors[cell], start as u32) as usize;
                runs.push(CellRun { target, shard: shard as u8, positions: start..start + count });
                groups[cell] = group as u32;
                shards[target] |= 1 << shard;
            }
        }
        for share in &mut shares {
            share.rows = vec![0; share.runs.last().map_or(0, |run| run.positions.end)];
        }
        for (row, cell) in live.set_indices().zip(cells) {
            let cursor = &mut cursors[cell as usize];
            shares[groups[cell as usize] as usize].rows[*cursor as usize] = row;
            *cursor += 1;
        }
        Self { shares, shards }
    }
}
