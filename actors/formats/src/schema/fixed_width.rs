//! The width and the padding of a sink's column, for the format `fixed`.

use millrace_config::{Fields, Kind, Opt};

use crate::{MAX_RECORD_BYTES, Type};

/// Each with whether it is the right side.
const SIDES: [(&str, bool); 2] = [("left", false), ("right", true)];

const WIDTH: Opt = Opt::new("width", Kind::Number, "The column's width in bytes, for the format `fixed`.");
const ALIGN: Opt = Opt::new(
    "align",
    Kind::Choice(&SIDES),
    "The side of the column at which the value is written. By default numbers go right, and other values go left.",
);
const PAD: Opt = Opt::new("pad", Kind::Text, "The ASCII character that fills the rest of the column.").default(" ");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FixedWidth {
    /// In bytes. `None` where the value is written without padding.
    pub(crate) width: Option<usize>,
    pub(crate) is_right_aligned: bool,
    pub(crate) pad: u8,
}

impl FixedWidth {
    pub const OPTIONS: &[Opt] = &[WIDTH, ALIGN, PAD];

    pub fn read(options: Fields, ty: Type) -> Option<Self> {
        let width = options.optional(WIDTH, |width| width.count(1..=MAX_RECORD_BYTES));
        let is_right_aligned = options.or(ALIGN, ty.is_number(), |side| side.choice("side", SIDES));
        let pad = options.value(PAD, |pad| match pad.text()?.as_bytes() {
            b"0" if ty.is_number() && is_right_aligned == Some(false) => {
                pad.refuse("zeroes after a number would change its value", "")
            }
            &[byte] if !byte.is_ascii_control() => Some(byte),
            _ => pad.refuse("expected one ASCII character", ""),
        });
        if options.get(ALIGN).or(options.get(PAD)).is_some() {
            options.required(WIDTH)?;
        }
        Some(Self { width: width?, is_right_aligned: is_right_aligned?, pad: pad? })
    }
}
