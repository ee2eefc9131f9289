//! What a decoder is, and what it gives.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};

use crate::MAX_RECORD_BYTES;
use crate::input::columns::RowErrors;

/// Consecutive records of one file. Every record has a row, also a malformed one, so a row number finds its bytes.
#[derive(Debug)]
pub struct Decoded {
    /// For each of the feed's record types.
    pub types: Vec<Records>,
    /// In the order of the rows, each at most once.
    pub malformed: Vec<Malformed>,
    pub raw: RawRecords,
}

/// The records of one type.
#[derive(Debug)]
pub struct Records {
    /// In the order of the schema.
    pub columns: Vec<ArrayRef>,
    /// Which of the batch's rows they are, unless they are all.
    pub rows: Option<Arc<[u32]>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Malformed {
    pub row: usize,
    pub detail: String,
}

/// The bytes that a batch was decoded from.
#[derive(Debug, Default)]
pub struct RawRecords {
    pub(crate) bytes: Vec<u8>,
    pub(crate) records: Vec<RawRecord>,
    /// The number of the first record in its file, from 1.
    pub(crate) first_record: u64,
    /// Takes its place where the records do not follow each other.
    pub(crate) numbers: Vec<u64>,
    pub(crate) preamble: Vec<u8>,
    /// Stands in for the bytes, where the file has columns and no records.
    pub(crate) table: Option<RecordBatch>,
    /// What its rows take once they are expanded.
    pub(crate) table_bytes: usize,
    pub(crate) are_remnants: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct RawRecord {
    pub(crate) span: Range<u32>,
    pub(crate) line: u64,
    /// Where the decoder keeps what it has found out about the record.
    pub(crate) index: Range<u32>,
}

impl RawRecord {
    #[inline]
    pub(crate) fn new(span: Range<usize>, line: u64) -> Self {
        Self { span: span.start as u32..span.end as u32, line, index: 0..0 }
    }
}

impl RawRecords {
    pub fn all_malformed(&self, detail: &str) -> Vec<Malformed> {
        (0..self.rows()).map(|row| Malformed { row, detail: detail.to_owned() }).collect()
    }

    /// Takes the `used` bytes off the front of `input`. Without records there is no batch.
    pub(crate) fn cut(input: &mut Vec<u8>, used: usize, records: Vec<RawRecord>) -> Option<Self> {
        if records.is_empty() {
            input.drain(..used);
            return None;
        }
        // The smaller part is copied, so that many batches from one long input stay in proportion to it.
        let bytes = match used < input.len() - used {
            true => input.drain(..used).collect(),
            false => {
                let rest = input.split_off(used);
                std::mem::replace(input, rest)
            }
        };
        Some(Self { bytes, records, ..Self::default() })
    }

    pub(crate) fn of<T: AsRef<[u8]>>(records: impl IntoIterator<Item = T>) -> Self {
        let mut raw = Self::default();
        for (line, record) in (1..).zip(records) {
            raw.records.push(RawRecord::new(raw.bytes.len()..raw.bytes.len() + record.as_ref().len(), line));
            raw.bytes.extend_from_slice(record.as_ref());
        }
        raw
    }

    /// Some of a file's records, each with its number there and its length among the `bytes`.
    pub fn picked(bytes: Vec<u8>, numbers: Vec<u64>, lengths: &[u32], preamble: Vec<u8>) -> Self {
        let record = |end: &mut usize, length: &u32| {
            let start = std::mem::replace(end, *end + *length as usize);
            Some(RawRecord::new(start..*end, 0))
        };
        Self { bytes, records: lengths.iter().scan(0, record).collect(), numbers, preamble, ..Self::default() }
    }

    pub fn rows(&self) -> usize {
        self.records.len()
    }

    #[inline]
    pub(crate) fn span(&self, row: usize) -> Range<usize> {
        let span = &self.records[row].span;
        span.start as usize..span.end as usize
    }

    #[inline]
    pub(crate) fn slice(&self, row: usize) -> &[u8] {
        &self.bytes[self.span(row)]
    }

    pub fn bytes(&self, row: usize) -> Cow<'_, [u8]> {
        match &self.table {
            Some(table) => crate::arrow::row_as_json(table, self.records[row].index.start as usize).into(),
            None => self.slice(row).into(),
        }
    }

    /// What [`crate::Feed::decode_again`] needs of the file besides the records.
    pub fn preamble(&self) -> &[u8] {
        &self.preamble
    }

    /// Whether they may be only parts of records. A replay could take such a part for the whole.
    pub fn are_remnants(&self) -> bool {
        self.are_remnants
    }

    pub fn record_number(&self, row: usize) -> u64 {
        self.numbers.get(row).copied().unwrap_or(self.first_record + row as u64)
    }

    /// The line on which the record starts, from 1. In a file without lines, its place among the records.
    pub fn line(&self, row: usize) -> u64 {
        self.records[row].line
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.table_bytes + self.records.capacity() * size_of::<RawRecord>()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// The file's own fault: it cannot be read to its end.
    #[error("{0}")]
    Unreadable(String),
    /// The fault of whatever supplies the bytes.
    #[error(transparent)]
    Io(io::Error),
}

/// `place` is a line or a byte, with its number.
pub(crate) fn too_long(place: &str, number: u64) -> String {
    format!("{place} {number} starts a record past the limit of {} MiB", MAX_RECORD_BYTES >> 20)
}

pub(crate) fn too_much_around() -> String {
    format!("what it has around its records is past the limit of {} MiB", MAX_RECORD_BYTES >> 20)
}

/// A state machine without I/O, for one file. It is made for a feed, whose shapes it knows by position.
pub(crate) trait Decoder {
    /// Takes up to a batch of whole records off the front of `input`. `None` asks for more input or, with `is_last`,
    /// means that the file is done.
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, String>;

    /// One shape's fields, from these rows of the last batch. Faults go by position in `rows`.
    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef>;

    /// Makes records that were framed earlier the last batch.
    fn load_batch(&mut self, _: &mut RawRecords) -> Result<(), String> {
        Ok(())
    }

    /// What it has learnt from the last batch as a whole, and needs as the preamble to read some of those records again.
    fn take_preamble(&mut self) -> Option<Vec<u8>> {
        None
    }

    /// Whether a quote can make a record go on past the end of its line.
    fn has_quotes(&self) -> bool {
        false
    }

    /// Where a later record starts, if the one at the front is given up and the format can tell.
    fn next_start(&self, _: &[u8]) -> Option<usize> {
        None
    }

    /// Once the file is done, what it has around its records, as one record.
    fn envelope(&self) -> &[u8] {
        &[]
    }

    /// How many elements it has skipped because the grammar does not have them.
    fn unknown_tags(&self) -> u64 {
        0
    }
}
