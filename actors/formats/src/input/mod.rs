//! What all input formats share: reading bytes, cutting them into records, and parsing values into columns.

pub(crate) mod archives;
pub(crate) mod columns;
pub(crate) mod config;
pub(crate) mod decoded;
pub(crate) mod format;
pub(crate) mod framer;
pub(crate) mod line_ends;
pub(crate) mod lines;
pub(crate) mod reader;
