//! Fields that come from a record's message and not from its content, such as a key or a header.
//!
//! Their values stand in front of the record's own bytes, as a JSON object and a tab. So they stay with a record that is
//! rejected, edited and replayed. The batch's preamble says whether its records have that prefix.

use std::io::Write;

use arrow_array::ArrayRef;
use serde_json::{Map, Value};

use crate::value::parse_column;
use crate::{Decoded, DecodingConfig, Field, Framed, Malformed, RawRecords, Type};

const PREAMBLE_MARK: &[u8] = b"\0metadata\n";
/// The only member of the object that stands for bytes which are not text.
const HEX: &str = "hex";

pub enum MetadataValue<'a> {
    Null,
    Int(i64),
    /// In microseconds since the epoch.
    Time(i64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
}

/// The values of one message.
#[derive(Default)]
pub struct MetadataPrefix(Vec<u8>);

impl MetadataPrefix {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn add(&mut self, field: &str, value: MetadataValue) {
        let out = &mut self.0;
        out.push(if out.is_empty() { b'{' } else { b',' });
        let written = write!(out, "{}:", Value::from(field)).and_then(|()| match value {
            MetadataValue::Null => write!(out, "null"),
            MetadataValue::Int(number) => write!(out, "\"{number}\""),
            MetadataValue::Time(micros) => write!(out, "\"{}\"", crate::value::instant(micros)),
            MetadataValue::Text(bytes) if let Ok(text) = str::from_utf8(bytes) => write!(out, "{}", Value::from(text)),
            MetadataValue::Text(bytes) | MetadataValue::Bytes(bytes) => {
                write!(out, "{{\"{HEX}\":\"{}\"}}", hex::encode(bytes))
            }
        });
        written.expect("writing to memory cannot fail");
    }

    /// Puts the values in front of each record.
    pub fn attach(&self, framed: Framed) -> Framed {
        if self.0.is_empty() || framed.refusal.is_some() {
            return framed;
        }
        let mut bytes = Vec::with_capacity(framed.bytes.len() + framed.ends.len() * (self.0.len() + 2));
        let with_prefix = |record: &[u8]| {
            [&self.0[..], b"}\t", record].into_iter().for_each(|part| bytes.extend_from_slice(part));
            bytes.len() as u32
        };
        let ends = framed.records().map(with_prefix).collect();
        Framed { preamble: [PREAMBLE_MARK, &framed.preamble].concat(), bytes, ends, ..framed }
    }
}

/// The preamble that the format needs, if the records have metadata.
pub(super) fn inner_preamble(preamble: &[u8]) -> Option<&[u8]> {
    preamble.strip_prefix(PREAMBLE_MARK)
}

/// The metadata with its tab, and the record's own bytes.
pub(super) fn split(record: &[u8]) -> (&[u8], &[u8]) {
    record.split_at(memchr::memchr(b'\t', record).map_or(0, |tab| tab + 1))
}

fn text_of<'a>(field: &Field, values: &'a Option<Map<String, Value>>) -> Result<&'a str, &'static str> {
    match values.as_ref().ok_or("the record does not start with a JSON object and a tab")?.get(&field.name) {
        None | Some(Value::Null) => Ok(""),
        Some(Value::String(text)) => Ok(text),
        Some(bytes) if field.ty == Type::Bytes => bytes[HEX].as_str().ok_or("the value is not text"),
        Some(_) => Err("the message's value is not UTF-8 text"),
    }
}

impl DecodingConfig {
    /// Adds fields behind those of each record type. They are NULL in a record that has come without a message.
    #[must_use]
    pub fn with_metadata(self, metadata: Vec<Field>) -> Self {
        Self { metadata, ..self }
    }

    pub fn metadata(&self) -> &[Field] {
        &self.metadata
    }

    pub(super) fn absent_metadata(&self, rows: usize) -> impl Iterator<Item = ArrayRef> {
        self.metadata.iter().map(move |field| arrow_array::new_null_array(&field.ty.arrow(), rows))
    }

    /// `preamble` is the [`inner_preamble`].
    pub(super) fn decode_with_metadata(&self, preamble: &[u8], records: &[&[u8]]) -> Decoded {
        let Decoded { mut types, mut malformed, raw } =
            self.decode_content(preamble, records.iter().map(|record| split(record).1));
        let values = Vec::from_iter(records.iter().map(|record| serde_json::from_slice(split(record).0).ok()));
        for of_type in &mut types {
            let rows = match &of_type.rows {
                Some(rows) => rows.iter().map(|row| *row as usize).collect(),
                None => Vec::from_iter(0..records.len()),
            };
            let first = of_type.columns.len() - self.metadata.len();
            for (column, field) in of_type.columns[first..].iter_mut().zip(&self.metadata) {
                let mut refuse = |at: usize, why: &str| {
                    malformed.push(Malformed { row: rows[at], detail: format!("{}: {why}", field.name) });
                };
                let text = |(at, row): (usize, &usize)| {
                    text_of(field, &values[*row]).inspect_err(|why| refuse(at, why)).unwrap_or_default().as_bytes()
                };
                let texts = Vec::from_iter(rows.iter().enumerate().map(text));
                *column = parse_column(field.ty, &jiff::tz::TimeZone::UTC, texts.into_iter(), &mut refuse);
            }
        }
        malformed.sort_by_key(|bad| bad.row);
        malformed.dedup_by_key(|bad| bad.row);
        let raw = RawRecords { preamble: [PREAMBLE_MARK, &raw.preamble].concat(), ..RawRecords::of(records) };
        Decoded { types, malformed, raw }
    }
}
