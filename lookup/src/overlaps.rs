//! Finds the rows that would answer the same probe equally well: among those of a load, and against those before it.

use std::collections::BTreeMap;

use millrace_checkpoint::StoreError;

use crate::item::{Item, items};
use crate::{Matching, StoreDefinition, Validity, Version};

const BATCH_ITEMS: usize = 8192;

/// The time that a row claims for itself. Without an end, that is only the moment at which it starts.
fn claim(store: &StoreDefinition, item: &Item) -> [i64; 2] {
    let [from, to] = item.period;
    [from, if store.validity == Validity::From { from + 1 } else { to }]
}

/// For two rows whose spans overlap.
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

/// Sees the items of one store in order.
#[derive(Default)]
pub(crate) struct Sweep {
    /// The item before, and the furthest that any has reached.
    last: Vec<u8>,
    reach: Vec<u8>,
    /// The earlier items that may still clash, by their start in time. Those that reach the sweep are apart in time.
    open: BTreeMap<i64, Claim>,
    /// When to drop those that no longer do.
    prune_at: usize,
}

impl Sweep {
    /// The id of an earlier item that it clashes with.
    pub(crate) fn see(&mut self, store: &StoreDefinition, item: &Item) -> Option<u64> {
        let last = items(&self.last).next().filter(|last| match store.matching {
            Matching::Range => item.low <= &self.reach[..],
            _ => (last.low, last.high) == (item.low, item.high),
        });
        // Most items stand alone, so one is only opened when the next might clash with it.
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

/// Gathers new items, and looks them up in one table of the version before, a batch at a time.
pub(crate) struct Against<'a> {
    version: Option<&'a Version>,
    table: usize,
    waiting: Vec<u8>,
    count: usize,
}

impl<'a> Against<'a> {
    pub(crate) fn new(version: Option<&'a Version>, table: usize) -> Self {
        Self { version, table, waiting: Vec::new(), count: 0 }
    }

    /// Sooner or later `meet` gets the item with each stored one that it overlaps, also one that has been removed.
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
