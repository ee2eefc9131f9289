//! Cuts time, or a count, into numbered panes.

use std::fmt;
use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use millrace_formats::value::{DAY_MICROS, civil_to_micros, from_local, micros_to_civil, to_local};

pub(crate) const HOUR_MICROS: i64 = 3_600_000_000;
pub(super) const WEEK_MICROS: i64 = 7 * DAY_MICROS;
/// 2025-01-01. Short panes are aligned to the zone's offset on this day, so their boundaries never move.
const GRID_DAY_MICROS: i64 = 1_735_689_600_000_000;
/// 1970-01-05.
const FIRST_MONDAY_MICROS: i64 = 4 * DAY_MICROS;
const LAST_YEAR: i64 = 9999;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Micros,
    Weeks,
    Months,
    Records,
    Changes,
    Files,
    Punctuations,
}

#[derive(Clone, Copy)]
pub(crate) struct Length {
    pub(crate) amount: i64,
    pub(crate) unit: Unit,
}

/// This text is part of a step's shape, so it must not change.
impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = [("d", DAY_MICROS), ("h", HOUR_MICROS), ("m", 60_000_000), ("s", 1_000_000)];
        let (name, each) = match self.unit {
            Unit::Micros => times.into_iter().find(|(_, each)| self.amount % each == 0).unwrap_or(("ms", 1000)),
            Unit::Weeks => ("w", 1),
            Unit::Months => ("mo", 1),
            Unit::Records => (" records", 1),
            Unit::Changes => (" changes", 1),
            Unit::Files => (" files", 1),
            Unit::Punctuations => (" punctuations", 1),
        };
        write!(f, "{}{name}", self.amount / each)
    }
}

/// Panes of up to an hour are elapsed time, so an hour that repeats has panes of its own. Longer ones follow the wall
/// clock, so a day can have 23 or 25 hours.
#[derive(Clone)]
pub(crate) enum Grid {
    Even { length: i64, offset: i64 },
    WallClock { length: i64, first: i64, zone: TimeZone },
    Months { length: i64, zone: TimeZone },
}

impl Grid {
    pub(crate) fn new(Length { amount: length, unit }: Length, zone: &TimeZone) -> Self {
        let zone = zone.clone();
        match unit {
            Unit::Micros if length <= HOUR_MICROS => {
                Self::Even { length, offset: to_local(GRID_DAY_MICROS, &zone) - GRID_DAY_MICROS }
            }
            Unit::Micros => Self::WallClock { length, first: 0, zone },
            Unit::Weeks => Self::WallClock { length: length * WEEK_MICROS, first: FIRST_MONDAY_MICROS, zone },
            Unit::Months => Self::Months { length, zone },
            Unit::Records | Unit::Changes | Unit::Files | Unit::Punctuations => Self::Even { length, offset: 0 },
        }
    }

    pub(crate) fn of_micros(amount: i64) -> Self {
        Self::in_zone(amount, &TimeZone::UTC)
    }

    pub(crate) fn in_zone(micros: i64, zone: &TimeZone) -> Self {
        Self::new(Length { amount: micros, unit: Unit::Micros }, zone)
    }

    pub(crate) fn start(&self, pane: i64) -> i64 {
        match self {
            Self::Even { length, offset } => pane * length - offset,
            Self::WallClock { length, first, zone } => from_local(pane * length + first, zone),
            Self::Months { length, zone } => {
                let year = (pane * length).div_euclid(12);
                let month = (pane * length).rem_euclid(12) + 1;
                // The calendar ends with `LAST_YEAR`. Boundaries after that only have to be in order.
                let beyond = (year - LAST_YEAR).max(0);
                let day = Date::new((year - beyond) as i16, month as i8, 1).unwrap_or(Date::MIN);
                from_local(civil_to_micros(day.into()), zone) + beyond * 366 * DAY_MICROS
            }
        }
    }

    /// The pane that contains this time.
    pub(crate) fn pane(&self, time: i64) -> i64 {
        let mut pane = match self {
            Self::Even { length, offset } => return (time + offset).div_euclid(*length),
            Self::WallClock { length, first, zone } => (to_local(time, zone) - first).div_euclid(*length),
            Self::Months { length, zone } => {
                let local = micros_to_civil(to_local(time, zone));
                (i64::from(local.year()) * 12 + i64::from(local.month()) - 1).div_euclid(*length)
            }
        };
        while self.start(pane) > time {
            pane -= 1;
        }
        while self.start(pane + 1) <= time {
            pane += 1;
        }
        pane
    }

    pub(crate) fn span(&self, panes: Range<i64>) -> Range<i64> {
        self.start(panes.start)..self.start(panes.end)
    }
}
