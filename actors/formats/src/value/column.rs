//! Parses a column of text into one type.

use std::sync::Arc;

use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BinaryViewArray, BooleanArray, PrimitiveArray, StringViewArray};
use arrow_buffer::NullBufferBuilder;
use jiff::tz::TimeZone;

use super::number::{NOT_PLAIN, parse_decimal, parse_float, parse_int};
use super::time::{NOT_A_DATE, NOT_A_TIME, TimestampParser, parse_date};
use super::{LocalTime, Marks, TimeFormat, excerpt};
use crate::Type;

/// What is wrong with a value, to follow it in a sentence.
pub(crate) type Reason = &'static str;

/// As a fault quotes them.
const USUAL_NULLS: [&str; 7] = ["`null`", "`\\n`", "`n/a`", "`#n/a`", "`na`", "`nan`", "`-`"];

/// How a file writes one field's values.
#[derive(Clone, Copy)]
pub(crate) struct Spelling<'a> {
    pub(crate) local: &'a LocalTime,
    pub(crate) format: Option<&'a TimeFormat>,
    pub(crate) marks: Marks,
}

/// An empty value is NULL. So is a bad one, of which `fault` hears with its row.
pub fn parse_column<'a>(
    ty: Type,
    zone: &TimeZone,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    fault: &mut dyn FnMut(usize, &str),
) -> ArrayRef {
    parse_spelled(ty, Spelling { local: &zone.into(), format: None, marks: Marks::default() }, values, fault)
}

/// The same for a field of a file, where a fault also names the option that would help.
pub(crate) fn parse_field<'a>(
    ty: Type,
    spelling: Spelling,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    fault: &mut dyn FnMut(usize, &str),
) -> ArrayRef {
    parse_spelled(ty, spelling, values, &mut |row, what| match what {
        _ if USUAL_NULLS.iter().any(|null| what.to_ascii_lowercase().starts_with(null)) => {
            fault(row, &format!("{what}; if it stands for no value, list it in `null_if`"))
        }
        _ if what.contains(NOT_PLAIN) => fault(row, &format!("{what}; or set `decimal` and `thousands` in the format")),
        _ if what.contains(NOT_A_TIME) || what.contains(NOT_A_DATE) => {
            fault(row, &format!("{what}; or give the field a `format`"))
        }
        _ => fault(row, what),
    })
}

fn parse_spelled<'a>(
    ty: Type,
    Spelling { local, format, marks }: Spelling,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    fault: &mut dyn FnMut(usize, &str),
) -> ArrayRef {
    match ty {
        Type::Int => number::<Int64Type>(ty, marks, values, fault, parse_int),
        Type::Float => number::<Float64Type>(ty, marks, values, fault, parse_float),
        Type::Decimal { precision, scale } => {
            number::<Decimal128Type>(ty, marks, values, fault, |text| parse_decimal(text, precision, scale))
        }
        Type::Date => primitive::<Date32Type>(ty, values, fault, |text| {
            format.map_or_else(|| parse_date(text), |format| format.date(text))
        }),
        Type::Timestamp => {
            let mut parser = TimestampParser::new(local);
            primitive::<TimestampMicrosecondType>(ty, values, fault, |text| match format {
                None => parser.parse(text),
                Some(format) => format.time(text, local),
            })
        }
        Type::Bool => Arc::new(BooleanArray::from_iter(each(ty, values, fault, parse_bool))),
        Type::Bytes => {
            // PostgreSQL puts a mark in front.
            let parse = |text: &[u8]| {
                hex::decode(text.strip_prefix(b"\\x").unwrap_or(text)).map_err(|_| "is not pairs of hexadecimal digits")
            };
            Arc::new(BinaryViewArray::from_iter(each(ty, values, fault, parse)))
        }
        Type::Text => {
            let parse = |text| str::from_utf8(text).map_err(|_| "is not UTF-8");
            Arc::new(StringViewArray::from_iter(each(ty, values, fault, parse)))
        }
    }
}

fn each<'a, T>(
    ty: Type,
    values: impl Iterator<Item = &'a [u8]>,
    fault: &mut dyn FnMut(usize, &str),
    mut parse: impl FnMut(&'a [u8]) -> Result<T, Reason>,
) -> impl Iterator<Item = Option<T>> {
    values.enumerate().map(move |(row, text)| {
        // Spaces around a number or a time change nothing; in text they are data.
        let text = if ty == Type::Text { text } else { text.trim_ascii() };
        if text.is_empty() {
            return None;
        }
        parse(text).map_err(|reason| report(fault, row, text, reason, ty)).ok()
    })
}

#[cold]
fn report(fault: &mut dyn FnMut(usize, &str), row: usize, text: &[u8], reason: Reason, ty: Type) {
    fault(row, &format!("`{}` {reason} (the type is {ty})", excerpt(&String::from_utf8_lossy(text))));
}

fn number<'a, T: ArrowPrimitiveType>(
    ty: Type,
    marks: Marks,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    fault: &mut dyn FnMut(usize, &str),
    parse: impl Fn(&[u8]) -> Result<T::Native, Reason>,
) -> ArrayRef {
    if marks == Marks::default() {
        return primitive::<T>(ty, values, fault, parse);
    }
    let mut plain = Vec::new();
    primitive::<T>(ty, values, fault, |text| parse(marks.respell(text, &mut plain)?))
}

fn primitive<'a, T: ArrowPrimitiveType>(
    ty: Type,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    fault: &mut dyn FnMut(usize, &str),
    mut parse: impl FnMut(&'a [u8]) -> Result<T::Native, Reason>,
) -> ArrayRef {
    let mut parsed = vec![T::Native::default(); values.len()];
    let mut missing = Vec::new();
    for (row, (text, out)) in values.map(<[u8]>::trim_ascii).zip(&mut parsed).enumerate() {
        if !text.is_empty() {
            match parse(text) {
                Ok(value) => {
                    *out = value;
                    continue;
                }
                Err(reason) => report(fault, row, text, reason, ty),
            }
        }
        missing.push(row);
    }
    let mut nulls = NullBufferBuilder::new(parsed.len());
    nulls.append_n_non_nulls(parsed.len());
    missing.into_iter().for_each(|row| nulls.set_bit(row, false));
    Arc::new(PrimitiveArray::<T>::new(parsed.into(), nulls.finish()).with_data_type(ty.arrow()))
}

fn parse_bool(text: &[u8]) -> Result<bool, Reason> {
    let is_one_of = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    match (is_one_of(["true", "t", "1"]), is_one_of(["false", "f", "0"])) {
        (false, false) => Err("is none of true, false, t, f, 1 and 0"),
        (value, _) => Ok(value),
    }
}
