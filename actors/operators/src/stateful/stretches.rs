//! A set of numbers for each scope, as stretches.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};

/// The first and the last number of each, sorted and apart.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct Stretches(BTreeMap<String, Vec<(i64, i64)>>);

impl Stretches {
    #[inline]
    pub(super) fn has(&self, scope: &str, number: i64) -> bool {
        !self.0.is_empty()
            && self.0.get(scope).is_some_and(|stretches| {
                let next = stretches.partition_point(|(_, last)| *last < number);
                stretches.get(next).is_some_and(|(first, _)| *first <= number)
            })
    }

    /// Stretches that are no more than `joined_gap` apart become one.
    pub(super) fn add(&mut self, scope: &str, stretch: (i64, i64), joined_gap: i64) {
        let stretches = self.0.entry(scope.to_owned()).or_default();
        stretches.insert(stretches.partition_point(|earlier| *earlier < stretch), stretch);
        stretches.dedup_by(|next, kept| {
            let joins = next.0 - kept.1 <= joined_gap;
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
    }

    /// Drops the stretches that end with this number or before.
    pub(super) fn drop_until(&mut self, number: i64) {
        self.0.retain(|_, stretches| {
            stretches.retain(|(_, last)| *last > number);
            !stretches.is_empty()
        });
    }
}
