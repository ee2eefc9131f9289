//! A key's latest panes, in a window that counts its records or its changes.

use millrace_checkpoint::StoreError;

use crate::stateful::emit::Bounds;
use crate::stateful::fold::{Folded, Layout, Number, records};
use crate::stateful::keyed::{Changes, State};

/// What a pane takes in memory beside its values.
const PANE_BYTES: usize = 128;

/// The length of a window and of a pane, in records or in changes.
#[derive(Clone, Copy)]
pub(super) struct Lengths {
    pub(super) size: i64,
    pub(super) every: i64,
}

pub(super) struct Counter {
    size: i64,
    every: i64,
    /// The number of records so far, or of changes.
    pub(super) count: i64,
    /// Whether the last pane has any records.
    pub(super) is_begun: bool,
    /// The compared value of the first record since the last change.
    pub(super) value: Vec<u8>,
    panes: Vec<Folded>,
}

/// How one record affects the count.
#[derive(Clone, Copy)]
pub(super) struct CountStep<'a> {
    pub(super) is_change: bool,
    /// The compared value. Empty if the window counts records.
    pub(super) value: &'a [u8],
}

impl Counter {
    fn is_pane_ending(&self) -> bool {
        (self.count + 1) % self.every == 0
    }

    /// The pane that a record would go to, unless it begins a new one.
    pub(super) fn pane_for(&self, step: CountStep) -> Option<&Folded> {
        self.panes.last().filter(|_| !(step.is_change && self.is_pane_ending()))
    }

    /// The window that ends with the last pane, as far as the count `end`.
    pub(super) fn window(&self, layout: &Layout, end: i64) -> Result<(Bounds, Folded), StoreError> {
        let start = (self.count / self.every + 1) * self.every - self.size;
        let mut whole = layout.empty();
        self.panes.iter().try_for_each(|pane| layout.add(&mut whole, &pane.numbers, pane.strings()))?;
        Ok((Bounds { start: start.max(0), end, flag: 0 }, whole))
    }

    fn advance(
        &mut self,
        layout: &Layout,
        emit: &mut impl FnMut(&Self) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if self.is_pane_ending() {
            emit(self)?;
            self.panes.push(layout.empty());
            self.panes.drain(..self.panes.len().saturating_sub((self.size / self.every) as usize));
            self.is_begun = false;
        }
        self.count += 1;
        Ok(())
    }

    /// Adds a record, and calls `emit` as each window ends. The caller must have ruled out an overflow.
    pub(super) fn add<'s>(
        &mut self,
        layout: &Layout,
        step: CountStep,
        numbers: &[Number],
        strings: impl Iterator<Item = &'s [u8]> + Clone,
        changes: &mut Changes,
        mut emit: impl FnMut(&Self) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        changes.note(|out| {
            records::write_ints(out, [step.is_change.into()]);
            records::write_bytes(out, step.value);
            records::write_fold(out, numbers, strings.clone());
        });
        if step.is_change {
            self.advance(layout, &mut emit)?;
        }
        let last = self.panes.len() - 1;
        layout.add(&mut self.panes[last], numbers, strings)?;
        self.is_begun = true;
        if step.value.is_empty() {
            self.advance(layout, &mut emit)?;
        } else if step.is_change || self.value.is_empty() {
            step.value.clone_into(&mut self.value);
        }
        Ok(())
    }
}

impl State for Counter {
    type Plan = Lengths;

    fn read(layout: &Layout, Lengths { size, every }: Lengths, mut rest: &[u8]) -> Result<Self, StoreError> {
        if rest.is_empty() {
            return Ok(Self { size, every, count: 0, is_begun: false, value: Vec::new(), panes: vec![layout.empty()] });
        }
        let [count, is_begun] = records::read_ints(&mut rest)?;
        let value = records::read_bytes(&mut rest)?.to_vec();
        let panes =
            std::iter::from_fn(|| (!rest.is_empty()).then(|| layout.read(&mut rest))).collect::<Result<Vec<_>, _>>()?;
        // A fold of no values has no bytes.
        let panes = if panes.is_empty() { vec![layout.empty()] } else { panes };
        Ok(Self { size, every, count, is_begun: is_begun != 0, value, panes })
    }

    fn write(&self, out: &mut Vec<u8>) {
        records::write_ints(out, [self.count, self.is_begun.into()]);
        records::write_bytes(out, &self.value);
        self.panes.iter().for_each(|pane| pane.write(out));
    }

    fn redo(&mut self, layout: &Layout, changes: &mut &[u8]) -> Result<(), StoreError> {
        let is_change = records::read_ints(changes)? != [0];
        let step = CountStep { is_change, value: records::read_bytes(changes)? };
        let added = layout.read(changes)?;
        self.add(layout, step, &added.numbers, added.strings(), &mut Changes::default(), |_| Ok(()))
    }

    fn is_empty(&self) -> bool {
        false
    }

    fn overhead(&self) -> usize {
        self.panes.len() * PANE_BYTES
    }
}
