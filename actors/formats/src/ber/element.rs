//! Reads the elements of ITU-T X.690, each of which has a tag, a length and a content.

use std::fmt;
use std::ops::Range;

use super::error::{FieldError, TlvError};

pub(super) const MAX_DEPTH: usize = 64;
const CLASS_LETTERS: [&str; 4] = ["U", "A", "", "P"];

/// The tag's number, shifted left by two bits, and its class in those two bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tag(pub(super) u32);

impl Tag {
    pub(super) const MAX_NUMBER: u32 = (1 << 28) - 1;
    pub(super) const CONTEXT: u32 = 2;

    /// `class` is 0 for universal, 1 for application, 2 for context and 3 for private.
    pub(super) fn new(class: u32, number: u32) -> Self {
        Self(number << 2 | class)
    }

    fn is_of_string(self) -> bool {
        self.0 & 3 == 0 && matches!(self.0 >> 2, 3 | 4 | 12 | 18..=30)
    }

    /// Parses what [`fmt::Display`] writes, such as `A1`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (letter, digits) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
        let class = CLASS_LETTERS.iter().position(|known| *known == letter)?;
        digits.parse().ok().filter(|number| *number <= Self::MAX_NUMBER).map(|number| Self::new(class as u32, number))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", CLASS_LETTERS[self.0 as usize & 3], self.0 >> 2)
    }
}

/// The tag and the length of an element.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) tag: Tag,
    pub(super) is_constructed: bool,
    /// How many bytes the tag takes. `size` also includes the bytes of the length.
    pub(super) tag_size: usize,
    pub(super) size: usize,
    /// `None` for an indefinite length, where two zero bytes end the content.
    pub(super) length: Option<usize>,
}

#[inline(always)]
pub(super) fn head(bytes: &[u8]) -> Result<Head, TlvError> {
    let byte = |at: usize| bytes.get(at).copied().ok_or(TlvError::Truncated);
    let first = byte(0)?;
    let mut tag_size = 1;
    let mut number = u32::from(first & 0x1f);
    if first & 0xdf == 0 {
        return Err(TlvError::ZeroTag);
    } else if number == 0x1f {
        number = 0;
        while tag_size == 1 || bytes[tag_size - 1] >= 0x80 {
            if tag_size > 4 {
                return Err(TlvError::TagTooLong);
            }
            number = number << 7 | u32::from(byte(tag_size)? & 0x7f);
            tag_size += 1;
        }
    }
    let is_constructed = first & 0x20 != 0;
    let (length, more) = match byte(tag_size)? {
        short @ ..0x80 => (Some(short.into()), 0),
        0x80 if is_constructed => (None, 0),
        long @ 0x81..=0x88 => {
            let digits = bytes.get(tag_size + 1..=tag_size + usize::from(long & 0xf)).ok_or(TlvError::Truncated)?;
            // The cap is far above the size of any file, and keeps sums of lengths from overflowing.
            let length =
                digits.iter().fold(0u64, |length, byte| length << 8 | u64::from(*byte)).min(usize::MAX as u64 / 4);
            (Some(length as usize), digits.len())
        }
        _ => return Err(TlvError::InvalidLength),
    };
    Ok(Head { tag: Tag::new((first >> 6).into(), number), is_constructed, tag_size, size: tag_size + 1 + more, length })
}

pub(super) struct Element {
    pub(super) tag: Tag,
    pub(super) is_constructed: bool,
    pub(super) content: Range<usize>,
    pub(super) end: usize,
}

/// The whole element that starts at `at`.
#[inline(always)]
pub(super) fn element(bytes: &[u8], at: usize) -> Result<Element, TlvError> {
    let Head { tag, is_constructed, size, length, .. } = head(&bytes[at..])?;
    let (content_end, end) = match length {
        Some(length) if at + size + length > bytes.len() => return Err(TlvError::Truncated),
        Some(length) => (at + size + length, at + size + length),
        None => end_of_indefinite(bytes, at + size).map(|end| (end - 2, end))?,
    };
    Ok(Element { tag, is_constructed, content: at + size..content_end, end })
}

fn end_of_indefinite(bytes: &[u8], mut at: usize) -> Result<usize, TlvError> {
    let mut open = 1;
    while open > 0 {
        match bytes.get(at..).ok_or(TlvError::Truncated)? {
            [0] => return Err(TlvError::Truncated),
            [0, 0, ..] => {
                at += 2;
                open -= 1;
            }
            _ if open > MAX_DEPTH => return Err(TlvError::TooDeep),
            rest => {
                let head = head(rest)?;
                at += head.size + head.length.unwrap_or(0);
                open += usize::from(head.length.is_none());
            }
        }
    }
    Ok(at)
}

/// Appends the content of a constructed string, or of the single value under an explicit tag.
pub(super) fn join_parts(content: &[u8], depth: usize, out: &mut Vec<u8>) -> Result<(), FieldError> {
    let mut at = 0;
    while at < content.len() {
        let part = element(content, at).map_err(|_| FieldError::InvalidParts)?;
        if (at > 0 || part.end < content.len()) && !part.tag.is_of_string() {
            return Err(FieldError::SeveralValues);
        }
        match part.is_constructed {
            true if depth == MAX_DEPTH => return Err(FieldError::PartsTooDeep),
            true => join_parts(&content[part.content], depth + 1, out)?,
            false => out.extend_from_slice(&content[part.content]),
        }
        at = part.end;
    }
    Ok(())
}
