//! Functions of time. Calendars and wall clocks are those of the app's zone, unless a call names another.

use arrow_array::StringViewArray;
use jiff::Span;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;
use millrace_config::{Mistake, suggestion};
use millrace_formats::Type::{self, Int, Text, Timestamp};
use millrace_formats::value::{
    DAY_MICROS, LocalTime, TimeFormat, civil_to_micros, excerpt, from_local, micros_to_civil, sample_time, to_local,
    zone_named,
};

use super::Arguments;
use crate::expr::eval::Expr;
use crate::expr::kernel::{Built, Call, Failure, OVERFLOW, call, mistake};
use crate::expr::types::convert;

pub(super) const SECOND: i64 = 1_000_000;

#[derive(Clone, Copy)]
enum Unit {
    /// A fixed number of microseconds of elapsed time.
    Fixed(i64),
    Days(i64),
    Months(i64),
}

const UNITS: [(&str, Unit); 9] = [
    ("microsecond", Unit::Fixed(1)),
    ("millisecond", Unit::Fixed(1000)),
    ("second", Unit::Fixed(SECOND)),
    ("minute", Unit::Fixed(60 * SECOND)),
    ("hour", Unit::Fixed(3600 * SECOND)),
    ("day", Unit::Days(1)),
    ("week", Unit::Days(7)),
    ("month", Unit::Months(1)),
    ("year", Unit::Months(12)),
];

type DatePart = fn(DateTime) -> i64;

const PARTS: [(&str, DatePart); 10] = [
    ("year", |time| time.year().into()),
    ("month", |time| time.month().into()),
    ("week", |time| time.iso_week_date().week().into()),
    ("day", |time| time.day().into()),
    ("doy", |time| time.day_of_year().into()),
    ("dow", |time| time.weekday().to_sunday_zero_offset().into()),
    ("isodow", |time| time.weekday().to_monday_one_offset().into()),
    ("hour", |time| time.hour().into()),
    ("minute", |time| time.minute().into()),
    ("second", |time| time.second().into()),
];

fn named<T: Copy>(table: &[(&str, T)], name: &str) -> Result<T, Mistake> {
    let name = name.to_lowercase();
    let found = table.iter().find(|(known, _)| *known == name.strip_suffix('s').unwrap_or(&name));
    let known = || suggestion(&name, table.iter().map(|(known, _)| *known));
    found.map_or_else(|| mistake(format!("unknown unit `{name}`"), known()), |(_, value)| Ok(*value))
}

/// The argument at `position`, which names a zone, if the call has it.
pub(super) fn zone_argument(arguments: &Arguments, position: usize) -> Result<Option<Expr>, Mistake> {
    let zone = arguments.values.get(position);
    if let Some(name) = zone.and_then(Expr::constant_text).filter(|name| zone_named(name).is_none()) {
        return mistake(format!("unknown time zone `{name}`"), "write a name such as 'Europe/Berlin'");
    }
    zone.map(|zone| convert(zone.clone(), Text, arguments.zone)).transpose()
}

/// The argument at `position`, as this type, and the zone that may be the third.
fn with_zone(arguments: &Arguments, position: usize, ty: Type) -> Result<Vec<Expr>, Mistake> {
    let zone = zone_argument(arguments, 2)?;
    Ok([convert(arguments.values[position].clone(), ty, arguments.zone)?].into_iter().chain(zone).collect())
}

/// Each row's zone.
pub(super) struct Zones<'a> {
    names: Option<&'a StringViewArray>,
    last_name: Option<&'a str>,
    last: TimeZone,
}

impl<'a> Zones<'a> {
    /// For a call whose operands are from [`with_zone`].
    fn new(call: &Call<'a>, of_app: &TimeZone) -> Self {
        Self::at(call, 1, of_app)
    }

    /// For a call that may name the zone in the operand at `position`.
    pub(super) fn at(call: &Call<'a>, position: usize, of_app: &TimeZone) -> Self {
        let names = (call.arguments.len() > position).then(|| call.texts(position));
        Self { names, last_name: None, last: of_app.clone() }
    }

    pub(super) fn of(&mut self, row: usize) -> Result<&TimeZone, Failure> {
        if let Some(name) = self.names.map(|names| names.value(row)).filter(|name| Some(*name) != self.last_name) {
            self.last = zone_named(name).ok_or_else(|| format!("unknown time zone `{}`", excerpt(name)))?;
            self.last_name = Some(name);
        }
        Ok(&self.last)
    }
}

pub(super) fn to_timestamp(arguments: Arguments) -> Built {
    let format = TimeFormat::new(arguments.constant_text(1)?)?;
    let zone = arguments.zone.clone();
    call(Timestamp, with_zone(&arguments, 0, Text)?, move |call| {
        let texts = call.texts(0);
        let mut zones = Zones::new(call, &zone);
        call.time(|row| {
            let text = texts.value(row);
            let local = LocalTime::from(zones.of(row)?);
            format.time(text.as_bytes(), &local).map_err(|why| format!("`{}` {why}", excerpt(text)).into())
        })
    })
}

pub(super) fn to_char(arguments: Arguments) -> Built {
    let format = arguments.constant_text(1)?.to_owned();
    let zone = arguments.zone.clone();
    sample_time(&format)?;
    call(Text, with_zone(&arguments, 0, Timestamp)?, move |call| {
        let times = call.times(0);
        let mut zones = Zones::new(call, &zone);
        call.text(|row, out| {
            let time = jiff::Timestamp::from_microsecond(times[row]).map_err(|_| OVERFLOW)?;
            let time = time.to_zoned_datetime(zones.of(row)?.clone());
            BrokenDownTime::from(&time).format(&format, out).map_err(|error| error.to_string().into())
        })
    })
}

pub(super) fn from_unixtime(arguments: Arguments) -> Built {
    call(Timestamp, arguments.typed(&[Int])?, |call| {
        let seconds = call.ints(0);
        call.time(|row| Ok(seconds[row].saturating_mul(SECOND)))
    })
}

pub(super) fn to_unixtime(arguments: Arguments) -> Built {
    call(Int, arguments.typed(&[Timestamp])?, |call| {
        let times = call.times(0);
        call.int(|row| Ok(times[row].div_euclid(SECOND)))
    })
}

pub(super) fn date_part(arguments: Arguments) -> Built {
    let part = named(&PARTS, arguments.constant_text(0)?)?;
    let zone = arguments.zone.clone();
    call(Int, with_zone(&arguments, 1, Timestamp)?, move |call| {
        let times = call.times(0);
        let mut zones = Zones::new(call, &zone);
        call.int(|row| Ok(part(micros_to_civil(to_local(times[row], zones.of(row)?)))))
    })
}

pub(super) fn date_trunc(arguments: Arguments) -> Built {
    let unit = named(&UNITS, arguments.constant_text(0)?)?;
    let zone = arguments.zone.clone();
    call(Timestamp, with_zone(&arguments, 1, Timestamp)?, move |call| {
        let times = call.times(0);
        let mut zones = Zones::new(call, &zone);
        call.time(|row| {
            let zone = zones.of(row)?;
            let local = to_local(times[row], zone);
            let date = || micros_to_civil(local).date();
            Ok(match unit {
                Unit::Fixed(length) => times[row] - local.rem_euclid(length),
                // The epoch was a Thursday, three days into its week.
                Unit::Days(days) => from_local(local - (local + 3 * DAY_MICROS).rem_euclid(days * DAY_MICROS), zone),
                Unit::Months(1) => from_local(civil_to_micros(date().first_of_month().into()), zone),
                Unit::Months(_) => from_local(civil_to_micros(date().first_of_year().into()), zone),
            })
        })
    })
}

pub(super) fn date_diff(arguments: Arguments) -> Built {
    let unit = named(&UNITS, arguments.constant_text(0)?)?;
    let zone = arguments.zone.clone();
    call(Int, arguments.typed(&[Text, Timestamp, Timestamp])?.split_off(1), move |call| {
        let earlier = call.times(0);
        let later = call.times(1);
        call.int(|row| {
            let local = |time| to_local(time, &zone);
            Ok(match unit {
                Unit::Fixed(length) => (later[row] - earlier[row]) / length,
                Unit::Days(days) => (local(later[row]) - local(earlier[row])) / (days * DAY_MICROS),
                Unit::Months(months) => {
                    let from = micros_to_civil(local(earlier[row]));
                    let to = micros_to_civil(local(later[row]));
                    i64::from(from.until((jiff::Unit::Month, to)).map_err(|_| OVERFLOW)?.get_months()) / months
                }
            })
        })
    })
}

/// `time + INTERVAL 'written' * factor`, or minus.
pub(in crate::expr) fn shift_time(
    time: Expr,
    written: &str,
    factor: Expr,
    is_backwards: bool,
    zone: &TimeZone,
) -> Built {
    let parts =
        written.trim().split_once(' ').and_then(|(amount, unit)| Some((amount.parse::<i32>().ok()?, unit.trim())));
    let Some((amount, unit)) = parts else {
        return mistake("an interval is one whole number and one unit", "such as INTERVAL '90 minutes'");
    };
    let amount = i64::from(amount) * if is_backwards { -1 } else { 1 };
    let unit = named(&UNITS, unit)?;
    let operands = [convert(time, Timestamp, zone)?, convert(factor, Int, zone)?];
    let zone = zone.clone();
    call(Timestamp, operands, move |call| {
        let times = call.times(0);
        let factors = call.ints(1);
        call.time(|row| shifted(times[row], amount.saturating_mul(factors[row]), unit, &zone))
    })
}

fn shifted(time: i64, amount: i64, unit: Unit, zone: &TimeZone) -> Result<i64, Failure> {
    let span = match unit {
        Unit::Fixed(length) => return Ok(time.saturating_add(amount.saturating_mul(length))),
        Unit::Days(days) => Span::new().try_days(amount.saturating_mul(days)),
        Unit::Months(months) => Span::new().try_months(amount.saturating_mul(months)),
    };
    let local = span.and_then(|span| micros_to_civil(to_local(time, zone)).checked_add(span)).map_err(|_| OVERFLOW)?;
    Ok(from_local(civil_to_micros(local), zone))
}
