//! Finds records and fields. Most lines have no quotes, and are scanned 64 bytes at a time.

use std::collections::HashMap;

use memchr::{memchr2, memchr3};
use wide::u8x16;

use super::dialect::Dialect;
use super::error::QuoteError;
use crate::input::lines::line_at;
use crate::{BATCH_ROWS, MAX_RECORD_BYTES};

/// Where a field's content is, without the quotes around it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    start: u32,
    /// With `ESCAPED` set, the content holds escapes or doubled quotes.
    end: u32,
}

const ESCAPED: u32 = 1 << 31;
/// The most dead ends that one malformed record adds. That is enough for a whole batch, and each batch costs a pass
/// over the input anyway.
const MAX_DEAD_ENDS: usize = 2 * BATCH_ROWS;

impl Span {
    #[inline]
    fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub(super) fn range(self) -> std::ops::Range<usize> {
        self.start as usize..(self.end & !ESCAPED) as usize
    }

    /// The same field, in a record that starts `by` bytes later.
    pub(super) fn moved(self, by: u32) -> Self {
        Self { start: self.start + by, end: self.end + by }
    }

    #[inline]
    pub(super) fn is_escaped(self) -> bool {
        self.end & ESCAPED != 0
    }
}

/// One record, whose fields have been appended to the caller's spans.
pub(super) struct Record {
    pub(super) start: usize,
    /// The offset of the line end.
    pub(super) end: usize,
    /// How many lines it takes.
    pub(super) lines: u64,
    /// Set if its quotes are wrong. The record then has no fields, and ends with the line on which its first quote
    /// opens.
    pub(super) error: Option<QuoteError>,
}

impl Record {
    #[inline]
    pub(super) fn is_empty(&self, fields: &[Span], input: &[u8]) -> bool {
        self.error.is_none() && fields.iter().all(|span| input[span.range()].trim_ascii().is_empty())
    }
}

pub(super) struct Scanner<'a> {
    input: &'a [u8],
    dialect: &'a Dialect,
    /// The delimiter's first byte, the quote and the escape.
    special: [u8; 3],
    /// The delimiter, if it is one byte.
    delimiter: Option<u8>,
    is_last: bool,
    /// Where the next record starts.
    pub(super) position: usize,
    /// One bit for each delimiter, quote and line end not yet visited in the 64 bytes from `window`.
    marks: u64,
    window: usize,
    /// The starts of the multi-line fields that have led to an error. The lines after a stray quote are scanned again.
    /// Without this map, each of them could scan the same long way to the same error, in quadratic time.
    dead_ends: HashMap<u32, QuoteError>,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(input: &'a [u8], position: usize, dialect: &'a Dialect, is_last: bool) -> Self {
        let first = dialect.delimiter.as_bytes()[0];
        let special = [first, dialect.quote.unwrap_or(first), dialect.escape.unwrap_or(first)];
        let delimiter = (dialect.delimiter.len() == 1).then_some(first);
        let mut scanner = Self {
            input,
            dialect,
            special,
            delimiter,
            is_last,
            position,
            marks: 0,
            window: 0,
            dead_ends: HashMap::new(),
        };
        scanner.look_from(position);
        scanner
    }

    #[inline]
    fn look_from(&mut self, window: usize) {
        let rest = self.input.get(window..).unwrap_or_default();
        self.window = window;
        self.marks = match rest.first_chunk() {
            Some(bytes) => marks(bytes, self.special),
            None => {
                let mut padded = [0xff; 64];
                padded[..rest.len()].copy_from_slice(rest);
                marks(&padded, self.special)
            }
        };
    }

    /// Finds the next record, and appends its fields to `spans`. If no whole record is left, it returns `None` and
    /// appends nothing.
    #[inline]
    pub(super) fn next(&mut self, spans: &mut Vec<Span>) -> Option<Record> {
        let start = self.position;
        let first_span = spans.len();
        let mut field = start;
        loop {
            while self.marks == 0 {
                if self.window + 64 >= self.input.len() {
                    return self.next_slowly(spans, first_span);
                }
                self.look_from(self.window + 64);
            }
            let at = self.window + self.marks.trailing_zeros() as usize;
            self.marks &= self.marks - 1;
            let byte = self.input[at];
            spans.push(Span::new(field, at));
            field = at + 1;
            if Some(byte) == self.delimiter {
                continue;
            }
            if byte == b'\n' {
                self.position = field;
            } else if byte == b'\r' && self.input.get(field) == Some(&b'\n') {
                self.position = field + 1;
                self.look_from(self.position);
            } else {
                return self.next_slowly(spans, first_span);
            }
            return Some(Record { start, end: at, lines: 1, error: None });
        }
    }

    /// The slow path. It scans the record again from its start, and handles quotes, lone carriage returns and the end
    /// of the input.
    #[inline(never)]
    fn next_slowly(&mut self, spans: &mut Vec<Span>, first_span: usize) -> Option<Record> {
        spans.truncate(first_span);
        let record = if self.position < self.input.len() { self.slow_record(spans) } else { None };
        if record.as_ref().is_none_or(|record| record.error.is_some()) {
            spans.truncate(first_span);
        }
        self.look_from(self.position);
        record
    }

    fn slow_record(&mut self, spans: &mut Vec<Span>) -> Option<Record> {
        let start = self.position;
        let first_span = spans.len();
        let (end, error) = match self.fields(spans)? {
            Ok(end) => (end, None),
            Err(error) => (self.end_of_malformed(&spans[first_span..], error)?, Some(error)),
        };
        let lines = 1 + line_ends(&self.input[start..end]);
        self.position = match self.input[end..] {
            [b'\r'] if !self.is_last => return None,
            [b'\r', b'\n', ..] => end + 2,
            [] => end,
            _ => end + 1,
        };
        Some(Record { start, end, lines, error })
    }

    /// Where a malformed record ends: on the line of its first quote, so that a stray quote does not swallow the
    /// following lines.
    #[cold]
    fn end_of_malformed(&mut self, fields: &[Span], error: QuoteError) -> Option<usize> {
        let input = self.input;
        let is_quoted = |start: &usize| *start > self.position && Some(input[start - 1]) == self.dialect.quote;
        let last_end = fields.last().map_or(self.position, |span| span.range().end);
        let opening = fields.iter().map(|span| span.range().start).find(is_quoted).unwrap_or(last_end);
        let spanning = fields.iter().filter(|span| memchr2(b'\n', b'\r', &input[span.range()]).is_some());
        self.dead_ends.extend(spanning.take(MAX_DEAD_ENDS).map(|span| (span.start, error)));
        self.found_or_end(opening, memchr2(b'\n', b'\r', &input[opening..]))
    }

    /// Skips one line, and ignores any quotes in it. Returns `None` if no whole line is left.
    pub(super) fn skip_line(&mut self) -> Option<()> {
        (_, self.position) = line_at(self.input, self.position, self.is_last)?;
        self.look_from(self.position);
        Some(())
    }

    fn found_or_end(&self, from: usize, found: Option<usize>) -> Option<usize> {
        found.map(|at| from + at).or(self.is_last.then_some(self.input.len()))
    }

    /// Appends the fields of one record, and returns where the last one ends. `None` asks for more input.
    fn fields(&self, spans: &mut Vec<Span>) -> Option<Result<usize, QuoteError>> {
        let mut at = self.position;
        let delimiter = self.dialect.delimiter.as_bytes();
        loop {
            let opening = self.after_padding(at);
            if self.input.get(opening).is_some_and(|byte| Some(*byte) == self.dialect.quote) {
                let Some(span) = self.quoted(opening + 1)? else { return Some(Err(QuoteError::Unclosed)) };
                spans.push(span);
                at = self.after_padding(span.range().end + 1);
            } else {
                let span = self.unquoted(at)?;
                spans.push(span);
                at = span.range().end;
            }
            if !self.dead_ends.is_empty()
                && let Some(error) = spans.last().and_then(|span| self.dead_ends.get(&span.start))
            {
                return Some(Err(*error));
            }
            match &self.input[at..] {
                rest if rest.starts_with(delimiter) => at += delimiter.len(),
                rest if !self.is_last && delimiter.starts_with(rest) => return None,
                [] if self.is_escaped_at(self.position, at) => return Some(Err(QuoteError::TrailingEscape)),
                [] | [b'\n' | b'\r', ..] => return Some(Ok(at)),
                _ => return Some(Err(QuoteError::TextAfterQuote)),
            }
        }
    }

    fn after_padding(&self, at: usize) -> usize {
        let is_padding = |byte: &&u8| self.dialect.trim && **byte != self.special[0] && b" \t".contains(byte);
        at + self.input[at..].iter().take_while(is_padding).count()
    }

    /// Whether the byte at `end` is escaped, which it is after an odd number of escapes.
    fn is_escaped_at(&self, start: usize, end: usize) -> bool {
        self.input[start..end].iter().rev().take_while(|byte| Some(**byte) == self.dialect.escape).count() % 2 == 1
    }

    /// `None` asks for more input.
    fn unquoted(&self, start: usize) -> Option<Span> {
        let mut at = start;
        let mut flag = 0;
        loop {
            let end = self.found_or_end(at, memchr3(self.special[0], b'\n', b'\r', &self.input[at..]))?;
            let is_escaped_at = self.is_escaped_at(at, end);
            if self.dialect.escape.is_some_and(|escape| self.input[at..end].contains(&escape)) {
                flag = ESCAPED;
            }
            at = match &self.input[end..] {
                [] => end,
                [b'\r', b'\n', ..] if is_escaped_at => end + 2,
                _ if is_escaped_at => end + 1,
                [b'\n' | b'\r', ..] => end,
                rest if rest.starts_with(self.dialect.delimiter.as_bytes()) => end,
                _ => end + 1,
            };
            if at == end {
                return Some(Span { start: start as u32, end: end as u32 | flag });
            }
        }
    }

    /// The outer `None` asks for more input; the inner one is a quote that never closes.
    fn quoted(&self, start: usize) -> Option<Option<Span>> {
        let searched = &self.input[..self.input.len().min(start + MAX_RECORD_BYTES)];
        let quote = self.special[1];
        let escape = self.dialect.escape.unwrap_or(self.special[1]);
        let mut at = start;
        let mut flag = 0;
        while let Some(found) = searched.get(at..).and_then(|rest| memchr2(quote, escape, rest)).map(|found| at + found)
        {
            match self.input.get(found + 1) {
                next if self.input[found] != quote || (escape == quote && next == Some(&quote)) => {
                    at = found + 2;
                    flag = ESCAPED;
                }
                None if !self.is_last => return None,
                _ => return Some(Some(Span { start: start as u32, end: found as u32 | flag })),
            }
        }
        (self.is_last || searched.len() < self.input.len()).then_some(None)
    }
}

#[inline]
fn marks(bytes: &[u8; 64], special: [u8; 3]) -> u64 {
    let [delimiter, quote, escape] = special;
    let mut marks = 0;
    for (part, sixteen) in bytes.as_chunks::<16>().0.iter().enumerate() {
        let lanes = u8x16::from_array(*sixteen);
        let is = |byte| lanes.simd_eq(u8x16::splat(byte));
        marks |=
            u64::from((is(delimiter) | is(quote) | is(escape) | is(b'\n') | is(b'\r')).to_bitmask()) << (16 * part);
    }
    marks
}

fn line_ends(bytes: &[u8]) -> u64 {
    let is_half_of_a_pair = |at: &usize| bytes[*at..].starts_with(b"\r\n");
    memchr::memchr2_iter(b'\n', b'\r', bytes).filter(|at| !is_half_of_a_pair(at)).count() as u64
}
