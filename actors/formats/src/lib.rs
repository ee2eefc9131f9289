//! Decoders and encoders: bytes to and from Arrow batches.

mod archives;
mod arrow;
mod ber;
mod cells;
mod compression;
mod csv;
mod custom;
mod decoded;
mod draft;
mod feed;
mod field;
mod fix;
mod fixed;
mod format;
mod framer;
mod json;
mod line_ends;
mod lines;
mod name_value;
mod output;
mod reader;
mod schema;
#[cfg(test)]
mod tests;
pub mod value;

pub use ber::{Inspection, inspect};
pub use compression::Compression;
pub use csv::{TextRow, text_rows};
pub use custom::{CustomDecoder, register_decoder};
pub use decoded::{DecodeError, Decoded, Malformed, RawRecords, Records};
pub use draft::{Draft, DraftField, yaml_text};
pub use feed::Feed;
pub use field::Field;
pub use format::Format;
pub use framer::{Framed, Framer, Then};
pub use line_ends::LineEnds;
pub use output::{FileEncoder, OutputFormat, Slot, spool};
pub use reader::{BATCH_ROWS, BatchReader, Envelope, MAX_RECORD_BYTES, Overlap};
pub use schema::{MAX_PRECISION, NamedSchemas, Schema, Type};
