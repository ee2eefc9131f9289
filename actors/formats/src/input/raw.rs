//! The bytes of a batch's records, which are kept so that a rejected record can be stored as it came.

use std::borrow::Cow;
use std::ops::Range;

use arrow_array::RecordBatch;

use super::table::row_as_json;
use crate::Malformed;

/// The bytes that a batch was decoded from.
#[derive(Debug, Default)]
pub struct RawRecords {
    pub(crate) bytes: Vec<u8>,
    pub(crate) records: Vec<RawRecord>,
    /// The number of the first record in its file, from 1.
    pub(crate) first_record: u64,
    /// The number of each record, if the records are not consecutive. Otherwise it is empty.
    pub(crate) numbers: Vec<u64>,
    pub(crate) preamble: Vec<u8>,
    /// Replaces `bytes` for a format that stores columns.
    pub(crate) table: Option<RecordBatch>,
    /// The size of the table's rows, with dictionaries and views expanded.
    pub(crate) table_bytes: usize,
    pub(crate) are_partial: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct RawRecord {
    pub(crate) span: Range<u32>,
    pub(crate) line: u64,
    /// The decoder's own index into what it knows of the record, such as the range of its fields.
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

    /// Removes the `used` bytes from the front of `input`, and makes them a batch. Returns `None` if there are no
    /// records.
    pub(crate) fn cut(input: &mut Vec<u8>, used: usize, records: Vec<RawRecord>) -> Option<Self> {
        if records.is_empty() {
            input.drain(..used);
            return None;
        }
        // Only the smaller part is copied. Otherwise many small batches from one long input would take quadratic time.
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

    /// A batch of records that are not consecutive. Each has its number in its file, and its length within `bytes`.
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
            Some(table) => row_as_json(table, self.records[row].index.start as usize).into(),
            None => self.slice(row).into(),
        }
    }

    /// What [`crate::DecodingConfig::decode_again`] needs besides the records, such as the header line of a CSV file.
    pub fn preamble(&self) -> &[u8] {
        &self.preamble
    }

    /// Whether the records may be cut short. They must not be replayed, because a part could pass for a whole record.
    pub fn are_partial(&self) -> bool {
        self.are_partial
    }

    pub fn record_number(&self, row: usize) -> u64 {
        self.numbers.get(row).copied().unwrap_or(self.first_record + row as u64)
    }

    /// The line on which the record starts, from 1. In a file without lines, the record's number.
    pub fn line(&self, row: usize) -> u64 {
        self.records[row].line
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.table_bytes + self.records.capacity() * size_of::<RawRecord>()
    }
}
