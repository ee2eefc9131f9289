//! Finds the records in a stream whose bytes arrive in pieces, such as a connection.

use std::sync::Arc;

use memchr::{memchr, memrchr, memrchr2};

use super::decoder::Decoder;
use crate::{Decoded, DecodingConfig, InputError, RawRecords};

/// Up to a batch of whole records, as bytes. It can be stored, and decoded later by an edited app.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Framed {
    /// What a decoder needs besides the records, such as a CSV header line.
    pub preamble: Vec<u8>,
    pub bytes: Vec<u8>,
    /// Where each record ends.
    pub ends: Vec<u32>,
    /// If set, the bytes are not decoded, but rejected with this detail.
    pub refusal: Option<String>,
    /// Whose event time the records advance, if the source has several senders within one unit.
    pub sender: Option<Arc<str>>,
}

impl Framed {
    /// One record that is to be rejected.
    pub fn refused(bytes: Vec<u8>, why: String) -> Self {
        Self { ends: vec![bytes.len() as u32], bytes, refusal: Some(why), ..Self::default() }
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, end)| &self.bytes[start as usize..*end as usize])
    }

    /// Whether the two can be decoded as one batch.
    pub fn is_like(&self, other: &Self) -> bool {
        self.preamble == other.preamble && self.refusal == other.refusal && self.sender == other.sender
    }

    /// Adds the records of a part that [is like](Self::is_like) this one.
    pub fn append(&mut self, other: &Self) {
        let start = self.bytes.len() as u32;
        self.ends.extend(other.ends.iter().map(|end| start + end));
        self.bytes.extend_from_slice(&other.bytes);
    }
}

/// What follows the bytes that a framer is given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Continuation {
    More,
    End,
    /// The stream has broken off, perhaps in the middle of a line.
    Break,
}

pub struct Framer<'a> {
    decoder: Box<dyn Decoder + 'a>,
    transcoder: Option<encoding_rs::Decoder>,
    pending: Vec<u8>,
    max_record: usize,
    has_lines: bool,
    /// Whether the rest of a line that is too long is still being dropped.
    is_skipping: bool,
}

impl<'a> Framer<'a> {
    pub fn new(config: &'a DecodingConfig, max_record: usize) -> Self {
        Self {
            decoder: config.decoder(),
            transcoder: config.format.decoding.encoding().map(encoding_rs::Encoding::new_decoder),
            pending: Vec::new(),
            max_record,
            has_lines: config.format.has_lines(),
            is_skipping: false,
        }
    }

    /// Adds the records that these bytes complete to `out`. Bytes that cannot be read are added as refused records, so
    /// that the books count them. After an error, the rest of the stream cannot be framed.
    pub fn push(&mut self, bytes: &[u8], continuation: Continuation, out: &mut Vec<Framed>) -> Result<(), InputError> {
        self.append(bytes, continuation != Continuation::More);
        let whole = || memrchr2(b'\n', b'\r', &self.pending).map_or(0, |end| end + 1);
        let partial_line = (continuation == Continuation::Break && self.has_lines)
            .then(whole)
            .map(|whole| self.pending.split_off(whole));
        let framed = self.frame(continuation != Continuation::More, out);
        if let Err(error) = &framed {
            out.push(Framed::refused(std::mem::take(&mut self.pending), error.to_string()));
        }
        let partial_line = partial_line.filter(|partial_line| !partial_line.trim_ascii().is_empty());
        out.extend(partial_line.map(|bytes| Framed::refused(bytes, "the stream ended before this line did".into())));
        framed
    }

    fn append(&mut self, bytes: &[u8], is_last: bool) {
        match &mut self.transcoder {
            None => self.pending.extend_from_slice(bytes),
            Some(transcoder) => {
                let mut text = String::with_capacity(transcoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
                let _ = transcoder.decode_to_string(bytes, &mut text, is_last);
                self.pending.extend_from_slice(text.as_bytes());
            }
        }
        if self.is_skipping {
            self.take_line();
        }
    }

    /// Removes the first line, or as much of it as has arrived.
    fn take_line(&mut self) -> Vec<u8> {
        let end = memchr(b'\n', &self.pending);
        self.is_skipping = end.is_none();
        self.pending.drain(..end.map_or(self.pending.len(), |end| end + 1)).collect()
    }

    fn too_long(&self) -> InputError {
        InputError::PastMaxRecord { limit: self.max_record }
    }

    fn frame(&mut self, is_last: bool, out: &mut Vec<Framed>) -> Result<(), InputError> {
        loop {
            match self.decoder.frame(&mut self.pending, is_last)? {
                Some(raw) => self.keep(&raw, out),
                None if self.pending.len() <= self.max_record => return Ok(()),
                None if self.has_lines => {
                    out.push(Framed::refused(self.take_line(), self.too_long().to_string()));
                    self.close_quotes(out)?;
                }
                None => {
                    let next = self.decoder.next_start(&self.pending).ok_or_else(|| self.too_long())?;
                    out.push(Framed::refused(self.pending.drain(..next).collect(), self.too_long().to_string()));
                }
            }
        }
    }

    /// Frames the whole lines after a quote that never closed, as if the stream ended with them. Otherwise each further
    /// quote in them could start another search through `max_record` bytes.
    fn close_quotes(&mut self, out: &mut Vec<Framed>) -> Result<(), InputError> {
        let Some(end) = memrchr(b'\n', &self.pending).filter(|_| self.decoder.has_quotes()) else { return Ok(()) };
        let rest = self.pending.split_off(end + 1);
        let framed = self.frame(true, out);
        self.pending.extend(rest);
        framed
    }

    fn keep(&self, raw: &RawRecords, out: &mut Vec<Framed>) {
        let empty = || Framed { preamble: raw.preamble.clone(), ..Framed::default() };
        let mut framed = empty();
        framed.bytes.reserve(raw.bytes.len());
        for record in (0..raw.rows()).map(|row| raw.bytes(row)) {
            if record.len() > self.max_record {
                out.extend((!framed.ends.is_empty()).then(|| std::mem::replace(&mut framed, empty())));
                out.push(Framed::refused(record.into_owned(), self.too_long().to_string()));
            } else {
                framed.bytes.extend_from_slice(&record);
                framed.ends.push(framed.bytes.len() as u32);
            }
        }
        out.extend((!framed.ends.is_empty()).then_some(framed));
    }
}

impl DecodingConfig {
    /// Decodes the parts as one batch. They must all be [alike](Framed::is_like). With a `refusal`, every record is
    /// malformed with that detail.
    pub fn decode_framed(&self, parts: &[&Framed], records_before: u64, refusal: Option<&str>) -> Decoded {
        let first = parts[0];
        let records = parts.iter().flat_map(|part| part.records());
        let mut decoded = match first.refusal.as_deref().or(refusal) {
            None => self.decode_again(&first.preamble, records),
            Some(why) => {
                let preamble = first.preamble.clone();
                let are_partial = first.refusal.is_some();
                let raw = RawRecords { preamble, are_partial, ..RawRecords::of(records) };
                Decoded { types: Vec::new(), malformed: raw.all_malformed(why), raw }
            }
        };
        decoded.raw.first_record = records_before + 1;
        decoded
    }
}
