//! Decoders and encoders: bytes to and from Arrow batches.
//!
//! `input` and `output` hold what all formats share, and the traits that a format implements. Each format has its own
//! file or folder, and `registry` lists them. `options` reads an app's choice from those lists.

pub mod archive;
mod arrow;
mod avro;
mod ber;
mod compression;
pub mod copy_text;
mod csv;
mod custom;
mod draft;
mod fix;
mod fixed;
mod input;
mod json;
mod limits;
mod name_value;
pub mod nested;
pub mod options;
mod output;
mod parquet;
mod registry;
mod schema;
#[cfg(test)]
mod tests;
mod types;
pub mod value;
mod xlsx;
mod xml;

pub use avro::{AvroError, AvroInput, WriterSchema};
pub use ber::{Inspection, inspect};
pub use compression::Compression;
pub use csv::{TextRow, text_rows};
pub use custom::{CustomDecoder, register_decoder};
pub use draft::{Draft, DraftError, DraftField, schema_yaml, yaml_text};
pub use input::config::DecodingConfig;
pub use input::decoded::{Decoded, Malformed, Records};
pub use input::editing::{FieldEditError, saved_record};
pub use input::envelope::Envelope;
pub use input::error::{DecodeError, InputError};
pub use input::format::InputFormat;
pub use input::framer::{Continuation, Framed, Framer};
pub use input::line_ends::LineEnds;
pub use input::metadata::{MetadataPrefix, MetadataValue};
pub use input::parsing::{DetachedBatch, Findings, FramedBatch};
pub use input::raw::RawRecords;
pub use input::reader::{BatchReader, Overlap};
pub use limits::{BATCH_ROWS, MAX_RECORD_BYTES};
pub use options::{DECODING_OPTIONS, ENCODING_OPTIONS, SINGLE_TYPE_OPTIONS};
pub use output::ends::{Ends, Summary, UnwritableEnd};
pub use output::file::FileEncoder;
pub use output::format::OutputFormat;
pub use output::partition::Partition;
pub use output::spool;
pub use schema::{Field, FixedWidth, NamedSchemas, Placement, Schema};
pub use types::{MAX_NESTING, MAX_PRECISION, Member, Type};
