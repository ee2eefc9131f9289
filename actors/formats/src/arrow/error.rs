//! The errors of Arrow input.

use arrow_schema::ArrowError;

use super::messages::{MAX_MESSAGE_BYTES, MAX_METADATA_BYTES};
use crate::compression::MAX_EXPANSION;
use crate::input::error::FormatError;

const NOT_ARROW: &str = "it is cut short, or is no Arrow IPC data";

#[derive(Debug, thiserror::Error)]
pub(super) enum IpcError {
    #[error("it has no column `{0}`")]
    MissingColumn(String),
    #[error("it is Parquet, which is only written, not read")]
    Parquet,
    #[error("it has a batch past the limit of {} MiB, or is no Arrow IPC data", MAX_MESSAGE_BYTES >> 20)]
    BatchTooLarge,
    #[error("its dictionaries are past the limit of {} MiB", MAX_MESSAGE_BYTES >> 20)]
    DictionariesTooLarge,
    #[error("it expands past the limit of {MAX_EXPANSION} times its size")]
    ExpandsTooMuch,
    #[error("{NOT_ARROW}: a message is damaged, or its metadata is past {} MiB", MAX_METADATA_BYTES >> 20)]
    DamagedMessage,
    #[error("{NOT_ARROW}: a batch is damaged")]
    DamagedBatch,
    #[error("{NOT_ARROW}: it has no mark of its end")]
    NoEndMarker,
    #[error("{NOT_ARROW}: it goes on after the mark of its end")]
    DataAfterEndMarker,
    #[error("{NOT_ARROW}: {0}")]
    Library(#[from] ArrowError),
}

impl FormatError for IpcError {}
