//! Prints one Avro record as JSON. The library's own values lack a decimal's scale, and take many times the memory.

use std::collections::HashMap;
use std::io::{Read, Write};

use apache_avro::Schema;
use apache_avro::schema::{InnerDecimalSchema, Name, ResolvedSchema, UuidSchema};
use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use num_bigint::BigInt;

use super::AvroError;
use crate::MAX_RECORD_BYTES;

pub(super) const MAX_DEPTH: usize = 128;
/// A longer number fits no field, and would be slow to print.
const MAX_DECIMAL_BYTES: usize = 128;
const EPOCH: Date = Date::constant(1970, 1, 1);

/// The schema that records were written with.
#[derive(Debug, PartialEq)]
pub struct WriterSchema {
    root: Schema,
    named: HashMap<Name, Schema>,
}

impl WriterSchema {
    /// `references` define types that the schema only names. Each may use those before it.
    pub fn parse(text: &str, references: &[String]) -> Result<Self, AvroError> {
        let invalid = |error: apache_avro::Error| match error.details() {
            // Only the cause says where the JSON is wrong.
            apache_avro::error::Details::ParseSchemaJson(cause) => AvroError::Schema(cause.to_string()),
            _ => AvroError::Schema(error.to_string()),
        };
        let (root, referenced) = Schema::parse_str_with_list(text, references).map_err(invalid)?;
        let resolved =
            ResolvedSchema::new_with_schemata(referenced.iter().chain([&root]).collect()).map_err(invalid)?;
        let named = resolved.get_names().iter().map(|(name, schema)| (name.clone(), (*schema).clone())).collect();
        Ok(Self { root, named })
    }

    /// Appends the record as a line. The record must fill all of `datum`.
    pub fn to_json(&self, mut datum: &[u8], out: &mut Vec<u8>) -> Result<(), AvroError> {
        self.next_to_json(&mut datum, out)?;
        if datum.is_empty() { Ok(()) } else { Err(AvroError::Damaged("bytes are left after the record")) }
    }

    /// Appends the first record of `input` as a line.
    pub(super) fn next_to_json(&self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<(), AvroError> {
        let limit = out.len() + MAX_RECORD_BYTES;
        Walk { named: &self.named, input, out, limit }.value(&self.root, 0)?;
        out.push(b'\n');
        Ok(())
    }
}

pub(super) fn read_long(input: &mut impl Read) -> Result<i64, AvroError> {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        let mut byte = [0];
        input.read_exact(&mut byte)?;
        zigzag |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        }
    }
    Err(AvroError::Damaged("a number is too long"))
}

pub(super) fn read_length(input: &mut impl Read) -> Result<usize, AvroError> {
    read_long(input)?.try_into().map_err(|_| AvroError::Damaged("a length or a position is negative"))
}

/// How many entries the next block of an array or a map has. The last block has none.
pub(super) fn read_entry_count(input: &mut impl Read) -> Result<u64, AvroError> {
    let count = read_long(input)?;
    if count < 0 {
        read_long(input)?;
    }
    Ok(count.unsigned_abs())
}

struct Walk<'a, 'd> {
    named: &'a HashMap<Name, Schema>,
    input: &'a mut &'d [u8],
    out: &'a mut Vec<u8>,
    limit: usize,
}

impl<'d> Walk<'_, 'd> {
    fn take(&mut self, length: usize) -> Result<&'d [u8], AvroError> {
        self.input.split_off(..length).ok_or(AvroError::CutShort)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], AvroError> {
        let mut bytes = [0; N];
        Ok(self.input.read_exact(&mut bytes).map(|()| bytes)?)
    }

    fn bytes(&mut self) -> Result<&'d [u8], AvroError> {
        let length = read_length(self.input)?;
        self.take(length)
    }

    fn choice<'s, T>(&mut self, all: &'s [T]) -> Result<&'s T, AvroError> {
        all.get(read_length(self.input)?).ok_or(AvroError::Damaged("a union or an enum has no such choice"))
    }

    /// Bytes that are not UTF-8 are passed on, so that they reject only their own record.
    fn string(&mut self, text: &[u8]) -> Result<(), AvroError> {
        self.out.push(b'"');
        for byte in text {
            match byte {
                b'"' | b'\\' => self.out.extend([b'\\', *byte]),
                ..b' ' => write!(self.out, "\\u{byte:04x}")?,
                _ => self.out.push(*byte),
            }
        }
        self.out.push(b'"');
        Ok(())
    }

    fn hex(&mut self, length: usize) -> Result<(), AvroError> {
        let bytes = self.take(length)?;
        Ok(write!(self.out, "\"{}\"", hex::encode(bytes))?)
    }

    /// A value that is out of range becomes a text that no parser takes, so that it rejects only its own record.
    fn quoted(&mut self, value: Option<impl std::fmt::Display>) -> Result<(), AvroError> {
        match value {
            Some(value) => Ok(write!(self.out, "\"{value}\"")?),
            None => self.string(b"out of range"),
        }
    }

    fn float(&mut self, value: impl std::fmt::Debug, is_finite: bool) -> Result<(), AvroError> {
        Ok(if is_finite { write!(self.out, "{value:?}") } else { write!(self.out, "\"{value:?}\"") }?)
    }

    fn decimal(&mut self, unscaled: &[u8], scale: i64) -> Result<(), AvroError> {
        let places = usize::try_from(scale.unsigned_abs()).unwrap_or(usize::MAX);
        if unscaled.len().max(places) > MAX_DECIMAL_BYTES {
            return self.quoted(None::<&str>);
        }
        let number = BigInt::from_signed_bytes_be(unscaled).to_string();
        let (sign, digits) = number.split_at(number.starts_with('-').into());
        if scale <= 0 {
            return Ok(write!(self.out, "{number}{}", "0".repeat(if digits == "0" { 0 } else { places }))?);
        }
        let digits = format!("{digits:0>width$}", width = places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        Ok(write!(self.out, "{sign}{whole}.{fraction}")?)
    }

    fn duration(&mut self, unit_nanos: i128) -> Result<SignedDuration, AvroError> {
        Ok(SignedDuration::from_nanos_i128(i128::from(read_long(self.input)?) * unit_nanos))
    }

    fn timestamp(&mut self, unit_nanos: i128, is_local: bool) -> Result<(), AvroError> {
        let time = Timestamp::from_duration(self.duration(unit_nanos)?).ok();
        if is_local { self.quoted(time.map(|time| Offset::UTC.to_datetime(time))) } else { self.quoted(time) }
    }

    fn time_of_day(&mut self, unit_nanos: i128) -> Result<(), AvroError> {
        let time = Time::midnight().checked_add(self.duration(unit_nanos)?).ok();
        self.quoted(time)
    }

    fn entries(&mut self, schema: &Schema, has_keys: bool, depth: usize) -> Result<(), AvroError> {
        let [open, close] = if has_keys { *b"{}" } else { *b"[]" };
        self.out.push(open);
        while let count @ 1.. = read_entry_count(self.input)? {
            for _ in 0..count {
                if has_keys {
                    let key = self.bytes()?;
                    self.string(key)?;
                    self.out.push(b':');
                }
                self.value(schema, depth + 1)?;
                self.out.push(b',');
            }
        }
        self.close(close);
        Ok(())
    }

    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    fn value(&mut self, schema: &Schema, depth: usize) -> Result<(), AvroError> {
        if depth > MAX_DEPTH {
            return Err(AvroError::TooDeep);
        } else if self.out.len() > self.limit {
            return Err(AvroError::RecordTooLong);
        }
        match schema {
            Schema::Null => Ok(self.out.write_all(b"null")?),
            Schema::Boolean => {
                let value = self.boolean()?;
                Ok(write!(self.out, "{value}")?)
            }
            Schema::Int | Schema::Long => {
                let value = read_long(self.input)?;
                Ok(self.out.write_all(itoa::Buffer::new().format(value).as_bytes())?)
            }
            Schema::Float => self.fixed().map(f32::from_le_bytes).and_then(|it| self.float(it, it.is_finite())),
            Schema::Double => self.fixed().map(f64::from_le_bytes).and_then(|it| self.float(it, it.is_finite())),
            Schema::String | Schema::Uuid(UuidSchema::String) => self.bytes().and_then(|text| self.string(text)),
            Schema::Bytes | Schema::Uuid(UuidSchema::Bytes) => read_length(self.input).and_then(|it| self.hex(it)),
            Schema::Fixed(fixed) | Schema::Duration(fixed) | Schema::Uuid(UuidSchema::Fixed(fixed)) => {
                self.hex(fixed.size)
            }
            Schema::Enum(choices) => self.choice(&choices.symbols).and_then(|symbol| self.string(symbol.as_bytes())),
            Schema::Union(union) => self.choice(union.variants()).and_then(|chosen| self.value(chosen, depth + 1)),
            Schema::Array(array) => self.entries(&array.items, false, depth),
            Schema::Map(map) => self.entries(&map.types, true, depth),
            Schema::Record(record) => {
                self.out.push(b'{');
                for field in &record.fields {
                    self.string(field.name.as_bytes())?;
                    self.out.push(b':');
                    self.value(&field.schema, depth + 1)?;
                    self.out.push(b',');
                }
                self.close(b'}');
                Ok(())
            }
            Schema::Decimal(decimal) => {
                let unscaled = match &decimal.inner {
                    InnerDecimalSchema::Bytes => self.bytes()?,
                    InnerDecimalSchema::Fixed(fixed) => self.take(fixed.size)?,
                };
                self.decimal(unscaled, decimal.scale.try_into().unwrap_or(i64::MAX))
            }
            Schema::BigDecimal => {
                let mut both = self.bytes()?;
                let length = read_length(&mut both)?;
                let unscaled = both.split_off(..length).ok_or(AvroError::CutShort)?;
                self.decimal(unscaled, read_long(&mut both)?)
            }
            Schema::Date => {
                let days = jiff::Span::new().try_days(read_long(self.input)?);
                self.quoted(days.and_then(|days| EPOCH.checked_add(days)).ok())
            }
            Schema::TimeMillis => self.time_of_day(1_000_000),
            Schema::TimeMicros => self.time_of_day(1000),
            Schema::TimestampMillis => self.timestamp(1_000_000, false),
            Schema::TimestampMicros => self.timestamp(1000, false),
            Schema::TimestampNanos => self.timestamp(1, false),
            Schema::LocalTimestampMillis => self.timestamp(1_000_000, true),
            Schema::LocalTimestampMicros => self.timestamp(1000, true),
            Schema::LocalTimestampNanos => self.timestamp(1, true),
            Schema::Ref { name } => {
                let unknown = || AvroError::Schema(format!("it does not define the type {name}"));
                self.value(self.named.get(name).ok_or_else(unknown)?, depth + 1)
            }
        }
    }

    fn boolean(&mut self) -> Result<bool, AvroError> {
        match self.fixed()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(AvroError::Damaged("a boolean is neither 0 nor 1")),
        }
    }
}
