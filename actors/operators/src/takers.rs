//! Which sinks and steps have taken each record, so that a replay gives it to none of them again.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use millrace_lookup::Keys;

use crate::Batch;
use crate::pass::rows_of;

/// That one sink or step has taken one copy of a record.
#[derive(Clone, Debug)]
pub struct Taking {
    pub label: Arc<str>,
    pub copy: u64,
    /// The values that it has added to the record.
    pub memo: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Takers {
    /// In a replay, what each record has met before.
    earlier: Vec<Vec<Taking>>,
    /// Few records are ever asked for, so batches are kept as they are, less their columns.
    taken: Vec<(Arc<str>, Batch, Option<Keys>)>,
}

/// The rows of a replay that a step has seen before, each with its memo.
#[derive(Default)]
pub(crate) struct Spared(Vec<(usize, Vec<u8>)>);

impl Spared {
    pub(crate) fn memos(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.0.iter().map(|(row, memo)| (*row, &memo[..]))
    }

    pub(crate) fn rows(&self, batch: &Batch) -> Option<BooleanBuffer> {
        (!self.0.is_empty()).then(|| rows_of(batch.live.len(), self.0.iter().map(|(row, _)| *row)))
    }

    /// Lets them go on to the steps below.
    pub(crate) fn restore(&self, batch: &mut Batch) {
        if let Some(rows) = self.rows(batch) {
            batch.live = &batch.live | &rows;
        }
    }
}

impl Takers {
    /// With a list for each record.
    pub fn of_replay(earlier: Vec<Vec<Taking>>) -> Self {
        Self { earlier, taken: Vec::new() }
    }

    /// `memos` has an entry for each row of the batch.
    pub(crate) fn add(&mut self, label: &Arc<str>, batch: &Batch, memos: Option<Keys>) {
        let Batch { live, origins, copies, .. } = batch;
        let rows = Batch { columns: Vec::new(), live: live.clone(), origins: origins.clone(), copies: copies.clone() };
        self.taken.push((label.clone(), rows, memos));
    }

    pub(crate) fn spared(&self, label: &str, batch: &Batch) -> Spared {
        if self.earlier.is_empty() {
            return Spared::default();
        }
        let memo = |row: usize| {
            let is_it = |taking: &&Taking| *taking.label == *label && taking.copy == batch.copy(row);
            self.earlier[batch.origin(row)].iter().find(is_it).map(|taking| (row, taking.memo.clone()))
        };
        Spared(batch.live.set_indices().filter_map(memo).collect())
    }

    pub fn of(&self, record: usize) -> impl Iterator<Item = Taking> {
        let now = self.taken.iter().flat_map(move |(label, batch, memos)| {
            batch.rows_from(record).filter(|row| batch.live.value(*row)).map(move |row| Taking {
                label: label.clone(),
                copy: batch.copy(row),
                memo: memos.as_ref().map_or(Vec::new(), |memos| memos.get(row).to_vec()),
            })
        });
        self.earlier.get(record).into_iter().flatten().cloned().chain(now)
    }
}
