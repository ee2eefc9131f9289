//! Other spellings of values. They turn a column into text before an encoder sees it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, StringViewArray};
use jiff::tz::TimeZone;
use millrace_config::{Fields, Node};

use crate::value::{Printer, TimeFormat, instant, read_zone};
use crate::{Field, Schema, Type};

const WITH_OFFSET: &str = "%Y-%m-%dT%H:%M:%S%.f%:z";

#[derive(Clone, Debug, Default)]
pub(super) struct Style {
    time: Option<(Option<TimeFormat>, TimeZone)>,
    has_decimal_comma: bool,
    is_spreadsheet_safe: bool,
}

/// A spreadsheet runs a cell that starts with one of these, and takes one that starts with an apostrophe as text.
fn escape_formula(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}") } else { text.to_owned() }
}

impl Style {
    pub(super) const TIME_OPTIONS: [&str; 2] = ["time_format", "timezone"];

    pub(super) fn read(options: Fields, default_zone: &TimeZone) -> Option<Self> {
        let format = options.optional("time_format", TimeFormat::read_output);
        let zone = options.optional("timezone", read_zone);
        let has_decimal_comma = options.or("decimal", false, |mark| mark.choice("mark", [(".", false), (",", true)]));
        let is_spreadsheet_safe = options.or("spreadsheet_safe", false, Node::boolean);
        let format = format?;
        let zone = zone?;
        let is_epoch = format.as_ref().is_some_and(|format| format.unit_or_pattern().is_ok());
        if let Some(zone) = options.get("timezone").filter(|_| is_epoch) {
            return zone.refuse("an epoch time is the same in every zone, so `timezone` does not apply", "remove it");
        }
        let time = (format.is_some() || zone.is_some()).then(|| (format, zone.unwrap_or(default_zone.clone())));
        Some(Self { time, has_decimal_comma: has_decimal_comma?, is_spreadsheet_safe: is_spreadsheet_safe? })
    }

    /// Whether it has a `time_format` that can only be meant for dates, to which it does not apply.
    pub(super) fn misses_dates(&self, schema: &Schema) -> bool {
        let has = |ty| schema.fields.iter().any(|field| field.ty == ty);
        matches!(self.time, Some((Some(_), _))) && has(Type::Date) && !has(Type::Timestamp)
    }

    /// How many microseconds the unit of an epoch time has, or else the pattern.
    fn time_form(&self) -> Option<(Result<i64, &str>, &TimeZone)> {
        self.time
            .as_ref()
            .map(|(format, zone)| (format.as_ref().map_or(Err(WITH_OFFSET), TimeFormat::unit_or_pattern), zone))
    }

    pub(super) fn schema(&self, schema: &Schema) -> Schema {
        let styled = |field: &Field| {
            let ty = match (field.ty, self.time_form()) {
                (Type::Timestamp, Some((form, _))) => form.map_or(Type::Text, |_| Type::Int),
                (Type::Float | Type::Decimal { .. }, _) if self.has_decimal_comma => Type::Text,
                (ty, _) => ty,
            };
            Field::new(if self.is_spreadsheet_safe { escape_formula(&field.name) } else { field.name.clone() }, ty)
                .with_fixed_width(field.fixed_width)
        };
        Schema { fields: schema.fields.iter().map(styled).collect() }
    }

    /// Only these rows, which are in order, are sure to have their values.
    pub(super) fn columns(&self, schema: &Schema, columns: &[ArrayRef], rows: &[usize]) -> Vec<ArrayRef> {
        let styled = |(field, column): (&Field, &ArrayRef)| -> ArrayRef {
            let texts = |print: &mut dyn FnMut(usize) -> Option<String>| {
                let mut wanted = rows.iter().peekable();
                let value =
                    |row: usize| wanted.next_if_eq(&&row).filter(|_| column.is_valid(row)).and_then(|_| print(row));
                Arc::new(StringViewArray::from_iter((0..column.len()).map(value)))
            };
            let mut printer = Printer::new(field.ty, column);
            match (field.ty, self.time_form()) {
                (Type::Timestamp, Some((Ok(unit), _))) => Arc::new(
                    column
                        .as_primitive::<TimestampMicrosecondType>()
                        .unary::<_, Int64Type>(|micros| micros.div_euclid(unit)),
                ),
                (Type::Timestamp, Some((Err(pattern), zone))) => texts(&mut |row| {
                    let time = instant(column.as_primitive::<TimestampMicrosecondType>().value(row))
                        .to_zoned_datetime(zone.clone());
                    jiff::fmt::strtime::format(pattern, &time).ok().or_else(|| printer.text(row))
                }),
                (Type::Float | Type::Decimal { .. }, _) if self.has_decimal_comma => {
                    texts(&mut |row| Some(printer.text(row)?.replace('.', ",")))
                }
                (Type::Text, _) if self.is_spreadsheet_safe => {
                    texts(&mut |row| Some(escape_formula(column.as_string_view().value(row))))
                }
                _ => column.clone(),
            }
        };
        schema.fields.iter().zip(columns).map(styled).collect()
    }
}
