//! Text of `name=value` pairs, with a record on each line or in each paragraph.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use memchr::memmem;
use millrace_config::{Fields, Node};

use crate::input::columns::{ColumnParser, RowErrors, TextBuffer, ValueOptions};
use crate::input::decoded::Decoder;
use crate::input::lines::{LineOptions, Lines};
use crate::output::Encoder;
use crate::value::{Printer, excerpt};
use crate::{Feed, Field, RawRecords, Schema};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NameValueOptions {
    separators: PairSeparators,
    pub(crate) lines: LineOptions,
    pub(crate) value_options: ValueOptions,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PairSeparators {
    /// Between two pairs.
    delimiter: String,
    /// Between a name and its value.
    separator: String,
}

impl PairSeparators {
    pub(crate) const OPTIONS: [&str; 2] = ["delimiter", "separator"];

    pub(crate) fn read(options: Fields) -> Option<Self> {
        let mark = |name: &str, default: &str, other: &str| {
            options.or(name, default.to_owned(), |node| match node.text()? {
                "\\t" => Some("\t".to_owned()),
                mark if mark.is_empty() || mark == other || mark.contains(['"', '\\', '\n', '\r']) => {
                    node.refuse("expected a mark of its own, without quotes or line ends", "")
                }
                mark => Some(mark.to_owned()),
            })
        };
        let separator = mark("separator", "=", "")?;
        Some(Self { delimiter: mark("delimiter", " ", &separator)?, separator })
    }

    /// Whether it can be written without quotes.
    pub(crate) fn is_plain(&self, text: &[u8]) -> bool {
        let is_mark =
            |byte: &u8| self.delimiter.bytes().chain(self.separator.bytes()).chain(*b"\"\\").any(|mark| mark == *byte);
        !text.iter().any(|byte| byte.is_ascii_whitespace() || is_mark(byte))
    }
}

impl NameValueOptions {
    pub(crate) fn read(node: &Node) -> Option<Self> {
        let options = node.fields(
            &[&PairSeparators::OPTIONS[..], &["paragraphs"], &LineOptions::OPTIONS, &ValueOptions::OPTIONS].concat(),
        )?;
        let separators = PairSeparators::read(options);
        let lines = LineOptions::read(options);
        let value_options = ValueOptions::read(options);
        let is_by_paragraph = options.or("paragraphs", false, Node::boolean)?;
        let mut lines = lines?;
        if let Some(delimiter) = options.get("delimiter").filter(|_| is_by_paragraph) {
            return delimiter.refuse("in paragraphs each pair has a line, so `delimiter` does not apply", "remove it");
        }
        lines.is_by_paragraph = is_by_paragraph;
        Some(Self { separators: separators?, lines, value_options: value_options? })
    }

    /// Visits each name, with its value as the file spells it.
    fn pairs<'r>(&self, record: &'r [u8], mut visit: impl FnMut(&[u8], &'r [u8])) -> Result<(), String> {
        let separator = self.separators.separator.as_bytes();
        let is_by_paragraph = self.lines.is_by_paragraph;
        let delimiter = if is_by_paragraph { b"\n" } else { self.separators.delimiter.as_bytes() };
        for (number, line) in
            record.split(|byte| b"\r\n".contains(byte)).filter(|line| !self.lines.is_comment(line)).enumerate()
        {
            let mut rest = line;
            while let Some(first) = rest.first() {
                if let Some(after) = rest.strip_prefix(delimiter).or(first.is_ascii_whitespace().then(|| &rest[1..])) {
                    rest = after;
                    continue;
                }
                let piece = &rest[..memmem::find(rest, delimiter).unwrap_or(rest.len())];
                let Some(name) = memmem::find(piece, separator).map(|end| &piece[..end]) else {
                    // RADIUS servers start each paragraph with the time.
                    if is_by_paragraph && number == 0 && line.len() < record.len() {
                        break;
                    }
                    let shown = excerpt(&String::from_utf8_lossy(piece));
                    return Err(format!(
                        "`{shown}` is no pair; put its value in quotes, or set `delimiter` and `separator` in the format"
                    ));
                };
                let mut value = piece[name.len() + separator.len()..].trim_ascii_start();
                let mut end = piece.len();
                if value.starts_with(b"\"") {
                    let start = piece.len() - value.len();
                    end = start + crate::json::string_length(&rest[start..]).ok_or("a quote opens and never closes")?;
                    value = &rest[start..end];
                }
                visit(name.trim_ascii(), value.trim_ascii_end());
                rest = &rest[end..];
            }
        }
        Ok(())
    }
}

fn unquote(value: &[u8], out: &mut Vec<u8>) {
    let [b'"', content @ .., b'"'] = value else { return out.extend_from_slice(value) };
    let mut bytes = content.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => out.push(byte),
            Some(b'n') => out.push(b'\n'),
            Some(b'r') => out.push(b'\r'),
            Some(b't') => out.push(b'\t'),
            Some(escaped @ (b'"' | b'\\')) => out.push(escaped),
            Some(other) => out.extend([byte, other]),
        }
    }
}

pub(crate) struct NameValueDecoder<'a> {
    options: &'a NameValueOptions,
    config: &'a Feed,
    lines: Lines<'a>,
}

impl<'a> NameValueDecoder<'a> {
    pub(crate) fn new(options: &'a NameValueOptions, config: &'a Feed) -> Self {
        Self { options, config, lines: Lines::new(&options.lines) }
    }
}

impl Decoder for NameValueDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, String> {
        self.lines.frame(input, is_last)
    }

    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        let fields = &self.config.record_types[record_type].schema.fields;
        let mut by_name = HashMap::<Vec<u8>, Vec<usize>>::new();
        for (position, field) in fields.iter().enumerate() {
            by_name.entry(field.column_name().to_ascii_lowercase().into()).or_default().push(position);
        }
        let mut texts = Vec::from_iter(fields.iter().map(|_| TextBuffer::default()));
        let mut values = vec![None; fields.len()];
        let mut lowered = Vec::new();
        for (at, row) in rows.iter().enumerate() {
            let found = self.options.pairs(raw.slice(*row), |name, value| {
                lowered.splice(.., name.iter().map(u8::to_ascii_lowercase));
                for position in by_name.get(&lowered).into_iter().flatten() {
                    if values[*position].replace(value).is_some_and(|earlier| earlier != value) {
                        errors.add_for_field(at, &fields[*position], "the record has two values for it");
                    }
                }
            });
            match found {
                Ok(()) if values.iter().all(Option::is_none) => errors.add(at, "it has none of the schema's names"),
                Ok(()) => {}
                Err(error) => errors.add(at, error),
            }
            for (value, texts) in values.iter_mut().zip(&mut texts) {
                unquote(value.take().unwrap_or_default(), &mut texts.bytes);
                texts.end();
            }
        }
        let parser = ColumnParser { value_options: &self.options.value_options, local: &self.config.local };
        fields.iter().zip(&texts).map(|(field, texts)| parser.column_of(field, texts, errors)).collect()
    }
}

pub(crate) struct NameValueEncoder(pub(crate) PairSeparators, pub(crate) Schema);

impl Encoder for NameValueEncoder {
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        let Self(separators, schema) = &*self;
        let mut printers: Vec<(&Field, Printer)> =
            schema.fields.iter().zip(columns).map(|(field, column)| (field, Printer::new(field.ty, column))).collect();
        for row in rows {
            for (position, (field, printer)) in printers.iter_mut().enumerate() {
                let delimiter = if position == 0 { "" } else { &separators.delimiter };
                [delimiter, &field.name, &separators.separator]
                    .iter()
                    .for_each(|part| out.extend_from_slice(part.as_bytes()));
                let start = out.len();
                printer.print(*row, out);
                if !separators.is_plain(&out[start..]) {
                    quote(out, start);
                }
            }
            out.push(b'\n');
        }
    }
}

fn quote(out: &mut Vec<u8>, start: usize) {
    let value = out.split_off(start);
    out.push(b'"');
    for byte in value {
        match byte {
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'"' | b'\\' => out.extend([b'\\', byte]),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}
