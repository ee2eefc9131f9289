//! The rows that make a load fail, and what is wrong with each.

use crate::BuildError;

pub const MAX_FLAWS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlawedRow {
    /// The row's position within the load, from 0.
    pub row: u64,
    /// `None` if the flaw is in the segment's own key.
    pub store: Option<usize>,
    pub flaw: Flaw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    EmptyKey,
    BackwardRange,
    BackwardPeriod,
    /// The row clashes with this earlier row of the same load.
    Clash(u64),
    /// The row clashes with the stored row that has this id.
    ClashWithStored(u64),
    /// No row of the key is valid between these two times, just before or after this row.
    Gap(i64, i64),
}

pub(crate) struct Flaws {
    pub(crate) first_row: u64,
    found: Vec<FlawedRow>,
}

impl Flaws {
    pub(crate) fn new(first_row: u64) -> Self {
        Self { first_row, found: Vec::new() }
    }

    pub(crate) fn note(&mut self, id: u64, store: Option<usize>, flaw: Flaw) {
        let row = id - self.first_row;
        // Several tables usually report the same repeated row.
        if self.found.len() < MAX_FLAWS && self.found.iter().all(|known| known.row != row) {
            self.found.push(FlawedRow { row, store, flaw });
        }
    }

    /// Blames the later of the two rows.
    pub(crate) fn note_clash(&mut self, ids: [u64; 2], store: Option<usize>) {
        let other = ids[0].min(ids[1]);
        self.note(
            ids[0].max(ids[1]),
            store,
            other.checked_sub(self.first_row).map_or(Flaw::ClashWithStored(other), Flaw::Clash),
        );
    }

    /// Fails if more than `count` flaws have been found.
    pub(crate) fn allow(&self, count: usize) -> Result<(), BuildError> {
        if self.found.len() <= count { Ok(()) } else { Err(BuildError::Flawed(self.found.clone())) }
    }
}
