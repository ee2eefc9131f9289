//! A decoded batch.

use std::sync::Arc;

use arrow_array::ArrayRef;

use crate::RawRecords;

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
