//! Finds records and fields. Lines without quotes, the usual kind, are cut 64 bytes at a time.

use memchr::{memchr, memchr2, memchr3};
use wide::u8x16;

use crate::MAX_RECORD_BYTES;

/// Where a field's content is, without the quotes around it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    start: u32,
    /// With `ESCAPED` set, the content holds doubled quotes.
    end: u32,
}

const ESCAPED: u32 = 1 << 31;

impl Span {
    #[inline]
    fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub(super) fn range(self) -> std::ops::Range<usize> {
        self.start as usize..(self.end & !ESCAPED) as usize
    }

    #[inline]
    pub(super) fn is_escaped(self) -> bool {
        self.end & ESCAPED != 0
    }
}

/// One record, whose fields have been appended to the caller's spans.
pub(super) struct Record {
    pub(super) start: usize,
    /// Before the line end.
    pub(super) end: usize,
    /// How many lines it takes.
    pub(super) lines: u64,
    /// Why its quotes cannot be trusted. It then has no fields, and is one line long.
    pub(super) fault: Option<&'static str>,
}

pub(super) struct Scanner<'a> {
    input: &'a [u8],
    delimiter: u8,
    is_last: bool,
    /// Where the next record starts.
    pub(super) position: usize,
    /// One bit for each delimiter, quote and line end not yet visited in the 64 bytes from `window`.
    marks: u64,
    window: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(input: &'a [u8], position: usize, delimiter: u8, is_last: bool) -> Self {
        let mut scanner = Self { input, delimiter, is_last, position, marks: 0, window: 0 };
        scanner.look_from(position);
        scanner
    }

    #[inline]
    fn look_from(&mut self, window: usize) {
        let rest = self.input.get(window..).unwrap_or_default();
        self.window = window;
        self.marks = match rest.first_chunk() {
            Some(bytes) => marks(bytes, self.delimiter),
            None => {
                let mut padded = [0xff; 64];
                padded[..rest.len()].copy_from_slice(rest);
                marks(&padded, self.delimiter)
            }
        };
    }

    /// `None` where no whole record is left. Then `spans` is as it was.
    #[inline]
    pub(super) fn next(&mut self, spans: &mut Vec<Span>) -> Option<Record> {
        let (start, first_span) = (self.position, spans.len());
        let mut field = start;
        loop {
            while self.marks == 0 {
                if self.window + 64 >= self.input.len() {
                    return self.next_with_care(spans, first_span);
                }
                self.look_from(self.window + 64);
            }
            let at = self.window + self.marks.trailing_zeros() as usize;
            self.marks &= self.marks - 1;
            let byte = self.input[at];
            spans.push(Span::new(field, at));
            field = at + 1;
            if byte == self.delimiter {
                continue;
            }
            if byte == b'\n' {
                self.position = field;
            } else if byte == b'\r' && self.input.get(field) == Some(&b'\n') {
                self.position = field + 1;
                self.look_from(self.position);
            } else {
                return self.next_with_care(spans, first_span);
            }
            return Some(Record { start, end: at, lines: 1, fault: None });
        }
    }

    /// Reads the record again from its start, with quotes, lone carriage returns and the end of the input in mind.
    #[inline(never)]
    fn next_with_care(&mut self, spans: &mut Vec<Span>, first_span: usize) -> Option<Record> {
        spans.truncate(first_span);
        let record = if self.position < self.input.len() { self.careful_record(spans) } else { None };
        if record.as_ref().is_none_or(|record| record.fault.is_some()) {
            spans.truncate(first_span);
        }
        self.look_from(self.position);
        record
    }

    fn careful_record(&mut self, spans: &mut Vec<Span>) -> Option<Record> {
        let start = self.position;
        let (end, lines, fault) = match self.fields(spans)? {
            Ok(end) => (end, 1 + line_ends(&self.input[start..end]), None),
            // A stray quote must not swallow the lines after it, so only its own line is given up.
            Err(fault) => (self.found_or_end(start, memchr2(b'\n', b'\r', &self.input[start..]))?, 1, Some(fault)),
        };
        self.position = match self.input[end..] {
            [b'\r'] if !self.is_last => return None,
            [b'\r', b'\n', ..] => end + 2,
            [] => end,
            _ => end + 1,
        };
        Some(Record { start, end, lines, fault })
    }

    fn found_or_end(&self, from: usize, found: Option<usize>) -> Option<usize> {
        found.map(|at| from + at).or(self.is_last.then_some(self.input.len()))
    }

    /// Where the record's last field ends.
    fn fields(&self, spans: &mut Vec<Span>) -> Option<Result<usize, &'static str>> {
        let mut at = self.position;
        loop {
            if self.input.get(at) == Some(&b'"') {
                let Some(span) = self.quoted(at + 1)? else { return Some(Err("a quote opens and never closes")) };
                spans.push(span);
                at = span.range().end + 1;
            } else {
                let end = self.found_or_end(at, memchr3(self.delimiter, b'\n', b'\r', &self.input[at..]))?;
                spans.push(Span::new(at, end));
                at = end;
            }
            match self.input.get(at) {
                None | Some(b'\n' | b'\r') => return Some(Ok(at)),
                Some(byte) if *byte == self.delimiter => at += 1,
                Some(_) => return Some(Err("a field starts with a quote and does not end with one")),
            }
        }
    }

    /// The outer `None` asks for more input; the inner one is a quote that never closes.
    fn quoted(&self, start: usize) -> Option<Option<Span>> {
        let searched = &self.input[..self.input.len().min(start + MAX_RECORD_BYTES)];
        let (mut at, mut flag) = (start, 0);
        while let Some(quote) = searched.get(at..).and_then(|rest| memchr(b'"', rest)).map(|found| at + found) {
            match self.input.get(quote + 1) {
                Some(b'"') => (at, flag) = (quote + 2, ESCAPED),
                None if !self.is_last => return None,
                _ => return Some(Some(Span { start: start as u32, end: quote as u32 | flag })),
            }
        }
        (self.is_last || searched.len() < self.input.len()).then_some(None)
    }
}

#[inline]
fn marks(bytes: &[u8; 64], delimiter: u8) -> u64 {
    let mut marks = 0;
    for (part, sixteen) in bytes.as_chunks::<16>().0.iter().enumerate() {
        let lanes = u8x16::from_array(*sixteen);
        let is = |byte| lanes.simd_eq(u8x16::splat(byte));
        marks |= u64::from((is(delimiter) | is(b'"') | is(b'\n') | is(b'\r')).to_bitmask()) << (16 * part);
    }
    marks
}

fn line_ends(bytes: &[u8]) -> u64 {
    let is_half_of_a_pair = |at: &usize| bytes[*at..].starts_with(b"\r\n");
    memchr::memchr2_iter(b'\n', b'\r', bytes).filter(|at| !is_half_of_a_pair(at)).count() as u64
}
