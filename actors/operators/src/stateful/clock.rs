//! A step's view of the wall clock, which may jump in either direction.
//!
//! Unlike `RetentionClock`, this clock also knows how much time has really elapsed while the app runs. So it measures a
//! jump exactly, and need not lag after a quiet hour.

use bincode::{Decode, Encode};
use millrace_checkpoint::{Change, StateReader, StoreError, codec};
use millrace_formats::value::DAY_MICROS;

use super::window::HOUR_MICROS;

// The first byte of a key says what it holds.
const CLOCK: &[u8] = b"k";

/// A smaller correction of the clock is no jump.
pub(super) const TOLERANCE_MICROS: i64 = 60_000_000;
/// Between two runs, downtime and a jump look the same. A gap of up to this length is trusted, so that a daily job
/// works.
const LONGEST_GAP_MICROS: i64 = 36 * HOUR_MICROS;
/// A jump ahead is trusted once the clock has not jumped again for this long.
const PROBATION_MICROS: i64 = DAY_MICROS;

#[derive(Clone, Copy, Encode, Decode)]
pub(super) struct Clock {
    /// The last reading.
    seen: i64,
    /// A monotonic time. It advances with the clock, but ignores the jumps that happen while the app runs.
    pub(super) steady: i64,
    /// The size of the jumps ahead that are not trusted yet. `doubted_since` is the reading just after the last jump.
    doubted: i64,
    doubted_since: i64,
}

impl Clock {
    /// Reads the stored clock. If there is none, `seen` counts as the last reading.
    pub(super) fn read(step: &str, reader: &dyn StateReader, seen: i64) -> Result<Self, StoreError> {
        let start = Self { seen, steady: seen, doubted: 0, doubted_since: seen };
        reader.get(step, CLOCK)?.map_or(Ok(start), |value| codec::decode(&value))
    }

    pub(super) fn change(&self) -> Change {
        Change::Put { key: CLOCK.to_vec(), value: codec::encode(self) }
    }

    /// Takes the first reading of a run. Returns whether the clock has jumped.
    pub(super) fn start(&mut self, now: i64) -> bool {
        let gap = now - self.seen;
        self.advance(now, if gap > LONGEST_GAP_MICROS { 0 } else { gap.max(0) }, gap.max(0))
    }

    /// Takes another reading. `elapsed` is the time that has really passed. Returns whether the clock has jumped.
    pub(super) fn go_on(&mut self, now: i64, elapsed: i64) -> bool {
        self.advance(now, elapsed, elapsed)
    }

    fn advance(&mut self, now: i64, believed: i64, steady: i64) -> bool {
        let jump = now - self.seen - believed;
        self.seen = now;
        self.steady += steady;
        if now - self.doubted_since >= PROBATION_MICROS {
            self.doubted = 0;
        }
        let has_jumped = jump.abs() > TOLERANCE_MICROS;
        if has_jumped {
            self.doubted = (self.doubted + jump).max(0);
            self.doubted_since = now;
        }
        has_jumped
    }

    pub(super) fn is_doubted(&self) -> bool {
        self.doubted > TOLERANCE_MICROS
    }

    /// What the clock would read without the jumps that are not trusted yet.
    pub(super) fn believed(&self) -> i64 {
        self.seen - self.doubted
    }

    /// The latest reading that is sure to lie at least `span` in the past.
    pub(super) fn before(&self, span: i64) -> i64 {
        if self.seen - span >= self.doubted_since { self.seen - span } else { self.believed() - span }
    }
}
