//! Text of `name=value` pairs, with a record on each line or in each paragraph.

mod decoder;
mod editing;
mod encoder;

use crate::input::margins::FOOTER;
use std::sync::Arc;

use encoding_rs::Encoding;
use millrace_config::{Fields, Kind, Node, Opt};

use crate::input::columns::{ENCODING, ValueOptions};
use crate::input::config::Role;
use crate::input::decoder::Decoder;
use crate::input::format::{DecodingFormat, InputEntry};
use crate::input::lines::{COMMENT, LineOptions, RecordRanges, SKIP_LINES};
use crate::schema::field_options::{COLUMN, NULL_IF};
use crate::value::{DECIMAL, THOUSANDS};
use crate::{DecodingConfig, Field};
use decoder::NameValueDecoder;

pub(crate) use encoder::OUTPUT;

const DELIMITER: Opt = Opt::new("delimiter", Kind::Text, "The text between two pairs.").default(" ");
const SEPARATOR: Opt = Opt::new("separator", Kind::Text, "The text between a name and its value.").default("=");
const PARAGRAPHS: Opt =
    Opt::new("paragraphs", Kind::Flag, "If true, each pair has its own line, and an empty line ends a record.")
        .default("false");

pub(crate) const INPUT: InputEntry = InputEntry {
    name: "name_value",
    help: "Text of `name=value` pairs.",
    options: &[DELIMITER, SEPARATOR, PARAGRAPHS, SKIP_LINES, FOOTER, COMMENT, NULL_IF, DECIMAL, THOUSANDS, ENCODING],
    extensions: InputEntry::GENERAL_EXTENSIONS,
    signature: None,
    read: |options, _| Some(Arc::new(NameValueOptions::read(options)?)),
};

#[derive(Clone, Debug, PartialEq)]
struct PairSeparators {
    /// Between two pairs.
    delimiter: String,
    /// Between a name and its value.
    separator: String,
}

impl PairSeparators {
    fn read(options: Fields) -> Option<Self> {
        let read = |node: &Node, taken: Option<&str>| {
            match node.text()? {
            "\\t" => Some("\t".to_owned()),
            mark if mark.is_empty() || Some(mark) == taken || mark.contains(['"', '\\', '\n', '\r']) => {
                node.refuse("`delimiter` and `separator` must differ, and cannot be empty or contain quotes, backslashes or line ends", "")
            }
            mark => Some(mark.to_owned()),
        }
        };
        let separator = options.value(SEPARATOR, |node| read(node, None))?;
        // The separator may equal the default delimiter, because paragraphs do not use a delimiter.
        let taken = options.get(DELIMITER).map(|_| separator.as_str());
        let delimiter = options.value(DELIMITER, |node| read(node, taken))?;
        Some(Self { delimiter, separator })
    }
}

#[derive(Debug, PartialEq)]
struct NameValueOptions {
    separators: PairSeparators,
    lines: LineOptions,
    value_options: ValueOptions,
}

impl NameValueOptions {
    fn read(options: Fields) -> Option<Self> {
        let separators = PairSeparators::read(options);
        let lines = LineOptions::read(options);
        let value_options = ValueOptions::read(options);
        let is_by_paragraph = options.value(PARAGRAPHS, Node::boolean)?;
        let mut lines = lines?;
        if let Some(delimiter) = options.get(DELIMITER).filter(|_| is_by_paragraph) {
            return delimiter.refuse("in paragraphs each pair has a line, so `delimiter` does not apply", "remove it");
        }
        lines.is_by_paragraph = is_by_paragraph;
        Some(Self { separators: separators?, lines, value_options: value_options? })
    }
}

/// Whether the field has a pair for each of its entries. Any other nested value is one pair, with JSON in it.
fn is_repeated(field: &Field) -> bool {
    field.ty.entry().is_some_and(|entry| !entry.is_nested())
}

impl DecodingFormat for NameValueOptions {
    fn decoder<'a>(&'a self, config: &'a DecodingConfig) -> Box<dyn Decoder + 'a> {
        Box::new(NameValueDecoder::new(self, config))
    }

    fn field_options(&self, _: Role) -> &'static [Opt] {
        &[COLUMN]
    }

    fn encoding(&self) -> Option<&'static Encoding> {
        self.value_options.encoding
    }

    fn line_options(&self) -> Option<&LineOptions> {
        Some(&self.lines)
    }

    fn records_in<'a>(&'a self, text: &'a [u8], _: bool) -> Option<RecordRanges<'a>> {
        Some(self.lines.records_in(text))
    }
}
