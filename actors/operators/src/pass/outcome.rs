//! Ends a pass, and counts each of its records once.

use std::sync::Arc;
use std::time::Duration;

use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::Books;

use super::{Delivery, Pass, Reject, rows_of};
use crate::{ConsumerLog, Reading};

#[derive(Debug)]
pub struct PassOutcome {
    pub deliveries: Vec<Delivery>,
    /// Sorted by record.
    pub rejects: Vec<Reject>,
    /// `read` is left at zero. The reader counts it independently, so that the balance is a real check.
    pub books: Books,
    /// How many of the passed records were also rejected.
    pub partial: u64,
    pub consumers: ConsumerLog,
    pub readings: Vec<Reading>,
    /// For each `throttle`, how long its rows must take.
    pub pauses: Vec<(Arc<str>, Duration)>,
}

impl Pass {
    /// Ends the pass and counts its records. A record with different outcomes on different branches counts under the
    /// first of: passed, rejected, duplicate, filtered.
    pub fn finish(mut self) -> PassOutcome {
        self.rejects.sort_by_key(|reject| reject.row);
        // A line of the rejects has the whole record, so one line covers all of its elements.
        let alike = self
            .rejects
            .chunk_by(|one, next| one.row == next.row && one.step == next.step && one.reason == next.reason);
        if alike.clone().any(|lines| lines.len() > 1) {
            let one_line = |lines: &[Reject]| match lines.len() {
                1 => lines[0].clone(),
                rows => Reject {
                    detail: format!("{} (the first of {rows} rows of this record)", lines[0].detail),
                    ..lines[0].clone()
                },
            };
            self.rejects = alike.map(one_line).collect();
        }
        let refused = |as_duplicate: bool| {
            let rejects = self.rejects.iter().filter(|reject| reject.is_duplicate() == as_duplicate);
            rows_of(self.passed.len(), rejects.map(|reject| reject.row))
        };
        let rejected = refused(false);
        let partial = (&self.passed & &rejected).count_set_bits() as u64;
        let mut counted = BooleanBuffer::new_unset(self.passed.len());
        let mut count = |rows: &BooleanBuffer| {
            let before = counted.count_set_bits();
            counted = &counted | rows;
            (counted.count_set_bits() - before) as u64
        };
        let books = Books {
            read: 0,
            passed: count(&self.passed),
            rejected: count(&rejected),
            duplicate: count(&(&refused(true) | &self.diverted)),
            filtered: count(&self.filtered),
        };
        let Self { deliveries, rejects, consumers, readings, pauses, .. } = self;
        PassOutcome { deliveries, rejects, books, partial, consumers, readings, pauses }
    }
}
