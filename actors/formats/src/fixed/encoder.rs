//! Values side by side on a line, each padded to its width if it has one.

use arrow_array::ArrayRef;
use millrace_config::{Fields, Node};

use crate::output::Encoder;
use crate::value::Printer;
use crate::{Field, MAX_RECORD_BYTES, Schema, Type};

/// A column's place in fixed-width output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    /// In bytes.
    pub(crate) width: Option<usize>,
    is_right_aligned: bool,
    pad: u8,
}

impl Slot {
    pub const OPTIONS: [&str; 3] = ["width", "align", "pad"];

    pub fn read(options: Fields, ty: Type) -> Option<Self> {
        let width = options.optional("width", |width| width.count(1..=MAX_RECORD_BYTES));
        let is_right_aligned =
            options.or("align", ty.is_number(), |side| side.choice("side", [("left", false), ("right", true)]));
        let pad = options.or("pad", b' ', |pad: &Node| match pad.text()?.as_bytes() {
            b"0" if ty.is_number() && is_right_aligned == Some(false) => {
                pad.refuse("zeroes behind a number would change it", "")
            }
            &[byte] if !byte.is_ascii_control() => Some(byte),
            _ => pad.refuse("expected one ASCII character", ""),
        });
        if options.get("align").or(options.get("pad")).is_some() {
            options.required("width")?;
        }
        Some(Self { width: width?, is_right_aligned: is_right_aligned?, pad: pad? })
    }
}

/// Why this text cannot be the field's part of a line.
pub(crate) fn misfit(field: &Field, text: &[u8]) -> Option<String> {
    match field.slot.width {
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
            .map(|(field, column)| (field.slot, Printer::new(field.ty, column)))
            .collect();
        for row in rows {
            for (Slot { width, is_right_aligned, pad }, printer) in &mut printers {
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
