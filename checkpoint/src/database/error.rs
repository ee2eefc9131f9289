//! Why stored state cannot be used.

use std::path::Path;

use rocksdb::ErrorKind;

use super::ROOT_FILE;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// An I/O error, such as a full disk. A retry may succeed.
    #[error("the state cannot be read or written: {0}")]
    Unavailable(String),
    #[error("the state is damaged: {0}")]
    Damaged(String),
    #[error("the state has format version {found}, and this Millrace reads up to {known}; run a newer one")]
    UnknownFormat { found: u8, known: u8 },
    /// Another node has committed first. Nothing was written, and the caller must build its write again.
    #[error("another node committed first")]
    Preempted,
    /// The history does not continue this state, so nothing that the state commits may leave the server.
    #[error("{0}")]
    Superseded(String),
    /// A step has asked another system, which has not answered. A retry may succeed.
    #[error("{0}")]
    Query(String),
}

impl StoreError {
    pub fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }
}

impl From<rocksdb::Error> for StoreError {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            ErrorKind::Corruption => Self::Damaged(error.into_string()),
            _ => Self::Unavailable(error.into_string()),
        }
    }
}

pub(super) fn unavailable(directory: &Path) -> impl FnOnce(std::io::Error) -> StoreError {
    move |error| StoreError::Unavailable(format!("{}: {error}", directory.display()))
}

/// Classifies a read error. A file that is missing from an existing database is damage, and no retry will help.
/// RocksDB's Rust binding reports the cause of an I/O error only as text.
pub(super) fn read_error(directory: &Path, error: rocksdb::Error) -> StoreError {
    match error.into() {
        StoreError::Unavailable(why) if why.contains("No such file") && directory.join(ROOT_FILE).exists() => {
            StoreError::Damaged(why)
        }
        error => error,
    }
}
