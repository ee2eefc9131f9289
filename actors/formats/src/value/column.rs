//! Parses a column of text into one type.

use std::sync::Arc;

use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BinaryViewArray, BooleanArray, PrimitiveArray, StringViewArray};
use arrow_buffer::NullBufferBuilder;
use jiff::tz::TimeZone;

use super::number::{parse_decimal, parse_float, parse_int};
use super::time::{TimestampParser, parse_date};
use super::{LocalTime, NumberSeparators, TimeFormat, ValueError, excerpt};
use crate::Type;

/// Texts that files often write for NULL, in lower case.
const USUAL_NULLS: [&str; 7] = ["null", "\\n", "n/a", "#n/a", "na", "nan", "-"];

/// A value that cannot be parsed as its type.
#[derive(Debug, thiserror::Error)]
#[error("`{}` {error} (the type is {ty})", excerpt(&String::from_utf8_lossy(text)))]
struct InvalidValue<'a> {
    text: &'a [u8],
    error: ValueError,
    ty: Type,
}

impl InvalidValue<'_> {
    /// Whether the text is a number with a word or a symbol at one end.
    fn has_unit(&self) -> bool {
        let text = String::from_utf8_lossy(self.text);
        let is_numeric = |c: char| c.is_ascii_digit() || c.is_whitespace() || "+-.,'".contains(c);
        let unit = text.trim_matches(is_numeric);
        let is_code = unit.len() == 3 && unit.bytes().all(|letter| letter.is_ascii_uppercase());
        text.contains(|c: char| c.is_ascii_digit()) && (is_code || unit.contains(['$', '€', '£', '¥', '₹']))
    }

    /// Names the option of a source that would make the value valid, if there is one.
    fn hint(&self) -> &'static str {
        if USUAL_NULLS.iter().any(|null| self.text.eq_ignore_ascii_case(null.as_bytes())) {
            "; if it stands for no value, list it in `null_if`"
        } else if self.ty.is_number() && self.text.contains(&b':') {
            "; if it is a duration, give the field a `format` such as '%H:%M:%S'"
        } else if self.ty.is_number() && self.has_unit() {
            "; if it has a currency sign, name that in the field's `currency`"
        } else if self.error == ValueError::NotAPlainNumber {
            "; or set `decimal` and `thousands` in the format"
        } else if matches!(self.error, ValueError::NotATime | ValueError::NotADate) {
            "; or give the field a `format`"
        } else {
            ""
        }
    }
}

/// How a file writes one field's values.
#[derive(Clone, Copy)]
pub(crate) struct ValueFormat<'a> {
    pub(crate) local: &'a LocalTime,
    pub(crate) format: Option<&'a TimeFormat>,
    pub(crate) separators: NumberSeparators,
}

/// An empty value becomes NULL. So does an invalid one, for which `on_error` is called with its row and a message.
pub fn parse_column<'a>(
    ty: Type,
    zone: &TimeZone,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    on_error: &mut dyn FnMut(usize, &str),
) -> ArrayRef {
    let local = zone.into();
    if ty.is_nested() {
        return crate::json::parse_nested(ty, &local, &Vec::from_iter(values), on_error);
    }
    let value_format = ValueFormat { local: &local, format: None, separators: NumberSeparators::default() };
    parse_with(ty, value_format, values, &mut |row, invalid| on_error(row, &invalid.to_string()))
}

/// Like [`parse_column`], for a field of a file. A message also names the option that would help.
pub(crate) fn parse_field<'a>(
    ty: Type,
    value_format: ValueFormat,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    on_error: &mut dyn FnMut(usize, &str),
) -> ArrayRef {
    parse_with(ty, value_format, values, &mut |row, invalid| on_error(row, &format!("{invalid}{}", invalid.hint())))
}

fn parse_with<'a>(
    ty: Type,
    ValueFormat { local, format, separators }: ValueFormat,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    on_error: &mut dyn FnMut(usize, InvalidValue),
) -> ArrayRef {
    match ty {
        Type::Int => number::<Int64Type>(ty, separators, values, on_error, parse_int),
        Type::Float => number::<Float64Type>(ty, separators, values, on_error, parse_float),
        Type::Decimal { precision, scale } => {
            number::<Decimal128Type>(ty, separators, values, on_error, |text| parse_decimal(text, precision, scale))
        }
        Type::Date => primitive::<Date32Type>(ty, values, on_error, |text| {
            format.map_or_else(|| parse_date(text), |format| format.date(text))
        }),
        Type::Timestamp => {
            let mut parser = TimestampParser::new(local);
            primitive::<TimestampMicrosecondType>(ty, values, on_error, |text| match format {
                None => parser.parse(text),
                Some(format) => format.time(text, local),
            })
        }
        Type::Bool => Arc::new(BooleanArray::from_iter(each(ty, values, on_error, parse_bool))),
        Type::Bytes => {
            // PostgreSQL writes `\x` before the digits.
            let parse =
                |text: &[u8]| hex::decode(text.strip_prefix(b"\\x").unwrap_or(text)).map_err(|_| ValueError::NotHex);
            Arc::new(BinaryViewArray::from_iter(each(ty, values, on_error, parse)))
        }
        Type::List(_) | Type::Struct(_) => unreachable!("a nested value is taken apart first"),
        Type::Text => {
            let parse = |text| str::from_utf8(text).map_err(|_| ValueError::NotUtf8);
            Arc::new(StringViewArray::from_iter(each(ty, values, on_error, parse)))
        }
    }
}

fn each<'a, T>(
    ty: Type,
    values: impl Iterator<Item = &'a [u8]>,
    on_error: &mut dyn FnMut(usize, InvalidValue),
    mut parse: impl FnMut(&'a [u8]) -> Result<T, ValueError>,
) -> impl Iterator<Item = Option<T>> {
    values.enumerate().map(move |(row, text)| {
        // Spaces around a number or a time are padding. In text they are data.
        let text = if ty == Type::Text { text } else { text.trim_ascii() };
        if text.is_empty() {
            return None;
        }
        parse(text).map_err(|error| report(on_error, row, text, error, ty)).ok()
    })
}

#[cold]
fn report(on_error: &mut dyn FnMut(usize, InvalidValue), row: usize, text: &[u8], error: ValueError, ty: Type) {
    on_error(row, InvalidValue { text, error, ty });
}

fn number<'a, T: ArrowPrimitiveType>(
    ty: Type,
    separators: NumberSeparators,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    on_error: &mut dyn FnMut(usize, InvalidValue),
    parse: impl Fn(&[u8]) -> Result<T::Native, ValueError>,
) -> ArrayRef {
    if separators == NumberSeparators::default() {
        return primitive::<T>(ty, values, on_error, parse);
    }
    let mut plain = Vec::new();
    primitive::<T>(ty, values, on_error, |text| parse(separators.normalize(text, &mut plain)?))
}

fn primitive<'a, T: ArrowPrimitiveType>(
    ty: Type,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    on_error: &mut dyn FnMut(usize, InvalidValue),
    mut parse: impl FnMut(&'a [u8]) -> Result<T::Native, ValueError>,
) -> ArrayRef {
    let mut parsed = vec![T::Native::default(); values.len()];
    let mut missing = Vec::new();
    // With a `for` loop, the compiler leaves a call for each value.
    values.map(<[u8]>::trim_ascii).enumerate().for_each(|(row, text)| {
        if !text.is_empty() {
            match parse(text) {
                Ok(value) => {
                    parsed[row] = value;
                    return;
                }
                Err(error) => report(on_error, row, text, error, ty),
            }
        }
        missing.push(row);
    });
    let mut nulls = NullBufferBuilder::new(parsed.len());
    nulls.append_n_non_nulls(parsed.len());
    missing.into_iter().for_each(|row| nulls.set_bit(row, false));
    Arc::new(PrimitiveArray::<T>::new(parsed.into(), nulls.finish()).with_data_type(ty.arrow()))
}

fn parse_bool(text: &[u8]) -> Result<bool, ValueError> {
    let is_one_of = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    match (is_one_of(["true", "t", "1"]), is_one_of(["false", "f", "0"])) {
        (false, false) => Err(ValueError::NotBool),
        (value, _) => Ok(value),
    }
}
