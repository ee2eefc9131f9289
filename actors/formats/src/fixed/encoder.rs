//! Values side by side on a line, each padded to its width if it has one.

use arrow_array::ArrayRef;

use crate::output::Encoder;
use crate::value::Printer;
use crate::{Field, FixedWidth, Schema};

/// Why this text cannot be the field's part of a line.
pub(crate) fn misfit(field: &Field, text: &[u8]) -> Option<String> {
    match field.fixed_width.width {
        Some(width) if text.len() > width => Some(format!("has {} bytes, and its `width` is {width}", text.len())),
        _ => memchr::memchr2(b'\n', b'\r', text).map(|_| "has a line end".to_owned()),
    }
}

pub(crate) struct FixedEncoder(pub(crate) Schema);

impl Encoder for FixedEncoder {
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        let mut printers: Vec<_> = self
            .0
            .fields
            .iter()
            .zip(columns)
            .map(|(field, column)| (field.fixed_width, Printer::new(field.ty, column)))
            .collect();
        for row in rows {
            for (FixedWidth { width, is_right_aligned, pad }, printer) in &mut printers {
                let start = out.len();
                printer.print(*row, out);
                let missing = width.unwrap_or(0).saturating_sub(out.len() - start);
                // NULL is blank, since zeroes would be a number.
                let pad = if out.len() == start { b' ' } else { *pad };
                let sign = usize::from(pad == b'0' && out[start] == b'-');
                out.resize(out.len() + missing, pad);
                if *is_right_aligned {
                    out[start + sign..].rotate_right(missing);
                }
            }
            out.push(b'\n');
        }
    }
}
