//! Does a unit of the ledger again, with its own number and its own time.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use millrace_connectors::clock;
use millrace_connectors::fault::Fault;
use millrace_connectors::publishing::staging;
use millrace_operators::{CloseTrigger, Pass};

use super::Sequencer;
use super::unit_run::{UnitCause, UnitRun};
use crate::engine::rejects::slot_of;
use crate::engine::script::{PastAction, Repeat, Script};
use crate::engine::unit::{ReadCounts, UnitInfo};

impl Repeat {
    /// The records of the pass whose rows and rejects are written. `None` stands for all.
    pub(super) fn written_records(&self, pass: &Pass) -> Option<BooleanBuffer> {
        if !self.past.is_written {
            return Some(BooleanBuffer::new_unset(pass.records()));
        }
        let Script { call_times, calls, writes_only_selected, .. } = &*self.script;
        // Corrections write all rows, but must find out whether any call is of the selected dates.
        let calls = calls.as_ref().filter(|_| *writes_only_selected || !call_times.have_found_any())?;
        Some(call_times.records_within(pass, calls)).filter(|_| *writes_only_selected)
    }
}

impl Sequencer {
    /// The wall clock. In a rerun, it is the time of the original unit.
    pub(super) fn now(&self) -> i64 {
        self.repeat.as_ref().map_or_else(clock::now, |repeat| repeat.past.entry.committed_at)
    }

    /// Gives the next unit the number and the time of this one.
    pub(super) async fn begin_repeat(&mut self, repeat: Arc<Repeat>) -> Result<(), Fault> {
        let shared = self.shared.clone();
        let entry = &repeat.past.entry;
        if entry.unit > self.pending.next_unit {
            // A restore has left these numbers out.
            let next_unit = self.all_committed().await?;
            shared.store.skip_units(entry.unit - next_unit)?;
            staging::move_mark(&shared.app.workplace, Some(next_unit - 1), entry.unit - 1)?;
            self.pending.next_unit = entry.unit;
        }
        if !matches!(repeat.past.action, PastAction::Nothing) {
            for (step, router) in shared.app.graph.stateful_steps().iter().zip(&mut self.pending.routers) {
                let slot = slot_of(&shared, step.name());
                let record = entry.step_times.iter().find(|(its, _)| Some(*its) == slot);
                router.repeat(record.map(|(_, record)| &record[..]), entry.committed_at)?;
            }
        }
        self.repeat = Some(repeat);
        Ok(())
    }

    /// Repeats a unit that has no file to read.
    pub(super) async fn repeat_unit(&mut self, repeat: Arc<Repeat>) -> Result<(), Fault> {
        if *self.wind_down.borrow() {
            return Ok(());
        }
        self.begin_repeat(repeat.clone()).await?;
        self.supervisor.working(None);
        let Repeat { past, lookups, .. } = &*repeat;
        if let (PastAction::Rejects, Some(origin), Some(handling)) =
            (&past.action, &past.entry.replay, &*past.entry.handling)
        {
            return self.repeat_handling(origin, handling, lookups.clone()).await;
        }
        let steps = self.shared.app.graph.stateful_steps();
        let flushes_steps = |flush: &[String]| steps.iter().any(|step| flush.iter().any(|name| name == step.name()));
        let flushes_steps = matches!(&past.action, PastAction::Flush(flush) if flushes_steps(flush));
        let info = UnitInfo::of_flush(self.number());
        let mut run = UnitRun::new(self, info, lookups.clone())?;
        match &past.action {
            PastAction::Close => {
                let trigger = CloseTrigger { is_input: past.entry.input.is_some(), ..CloseTrigger::default() };
                run.close_windows(trigger, &[]).await?;
            }
            PastAction::Flush(flush) if flushes_steps => run.close_windows(CloseTrigger::default(), flush).await?,
            PastAction::Flush(sinks) => run.flush_sinks(sinks),
            PastAction::Read(_) | PastAction::Rejects | PastAction::Nothing => {}
        }
        Ok(run.commit(UnitCause::Flush, ReadCounts::default()).await?)
    }
}
