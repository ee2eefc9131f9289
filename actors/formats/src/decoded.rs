//! What a decoder gives.

use std::io;
use std::ops::Range;

use arrow_array::ArrayRef;

/// Consecutive records of one file. Every record has a row, also a malformed one, so a row number finds its bytes.
#[derive(Debug)]
pub struct Decoded {
    /// In the order of the schema.
    pub columns: Vec<ArrayRef>,
    /// In the order of the rows, each at most once.
    pub malformed: Vec<Malformed>,
    pub raw: RawRecords,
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
}

#[derive(Clone, Debug)]
pub(crate) struct RawRecord {
    pub(crate) span: Range<u32>,
    pub(crate) line: u64,
}

impl RawRecords {
    pub fn rows(&self) -> usize {
        self.records.len()
    }

    pub fn bytes(&self, row: usize) -> &[u8] {
        let span = &self.records[row].span;
        &self.bytes[span.start as usize..span.end as usize]
    }

    pub fn record_number(&self, row: usize) -> u64 {
        self.first_record + row as u64
    }

    /// The line on which the record starts, from 1.
    pub fn line(&self, row: usize) -> u64 {
        self.records[row].line
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.records.capacity() * size_of::<RawRecord>()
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

/// A state machine without I/O.
pub(crate) trait Decoder: Send {
    /// Takes up to a batch of whole records off the front of `input`. `None` asks for more input or, with `is_last`,
    /// means that the file is done.
    fn decode(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<Decoded>, String>;
}
