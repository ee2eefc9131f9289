//! The cells that one group holds of one step, and their logs in the store.
//!
//! Each commit appends a cell's changes to its log. Once the log costs a few times what the cell holds, a snapshot
//! replaces it, so reading a cell back never takes longer as its history grows.

use std::collections::HashMap;
use std::sync::Arc;

use millrace_checkpoint::{Change, StateReader, StoreError};

use super::Bucket;
use super::timeline::{BucketId, cells_prefix};
use crate::grouping::SHARDS;

/// The most entries in one stored value.
pub(super) const CHUNK_ENTRIES: usize = 1 << 16;
/// What reading a chunk costs beyond its entries, counted in entries.
const CHUNK_COST: usize = 32;

pub(super) trait Cell {
    /// What all cells of a step have in common.
    type Layout;

    fn new(layout: &Self::Layout) -> Self;

    /// Applies a stored chunk, and returns how many entries it had.
    fn restore(&mut self, chunk: &[u8]) -> Result<usize, StoreError>;

    fn entries(&self) -> usize;

    /// How many entries have changed since the last call of `encode`.
    fn changed(&self) -> usize;

    /// The changed entries, or all of them, as chunks.
    fn encode(&mut self, is_snapshot: bool) -> Vec<Vec<u8>>;
}

struct Logged<C> {
    cell: C,
    chunks: u32,
    log_cost: usize,
    is_touched: bool,
}

type Shards<C> = [Option<Box<Logged<C>>>; SHARDS];

pub(super) struct Cells<C: Cell> {
    step: Arc<str>,
    reader: Arc<dyn StateReader>,
    layout: C::Layout,
    buckets: HashMap<BucketId, Shards<C>>,
    touched: Vec<(BucketId, u8)>,
}

fn chunk_key(prefix: &[u8], shard: u8, chunk: u32) -> Vec<u8> {
    [prefix, &[shard], &chunk.to_be_bytes()].concat()
}

fn load<C: Cell>(
    step: &str,
    reader: &dyn StateReader,
    layout: &C::Layout,
    bucket: &Bucket,
    shard: u8,
) -> Result<Logged<C>, StoreError> {
    let mut logged = Logged { cell: C::new(layout), chunks: 0, log_cost: 0, is_touched: false };
    if !bucket.is_stored {
        return Ok(logged);
    }
    for (key, chunk) in reader.read(step, &[cells_prefix(&bucket.id()), vec![shard]].concat())? {
        if key != logged.chunks.to_be_bytes() {
            return Err(StoreError::damaged(format!("a part of the state of `{step}` is missing")));
        }
        logged.log_cost += logged.cell.restore(&chunk)? + CHUNK_COST;
        logged.chunks += 1;
    }
    Ok(logged)
}

/// A cell as last committed.
pub(super) fn read<C: Cell>(
    step: &str,
    reader: &dyn StateReader,
    layout: &C::Layout,
    bucket: &Bucket,
    shard: u8,
) -> Result<C, StoreError> {
    load(step, reader, layout, bucket, shard).map(|logged| logged.cell)
}

impl<C: Cell> Cells<C> {
    pub(super) fn new(step: Arc<str>, reader: Arc<dyn StateReader>, layout: C::Layout) -> Self {
        Self { step, reader, layout, buckets: HashMap::new(), touched: Vec::new() }
    }

    pub(super) fn get(&mut self, bucket: &Bucket, shard: u8) -> Result<&mut C, StoreError> {
        let shards = self.buckets.entry(bucket.id()).or_insert_with(|| [const { None }; SHARDS]);
        let logged = match &mut shards[usize::from(shard)] {
            Some(logged) => logged,
            absent => absent.insert(Box::new(load(&self.step, &*self.reader, &self.layout, bucket, shard)?)),
        };
        if !std::mem::replace(&mut logged.is_touched, true) {
            self.touched.push((bucket.id(), shard));
        }
        Ok(&mut logged.cell)
    }

    /// The router deletes a bucket from the store; this drops it from memory.
    pub(super) fn forget(&mut self, bucket: &Bucket) {
        self.buckets.remove(&bucket.id());
    }

    /// Like `forget`, but hands over this group's cells of the bucket.
    pub(super) fn take(&mut self, bucket: &Bucket, is_mine: impl Fn(u8) -> bool) -> Result<Vec<C>, StoreError> {
        let shards = self.buckets.remove(&bucket.id()).unwrap_or([const { None }; SHARDS]);
        let mut cells = Vec::new();
        for (shard, held) in (0..).zip(shards).filter(|(shard, _)| is_mine(*shard)) {
            let logged =
                held.map_or_else(|| load(&self.step, &*self.reader, &self.layout, bucket, shard), |held| Ok(*held))?;
            cells.extend(Some(logged.cell).filter(|cell| cell.entries() > 0));
        }
        Ok(cells)
    }

    /// What to commit so that the store holds the cells as they are now.
    pub(super) fn changes(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        for (id, shard) in self.touched.drain(..) {
            let Some(logged) = self.buckets.get_mut(&id).and_then(|shards| shards[usize::from(shard)].as_mut()) else {
                continue;
            };
            logged.is_touched = false;
            if logged.cell.changed() > 0 {
                logged.log(&cells_prefix(&id), shard, &mut changes);
            }
        }
        changes
    }
}

impl<C: Cell> Logged<C> {
    fn log(&mut self, prefix: &[u8], shard: u8, changes: &mut Vec<Change>) {
        let snapshot_cost = self.cell.entries() + CHUNK_COST;
        // From 3 to 5 times, by shard, so that the shards' snapshots fall into different commits.
        let most = (snapshot_cost + 4 * CHUNK_COST) * (3 * SHARDS + 2 * usize::from(shard)) / SHARDS;
        self.log_cost += self.cell.changed() + CHUNK_COST;
        let (is_snapshot, old_chunks) = (self.log_cost > most, self.chunks);
        if is_snapshot {
            (self.chunks, self.log_cost) = (0, snapshot_cost);
        }
        for value in self.cell.encode(is_snapshot) {
            changes.push(Change::Put { key: chunk_key(prefix, shard, self.chunks), value });
            self.chunks += 1;
        }
        changes.extend((self.chunks..old_chunks).map(|chunk| Change::Delete { key: chunk_key(prefix, shard, chunk) }));
    }
}
