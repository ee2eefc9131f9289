//! Builds a column of texts that lie in one block of input.

use arrow_array::StringViewArray;
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};

/// Arrow keeps a text up to this length in its view. The view of a longer one has its start, a buffer and an offset.
const MAX_INLINE_BYTES: usize = 12;

/// For each length, a mask for so many bytes.
static MASKS: [u128; MAX_INLINE_BYTES + 1] = {
    let mut masks = [0; MAX_INLINE_BYTES + 1];
    let mut length = 0;
    while length < masks.len() {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

/// The first `N` bytes, padded with zeroes. Copying a fixed size is much faster than copying a varying one.
#[inline(always)]
fn start_of<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
}

/// An empty value becomes NULL. `None` unless every other value is a part of `block` that has only whole characters.
///
/// Arrow's builder takes 1.7 times as long, and its checked constructor 3 times. That is 3% and 8% of a join.
#[inline]
pub(super) fn text_column<'v>(block: &str, values: impl ExactSizeIterator<Item = &'v [u8]>) -> Option<StringViewArray> {
    let mut views = vec![0; values.len()];
    let mut long = Vec::new();
    for (view, value) in views.iter_mut().zip(values) {
        let length = value.len();
        let start = if length == 0 { 0 } else { value.as_ptr().addr().wrapping_sub(block.as_ptr().addr()) };
        let rest = block.get(start..).filter(|rest| rest.is_char_boundary(length))?.as_bytes();
        let first = u128::from_le_bytes(start_of(rest));
        if length <= MAX_INLINE_BYTES {
            *view = length as u128 | (first & MASKS[length]) << 32;
            continue;
        }
        let offset = long.len();
        u32::try_from(offset + length).ok()?;
        *view = length as u128 | (first & MASKS[4]) << 32 | (offset as u128) << 96;
        match rest.first_chunk::<32>() {
            Some(more) if length <= more.len() => long.extend_from_slice(more),
            _ => long.extend_from_slice(&rest[..length]),
        }
        long.truncate(offset + length);
    }
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(views.len(), |row| views[row] as u32 != 0));
    let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
    let buffers = Vec::from_iter((!long.is_empty()).then(|| Buffer::from_vec(long)));
    if cfg!(debug_assertions) {
        return Some(StringViewArray::new(views.into(), buffers, nulls));
    }
    // SAFETY: Each view is of a text that was cut from a `str` at two character boundaries. A short text is inline and
    // padded with zeroes. A long one has its first four bytes in the view, and lies whole at its offset in buffer 0.
    // There are as many bits in `nulls` as views. Debug builds have Arrow check all this.
    #[expect(unsafe_code)]
    Some(unsafe { StringViewArray::new_unchecked(views.into(), buffers.into(), nulls) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_block_is_its_text_or_is_refused() {
        let block = "aé€𝄞 0123456789 0123456789 0123456789 äö";
        for start in 0..=block.len() {
            for end in start..=block.len() {
                let values = [&block.as_bytes()[start..end], &[], &block.as_bytes()[10..30]];
                let column = text_column(block, values.into_iter());
                let expected = str::from_utf8(values[0])
                    .ok()
                    .map(|text| [Some(text).filter(|it| !it.is_empty()), None, block.get(10..30)]);
                assert_eq!(column.as_ref().map(|column| Vec::from_iter(column.iter())), expected.map(Vec::from));
            }
        }
        assert!(text_column(block, [&b"elsewhere"[..]].into_iter()).is_none());
    }
}
