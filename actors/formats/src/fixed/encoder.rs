//! Writes the output formats `fixed`, `line` and `block`, which put nothing between their values.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use millrace_config::Mistake;

use crate::output::encoder::Encoder;
use crate::output::format::{Capabilities, EncodingFormat, OutputEntry};
use crate::output::style::{DECIMAL, TIME_FORMAT, TIMEZONE};
use crate::value::Printer;
use crate::{Compression, Field, FixedWidth, Malformed, Schema, Type};

pub(crate) const FIXED_OUTPUT: OutputEntry = OutputEntry {
    name: "fixed",
    help: "Fixed-width text. Each column needs a `width`.",
    options: &[DECIMAL, TIME_FORMAT, TIMEZONE],
    read: |_| Some(Arc::new(FixedOutput)),
};

pub(crate) const LINE_OUTPUT: OutputEntry = OutputEntry {
    name: "line",
    help: "The value of the only column, as it is, on a line for each row.",
    options: &[TIME_FORMAT, TIMEZONE],
    read: |_| Some(Arc::new(LineOutput)),
};

pub(crate) const BLOCK_OUTPUT: OutputEntry = OutputEntry {
    name: "block",
    help: "The bytes of the only column, with nothing between the rows.",
    options: &[],
    read: |_| Some(Arc::new(BlockOutput)),
};

#[derive(Debug)]
struct FixedOutput;

impl EncodingFormat for FixedOutput {
    fn capabilities(&self) -> Capabilities {
        Capabilities { has_widths: true, can_refuse_rows: true, ..Capabilities::lines("txt") }
    }

    fn encoder(&self, schema: Schema, _: Option<Compression>) -> Box<dyn Encoder> {
        Box::new(FixedEncoder(schema))
    }

    fn check(&self, schema: &Schema, _: bool) -> Result<(), Mistake> {
        match schema.fields.iter().find(|field| field.fixed_width.width.is_none()) {
            Some(Field { name, .. }) => {
                Err(Mistake::new(format!("`{name}` needs a `width`"), format!("write `- {name}: {{ width: 10 }}`")))
            }
            None => Ok(()),
        }
    }
}

#[derive(Debug)]
struct LineOutput;

impl EncodingFormat for LineOutput {
    fn capabilities(&self) -> Capabilities {
        Capabilities { can_refuse_rows: true, ..Capabilities::lines("txt") }
    }

    fn encoder(&self, schema: Schema, _: Option<Compression>) -> Box<dyn Encoder> {
        Box::new(FixedEncoder(schema))
    }

    fn check(&self, schema: &Schema, is_trailer: bool) -> Result<(), Mistake> {
        if schema.fields.len() > 1 && !is_trailer {
            return Err(Mistake::new("the format `line` writes only one column", "join the fields with `||`"));
        }
        Ok(())
    }
}

#[derive(Debug)]
struct BlockOutput;

impl EncodingFormat for BlockOutput {
    fn capabilities(&self) -> Capabilities {
        Capabilities { can_stream: true, ..Capabilities::whole_file("bin") }
    }

    fn encoder(&self, _: Schema, _: Option<Compression>) -> Box<dyn Encoder> {
        Box::new(BlockEncoder)
    }

    fn check(&self, schema: &Schema, _: bool) -> Result<(), Mistake> {
        match schema.fields[..] {
            [Field { ty: Type::Bytes, .. }] => Ok(()),
            _ => Err(Mistake::new("the format `block` writes only one column of the type bytes", "")),
        }
    }
}

struct BlockEncoder;

impl Encoder for BlockEncoder {
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        let present = rows.iter().filter(|row| columns[0].is_valid(**row));
        present.for_each(|row| out.extend_from_slice(columns[0].as_binary_view().value(*row)));
    }
}

/// Why a value cannot be written as part of a line.
#[derive(Debug, thiserror::Error)]
enum Unwritable {
    #[error("it has {length} bytes, and its `width` is {width}")]
    TooWide { length: usize, width: usize },
    #[error("it has a line end")]
    HasLineEnd,
}

fn check_value(field: &Field, text: &[u8]) -> Result<(), Unwritable> {
    match field.fixed_width.width {
        Some(width) if text.len() > width => Err(Unwritable::TooWide { length: text.len(), width }),
        _ if memchr::memchr2(b'\n', b'\r', text).is_some() => Err(Unwritable::HasLineEnd),
        _ => Ok(()),
    }
}

/// Writes a line for each row, and pads each value that has a width.
struct FixedEncoder(Schema);

impl FixedEncoder {
    fn printers<'a>(&'a self, columns: &'a [ArrayRef]) -> Vec<(&'a Field, Printer<'a>)> {
        self.0.fields.iter().zip(columns).map(|(field, column)| (field, Printer::new(field.ty, column))).collect()
    }
}

impl Encoder for FixedEncoder {
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        let mut printers = self.printers(columns);
        for row in rows {
            for (field, printer) in &mut printers {
                let FixedWidth { width, is_right_aligned, pad } = field.fixed_width;
                let start = out.len();
                printer.print(*row, out);
                let missing = width.unwrap_or(0).saturating_sub(out.len() - start);
                // NULL is padded with spaces, because zeros would be read as a number.
                let pad = if out.len() == start { b' ' } else { pad };
                let sign = usize::from(pad == b'0' && out[start] == b'-');
                out.resize(out.len() + missing, pad);
                if is_right_aligned {
                    out[start + sign..].rotate_right(missing);
                }
            }
            out.push(b'\n');
        }
    }

    fn unwritable(&self, columns: &[ArrayRef], rows: &[usize]) -> Vec<Malformed> {
        let mut printers = self.printers(columns);
        let mut text = Vec::new();
        let mut first_error = |row: usize| {
            printers.iter_mut().find_map(|(field, printer)| {
                text.clear();
                printer.print(row, &mut text);
                check_value(field, &text).err().map(|error| format!("{}: {error}", field.name))
            })
        };
        rows.iter().filter_map(|&row| Some(Malformed { row, detail: first_error(row)? })).collect()
    }
}
