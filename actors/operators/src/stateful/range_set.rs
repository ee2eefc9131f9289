//! A set of numbers for each namespace, stored as inclusive ranges.

use std::collections::BTreeMap;
use std::sync::Arc;

use bincode::{Decode, Encode};

/// The first and the last number of each range. The ranges are sorted and disjoint. A clone is cheap.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct RangeSet(Arc<BTreeMap<String, Vec<(i64, i64)>>>);

impl RangeSet {
    #[inline]
    pub(super) fn has(&self, namespace: &str, number: i64) -> bool {
        !self.0.is_empty() && self.covers(namespace, number, number)
    }

    /// Whether a single range contains all of `from..=to`.
    pub(super) fn covers(&self, namespace: &str, from: i64, to: i64) -> bool {
        self.0.get(namespace).is_some_and(|ranges| {
            let next = ranges.partition_point(|(_, last)| *last < to);
            ranges.get(next).is_some_and(|(first, _)| *first <= from)
        })
    }

    pub(super) fn overlaps(&self, namespace: &str, from: i64, to: i64) -> bool {
        // A range overlaps if it begins by `to` and ends at `from` or later.
        self.covers(namespace, to, from)
    }

    /// Adds `from..=to`. Ranges that are at most `joined_gap` apart are merged.
    pub(super) fn add(&mut self, namespace: &str, from: i64, to: i64, joined_gap: i64) {
        let ranges = Arc::make_mut(&mut self.0).entry(namespace.to_owned()).or_default();
        let met = ranges.partition_point(|(_, last)| *last < from - joined_gap)
            ..ranges.partition_point(|(first, _)| *first <= to + joined_gap);
        let joined = ranges[met.clone()].iter().fold((from, to), |all, its| (all.0.min(its.0), all.1.max(its.1)));
        ranges.splice(met, [joined]);
    }

    /// Drops the ranges that end at or before `number`.
    pub(super) fn drop_until(&mut self, number: i64) {
        Arc::make_mut(&mut self.0).retain(|_, ranges| {
            ranges.retain(|(_, last)| *last > number);
            !ranges.is_empty()
        });
    }
}
