//! The rows of one stream, and the record that each has come from.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The bit in a copy's number that is set if the copy went to a step's `duplicates`.
pub(super) const DIVERTED: u64 = 1 << 63;

/// Rows of one stream. Steps drop a row by clearing its bit, so no filter ever copies a column.
#[derive(Clone, Debug)]
pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub live: BooleanBuffer,
    /// For each row, its record: the row of the pass's first batch that it came from. The numbers never decrease.
    /// `None` means that row n is record n.
    pub(crate) origins: Option<Arc<[u32]>>,
    /// For each row, which copy of its record it is. `None` if a record can have only one copy here.
    pub(crate) copies: Option<Arc<[u64]>>,
}

impl Batch {
    /// Rows that have come from no record.
    pub fn of(columns: Vec<ArrayRef>) -> Self {
        Self { live: BooleanBuffer::new_set(columns[0].len()), columns, origins: None, copies: None }
    }

    pub(crate) fn copy(&self, row: usize) -> u64 {
        self.copies.as_ref().map_or(0, |copies| copies[row])
    }

    /// Numbers a new copy of this row. `salt` must be unique to the step. Held rejects store the result, so it must not
    /// change.
    pub(crate) fn further_copy(&self, row: usize, salt: u64) -> u64 {
        let copy = self.copy(row);
        xxh3_64_with_seed(&copy.to_le_bytes(), salt) & !DIVERTED | copy & DIVERTED
    }

    pub(crate) fn rows_from(&self, origin: usize) -> Range<usize> {
        let first = |origin: usize| {
            self.origins.as_ref().map_or(origin, |origins| origins.partition_point(|known| (*known as usize) < origin))
        };
        first(origin)..first(origin + 1)
    }

    /// Whether row n is record n.
    pub fn has_one_row_per_record(&self) -> bool {
        self.origins.is_none()
    }

    /// The row of the pass's first batch that this row came from.
    pub fn origin(&self, row: usize) -> usize {
        self.origins.as_ref().map_or(row, |origins| origins[row] as usize)
    }
}
