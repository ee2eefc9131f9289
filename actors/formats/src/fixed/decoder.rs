//! Cuts the input into records, at line ends or by their length.

use std::collections::BTreeMap;

use arrow_array::ArrayRef;

use super::joined::{JoinedLineFinder, UsualLength};
use super::lengths::RecordLengths;
use super::slicer::width;
use super::{Content, FixedOptions};
use crate::input::config::Role;
use crate::input::decoder::Decoder;
use crate::input::editing::FieldEditError;
use crate::input::error::FormatError;
use crate::input::lines::Lines;
use crate::input::raw::RawRecord;
use crate::input::row_errors::RowErrors;

use crate::{BATCH_ROWS, DecodingConfig, InputError, RawRecords};

#[derive(Debug, thiserror::Error)]
enum FixedError {
    #[error(
        "the file has no line end, but is long enough for several records; set `record_length` in the format, or `line_length`"
    )]
    NoLineEnd,

    #[error(
        "the input ends inside the record at byte {at}: it is cut short, or `record_length` is wrong, or it is padded and needs `filler`"
    )]
    Truncated { at: u64 },
    #[error("the file has {length} bytes, fewer than `skip_bytes`")]
    ShorterThanSkipped { length: u64 },
}

impl FormatError for FixedError {}

pub(super) struct FixedDecoder<'a> {
    options: &'a FixedOptions,
    config: &'a DecodingConfig,
    lines: Option<Lines<'a>>,
    /// How many bytes of the file have been framed. `count` is the same for records.
    offset: u64,
    count: u64,
    /// For each record type that had joined lines in the last batch, the usual length that showed it. It is stored with
    /// the rejects, because a replay sees only the rejected lines and could not work it out again.
    usual_lengths: BTreeMap<usize, UsualLength>,
}

impl<'a> FixedDecoder<'a> {
    pub(super) fn new(options: &'a FixedOptions, config: &'a DecodingConfig) -> Self {
        Self {
            options,
            config,
            lines: options.lines().map(Lines::new),
            offset: 0,
            count: 0,
            usual_lengths: BTreeMap::new(),
        }
    }

    /// Whether this whole file seems to be several records without line ends. Read as one line, it would lose every
    /// record but the first.
    fn may_lack_line_ends(&self, file: &[u8]) -> bool {
        let widest =
            || self.config.record_types.iter().map(|record_type| width(&record_type.schema.fields)).max().unwrap_or(0);
        self.options.finds_joined_lines && memchr::memchr2(b'\n', b'\r', file).is_none() && file.len() >= 2 * widest()
    }

    fn reject_joined_lines(&mut self, record_type: usize, raw: &RawRecords, rows: &[usize], errors: &mut RowErrors) {
        let finder = JoinedLineFinder { options: self.options, config: self.config, record_type };
        let Some(usual) = self.usual_lengths.get(&record_type).copied().or_else(|| finder.usual_length(raw, rows))
        else {
            return;
        };
        for at in finder.joined(usual, raw, rows) {
            let help = "if lines may be this long, set `line_length` in the format";
            errors.add(at, format!("the line seems to be two records that have run together; {help}"));
            self.usual_lengths.insert(record_type, usual);
        }
    }
}

impl Decoder for FixedDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, InputError> {
        self.usual_lengths.clear();
        if self.offset == 0 && is_last && self.may_lack_line_ends(input) {
            return Err(FixedError::NoLineEnd.into());
        } else if let Some(lines) = &mut self.lines {
            let before = input.len();
            let raw = lines.frame(input, is_last);
            self.offset += (before - input.len()) as u64;
            return raw;
        }
        let mut records = Vec::new();
        let skip = self.options.skip_bytes as u64;
        let mut position = input.len().min(skip.saturating_sub(self.offset) as usize);
        while records.len() < BATCH_ROWS && position < input.len() {
            let rest = &input[position..];
            let at = self.offset + position as u64;
            let lengths = RecordLengths { options: self.options, config: self.config, is_first: self.count == 0 };
            match self.options.padding.length(rest, at, is_last, &lengths)? {
                Some(0) => {}
                Some(padding) => {
                    position += padding;
                    continue;
                }
                None => break,
            }
            let length = match lengths.next(rest, at)? {
                Some(length) if length <= rest.len() => length,
                _ if !is_last => break,
                _ if self.options.content == Content::SingleField => rest.len(),
                // Editors add a final line end even to a file that has no other.
                _ if self.options.content == Content::Text && matches!(rest, b"\n" | b"\r\n") => break,
                _ => {
                    return Err(FixedError::Truncated { at }.into());
                }
            };
            self.count += 1;
            records.push(RawRecord::new(position + self.options.record_header..position + length, self.count));
            position += length;
        }
        self.offset += position as u64;
        if is_last && (1..skip).contains(&self.offset) {
            return Err(FixedError::ShorterThanSkipped { length: self.offset }.into());
        }
        Ok(RawRecords::cut(input, position, records))
    }

    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        if self.options.finds_joined_lines && self.config.record_types[record_type].role == Role::Data {
            self.reject_joined_lines(record_type, raw, rows, errors);
        }
        self.options.columns(
            &self.config.record_types[record_type].schema.fields,
            &self.config.local,
            raw,
            rows,
            errors,
        )
    }

    fn load_batch(&mut self, raw: &mut RawRecords) -> Result<(), InputError> {
        self.usual_lengths = serde_json::from_slice(&raw.preamble).unwrap_or_default();
        Ok(())
    }

    fn with_field(
        &self,
        raw: &RawRecords,
        record_type: usize,
        field: usize,
        value: &str,
    ) -> Result<Vec<u8>, FieldEditError> {
        self.options.with_value(&raw.bytes, &self.config.record_types[record_type].schema.fields, field, value)
    }

    fn take_preamble(&mut self) -> Option<Vec<u8>> {
        (!self.usual_lengths.is_empty())
            .then(|| serde_json::json!(std::mem::take(&mut self.usual_lengths)).to_string().into_bytes())
    }
}
