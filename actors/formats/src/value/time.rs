//! Parses dates and timestamps, and converts between instants and local times.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::AmbiguousOffset::{Fold, Gap, Unambiguous};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::{LocalTime, ValueError};

pub const DAY_MICROS: i64 = 86_400_000_000;
const EPOCH: Date = Date::constant(1970, 1, 1);
/// 0001-01-01T00:00:00Z and 9999-12-31T23:59:59.999999Z: what RFC 3339 can write.
const FIRST_MICROS: i64 = -719_162 * DAY_MICROS;
const LAST_MICROS: i64 = 2_932_897 * DAY_MICROS - 1;

pub fn micros_in_range(micros: i64) -> Option<i64> {
    (FIRST_MICROS..=LAST_MICROS).contains(&micros).then_some(micros)
}

pub fn clamp_micros(micros: i64) -> i64 {
    micros.clamp(FIRST_MICROS, LAST_MICROS)
}

/// jiff's range ends a day before the end of the year 9999. Later instants become the last one that it supports.
pub fn instant(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(if micros < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

pub(super) fn micros_of(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * 1_000_000
}

/// Counts a local time in microseconds since 1970, as if it were UTC.
pub fn civil_to_micros(time: DateTime) -> i64 {
    time.duration_since(EPOCH.to_datetime(Time::midnight())).as_micros() as i64
}

pub fn micros_to_civil(local: i64) -> DateTime {
    EPOCH.to_datetime(Time::midnight()).saturating_add(SignedDuration::from_micros(local))
}

/// The local time at an instant, counted as by [`civil_to_micros`].
pub fn to_local(micros: i64, zone: &TimeZone) -> i64 {
    micros + micros_of(zone.to_offset(instant(micros)))
}

/// The instant of a local time. If the time is repeated or skipped, the offset from before the change of the clocks
/// applies.
pub fn from_local(local: i64, zone: &TimeZone) -> i64 {
    match zone.to_ambiguous_timestamp(micros_to_civil(local)).offset() {
        Unambiguous { offset } | Gap { before: offset, .. } | Fold { before: offset, .. } => local - micros_of(offset),
    }
}

pub(super) fn date_to_days(date: Date) -> i32 {
    (date.duration_since(EPOCH).as_hours() / 24) as i32
}

pub(super) fn days_to_date(days: i32) -> Date {
    EPOCH.saturating_add(SignedDuration::from_hours(24 * i64::from(days)))
}

fn pieces(text: &[u8]) -> Option<Pieces<'_>> {
    // The dash is required. Otherwise ISO 8601's basic form would accept a plain number such as 20260301 as a date.
    Pieces::parse(text).ok().filter(|pieces| text.get(4) == Some(&b'-') && pieces.time_zone_annotation().is_none())
}

pub(super) fn parse_date(text: &[u8]) -> Result<i32, ValueError> {
    let pieces = pieces(text).ok_or(ValueError::NotADate)?;
    // Spreadsheets and databases write a date as its midnight.
    if pieces.time().is_some_and(|time| time != Time::midnight()) || pieces.date().year() < 1 {
        return Err(ValueError::NotADate);
    }
    Ok(date_to_days(pieces.date()))
}

/// Caches the last day that it has parsed, because the records of a file are close in time.
pub(super) struct TimestampParser<'a> {
    local: &'a LocalTime,
    day: Option<Day>,
}

struct Day {
    text: [u8; 10],
    utc_midnight: i64,
    /// `None` if the zone's offset changes on or near this day.
    local_midnight: Option<i64>,
}

impl<'a> TimestampParser<'a> {
    pub(super) fn new(local: &'a LocalTime) -> Self {
        Self { local, day: None }
    }

    #[inline]
    pub(super) fn parse(&mut self, text: &[u8]) -> Result<i64, ValueError> {
        self.parse_usual(text).map_or_else(|| parse_timestamp(text, self.local), Ok)
    }

    /// The fast path, for a time in whole seconds with or without an offset. `None` leaves the text to the slow path.
    #[inline]
    fn parse_usual(&mut self, text: &[u8]) -> Option<i64> {
        let (date, time) = text.split_first_chunk::<10>()?;
        let [b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2, suffix @ ..] = time else { return None };
        let two = |tens: &u8, ones: &u8, limit: i64| {
            let tens = i64::from(tens.wrapping_sub(b'0'));
            let ones = i64::from(ones.wrapping_sub(b'0'));
            Some(10 * tens + ones).filter(|value| ones < 10 && *value < limit)
        };
        let seconds = two(h1, h2, 24)? * 3600 + two(m1, m2, 60)? * 60 + two(s1, s2, 60)?;
        if self.day.as_ref().is_none_or(|day| day.text != *date) {
            self.day = self.read_day(date);
        }
        let midnight = match suffix {
            [] => self.day.as_ref()?.local_midnight?,
            [b'Z'] => self.day.as_ref()?.utc_midnight,
            [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => {
                let offset = (two(h1, h2, 24)? * 60 + two(m1, m2, 60)?) * 60_000_000;
                self.day.as_ref()?.utc_midnight - if *sign == b'+' { offset } else { -offset }
            }
            _ => return None,
        };
        micros_in_range(midnight + seconds * 1_000_000)
    }

    #[cold]
    fn read_day(&self, text: &[u8; 10]) -> Option<Day> {
        let days = parse_date(text).ok()?;
        let utc_midnight = i64::from(days) * DAY_MICROS;
        let before = instant(utc_midnight - DAY_MICROS);
        let after = instant(utc_midnight + 2 * DAY_MICROS);
        let is_steady = self.local.zone.following(before).next().is_none_or(|change| change.timestamp() > after);
        let offset = micros_of(self.local.zone.to_offset(before));
        Some(Day { text: *text, utc_midnight, local_midnight: is_steady.then_some(utc_midnight - offset) })
    }
}

pub(super) fn parse_timestamp(text: &[u8], local: &LocalTime) -> Result<i64, ValueError> {
    let pieces = pieces(text).ok_or(ValueError::NotATime)?;
    let time = pieces.time().unwrap_or(Time::midnight());
    if time.subsec_nanosecond() % 1000 != 0 {
        return Err(ValueError::FinerThanMicroseconds);
    }
    let reading = civil_to_micros(pieces.date().to_datetime(time));
    let micros =
        pieces.to_numeric_offset().map_or_else(|| local.instant(reading), |offset| Ok(reading - micros_of(offset)))?;
    micros_in_range(micros).ok_or(ValueError::YearOutOfRange)
}
