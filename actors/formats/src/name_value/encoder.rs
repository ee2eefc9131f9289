//! Writes each row as a line of pairs.

use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_config::Mistake;

use super::{DELIMITER, PairSeparators, SEPARATOR};
use crate::output::encoder::Encoder;
use crate::output::format::{Capabilities, EncodingFormat, OutputEntry};
use crate::output::style::{TIME_FORMAT, TIMEZONE};
use crate::value::Printer;
use crate::{Compression, Field, Schema};

pub(crate) const OUTPUT: OutputEntry = OutputEntry {
    name: "name_value",
    help: "A line of `name=value` pairs for each row.",
    options: &[DELIMITER, SEPARATOR, TIME_FORMAT, TIMEZONE],
    read: |options| Some(Arc::new(PairSeparators::read(options)?)),
};

impl PairSeparators {
    /// Whether the text can be written without quotes.
    fn is_plain(&self, text: &[u8]) -> bool {
        let is_mark =
            |byte: &u8| self.delimiter.bytes().chain(self.separator.bytes()).chain(*b"\"\\").any(|mark| mark == *byte);
        !text.iter().any(|byte| byte.is_ascii_whitespace() || is_mark(byte))
    }
}

impl EncodingFormat for PairSeparators {
    fn capabilities(&self) -> Capabilities {
        Capabilities::lines("txt")
    }

    fn encoder(&self, schema: Schema, _: Option<Compression>) -> Box<dyn Encoder> {
        Box::new(NameValueEncoder { separators: self.clone(), schema })
    }

    fn check(&self, schema: &Schema, _: bool) -> Result<(), Mistake> {
        match schema.names().find(|name| !self.is_plain(name.as_bytes())) {
            Some(name) => Err(Mistake::new(format!("`{name}` cannot be the name of a pair"), "rename it")),
            None => Ok(()),
        }
    }
}

struct NameValueEncoder {
    separators: PairSeparators,
    schema: Schema,
}

impl Encoder for NameValueEncoder {
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        let Self { separators, schema } = &*self;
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
