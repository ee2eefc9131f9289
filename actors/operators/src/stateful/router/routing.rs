//! Gives each input row of a stateful step its time and its cell, and applies the groups' replies to the pass.
//!
//! Only [`Router::admit`] needs the router, and it does almost no work for a row. The rest can run on any thread.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef, Int64Array};
use arrow_buffer::{BooleanBuffer, ScalarBuffer};
use millrace_checkpoint::{StoreError, Tally};
use millrace_lookup::Keys;

use super::placing::Placed;
use super::release::Checked;
use super::{Outlook, Router};
use crate::consumers::{Memos, SkippedRows};
use crate::expr::{Expression, RowErrors};
use crate::grouping::SHARDS;
use crate::pass::Reason;
use crate::stateful::dedup::fingerprints;
use crate::stateful::input::{Identities, Partition, StepInput, shard_of_hash};
use crate::stateful::timeline::BucketId;
use crate::stateful::timing::TimeDomain;
use crate::stateful::{GroupInput, Logic, Reply, StatefulStep, decode};
use crate::{Batch, Pass, Refusal};

/// If any shard will do, this many consecutive records go to the same one.
const SPREAD_RECORDS: usize = 256;

/// A step's input, until its groups have replied.
pub(super) struct Routed {
    batch: Batch,
    /// The rows of a replay that the step has seen before.
    skipped: SkippedRows,
    /// What a `dedup` logs.
    key_memos: Option<Memos>,
    input: StepInput,
    placed: Placed,
    /// `None` if the rows are spread by their numbers of arrival, which only the router knows.
    partition: Option<Partition>,
}

/// What the router must hear of a step's input when the pass ends.
pub(super) enum Taken {
    Checked(Box<Checked>),
    Received(Vec<(BucketId, Tally)>),
    Nothing,
}

impl StatefulStep {
    /// `None` if the pass has no rows for this step.
    pub(super) fn route(&self, pass: &mut Pass, outlook: &Outlook) -> Option<Routed> {
        let Self { name, plan, .. } = self;
        let mut batch = pass.get(self.input)?;
        let mut errors = RowErrors::new();
        let key = Vec::from_iter(plan.key.iter().map(|part| part.evaluate(&batch.columns, &batch.live, &mut errors)));
        let (mut skipped, key_memos) = match plan.logic {
            Logic::Dedup(_) => {
                let (skipped, memos) = pass.consumers().skipped_by_key(name, &batch, &key);
                (skipped, Some(memos))
            }
            _ => (pass.consumers().skipped(name, &batch), None),
        };
        pass.skip(&skipped, &mut batch);
        errors.retain(|row, _| batch.live.value(*row));
        let mut evaluate = |value: &Expression| value.evaluate(&batch.columns, &batch.live, &mut errors);
        let event_times = if let TimeDomain::Event(time) = &plan.timing.domain { Some(evaluate(time)) } else { None };
        let arguments = Vec::from_iter(plan.arguments.iter().map(&mut evaluate));
        pass.refuse(name, &mut batch, Refusal::of_errors(errors));
        if self.is_stitch() {
            let refusals = without_key(&plan.key, &key, &batch);
            pass.refuse(name, &mut batch, refusals);
        }
        let times = self.times(pass, &mut batch, event_times.as_ref(), outlook);
        pass.drop_withdrawn(&mut batch);
        if self.is_dedup() {
            let forgotten = self.first_of_forgotten_keys(pass, &batch, &key, &times, outlook);
            pass.skip(&forgotten, &mut batch);
            skipped.append(forgotten);
        }
        let (placed, too_old) = self.place(&batch, &times, outlook);
        pass.refuse(name, &mut batch, too_old);

        let partition = (!plan.is_spread()).then(|| self.partition(pass, &key, &batch.live, &placed));
        let identities = match plan.logic {
            Logic::Dedup(_) => Identities::Fingerprints(Arc::new(fingerprints(&key, &batch.live))),
            _ => Identities::Keys(pass.hashed_keys(key.clone(), &batch.live)),
        };
        let input = StepInput {
            key,
            identities,
            arguments,
            times,
            has_event_times: event_times.is_some(),
            is_traced: pass.is_traced(),
            closed_until: outlook.closed_until,
            floor: outlook.floor,
            origins: batch.origins.clone(),
            is_release: false,
        };
        Some(Routed { batch, skipped, key_memos, input, placed, partition })
    }

    /// Each row's time in the step's time domain. A row without an event time is rejected.
    fn times(
        &self,
        pass: &mut Pass,
        batch: &mut Batch,
        event_times: Option<&ArrayRef>,
        outlook: &Outlook,
    ) -> ScalarBuffer<i64> {
        let timing = &self.plan.timing;
        let length = batch.live.len();
        match (&timing.domain, event_times) {
            (TimeDomain::Event(time), Some(times)) => {
                let empty =
                    |row| Refusal { row, reason: Reason::Malformed, detail: format!("{} is empty", time.text()) };
                let missing = times.nulls().map(|nulls| &!nulls.inner() & &batch.live);
                let refusals = missing.iter().flat_map(|rows| rows.set_indices()).map(empty).collect();
                pass.refuse(&self.name, batch, refusals);
                times.as_primitive::<TimestampMicrosecondType>().values().clone()
            }
            (TimeDomain::Event(_), None) => unreachable!("event times have been evaluated"),
            (TimeDomain::Marks(punctuators), _) => {
                let marks = pass.marks(punctuators);
                let count = |row| outlook.marks + marks.partition_point(|mark| *mark <= batch.origin(row)) as i64;
                (0..length).map(count).collect()
            }
            (TimeDomain::Clock, _) if timing.is_by_elapsed_time() => vec![outlook.elapsed; length].into(),
            // A small correction of the clock must not make a record late.
            (TimeDomain::Clock, _) => vec![outlook.now.max(outlook.closed_until); length].into(),
        }
    }

    pub(super) fn partition(
        &self,
        pass: &mut Pass,
        key: &[ArrayRef],
        live: &BooleanBuffer,
        placed: &Placed,
    ) -> Partition {
        let keys = pass.hashed_keys(self.shard_by.iter().map(|entry| key[*entry].clone()).collect(), live);
        let place = |row: usize| (placed.pane_of[row] as usize, shard_of_hash(keys.hash(row)));
        Partition::of(&self.grouping, placed.namespaces(), live, place)
    }

    /// Completes the step for this batch, given the replies of its groups.
    pub(super) fn complete(
        &self,
        pass: &mut Pass,
        routed: Routed,
        mut replies: Vec<Reply>,
    ) -> Result<Taken, StoreError> {
        let Routed { mut batch, skipped, key_memos, input, placed, .. } = routed;
        let name = &self.name;
        let mut refusals = Vec::from_iter(replies.iter_mut().flat_map(|reply| reply.refusals.drain(..)));
        refusals.sort_by_key(|refusal| refusal.row);
        let taken = match &self.plan.logic {
            Logic::Dedup(dedup) => {
                let claims = replies.iter().flat_map(|reply| &reply.rows).copied().collect();
                let duplicates = refusals.iter().map(|refusal| refusal.row).collect();
                let key_hashes = replies.into_iter().map(|reply| reply.key_hashes).collect();
                pass.record_keys(name, &batch, key_hashes, &refusals);
                match dedup.duplicates {
                    Some(stream) => pass.divert(stream, &mut batch, &refusals),
                    None => pass.refuse(name, &mut batch, refusals),
                }
                pass.note_consumed(name, &batch, key_memos);
                Taken::Checked(Box::new(Checked { batch: batch.clone(), input, claims, duplicates }))
            }
            Logic::Folding(_) => {
                pass.refuse(name, &mut batch, refusals);
                pass.accept(name, &batch);
                return Ok(Taken::Received(self.tally_received(&batch, placed)));
            }
            Logic::Running(running) => {
                pass.refuse(name, &mut batch, refusals);
                let nothing = vec![Keys::NULL; running.added.len()];
                let mut memos = Keys::default();
                let mut added = vec![&nothing[..]; batch.live.len()];
                let replied = replies.iter().flat_map(|reply| reply.rows.iter().copied().zip(reply.added.iter()));
                replied.chain(skipped.memos()).for_each(|(row, values)| added[row] = values);
                added.into_iter().for_each(|values| memos.push(values));
                batch.columns.extend(decode(&memos, &running.added)?);
                pass.note_consumed(name, &batch, Some(Memos::Given(memos)));
                Taken::Nothing
            }
        };
        skipped.restore(&mut batch);
        pass.put(self.output, batch);
        Ok(taken)
    }
}

impl Router {
    /// Notes the rows' times and opens their buckets. Returns each group that has rows, and those rows.
    pub(super) fn admit(&mut self, pass: &Pass, routed: &mut Routed) -> Vec<(usize, GroupInput)> {
        let step = self.step.clone();
        let Routed { batch, input, placed, partition, .. } = routed;
        let progress = &mut self.timeline.progress;
        if input.has_event_times {
            progress.newest = progress.newest.max(placed.newest);
        }
        if let Some(sender) = pass.sender().filter(|_| step.plan.timing.has_watermarks()) {
            self.watermarks.advance(sender, placed.newest);
        }
        let mut input = input.clone();
        let mut serials = Vec::new();
        if matches!(&step.plan.logic, Logic::Folding(folding) if folding.is_sorted()) {
            serials = vec![0; batch.live.len()];
            for row in batch.live.set_indices() {
                serials[row] = progress.serial as i64;
                progress.serial += 1;
            }
            input.arguments.push(Arc::new(Int64Array::from(serials.clone())));
        }
        let partition = partition.take().unwrap_or_else(|| {
            let place = |row: usize| (placed.pane_of[row] as usize, serials[row] as usize / SPREAD_RECORDS % SHARDS);
            Partition::of(&step.grouping, placed.namespaces(), &batch.live, place)
        });
        self.assign(input, placed, partition)
    }
}

/// Refuses the rows whose whole key is NULL, because nothing says that they belong together.
fn without_key(key: &[Expression], columns: &[ArrayRef], batch: &Batch) -> Vec<Refusal> {
    let rows = columns.iter().try_fold(batch.live.clone(), |rows, column| Some(&rows & &!column.nulls()?.inner()));
    let refusal = |row| {
        let names = Vec::from_iter(key.iter().map(Expression::text)).join(", ");
        Refusal { row, reason: Reason::Malformed, detail: format!("the key ({names}) is empty") }
    };
    rows.iter().flat_map(|rows| rows.set_indices()).map(refusal).collect()
}
