//! Functions of time. Calendars and wall clocks are those of the app's zone.

use jiff::Span;
use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::TimeZone;
use millrace_config::suggestion;
use millrace_formats::Type::{Int, Text, Timestamp};
use millrace_formats::value::{DAY_MICROS, civil_to_micros, excerpt, from_local, instant, micros_to_civil, to_local};

use super::Arguments;
use crate::expr::eval::Expr;
use crate::expr::kernel::{Built, Failure, Mistake, OVERFLOW, call, mistake};
use crate::expr::types::convert;

const SECOND: i64 = 1_000_000;

#[derive(Clone, Copy)]
enum Unit {
    /// So many microseconds of elapsed time.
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

type Part = fn(DateTime) -> i64;

const PARTS: [(&str, Part); 10] = [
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

/// The arguments after the unit.
fn times(arguments: &Arguments) -> Result<Vec<Expr>, Mistake> {
    arguments.values[1..].iter().map(|value| convert(value.clone(), Timestamp, arguments.zone)).collect()
}

/// A format that can write a time. Trying it now keeps a typo from rejecting every record.
fn checked_format(arguments: &Arguments) -> Result<(String, String), Mistake> {
    let format = arguments.constant_text(1)?;
    let help = "a format is made of directives such as '%Y-%m-%d %H:%M:%S'";
    match strtime::format(format, &instant(1_000_000_000 * SECOND).to_zoned_datetime(TimeZone::UTC)) {
        Ok(sample) if format.contains('%') => Ok((format.to_owned(), sample)),
        Ok(_) => mistake("the format has no directive", help),
        Err(error) => mistake(format!("the format is not valid: {error}"), help),
    }
}

pub(super) fn to_timestamp(arguments: Arguments) -> Built {
    let ((format, sample), zone) = (checked_format(&arguments)?, arguments.zone.clone());
    if let Err(why) = parse_time(&format, &sample, &zone) {
        return mistake(format!("the format cannot give a time: {why}"), "it needs at least a year, a month and a day");
    }
    call(Timestamp, arguments.typed(&[Text])?, move |call| {
        let texts = call.texts(0);
        call.time(|row| {
            let text = texts.value(row);
            parse_time(&format, text, &zone).map_err(|why| format!("`{}` is no time: {why}", excerpt(text)).into())
        })
    })
}

fn parse_time(format: &str, text: &str, zone: &TimeZone) -> Result<i64, String> {
    let parsed = BrokenDownTime::parse(format, text).map_err(|error| error.to_string())?;
    if parsed.subsec_nanosecond().is_some_and(|nanos| nanos % 1000 != 0) {
        return Err("it would lose digits".into());
    }
    let micros = if parsed.iana_time_zone().is_some() {
        parsed.to_zoned_datetime().map(|time| time.timestamp().as_microsecond())
    } else if parsed.offset().is_some() || parsed.timestamp().is_some() {
        parsed.to_timestamp().map(|time| time.as_microsecond())
    } else {
        parsed.to_datetime().map(|time| from_local(civil_to_micros(time), zone))
    };
    micros.map_err(|error| error.to_string())
}

pub(super) fn to_char(arguments: Arguments) -> Built {
    let (format, zone) = (checked_format(&arguments)?.0, arguments.zone.clone());
    call(Text, arguments.typed(&[Timestamp])?, move |call| {
        let times = call.times(0);
        call.text(|row, out| {
            let time =
                jiff::Timestamp::from_microsecond(times[row]).map_err(|_| OVERFLOW)?.to_zoned_datetime(zone.clone());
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
    let (part, zone) = (named(&PARTS, arguments.constant_text(0)?)?, arguments.zone.clone());
    call(Int, times(&arguments)?, move |call| {
        let times = call.times(0);
        call.int(|row| Ok(part(micros_to_civil(to_local(times[row], &zone)))))
    })
}

pub(super) fn date_trunc(arguments: Arguments) -> Built {
    let (unit, zone) = (named(&UNITS, arguments.constant_text(0)?)?, arguments.zone.clone());
    call(Timestamp, times(&arguments)?, move |call| {
        let times = call.times(0);
        call.time(|row| {
            let local = to_local(times[row], &zone);
            let date = || micros_to_civil(local).date();
            Ok(match unit {
                Unit::Fixed(length) => times[row] - local.rem_euclid(length),
                // The epoch was a Thursday, three days into its week.
                Unit::Days(days) => from_local(local - (local + 3 * DAY_MICROS).rem_euclid(days * DAY_MICROS), &zone),
                Unit::Months(1) => from_local(civil_to_micros(date().first_of_month().into()), &zone),
                Unit::Months(_) => from_local(civil_to_micros(date().first_of_year().into()), &zone),
            })
        })
    })
}

pub(super) fn date_diff(arguments: Arguments) -> Built {
    let (unit, zone) = (named(&UNITS, arguments.constant_text(0)?)?, arguments.zone.clone());
    call(Int, times(&arguments)?, move |call| {
        let (earlier, later) = (call.times(0), call.times(1));
        call.int(|row| {
            let local = |time| to_local(time, &zone);
            Ok(match unit {
                Unit::Fixed(length) => (later[row] - earlier[row]) / length,
                Unit::Days(days) => (local(later[row]) - local(earlier[row])) / (days * DAY_MICROS),
                Unit::Months(months) => {
                    let (from, to) = (micros_to_civil(local(earlier[row])), micros_to_civil(local(later[row])));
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
    let (amount, unit) = (i64::from(amount) * if is_backwards { -1 } else { 1 }, named(&UNITS, unit)?);
    let (operands, zone) = ([convert(time, Timestamp, zone)?, convert(factor, Int, zone)?], zone.clone());
    call(Timestamp, operands, move |call| {
        let (times, factors) = (call.times(0), call.ints(1));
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
