//! How an aggregate's chunks hold a key with its values, be they one record's or the totals of many.
//!
//! A record is the key's length and the key, and then for each value a byte that counts its bytes, and those, the low
//! one first. Stored state depends on this.

use millrace_checkpoint::{StoreError, codec};
use millrace_lookup::{first_block, low_bytes};

use super::accumulator::{Held, NULL};

const WHOLE: usize = size_of::<Held>();
/// In place of a value's length.
const IS_NULL: u8 = u8::MAX;
/// In place of a key's length, which follows in four bytes.
const IS_LONG: u8 = u8::MAX;

#[inline]
pub(super) fn write(out: &mut Vec<u8>, key: &[u8], values: impl Iterator<Item = Held>) {
    if key.len() < usize::from(IS_LONG) {
        out.push(key.len() as u8);
    } else {
        out.push(IS_LONG);
        out.extend_from_slice(&(key.len() as u32).to_le_bytes());
    }
    out.extend_from_slice(key);
    for value in values {
        // The sign goes to the low bit, so that small numbers of either sign are short.
        let folded = ((value << 1) ^ (value >> (Held::BITS - 1))).cast_unsigned();
        let length = if value == NULL { 0 } else { WHOLE - folded.leading_zeros() as usize / 8 };
        // Writing all bytes and dropping some is faster than a copy of varying length.
        out.push(if value == NULL { IS_NULL } else { length as u8 });
        out.extend_from_slice(&folded.to_le_bytes());
        out.truncate(out.len() - WHOLE + length);
    }
}

/// Takes a record off the front. `None` where it is cut short.
#[inline]
pub(super) fn read<'a>(rest: &mut &'a [u8], values: &mut [Held]) -> Option<&'a [u8]> {
    let length = match *rest.split_off_first()? {
        IS_LONG => u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize,
        length => length.into(),
    };
    let key = rest.split_off(..length)?;
    for value in values {
        let length = *rest.split_off_first()?;
        *value = if length == IS_NULL { NULL } else { read_value(rest, length.into())? };
    }
    Some(key)
}

#[inline]
fn read_value(rest: &mut &[u8], length: usize) -> Option<Held> {
    let folded = u128::from_le_bytes(first_block(rest)) & low_bytes(length);
    *rest = rest.get(length..)?;
    Some((folded >> 1).cast_signed() ^ -(folded & 1).cast_signed())
}

pub(super) fn cut_short() -> StoreError {
    StoreError::damaged("an aggregate's record is cut short")
}

/// A chunk names its values by `ids`, so that a step's values can be added to and reordered.
pub(super) fn chunk(ids: &[u64], records: &[u8]) -> Vec<u8> {
    codec::encode(&(ids, records))
}

pub(super) fn open_chunk(chunk: &[u8]) -> Result<(Vec<u64>, &[u8]), StoreError> {
    codec::decode(chunk)
}
