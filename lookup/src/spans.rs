//! An index of key spans, sorted by their low ends, that finds the spans which overlap a given one.

use crate::Keys;

const NONE: u32 = u32::MAX;

#[derive(Default)]
pub(crate) struct Spans {
    lows: Keys,
    highs: Keys,
    /// For each span, the nearest earlier span with a higher end. A search follows these links to skip spans that end
    /// too soon. Otherwise one wide span at the start would make it visit all the others.
    wider: Vec<u32>,
}

impl Spans {
    pub(crate) const BYTES_EACH: usize = 2 * size_of::<usize>() + size_of::<u32>();

    pub(crate) fn push(&mut self, low: &[u8], high: &[u8]) {
        let mut wider = (self.wider.len() as u32).wrapping_sub(1);
        while wider != NONE && self.highs.get(wider as usize) <= high {
            wider = self.wider[wider as usize];
        }
        self.lows.push(low);
        self.highs.push(high);
        self.wider.push(wider);
    }

    pub(crate) fn get(&self, at: usize) -> [&[u8]; 2] {
        [self.lows.get(at), self.highs.get(at)]
    }

    /// The positions of the spans that overlap `low..=high`, in descending order.
    pub(crate) fn overlapping(&self, low: &[u8], high: &[u8]) -> impl Iterator<Item = usize> {
        let mut start = 0;
        let mut end = self.wider.len();
        while start < end {
            let middle = start.midpoint(end);
            if self.lows.get(middle) <= high { start = middle + 1 } else { end = middle }
        }
        let mut next = (end as u32).wrapping_sub(1);
        std::iter::from_fn(move || {
            while next != NONE && self.highs.get(next as usize) < low {
                next = self.wider[next as usize];
            }
            let found = (next != NONE).then_some(next as usize)?;
            next = next.wrapping_sub(1);
            Some(found)
        })
    }
}
