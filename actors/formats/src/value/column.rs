//! Parses a column of text into one type.

use std::sync::Arc;

use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BinaryViewArray, BooleanArray, PrimitiveArray, StringViewArray};
use arrow_buffer::NullBufferBuilder;
use jiff::tz::TimeZone;

use super::excerpt;
use super::number::{parse_decimal, parse_float, parse_int};
use super::time::{TimestampParser, parse_date};
use crate::Type;

/// What is wrong with a value, to follow it in a sentence.
pub(super) type Reason = &'static str;

/// An empty value is NULL. So is a bad one, of which `fault` hears with its row.
pub fn parse_column<'a>(
    ty: Type,
    zone: &TimeZone,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    fault: &mut dyn FnMut(usize, &str),
) -> ArrayRef {
    match ty {
        Type::Int => primitive::<Int64Type>(ty, values, fault, parse_int),
        Type::Float => primitive::<Float64Type>(ty, values, fault, parse_float),
        Type::Decimal { precision, scale } => {
            primitive::<Decimal128Type>(ty, values, fault, |text| parse_decimal(text, precision, scale))
        }
        Type::Date => primitive::<Date32Type>(ty, values, fault, parse_date),
        Type::Timestamp => {
            let mut parser = TimestampParser::new(zone);
            primitive::<TimestampMicrosecondType>(ty, values, fault, |text| parser.parse(text))
        }
        Type::Bool => Arc::new(BooleanArray::from_iter(each(ty, values, fault, parse_bool))),
        Type::Bytes => {
            let parse = |text| hex::decode(text).map_err(|_| "is not pairs of hexadecimal digits");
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

fn primitive<'a, T: ArrowPrimitiveType>(
    ty: Type,
    values: impl ExactSizeIterator<Item = &'a [u8]>,
    fault: &mut dyn FnMut(usize, &str),
    mut parse: impl FnMut(&'a [u8]) -> Result<T::Native, Reason>,
) -> ArrayRef {
    let (mut parsed, mut missing) = (vec![T::Native::default(); values.len()], Vec::new());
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
