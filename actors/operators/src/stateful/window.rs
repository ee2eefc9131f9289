//! Cuts time into tumbling windows.

use std::fmt;
use std::ops::Range;

use jiff::tz::TimeZone;
use millrace_formats::value::{from_local, to_local};

pub(super) const HOUR_MICROS: i64 = 3_600_000_000;
/// 2025-01-01. Short windows line up with the zone's offset on this day, and so stay on one grid for ever.
const GRID_DAY_MICROS: i64 = 1_735_689_600_000_000;

pub(super) struct Tumbling {
    micros: i64,
    zone: TimeZone,
}

impl Tumbling {
    pub(super) fn new(micros: i64, zone: &TimeZone) -> Self {
        Self { micros, zone: zone.clone() }
    }

    /// Windows of up to an hour are elapsed time, so an hour that repeats has windows of its own. Longer ones follow
    /// the wall clock, so a day can have 23 or 25 hours.
    pub(super) fn around(&self, time: i64) -> Range<i64> {
        if self.micros <= HOUR_MICROS {
            let offset = to_local(GRID_DAY_MICROS, &self.zone) - GRID_DAY_MICROS;
            let start = time - (time + offset).rem_euclid(self.micros);
            return start..start + self.micros;
        }
        let boundary = |number: i64| from_local(number * self.micros, &self.zone);
        let mut number = to_local(time, &self.zone).div_euclid(self.micros);
        while boundary(number) > time {
            number -= 1;
        }
        while boundary(number + 1) <= time {
            number += 1;
        }
        boundary(number)..boundary(number + 1)
    }
}

impl fmt::Display for Tumbling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("d", 24 * HOUR_MICROS), ("h", HOUR_MICROS), ("m", 60_000_000), ("s", 1_000_000)];
        let (unit, length) = units.into_iter().find(|(_, length)| self.micros % length == 0).unwrap_or(("ms", 1000));
        write!(f, "tumbling {}{unit}", self.micros / length)
    }
}
