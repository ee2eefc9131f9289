//! The keys of a cell that fall due next.
//!
//! Most timers never fire, because their keys are renewed or deleted first. So only the earliest are kept in order,
//! and the table is searched for further ones when those are used up.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use millrace_lookup::{Entry, KeyTable};

use super::NEVER;

/// A search takes at least one in so many of the table's keys, so its cost for each is bounded.
const SEARCHED_PER_TAKEN: usize = 16;

#[derive(Default)]
pub(super) struct Timers {
    /// A timer is stale if its key is no longer due at that time.
    earliest: BinaryHeap<Reverse<(i64, Entry)>>,
    /// Every key that is due by this time has a timer.
    horizon: Option<i64>,
}

impl Timers {
    pub(super) fn memory(&self) -> usize {
        self.earliest.capacity() * size_of::<(i64, Entry)>()
    }

    #[inline]
    pub(super) fn set(&mut self, entry: Entry, due: i64) {
        if self.horizon.is_some_and(|horizon| due <= horizon) {
            self.earliest.push(Reverse((due, entry)));
        }
    }

    /// Passes each key that is due by `until` to `fire`, perhaps more than once. Returns when the next key is due.
    pub(super) fn take(
        &mut self,
        until: i64,
        table: &KeyTable,
        due: impl Fn(Entry) -> i64,
        mut fire: impl FnMut(Entry),
    ) -> i64 {
        while let Some(&Reverse((time, entry))) = self.earliest.peek() {
            match due(entry) == time {
                true if time > until => return time,
                true => fire(entry),
                false => {}
            }
            self.earliest.pop();
        }
        let fired_until = self.horizon.map(|horizon| horizon.min(until));
        let mut later = Vec::new();
        for (time, entry) in table.entries().map(|entry| (due(entry), entry)) {
            if time <= until && Some(time) > fired_until {
                fire(entry);
            } else if time > until && time != NEVER {
                later.push(Reverse((time, entry)));
            }
        }
        let taken = later.len().checked_sub(1).map(|last| last.min(table.count() / SEARCHED_PER_TAKEN));
        self.horizon = taken.map(|nth| later.select_nth_unstable_by_key(nth, |timer| timer.0).1.0.0);
        self.earliest = later.iter().copied().filter(|timer| Some(timer.0.0) <= self.horizon).collect();
        self.earliest.peek().map_or(NEVER, |timer| timer.0.0)
    }
}
