//! Ends a unit: makes its ledger entry, has the sinks seal its files, and sends it to the checkpointer.

use millrace_connectors::api::Content;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use millrace_checkpoint::codec::Added;
use millrace_checkpoint::{Books, Commit, Correction, FileIdentity, LedgerEntry, Outcome, Postings};
use millrace_connectors::fault::Fault;
use millrace_operators::Router;
use tokio::sync::oneshot;

use super::UnitRun;
use crate::engine::checkpointer::PreparedUnit;
use crate::engine::rejects::{Origin, slot_of};
use crate::engine::sequencer::UnitError;
use crate::engine::sequencer::handling::Handled;
use crate::engine::sink::{Seal, Sealed, Sealing};
use crate::engine::unit::{ReadCounts, UnitInput};
use crate::ledger_row::{LedgerRow, ledger_schema, measure_columns};
use crate::meters::SeriesValue;

/// Why a unit was made.
pub(in crate::engine::sequencer) enum UnitCause {
    File(Box<UnitInput>, FileIdentity, Outcome),
    Handling(Box<Handled>),
    Correction(Box<Correction>, Postings),
    Flush,
}

impl UnitRun<'_> {
    /// Adds the unit to the next commit. It does not wait for the sinks to finish the unit's files. No pass may be open.
    pub(in crate::engine::sequencer) async fn commit(
        mut self,
        cause: UnitCause,
        counts: ReadCounts,
    ) -> Result<(), UnitError> {
        let shared = self.sequencer.shared.clone();
        let app = &shared.app;
        let mut entry = self.ledger_entry(counts);
        let mut input = None;
        let mut replayed = Vec::new();
        match cause {
            UnitCause::File(mut unit_input, identity, outcome) => {
                if entry.received.is_none() {
                    let source = &app.sources[unit_input.file.source];
                    let is_member = matches!(unit_input.content, Content::Member(_));
                    let identity = if is_member { identity.of_member() } else { identity };
                    entry.input = Some(unit_input.ledger_input(source, identity));
                    entry.outcome = outcome;
                    self.connector_state.extend(unit_input.connector_state(source, identity, &entry));
                }
                if let Some(state_changes) = unit_input.ack.state_changes.take() {
                    self.connector_state.extend(state_changes(&entry)?);
                }
                input = Some(*unit_input);
            }
            UnitCause::Handling(handled) => {
                let Handled { handling, batches, given_up, postings } = *handled;
                *entry.handling = Some(handling);
                *entry.given_up = given_up;
                entry.postings.get_or_insert_default().add_all(postings);
                replayed = batches;
            }
            UnitCause::Correction(correction, postings) => {
                *entry.correction = Some(*correction);
                entry.postings.get_or_insert_default().add_all(postings);
            }
            UnitCause::Flush => {}
        }
        self.post_to(&mut entry);
        self.write_ledger_row(&entry).await?;

        let mut seals = self.seal_sinks(&mut entry)?;
        seals.extend(self.seal_trail(&entry));
        let pending = &mut self.sequencer.pending;
        shared.stats.exchanged_bytes.fetch_add(self.exchange_writer.bytes, Ordering::Relaxed);
        for exchange_file in self.exchange_writer.seal(app, entry.unit, &mut pending.exchange_files)? {
            let (answer, sealed) = oneshot::channel();
            drop(answer.send(exchange_file));
            seals.push(sealed);
        }
        entry.rejects = self.rejects;
        let meter_values = Vec::from_iter(self.series.into_iter().map(|series| pending.meters.series_value(series)));
        self.connector_state.extend(meter_values.iter().map(SeriesValue::to_change));

        let commit = Commit { entry, state: self.state, notes: self.connector_state, replayed };
        Ok(self.sequencer.add_to_commit(PreparedUnit { commit, meter_values, seals, input }, self.rows_run).await?)
    }

    /// The entry still lacks the unit's input, outputs and rejects.
    fn ledger_entry(&mut self, counts: ReadCounts) -> LedgerEntry {
        let shared = &self.sequencer.shared;
        let routers = shared.app.graph.stateful_steps().iter().zip(&mut self.sequencer.pending.routers);
        let step_times = routers.filter_map(|(step, router)| slot_of(shared, step.name()).zip(router.take_record()));
        let step_times = step_times.filter(|_| shared.app.shard().is_none()).collect();
        let segments = shared.app.segments.iter().zip(&self.scope.lookups.versions);
        let entry = LedgerEntry {
            unit: self.info.unit,
            committed_at: self.now,
            input: None,
            replay: self.exchange_writer.provenance.replay.clone(),
            received: self.received.take(),
            outcome: Outcome::Committed,
            books: Books { read: counts.records - self.exchange_writer.records, ..self.books },
            handed_on: self.exchange_writer.records,
            held: self.sequencer.pending.routers.iter().map(Router::held).sum(),
            rejects: BTreeMap::new(),
            unknown_tags: counts.unknown_tags,
            lookups: segments.map(|(plan, version)| (plan.name().to_owned(), version.number())).collect(),
            outputs: Vec::new(),
            partial: Added(self.partial),
            steps: Added(std::mem::take(&mut self.steps)),
            given_up: Added::default(),
            handling: Added::default(),
            correction: Added::default(),
            postings: Added::default(),
            step_times: Added(step_times),
            rules: Added(self.sequencer.shared.app.rules),
        };
        // The store checks this too, but only a panic here is blamed on the file.
        assert!(entry.balances(), "the books do not balance: {entry:?}");
        entry
    }

    /// Tells each sink that has rows to end its file, or to keep the rows for a later one. Returns the sinks' answers.
    /// A sink that discards has nothing to end, so its output goes straight into the entry.
    fn seal_sinks(&mut self, entry: &mut LedgerEntry) -> Result<Vec<oneshot::Receiver<Sealed>>, UnitError> {
        let app = &self.sequencer.shared.app;
        let pending = &mut self.sequencer.pending;
        let unit = entry.unit;
        let mut seals = Vec::new();
        let mut seal = |sink: usize, sealing| {
            let (answer, sealed) = oneshot::channel();
            self.sequencer.downstream.sinks[sink].do_send(Seal { unit, sealing, answer });
            seals.push(sealed);
        };
        self.outputs.arrange(app, pending)?;
        for sink in 0..=app.sinks.len() {
            // The rows have passed `arrange`, so the app file is to blame for an error here, and not the input.
            let files = self.outputs.files(app, sink, &self.info, pending);
            let mut files = files.map_err(|error| Fault::Retryable(error.to_string()))?;
            let kept = self.outputs.settle(app, sink, &files, pending, &mut self.connector_state)?;
            self.outputs.post(app, sink, &files, kept.is_some(), pending, entry.postings.get_or_insert_default());
            if let Some(plan) = app.sinks.get(sink).filter(|plan| plan.keeps_rows) {
                self.trail_end.add_files(plan, &files, kept.is_some());
            }
            match files.first().map(|file| &file.output) {
                None => {}
                Some(_) if app.sinks.get(sink).is_some_and(|plan| plan.is_immediate) => {
                    seal(sink, Sealing::Sent(files.remove(0).output));
                }
                Some(output) if output.file.is_none() && output.sent_as.is_none() => entry.outputs.push(output.clone()),
                Some(_) => seal(sink, Sealing::Files(files)),
            }
            if let Some(gathered) = kept {
                seal(sink, Sealing::Keep(gathered));
            }
        }
        Ok(seals)
    }

    /// Gives the unit's row to the sinks that read the ledger.
    async fn write_ledger_row(&mut self, entry: &LedgerEntry) -> Result<(), Fault> {
        let app = &self.sequencer.shared.app;
        let mut row = Vec::new();
        let pass = app.graph.begin_ledger(|| {
            let outputs = self.outputs.named(app, &self.info, &self.sequencer.pending);

            row = LedgerRow::new(LedgerEntry { outputs, ..entry.clone() }).columns();
            row.extend(entry.postings.iter().flat_map(|postings| measure_columns(app.graph.measures(), postings)));
            row.clone()
        });
        let Some(pass) = pass else { return Ok(()) };
        let origin = Origin::Ledger((ledger_schema(app.graph.measures()), row));
        let permit = self.permit_for(pass.memory()).await?;
        self.run_pass(pass, None, origin, permit).await?;
        self.finish_passes().await
    }
}
