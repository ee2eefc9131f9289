//! Buffers the output of one group of a step, until it is merged with that of the other groups.
//!
//! A group writes sorted runs of items. An item is a rank, which it sorts by, and the content that its rows are made
//! of. What does not fit in memory spills to the store, under keys that no commit refers to.

mod merge;

use std::ops::Range;
use std::sync::Arc;
use std::vec::IntoIter;

use millrace_checkpoint::{Change, StateStore, StoreError, codec};
use millrace_lookup::{WARM_RUN, first_block, warm_slice};

use super::fold::records;
use super::storage::{Address, CHUNK_BYTES};

pub(super) use merge::{Item, Merge};

/// The bucket that group 0 spills to. No real bucket has a number this high.
const SCRATCH: u64 = 1 << 63;
/// The limits for how many bytes of unordered items are sorted at once. The group's budget picks a size in between.
const UNSORTED_BYTES: std::ops::RangeInclusive<usize> = if cfg!(test) { 200..=4 << 20 } else { 1 << 20..=16 << 20 };

const WARMED_ITEM_BYTES: usize = 128;

#[derive(Clone, Copy, Default)]
pub(super) struct Bounds {
    pub(super) start: i64,
    pub(super) end: i64,
    /// For a window, its [`RowKind`](super::closing::RowKind). For a stitch, its status.
    pub(super) flag: i64,
}

impl Bounds {
    /// Writes the header of an item whose run does not belong to a single window.
    pub(super) fn write(self, out: &mut Vec<u8>, namespace: &str, key: &[u8]) {
        records::write_ints(out, [self.start, self.end, self.flag]);
        records::write_bytes(out, namespace.as_bytes());
        records::write_bytes(out, key);
    }
}

/// A sorted run of items, in pieces. The pieces in memory come before those in the store.
pub(crate) struct SortedRun {
    /// The window and the namespace, if all items belong to one window.
    window: Option<(Bounds, Arc<str>)>,
    held: IntoIter<Vec<u8>>,
    address: Address,
    stored: Range<u64>,
}

/// The runs that one group emits in one unit.
pub(super) struct EmitBuffer {
    step: Arc<str>,
    store: Arc<dyn StateStore>,
    address: Address,
    runs: Vec<SortedRun>,
    /// The finished pieces of the current run that are in memory.
    pieces: Vec<Vec<u8>>,
    stored: Range<u64>,
    piece: Vec<u8>,
    /// How many more bytes may stay in memory.
    allowance: usize,
    unsorted: Vec<u8>,
    most_unsorted: usize,
    /// The change in the number of records that wait in stitches, since the unit began.
    pub(super) held: i64,
    /// For putting an item together.
    pub(super) scratch: [Vec<u8>; 2],
}

#[inline]
fn write(out: &mut Vec<u8>, slices: &[&[u8]]) {
    records::write_length(out, slices.iter().map(|slice| slice.len()).sum());
    slices.iter().filter(|slice| !slice.is_empty()).for_each(|slice| out.extend_from_slice(slice));
}

/// The first 16 bytes of a rank, which decide most comparisons.
#[inline]
pub(super) fn rank_start(rank: &[u8]) -> u128 {
    u128::from_be_bytes(first_block(rank))
}

impl EmitBuffer {
    pub(super) fn new(step: Arc<str>, store: Arc<dyn StateStore>, group: usize, budget: usize) -> Self {
        let address = Address { bucket: SCRATCH + group as u64, shard: 0 };

        let most_unsorted = (budget / 8).clamp(*UNSORTED_BYTES.start(), *UNSORTED_BYTES.end());
        Self {
            step,
            store,
            address,
            runs: Vec::new(),
            pieces: Vec::new(),
            stored: 0..0,
            piece: Vec::new(),
            allowance: 0,
            unsorted: Vec::new(),
            most_unsorted,
            held: 0,
            scratch: Default::default(),
        }
    }

    pub(super) fn allow(&mut self, bytes: usize) {
        self.allowance = bytes;
    }

    /// Appends an item to the current run. Items must come in order.
    #[inline]
    pub(super) fn push(&mut self, rank: &[&[u8]], item: &[&[u8]]) -> Result<(), StoreError> {
        write(&mut self.piece, rank);
        write(&mut self.piece, item);
        if self.piece.len() < CHUNK_BYTES { Ok(()) } else { self.end_piece() }
    }

    fn end_piece(&mut self) -> Result<(), StoreError> {
        let mut piece = std::mem::take(&mut self.piece);
        if let Some(rest) = self.allowance.checked_sub(piece.len()).filter(|_| self.stored.is_empty()) {
            piece.shrink_to_fit();
            self.pieces.push(piece);
            self.allowance = rest;
            return Ok(());
        }
        for bytes in piece.chunks(2 * CHUNK_BYTES) {
            let key = self.address.chunk_key(self.stored.end);
            self.store.write_ahead(&self.step, &[Change::Put { key, value: codec::encode(bytes) }])?;
            self.stored.end += 1;
        }
        Ok(())
    }

    pub(super) fn end_run(&mut self, window: Option<(Bounds, Arc<str>)>) -> Result<(), StoreError> {
        if !self.piece.is_empty() {
            self.end_piece()?;
        }
        if self.pieces.is_empty() && self.stored.is_empty() {
            return Ok(());
        }
        let held = std::mem::take(&mut self.pieces).into_iter();
        let end = self.stored.end;
        self.runs.push(SortedRun {
            window,
            held,
            address: self.address,
            stored: std::mem::replace(&mut self.stored, end..end),
        });
        Ok(())
    }

    /// Adds an item in any order. Its content must start with the header of [`Bounds::write`].
    pub(super) fn add(&mut self, rank: &[&[u8]], item: &[&[u8]]) -> Result<(), StoreError> {
        write(&mut self.unsorted, rank);
        write(&mut self.unsorted, item);
        if self.unsorted.len() < self.most_unsorted { Ok(()) } else { self.sort(0) }
    }

    fn sort(&mut self, allowance: usize) -> Result<(), StoreError> {
        let mut unsorted = std::mem::take(&mut self.unsorted);
        let mut items = Vec::new();
        let mut rest = &unsorted[..];
        while !rest.is_empty() {
            let rank = records::read_bytes(&mut rest)?;
            items.push((rank_start(rank), rank, records::read_bytes(&mut rest)?));
        }
        items.sort_unstable();
        self.allowance = allowance;
        for run in items.chunks(WARM_RUN) {
            run.iter().for_each(|(_, _, item)| warm_slice(&item[..item.len().min(WARMED_ITEM_BYTES)]));
            for (_, rank, item) in run {
                if self.piece.is_empty() {
                    self.piece.reserve(unsorted.len().min(CHUNK_BYTES + CHUNK_BYTES / 16));
                }
                self.push(&[rank], &[item])?;
            }
        }
        // The next unit is likely to need as much again.
        unsorted.shrink_to((2 * unsorted.len()).min(self.most_unsorted));
        unsorted.clear();
        self.unsorted = unsorted;
        self.end_run(None)
    }

    pub(super) fn take(&mut self) -> Result<Vec<SortedRun>, StoreError> {
        self.scratch = Default::default();
        if !self.unsorted.is_empty() {
            self.sort(self.unsorted.len())?;
        }
        Ok(std::mem::take(&mut self.runs))
    }
}
