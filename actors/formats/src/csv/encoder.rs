//! Writes rows as delimited text.

use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_config::{Fields, Kind, Node, Opt};

use super::HEADER;
use super::dialect::Dialect;
use crate::output::encoder::Encoder;
use crate::output::format::{Capabilities, EncodingFormat, OutputEntry};
use crate::output::style::{DECIMAL, SPREADSHEET_SAFE, TIME_FORMAT, TIMEZONE};
use crate::value::Printer;
use crate::{Compression, Schema, Type};

/// How many lines are written without quotes before they are checked.
const TRIAL_ROWS: usize = 128;
const MAX_RESERVED_BYTES: usize = 4 << 20;

const DELIMITER: Opt = Opt::new("delimiter", Kind::Text, "The ASCII character between two fields.").default(",");

pub(crate) const OUTPUT: OutputEntry = OutputEntry {
    name: "csv",
    help: "Delimited text.",
    options: &[HEADER, DELIMITER, DECIMAL, SPREADSHEET_SAFE, TIME_FORMAT, TIMEZONE],
    read: |given| Some(Arc::new(CsvOutput::read(given.options)?)),
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct CsvOutput {
    header: bool,
    delimiter: u8,
}

impl CsvOutput {
    /// CSV as the server writes it for itself.
    pub(crate) const STANDARD: Self = Self { header: true, delimiter: b',' };

    fn read(options: Fields) -> Option<Self> {
        let header = options.value(HEADER, Node::boolean);
        let dialect = Dialect::read(options, DELIMITER)?;
        match dialect.delimiter.as_bytes() {
            &[delimiter] => Some(Self { header: header?, delimiter }),
            _ => options.get(DELIMITER)?.refuse("a sink's delimiter is one ASCII character", ""),
        }
    }
}

impl EncodingFormat for CsvOutput {
    fn capabilities(&self) -> Capabilities {
        Capabilities::lines("csv")
    }

    fn encoder(&self, schema: Schema, _: Option<Compression>) -> Box<dyn Encoder> {
        Box::new(CsvEncoder::new(*self, schema))
    }
}

struct CsvEncoder {
    header: bool,
    delimiter: u8,
    schema: Schema,
    /// Which bytes need quotes around their field.
    special: [bool; 256],
    /// Whether a printed number or time can contain the delimiter.
    may_quote_any_type: bool,
}

impl CsvEncoder {
    fn new(CsvOutput { header, delimiter }: CsvOutput, schema: Schema) -> Self {
        let special = std::array::from_fn(|byte| [delimiter, b'"', b'\n', b'\r'].contains(&(byte as u8)));
        let may_quote_any_type = delimiter.is_ascii_alphanumeric() || b"+-.:".contains(&delimiter);
        Self { header, delimiter, schema, special, may_quote_any_type }
    }

    /// Puts the field that starts at `start` in quotes, if it needs them.
    #[inline]
    fn quote_if_needed(&self, out: &mut Vec<u8>, start: usize) {
        if out[start..].iter().fold(false, |any, byte| any | self.special[usize::from(*byte)]) {
            quote(out, start);
        }
    }

    fn count_special(&self, bytes: &[u8]) -> usize {
        let delimiter = self.delimiter;
        let is_special = |byte: &u8| (*byte == delimiter) | (*byte == b'"') | (*byte == b'\n') | (*byte == b'\r');
        // If a count fits in one byte, the compiler can use its widest vectors.
        bytes
            .chunks(224)
            .map(|part| usize::from(part.iter().fold(0u8, |count, byte| count + u8::from(is_special(byte)))))
            .sum()
    }

    /// Writes a line for each row. Each printer is paired with whether its values may need quotes.
    fn lines<const QUOTES: bool>(&self, printers: &mut [(Printer, bool)], rows: &[usize], out: &mut Vec<u8>) {
        for row in rows {
            let line = out.len();
            for (printer, may_need_quotes) in &mut *printers {
                let start = out.len();
                printer.print(*row, out);
                if QUOTES && *may_need_quotes {
                    self.quote_if_needed(out, start);
                }
                out.push(self.delimiter);
            }
            Self::end_line(out, line);
        }
    }

    /// Replaces the last delimiter of the line that starts at `start` with a line end.
    #[inline]
    fn end_line(out: &mut Vec<u8>, start: usize) {
        out.pop();
        if out.len() == start {
            // A lone NULL would be an empty line, which loaders skip.
            out.extend_from_slice(b"\"\"");
        }
        out.push(b'\n');
    }
}

#[cold]
fn quote(out: &mut Vec<u8>, start: usize) {
    let field = out.split_off(start);
    out.push(b'"');
    for byte in field {
        out.extend(std::iter::repeat_n(byte, if byte == b'"' { 2 } else { 1 }));
    }
    out.push(b'"');
}

impl Encoder for CsvEncoder {
    fn begin(&mut self, out: &mut Vec<u8>) {
        if !self.header {
            return;
        }
        let line = out.len();
        for name in self.schema.names() {
            let start = out.len();
            out.extend_from_slice(name.as_bytes());
            self.quote_if_needed(out, start);
            out.push(self.delimiter);
        }
        Self::end_line(out, line);
    }

    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        let mut printers: Vec<(Printer, bool)> = (self.schema.fields.iter().zip(columns))
            .map(|(field, column)| {
                (
                    Printer::new(field.ty, column),
                    field.ty == Type::Text || field.ty.is_nested() || self.may_quote_any_type,
                )
            })
            .collect();
        let mut is_plain = true;
        let chunks = rows.chunks(TRIAL_ROWS);
        let further_chunks = chunks.len().saturating_sub(1);
        let first = out.len();
        for (number, rows) in chunks.enumerate() {
            if number == 1 {
                // The first lines tell about how long the rest will be, which saves copying them as `out` grows.
                out.reserve(((out.len() - first) * further_chunks * 9 / 8).min(MAX_RESERVED_BYTES));
            }
            // Few fields need quotes. So the lines are first written without any, and written again only if they turn
            // out to have more special bytes than their delimiters and line ends.
            if is_plain {
                let start = out.len();
                self.lines::<false>(&mut printers, rows, out);
                is_plain = self.count_special(&out[start..]) == rows.len() * printers.len();
                if is_plain {
                    continue;
                }
                out.truncate(start);
            }
            self.lines::<true>(&mut printers, rows, out);
        }
    }
}
