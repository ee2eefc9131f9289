//! An index of key spans, sorted by their low ends, that finds the spans which overlap a given one.

use crate::{Keys, WARM_RUN, first_block};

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
        self.reaching(end, low)
    }

    /// Like [`Self::overlapping`] for each of `spans`, and faster where the index exceeds the processor's cache.
    pub(crate) fn overlapping_each(&self, spans: &[[&[u8]; 2]]) -> impl Iterator<Item = impl Iterator<Item = usize>> {
        let of_run = |run| self.count_begun(run).into_iter().zip(run);
        spans.chunks(WARM_RUN).flat_map(of_run).map(|(begun, [low, _])| self.reaching(begun, low))
    }

    /// For each of `spans`, how many begin by its end. All take each step of their binary searches together, so that
    /// their cache misses overlap.
    fn count_begun(&self, spans: &[[&[u8]; 2]]) -> Vec<usize> {
        let starts = Vec::from_iter(spans.iter().map(|[_, high]| u128::from_be_bytes(first_block(high))));
        let mut counts = vec![0; spans.len()];
        let mut undecided = self.wider.len();
        while undecided > 0 {
            let step = undecided.div_ceil(2);
            for ((count, start), [_, high]) in counts.iter_mut().zip(&starts).zip(spans) {
                let at = *count + step - 1;
                let low = self.lows.start(at);
                let has_begun = if low == *start { self.lows.get(at) <= *high } else { low < *start };
                *count += step * usize::from(has_begun);
            }
            undecided -= step;
        }
        counts
    }

    /// Those of the first `count` spans that end at or after `low`, in descending order.
    fn reaching(&self, count: usize, low: &[u8]) -> impl Iterator<Item = usize> {
        let mut next = (count as u32).wrapping_sub(1);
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
