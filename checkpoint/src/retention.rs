//! The clock that decides when old data is deleted.
//!
//! A wall clock that jumps ahead would make everything look old at once. So this clock does not trust a gap of more
//! than an hour between two readings. It stays behind, and catches up at double speed while further readings confirm
//! the new time. After a real outage, data is therefore kept longer than configured, and never shorter.
//!
//! Stateful steps have a clock of their own, because a window must close on time after an outage.

use std::time::Duration;

use bincode::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// A longer gap between two readings may be a jump. All times in this file are in microseconds.
const LONGEST_BELIEVED_GAP: i64 = 3_600_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct RetentionClock {
    /// The last reading.
    wall: i64,
    /// The latest trusted time. It never goes back.
    confirmed: i64,
    /// Set once the wall clock has been set back: the first unit after that, and a time that all earlier units count as
    /// older than.
    set_back: Option<(u64, i64)>,
}

impl RetentionClock {
    pub fn starting_at(wall: i64) -> Self {
        Self { wall, confirmed: wall, set_back: None }
    }

    /// The clock after another reading of the wall clock, taken before the unit `next_unit`.
    pub fn at(self, wall: i64, next_unit: u64) -> Self {
        let gap = wall.saturating_sub(self.wall);
        let believed = if gap > LONGEST_BELIEVED_GAP { self.wall } else { wall };
        let confirmed = self.confirmed.saturating_add(gap.saturating_mul(2)).min(believed).max(self.confirmed);
        let set_back = if gap < -LONGEST_BELIEVED_GAP { Some((next_unit, wall.max(confirmed))) } else { self.set_back };
        Self { wall, confirmed, set_back }
    }

    /// The latest time that has certainly been reached.
    pub fn now(&self) -> i64 {
        self.confirmed.min(self.wall)
    }

    /// The latest time that may have been reached. Something that is dated with it cannot expire early.
    pub fn latest(&self) -> i64 {
        self.confirmed.max(self.wall)
    }

    /// How much time has certainly passed since `time`.
    pub fn since(&self, time: i64) -> Duration {
        Duration::from_micros(self.now().saturating_sub(time).try_into().unwrap_or(0))
    }

    /// Like [`Self::since`], for a unit, which may have committed while the wall clock was ahead.
    pub fn age(&self, unit: u64, committed_at: i64) -> Duration {
        let latest = self.set_back.filter(|(first, _)| unit < *first).map_or(i64::MAX, |(_, time)| time);
        self.since(committed_at.min(latest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: i64 = 60_000_000;
    const DAY: i64 = 1440 * MINUTE;

    fn after(readings: impl IntoIterator<Item = i64>) -> RetentionClock {
        (1..).zip(readings).fold(RetentionClock::starting_at(0), |clock, (unit, wall)| clock.at(wall, unit))
    }

    #[test]
    fn it_follows_a_steady_clock_and_is_one_run_behind_a_daily_job() {
        assert_eq!(after((1..=100).map(|minute| minute * MINUTE)).now(), 100 * MINUTE);
        assert_eq!(after((1..=100).map(|day| day * DAY)).now(), 99 * DAY);
    }

    #[test]
    fn a_jump_in_either_direction_makes_nothing_older() {
        let ahead = after([MINUTE, 100 * DAY, 100 * DAY + MINUTE]);
        assert_eq!(ahead.now(), 3 * MINUTE);
        assert_eq!(after([MINUTE, -100 * DAY, 2 * MINUTE, 3 * MINUTE]).now(), 3 * MINUTE);

        let back = ahead.at(4 * MINUTE, 4).at(14 * MINUTE, 5);
        assert_eq!(back.age(2, 100 * DAY), Duration::from_secs(600), "a unit from the future ages from the return on");
    }

    #[test]
    fn it_catches_up_after_an_outage() {
        assert_eq!(after((0..=1440).map(|minute| DAY + minute * MINUTE)).now(), 2 * DAY);
    }
}
