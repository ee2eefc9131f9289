//! Buffers the output of one group of a step, until it is merged with that of the other groups.
//!
//! A group writes sorted runs of items. An item is a rank, which it sorts by, and the content that its rows are made
//! of. What does not fit in memory spills to the store, under keys that no commit refers to.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;
use std::vec::IntoIter;

use millrace_checkpoint::{Change, StateStore, StoreError, codec};
use millrace_lookup::first_block;

use super::fold::records;
use super::shelf::{Address, CHUNK_BYTES, Stored};

/// The bucket that group 0 spills to. No real bucket has a number this high.
const SCRATCH: u64 = 1 << 63;
/// The limits for how many bytes of unordered items are sorted at once. The group's budget picks a size in between.
const UNSORTED_BYTES: std::ops::RangeInclusive<usize> = if cfg!(test) { 200..=4 << 20 } else { 1 << 20..=16 << 20 };

#[derive(Clone, Copy, Default)]
pub(super) struct Bounds {
    pub(super) start: i64,
    pub(super) end: i64,
    /// For a window, 1 if it is late. For a stitch, its status.
    pub(super) mark: i64,
}

impl Bounds {
    /// Writes the header of an item whose run does not belong to a single window.
    pub(super) fn write(self, out: &mut Vec<u8>, scope: &str, key: &[u8]) {
        records::write_ints(out, [self.start, self.end, self.mark]);
        records::write_bytes(out, scope.as_bytes());
        records::write_bytes(out, key);
    }
}

/// A sorted run of items, in pieces. The pieces in memory come before those in the store.
pub(crate) struct Sorted {
    /// The window and the namespace, if all items belong to one window.
    window: Option<(Bounds, Arc<str>)>,
    held: IntoIter<Vec<u8>>,
    address: Address,
    stored: Range<u64>,
}

/// The runs that one group emits in one unit.
pub(super) struct Releases {
    step: Arc<str>,
    store: Arc<dyn StateStore>,
    address: Address,
    runs: Vec<Sorted>,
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
}

#[inline]
fn write(out: &mut Vec<u8>, slices: &[&[u8]]) {
    records::write_length(out, slices.iter().map(|slice| slice.len()).sum());
    slices.iter().for_each(|slice| out.extend_from_slice(slice));
}

/// The first 16 bytes of a rank, which decide most comparisons.
#[inline]
pub(super) fn rank_start(rank: &[u8]) -> u128 {
    u128::from_be_bytes(first_block(rank))
}

impl Releases {
    pub(super) fn new(step: Arc<str>, store: Arc<dyn StateStore>, group: usize, budget: usize) -> Self {
        let address = Address { bucket: SCRATCH + group as u64, shard: 0 };
        let (runs, pieces, stored, piece, unsorted) = Default::default();
        let most_unsorted = (budget / 8).clamp(*UNSORTED_BYTES.start(), *UNSORTED_BYTES.end());
        Self { step, store, address, runs, pieces, stored, piece, allowance: 0, unsorted, most_unsorted, held: 0 }
    }

    pub(super) fn allow(&mut self, bytes: usize) {
        self.allowance = bytes;
    }

    /// Appends an item to the current run. Items must come in order.
    #[inline]
    pub(super) fn push(&mut self, rank: &[&[u8]], part: &[&[u8]]) -> Result<(), StoreError> {
        write(&mut self.piece, rank);
        write(&mut self.piece, part);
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
        self.end_piece()?;
        let held = std::mem::take(&mut self.pieces).into_iter();
        let end = self.stored.end;
        self.runs.push(Sorted {
            window,
            held,
            address: self.address,
            stored: std::mem::replace(&mut self.stored, end..end),
        });
        Ok(())
    }

    /// Adds an item in any order. Its content must start with the header of [`Bounds::write`].
    pub(super) fn add(&mut self, rank: &[&[u8]], part: &[&[u8]]) -> Result<(), StoreError> {
        write(&mut self.unsorted, rank);
        write(&mut self.unsorted, part);
        if self.unsorted.len() < self.most_unsorted { Ok(()) } else { self.sort(0) }
    }

    fn sort(&mut self, allowance: usize) -> Result<(), StoreError> {
        let unsorted = std::mem::take(&mut self.unsorted);
        let mut parts = Vec::new();
        let mut rest = &unsorted[..];
        while !rest.is_empty() {
            let rank = records::read_bytes(&mut rest)?;
            parts.push((rank_start(rank), rank, records::read_bytes(&mut rest)?));
        }
        parts.sort_unstable();
        self.allowance = allowance;
        parts.into_iter().try_for_each(|(_, rank, part)| self.push(&[rank], &[part]))?;
        self.end_run(None)
    }

    pub(super) fn take(&mut self) -> Result<Vec<Sorted>, StoreError> {
        if !self.unsorted.is_empty() {
            self.sort(self.unsorted.len())?;
        }
        Ok(std::mem::take(&mut self.runs))
    }
}

/// A run, and its current item.
struct Head {
    run: Sorted,
    bytes: Vec<u8>,
    rank: Range<usize>,
    part: Range<usize>,
}

/// Ordered in reverse, so that the top of the heap has the first item.
struct Ranked(u128, Box<Head>);

impl Ranked {
    /// Moves to the next item. Returns whether there is one.
    #[inline]
    fn advance(&mut self, step: &str, store: &dyn StateStore) -> Result<bool, StoreError> {
        let Head { run, bytes, rank, part } = &mut *self.1;
        loop {
            let mut rest = &bytes[part.end..];
            let mut next = || {
                records::take_bytes(&mut rest)
                    .map(|found| found.len())
                    .map(|length| bytes.len() - rest.len() - length..bytes.len() - rest.len())
            };
            if let Some(found) = next().and_then(|rank| Some((rank, next()?))) {
                (*rank, *part) = found;
                self.0 = rank_start(&bytes[rank.clone()]);
                return Ok(true);
            }
            bytes.drain(..std::mem::take(part).end);
            if let Some(held) = run.held.next() {
                *bytes = held;
            } else if let Some(number) = run.stored.next() {
                bytes.extend_from_slice(codec::decode(&Stored { reader: store, step }.chunk(run.address, number)?)?);
                store.write_ahead(step, &[Change::Delete { key: run.address.chunk_key(number) }])?;
            } else {
                return Ok(false);
            }
        }
    }

    /// The full sort key. Two runs can have the same window and key only if their namespaces differ.
    fn whole(&self) -> (&[u8], Option<&str>, &[u8]) {
        let Head { run, bytes, rank, part } = &*self.1;
        (&bytes[rank.clone()], run.window.as_ref().map(|(_, scope)| &**scope), &bytes[part.clone()])
    }
}

impl Ord for Ranked {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.cmp(&self.0).then_with(|| other.whole().cmp(&self.whole()))
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ranked {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ranked {}

pub(super) struct Part<'a> {
    pub(super) bounds: Bounds,
    pub(super) scope: &'a str,
    pub(super) key: &'a [u8],
    pub(super) content: &'a [u8],
}

/// Merges the runs of all groups.
pub(super) struct Merge<'a> {
    step: &'a str,
    store: &'a dyn StateStore,
    /// The runs of the current window.
    heads: BinaryHeap<Ranked>,
    later: Peekable<IntoIter<Sorted>>,
}

fn start_of(run: &Sorted) -> Option<i64> {
    run.window.as_ref().map(|(bounds, _)| bounds.start)
}

impl<'a> Merge<'a> {
    pub(super) fn new(step: &'a str, store: &'a dyn StateStore, mut runs: Vec<Sorted>) -> Self {
        runs.sort_by_key(start_of);
        Self { step, store, heads: BinaryHeap::new(), later: runs.into_iter().peekable() }
    }

    /// Passes the next item to `take`. Returns whether there was one.
    #[inline]
    pub(super) fn with_next(&mut self, take: impl FnOnce(Part) -> Result<(), StoreError>) -> Result<bool, StoreError> {
        while self.heads.is_empty() {
            let Some(start) = self.later.peek().map(start_of) else { return Ok(false) };
            while let Some(run) = self.later.next_if(|run| start_of(run) == start) {
                let mut ranked = Ranked(0, Box::new(Head { run, bytes: Vec::new(), rank: 0..0, part: 0..0 }));
                if ranked.advance(self.step, self.store)? {
                    self.heads.push(ranked);
                }
            }
        }
        let Some(mut first) = self.heads.peek_mut() else { return Ok(false) };
        let (rank, _, mut content) = first.whole();
        take(match &first.1.run.window {
            Some((bounds, scope)) => Part { bounds: *bounds, scope, key: rank, content },
            None => {
                let [start, end, mark] = records::read_ints(&mut content)?;
                let scope = records::read_bytes(&mut content)?;
                let scope = str::from_utf8(scope).unwrap_or_default();
                let key = records::read_bytes(&mut content)?;
                Part { bounds: Bounds { start, end, mark }, scope, key, content }
            }
        })?;
        if !first.advance(self.step, self.store)? {
            PeekMut::pop(first);
        }
        Ok(true)
    }
}
