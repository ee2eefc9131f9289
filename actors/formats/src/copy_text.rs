//! The text format of PostgreSQL's COPY: a line for each row, with tabs between the values. An app file cannot name it.

use std::borrow::Cow;

use arrow_array::ArrayRef;

use crate::output::encoder::Encoder;
use crate::output::format::{Capabilities, EncodingFormat};
use crate::value::Printer;
use crate::{Compression, Schema, Type};

#[derive(Debug)]
pub(crate) struct CopyFormat;

impl EncodingFormat for CopyFormat {
    fn capabilities(&self) -> Capabilities {
        Capabilities::lines("txt")
    }

    fn encoder(&self, schema: Schema, _: Option<Compression>) -> Box<dyn Encoder> {
        Box::new(CopyEncoder(schema))
    }
}

struct CopyEncoder(Schema);

#[inline]
fn escape_of(byte: u8) -> Option<u8> {
    match byte {
        b'\\' => Some(b'\\'),
        b'\t' => Some(b't'),
        b'\n' => Some(b'n'),
        b'\r' => Some(b'r'),
        _ => None,
    }
}

/// Escapes the value that `out` has from `start` on.
#[cold]
pub fn escape(out: &mut Vec<u8>, start: usize) {
    for byte in out.split_off(start) {
        match escape_of(byte) {
            Some(letter) => out.extend([b'\\', letter]),
            None => out.push(byte),
        }
    }
}

/// The values of a line without its line end. `None` is NULL.
pub fn values(line: &[u8]) -> impl Iterator<Item = Option<Cow<'_, [u8]>>> {
    line.split(|byte| *byte == b'\t').map(|value| (value != b"\\N").then(|| unescape(value)))
}

fn unescape(value: &[u8]) -> Cow<'_, [u8]> {
    if !value.contains(&b'\\') {
        return value.into();
    }
    let mut bytes = value.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => bytes.next().map(|letter| (0..b' ').find(|byte| escape_of(*byte) == Some(letter)).unwrap_or(letter)),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}

impl Encoder for CopyEncoder {
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        let printer = |(field, column): (&crate::Field, _)| (field.ty, Printer::new(field.ty, column));
        let mut printers = Vec::from_iter(self.0.fields.iter().zip(columns).map(printer));
        for row in rows {
            for (ty, printer) in &mut printers {
                let start = out.len();
                printer.print(*row, out);
                match ty {
                    _ if out.len() == start && printer.is_null(*row) => out.extend_from_slice(b"\\N"),
                    Type::Bytes => drop(out.splice(start..start, *b"\\\\x")),
                    Type::Text | Type::List(_) | Type::Struct(_)
                        if out[start..].iter().any(|byte| escape_of(*byte).is_some()) =>
                    {
                        escape(out, start)
                    }
                    _ => {}
                }
                out.push(b'\t');
            }
            out.pop();
            out.push(b'\n');
        }
    }
}
