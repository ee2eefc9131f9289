//! Merges the sorted runs of all groups into one order, which does not depend on the number of groups.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::iter::Peekable;
use std::ops::Range;
use std::vec::IntoIter;

use millrace_checkpoint::{Change, StateStore, StoreError, codec};

use super::{Bounds, SortedRun, rank_start};
use crate::stateful::fold::records;
use crate::stateful::storage::CellReader;

/// A run, and its current item.
struct Head {
    run: SortedRun,
    bytes: Vec<u8>,
    rank: Range<usize>,
    item: Range<usize>,
}

/// Ordered in reverse, so that the top of the heap has the first item.
struct Ranked(u128, Box<Head>);

impl Ranked {
    /// Moves to the next item. Returns whether there is one.
    #[inline]
    fn advance(&mut self, step: &str, store: &dyn StateStore) -> Result<bool, StoreError> {
        let Head { run, bytes, rank, item } = &mut *self.1;
        loop {
            let mut rest = &bytes[item.end..];
            let mut next = || {
                records::take_bytes(&mut rest)
                    .map(|found| found.len())
                    .map(|length| bytes.len() - rest.len() - length..bytes.len() - rest.len())
            };
            if let Some((next_rank, next_item)) = next().and_then(|rank| Some((rank, next()?))) {
                *rank = next_rank;
                *item = next_item;
                self.0 = rank_start(&bytes[rank.clone()]);
                return Ok(true);
            }
            bytes.drain(..std::mem::take(item).end);
            if let Some(held) = run.held.next() {
                *bytes = held;
            } else if let Some(number) = run.stored.next() {
                bytes
                    .extend_from_slice(codec::decode(&CellReader { reader: store, step }.chunk(run.address, number)?)?);
                store.write_ahead(step, &[Change::Delete { key: run.address.chunk_key(number) }])?;
            } else {
                return Ok(false);
            }
        }
    }

    /// The full sort key. Two runs can have the same window and key only if their namespaces differ.
    fn whole(&self) -> (&[u8], Option<&str>, &[u8]) {
        let Head { run, bytes, rank, item } = &*self.1;
        (&bytes[rank.clone()], run.window.as_ref().map(|(_, namespace)| &**namespace), &bytes[item.clone()])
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

/// One item of a run, with its window and key.
pub(in crate::stateful) struct Item<'a> {
    pub(in crate::stateful) bounds: Bounds,
    pub(in crate::stateful) namespace: &'a str,
    pub(in crate::stateful) key: &'a [u8],
    pub(in crate::stateful) content: &'a [u8],
}

/// Merges the runs of all groups.
pub(in crate::stateful) struct Merge<'a> {
    step: &'a str,
    store: &'a dyn StateStore,
    /// The runs of the current window.
    heads: BinaryHeap<Ranked>,
    later: Peekable<IntoIter<SortedRun>>,
}

fn start_of(run: &SortedRun) -> Option<i64> {
    run.window.as_ref().map(|(bounds, _)| bounds.start)
}

impl<'a> Merge<'a> {
    pub(in crate::stateful) fn new(step: &'a str, store: &'a dyn StateStore, mut runs: Vec<SortedRun>) -> Self {
        runs.sort_by_key(start_of);
        Self { step, store, heads: BinaryHeap::new(), later: runs.into_iter().peekable() }
    }

    /// Passes the next item to `take`. Returns whether there was one.
    #[inline]
    pub(in crate::stateful) fn with_next(
        &mut self,
        take: impl FnOnce(Item) -> Result<(), StoreError>,
    ) -> Result<bool, StoreError> {
        while self.heads.is_empty() {
            let Some(start) = self.later.peek().map(start_of) else { return Ok(false) };
            while let Some(run) = self.later.next_if(|run| start_of(run) == start) {
                let mut ranked = Ranked(0, Box::new(Head { run, bytes: Vec::new(), rank: 0..0, item: 0..0 }));
                if ranked.advance(self.step, self.store)? {
                    self.heads.push(ranked);
                }
            }
        }
        let Some(mut first) = self.heads.peek_mut() else { return Ok(false) };
        let (rank, _, mut content) = first.whole();
        take(match &first.1.run.window {
            Some((bounds, namespace)) => Item { bounds: *bounds, namespace, key: rank, content },
            None => {
                let [start, end, flag] = records::read_ints(&mut content)?;
                let namespace = records::read_bytes(&mut content)?;
                let namespace = str::from_utf8(namespace).unwrap_or_default();
                let key = records::read_bytes(&mut content)?;
                Item { bounds: Bounds { start, end, flag }, namespace, key, content }
            }
        })?;
        if !first.advance(self.step, self.store)? {
            PeekMut::pop(first);
        }
        Ok(true)
    }
}
