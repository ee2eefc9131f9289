//! Records how the clock bore on a step in one unit, so that a rerun closes the same windows in the same unit.

use bincode::{Decode, Encode};
use millrace_checkpoint::{StoreError, codec};

use super::{ClockTick, CloseTrigger, Router};
use crate::stateful::clock::Clock;
use crate::stateful::close_gate::{CloseGate, GatePosition};
use crate::stateful::timeline::Limit;
use crate::stateful::timing::{LONG_AGO, TimeDomain};

#[derive(Clone, Copy, Encode, Decode)]
pub(super) struct StepTime {
    /// The times below have this much taken off already.
    lateness: i64,
    clock: Clock,
    listened: i64,
    /// `closed_until` and `gate` are as they were when the unit began.
    closed_until: i64,
    gate: Option<GatePosition>,
    limit: Limit,
}

impl StepTime {
    /// The same moment for a step whose lateness, or timeout, has been edited.
    fn with_lateness(mut self, lateness: i64) -> Self {
        let earlier = lateness.saturating_sub(self.lateness);
        let shift = |time: i64| if time <= LONG_AGO { time } else { time.saturating_sub(earlier).max(LONG_AGO) };
        self.closed_until = shift(self.closed_until);
        self.limit.until = shift(self.limit.until);
        self.gate = self.gate.map(|gate| gate.shifted(shift));
        Self { lateness, ..self }
    }
}

impl Router {
    /// Call it before the close changes anything.
    pub(super) fn step_time(&self, trigger: CloseTrigger) -> StepTime {
        StepTime {
            lateness: self.step.plan.timing.lateness,
            clock: self.clock,
            listened: self.watermarks.listened(),
            closed_until: self.timeline.progress.closed_until,
            gate: self.gate.as_ref().map(CloseGate::position),
            limit: self.limit(trigger),
        }
    }

    pub(super) fn record(&mut self, time: StepTime, limit: Limit) {
        self.recorded = Some(StepTime { limit, ..time });
    }

    /// What [`Self::repeat`] needs to do the unit that has just ended again. `None` if the unit closed nothing.
    pub fn take_record(&mut self) -> Option<Vec<u8>> {
        self.recorded.take().map(|time| codec::encode(&time))
    }

    /// Begins a unit of a rerun, in place of [`Self::observe`]. `now` is the time of the original unit. Without a
    /// record, the step goes by its data alone, and nothing closes that would wait for files.
    pub fn repeat(&mut self, record: Option<&[u8]>, now: i64) -> Result<(), StoreError> {
        self.repeated = None;
        let step = self.step.clone();
        let timing = &step.plan.timing;
        let Some(record) = record else {
            self.clock.start(now);
            self.observe(ClockTick { now, elapsed: 0, is_listening: true, read_until: LONG_AGO });
            return Ok(());
        };
        let time = codec::decode::<StepTime>(record)?.with_lateness(timing.lateness);
        self.clock = time.clock;
        self.watermarks.add_elapsed((time.listened - self.watermarks.listened()).max(0), true);
        self.rewind(now, false);
        let goes_by_marks = matches!(timing.domain, TimeDomain::Marks(_));
        // Only a clock that was set back moves a step's time back, and only to about the present.
        let was_rewound = self.timeline.progress.closed_until > now && time.closed_until <= now;
        if was_rewound && !goes_by_marks && !timing.is_by_last_record() {
            self.timeline.reopen(&timing.retention, time.closed_until);
        }
        if let Some((gate, position)) = self.gate.as_mut().zip(time.gate) {
            gate.move_to(position);
        }
        self.repeated = Some(time.limit);
        Ok(())
    }

    /// The limit of the original unit, in place of the `own` one. Marks are counted again, since no clock moves them.
    pub(super) fn repeated_limit(&self, own: Limit, trigger: CloseTrigger) -> Limit {
        let Some(original) = self.repeated else { return own };
        match self.step.plan.timing.domain {
            TimeDomain::Marks(_) => Limit { is_flush: original.is_flush && !trigger.is_within_unit, ..own },
            TimeDomain::Event(_) | TimeDomain::Clock => original,
        }
    }
}
