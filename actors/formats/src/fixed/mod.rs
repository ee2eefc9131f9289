//! Fields at fixed places: fixed-width text, binary structures, and the formats whose record is one field.

mod decoder;
mod encoder;
mod joined;
mod slicer;

use encoding_rs::Encoding;
use millrace_config::{Node, all};

use crate::cells::Rules;
use crate::format::{Mistake, mistake};
use crate::lines::LineOptions;
use crate::reader::MAX_SKIPPED_BYTES;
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
    rules: Rules,
}

#[derive(Clone, Debug, PartialEq)]
enum Framing {
    Lines(LineOptions),
    Every(usize),
    /// Each record says how long it is, or how long less `add`.
    Stated {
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
    Whole,
}

impl Framing {
    fn read(node: &Node, can_be_stated: bool) -> Option<Self> {
        if !(node.is_map() && can_be_stated) {
            return node.count(1..=MAX_RECORD_BYTES).map(Self::Every);
        }
        let options = node.fields(&["offset", "length", "add"])?;
        let [offset, add] =
            ["offset", "add"].map(|name| options.or(name, 0, |count| count.count(0..=MAX_RECORD_BYTES)));
        let length = options.required("length")?.count(1..=4)?;
        Some(Self::Stated { offset: offset?, length, add: add? })
    }
}

impl FixedOptions {
    /// For a binary structure that another format has framed.
    pub(crate) fn structure() -> Self {
        let framing = Framing::Every(MAX_RECORD_BYTES);
        let rules = Rules::default();
        Self {
            framing,
            content: Content::Binary,
            counts_characters: Some(false),
            is_little_endian: false,
            skip_bytes: 0,
            line_lengths: Vec::new(),
            finds_joined_lines: false,
            rules,
        }
    }

    pub(crate) fn read(format: &str, node: &Node) -> Option<Self> {
        let (content, known) = match format {
            "fixed" => (
                Content::Text,
                [&["record_length", "line_length", "count"][..], &LineOptions::OPTIONS, &Rules::OPTIONS].concat(),
            ),
            "binary" => (Content::Binary, vec!["record_length", "skip_bytes", "byte_order", "encoding"]),
            "line" => (Content::Whole, [&LineOptions::OPTIONS[..], &["encoding"]].concat()),
            _ => (Content::Whole, vec!["record_length"]),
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
        let rules = Rules::read(options)?;
        let framing = framing?;
        let is_wide = rules.encoding.is_some_and(|encoding| !encoding.is_ascii_compatible());
        let counts_characters = counts_characters?.or(match (&framing, rules.encoding) {
            (Framing::Lines(_), _) if is_wide || content == Content::Whole => Some(true),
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
            rules,
        })
    }

    pub(crate) fn field_options(&self) -> &'static [&'static str] {
        match self.content {
            Content::Text => &["offset", "length"],
            Content::Binary => &["offset", "length", "as", "byte_order"],
            Content::Whole => &[],
        }
    }

    /// Where bytes are counted, each field is translated alone.
    pub(crate) fn file_encoding(&self) -> Option<&'static Encoding> {
        self.rules.encoding.filter(|_| self.counts_characters == Some(true))
    }

    pub(crate) fn lines(&self) -> Option<&LineOptions> {
        if let Framing::Lines(lines) = &self.framing { Some(lines) } else { None }
    }

    /// Checks the last of these fields.
    pub(crate) fn check(&self, fields: &[Field]) -> Result<(), Mistake> {
        let field = &fields[fields.len() - 1];
        let end = slicer::places(fields).last().map_or(0, |place| place.end);
        match (self.content, &self.framing) {
            (Content::Whole, _) if fields.len() > 1 => {
                mistake("here a record is one field", "take it apart with a `set` step")
            }
            (Content::Whole, Framing::Every(_)) if field.ty != Type::Bytes => mistake("a block has the type bytes", ""),
            (Content::Whole, _) => Ok(()),
            _ if field.input.length.is_none() => {
                mistake(format!("`{}` needs a `length`", field.name), "write `{ type: ..., length: 8 }`")
            }
            (_, Framing::Every(length)) if end > *length => {
                mistake(format!("`{}` ends at {end}, past the record's {length} bytes", field.name), "")
            }
            _ if self.coding(field).is_none() => mistake(
                format!("`{}` needs `as`, which says how its bytes are read", field.name),
                "such as text, uint or bcd",
            ),
            _ => Ok(()),
        }
    }

    fn coding(&self, field: &Field) -> Option<Coding> {
        match (self.content, field.ty) {
            _ if field.input.coding.is_some() => field.input.coding.clone(),
            (Content::Binary, Type::Bytes) => Some(Coding::Hex),
            (Content::Whole, Type::Bytes) if self.lines().is_none() => Some(Coding::Hex),
            (Content::Binary, Type::Bool) => Some(Coding::Bool),
            (Content::Binary, ty) if ty != Type::Text => None,
            _ => Some(Coding::Text),
        }
    }
}
