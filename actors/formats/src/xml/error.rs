//! The errors of XML input.

use super::MAX_DEPTH;
use crate::input::error::FormatError;

/// Why the records of a file cannot be found.
#[derive(Debug, thiserror::Error)]
pub(super) enum XmlError {
    #[error("line {line} has text outside the root element, so the input is not XML")]
    TextOutsideRoot { line: u64 },
    #[error("read as {0}, the input is not XML; leave out `encoding`, so that each document's own encoding counts")]
    OtherEncoding(&'static str),
    #[error("line {line} ends the element `{name}`, which is not the one that is open")]
    WrongEndTag { line: u64, name: String },
    #[error("at line {line}, elements are nested past the limit of {MAX_DEPTH} levels")]
    TooDeep { line: u64 },
    #[error("the input ends inside the document, at line {line}: it is cut short, or an element is not closed")]
    Truncated { line: u64 },
    #[error("the document declares the encoding `{0}`, which Millrace does not know; set `encoding` in the format")]
    UnknownEncoding(String),
    #[error("the document has no records at `{path}`, but it has `{found}`; set `records` in the format, or `skip`")]
    NoRecords { path: String, found: String },
    #[error(
        "at line {line}, `{path}` is outside `records`, and may hold records; \
         let `records` lead to it too, with `*`, or list it in `skip`"
    )]
    UnlistedRecords { line: u64, path: String },
}

impl FormatError for XmlError {}

/// Why one record is malformed as a whole.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RecordError {
    #[error("the record is not UTF-8; set the file's `encoding` in the format")]
    NotUtf8,
    #[error("the record is not valid XML: {0}")]
    Syntax(#[from] quick_xml::Error),
    #[error("the record is not valid XML: an element is not closed")]
    Unclosed,
    #[error("the record uses the entity `&{0};`, and Millrace expands only XML's own five entities")]
    UnknownEntity(String),
    #[error("elements are nested past the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the record has none of the schema's names; if it is no record, set `records` or `skip` in the format")]
    NoKnownName,
    #[error("the record has another `{0}` inside it, which would be lost; add a field of the type list for it")]
    InnerRecord(String),
    #[error("the text is not one record")]
    SeveralRecords,
}

#[derive(Debug, thiserror::Error)]
#[error("the element has elements inside it; extend the field's `path` to one of them, such as `{0}`")]
pub(crate) struct NotAValue(pub(super) String);
