//! A decoded batch.

use std::sync::Arc;

use arrow_array::ArrayRef;

use crate::RawRecords;

/// Consecutive records of one file. Malformed records have a row too, so that a row number always finds a record's
/// bytes.
#[derive(Debug)]
pub struct Decoded {
    /// One entry for each type of data records.
    pub types: Vec<Records>,
    /// Sorted by row. A row is listed at most once.
    pub malformed: Vec<Malformed>,
    pub raw: RawRecords,
}

/// The records of one type.
#[derive(Debug)]
pub struct Records {
    /// In the order of the schema.
    pub columns: Vec<ArrayRef>,
    /// The rows of the batch that have this type. `None` if all of them do.
    pub rows: Option<Arc<[u32]>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Malformed {
    pub row: usize,
    pub detail: String,
}
