//! Assigns each input row of a stateful step its time and its cell, and partitions the rows among the groups. `time.rs`
//! advances the step's time.

mod holding;
mod placing;
mod release;
mod repeat;
mod time;

use std::iter::Peekable;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef, Int64Array};
use arrow_buffer::ScalarBuffer;
use millrace_checkpoint::{Change, StateStore, StoreError};
use millrace_lookup::Keys;

use super::clock::Clock;
use super::close_gate::CloseGate;
use super::closing::Windows;
use super::holdings::Holdings;
use super::input::shard_of;
use super::timeline::{Limit, Timeline};
use super::timing::{Retention, TimeDomain};
use super::watermarks::Watermarks;
use super::{ClosePlan, GroupInput, Logic, Reply, StatefulStep};
use crate::consumers::{Memos, SkippedRows};
use crate::expr::{Expression, RowErrors};
use crate::grouping::SHARDS;
use crate::pass::Reason;
use crate::{Batch, Pass, Refusal};

use holding::Placement;
use placing::Placed;
use release::{Checked, Reclaimed};

pub use time::{ClockTick, CloseTrigger};

/// If any shard will do, this many consecutive records go to the same one.
const SPREAD_RECORDS: usize = 256;

pub struct Router {
    step: Arc<StatefulStep>,
    timeline: Timeline,
    watermarks: Watermarks,
    clock: Clock,
    /// Whether the clock has jumped since the last unit.
    has_jumped: bool,
    /// Set for a step that [waits for files](StatefulStep::waits_for_files).
    gate: Option<CloseGate>,
    /// The windows that the unit has yet to emit, and the plan for after the last of them.
    unemitted: Option<(Peekable<Windows>, ClosePlan)>,
    /// The changes to commit, collected between `close` and `finish`.
    changes: Vec<Change>,
    /// How the clock has borne on the current unit.
    recorded: Option<repeat::StepTime>,
    /// In a rerun, how far the original unit closed.
    repeated: Option<Limit>,
    holdings: Holdings,
    /// These two are for a `dedup`.
    checked: Option<Checked>,
    reclaimed: Reclaimed,
}

/// A step's input, while its groups work on it.
pub struct Routed {
    batch: Batch,
    /// The rows of a replay that the step has seen before.
    skipped: SkippedRows,
    /// What a `dedup` logs.
    key_memos: Option<Memos>,
    key: Vec<ArrayRef>,
    times: ScalarBuffer<i64>,
    placement: Placement,
    /// Each group that has rows, and those rows.
    pub inputs: Vec<(usize, GroupInput)>,
}

impl Router {
    /// Reads the step's stored time and buckets, and deletes buckets that an earlier run wrote but never committed.
    ///
    /// `expected` lists senders, each with its source. Windows wait for those even before they have sent anything.
    pub fn open(
        step: Arc<StatefulStep>,
        expected: &[(Arc<str>, Arc<str>)],
        store: &dyn StateStore,
        now: i64,
    ) -> Result<Self, StoreError> {
        let timeline = Timeline::read(&step.name, store)?;
        store.write_ahead(&step.name, &timeline.leftovers())?;
        let sources = if step.plan.timing.has_watermarks() { &step.upstreams[..] } else { &[] };
        let watermarks = Watermarks::read(&step.name, sources, step.plan.timing.idle, expected, store, now)?;
        let closed_until = timeline.progress.closed_until;
        let gate = step.waits_for_files().then(|| CloseGate::read(&step.name, store, closed_until)).transpose()?;
        let mut clock = Clock::read(&step.name, store, timeline.changed_at().unwrap_or(now))?;
        let was_doubted = clock.is_doubted();
        let has_jumped = clock.start(now);
        if step.plan.timing.is_by_elapsed_time() {
            clock.steady = clock.steady.max(closed_until);
        }
        let holdings = Holdings::read(&step, &timeline, store)?;
        let reclaimed = Reclaimed::read(&step.name, store)?;
        let mut router = Self {
            holdings,
            checked: None,
            reclaimed,
            step,
            timeline,
            watermarks,
            clock,
            has_jumped,
            gate,
            unemitted: None,
            changes: Vec::new(),
            recorded: None,
            repeated: None,
        };
        router.rewind(now, was_doubted);
        Ok(router)
    }

    /// Adds to the count of marks, and returns the previous count.
    fn count_marks(&mut self, further: usize) -> i64 {
        let before = self.timeline.progress.newest.max(0);
        self.timeline.progress.newest = before + further as i64;
        before
    }

    /// `None` if the pass has no rows for this step. `now` is the wall clock, in microseconds.
    pub fn route(&mut self, pass: &mut Pass, now: i64) -> Option<Routed> {
        let step = self.step.clone();
        let plan = &step.plan;
        let mut marks = Vec::new();
        let mut earlier_marks = 0;
        if let TimeDomain::Marks(punctuators) = &plan.timing.domain {
            marks = pass.marks(punctuators);
            earlier_marks = self.count_marks(marks.len());
        }
        let mut batch = pass.get(step.input)?;
        let mut errors = RowErrors::new();
        let key = Vec::from_iter(plan.key.iter().map(|part| part.evaluate(&batch.columns, &batch.live, &mut errors)));
        let (mut skipped, key_memos) = match plan.logic {
            Logic::Dedup(_) => {
                let (skipped, memos) = pass.consumers().skipped_by_key(&step.name, &batch, &key);
                (skipped, Some(memos))
            }
            _ => (pass.consumers().skipped(&step.name, &batch), None),
        };
        pass.skip(&skipped, &mut batch);
        errors.retain(|row, _| batch.live.value(*row));
        let mut evaluate = |value: &Expression| value.evaluate(&batch.columns, &batch.live, &mut errors);
        let event_times = if let TimeDomain::Event(time) = &plan.timing.domain { Some(evaluate(time)) } else { None };
        let mut arguments = Vec::from_iter(plan.arguments.iter().map(&mut evaluate));
        pass.refuse(&step.name, &mut batch, Refusal::of_errors(errors));
        if step.is_stitch() {
            let refusals = without_key(&plan.key, &key, &batch);
            pass.refuse(&step.name, &mut batch, refusals);
        }

        let length = batch.live.len();
        let closed_until =
            self.timeline.progress.closed_until.min(self.gate.as_ref().map_or(i64::MAX, CloseGate::reached));
        let floor = self.gate.as_ref().map_or(i64::MIN, CloseGate::floor);
        let times = match (&plan.timing.domain, &event_times) {
            (TimeDomain::Event(time), Some(times)) => {
                let empty =
                    |row| Refusal { row, reason: Reason::Malformed, detail: format!("{} is empty", time.text()) };
                let missing = times.nulls().map(|nulls| &!nulls.inner() & &batch.live);
                pass.refuse(
                    &step.name,
                    &mut batch,
                    missing.iter().flat_map(|rows| rows.set_indices()).map(empty).collect(),
                );
                times.as_primitive::<TimestampMicrosecondType>().values().clone()
            }
            (TimeDomain::Marks(_), _) => {
                let count = |row| earlier_marks + marks.partition_point(|mark| *mark <= batch.origin(row)) as i64;
                (0..length).map(count).collect()
            }
            (TimeDomain::Event(_), None) => unreachable!("event times have been evaluated"),
            (TimeDomain::Clock, _) if plan.timing.is_by_elapsed_time() => vec![self.clock.steady; length].into(),
            // A small correction of the clock must not make a record late.
            (TimeDomain::Clock, _) => vec![now.max(closed_until); length].into(),
        };
        pass.drop_withdrawn(&mut batch);
        if step.is_dedup() {
            let forgotten = self.first_of_forgotten_keys(pass, &batch, &key, &times);
            pass.skip(&forgotten, &mut batch);
            skipped.append(forgotten);
        }
        let Placed { rows, targets, counts, refusals, newest } = self.place(&batch, &times, floor, now);
        pass.refuse(&step.name, &mut batch, refusals);
        if event_times.is_some() {
            self.timeline.progress.newest = self.timeline.progress.newest.max(newest);
        }
        if let Some(sender) = pass.sender().filter(|_| plan.timing.has_watermarks()) {
            self.watermarks.advance(sender, newest);
        }

        let first_serial = self.timeline.progress.serial as usize;
        if matches!(&plan.logic, Logic::Folding(folding) if folding.is_sorted()) {
            let mut serials = vec![0; length];
            (first_serial as i64..).zip(&rows).for_each(|(serial, (row, _))| serials[*row] = serial);
            arguments.push(Arc::new(Int64Array::from(serials)));
            self.timeline.progress.serial += rows.len() as u64;
        }
        let cells: Vec<usize> = if plan.is_spread() {
            let cell = |(serial, (_, target)): (usize, &(_, usize))| target * SHARDS + serial / SPREAD_RECORDS % SHARDS;
            (first_serial..).zip(&rows).map(cell).collect()
        } else {
            let columns: Vec<ArrayRef> = step.shard_by.iter().map(|entry| key[*entry].clone()).collect();
            let keys = Keys::encode(&columns, rows.iter().map(|(row, _)| *row));
            rows.iter().zip(keys.iter()).map(|((_, target), key)| target * SHARDS + shard_of(key)).collect()
        };
        if matches!(plan.timing.retention, Retention::Panes(_)) {
            let mut shards = vec![0; targets.len()];
            cells.iter().for_each(|cell| shards[cell / SHARDS] |= 1 << (cell % SHARDS));
            for (target, shards) in targets.iter().zip(shards) {
                self.timeline.note_shards((target.pane, target.bucket.namespace.clone()), shards);
            }
        }
        let has_event_times = event_times.is_some();

        let origins = batch.origins.clone();
        let empty = GroupInput {
            key: key.clone(),
            is_traced: pass.is_traced(),
            arguments,
            times: times.clone(),
            has_event_times,
            closed_until,
            floor,
            origins,
            rows: Vec::new(),
            by_cell: Vec::new(),
            runs: Vec::new(),
            is_release: false,
        };
        let inputs = empty.partition(&step.grouping, &targets, &cells, rows.iter().map(|(row, _)| *row));
        Some(Routed { batch, skipped, key_memos, key, times, placement: Placement { rows, targets, counts }, inputs })
    }

    /// Completes the step for this batch, given the replies of its groups.
    pub fn complete(&mut self, pass: &mut Pass, routed: Routed, mut replies: Vec<Reply>) -> Result<(), StoreError> {
        let Routed { mut batch, skipped, key_memos, key, times, placement, .. } = routed;
        let step = self.step.clone();
        let StatefulStep { name, output, plan, .. } = &*step;
        let mut refusals = Vec::from_iter(replies.iter_mut().flat_map(|reply| reply.refusals.drain(..)));
        refusals.sort_by_key(|refusal| refusal.row);
        match &plan.logic {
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
                self.checked = Some(Checked { batch: batch.clone(), key, times, claims, duplicates });
            }
            Logic::Folding(_) => {
                pass.refuse(name, &mut batch, refusals);
                pass.accept(name, &batch);
                self.count_received(&batch, placement);
                return Ok(());
            }
            Logic::Running(running) => {
                pass.refuse(name, &mut batch, refusals);
                let nothing = vec![Keys::NULL; running.added.len()];
                let mut memos = Keys::default();
                let mut added = vec![&nothing[..]; batch.live.len()];
                let replied = replies.iter().flat_map(|reply| reply.rows.iter().copied().zip(reply.added.iter()));
                replied.chain(skipped.memos()).for_each(|(row, values)| added[row] = values);
                added.into_iter().for_each(|values| memos.push(values));
                batch.columns.extend(super::decode(&memos, &running.added)?);
                pass.note_consumed(name, &batch, Some(Memos::Given(memos)));
            }
        }
        skipped.restore(&mut batch);
        pass.put(*output, batch);
        Ok(())
    }

    /// How many records wait for the rest of their stitch.
    pub fn held(&self) -> u64 {
        self.timeline.progress.held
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
