//! The offsets at which the brokers have stored some messages.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// For each partition, the start and the end of each run of offsets. Other producers' messages lie between the runs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Runs(Vec<(i32, Vec<(i64, i64)>)>);

impl Runs {
    pub(super) fn add(&mut self, partition: i32, offset: i64) {
        let at = self.find(partition).unwrap_or_else(|at| {
            self.0.insert(at, (partition, Vec::new()));
            at
        });
        match self.0[at].1.last_mut() {
            Some((_, end)) if *end == offset => *end += 1,
            _ => self.0[at].1.push((offset, offset + 1)),
        }
    }

    fn find(&self, partition: i32) -> Result<usize, usize> {
        self.0.binary_search_by_key(&partition, |(number, _)| *number)
    }

    pub(super) fn count(&self) -> usize {
        self.0.iter().map(|(_, runs)| runs.len()).sum()
    }

    pub(super) fn contains(&self, partition: i32, offset: i64) -> bool {
        let Ok(at) = self.find(partition) else { return false };
        let runs = &self.0[at].1;
        runs.get(runs.partition_point(|(_, end)| *end <= offset)).is_some_and(|(start, _)| *start <= offset)
    }

    /// From the first offset to the last one, in each partition.
    pub(super) fn spans(&self) -> BTreeMap<i32, Range<i64>> {
        self.0.iter().filter_map(|(number, runs)| Some((*number, runs.first()?.0..runs.last()?.1))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_messages_of_other_producers_are_left_out() {
        let mut runs = Runs::default();
        [(3, 7), (0, 1), (3, 8), (3, 11)].into_iter().for_each(|(partition, offset)| runs.add(partition, offset));
        assert_eq!(Vec::from_iter((0..20).filter(|offset| runs.contains(3, *offset))), [7, 8, 11]);
        assert!(!runs.contains(1, 1));
        assert_eq!((runs.count(), runs.spans()), (3, [(0, 1..2), (3, 7..12)].into()));
    }
}
