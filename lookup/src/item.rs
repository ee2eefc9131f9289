//! An item is one row as a table stores it. A block is a sequence of items.
//!
//! The stored form has, in this order: the lengths of `low`, `high` and `values` as LEB128, with 0 for a `high` that
//! equals `low`; the bytes of those three; the id times two as LEB128, plus one if a period follows; and the period's
//! start and end in 8 bytes each.

pub(crate) const ALWAYS: [i64; 2] = [i64::MIN, i64::MAX];
/// The usual size of three short lengths and an id.
const USUAL_FRAME_BYTES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Item<'a> {
    /// The item matches the keys from `low` to `high`, both included.
    pub(crate) low: &'a [u8],
    pub(crate) high: &'a [u8],
    /// When the row is valid, in microseconds. The end is excluded.
    pub(crate) period: [i64; 2],
    /// The row's number in its segment. Rows that were loaded later have higher ones.
    pub(crate) id: u64,
    pub(crate) values: &'a [u8],
}

#[inline]
fn write_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline(always)]
fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

impl<'a> Item<'a> {
    pub(crate) fn of_key(key: &'a [u8], id: u64, values: &'a [u8]) -> Self {
        Self { low: key, high: key, period: ALWAYS, id, values }
    }

    #[inline]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let parts = [self.low, if self.is_point() { &[] } else { self.high }, self.values];
        out.reserve(parts.iter().map(|part| part.len()).sum::<usize>() + USUAL_FRAME_BYTES);
        parts.iter().for_each(|part| write_number(part.len() as u64, out));
        parts.iter().for_each(|part| out.extend_from_slice(part));
        write_number(self.id << 1 | u64::from(self.period != ALWAYS), out);
        if self.period != ALWAYS {
            out.extend_from_slice(self.period.map(i64::to_le_bytes).as_flattened());
        }
    }

    /// Reads one item from the front of `bytes`.
    #[inline(always)]
    pub(crate) fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let lengths = [read_number(bytes)?, read_number(bytes)?, read_number(bytes)?];
        let mut part = |at: usize| bytes.split_off(..lengths[at] as usize);
        let low = part(0)?;
        let high = part(1)?;
        let values = part(2)?;
        let id = read_number(bytes)?;
        let mut end = || Some(i64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?));
        let period = if id & 1 == 1 { [end()?, end()?] } else { ALWAYS };
        Some(Self { low, high: if high.is_empty() { low } else { high }, period, id: id >> 1, values })
    }

    #[inline]
    pub(crate) fn is_point(&self) -> bool {
        std::ptr::eq(self.low, self.high) || self.low == self.high
    }

    /// The key by which a table sorts its items.
    #[inline]
    pub(crate) fn place(&self) -> impl Ord + use<'a> {
        (self.low, self.high, self.period[0], self.id)
    }
}

#[inline]
pub(crate) fn items(mut block: &[u8]) -> impl Iterator<Item = Item<'_>> {
    std::iter::from_fn(move || Item::read(&mut block))
}

/// How many leading bits a span's two ends have in common. Of two nested spans, the narrower has more.
pub(crate) fn depth(low: &[u8], high: &[u8]) -> u32 {
    let differing = low.iter().zip(high).position(|(one, other)| one != other);
    differing.map_or(8 * low.len() as u32, |at| 8 * at as u32 + (low[at] ^ high[at]).leading_zeros())
}
