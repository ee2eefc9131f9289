//! Formats with fields at fixed offsets: fixed-width text, binary structures, and records that are a single field.

mod decoder;
mod editing;
mod encoder;
mod joined;
mod lengths;
mod options;
mod slicer;

use encoding_rs::Encoding;
use millrace_config::{Mistake, Opt};

use crate::input::columns::ValueOptions;
use crate::input::config::{RecordType, Role};
use crate::input::decoder::Decoder;
use crate::input::format::{DecodingFormat, check_no_lengths};
use crate::input::lines::{LineOptions, RecordRanges};
use crate::input::padding::Padding;
use crate::schema::field_options::{AS, BYTE_ORDER, LENGTH, OFFSET};
use crate::value::Coding;
use crate::{DecodingConfig, Field, MAX_RECORD_BYTES, Type};
use decoder::FixedDecoder;

pub(crate) use encoder::{BLOCK_OUTPUT, FIXED_OUTPUT, LINE_OUTPUT};
pub(crate) use options::{BINARY_INPUT, BLOCK_INPUT, FIXED_INPUT, LINE_INPUT};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FixedOptions {
    framing: Framing,
    content: Content,
    /// Whether offsets count characters or bytes. `None` if neither the app nor the encoding decides that.
    counts_characters: Option<bool>,
    is_little_endian: bool,
    skip_bytes: usize,
    padding: Padding,
    record_header: usize,
    /// The lengths that a line may have. If it is empty, any length is allowed.
    line_lengths: Vec<usize>,
    /// Whether to look for lines that are two records.
    finds_joined_lines: bool,
    value_options: ValueOptions,
}

#[derive(Clone, Debug, PartialEq)]
enum Framing {
    Lines(LineOptions),
    FixedLength(usize),
    /// Each record type has a length of its own.
    ByType,
    /// Each record has a field that states its length, not counting `add` bytes.
    LengthField {
        offset: usize,
        length: usize,
        add: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Content {
    Text,
    Binary,
    /// The whole record is one field.
    SingleField,
}

impl FixedOptions {
    /// For a binary structure that another format has framed.
    pub(crate) fn structure() -> Self {
        let framing = Framing::FixedLength(MAX_RECORD_BYTES);
        let value_options = ValueOptions::default();
        Self {
            framing,
            content: Content::Binary,
            counts_characters: Some(false),
            is_little_endian: false,
            skip_bytes: 0,
            padding: Padding::default(),
            record_header: 0,
            line_lengths: Vec::new(),
            finds_joined_lines: false,
            value_options,
        }
    }

    /// The encoding from which the whole file is converted. If offsets count bytes, each field is converted by itself
    /// instead.
    fn file_encoding(&self) -> Option<&'static Encoding> {
        self.value_options.encoding.filter(|_| self.counts_characters == Some(true))
    }

    fn lines(&self) -> Option<&LineOptions> {
        if let Framing::Lines(lines) = &self.framing { Some(lines) } else { None }
    }

    /// Checks that the last of these fields has a place in the record, and a coding.
    fn check_range(&self, fields: &[Field]) -> Result<(), Mistake> {
        let field = &fields[fields.len() - 1];
        let end = slicer::ranges(fields).last().map_or(0, |range| range.end);
        match (self.content, &self.framing) {
            (Content::SingleField, _) if fields.len() > 1 => {
                Err(Mistake::new("in this format a record is one field", "take it apart with a `set` step"))
            }
            (Content::SingleField, Framing::FixedLength(_)) if field.ty != Type::Bytes => {
                Err(Mistake::new("a block has the type bytes", ""))
            }
            (Content::SingleField, _) => Ok(()),
            (Content::Binary, _) if field.ty.is_nested() => Err(Mistake::new(
                "a binary structure has only plain values",
                "build a list with `list(a, b)` in a `set` step",
            )),
            _ if field.input.length.is_none() => {
                Err(Mistake::new(format!("`{}` needs a `length`", field.name), "write `{ type: ..., length: 8 }`"))
            }
            (_, Framing::FixedLength(length)) if end > *length => {
                Err(Mistake::new(format!("`{}` ends at {end}, past the record's {length} bytes", field.name), ""))
            }
            _ if self.coding(field).is_none() => Err(Mistake::new(
                format!("`{}` needs `as`, which says how its bytes are read", field.name),
                "such as text, uint or bcd",
            )),
            _ => Ok(()),
        }
    }

    fn coding(&self, field: &Field) -> Option<Coding> {
        match (self.content, field.ty) {
            _ if field.input.coding.is_some() => field.input.coding.clone(),
            (Content::Binary, Type::Bytes) => Some(Coding::Hex),
            (Content::SingleField, Type::Bytes) if self.lines().is_none() => Some(Coding::Hex),
            (Content::Binary, Type::Bool) => Some(Coding::Bool),
            (Content::Binary, ty) if ty != Type::Text => None,
            _ => Some(Coding::Text),
        }
    }
}

impl DecodingFormat for FixedOptions {
    fn decoder<'a>(&'a self, config: &'a DecodingConfig) -> Box<dyn Decoder + 'a> {
        Box::new(FixedDecoder::new(self, config))
    }

    fn field_options(&self, _: Role) -> &'static [Opt] {
        match self.content {
            Content::Text => &[OFFSET, LENGTH],
            Content::Binary => &[OFFSET, LENGTH, AS, BYTE_ORDER],
            Content::SingleField => &[],
        }
    }

    fn has_columns(&self, _: Role) -> bool {
        self.content != Content::SingleField
    }

    fn check_last_field(&self, fields: &[Field], _: Role) -> Result<(), Mistake> {
        self.check_range(fields)?;
        self.check_byte_order(&fields[fields.len() - 1])
    }

    fn check_record_types(&self, record_types: &[RecordType]) -> Result<(), Mistake> {
        match self.framing {
            Framing::ByType => lengths::check(record_types),
            _ => check_no_lengths(record_types),
        }
    }

    fn encoding(&self) -> Option<&'static Encoding> {
        self.file_encoding()
    }

    fn line_options(&self) -> Option<&LineOptions> {
        // Any line reads as a single field, so no footer could be told from a record.
        self.lines().filter(|_| self.content == Content::Text)
    }

    fn records_in<'a>(&'a self, text: &'a [u8], _: bool) -> Option<RecordRanges<'a>> {
        Some(self.lines()?.records_in(text))
    }
}
