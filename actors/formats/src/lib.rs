//! Decoders and encoders: bytes to and from Arrow batches.

mod arrow;
mod ber;
mod compression;
mod csv;
mod custom;
mod draft;
mod fix;
mod fixed;
mod input;
mod json;
mod name_value;
mod output;
mod schema;
#[cfg(test)]
mod tests;
mod types;
pub mod value;

pub use ber::{Inspection, inspect};
pub use compression::Compression;
pub use csv::{TextRow, text_rows};
pub use custom::{CustomDecoder, register_decoder};
pub use draft::{Draft, DraftField, yaml_text};
pub use input::config::Feed;
pub use input::decoded::{DecodeError, Decoded, Malformed, RawRecords, Records};
pub use input::format::Format;
pub use input::framer::{Framed, Framer, Then};
pub use input::line_ends::LineEnds;
pub use input::reader::{BATCH_ROWS, BatchReader, Envelope, MAX_RECORD_BYTES, Overlap};
pub use output::{FileEncoder, OutputFormat, spool};
pub use schema::{Field, FixedWidth, NamedSchemas, Schema};
pub use types::{MAX_PRECISION, Type};
