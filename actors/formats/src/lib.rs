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
mod types;
pub mod value;

pub use ber::{Inspection, inspect};
pub use compression::Compression;
pub use csv::{TextRow, text_rows};
pub use custom::{CustomDecoder, register_decoder};
pub use decoded::{DecodeError, Decoded, Malformed, RawRecords, Records};
pub use draft::{Draft, DraftField, yaml_text};
pub use feed::Feed;
pub use format::Format;
pub use framer::{Framed, Framer, Then};
pub use line_ends::LineEnds;
pub use output::{FileEncoder, OutputFormat, spool};
pub use reader::{BATCH_ROWS, BatchReader, Envelope, MAX_RECORD_BYTES, Overlap};
pub use schema::{Field, FixedWidth, NamedSchemas, Schema};
pub use types::{MAX_PRECISION, Type};
