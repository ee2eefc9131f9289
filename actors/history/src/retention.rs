//! Which snapshots of an app the history keeps, besides its latest.

use std::time::Duration;

use millrace_checkpoint::RetentionClock;
use serde::{Deserialize, Serialize};

use crate::head::Snapshot;

/// In microseconds. It is an hour less than a day, so that a job which runs once a day gets a snapshot each time.
const SNAPSHOT_PERIOD: u64 = 23 * 3_600_000_000;

/// A snapshot of an app's database. Its JSON is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct KeptSnapshot {
    pub(crate) snapshot: Snapshot,
    /// The snapshot has all earlier units, and not this one.
    pub next_unit: u64,
    /// Microseconds since the epoch.
    pub taken_at: i64,
}

/// The daily snapshots, the oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Retention {
    pub(crate) snapshots: Vec<KeptSnapshot>,
    clock: Option<RetentionClock>,
}

impl Retention {
    /// Takes a reading of the wall clock.
    pub(crate) fn advance(&mut self, wall: i64) -> RetentionClock {
        *self.clock.insert(self.clock.unwrap_or(RetentionClock::starting_at(wall)).at(wall, 0))
    }

    /// Whether a snapshot that is taken at this time, and before this unit, would be kept.
    pub(crate) fn wants(&self, now: i64, next_unit: u64) -> bool {
        let is_due = |last: &KeptSnapshot| now.abs_diff(last.taken_at) >= SNAPSHOT_PERIOD && next_unit > last.next_unit;
        self.snapshots.last().is_none_or(is_due)
    }

    /// Keeps the snapshot if one is due. Then forgets each snapshot whose successor is older than `keep`, so that one
    /// from before that period remains.
    pub(crate) fn offer(&mut self, new: KeptSnapshot, keep: Duration) {
        if self.wants(new.taken_at, new.next_unit) {
            self.snapshots.push(new);
        }
        let Some(clock) = self.clock else { return };
        let is_needed = Vec::from_iter(self.snapshots.iter().skip(1).map(|next| clock.since(next.taken_at) <= keep));
        let mut is_needed = is_needed.into_iter();
        self.snapshots.retain(|_| is_needed.next().unwrap_or(true));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::head::Writer;

    const HOUR: i64 = 3_600_000_000;
    const KEEP: Duration = Duration::from_secs(72 * 3600);

    /// Commits a unit and offers a snapshot at each of these hours. Returns the units of the snapshots that are kept.
    fn kept_after(hours: impl IntoIterator<Item = i64>) -> Vec<u64> {
        let mut retention = Retention::default();
        for (next_unit, hour) in (0..).zip(hours) {
            let taken_at = retention.advance(hour * HOUR).latest();
            let snapshot = Snapshot { number: next_unit, weight: 0, writer: Writer::random(), bytes: 0 };
            retention.offer(KeptSnapshot { snapshot, next_unit, taken_at }, KEEP);
        }
        retention.snapshots.iter().map(|kept| kept.next_unit).collect()
    }

    #[test]
    fn one_snapshot_a_day_is_kept_and_the_oldest_is_from_before_the_period() {
        assert_eq!(kept_after(0..=50), [0, 23, 46]);
        assert_eq!(kept_after(0..=200), [115, 138, 161, 184]);
    }

    #[test]
    fn a_jump_of_the_clock_deletes_nothing() {
        assert_eq!(kept_after((0..=50).chain([10_000, 10_001])), [0, 23, 46, 51]);
        assert_eq!(kept_after((0..=50).chain([-10_000, 51, 52])), [0, 23, 46]);
    }
}
