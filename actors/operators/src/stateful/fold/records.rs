//! The stored encoding of a key and its values, which may be one record's values or the totals of many.
//!
//! The key comes first, as a length and bytes. Each number follows as a length byte and that many little-endian bytes.
//! Each string follows as a length and bytes. Stored state depends on this layout.

use millrace_checkpoint::StoreError;
use millrace_lookup::{first_block, low_bytes};

use super::accumulator::{NULL, Number};

const WHOLE: usize = size_of::<Number>();
/// In place of a number's length, marks NULL.
const IS_NULL: u8 = u8::MAX;
/// In place of a string's length, says that the length follows in eight bytes.
const IS_LONG: u8 = u8::MAX;

#[inline]
pub(crate) fn write_length(out: &mut Vec<u8>, length: usize) {
    if length < usize::from(IS_LONG) {
        out.push(length as u8);
    } else {
        out.push(IS_LONG);
        out.extend_from_slice(&(length as u64).to_le_bytes());
    }
}

#[inline]
pub(crate) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_length(out, bytes.len());
    if !bytes.is_empty() {
        out.extend_from_slice(bytes);
    }
}

#[inline]
pub(crate) fn write_numbers(out: &mut Vec<u8>, values: impl IntoIterator<Item = Number>) {
    for value in values {
        // The sign goes to the low bit, so that small numbers of either sign are short.
        let folded = ((value << 1) ^ (value >> (Number::BITS - 1))).cast_unsigned();
        let length = if value == NULL { 0 } else { WHOLE - folded.leading_zeros() as usize / 8 };
        // Writing all bytes and dropping some is faster than a copy of varying length.
        out.push(if value == NULL { IS_NULL } else { length as u8 });
        out.extend_from_slice(&folded.to_le_bytes());
        out.truncate(out.len() - WHOLE + length);
    }
}

/// Writes a record without its key.
pub(crate) fn write_fold<'s>(out: &mut Vec<u8>, numbers: &[Number], strings: impl Iterator<Item = &'s [u8]>) {
    write_numbers(out, numbers.iter().copied());
    strings.for_each(|bytes| write_bytes(out, bytes));
}

/// `None` if the input is truncated.
#[inline]
pub(crate) fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match *rest.split_off_first()? {
        IS_LONG => u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?) as usize,
        length => length.into(),
    };
    rest.split_off(..length)
}

#[inline]
pub(crate) fn read_bytes<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], StoreError> {
    take_bytes(rest).ok_or_else(cut_short)
}

#[inline]
pub(crate) fn read_numbers(rest: &mut &[u8], values: &mut [Number]) -> Result<(), StoreError> {
    for value in values {
        let length = *rest.split_off_first().ok_or_else(cut_short)?;
        *value = if length == IS_NULL { NULL } else { read_value(rest, length.into()).ok_or_else(cut_short)? };
    }
    Ok(())
}

/// Reads times, counts and flags that [`write_ints`] has written.
#[inline]
pub(crate) fn read_ints<const N: usize>(rest: &mut &[u8]) -> Result<[i64; N], StoreError> {
    let mut values = [0; N];
    read_numbers(rest, &mut values).map(|()| values.map(|value| value as i64))
}

#[inline]
pub(crate) fn write_ints<const N: usize>(out: &mut Vec<u8>, values: [i64; N]) {
    write_numbers(out, values.map(Number::from));
}

#[inline]
fn read_value(rest: &mut &[u8], length: usize) -> Option<Number> {
    let folded = u128::from_le_bytes(first_block(rest)) & low_bytes(length);
    *rest = rest.get(length..)?;
    Some((folded >> 1).cast_signed() ^ -(folded & 1).cast_signed())
}

#[cold]
fn cut_short() -> StoreError {
    StoreError::damaged("a stored record is cut short")
}
