//! Knows a stateful step's buckets and its time. `routing.rs` gives each input row its time and its cell, and `time.rs`
//! advances the step's time.

mod context_pass;
mod holding;
mod placing;
mod release;
mod repeat;
mod routing;
mod time;

use std::iter::Peekable;
use std::sync::Arc;

use millrace_checkpoint::{Change, StateStore, StoreError};

use super::clock::Clock;
use super::close_gate::CloseGate;
use super::closing::Windows;
use super::holdings::Holdings;
use super::range_set::RangeSet;
use super::timeline::{Limit, Timeline};
use super::watermarks::Watermarks;
use super::{ClosePlan, StatefulStep};
use release::{Reclaimed, Releases};

pub use context_pass::{ContextPass, MAX_OPEN_PASSES, Outlooks};
pub use time::{ClockTick, CloseTrigger};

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
    releases: Releases,
    reclaimed: Reclaimed,
}

/// All that a pass must know of a router to route its rows.
struct Outlook {
    /// The wall clock, in microseconds.
    now: i64,
    elapsed: i64,
    marks: i64,
    closed_until: i64,
    floor: i64,
    forgotten: RangeSet,
    reclaimed: RangeSet,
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
            releases: Releases::default(),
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

    fn outlook(&self, now: i64) -> Outlook {
        let progress = &self.timeline.progress;
        Outlook {
            now,
            elapsed: self.clock.steady,
            marks: progress.newest.max(0),
            closed_until: progress.closed_until.min(self.gate.as_ref().map_or(i64::MAX, CloseGate::reached)),
            floor: self.gate.as_ref().map_or(i64::MIN, CloseGate::floor),
            forgotten: self.timeline.forgotten().clone(),
            reclaimed: self.reclaimed.times.clone(),
        }
    }

    /// Makes windows wait for these senders of a source, even if none of their records has come yet.
    pub fn expect(&mut self, source: &str, senders: &[String]) {
        let upstream = self.step.upstreams.iter().find(|upstream| ***upstream == *source);
        if let Some(source) = upstream.filter(|_| self.step.plan.timing.has_watermarks()) {
            senders.iter().for_each(|sender| self.watermarks.expect((source.clone(), sender.as_str().into())));
        }
    }

    /// How many records wait for the rest of their stitch.
    pub fn held(&self) -> u64 {
        self.timeline.progress.held
    }
}
