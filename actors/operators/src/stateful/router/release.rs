//! Has a `dedup` release the key of a record that was rejected below it, if nothing below has taken the record.
//!
//! Otherwise a corrected copy of the record would be dropped as a duplicate, although the call was never billed. Now
//! the first record to come with that key passes, whether it is a copy or the replay of the held one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_buffer::ScalarBuffer;
use millrace_checkpoint::{Change, StateReader, StoreError, codec};
use millrace_lookup::Keys;

use super::{Placed, Router};
use crate::consumers::SkippedRows;
use crate::grouping::SHARDS;
use crate::pass::rows_of;
use crate::stateful::GroupInput;
use crate::stateful::input::shard_of;
use crate::stateful::range_set::RangeSet;
use crate::stateful::window::HOUR_MICROS;
use crate::{Batch, Graph, Pass};

const RECLAIMED: &[u8] = b"r";

/// What a `dedup` has done with the rows of the current pass.
pub(super) struct Checked {
    /// With the rows whose keys it has stored.
    pub(super) batch: Batch,
    pub(super) key: Vec<ArrayRef>,
    pub(super) times: ScalarBuffer<i64>,
    /// The rows that have passed because their key was released.
    pub(super) claims: BTreeSet<usize>,
    pub(super) duplicates: Vec<usize>,
}

/// The event times at which a copy has kept a released key. They outlast the keys: once those are forgotten, a held
/// record may pass only if no copy can have passed in its place.
#[derive(Default)]
pub(super) struct Reclaimed {
    times: RangeSet,
    is_changed: bool,
}

impl Reclaimed {
    pub(super) fn read(step: &str, reader: &dyn StateReader) -> Result<Self, StoreError> {
        let times = reader.get(step, RECLAIMED)?.map(|value| codec::decode(&value)).transpose()?;
        Ok(Self { times: times.unwrap_or_default(), is_changed: false })
    }

    pub(super) fn end_unit(&mut self) -> Option<Change> {
        let change = || Change::Put { key: RECLAIMED.to_vec(), value: codec::encode(&self.times) };
        std::mem::take(&mut self.is_changed).then(change)
    }
}

impl Router {
    fn namespace_of<'b>(&self, batch: &'b Batch, row: usize) -> &'b str {
        self.step.namespace.map_or("", |position| batch.columns[position].as_string_view().value(row))
    }

    /// The rows of a replay that pass unchecked, because they were the first with a key that is now forgotten.
    pub(super) fn first_of_forgotten_keys(
        &self,
        pass: &Pass,
        batch: &Batch,
        key: &[ArrayRef],
        times: &[i64],
    ) -> SkippedRows {
        let may_pass = |row: &usize| {
            let namespace = self.namespace_of(batch, *row);
            self.timeline.is_too_old(namespace, times[*row]) && !self.reclaimed.times.has(namespace, times[*row])
        };
        pass.consumers().first_with_key(&self.step.name, batch, key).into_iter().filter(may_pass).collect()
    }

    /// Call it after the last step of each pass, for the lowest step first. Push the result to each of these groups.
    pub fn release_keys(&mut self, pass: &mut Pass, graph: &Graph, now: i64) -> Vec<(usize, GroupInput)> {
        let Some(Checked { batch, key, times, claims, duplicates }) = self.checked.take() else { return Vec::new() };
        let step = self.step.clone();
        let untaken = pass.rejected_and_untaken(&batch, || graph.takers_below(&step));
        let were_first = BTreeSet::from_iter(pass.consumers().first_with_key(&step.name, &batch, &key));
        let is_first = |row: &usize| !claims.contains(row) || were_first.contains(row);
        for row in claims.iter().filter(|row| !is_first(row) && untaken.binary_search(row).is_err()) {
            let namespace = self.namespace_of(&batch, *row);
            self.reclaimed.times.add(namespace, times[*row], times[*row], HOUR_MICROS);
            self.reclaimed.is_changed = true;
        }
        if untaken.is_empty() {
            return Vec::new();
        }
        let with_rows = |rows: Vec<usize>| Batch { live: rows_of(batch.live.len(), rows.into_iter()), ..batch.clone() };
        let released = with_rows(untaken.clone());
        pass.release(&step.name, &released, &with_rows(untaken.iter().copied().filter(is_first).collect()), &key);

        let compared = Vec::from_iter(key.iter().chain(step.namespace.map(|at| &batch.columns[at])).cloned());
        let released_keys = Keys::encode(&compared, untaken.iter().copied());
        let originals = HashMap::<&[u8], usize>::from_iter(released_keys.iter().zip(untaken.iter().copied()));
        let repeated_keys = Keys::encode(&compared, duplicates.iter().copied());
        let copies =
            duplicates.iter().zip(repeated_keys.iter()).filter_map(|(row, key)| Some((*row, *originals.get(key)?)));
        pass.hold_copies(&step.name, step.output, &batch, &BTreeMap::from_iter(copies));

        let Placed { rows, targets, .. } = self.place(&released, &times, i64::MIN, now);
        let columns = Vec::from_iter(step.shard_by.iter().map(|entry| key[*entry].clone()));
        let shard_keys = Keys::encode(&columns, rows.iter().map(|(row, _)| *row));
        let cells = Vec::from_iter(
            rows.iter().zip(shard_keys.iter()).map(|((_, target), key)| target * SHARDS + shard_of(key)),
        );
        GroupInput::of_release(key, times).partition(&step.grouping, &targets, &cells, rows.iter().map(|(row, _)| *row))
    }
}
