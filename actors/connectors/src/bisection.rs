//! Finds the rows that a destination refuses, where it only says that it refuses a batch.

use std::ops::Range;

/// Says which rows to try next. It halves the batch after a refusal, and doubles it after a success.
pub(crate) struct Bisection {
    rest: Range<usize>,
    size: usize,
    max_size: usize,
}

impl Bisection {
    pub(crate) fn new(rows: usize, max_size: usize) -> Self {
        let max_size = max_size.max(1);
        Self { rest: 0..rows, size: max_size, max_size }
    }

    pub(crate) fn batch(&self) -> Option<Range<usize>> {
        (!self.rest.is_empty()).then(|| self.rest.start..self.rest.end.min(self.rest.start + self.size))
    }

    pub(crate) fn accepted(&mut self) {
        self.rest.start += self.size.min(self.rest.len());
        self.size = self.max_size.min(self.size * 2);
    }

    /// Returns the row that is at fault, once the batch has no other.
    pub(crate) fn refused(&mut self) -> Option<usize> {
        let tried = self.size.min(self.rest.len());
        self.size = (tried / 2).max(1);
        if tried == 1 { self.rest.next() } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::Bisection;

    #[test]
    fn each_row_is_accepted_or_refused_once_and_in_order() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let is_bad = Vec::from_iter((0..random.usize(..60)).map(|_| random.u8(..6) == 0));
            let mut bisection = Bisection::new(is_bad.len(), random.usize(..70));
            let mut outcomes = Vec::new();
            while let Some(batch) = bisection.batch() {
                if is_bad[batch.clone()].contains(&true) {
                    outcomes.extend(bisection.refused().map(|row| (row, true)));
                } else {
                    outcomes.extend(batch.map(|row| (row, false)));
                    bisection.accepted();
                }
            }
            assert_eq!(outcomes, Vec::from_iter(is_bad.into_iter().enumerate()));
        }
    }
}
