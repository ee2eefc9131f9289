//! Finds the records: one after the other, inside a list, or behind the headers of 3GPP TS 32.297.

use std::ops::Range;

use super::BerOptions;
use super::element::{Damage, element, head};
use crate::decoded::{RawRecord, too_long, too_much_around};
use crate::{BATCH_ROWS, Compression, MAX_RECORD_BYTES, RawRecords};

/// Up to and with the lost-record indicator.
const SHORTEST_FILE_HEADER: usize = 48;
const BER_ENCODING: u8 = 1;

pub(super) struct Framer<'a> {
    options: &'a BerOptions,
    /// Of the input's front.
    offset: usize,
    count: u64,
    /// Where each element that is open ends, unless two zero bytes say that.
    open: Vec<Option<usize>>,
    has_found_list: bool,
    keeps_surroundings: bool,
    /// The file without its records, or the file header of TS 32.297.
    pub(super) surroundings: Vec<u8>,
}

/// How many bytes a step takes, and where in them a record is. `None` asks for more.
type Step = Result<Option<(usize, Option<Range<usize>>)>, String>;

fn number(bytes: &[u8], place: Range<usize>) -> Option<usize> {
    Some(bytes.get(place)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

/// The size of the header before a record of TS 32.297, and the size of that record.
pub(super) fn record_header(rest: &[u8]) -> Option<(usize, usize)> {
    Some((if rest.get(2)? >> 5 == 7 { 5 } else { 4 }, number(rest, 0..2)?))
}

impl<'a> Framer<'a> {
    pub(super) fn new(options: &'a BerOptions, keeps_surroundings: bool) -> Self {
        Self {
            options,
            offset: 0,
            count: 0,
            open: Vec::new(),
            has_found_list: false,
            keeps_surroundings,
            surroundings: Vec::new(),
        }
    }

    pub(super) fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, String> {
        if let Some(cause) = Compression::hidden_in(input).filter(|_| self.offset == 0 && self.options.skip_bytes == 0)
        {
            return Err(cause);
        }
        let (mut position, mut records) =
            (input.len().min(self.options.skip_bytes.saturating_sub(self.offset)), Vec::new());
        while records.len() < BATCH_ROWS {
            let (rest, at) = (&input[position..], self.offset + position);
            let step = if self.options.is_32297 { self.step_32297(rest, at) } else { self.step(rest, at) };
            let Some((length, record)) = step? else {
                if rest.len() > MAX_RECORD_BYTES {
                    return Err(too_long("byte", at as u64));
                }
                break;
            };
            if let Some(span) = record {
                self.count += 1;
                records.push(RawRecord::new(position + span.start..position + span.end, self.count));
            }
            position += length;
        }
        self.offset += position;
        if is_last && records.is_empty() && self.offset + input.len() > 0 {
            self.finish(position < input.len())?;
        }
        Ok(RawRecords::cut(input, position, records))
    }

    fn step(&mut self, rest: &[u8], at: usize) -> Step {
        let (path, depth) = (&self.options.list, self.open.len());
        let damaged = |why: &str| {
            let hint = if depth == 0 {
                "; if the file has padding or headers, set `filler`, `skip_bytes` or `framing` in the format"
            } else {
                ""
            };
            Err(format!("at byte {at}, {why}{hint}"))
        };
        let closing = match (self.open.last(), rest) {
            (Some(Some(end)), _) if at == *end => Some(0),
            (Some(Some(end)), _) if at > *end => return damaged(Damage::Short.why()),
            (Some(None), [0, 0, ..]) => Some(2),
            (_, []) | (Some(None), [0]) => return Ok(None),
            (None, [first, ..]) if self.options.filler.contains(first) => return Ok(Some((1, None))),
            _ => None,
        };
        if let Some(length) = closing {
            self.open.pop();
            return self.keep(&[0, 0]).map(|()| Some((length, None)));
        }
        let found = head(rest).and_then(|head| match head.length {
            _ if path.get(depth) == Some(&head.tag) && head.is_constructed => Ok((head, None)),
            Some(length) if length > MAX_RECORD_BYTES => Ok((head, Some(length))),
            _ => element(rest, 0).map(|whole| (head, Some(whole.end))),
        });
        match found {
            Err(Damage::Short) => Ok(None),
            Err(Damage::Invalid(why)) => damaged(why),
            Ok((_, Some(length))) if length > MAX_RECORD_BYTES => Err(too_long("byte", at as u64)
                + if path.is_empty() { "; if its records are inside it, set `records` in the format" } else { "" }),
            Ok((_, Some(length))) if depth == path.len() => Ok(Some((length, Some(0..length)))),
            Ok((head, Some(_)))
                if depth == 0 && self.options.file_tags.as_ref().is_some_and(|tags| !tags.contains(&head.tag)) =>
            {
                damaged(&format!("the grammar has no file that starts with the tag {}", head.tag))
            }
            Ok((_, Some(length))) => self.keep(&rest[..length]).map(|()| Some((length, None))),
            Ok((head, None)) => {
                self.open.push(head.length.map(|length| at + head.size + length));
                self.has_found_list |= self.open.len() == path.len();
                self.keep(&[&rest[..head.tag_size], &[0x80]].concat()).map(|()| Some((head.size, None)))
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.surroundings.extend_from_slice(if self.keeps_surroundings { bytes } else { &[] });
        match self.surroundings.len() {
            0..=MAX_RECORD_BYTES => Ok(()),
            _ => Err(too_much_around()),
        }
    }

    fn step_32297(&mut self, rest: &[u8], at: usize) -> Step {
        if self.surroundings.is_empty() {
            return match number(rest, 4..8) {
                Some(length @ SHORTEST_FILE_HEADER..=MAX_RECORD_BYTES) => Ok(rest.get(..length).map(|header| {
                    self.surroundings = header.to_vec();
                    (length, None)
                })),
                Some(length) => Err(format!("it gives its header's length as {length}, so it is no file of TS 32.297")),
                None => Ok(None),
            };
        }
        let Some((start, length)) = record_header(rest).filter(|(start, length)| start + length <= rest.len()) else {
            return Ok(None);
        };
        if rest[3] >> 5 != BER_ENCODING || length == 0 {
            return Err(format!("the record at byte {at} is empty, or its header says that it is not BER"));
        }
        Ok(Some((start + length, Some(start..start + length))))
    }

    fn finish(&self, has_bytes_left: bool) -> Result<(), String> {
        let stated = |place| number(&self.surroundings, place).filter(|_| self.options.is_32297);
        let length = self.offset.saturating_sub(self.options.skip_bytes);
        if has_bytes_left || !self.open.is_empty() || self.offset < self.options.skip_bytes {
            Err(format!(
                "it ends inside an element, after byte {}: it is cut short, is not BER, or is padded and needs `filler`",
                self.offset
            ))
        } else if let Some(stated) = stated(0..4).filter(|stated| *stated != length) {
            Err(format!("its header says that it has {stated} bytes, and it has {length}"))
        } else if let Some(stated) = stated(18..22).filter(|stated| *stated as u64 != self.count) {
            Err(format!("its header says that it has {stated} records, and it has {}", self.count))
        } else if !self.options.list.is_empty() && !self.has_found_list && self.options.file_tags.is_none() {
            Err("it has no list where `records` says; `millrace inspect` shows what it has".into())
        } else {
            Ok(())
        }
    }
}
