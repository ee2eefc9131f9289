//! Fields at fixed places: fixed-width text, binary structures, and the formats whose record is one field.

mod decoder;
mod encoder;
mod joined;
mod slicer;

use encoding_rs::Encoding;
use millrace_config::{Mistake, Node, all};

use crate::input::columns::ValueOptions;
use crate::input::lines::LineOptions;
use crate::input::reader::MAX_SKIPPED_BYTES;
use crate::schema::field_options::read_is_little_endian;
use crate::value::Coding;
use crate::{Field, MAX_RECORD_BYTES, Type};

pub(crate) use decoder::FixedDecoder;
pub(crate) use encoder::{FixedEncoder, misfit};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FixedOptions {
    framing: Framing,
    content: Content,
    /// Whether places are counted in characters, where the app says.
    counts_characters: Option<bool>,
    is_little_endian: bool,
    skip_bytes: usize,
    /// The lengths that a line may have. Without any, all do.
    line_lengths: Vec<usize>,
    /// Whether to look for lines that are two records.
    finds_joined_lines: bool,
    value_options: ValueOptions,
}

#[derive(Clone, Debug, PartialEq)]
enum Framing {
    Lines(LineOptions),
    FixedLength(usize),
    /// Each record says how long it is, or how long less `add`.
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
    /// The record is the one field.
    SingleField,
}

impl Framing {
    fn read(node: &Node, can_be_stated: bool) -> Option<Self> {
        if !(node.is_map() && can_be_stated) {
            return node.count(1..=MAX_RECORD_BYTES).map(Self::FixedLength);
        }
        let options = node.fields(&["offset", "length", "add"])?;
        let [offset, add] =
            ["offset", "add"].map(|name| options.or(name, 0, |count| count.count(0..=MAX_RECORD_BYTES)));
        let length = options.required("length")?.count(1..=4)?;
        Some(Self::LengthField { offset: offset?, length, add: add? })
    }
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
            line_lengths: Vec::new(),
            finds_joined_lines: false,
            value_options,
        }
    }

    pub(crate) fn read(format: &str, node: &Node) -> Option<Self> {
        let (content, known) = match format {
            "fixed" => (
                Content::Text,
                [&["record_length", "line_length", "count"][..], &LineOptions::OPTIONS, &ValueOptions::OPTIONS]
                    .concat(),
            ),
            "binary" => (Content::Binary, vec!["record_length", "skip_bytes", "byte_order", "encoding"]),
            "line" => (Content::SingleField, [&LineOptions::OPTIONS[..], &["encoding"]].concat()),
            _ => (Content::SingleField, vec!["record_length"]),
        };
        let options = node.fields(&known)?;
        let framing = match options.get("record_length") {
            Some(length) if LineOptions::OPTIONS.iter().any(|name| options.get(name).is_some()) => {
                length.refuse("this is for a file without line ends, so `skip_lines` and `comment` do not apply", "")
            }
            None if matches!(format, "fixed" | "line") => LineOptions::read(options).map(Framing::Lines),
            _ => options.required("record_length").and_then(|length| Framing::read(length, content == Content::Binary)),
        };
        let counts_characters =
            options.optional("count", |unit| match unit.choice("unit", [("bytes", false), ("characters", true)])? {
                true if options.get("record_length").is_some() => {
                    unit.refuse("a file without line ends is counted in bytes", "")
                }
                counts_characters => Some(counts_characters),
            });
        let is_little_endian = options.or("byte_order", false, read_is_little_endian);
        let skip_bytes = options.or("skip_bytes", 0, |bytes| bytes.count(0..=MAX_SKIPPED_BYTES));
        let line_lengths = options.or("line_length", Vec::new(), |lengths| {
            if options.get("record_length").is_some() {
                return lengths.refuse("a file without line ends has only its `record_length`", "remove `line_length`");
            } else if lengths.is("any") {
                return Some(Vec::new());
            }
            all(lengths.one_or_more()?.iter().map(|length| length.count(1..=MAX_RECORD_BYTES)))
        });
        let value_options = ValueOptions::read(options)?;
        let framing = framing?;
        let is_wide = value_options.encoding.is_some_and(|encoding| !encoding.is_ascii_compatible());
        let counts_characters = counts_characters?.or(match (&framing, value_options.encoding) {
            (Framing::Lines(_), _) if is_wide || content == Content::SingleField => Some(true),
            (Framing::Lines(_), Some(encoding)) if encoding.is_single_byte() => Some(true),
            (Framing::Lines(_), _) => None,
            _ => Some(false),
        });
        let has_lines = content == Content::Text && matches!(framing, Framing::Lines(_));
        Some(Self {
            finds_joined_lines: has_lines && options.get("line_length").is_none(),
            framing,
            content,
            counts_characters,
            is_little_endian: is_little_endian?,
            skip_bytes: skip_bytes?,
            line_lengths: line_lengths?,
            value_options,
        })
    }

    pub(crate) fn field_options(&self) -> &'static [&'static str] {
        match self.content {
            Content::Text => &["offset", "length"],
            Content::Binary => &["offset", "length", "as", "byte_order"],
            Content::SingleField => &[],
        }
    }

    /// Where bytes are counted, each field is translated alone.
    pub(crate) fn file_encoding(&self) -> Option<&'static Encoding> {
        self.value_options.encoding.filter(|_| self.counts_characters == Some(true))
    }

    pub(crate) fn lines(&self) -> Option<&LineOptions> {
        if let Framing::Lines(lines) = &self.framing { Some(lines) } else { None }
    }

    /// Checks the last of these fields.
    pub(crate) fn check(&self, fields: &[Field]) -> Result<(), Mistake> {
        let field = &fields[fields.len() - 1];
        let end = slicer::ranges(fields).last().map_or(0, |range| range.end);
        match (self.content, &self.framing) {
            (Content::SingleField, _) if fields.len() > 1 => {
                Err(Mistake::new("here a record is one field", "take it apart with a `set` step"))
            }
            (Content::SingleField, Framing::FixedLength(_)) if field.ty != Type::Bytes => {
                Err(Mistake::new("a block has the type bytes", ""))
            }
            (Content::SingleField, _) => Ok(()),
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
