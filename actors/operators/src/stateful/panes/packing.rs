//! Packs a column of numbers into few bits. Stored state depends on this layout.
//!
//! A column begins with a byte for its *filler*: none, zero or NULL. With a filler, a bit for each row says whether it
//! has another value. Then come the width and the lowest of those values, and each value's distance from the lowest.
//! If the distances are too wide, the values themselves follow instead.

use millrace_checkpoint::StoreError;

use crate::stateful::fold::{NULL, Number, records};

const FILLERS: [Option<Number>; 3] = [None, Some(0), Some(NULL)];
/// Such a distance fits a word at any bit offset within a byte.
const MAX_WIDTH: u32 = 56;
const UNPACKED: u8 = u8::MAX;
const WORD: usize = size_of::<u64>();

/// Appends so many bits of each value. `out` is first made long enough for all, so that no value needs a branch.
#[inline]
fn write_bits(out: &mut Vec<u8>, most_bits: usize, values: impl Iterator<Item = (u64, u32)>) {
    let mut at = out.len();
    out.resize(at + most_bits / 8 + WORD, 0);
    let bytes = &mut out[..];
    let mut word = 0;
    let mut filled = 0;
    for (value, bits) in values {
        word |= value << filled;
        filled += bits;
        bytes[at..at + WORD].copy_from_slice(&word.to_le_bytes());
        at += filled as usize / 8;
        word >>= filled & !7;
        filled %= 8;
    }
    out.truncate(at + usize::from(filled > 0));
}

#[inline]
pub(super) fn pack(out: &mut Vec<u8>, values: &[Number]) {
    let has = |filler: Number| values.iter().fold(false, |any, value| any | (*value == filler));
    let kind = if has(NULL) { 2 } else { usize::from(has(0)) };
    // Without a filler no value is zero.
    let filler = FILLERS[kind].unwrap_or(0);
    out.push(kind as u8);
    if kind > 0 {
        write_bits(out, values.len(), values.iter().map(|value| (u64::from(*value != filler), 1)));
    }
    let usual = values.iter().copied().find(|value| *value != filler).unwrap_or(0);
    let others = values.iter().map(|value| std::hint::select_unpredictable(*value == filler, usual, *value));
    let (lowest, highest) = others.fold((usual, usual), |(low, high), value| (low.min(value), high.max(value)));
    let width = u128::BITS - highest.abs_diff(lowest).leading_zeros();
    if width > MAX_WIDTH {
        out.push(UNPACKED);
        return records::write_numbers(out, values.iter().copied().filter(|value| *value != filler));
    }
    out.push(width as u8);
    records::write_numbers(out, [lowest]);
    let distance = |value: &Number| {
        let distance = (*value as u64).wrapping_sub(lowest as u64);
        std::hint::select_unpredictable(*value == filler, (0, 0), (distance, width))
    };
    if width > 0 {
        write_bits(out, values.len() * width as usize, values.iter().map(distance));
    }
}

/// Reads a column of as many numbers as `values` has room for.
#[inline]
pub(super) fn unpack(rest: &mut &[u8], values: &mut [Number]) -> Result<(), StoreError> {
    let filler = *rest.split_off_first().and_then(|kind| FILLERS.get(usize::from(*kind))).ok_or_else(damaged)?;
    let mask = rest.split_off(..filler.map_or(0, |_| values.len().div_ceil(8))).ok_or_else(damaged)?;
    let is_other = |row: usize| mask.get(row / 8).is_none_or(|byte| byte >> (row % 8) & 1 == 1);
    let filler = filler.unwrap_or(0);
    let width = match *rest.split_off_first().ok_or_else(damaged)? {
        UNPACKED => {
            values.fill(filler);
            let mut others = values.iter_mut().enumerate().filter(|(row, _)| is_other(*row));
            return others.try_for_each(|(_, value)| records::read_numbers(rest, std::slice::from_mut(value)));
        }
        width if u32::from(width) <= MAX_WIDTH => usize::from(width),
        _ => return Err(damaged()),
    };
    let mut lowest = [0];
    records::read_numbers(rest, &mut lowest)?;
    let mut bit = 0;
    for (row, value) in values.iter_mut().enumerate() {
        let distance = word_at(rest, bit / 8) >> (bit % 8) & ((1 << width) - 1);
        *value = std::hint::select_unpredictable(is_other(row), lowest[0].wrapping_add(distance.into()), filler);
        bit += width * usize::from(is_other(row));
    }
    rest.split_off(..bit.div_ceil(8)).map(drop).ok_or_else(damaged)
}

/// Bytes past the end count as zero.
#[inline]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    let rest = bytes.get(at..).unwrap_or_default();
    let short = || rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
    rest.first_chunk().map_or_else(short, |word| u64::from_le_bytes(*word))
}

#[cold]
fn damaged() -> StoreError {
    StoreError::damaged("a stored column of numbers cannot be read")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stateful::fold::UNKNOWN;

    #[test]
    fn every_column_comes_back_and_a_cut_one_is_refused() {
        let mut random = fastrand::Rng::with_seed(19);
        for _ in 0..3000 {
            let bits = random.u32(..127);
            let base = random.choice([0, 1, -5, 1 << 70, -(1 << 100)]).unwrap();
            let specials = Vec::from_iter([0, NULL, UNKNOWN].into_iter().filter(|_| random.u8(..3) == 0));
            let values = Vec::from_iter((0..random.usize(1..40)).map(|_| match random.choice(&specials) {
                Some(special) if random.bool() => *special,
                _ => base + random.i128(0..1 << bits) / 2,
            }));
            let mut bytes = vec![7];
            pack(&mut bytes, &values);
            let mut rest = &bytes[1..];
            let mut read = vec![1; values.len()];
            unpack(&mut rest, &mut read).unwrap();
            assert_eq!((&read, rest), (&values, &[][..]));
            assert!(unpack(&mut &bytes[1..bytes.len() - 1], &mut read).is_err(), "{values:?}");
        }
    }

    #[test]
    fn zeroes_take_one_bit_and_the_rest_only_their_spread() {
        let values = Vec::from_iter((0..800).map(|row| if row % 2 == 0 { 0 } else { 1_000_000 + row % 16 }));
        let mut bytes = Vec::new();
        pack(&mut bytes, &values);
        assert_eq!(bytes.len(), 1 + 800 / 8 + 1 + 4 + 400 * 4 / 8);
    }
}
