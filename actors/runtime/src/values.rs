//! Converts single values: keys in requests to the admin API, values in its answers, and the server's own stored texts.

use arrow_array::ArrayRef;
use jiff::tz::TimeZone;
use millrace_formats::value::{Printer, parse_column};
use millrace_formats::{OutputFormat, Schema, Type};
use serde_json::Value;

/// Why the `key` of a request is not a key of these fields.
#[derive(Debug, thiserror::Error)]
pub(crate) enum KeyError {
    #[error("there is no key here, so leave `key` out")]
    NotExpected,
    #[error("give `key` once for each of: {fields}")]
    WrongCount { fields: String },
    #[error("{field}: {why}")]
    BadValue { field: String, why: String },
}

/// Parses a key into one column of one row for each of the `fields`. Empty text is NULL.
pub(crate) fn parse_key(fields: &Schema, zone: &TimeZone, key: &[String]) -> Result<Vec<ArrayRef>, KeyError> {
    if key.len() != fields.fields.len() {
        return Err(match fields.names().collect::<Vec<_>>().join(", ") {
            names if names.is_empty() => KeyError::NotExpected,
            names => KeyError::WrongCount { fields: names },
        });
    }
    let mut error = None;
    let parse = |(field, text): (&millrace_formats::Field, &String)| {
        parse_column(field.ty, zone, [text.as_bytes()].into_iter(), &mut |_, why| {
            error = Some(KeyError::BadValue { field: field.name.clone(), why: why.to_string() })
        })
    };
    let columns = fields.fields.iter().zip(key).map(parse).collect();
    error.map_or(Ok(columns), Err)
}

/// A column of one row, from text that the server has formatted. Text that is empty, or not of this type, is NULL.
pub(crate) fn one_value(ty: Type, text: &str) -> ArrayRef {
    parse_column(ty, &TimeZone::UTC, [text.as_bytes()].into_iter(), &mut |_, _| {})
}

/// A decimal is a string, since most readers of JSON would round a number.
pub(crate) fn json_value(ty: Type, column: &ArrayRef, row: usize) -> Value {
    match (ty, Printer::new(ty, column).text(row)) {
        (_, None) => Value::Null,
        (Type::Int | Type::Float | Type::Bool, Some(text)) => text.parse().unwrap_or(Value::String(text)),
        (_, Some(text)) => Value::String(text),
    }
}

/// A row has no bytes of its own, so a reject shows it as a line of CSV.
pub(crate) fn csv_line(schema: &Schema, columns: &[ArrayRef], row: usize) -> Vec<u8> {
    let mut line = Vec::new();
    OutputFormat::default().encode_rows(schema, columns, &[row], &mut line);
    line.pop();
    line
}
