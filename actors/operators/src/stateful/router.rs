//! Gives a stateful step's rows their times and cells, and keeps the step's time.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef, Int64Array};
use arrow_buffer::ScalarBuffer;
use millrace_checkpoint::{Change, StateStore, StoreError};
use millrace_lookup::Keys;

use super::feeds::Feeds;
use super::share::{Target, shard_of};
use super::timeline::Timeline;
use super::timing::{Axis, LONG_AGO, Retention};
use super::{Closing, Ended, Kind, Reply, Share, StatefulStep};
use crate::expr::{Expression, RowErrors};
use crate::grouping::SHARDS;
use crate::pass::Reason;
use crate::takers::Spared;
use crate::{Batch, Pass, Refusal};

/// So many records in a row share a shard, where any will do.
const SPREAD_RECORDS: usize = 256;

pub struct Router {
    step: Arc<StatefulStep>,
    timeline: Timeline,
    feeds: Feeds,
    /// Between `close` and `finish`.
    changes: Vec<Change>,
}

/// A step's input, while its groups work on it.
pub struct Routed {
    batch: Batch,
    /// The rows of a replay that the step has seen before.
    spared: Spared,
    /// Each group that has rows, and those rows.
    pub shares: Vec<(usize, Share)>,
}

/// The occasion on which a step gives out what is due.
#[derive(Clone, Copy, Default)]
pub struct Ending {
    /// The clock, in microseconds.
    pub now: i64,
    /// Whether a file has ended.
    pub is_input: bool,
    /// Whether to give out all that the step holds.
    pub is_flush: bool,
    /// Whether it is certain that no input waits.
    pub is_caught_up: bool,
}

/// A bucket that this batch has rows for.
struct Met<'a> {
    scope: &'a str,
    pane: i64,
    span: Range<i64>,
    first: i64,
    last: i64,
}

/// The rows that have a usable time, each with its position among the targets.
struct Placed {
    rows: Vec<(usize, usize)>,
    targets: Vec<Arc<Target>>,
    refusals: Vec<Refusal>,
    /// Times ahead of the clock do not count.
    newest: i64,
}

impl Router {
    /// Also deletes what an earlier run wrote for buckets that it never committed. Its windows wait for the
    /// `expected` senders, each with its source, before they have been heard.
    pub fn open(
        step: Arc<StatefulStep>,
        expected: &[(Arc<str>, Arc<str>)],
        store: &dyn StateStore,
        now: i64,
    ) -> Result<Self, StoreError> {
        let timeline = Timeline::read(&step.name, store)?;
        store.write_ahead(&step.name, &timeline.leftovers())?;
        let sources = if step.plan.timing.has_feeds() { &step.feeds[..] } else { &[] };
        let feeds = Feeds::read(&step.name, (sources, step.plan.timing.idle), expected, store, now)?;
        Ok(Self { step, timeline, feeds, changes: Vec::new() })
    }

    /// Counts further marks, and returns how many there were before.
    fn count_marks(&mut self, further: usize) -> i64 {
        let before = self.timeline.progress.newest.max(0);
        self.timeline.progress.newest = before + further as i64;
        before
    }

    /// `None` where the pass has no rows for this step. `now` is the clock, in microseconds.
    pub fn route(&mut self, pass: &mut Pass, now: i64) -> Option<Routed> {
        let step = self.step.clone();
        let (plan, mut marks, mut earlier_marks) = (&step.plan, Vec::new(), 0);
        if let Axis::Marks(punctuators) = &plan.timing.axis {
            marks = pass.marks(punctuators);
            earlier_marks = self.count_marks(marks.len());
        }
        let mut batch = pass.get(step.input)?;
        let (spared, mut errors) = (pass.spare(&step.name, &mut batch), RowErrors::new());
        let mut evaluate = |value: &Expression| value.evaluate(&batch.columns, &batch.live, &mut errors);
        let key = Vec::from_iter(plan.key.iter().map(&mut evaluate));
        let event_times = if let Axis::Event(time) = &plan.timing.axis { Some(evaluate(time)) } else { None };
        let mut arguments = Vec::from_iter(plan.arguments.iter().map(&mut evaluate));
        pass.refuse(&step.name, &mut batch, Refusal::of_errors(errors));

        let (length, closed_until) = (batch.live.len(), self.timeline.progress.closed_until);
        let times = match (&plan.timing.axis, &event_times) {
            (Axis::Event(time), Some(times)) => {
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
            (Axis::Marks(_), _) => {
                let count = |row| earlier_marks + marks.partition_point(|mark| *mark <= batch.origin(row)) as i64;
                (0..length).map(count).collect()
            }
            // A clock that is set back makes nothing late.
            _ => vec![now.max(closed_until); length].into(),
        };
        let Placed { rows, targets, refusals, newest } = self.place(&batch, &times, now);
        pass.refuse(&step.name, &mut batch, refusals);
        if event_times.is_some() {
            self.timeline.progress.newest = self.timeline.progress.newest.max(newest);
        }
        if let Some(sender) = pass.sender().filter(|_| plan.timing.has_feeds()) {
            self.feeds.hear(sender, newest);
        }

        let first_serial = self.timeline.progress.serial as usize;
        if matches!(&plan.kind, Kind::Folding(folding) if folding.is_sorted()) {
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
                self.timeline.note_shards((target.pane, target.bucket.scope.clone()), shards);
            }
        }
        let (has_event_times, (by_cell, runs)) = (event_times.is_some(), Default::default());
        let empty = Share { key, arguments, times, has_event_times, closed_until, rows: Vec::new(), by_cell, runs };
        let shares = empty.deal(&step.grouping, &targets, &cells, rows.iter().map(|(row, _)| *row));
        Some(Routed { batch, spared, shares })
    }

    fn place(&mut self, batch: &Batch, times: &ScalarBuffer<i64>, now: i64) -> Placed {
        let retention = &self.step.plan.timing.retention;
        let scopes = self.step.scope.map(|position| batch.columns[position].as_string_view());
        let (mut rows, mut refusals, mut newest) = (Vec::with_capacity(batch.live.len()), Vec::new(), LONG_AGO);
        let (mut met, mut positions) = (Vec::<Met>::new(), HashMap::<(i64, &str), usize>::new());
        // Records near a boundary alternate between two buckets.
        let mut recent = [0, 0];
        for row in batch.live.set_indices() {
            let (time, scope) = (times[row], scopes.map_or("", |scopes| scopes.value(row)));
            if self.timeline.is_too_old(scope, time) {
                refusals.push(Refusal { row, reason: Reason::TooOld, detail: retention.why_too_old().to_owned() });
                continue;
            }
            let holds = |at: &usize| {
                met.get(*at)
                    .is_some_and(|known| known.span.contains(&time) && (scopes.is_none() || known.scope == scope))
            };
            let position = recent.into_iter().find(holds).unwrap_or_else(|| {
                let (pane, span) = retention.around(time);
                let position = *positions.entry((pane, scope)).or_insert_with(|| {
                    met.push(Met { scope, pane, span, first: time, last: time });
                    met.len() - 1
                });
                recent = [position, recent[0]];
                position
            });
            let bucket = &mut met[position];
            (bucket.first, bucket.last) = (bucket.first.min(time), bucket.last.max(time));
            newest = if time <= now { newest.max(time) } else { newest };
            rows.push((row, position));
        }
        let gap = if let Retention::Keys { gap } = retention { *gap } else { 0 };
        let target = |Met { scope, pane, first, last, .. }| {
            let (bucket, late) = self.timeline.touch(retention, (pane, scope.into()), first + gap, last + gap);
            Arc::new(Target { pane, bucket, late })
        };
        Placed { rows, targets: met.into_iter().map(target).collect(), refusals, newest }
    }

    /// Completes the step, given what its groups have answered.
    pub fn settle(&self, pass: &mut Pass, routed: Routed, mut replies: Vec<Reply>) -> Result<(), StoreError> {
        let (Routed { mut batch, spared, .. }, StatefulStep { name, output, plan, .. }) = (routed, &*self.step);
        let mut refusals = Vec::from_iter(replies.iter_mut().flat_map(|reply| reply.refusals.drain(..)));
        refusals.sort_by_key(|refusal| refusal.row);
        match &plan.kind {
            Kind::Dedup(dedup) => {
                match dedup.duplicates {
                    Some(stream) => pass.divert(stream, &mut batch, &refusals),
                    None => pass.refuse(name, &mut batch, refusals),
                }
                pass.note_taken(name, &batch, None);
            }
            Kind::Folding(_) => {
                pass.refuse(name, &mut batch, refusals);
                pass.accept(name, &batch);
                return Ok(());
            }
            Kind::Running(running) => {
                pass.refuse(name, &mut batch, refusals);
                let (nothing, mut memos) = (vec![Keys::NULL; running.added.len()], Keys::default());
                let mut added = vec![&nothing[..]; batch.live.len()];
                let replied = replies.iter().flat_map(|reply| reply.rows.iter().copied().zip(reply.added.iter()));
                replied.chain(spared.memos()).for_each(|(row, values)| added[row] = values);
                added.into_iter().for_each(|values| memos.push(values));
                batch.columns.extend(super::decode(&memos, &running.added)?);
                pass.note_taken(name, &batch, Some(memos));
            }
        }
        spared.restore(&mut batch);
        pass.put(*output, batch);
        Ok(())
    }

    /// The step's time, and whether to give out all that it holds.
    fn time(&self, Ending { now, is_flush, is_caught_up, .. }: Ending) -> (i64, bool) {
        let (timing, newest) = (&self.step.plan.timing, self.timeline.progress.newest);
        let slowest = self.feeds.slowest(now, is_caught_up);
        let time = match timing.axis {
            Axis::Event(_) => slowest.unwrap_or(newest).min(newest),
            // No key is known to be idle before the step has listened for so long.
            Axis::Clock
                if timing.is_by_last_record() && !is_caught_up && self.feeds.listening_for(now) < timing.lateness =>
            {
                return (LONG_AGO, is_flush);
            }
            Axis::Clock => now,
            Axis::Marks(_) => newest,
        };
        (time - timing.lateness, is_flush || timing.idle.is_some() && slowest.is_none())
    }

    /// Whether the step has anything to do, even without input.
    pub fn is_due(&self, ending: Ending) -> bool {
        let (until, is_flush) = self.time(ending);
        self.timeline.is_due(&self.step.plan.timing.retention, until, is_flush)
    }

    /// Tells that no input has been taken until now, so that no sender has been idle.
    pub fn listen_from(&mut self, now: i64) {
        self.feeds.listen_from(now);
    }

    /// How many records wait for the rest of their stitch.
    pub fn held(&self) -> u64 {
        self.timeline.progress.held
    }

    /// Moves the step's time on. Every group must then end the unit with this, and `finish` must have their answers.
    pub fn close(&mut self, ending: Ending) -> Closing {
        self.changes = self.feeds.end_unit(ending.now);
        let step = self.step.clone();
        let (timing, (_, is_flush)) = (&step.plan.timing, self.time(ending));
        if let (Axis::Marks(_), Retention::Panes(panes)) = (&timing.axis, &timing.retention) {
            let count = self.count_marks(ending.is_input.into()) + i64::from(ending.is_input);
            if is_flush && self.timeline.has_pane(panes.grid.pane(count)) {
                // What comes after a flush begins a new window.
                self.timeline.progress.newest = panes.grid.start(panes.grid.pane(count) + 1);
            }
        }
        let (closing, changes) = self.timeline.close(timing, self.time(ending).0, is_flush, ending.now);
        self.changes.extend(changes);
        closing
    }

    /// All that the unit must commit for this step.
    pub fn finish(&mut self, groups: &mut [Ended]) -> Vec<Change> {
        let mut dues = BTreeMap::new();
        for group in groups {
            self.changes.append(&mut group.changes);
            self.timeline.progress.held = self.held().saturating_add_signed(group.held);
            for (bucket, due) in &group.dues {
                dues.entry(*bucket).and_modify(|earliest| *earliest = *due.min(earliest)).or_insert(*due);
            }
        }
        self.changes.extend(self.timeline.end_unit(&dues));
        std::mem::take(&mut self.changes)
    }
}
