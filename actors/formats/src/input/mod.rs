//! What all input formats share: reading bytes, cutting them into records, and parsing values into columns. It names
//! no format.

pub(crate) mod archives;
pub(crate) mod columns;
pub(crate) mod config;
pub(crate) mod decoded;
pub(crate) mod decoder;
mod dispatch;
pub(crate) mod editing;
pub(crate) mod envelope;
pub(crate) mod error;
pub(crate) mod format;
pub(crate) mod framer;
pub(crate) mod line_ends;
pub(crate) mod lines;
pub(crate) mod margins;
pub(crate) mod metadata;
pub(crate) mod padding;
pub(crate) mod parsing;
pub(crate) mod raw;
pub(crate) mod reader;
pub(crate) mod row_errors;
pub(crate) mod table;
mod text_column;
pub(crate) mod tree;
