//! A key's open sessions.

use std::collections::{BTreeMap, BTreeSet};

use millrace_checkpoint::StoreError;

use crate::stateful::emit::Bounds;
use crate::stateful::fold::{Folded, Layout, Number, records};
use crate::stateful::keyed::{Changes, State};

/// What a session takes in memory beside its values.
const SESSION_BYTES: usize = 256;

// The tags that begin a logged change.
const RECORD: i64 = 0;
const CLOSE: i64 = 1;

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) bounds: Bounds,
    /// When the session closes: at its end, or later if a record arrived after the end had passed.
    pub(super) due: i64,
}

impl Span {
    fn read(rest: &mut &[u8]) -> Result<Self, StoreError> {
        let [start, end, flag] = records::read_ints(rest)?;
        Ok(Self { bounds: Bounds { start, end, flag: flag & 1 }, due: end + (flag >> 1) })
    }

    /// The third number has the late flag in its lowest bit, and `due - end` in the bits above.
    fn write(self, out: &mut Vec<u8>) {
        let Bounds { start, end, flag } = self.bounds;
        records::write_ints(out, [start, end, (self.due - end) << 1 | flag]);
    }

    fn joined(self, other: Self) -> Self {
        let first = if other.bounds.start < self.bounds.start { other.bounds } else { self.bounds };
        Self { bounds: Bounds { end: self.bounds.end.max(other.bounds.end), ..first }, due: self.due.max(other.due) }
    }
}

#[derive(Default)]
pub(super) struct Sessions {
    by_start: BTreeMap<i64, (Span, Folded)>,
    /// Each session's due time and start.
    by_due: BTreeSet<(i64, i64)>,
}

impl Sessions {
    fn insert(&mut self, span: Span, folded: Folded) {
        self.by_due.insert((span.due, span.bounds.start));
        self.by_start.insert(span.bounds.start, (span, folded));
    }

    fn remove(&mut self, start: i64) -> (Span, Folded) {
        let (span, folded) = self.by_start.remove(&start).expect("the session has just been found");
        self.by_due.remove(&(span.due, start));
        (span, folded)
    }

    pub(super) fn next_due(&self) -> Option<i64> {
        self.by_due.first().map(|(due, _)| *due)
    }

    /// Adds a record. `own` is the session that the record would have alone. If a value would overflow, this returns
    /// the reason instead.
    pub(super) fn add<'l, 's>(
        &mut self,
        layout: &'l Layout,
        own: Span,
        numbers: &[Number],
        strings: impl Iterator<Item = &'s [u8]> + Clone,
        changes: &mut Changes,
    ) -> Result<Option<&'l str>, StoreError> {
        // No session is shorter than the record's own, so the record overlaps at most two.
        let earlier = self.by_start.range(..own.bounds.end).rev().map(|(_, session)| session);
        let mut met = earlier.take_while(|(span, _)| span.bounds.end > own.bounds.start);
        let overflowing = |folded: &Folded| {
            layout.overflowing(folded.numbers.iter().copied(), numbers, &folded.strings, strings.clone())
        };
        match (met.next(), met.next()) {
            (None, _) => {
                let mut folded = layout.empty();
                if let Some(why) = overflowing(&folded) {
                    return Ok(Some(why));
                }
                layout.add(&mut folded, numbers, strings.clone())?;
                self.insert(own, folded);
            }
            (Some((span, folded)), None) => {
                if let Some(why) = overflowing(folded) {
                    return Ok(Some(why));
                }
                let (span, mut folded) = self.remove(span.bounds.start);
                layout.add(&mut folded, numbers, strings.clone())?;
                self.insert(span.joined(own), folded);
            }
            (Some(later), Some(earlier)) => {
                // Only the smaller one is copied, so that a long session can swallow many short ones cheaply.
                let size = |(_, folded): &(Span, Folded)| folded.strings().map(<[u8]>::len).sum::<usize>();
                let (small, large) = if size(later) <= size(earlier) { (later, earlier) } else { (earlier, later) };
                if let Some(why) = overflowing(&small.1) {
                    return Ok(Some(why));
                }
                let mut added = small.1.clone();
                layout.add(&mut added, numbers, strings.clone())?;
                let held = large.1.numbers.iter().copied();
                if let Some(why) = layout.overflowing(held, &added.numbers, &large.1.strings, added.strings()) {
                    return Ok(Some(why));
                }
                let [small, large] = [small.0, large.0];
                self.remove(small.bounds.start);
                let (_, mut folded) = self.remove(large.bounds.start);
                layout.add(&mut folded, &added.numbers, added.strings())?;
                self.insert(large.joined(small).joined(own), folded);
            }
        }
        changes.note(|out| {
            records::write_ints(out, [RECORD]);
            own.write(out);
            records::write_fold(out, numbers, strings);
        });
        Ok(None)
    }

    /// Takes out the next session that is due by `until`.
    pub(super) fn close_next(&mut self, until: i64, changes: &mut Changes) -> Option<(Bounds, Folded)> {
        let (_, start) = *self.by_due.first().filter(|(due, _)| *due <= until)?;
        changes.note(|out| records::write_ints(out, [CLOSE]));
        let (span, folded) = self.remove(start);
        Some((span.bounds, folded))
    }
}

impl State for Sessions {
    type Plan = ();

    fn read(layout: &Layout, (): (), mut rest: &[u8]) -> Result<Self, StoreError> {
        let mut sessions = Self::default();
        while !rest.is_empty() {
            sessions.insert(Span::read(&mut rest)?, layout.read(&mut rest)?);
        }
        Ok(sessions)
    }

    fn write(&self, out: &mut Vec<u8>) {
        for (span, folded) in self.by_start.values() {
            span.write(out);
            folded.write(out);
        }
    }

    fn redo(&mut self, layout: &Layout, changes: &mut &[u8]) -> Result<(), StoreError> {
        if records::read_ints(changes)? == [CLOSE] {
            self.close_next(i64::MAX, &mut Changes::default());
            return Ok(());
        }
        let own = Span::read(changes)?;
        let added = layout.read(changes)?;
        self.add(layout, own, &added.numbers, added.strings(), &mut Changes::default()).map(drop)
    }

    fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    fn overhead(&self) -> usize {
        self.by_start.len() * SESSION_BYTES
    }
}
