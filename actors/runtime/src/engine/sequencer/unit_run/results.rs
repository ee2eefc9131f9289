//! Adds the results of a finished pass to its unit's books, and sends its rows to the sinks.

use std::sync::Arc;
use std::time::Duration;

use millrace_checkpoint::Books;

use super::UnitRun;
use super::flight::{Emission, PassResult};
use crate::engine::budget::Permit;
use crate::engine::rejects::{Origin, Rejects, slot_of};
use crate::engine::sequencer::Sequencer;
use crate::engine::sequencer::outputs::SinkRows;
use crate::engine::sink::{Rows, Write};

impl UnitRun<'_> {
    pub(super) async fn take_result(&mut self, mut result: PassResult, permit: Permit) {
        let Sequencer { shared, pending, .. } = &mut *self.sequencer;
        let meters = shared.app.graph.meters();
        self.series.extend(result.readings.drain(..).map(|reading| pending.meters.add(meters, reading)));
        self.postings.add_all(std::mem::take(&mut result.postings));
        self.throttle(std::mem::take(&mut result.pauses)).await;
        self.count(&mut result);

        let permit = Arc::new(permit);
        self.send_to_trail(&mut result, &permit);
        result.rows.into_iter().for_each(|rows| self.send_rows(rows, &permit));
        self.send_rejects(result.rejects, &permit);
    }

    fn count(&mut self, result: &mut PassResult) {
        match result.rejects.origin {
            Origin::Records(..) => self.first_reject = self.first_reject.take().or_else(|| result.rejects.first()),
            Origin::Replayed(_) => self.still_held.extend(result.rejects.to_hold(&self.sequencer.shared)),
            Origin::Rows { .. } => return self.count_emitted(result),
            Origin::Ledger(_) => return,
        }
        self.books += result.books;
        self.partial += result.partial;
    }

    fn count_emitted(&mut self, PassResult { emission, rejects, books, partial, records, .. }: &mut PassResult) {
        let (Some(Emission { position, tally, subjects }), Origin::Rows { step, revisions, .. }) =
            (emission, &mut rejects.origin)
        else {
            unreachable!("emitted rows begin as an emission")
        };
        let Sequencer { shared, pending, .. } = &mut *self.sequencer;
        pending.routers[*position].count_emitted(tally);
        let slot = slot_of(shared, step.name()).expect("the state has every step of its app");
        *revisions = pending.revisions.number(slot, self.info.unit, subjects);
        self.connector_state.extend(pending.revisions.marker_changes(slot, subjects, revisions, &rejects.lines));
        let of_step = self.steps.entry(step.name().to_owned()).or_default();
        of_step.rows += Books { read: *records as u64, ..*books };
        of_step.partial += *partial;
    }

    /// Waits until the strictest `throttle` would have let the rows so far through. It does not hold up a shutdown.
    async fn throttle(&mut self, pauses: Vec<(Arc<str>, Duration)>) {
        for (step, pause) in pauses {
            let all = self.pauses.entry(step).or_default();
            *all = all.saturating_add(pause);
        }
        let Some(rest) = self.pauses.values().max().and_then(|due| due.checked_sub(self.started.elapsed())) else {
            return;
        };
        self.sequencer.supervisor.idle();
        let _ = tokio::time::timeout(rest, self.sequencer.wind_down.wait_for(|is_time| *is_time)).await;
        self.sequencer.supervisor.working(self.info.file.as_ref());
    }

    pub(super) fn write(&self, sink: usize, rows: Rows, permit: &Arc<Permit>) {
        let queued = self.sequencer.shared.traffic.sinks[sink].enqueue();
        let write = Write { info: self.info.clone(), rows, _permit: permit.clone(), queued };
        self.sequencer.downstream.sinks[sink].do_send(write);
    }

    pub(super) fn send_rows(&mut self, rows: SinkRows, permit: &Arc<Permit>) {
        let app = &self.sequencer.shared.app;
        self.outputs.add(app, &rows);
        if !app.sinks[rows.sink].discards() {
            self.write(rows.sink, rows.into_message(), permit);
        }
    }

    fn send_rejects(&mut self, rejects: Rejects, permit: &Arc<Permit>) {
        self.post_rejects(&rejects);
        for alike in rejects.lines.chunk_by(|one, next| one.reason() == next.reason()) {
            match self.rejects.get_mut(alike[0].reason()) {
                Some(lines) => *lines += alike.len() as u64,
                None => drop(self.rejects.insert(alike[0].reason().to_owned(), alike.len() as u64)),
            }
        }
        if !rejects.lines.is_empty() {
            let app = &self.sequencer.shared.app;
            self.outputs.add_rejects(app, rejects.written_lines().count());
            self.write(app.sinks.len(), Rows::Rejects(Box::new(rejects)), permit);
        }
    }
}
