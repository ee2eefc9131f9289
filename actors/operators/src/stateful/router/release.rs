//! Has a `dedup` release the key of a record that was rejected below it, if nothing below has taken the record.
//!
//! Otherwise a corrected copy of the record would be dropped as a duplicate, although the call was never billed. Now
//! the first record to come with that key passes, whether it is a copy or the replay of the held one.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use millrace_checkpoint::{Change, StateReader, StoreError, codec};
use millrace_lookup::Keys;

use super::{MAX_OPEN_PASSES, Outlook, Router};
use crate::consumers::SkippedRows;
use crate::pass::rows_of;
use crate::stateful::input::StepInput;
use crate::stateful::range_set::RangeSet;
use crate::stateful::window::HOUR_MICROS;
use crate::stateful::{GroupInput, StatefulStep};
use crate::{Batch, Graph, Pass, Reject};

const RECLAIMED: &[u8] = b"r";

/// What a `dedup` has done with the rows of a pass.
pub(super) struct Checked {
    /// With the rows whose keys it has stored.
    pub(super) batch: Batch,
    pub(super) input: StepInput,
    /// The rows that have passed because their key was released.
    pub(super) claims: BTreeSet<usize>,
    pub(super) duplicates: Vec<usize>,
}

/// The event times at which a copy has kept a released key. They outlast the keys: once those are forgotten, a held
/// record may pass only if no copy can have passed in its place.
#[derive(Default)]
pub(super) struct Reclaimed {
    pub(super) times: RangeSet,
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

/// The keys that recent passes have released. The groups hear of them [`MAX_OPEN_PASSES`] passes later, however many
/// passes are really open. So whether a copy passes does not depend on the number of threads.
#[derive(Default)]
pub(super) struct Releases {
    /// Each with the number of its pass.
    unsent: VecDeque<(u64, (usize, GroupInput))>,
    /// For each key, the number of its pass and why its record was rejected.
    originals: HashMap<Vec<u8>, (u64, Reject)>,
}

impl Releases {
    /// What the groups must get before the rows of the pass with this number.
    pub(super) fn take_due(&mut self, pass: u64) -> Vec<(usize, GroupInput)> {
        let due = self.unsent.partition_point(|(number, _)| number + MAX_OPEN_PASSES <= pass);
        self.unsent.drain(..due).map(|(_, input)| input).collect()
    }
}

impl StatefulStep {
    fn namespace_of<'b>(&self, batch: &'b Batch, row: usize) -> &'b str {
        self.namespace.map_or("", |position| batch.columns[position].as_string_view().value(row))
    }

    /// The rows of a replay that pass unchecked, because they were the first with a key that is now forgotten.
    pub(super) fn first_of_forgotten_keys(
        &self,
        pass: &Pass,
        batch: &Batch,
        key: &[ArrayRef],
        times: &[i64],
        outlook: &Outlook,
    ) -> SkippedRows {
        let may_pass = |row: &usize| {
            let namespace = self.namespace_of(batch, *row);
            outlook.forgotten.has(namespace, times[*row]) && !outlook.reclaimed.has(namespace, times[*row])
        };
        pass.consumers().first_with_key(&self.name, batch, key).into_iter().filter(may_pass).collect()
    }
}

impl Router {
    /// Call it once no pass is open, and push each result to its group.
    pub fn take_releases(&mut self) -> Vec<(usize, GroupInput)> {
        std::mem::take(&mut self.releases).take_due(u64::MAX)
    }

    pub(super) fn release_keys(
        &mut self,
        pass: &mut Pass,
        number: u64,
        checked: Checked,
        graph: &Graph,
        outlook: &Outlook,
    ) {
        let Checked { batch, input, claims, duplicates } = checked;
        let step = self.step.clone();
        let untaken = pass.rejected_and_untaken(&batch, || graph.takers_below(&step));
        let were_first = BTreeSet::from_iter(pass.consumers().first_with_key(&step.name, &batch, &input.key));
        let is_first = |row: &usize| !claims.contains(row) || were_first.contains(row);
        for row in claims.iter().filter(|row| !is_first(row) && untaken.binary_search(row).is_err()) {
            let time = input.times[*row];
            self.reclaimed.times.add(step.namespace_of(&batch, *row), time, time, HOUR_MICROS);
            self.reclaimed.is_changed = true;
        }
        let compared = Vec::from_iter(input.key.iter().chain(step.namespace.map(|at| &batch.columns[at])).cloned());
        self.releases.originals.retain(|_, (its, _)| *its + MAX_OPEN_PASSES > number);
        if !untaken.is_empty() {
            let with_rows =
                |rows: Vec<usize>| Batch { live: rows_of(batch.live.len(), rows.into_iter()), ..batch.clone() };
            let released = with_rows(untaken.clone());
            let first = with_rows(untaken.iter().copied().filter(is_first).collect());
            pass.release(&step.name, &released, &first, &input.key);

            let rejects = pass.first_rejects();
            for (key, row) in Keys::encode(&compared, untaken.iter().copied()).iter().zip(&untaken) {
                self.releases.originals.insert(key.to_vec(), (number, rejects[&batch.origin(*row)].clone()));
            }
            let (placed, _) = step.place(&released, &input.times, outlook);
            let partition = step.partition(pass, &input.key, &released.live, &placed);
            let inputs = self.assign(StepInput { is_release: true, is_traced: false, ..input }, &placed, partition);
            self.releases.unsent.extend(inputs.into_iter().map(|input| (number, input)));
        }
        if !self.releases.originals.is_empty() {
            let keys = Keys::encode(&compared, duplicates.iter().copied());
            let original = |(row, key): (&usize, &[u8])| Some((*row, &self.releases.originals.get(key)?.1));
            let copies = BTreeMap::from_iter(duplicates.iter().zip(keys.iter()).filter_map(original));
            pass.hold_copies(&step.name, step.output, &batch, &copies);
        }
    }
}
