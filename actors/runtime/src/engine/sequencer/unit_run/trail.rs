//! Hands a unit's passes to the trail.

use std::sync::Arc;

use millrace_checkpoint::LedgerEntry;
use millrace_operators::{PassHistory, RecordNumbers};
use tokio::sync::oneshot;

use super::UnitRun;
use super::flight::PassResult;
use crate::engine::budget::Permit;

use crate::engine::rejects::Origin;
use crate::engine::sink::Sealed;
use crate::engine::trail::{Append, SealTrail};
use crate::trail::{FinishedPass, UnitEnd};

impl UnitRun<'_> {
    /// The unit that has read the records of a pass, or has emitted its rows.
    pub(super) fn reading_unit(&self, origin: &Origin) -> u64 {
        let replay = self.exchange_writer.provenance.replay.as_ref().filter(|_| matches!(origin, Origin::Replayed(_)));
        replay.map_or(self.info.unit, |replay| replay.of_unit)
    }

    pub(super) fn send_to_trail(&self, result: &mut PassResult, permit: &Arc<Permit>) {
        let shared = &self.sequencer.shared;
        let Some((trail, traffic)) = self.sequencer.downstream.trail.as_ref().zip(shared.traffic.trail.as_ref()) else {
            return;
        };
        let deliveries = std::mem::take(&mut result.kept);
        let origin = &result.rejects.origin;
        let (history, rejects) = match result.history.take() {
            None if deliveries.is_empty() => return,
            None => (PassHistory::default(), Vec::new()),
            Some(history) => {
                (history, Vec::from_iter(result.rejects.lines.iter().filter(|it| !it.is_duplicate()).cloned()))
            }
        };
        let numbers = RecordNumbers::of(result.records, |row| origin.number(row).unwrap_or_else(|| origin.serial(row)));
        let reading_unit = self.reading_unit(origin);
        let pass = FinishedPass { reading_unit, records: result.records, numbers, deliveries, history, rejects };
        trail.do_send(Append { info: self.info.clone(), pass, _permit: permit.clone(), queued: traffic.enqueue() });
    }

    /// Returns the trail's answer, if the app has a trail.
    pub(super) fn seal_trail(&mut self, entry: &LedgerEntry) -> Option<oneshot::Receiver<Sealed>> {
        let trail = self.sequencer.downstream.trail.as_ref()?;
        let concerns = entry.replay.as_ref().map(|replay| replay.of_unit);
        let is_correction = entry.correction.is_some();
        let end = UnitEnd { unit: entry.unit, concerns, is_correction, ..std::mem::take(&mut self.trail_end) };
        let (answer, sealed) = oneshot::channel();
        trail.do_send(SealTrail { end, answer });
        Some(sealed)
    }
}
