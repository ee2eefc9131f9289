//! Cuts a call into parts, at each change of the time band and at midnight.

mod week;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::StringViewBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::Date32Type;
use arrow_array::{Array, ArrayRef, Date32Array, Int64Array, TimestampMicrosecondArray};
use jiff::tz::TimeZone;
use millrace_formats::nested::{self, ListBuilder, entry_rows};
use millrace_formats::value::{DAY_MICROS, instant, micros_in_range, to_local};
use millrace_formats::{Member, Type};

use super::Arguments;
use super::time::{SECOND, Zones, zone_argument};
use crate::expr::cast::cast;
use crate::expr::kernel::{Built, Call, Failure, call, mistake};
use crate::expr::nested::{MAX_BATCH_ENTRIES, too_many_entries};
use crate::expr::types::convert;
use week::{HOLIDAY, Week};

/// The longest call that is cut into parts.
const MAX_CALL_DAYS: i64 = 400;
const MINUTE: i64 = 60 * SECOND;

const MEMBERS: [(&str, Type); 5] = [
    ("band", Type::Text),
    ("part_start", Type::Timestamp),
    ("part_date", Type::Date),
    ("part_offset", Type::Int),
    ("part_seconds", Type::Int),
];

// The positions of the arguments.
const START: usize = 0;
const SECONDS: usize = 1;
const BANDS: usize = 2;
const HOLIDAYS: usize = 3;
const ZONE: usize = 4;

struct Part<'w> {
    band: &'w str,
    /// The local date, in days since 1970.
    date: i32,
    offset: i64,
    seconds: i64,
}

/// Each second of the call belongs to the band and the date in which it begins. So the parts have whole seconds, even
/// if the call starts at a fraction of one.
fn cut<'w>(
    start: i64,
    seconds: i64,
    week: &'w Week,
    is_holiday: impl Fn(i32) -> bool,
    zone: &TimeZone,
    parts: &mut Vec<Part<'w>>,
) -> Result<(), Failure> {
    if seconds < 0 {
        return Err(format!("a call cannot last {seconds} seconds").into());
    } else if seconds > MAX_CALL_DAYS * (DAY_MICROS / SECOND) {
        return Err(format!("a call of {seconds} seconds is past the limit of {MAX_CALL_DAYS} days").into());
    }
    let call_end = micros_in_range(start + seconds * SECOND).ok_or("a time outside the years 1 to 9999")?;
    let mut offset = 0;
    loop {
        let time = start + offset * SECOND;
        let local = to_local(time, zone);
        let date = local.div_euclid(DAY_MICROS) as i32;
        let since_midnight = local.rem_euclid(DAY_MICROS);
        // 1970 began on a Thursday.
        let day = if is_holiday(date) { HOLIDAY } else { (date + 3).rem_euclid(7) as usize };
        let stretch = week.stretch(day, (since_midnight / MINUTE) as u16);
        let mut end = call_end.min(time + i64::from(stretch.end_minute) * MINUTE - since_midnight);
        if to_local(end, zone) - end != local - time {
            // The clocks change first, and may move into another band.
            let changes = zone.following(instant(time)).map(|change| change.timestamp().as_microsecond());
            end = changes.take(2).find(|change| *change > time).map_or(end, |change| change.min(end));
        }
        let next_offset = (end - start + SECOND - 1) / SECOND;
        match parts.last_mut().filter(|last| last.band == stretch.band && last.date == date) {
            Some(last) => last.seconds += next_offset - offset,
            None => parts.push(Part { band: &stretch.band, date, offset, seconds: next_offset - offset }),
        }
        offset = next_offset;
        if offset == seconds {
            return Ok(());
        }
    }
}

/// The parts of all rows, as the columns of [`MEMBERS`].
#[derive(Default)]
struct PartColumns {
    bands: StringViewBuilder,
    starts: Vec<i64>,
    dates: Vec<i32>,
    offsets: Vec<i64>,
    seconds: Vec<i64>,
}

impl PartColumns {
    fn extend(&mut self, call_start: i64, parts: &[Part]) -> Result<(), Failure> {
        if self.starts.len() + parts.len() > MAX_BATCH_ENTRIES {
            return Err(too_many_entries().into());
        }
        for part in parts {
            self.bands.append_value(part.band);
            self.starts.push(call_start + part.offset * SECOND);
            self.dates.push(part.date);
            self.offsets.push(part.offset);
            self.seconds.push(part.seconds);
        }
        Ok(())
    }

    fn finish(mut self) -> ArrayRef {
        let columns: [ArrayRef; MEMBERS.len()] = [
            Arc::new(self.bands.finish()),
            Arc::new(TimestampMicrosecondArray::from(self.starts).with_data_type(Type::Timestamp.arrow())),
            Arc::new(Date32Array::from(self.dates)),
            Arc::new(Int64Array::from(self.offsets)),
            Arc::new(Int64Array::from(self.seconds)),
        ];
        nested::structure(MEMBERS.iter().map(|(name, _)| *name).zip(columns), None)
    }
}

fn cut_all(call: &mut Call, zone_of_app: &TimeZone) -> ArrayRef {
    let arguments = call.arguments;
    let starts = call.times(START);
    let seconds = call.ints(SECONDS);
    let texts = call.texts(BANDS);
    let holidays = arguments.get(HOLIDAYS).map(|lists| lists.as_list_view::<i32>());
    let mut zones = Zones::at(call, ZONE, zone_of_app);
    // A NULL list has no holidays. A NULL in any other argument gives NULL.
    let needed = arguments.iter().enumerate().filter(|(position, _)| *position != HOLIDAYS);
    let rows =
        needed.filter_map(|(_, column)| column.nulls()).fold(call.active.clone(), |rows, its| &rows & its.inner());

    let mut weeks = HashMap::new();
    let mut columns = PartColumns::default();
    let mut lists = ListBuilder::with_capacity(rows.len());
    let mut add_parts = |row: usize| -> Result<usize, Failure> {
        let is_holiday = |date| {
            holidays.is_some_and(|lists| {
                let dates = lists.values().as_primitive::<Date32Type>();
                entry_rows(lists, row).any(|entry| dates.value(entry) == date && dates.is_valid(entry))
            })
        };
        let week = weeks.entry(texts.value(row)).or_insert_with_key(|text| Week::parse(text, holidays.is_some()));
        let week = week.as_ref().map_err(Failure::to_string)?;
        let mut parts = Vec::new();
        cut(starts[row], seconds[row], week, is_holiday, zones.of(row)?, &mut parts)?;
        columns.extend(starts[row], &parts).map(|()| parts.len())
    };
    for (row, is_wanted) in rows.iter().enumerate() {
        lists.push(is_wanted.then(|| add_parts(row).map_err(|why| call.fail(row, why)).ok()).flatten());
    }
    lists.finish(columns.finish())
}

pub(super) fn time_bands(arguments: Arguments) -> Built {
    let mut operands = arguments.typed(&[Type::Timestamp, Type::Int, Type::Text])?;
    let holidays = arguments.values.get(HOLIDAYS);
    if let Some(Err(why)) = operands[BANDS].constant_text().map(|text| Week::parse(text, holidays.is_some())) {
        return mistake(why.to_string(), "");
    }
    if let Some(holidays) = holidays {
        let read = if holidays.ty.entry() == Some(Type::Text) { cast } else { convert };
        operands.push(read(holidays.clone(), Type::list(Type::Date)?, arguments.zone)?);
    }
    operands.extend(zone_argument(&arguments, ZONE)?);
    let members = MEMBERS.iter().map(|(name, ty)| Member { name: (*name).to_owned(), ty: *ty });
    let zone = arguments.zone.clone();
    call(Type::list(Type::structure(members.collect())?)?, operands, move |call| cut_all(call, &zone))
}
