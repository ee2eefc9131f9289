//! The limits that hold for every format.

/// The most rows in one batch.
pub const BATCH_ROWS: usize = 8192;
pub const MAX_RECORD_BYTES: usize = 4 << 20;
