//! Tracks which sinks and steps have consumed each record, so that a replay does not give it to them again.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use bincode::{Decode, Encode};
use millrace_lookup::Keys;
use xxhash_rust::xxh3::xxh3_64;

use crate::Batch;
use crate::pass::{RowSelection, rows_of};

// Label prefixes of the sinks, and of the steps that log a record without keeping it. They cannot collide with a step's name, which has
// no dot.
pub(crate) const METER_LABEL: &str = "meter.";
pub(crate) const EXPLODE_LABEL: &str = "explode.";
/// For a record that was the first with its key at a `dedup`, and has released the key.
const RELEASED_LABEL: &str = "released.";
pub(crate) const SINK_LABEL: &str = "sink.";

/// Records that one sink or step has consumed one copy of a record.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Consumption {
    pub label: Arc<str>,
    pub copy: u64,
    /// The values that the step added to the record.
    pub memo: Vec<u8>,
}

impl Consumption {
    /// Whether the step only observed the record. A replay can then go ahead even if the step has been removed.
    pub fn is_only_observed(&self) -> bool {
        [METER_LABEL, EXPLODE_LABEL, RELEASED_LABEL].iter().any(|start| self.label.starts_with(start))
    }
}

#[derive(Debug, Default)]
pub struct ConsumerLog {
    /// In a replay: each record's consumers from earlier passes, sorted by label and copy.
    earlier: Vec<Vec<Consumption>>,
    /// The batches that were consumed in this pass, without their columns. Only rejected records are ever looked up, so
    /// there is no index.
    consumed: Vec<(Arc<str>, Batch, Option<Memos>)>,
}

const HASH_BYTES: usize = size_of::<u64>();

/// What a step logs for each row of a batch.
#[derive(Debug)]
pub(crate) enum Memos {
    Given(Keys),
    /// A hash of each row's values. Most batches have no reject, so the hashes are computed only when one is read.
    Hashes(Vec<ArrayRef>, OnceLock<Keys>),
}

impl Memos {
    pub(crate) fn hashes_of(columns: Vec<ArrayRef>) -> Self {
        Self::Hashes(columns, OnceLock::new())
    }

    fn get(&self, row: usize) -> &[u8] {
        let hash_all = |columns: &[ArrayRef]| {
            let mut hashes = Keys::default();
            let rows = Keys::encode(columns, 0..columns[0].len());
            rows.iter().for_each(|values| hashes.push(&xxh3_64(values).to_le_bytes()));
            hashes
        };
        match self {
            Self::Given(memos) => memos.get(row),
            Self::Hashes(columns, hashes) => hashes.get_or_init(|| hash_all(columns)).get(row),
        }
    }
}

type SelectedMemos = Vec<Vec<u8>>;

/// The consumers of the records that go to another shard.
#[derive(Encode, Decode)]
pub(crate) struct SelectedConsumers {
    earlier: Vec<Vec<Consumption>>,
    consumed: Vec<(Arc<str>, RowSelection, Option<SelectedMemos>)>,
}

impl From<SelectedConsumers> for ConsumerLog {
    fn from(SelectedConsumers { earlier, consumed }: SelectedConsumers) -> Self {
        let keys = |memos: SelectedMemos| {
            let mut keys = Keys::default();
            memos.iter().for_each(|memo| keys.push(memo));
            Memos::Given(keys)
        };
        let consumed =
            consumed.into_iter().map(|(label, rows, memos)| (label, rows.batch(Vec::new()), memos.map(keys)));
        Self { earlier, consumed: consumed.collect() }
    }
}

/// The rows of a replay that a step skips, because it has consumed them before. Each comes with its memo.
#[derive(Default)]
pub(crate) struct SkippedRows(Vec<(usize, Vec<u8>)>);

impl FromIterator<usize> for SkippedRows {
    fn from_iter<T: IntoIterator<Item = usize>>(rows: T) -> Self {
        Self(rows.into_iter().map(|row| (row, Vec::new())).collect())
    }
}

impl SkippedRows {
    pub(crate) fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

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

impl ConsumerLog {
    /// `earlier` has the earlier consumers of each record.
    pub fn of_replay(mut earlier: Vec<Vec<Consumption>>) -> Self {
        earlier
            .iter_mut()
            .for_each(|list| list.sort_by(|one, other| (&one.label, one.copy).cmp(&(&other.label, other.copy))));
        Self { earlier, consumed: Vec::new() }
    }

    /// `memos` has an entry for each row of the batch.
    pub(crate) fn add(&mut self, label: &Arc<str>, batch: &Batch, memos: Option<Memos>) {
        let Batch { live, origins, copies, .. } = batch;
        let rows = Batch { columns: Vec::new(), live: live.clone(), origins: origins.clone(), copies: copies.clone() };
        self.consumed.push((label.clone(), rows, memos));
    }

    /// Removes what the sinks have consumed of these records in this pass.
    pub(crate) fn forget_deliveries(&mut self, records: &BooleanBuffer) {
        let delivered = self.consumed.iter_mut().filter(|(label, ..)| label.starts_with(SINK_LABEL));
        delivered.for_each(|(_, batch, _)| batch.drop_records(records));
    }

    /// The part of the log that concerns `records`. `pick` finds their rows in a batch.
    pub(crate) fn pick(
        &self,
        records: &[usize],
        pick: impl Fn(&Batch) -> (Vec<usize>, RowSelection),
    ) -> SelectedConsumers {
        let consumed = |(label, batch, memos): &(Arc<str>, Batch, Option<Memos>)| {
            let (rows, picked) = pick(batch);
            (
                label.clone(),
                picked,
                memos.as_ref().map(|memos| rows.iter().map(|row| memos.get(*row).to_vec()).collect()),
            )
        };
        let earlier = records.iter().filter_map(|record| self.earlier.get(*record).cloned());
        SelectedConsumers { earlier: earlier.collect(), consumed: self.consumed.iter().map(consumed).collect() }
    }

    /// The earlier consumptions of this row by the step with this label.
    fn earlier_of<'a>(
        &'a self,
        label: &'a str,
        batch: &Batch,
        row: usize,
    ) -> impl Iterator<Item = &'a Consumption> + use<'a> {
        let list = &self.earlier[batch.origin(row)];
        let wanted = (label, batch.copy(row));
        let first = list.partition_point(|consumption| (&*consumption.label, consumption.copy) < wanted);
        list[first..].iter().take_while(move |consumption| (&*consumption.label, consumption.copy) == wanted)
    }

    fn replayed_rows<'a>(&self, batch: &'a Batch) -> impl Iterator<Item = usize> + use<'a> {
        batch.live.set_indices().take(if self.earlier.is_empty() { 0 } else { usize::MAX })
    }

    pub(crate) fn skipped(&self, label: &str, batch: &Batch) -> SkippedRows {
        let memo = |row: usize| Some((row, self.earlier_of(label, batch, row).next()?.memo.clone()));
        SkippedRows(self.replayed_rows(batch).filter_map(memo).collect())
    }

    /// For a step that stores each row's key. A replayed row skips the step only if it has stored this very key, since an
    /// edit may have changed it. The memos that are returned have the hashes of all keys that each row has had.
    pub(crate) fn skipped_by_key(&self, label: &str, batch: &Batch, key: &[ArrayRef]) -> (SkippedRows, Memos) {
        let hashes = Memos::hashes_of(key.to_vec());
        let mut skipped = self.skipped(label, batch);
        if skipped.0.is_empty() {
            return (skipped, hashes);
        }
        let earlier = HashMap::<_, _>::from_iter(skipped.memos());
        let mut all = Keys::default();
        for row in 0..batch.live.len() {
            all.push(&[earlier.get(&row).copied().unwrap_or_default(), hashes.get(row)].concat());
        }
        // In format version 1 the memo is empty.
        skipped.0.retain(|(row, memo)| memo.is_empty() || memo.chunks(HASH_BYTES).any(|hash| hash == hashes.get(*row)));
        (skipped, Memos::Given(all))
    }

    /// The rows of a replay that were the first with this very key at a `dedup`, and have released it.
    pub(crate) fn first_with_key(&self, step: &str, batch: &Batch, key: &[ArrayRef]) -> Vec<usize> {
        if self.earlier.is_empty() {
            return Vec::new();
        }
        let hashes = Memos::hashes_of(key.to_vec());
        let released = self.skipped(&format!("{RELEASED_LABEL}{step}"), batch);
        released.memos().filter(|(row, hash)| *hash == hashes.get(*row)).map(|(row, _)| row).collect()
    }

    /// Takes back what a `dedup` has consumed of the `released` rows in this pass, and logs the `first` with their key.
    pub(crate) fn release(&mut self, step: &str, released: &Batch, first: &Batch, key: &[ArrayRef]) {
        for (_, batch, _) in self.consumed.iter_mut().filter(|(label, ..)| **label == *step) {
            batch.live = &batch.live & &!&released.live;
        }
        self.add(&format!("{RELEASED_LABEL}{step}").into(), first, Some(Memos::hashes_of(key.to_vec())));
    }

    /// The rows of a replay whose memo differs from the one that this step logged before, if a sink or step has
    /// consumed any copy of the record.
    pub(crate) fn changed(&self, label: &str, batch: &Batch, memos: &Memos) -> impl Iterator<Item = usize> {
        self.replayed_rows(batch).filter(move |row| {
            self.earlier_of(label, batch, *row).next().is_some()
                && self.earlier_of(label, batch, *row).all(|consumption| consumption.memo != memos.get(*row))
                && self.earlier[batch.origin(*row)]
                    .iter()
                    .any(|consumption| consumption.copy != 0 && !consumption.is_only_observed())
        })
    }

    pub fn of(&self, record: usize) -> impl Iterator<Item = Consumption> {
        let now = self.consumed.iter().flat_map(move |(label, batch, memos)| {
            batch.rows_from(record).filter(|row| batch.live.value(*row)).map(move |row| Consumption {
                label: label.clone(),
                copy: batch.copy(row),
                memo: memos.as_ref().map_or(Vec::new(), |memos| memos.get(row).to_vec()),
            })
        });
        let mut all = Vec::from_iter(now);
        let renewed =
            HashSet::<_>::from_iter(all.iter().map(|consumption| (consumption.label.clone(), consumption.copy)));
        let earlier = self.earlier.get(record).into_iter().flatten();
        all.extend(
            earlier.filter(|consumption| !renewed.contains(&(consumption.label.clone(), consumption.copy))).cloned(),
        );
        all.into_iter()
    }
}
