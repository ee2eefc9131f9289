//! Tracks which sinks and steps have consumed each record, so that a replay does not give it to them again.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use bincode::{Decode, Encode};
use millrace_lookup::Keys;

use crate::Batch;
use crate::pass::{Picked, rows_of};

// Label prefixes of the steps that log a record without keeping it. They cannot collide with a step's name, which has
// no dot.
pub(crate) const METER_LABEL: &str = "meter.";
pub(crate) const EXPLODE_LABEL: &str = "explode.";

/// Records that one sink or step has consumed one copy of a record.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Taking {
    pub label: Arc<str>,
    pub copy: u64,
    /// The values that the step added to the record.
    pub memo: Vec<u8>,
}

impl Taking {
    /// Whether the step only observed the record. A replay can then go ahead even if the step has been removed.
    pub fn is_only_noted(&self) -> bool {
        [METER_LABEL, EXPLODE_LABEL].iter().any(|start| self.label.starts_with(start))
    }
}

#[derive(Debug, Default)]
pub struct Takers {
    /// In a replay: each record's consumers from earlier passes, sorted by label and copy.
    earlier: Vec<Vec<Taking>>,
    /// The batches that were consumed in this pass, without their columns. Only rejected records are ever looked up, so
    /// there is no index.
    taken: Vec<(Arc<str>, Batch, Option<Keys>)>,
}

type Memos = Vec<Vec<u8>>;

/// The consumers of the records that go to another shard.
#[derive(Encode, Decode)]
pub(crate) struct PickedTakers {
    earlier: Vec<Vec<Taking>>,
    taken: Vec<(Arc<str>, Picked, Option<Memos>)>,
}

impl From<PickedTakers> for Takers {
    fn from(PickedTakers { earlier, taken }: PickedTakers) -> Self {
        let keys = |memos: Memos| {
            let mut keys = Keys::default();
            memos.iter().for_each(|memo| keys.push(memo));
            keys
        };
        let taken = taken.into_iter().map(|(label, rows, memos)| (label, rows.batch(Vec::new()), memos.map(keys)));
        Self { earlier, taken: taken.collect() }
    }
}

/// The rows of a replay that a step skips, because it has consumed them before. Each comes with its memo.
#[derive(Default)]
pub(crate) struct Spared(Vec<(usize, Vec<u8>)>);

impl Spared {
    pub(crate) fn memos(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.0.iter().map(|(row, memo)| (*row, &memo[..]))
    }

    pub(crate) fn rows(&self, batch: &Batch) -> Option<BooleanBuffer> {
        (!self.0.is_empty()).then(|| rows_of(batch.live.len(), self.0.iter().map(|(row, _)| *row)))
    }

    /// Makes the rows live again, so that they reach the steps below.
    pub(crate) fn restore(&self, batch: &mut Batch) {
        if let Some(rows) = self.rows(batch) {
            batch.live = &batch.live | &rows;
        }
    }
}

impl Takers {
    /// `earlier` has the earlier consumers of each record.
    pub fn of_replay(mut earlier: Vec<Vec<Taking>>) -> Self {
        earlier
            .iter_mut()
            .for_each(|list| list.sort_by(|one, other| (&one.label, one.copy).cmp(&(&other.label, other.copy))));
        Self { earlier, taken: Vec::new() }
    }

    /// `memos` has an entry for each row of the batch.
    pub(crate) fn add(&mut self, label: &Arc<str>, batch: &Batch, memos: Option<Keys>) {
        let Batch { live, origins, copies, .. } = batch;
        let rows = Batch { columns: Vec::new(), live: live.clone(), origins: origins.clone(), copies: copies.clone() };
        self.taken.push((label.clone(), rows, memos));
    }

    /// The part of the log that concerns `records`. `pick` finds their rows in a batch.
    pub(crate) fn pick(&self, records: &[usize], pick: impl Fn(&Batch) -> (Vec<usize>, Picked)) -> PickedTakers {
        let taken = |(label, batch, memos): &(Arc<str>, Batch, Option<Keys>)| {
            let (rows, picked) = pick(batch);
            (
                label.clone(),
                picked,
                memos.as_ref().map(|memos| rows.iter().map(|row| memos.get(*row).to_vec()).collect()),
            )
        };
        let earlier = records.iter().filter_map(|record| self.earlier.get(*record).cloned());
        PickedTakers { earlier: earlier.collect(), taken: self.taken.iter().map(taken).collect() }
    }

    /// The earlier consumptions of this row by the step with this label.
    fn earlier_of<'a>(
        &'a self,
        label: &'a str,
        batch: &Batch,
        row: usize,
    ) -> impl Iterator<Item = &'a Taking> + use<'a> {
        let list = &self.earlier[batch.origin(row)];
        let wanted = (label, batch.copy(row));
        let first = list.partition_point(|taking| (&*taking.label, taking.copy) < wanted);
        list[first..].iter().take_while(move |taking| (&*taking.label, taking.copy) == wanted)
    }

    fn replayed<'a>(&self, batch: &'a Batch) -> impl Iterator<Item = usize> + use<'a> {
        batch.live.set_indices().take(if self.earlier.is_empty() { 0 } else { usize::MAX })
    }

    pub(crate) fn spared(&self, label: &str, batch: &Batch) -> Spared {
        let memo = |row: usize| Some((row, self.earlier_of(label, batch, row).next()?.memo.clone()));
        Spared(self.replayed(batch).filter_map(memo).collect())
    }

    /// The rows of a replay whose memo differs from the one that this step logged before, if a sink or step has
    /// consumed any copy of the record.
    pub(crate) fn changed(&self, label: &str, batch: &Batch, memos: &Keys) -> impl Iterator<Item = usize> {
        self.replayed(batch).filter(move |row| {
            self.earlier_of(label, batch, *row).next().is_some()
                && self.earlier_of(label, batch, *row).all(|taking| taking.memo != memos.get(*row))
                && self.earlier[batch.origin(*row)].iter().any(|taking| taking.copy != 0 && !taking.is_only_noted())
        })
    }

    pub fn of(&self, record: usize) -> impl Iterator<Item = Taking> {
        let now = self.taken.iter().flat_map(move |(label, batch, memos)| {
            batch.rows_from(record).filter(|row| batch.live.value(*row)).map(move |row| Taking {
                label: label.clone(),
                copy: batch.copy(row),
                memo: memos.as_ref().map_or(Vec::new(), |memos| memos.get(row).to_vec()),
            })
        });
        let mut all = Vec::from_iter(now);
        let renewed = HashSet::<_>::from_iter(all.iter().map(|taking| (taking.label.clone(), taking.copy)));
        let earlier = self.earlier.get(record).into_iter().flatten();
        all.extend(earlier.filter(|taking| !renewed.contains(&(taking.label.clone(), taking.copy))).cloned());
        all.into_iter()
    }
}
