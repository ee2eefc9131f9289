//! Finds clashes: rows that would answer the same probe equally well. A new row can clash with another row of its load,
//! or with a stored row.

use std::collections::BTreeMap;

use millrace_checkpoint::StoreError;

use crate::item::{Item, items};
use crate::{Matching, StoreDefinition, Validity, Version};

const BATCH_ITEMS: usize = 8192;

/// The period in which no other row of the same key may be valid. For a row without an end, that is only the moment at
/// which it starts.
fn claim(store: &StoreDefinition, item: &Item) -> [i64; 2] {
    let [from, to] = item.period;
    [from, if store.validity == Validity::From { from + 1 } else { to }]
}

/// Whether two rows clash. Their spans must be known to overlap.
pub(crate) fn clash(store: &StoreDefinition, one: &Item, other: &Item) -> bool {
    let [from, to] = claim(store, one);
    let [other_from, other_to] = claim(store, other);
    (store.matching == Matching::Range || (one.low, one.high) == (other.low, other.high))
        && from < other_to
        && other_from < to
}

struct Claim {
    to: i64,
    high: Vec<u8>,
    id: u64,
}

/// Finds the clashes among the items of one store, in a single pass over them in sorted order.
#[derive(Default)]
pub(crate) struct Sweep {
    /// The previous item. `reach` is the highest end of any span so far.
    last: Vec<u8>,
    reach: Vec<u8>,
    /// The earlier items that may still clash, by start time. Those whose spans reach the current item have disjoint
    /// periods.
    open: BTreeMap<i64, Claim>,
    /// The size of `open` at which to drop the items that the sweep has passed.
    prune_at: usize,
}

impl Sweep {
    /// Takes the next item. Returns the id of an earlier item that it clashes with.
    pub(crate) fn push(&mut self, store: &StoreDefinition, item: &Item) -> Option<u64> {
        let last = items(&self.last).next().filter(|last| match store.matching {
            Matching::Range => item.low <= &self.reach[..],
            _ => (last.low, last.high) == (item.low, item.high),
        });
        // Most items overlap no other, so an item enters `open` only when the next one might clash with it.
        match last {
            Some(last) => {
                let [from, to] = claim(store, &last);
                if self.open.is_empty() {
                    self.open.insert(from, Claim { to, high: last.high.to_vec(), id: last.id });
                }
            }
            None => self.open.clear(),
        }
        let earlier = if self.open.is_empty() { None } else { self.add(claim(store, item), item) };
        if item.high > &self.reach[..] {
            item.high.clone_into(&mut self.reach);
        }
        self.last.clear();
        Item { values: &[], ..*item }.write(&mut self.last);
        earlier
    }

    fn add(&mut self, [from, to]: [i64; 2], item: &Item) -> Option<u64> {
        if self.open.len() > self.prune_at {
            self.open.retain(|_, claim| &claim.high[..] >= item.low);
            self.prune_at = 2 * self.open.len();
        }
        while let Some((start, claim)) = self.open.range(..to).next_back() {
            if &claim.high[..] < item.low {
                self.open.remove(&{ *start });
            } else if claim.to > from {
                return Some(claim.id);
            } else {
                break;
            }
        }
        self.open.insert(from, Claim { to, high: item.high.to_vec(), id: item.id });
        None
    }
}

/// Finds the stored items that new items overlap, in one table of the previous version. It looks them up in batches.
pub(crate) struct OverlapFinder<'a> {
    version: Option<&'a Version>,
    table: usize,
    waiting: Vec<u8>,
    count: usize,
}

impl<'a> OverlapFinder<'a> {
    pub(crate) fn new(version: Option<&'a Version>, table: usize) -> Self {
        Self { version, table, waiting: Vec::new(), count: 0 }
    }

    /// Queues an item. This call or a later one passes it to `meet` with each stored item that it overlaps, including
    /// removed ones.
    pub(crate) fn push(&mut self, item: &Item, meet: impl FnMut(&Item, &Item)) -> Result<(), StoreError> {
        if self.version.is_some() {
            Item { values: &[], ..*item }.write(&mut self.waiting);
            self.count += 1;
        }
        if self.count < BATCH_ITEMS { Ok(()) } else { self.flush(meet) }
    }

    pub(crate) fn flush(&mut self, mut meet: impl FnMut(&Item, &Item)) -> Result<(), StoreError> {
        let new = Vec::from_iter(items(&self.waiting));
        let spans = Vec::from_iter(new.iter().map(|item| [item.low, item.high]));
        for layer in self.version.iter().flat_map(|version| &version.layers) {
            layer.tables[self.table].overlapping(&spans, |at, stored| meet(&new[at], stored))?;
        }
        self.waiting.clear();
        self.count = 0;
        Ok(())
    }
}
