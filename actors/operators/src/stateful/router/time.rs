//! Keeps a step's time, and decides what closes with each unit.

use std::collections::BTreeMap;
use std::iter::Peekable;

use millrace_checkpoint::Change;

use super::Router;
use crate::stateful::clock::TOLERANCE_MICROS;
use crate::stateful::close_gate::{ALL_READ, CloseGate};
use crate::stateful::closing::Windows;
use crate::stateful::timeline::Limit;
use crate::stateful::timing::{LONG_AGO, Retention, TimeDomain};
use crate::stateful::{ClosePlan, GroupOutput};

/// The most windows that are emitted at a time. Each takes memory until its rows have been read.
const MAX_WINDOWS: usize = if cfg!(test) { 3 } else { 1024 };

/// Why and when a step is asked to emit what is due.
#[derive(Clone, Copy, Default)]
pub struct CloseTrigger {
    /// The wall clock, in microseconds.
    pub now: i64,
    /// Whether a file has ended.
    pub is_input: bool,
    /// Whether to emit everything that the step holds.
    pub is_flush: bool,
    /// Whether it is certain that no input waits.
    pub is_caught_up: bool,
    /// Whether more of the unit's records may follow.
    pub is_within_unit: bool,
}

/// Tells a step, between two units, how time has passed.
#[derive(Clone, Copy)]
pub struct ClockTick {
    /// The wall clock, in microseconds.
    pub now: i64,
    /// The microseconds that have really passed since the last tick, whatever happened to the wall clock.
    pub elapsed: i64,
    /// Whether the app could take input during that time. If not, the time does not count as silence of a sender.
    pub is_listening: bool,
    /// All files of the step's sources that were waiting before this wall-clock time have been read. [`ALL_READ`] if no
    /// file waits.
    pub read_until: i64,
}

impl Router {
    pub fn observe(&mut self, ClockTick { now, elapsed, is_listening, read_until }: ClockTick) {
        let was_doubted = self.clock.is_doubted();
        if self.clock.go_on(now, elapsed) {
            self.has_jumped = true;
            self.rewind(now, was_doubted);
        }
        self.watermarks.add_elapsed(elapsed, is_listening);
        self.gate.iter_mut().for_each(|gate| gate.note_read(read_until, now));
        self.queue(CloseTrigger { now, ..CloseTrigger::default() });
    }

    /// Moves the step's time back to `now`, if it advanced while the wall clock was ahead.
    pub(super) fn rewind(&mut self, now: i64, was_doubted: bool) {
        let timing = &self.step.plan.timing;
        self.watermarks.rewind(now);
        let is_ahead = |time: i64| time > now + TOLERANCE_MICROS;
        let is_by_event = matches!(timing.domain, TimeDomain::Event(_));
        if is_by_event && is_ahead(self.timeline.progress.newest) {
            self.timeline.progress.newest = now;
        }
        // Unless the clock had jumped ahead before, it is more likely that the clock is wrong now than that the event
        // times were.
        if (timing.is_by_arrival() || is_by_event && was_doubted) && is_ahead(self.timeline.progress.closed_until) {
            self.timeline.reopen(&timing.retention, now - timing.lateness);
            self.gate.iter_mut().for_each(|gate| gate.retreat(now - timing.lateness));
        }
    }

    /// The step's time minus its lateness, and whether all input has been idle long enough to close everything.
    fn reached(&self, CloseTrigger { now, is_caught_up, .. }: CloseTrigger) -> (i64, bool) {
        let timing = &self.step.plan.timing;
        let newest = self.timeline.progress.newest;
        let lowest = self.watermarks.lowest(&self.clock, is_caught_up);
        let is_idle = timing.idle.is_some() && lowest.is_none();
        // A key cannot count as idle before the step has taken input for that long.
        let has_listened =
            is_caught_up && !self.clock.is_doubted() || self.watermarks.listening_for() >= timing.lateness;
        let time = match timing.domain {
            TimeDomain::Event(_) => lowest.unwrap_or(newest).min(newest),
            TimeDomain::Clock if timing.is_by_last_record() && !has_listened => return (LONG_AGO, false),
            TimeDomain::Clock if timing.is_by_elapsed_time() => self.clock.steady,
            TimeDomain::Clock => now,
            TimeDomain::Marks(_) => newest,
        };
        let earlier = self.gate.as_ref().filter(|_| !timing.is_by_last_record()).map_or(i64::MIN, CloseGate::reached);
        ((time - timing.lateness).max(earlier), is_idle)
    }

    fn queue(&mut self, trigger: CloseTrigger) {
        let Some((reached, is_idle)) = self.gate.is_some().then(|| self.reached(trigger)) else { return };
        self.gate.iter_mut().for_each(|gate| gate.advance(reached, is_idle, trigger.now));
    }

    pub(super) fn limit(&self, trigger: CloseTrigger) -> Limit {
        self.repeated_limit(self.own_limit(trigger), trigger)
    }

    fn own_limit(&self, trigger: CloseTrigger) -> Limit {
        let CloseTrigger { now, is_flush, .. } = trigger;
        let timing = &self.step.plan.timing;
        let (reached, is_idle) = self.reached(trigger);
        if let Some(gate) = &self.gate {
            let is_flush = is_flush || is_idle && gate.allows_all();
            return Limit { until: gate.allows_until(reached), is_flush, late_until: gate.read_until(), now };
        }
        // A session that began while the clock was ahead would stay open until the clock is there again.
        let is_ahead = matches!(timing.retention, Retention::Keys { gap }
            if timing.is_by_arrival() && self.timeline.last_due() > Some(now + gap + TOLERANCE_MICROS));
        Limit { until: reached, is_flush: is_flush || is_idle || is_ahead, late_until: ALL_READ, now }
    }

    /// Whether the step has anything to do, even without input.
    pub fn is_due(&self, trigger: CloseTrigger) -> bool {
        let timing = &self.step.plan.timing;
        // Timers count from the clock's last jump, so the jump must be committed for the next start.
        let waits_for_clock = (timing.idle.is_some() || self.step.reads_the_clock()) && !self.timeline.is_empty();
        self.has_jumped && waits_for_clock || self.timeline.is_due(timing, self.limit(trigger))
    }

    /// Advances the step's time. Pass the result to `close` of every group, and their results to `finish`. Repeat
    /// all three while the step [has more](Self::has_more).
    pub fn close(&mut self, trigger: CloseTrigger) -> ClosePlan {
        let (mut windows, last) = match self.unemitted.take() {
            Some((windows, last)) => (Some(windows), last),
            None => self.begin_closing(trigger),
        };
        let first = windows.iter_mut().flatten().take(MAX_WINDOWS).collect();
        if windows.as_mut().is_none_or(|windows| windows.peek().is_none()) {
            return ClosePlan { windows: first, ..last };
        }
        self.unemitted = windows.map(|windows| (windows, last));
        ClosePlan { windows: first, ..ClosePlan::default() }
    }

    /// Whether the unit has more windows to emit.
    pub fn has_more(&self) -> bool {
        self.unemitted.is_some()
    }

    fn begin_closing(&mut self, trigger: CloseTrigger) -> (Option<Peekable<Windows>>, ClosePlan) {
        let time = self.step_time(trigger);
        self.changes = self.watermarks.end_unit(trigger.now);
        self.queue(trigger);
        let step = self.step.clone();
        let timing = &step.plan.timing;
        if let (TimeDomain::Marks(_), Retention::Panes(panes)) = (&timing.domain, &timing.retention) {
            let count = self.count_marks(trigger.is_input.into()) + i64::from(trigger.is_input);
            if self.limit(trigger).is_flush && self.timeline.has_pane(panes.grid.pane(count)) {
                // What comes after a flush begins a new window.
                self.timeline.progress.newest = panes.grid.start(panes.grid.pane(count) + 1);
            }
        }
        let limit = self.limit(trigger);
        self.record(time, limit);
        let (windows, closing, changes) = self.timeline.close(timing, limit, &self.clock);
        self.changes.extend(changes);
        self.changes.extend(self.gate.as_mut().and_then(CloseGate::end_unit));
        self.changes.push(self.clock.change());
        self.has_jumped = false;
        (windows.map(Iterator::peekable), closing)
    }

    /// Returns the router's changes to commit. The groups [save](crate::GroupState::save) theirs.
    pub fn finish(&mut self, groups: &[GroupOutput]) -> Vec<Change> {
        if self.has_more() {
            return Vec::new();
        }
        let mut dues = BTreeMap::new();
        for group in groups {
            self.timeline.progress.held = self.held().saturating_add_signed(group.held);
            for (bucket, due) in &group.dues {
                dues.entry(*bucket).and_modify(|earliest| *earliest = *due.min(earliest)).or_insert(*due);
            }
        }
        self.changes.extend(self.timeline.end_unit(&dues));
        std::mem::take(&mut self.changes)
    }
}
