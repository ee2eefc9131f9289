//! What can be wrong with Avro input.

use std::io;

use super::container::{MAX_BLOCK_BYTES, MAX_HEADER_BYTES};
use super::datum::MAX_DEPTH;
use crate::MAX_RECORD_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum AvroError {
    #[error("the Avro schema is not valid: {0}")]
    Schema(String),
    #[error("it is no Avro container file, which starts with `Obj`")]
    NoContainer,
    #[error("the message is no Avro container, and the format has no `schema`")]
    NoSchema,
    #[error("its Avro codec is `{0}`; only null, deflate, snappy and zstandard can be read")]
    Codec(String),
    #[error("the Avro data ends too early; it is cut short, or was written with another schema")]
    CutShort,
    #[error("the Avro data is damaged, or was written with another schema: {0}")]
    Damaged(&'static str),
    #[error("an Avro block cannot be decompressed: {0}")]
    Compression(String),
    #[error("an Avro block is past the limit of {} MiB", MAX_BLOCK_BYTES >> 20)]
    BlockTooLong,
    #[error("the Avro header is past the limit of {} MiB", MAX_HEADER_BYTES >> 20)]
    HeaderTooLong,
    #[error("an Avro record is past the limit of {} MiB", MAX_RECORD_BYTES >> 20)]
    RecordTooLong,
    #[error("an Avro record is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for AvroError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::CutShort } else { Self::Io(error) }
    }
}

impl From<AvroError> for io::Error {
    fn from(error: AvroError) -> Self {
        if let AvroError::Io(error) = error { error } else { Self::other(error) }
    }
}
