//! Cuts the input into records, at line ends or by their length.

use arrow_array::ArrayRef;

use super::slicer::width;
use super::{Content, FixedOptions, Framing};
use crate::cells::Faults;
use crate::decoded::{Decoder, RawRecord, too_long};
use crate::lines::Lines;
use crate::value::integer;
use crate::{BATCH_ROWS, Feed, MAX_RECORD_BYTES, RawRecords};

pub(crate) struct FixedDecoder<'a> {
    options: &'a FixedOptions,
    feed: &'a Feed,
    lines: Option<Lines<'a>>,
    /// How many bytes and records have been taken.
    offset: u64,
    count: u64,
}

impl<'a> FixedDecoder<'a> {
    pub(crate) fn new(options: &'a FixedOptions, feed: &'a Feed) -> Self {
        Self { options, feed, lines: options.lines().map(Lines::new), offset: 0, count: 0 }
    }

    /// Read as one line, such a file would lose all records but the first.
    fn may_lack_line_ends(&self, file: &[u8]) -> bool {
        let widest = || self.feed.shapes.iter().map(|shape| width(&shape.schema.fields)).max().unwrap_or(0);
        let has_any_length =
            self.lines.is_some() && self.options.content == Content::Text && self.options.line_lengths.is_empty();
        has_any_length && memchr::memchr2(b'\n', b'\r', file).is_none() && file.len() >= 2 * widest()
    }

    /// The length of the record at the front, once that is known.
    fn length(&self, rest: &[u8], at: u64) -> Result<Option<usize>, String> {
        let (offset, length, add) = match self.options.framing {
            Framing::Stated { offset, length, add } => (offset, length, add),
            Framing::Every(length) => return Ok(Some(length)),
            Framing::Lines(_) => unreachable!("lines are found by their ends"),
        };
        let Some(stated) = rest.get(offset..offset + length) else { return Ok(None) };
        match integer(stated, false, self.options.is_little_endian)? as usize + add {
            whole if whole > MAX_RECORD_BYTES => Err(too_long("byte", at)),
            whole if whole < offset + length => {
                Err(format!("the record at byte {at} gives its length as {whole}, which is too short"))
            }
            whole => Ok(Some(whole)),
        }
    }
}

impl Decoder for FixedDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, String> {
        if self.offset == 0 && is_last && self.may_lack_line_ends(input) {
            return Err(
                "it has no line end, and room for several records; set `record_length` in the format, or `line_length`"
                    .into(),
            );
        } else if let Some(lines) = &mut self.lines {
            let (before, raw) = (input.len(), lines.frame(input, is_last));
            self.offset += (before - input.len()) as u64;
            return raw;
        }
        let (mut records, skip) = (Vec::new(), self.options.skip_bytes as u64);
        let mut position = input.len().min(skip.saturating_sub(self.offset) as usize);
        while records.len() < BATCH_ROWS && position < input.len() {
            let (rest, at) = (&input[position..], self.offset + position as u64);
            let length = match self.length(rest, at)? {
                Some(length) if length <= rest.len() => length,
                _ if !is_last => break,
                _ if self.options.content == Content::Whole => rest.len(),
                // Editors end even such a file with a line end.
                _ if self.options.content == Content::Text && matches!(rest, b"\n" | b"\r\n") => break,
                _ => {
                    return Err(format!(
                        "it ends inside the record at byte {at}: it is cut short, or `record_length` is wrong"
                    ));
                }
            };
            self.count += 1;
            records.push(RawRecord::new(position..position + length, self.count));
            position += length;
        }
        self.offset += position as u64;
        if is_last && (1..skip).contains(&self.offset) {
            return Err(format!("it has {} bytes, fewer than `skip_bytes`", self.offset));
        }
        Ok(RawRecords::cut(input, position, records))
    }

    fn columns(&mut self, shape: usize, raw: &RawRecords, rows: &[usize], faults: &mut Faults) -> Vec<ArrayRef> {
        self.options.columns(&self.feed.shapes[shape].schema.fields, &self.feed.local, raw, rows, faults)
    }
}
