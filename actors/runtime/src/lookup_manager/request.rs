//! What can be asked of the lookup manager, and what it answers.

use std::fs::File;

use millrace_checkpoint::{Digest, StoreError};
use millrace_formats::Compression;
use millrace_lookup::Undone;
use schemars::JsonSchema;
use serde::Serialize;

use super::difference::LoadPreview;
use crate::values::KeyError;

/// Changes that take effect together, or not at all.
#[derive(Default)]
pub struct Load {
    /// They are applied in order. The parts for one segment give one new version.
    pub parts: Vec<LoadPart>,
    /// Whether to load even if that empties a segment, or shrinks it past its limit.
    pub force: bool,
    pub dry_run: bool,
}

pub struct LoadPart {
    pub segment: String,
    /// Unless this is empty, the segment must be at one of these versions. Before its first load it is at 0.
    pub if_version: Vec<u64>,
    pub change: SegmentChange,
}

pub enum SegmentChange {
    Rows(LoadKind, Rows),
    /// Go back to the rows of this version, or by default of the version before the current one.
    Rollback(Option<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadKind {
    Replace,
    /// Add or overwrite rows.
    Update,
    /// The file holds only the columns of the segment's key.
    Delete,
}

impl LoadKind {
    /// The name in command files, in the history and in requests.
    pub fn name(self) -> &'static str {
        match self {
            Self::Replace => "init",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Replace, Self::Update, Self::Delete].into_iter().find(|kind| kind.name() == name)
    }
}

/// How a file of rows is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowsForm {
    /// In the segment's format, with the fields of its schema.
    Declared,
    /// Plain CSV with the fields of the schema, as a query gives it.
    Queried,
    /// Plain CSV with the stored fields, as an export gives it. These rows have passed the steps already.
    Stored,
}

pub struct Rows {
    /// The file is read from its start.
    pub(super) file: File,
    pub(super) compression: Compression,
    pub(super) form: RowsForm,
    /// The name of the file or database that the rows come from. An upload has none.
    pub(super) origin: Option<String>,
    /// The hash of the content, if it comes from the segment's own file or query.
    pub(super) source: Option<Digest>,
    /// Identifies the command file that has asked for the load.
    pub(super) command: Option<Digest>,
}

impl Rows {
    pub fn uploaded(file: File, compression: Compression, is_plain: bool) -> Self {
        let form = if is_plain { RowsForm::Stored } else { RowsForm::Declared };
        Self { file, compression, form, origin: None, source: None, command: None }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Loaded {
    pub segment: String,
    /// The segment's new version. After a dry run, or a delete that has found no row, it is the version that the
    /// segment still has.
    pub version: u64,
    /// How many rows the segment has now. After a dry run, how many it would have.
    pub rows: u64,
    pub added: u64,
    pub replaced: u64,
    pub removed: u64,
    /// How many keys of a delete matched no row.
    pub not_found: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) undone: Option<UndoneRows>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// Only a dry run has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) preview: Option<LoadPreview>,
}

/// Rows that other loads had changed, and that a load from the segment's own file or query has overwritten.
#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct UndoneRows {
    rows: u64,
    /// The keys of the first 100 of these rows.
    keys: Vec<String>,
}

impl UndoneRows {
    pub(super) fn of(undone: &Undone) -> Option<Self> {
        (undone.rows > 0).then(|| Self { rows: undone.rows, keys: undone.keys.clone() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct BadLine {
    pub line: u64,
    pub detail: String,
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    BadKey(String),
    #[error("{cause}")]
    BadData { cause: String, lines: Vec<BadLine> },
    /// The request does not fit the segment's current state.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    WrongVersion(String),
    #[error("the load was interrupted, and has changed nothing")]
    Interrupted,
    /// The database has failed, so the lookup manager must reopen it.
    #[error(transparent)]
    Storage(#[from] StoreError),
    #[error("{0}")]
    Unavailable(String),
}

impl From<KeyError> for LookupError {
    fn from(error: KeyError) -> Self {
        Self::BadKey(error.to_string())
    }
}

impl LookupError {
    pub(super) fn bad_file(cause: impl Into<String>) -> Self {
        Self::BadData { cause: cause.into(), lines: Vec::new() }
    }

    /// Adds the name of the file that has the bad data to the message.
    pub(super) fn within(self, place: &str) -> Self {
        match self {
            Self::BadData { cause, lines } => Self::BadData { cause: format!("{place}: {cause}"), lines },
            other => other,
        }
    }
}
