//! A set of numbers for each namespace, stored as inclusive ranges.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};

/// The first and the last number of each range. The ranges are sorted and disjoint.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct Stretches(BTreeMap<String, Vec<(i64, i64)>>);

impl Stretches {
    #[inline]
    pub(super) fn has(&self, scope: &str, number: i64) -> bool {
        !self.0.is_empty() && self.covers(scope, (number, number))
    }

    /// Whether a single range contains all of `from..=to`.
    pub(super) fn covers(&self, scope: &str, (from, to): (i64, i64)) -> bool {
        self.0.get(scope).is_some_and(|stretches| {
            let next = stretches.partition_point(|(_, last)| *last < to);
            stretches.get(next).is_some_and(|(first, _)| *first <= from)
        })
    }

    /// Adds `from..=to`. Ranges that are at most `joined_gap` apart are merged.
    pub(super) fn add(&mut self, scope: &str, (from, to): (i64, i64), joined_gap: i64) {
        let stretches = self.0.entry(scope.to_owned()).or_default();
        let met = stretches.partition_point(|(_, last)| *last < from - joined_gap)
            ..stretches.partition_point(|(first, _)| *first <= to + joined_gap);
        let joined = stretches[met.clone()].iter().fold((from, to), |all, its| (all.0.min(its.0), all.1.max(its.1)));
        stretches.splice(met, [joined]);
    }

    /// Drops the ranges that end at or before `number`.
    pub(super) fn drop_until(&mut self, number: i64) {
        self.0.retain(|_, stretches| {
            stretches.retain(|(_, last)| *last > number);
            !stretches.is_empty()
        });
    }
}
