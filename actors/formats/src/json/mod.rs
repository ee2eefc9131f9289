//! JSON Lines, and JSON documents with their records in a list.

mod decoder;
mod document;
mod editing;
mod encoder;
mod error;
mod extract;
mod nested;
pub(crate) mod path;

use crate::input::margins::FOOTER;
use std::sync::Arc;

use encoding_rs::Encoding;
use millrace_config::{Fields, Kind, Mistake, Opt};

use crate::input::columns::{ENCODING, ValueOptions};
use crate::input::config::Role;
use crate::input::decoder::Decoder;
use crate::input::format::{DecodingFormat, InputEntry};
use crate::input::lines::{COMMENT, LineOptions, RecordRanges, SKIP_LINES};
use crate::schema::field_options::{NULL_IF, PATH};
use crate::{DecodingConfig, Field};
use decoder::JsonDecoder;

pub(crate) use document::string_length;
pub(crate) use encoder::LINES_OUTPUT;
pub(crate) use extract::columns;
pub(crate) use nested::{nested_column, parse_nested};

pub(crate) const RECORDS: Opt = Opt::new(
    "records",
    Kind::Text,
    "The path to the list of records. Without it, the document itself is that list, or is one record.",
);

const EXTENSIONS: &[&str] = &["jsonl", "ndjson", "json"];

pub(crate) const LINES_INPUT: InputEntry = InputEntry {
    name: "jsonl",
    help: "JSON Lines: one object on each line.",
    options: &[SKIP_LINES, FOOTER, COMMENT, NULL_IF, ENCODING],
    extensions: EXTENSIONS,
    signature: None,
    read: |options, _| JsonOptions::read(options, LineOptions::read(options).map(Framing::Lines)),
};

pub(crate) const DOCUMENT_INPUT: InputEntry = InputEntry {
    name: "json",
    help: "One JSON document that holds a list of records, or is one record.",
    options: &[RECORDS, NULL_IF, ENCODING],
    extensions: EXTENSIONS,
    signature: None,
    read: |options, _| {
        let steps = options.optional(RECORDS, |records| records.accept(path::steps(records.text()?)));
        JsonOptions::read(options, steps.map(Framing::Document))
    },
};

#[derive(Debug, PartialEq)]
pub(crate) struct JsonOptions {
    framing: Framing,
    value_options: ValueOptions,
}

#[derive(Debug, PartialEq)]
enum Framing {
    Lines(LineOptions),
    /// With the path to the records, if the app gives one.
    Document(Option<Vec<String>>),
}

impl JsonOptions {
    /// For lines that the server has written itself.
    pub(crate) fn plain_lines() -> Self {
        Self { framing: Framing::Lines(LineOptions::default()), value_options: ValueOptions::default() }
    }

    /// `framing` is `None` after a mistake in its options.
    fn read(options: Fields, framing: Option<Framing>) -> Option<Arc<dyn DecodingFormat>> {
        let value_options = ValueOptions::read(options)?;
        Some(Arc::new(Self { framing: framing?, value_options }))
    }
}

impl DecodingFormat for JsonOptions {
    fn decoder<'a>(&'a self, config: &'a DecodingConfig) -> Box<dyn Decoder + 'a> {
        Box::new(JsonDecoder::new(self, config))
    }

    fn field_options(&self, _: Role) -> &'static [Opt] {
        &[PATH]
    }

    fn check_last_field(&self, fields: &[Field], _: Role) -> Result<(), Mistake> {
        path::steps_of(&fields[fields.len() - 1]).map(drop)
    }

    fn has_envelope(&self) -> bool {
        matches!(self.framing, Framing::Document(_))
    }

    fn encoding(&self) -> Option<&'static Encoding> {
        self.value_options.encoding
    }

    fn is_text(&self) -> bool {
        true
    }

    fn line_options(&self) -> Option<&LineOptions> {
        if let Framing::Lines(lines) = &self.framing { Some(lines) } else { None }
    }

    fn records_in<'a>(&'a self, text: &'a [u8], _: bool) -> Option<RecordRanges<'a>> {
        match &self.framing {
            Framing::Lines(lines) => Some(lines.records_in(text)),
            Framing::Document(_) => None,
        }
    }
}
