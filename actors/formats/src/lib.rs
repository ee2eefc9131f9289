//! Decoders and encoders: bytes to and from Arrow batches.

mod csv;
mod decoded;
mod format;
mod reader;
mod schema;
pub mod value;

pub use decoded::{DecodeError, Decoded, Malformed, RawRecords};
pub use format::{Encoder, Format, stem};
pub use reader::{BATCH_ROWS, BatchReader, Compression, MAX_RECORD_BYTES};
pub use schema::{Field, MAX_PRECISION, Schema, Type};
