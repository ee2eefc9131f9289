//! One unit's way from the sequencer through the contexts and sinks to the checkpointer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use actix::Addr;
use arrow_array::ArrayRef;
use futures_util::future::try_join_all;
use millrace_checkpoint::codec::Added;
use millrace_checkpoint::{
    Books, Change, Commit, FileIdentity, Held, HeldKey, HeldRecord, LedgerEntry, Outcome, Received, Replay, StepBooks,
    StepChanges,
};
use millrace_connectors::fault::Fault;
use millrace_connectors::{clock, connector_state};
use millrace_operators::{CloseTrigger, Delivery, EmittedRows, Pass, PassOutcome, Router, StatefulStep};
use tokio::sync::oneshot;

use super::Sequencer;
use super::outputs::Outputs;
use crate::engine::budget::{Permit, Reserve};
use crate::engine::checkpointer::{Checkpointer, Prepared};
use crate::engine::context::{EndUnit, Group, Push};
use crate::engine::exchange::{EncodedFrame, ExchangeWriter};
use crate::engine::rejects::{Origin, Rejects, slot_of};
use crate::engine::sink::{Rows, Seal, Sealing, Sink, Write};
use crate::engine::unit::{ChainBatch, PinnedLookups, ReadCounts, UnitInfo, UnitInput};
use crate::ledger_row::LedgerRow;
use crate::meters::Series;
use crate::plan::{SequenceTag, SourcePlan};
use crate::{numbering, senders};

pub(in crate::engine) struct Downstream {
    /// The groups of each context.
    pub(in crate::engine) contexts: Vec<Vec<Addr<Group>>>,
    /// The sink for rejects comes last.
    pub(in crate::engine) sinks: Vec<Addr<Sink>>,
    pub(in crate::engine) checkpointer: Addr<Checkpointer>,
}

/// Why there is a unit.
pub(in crate::engine) enum UnitCause {
    File(Box<UnitInput>, FileIdentity, Outcome),
    /// With what is left of each batch.
    Replay(Vec<(HeldKey, Option<Held>)>),
    /// All held rejects of one unit are given up.
    Expiry {
        origin: Replay,
        batches: Vec<HeldKey>,
        reasons: BTreeMap<String, u64>,
    },
    Flush,
}

/// What has become of the records or rows of one pass.
struct PassResult {
    deliveries: Vec<Delivery>,
    rejects: Rejects,
    books: Books,
    partial: u64,
}

pub(in crate::engine) struct UnitRun<'a> {
    sequencer: &'a mut Sequencer,
    info: Arc<UnitInfo>,
    lookups: PinnedLookups,
    /// When all of its records count as having arrived.
    now: i64,
    started: Instant,
    /// How long its rows must take at each `throttle`.
    pauses: BTreeMap<Arc<str>, Duration>,
    /// The meters' series that it has changed.
    series: BTreeSet<Series>,
    pub(in crate::engine) books: Books,
    /// Of the records that have passed, those that were also rejected.
    pub(in crate::engine) partial: u64,
    steps: BTreeMap<String, StepBooks>,
    /// Lines, by reason.
    rejects: BTreeMap<String, u64>,
    first_reject: Option<String>,
    outputs: Outputs,
    pub(in crate::engine) exchange_writer: ExchangeWriter,
    /// The unit of another shard that has sent its records.
    pub(super) received: Option<Received>,
    state: Vec<StepChanges>,
    pub(in crate::engine) connector_state: Vec<Change>,
    /// For batches that no chain has paid for.
    reserve: Reserve,
}

impl<'a> UnitRun<'a> {
    pub(in crate::engine) fn new(sequencer: &'a mut Sequencer, info: UnitInfo, lookups: PinnedLookups) -> Self {
        let reserve = Reserve::new();
        let now = clock::now();
        reserve.open();
        Self {
            outputs: Outputs::new(&sequencer.shared.app, now),
            exchange_writer: ExchangeWriter::default(),
            received: None,
            sequencer,
            info: Arc::new(info),
            lookups,
            now,
            started: Instant::now(),
            pauses: BTreeMap::new(),
            series: BTreeSet::new(),
            books: Books::default(),
            partial: 0,
            steps: BTreeMap::new(),
            rejects: BTreeMap::new(),
            first_reject: None,
            state: Vec::new(),
            connector_state: Vec::new(),
            reserve,
        }
    }

    pub(in crate::engine) async fn take_batch(
        &mut self,
        ChainBatch { pass, raw, outgoing, permit }: ChainBatch,
    ) -> Result<(), Fault> {
        self.sequencer.shared.traffic.sequencer.count(raw.rows());
        let result = self.run_rest(pass, outgoing, Origin::Records(raw, self.now)).await?;
        self.first_reject = self.first_reject.take().or_else(|| result.rejects.first());
        self.books += result.books;
        self.partial += result.partial;
        self.send_to_sinks(result, permit);
        for position in 0..self.sequencer.pending.routers.len() {
            if self.sequencer.shared.app.graph.stateful_steps()[position].closes_within_units() {
                self.close(position, CloseTrigger::default()).await?;
            }
        }
        Ok(())
    }

    /// Returns those that are rejected again. `outgoing` is absent where the contexts run here.
    pub(in crate::engine) async fn replay_batch(
        &mut self,
        pass: Pass,
        outgoing: Option<Vec<EncodedFrame>>,
        records: Vec<HeldRecord>,
    ) -> Result<Vec<HeldRecord>, Fault> {
        let permit = self.sequencer.shared.budget.for_batch(pass.memory(), &self.reserve).await;
        let result = self.run_rest(pass, outgoing, Origin::Replayed(records)).await?;
        let left = result.rejects.to_hold(&self.sequencer.shared);
        self.books += result.books;
        self.partial += result.partial;
        self.send_to_sinks(result, permit);
        Ok(left)
    }

    /// Gives a sink rows that are encoded already.
    pub(in crate::engine) async fn stage(&mut self, sink: usize, bytes: Vec<u8>, rows: usize) {
        let shared = &self.sequencer.shared;
        let permit = shared.budget.for_batch(bytes.len(), &self.reserve).await;
        self.outputs.add_staged(sink, rows);
        self.sequencer.downstream.sinks[sink].do_send(Write {
            info: self.info.clone(),
            rows: Rows::Staged { bytes, rows },
            _permit: Arc::new(permit),
            queued: shared.traffic.sinks[sink].enqueue(),
        });
    }

    /// For rows that are no source's records.
    async fn run_rows(&mut self, pass: Pass, origin: Origin) -> Result<(PassResult, Permit), Fault> {
        let permit = self.sequencer.shared.budget.for_batch(pass.memory(), &self.reserve).await;
        Ok((self.run_rest(pass, None, origin).await?, permit))
    }

    /// For rows that this step has given out.
    async fn take_rows(&mut self, step: &Arc<StatefulStep>, columns: Vec<ArrayRef>) -> Result<StepBooks, Fault> {
        let shared = self.sequencer.shared.clone();
        let read = columns[0].len() as u64;
        let slot = slot_of(&shared, step.name()).expect("the state has every step of its app");
        let subjects = if shared.app.keep_rejects.is_zero() { Vec::new() } else { step.revision_keys(&columns) };
        let revisions: Arc<[_]> = self.sequencer.pending.revisions.number(slot, self.info.unit, &subjects).into();
        let pass = shared.app.graph.begin_below(step, columns.clone());
        let origin = Origin::Rows { step: step.clone(), columns, emitted_at: self.now, revisions: revisions.clone() };
        let (result, permit) = self.run_rows(pass, origin).await?;
        self.connector_state.extend(self.sequencer.pending.revisions.note(
            slot,
            &subjects,
            &revisions,
            &result.rejects.lines,
        ));
        let books = StepBooks { rows: Books { read, ..result.books }, partial: result.partial, ..StepBooks::default() };
        self.send_to_sinks(result, permit);
        Ok(books)
    }

    /// What follows the chain: the contexts, or the way to the shards that run them.
    async fn run_rest(
        &mut self,
        mut pass: Pass,
        outgoing: Option<Vec<EncodedFrame>>,
        origin: Origin,
    ) -> Result<PassResult, Fault> {
        let Sequencer { supervisor, shared, downstream, pending, .. } = self.sequencer;
        supervisor.working(self.info.file.as_ref());
        let steps = if outgoing.is_some() { &[] } else { shared.app.graph.context_steps() };
        outgoing
            .into_iter()
            .flatten()
            .try_for_each(|packed| self.exchange_writer.add(&shared.app, &self.info, packed))?;
        for step in steps {
            let Some(position) = step.run(&mut pass, &self.lookups)? else { continue };
            let Some(mut routed) = pending.routers[position].route(&mut pass, self.now) else { continue };
            let context = shared.app.graph.stateful_steps()[position].context();
            let pushes = routed.inputs.drain(..).map(|(group, group_input)| {
                let info = self.info.clone();
                let queued = shared.traffic.contexts[context][group].enqueue();
                downstream.contexts[context][group].send(Push { step: position, group_input, info, queued })
            });
            let replies = try_join_all(pushes).await?.into_iter().collect::<Result<Vec<_>, _>>()?;
            pending.routers[position].complete(&mut pass, routed, replies)?;
        }
        shared.stats.samples.lock().observe(&pass, self.info.path.as_deref(), |row| origin.number(row));
        let PassOutcome { deliveries, rejects, books, partial, consumers, readings, pauses } = pass.finish();
        self.series.extend(readings.into_iter().map(|outcome| pending.meters.add(shared.app.graph.meters(), outcome)));
        self.throttle(pauses).await;
        Ok(PassResult { deliveries, rejects: Rejects { lines: rejects, consumers, origin }, books, partial })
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

    fn send_to_sinks(&mut self, PassResult { deliveries, rejects, .. }: PassResult, permit: Permit) {
        let app = &self.sequencer.shared.app;
        let permit = Arc::new(permit);
        let write = |sink: usize, rows| {
            self.sequencer.downstream.sinks[sink].do_send(Write {
                info: self.info.clone(),
                rows,
                _permit: permit.clone(),
                queued: self.sequencer.shared.traffic.sinks[sink].enqueue(),
            });
        };
        for Delivery { sink, batch } in deliveries {
            self.outputs.add(app, sink, &batch);
            if !app.sinks[sink].discards() {
                write(sink, Rows::Table(batch));
            }
        }
        for alike in rejects.lines.chunk_by(|one, next| one.reason() == next.reason()) {
            match self.rejects.get_mut(alike[0].reason()) {
                Some(lines) => *lines += alike.len() as u64,
                None => drop(self.rejects.insert(alike[0].reason().to_owned(), alike.len() as u64)),
            }
        }
        if !rejects.lines.is_empty() {
            self.outputs.add_rejects(app, rejects.lines.len());
            write(app.sinks.len(), Rows::Rejects(Box::new(rejects)));
        }
    }

    pub(in crate::engine) fn record_sender(&mut self, source: &SourcePlan, sequence_tag: SequenceTag) {
        self.connector_state.extend(senders::record_sender(
            &mut self.sequencer.pending.senders,
            source,
            sequence_tag,
            self.now,
        ));
    }

    /// Says why the file has too many rejects, if it has.
    pub(in crate::engine) fn check_rejects(&self, source: &SourcePlan, read: u64) -> Result<(), String> {
        let rejected = self.books.rejected + self.partial;
        let Some(limit) = source.max_rejects.filter(|limit| rejected as f64 * 100.0 > read as f64 * limit) else {
            return Ok(());
        };
        let reasons = Vec::from_iter(self.rejects.iter().map(|(reason, count)| format!("{count} {reason}"))).join(", ");
        let first = self.first_reject.as_deref().unwrap_or_default();
        let in_part = if self.partial > 0 { format!(", {} of them in part", self.partial) } else { String::new() };
        Err(format!(
            "{rejected} of its {read} records are rejected{in_part}, which is above `max_rejects: {limit}%` ({reasons}); {first}"
        ))
    }

    /// Ends the unit for each stateful step in turn, so that the rows which one gives out still reach the next.
    pub(in crate::engine) async fn close_windows(
        &mut self,
        trigger: CloseTrigger,
        flush: &[String],
    ) -> Result<(), Fault> {
        self.outputs.flush = flush.to_vec();
        for (position, step) in self.sequencer.shared.app.clone().graph.stateful_steps().iter().enumerate() {
            self.close(position, CloseTrigger { is_flush: flush.iter().any(|name| name == step.name()), ..trigger })
                .await?;
        }
        Ok(())
    }

    /// Gives out what is due in one step, as of now, and gathers its changes.
    async fn close(&mut self, position: usize, trigger: CloseTrigger) -> Result<(), Fault> {
        self.close_some(position, trigger).await?;
        while self.sequencer.pending.routers[position].has_more() {
            self.close_some(position, trigger).await?;
        }
        Ok(())
    }

    async fn close_some(&mut self, position: usize, trigger: CloseTrigger) -> Result<(), Fault> {
        let shared = self.sequencer.shared.clone();
        let router = &mut self.sequencer.pending.routers[position];
        let step = &shared.app.graph.stateful_steps()[position];
        let close_plan = Arc::new(router.close(CloseTrigger { now: clock::now(), ..trigger }));
        let ends = self.sequencer.downstream.contexts[step.context()].iter().map(|group| {
            group.send(EndUnit { step: position, close_plan: close_plan.clone(), info: self.info.clone() })
        });
        let mut ended = try_join_all(ends).await?.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.state.push(StepChanges { step: step.name().to_owned(), changes: router.finish(&mut ended) });

        let mut emitted = EmittedRows::new(step, &*shared.store, ended);
        let mut books = StepBooks::default();
        while let Some(columns) = emitted.next_batch()? {
            books += self.take_rows(step, columns).await?;
        }
        (books.complete, books.incomplete) = emitted.ended_stitches();
        if books.rows.read > 0 {
            *self.steps.entry(step.name().to_owned()).or_default() += books;
        }
        Ok(())
    }

    /// Hands the unit to the checkpointer, without waiting for its outputs to be synced. The inner error says why they
    /// cannot be ended.
    pub(in crate::engine) async fn commit(
        mut self,
        cause: UnitCause,
        counts: ReadCounts,
    ) -> Result<Result<(), String>, Fault> {
        let shared = self.sequencer.shared.clone();
        let books = Books { read: counts.records - self.exchange_writer.records, ..self.books };
        let app = &shared.app;
        let unit = self.info.unit;
        let versions =
            app.segments.iter().zip(&self.lookups).map(|(plan, version)| (plan.name().to_owned(), version.number()));
        let mut entry = LedgerEntry {
            unit,
            committed_at: self.now,
            input: None,
            replay: self.exchange_writer.provenance.replay.clone(),
            received: self.received.take(),
            outcome: Outcome::Committed,
            books,
            handed_on: self.exchange_writer.records,
            held: self.sequencer.pending.routers.iter().map(Router::held).sum(),
            rejects: BTreeMap::new(),
            unknown_tags: counts.unknown_tags,
            lookups: versions.collect(),
            outputs: Vec::new(),
            partial: Added(self.partial),
            steps: Added(std::mem::take(&mut self.steps)),
            given_up: Added::default(),
        };
        // The store checks this too, but only here does a panic point to the file.
        assert!(entry.balances(), "the books do not balance: {entry:?}");
        let mut input = None;
        let mut replayed = Vec::new();
        match cause {
            UnitCause::File(mut unit_input, identity, outcome) => {
                if entry.received.is_none() {
                    let source = &app.sources[unit_input.file.source];
                    entry.input = Some(unit_input.ledger_input(source, identity));
                    entry.outcome = outcome;
                    self.connector_state.extend(unit_input.connector_state(source, identity, &entry));
                }
                self.connector_state
                    .extend(unit_input.ack.state_changes.take().map_or(Ok(Vec::new()), |notes| notes(&entry))?);
                input = Some(*unit_input);
            }
            UnitCause::Replay(left) => replayed = left,
            UnitCause::Expiry { origin, batches, reasons } => {
                entry.replay = Some(origin);
                *entry.given_up = reasons;
                replayed = batches.into_iter().map(|batch| (batch, None)).collect();
            }
            UnitCause::Flush => {}
        }
        self.write_statistics(&entry).await?;

        let mut seals = Vec::new();
        let pending = &mut self.sequencer.pending;
        let mut seal = |sink: usize, sealing| {
            let (answer, sealed) = oneshot::channel();
            self.sequencer.downstream.sinks[sink].do_send(Seal { unit, sealing, answer });
            seals.push(sealed);
        };
        if let Err(cause) = self.outputs.arrange(app, pending)? {
            return Ok(Err(cause));
        }
        let kept = self.outputs.kept(app, pending);
        for (sink, output) in self.outputs.named(app, &self.info, pending) {
            if let Some(plan) = app.sinks.get(sink) {
                pending.gathered[sink] = None;
                if plan.has_sequence() {
                    pending.numberings[sink].next += 1;
                    self.connector_state
                        .push(connector_state::put(numbering::key(&output.sink), &pending.numberings[sink]));
                }
            }
            match self.outputs.trailer(app, sink) {
                _ if app.sinks.get(sink).is_some_and(|plan| plan.is_immediate) => seal(sink, Sealing::Sent(output)),
                _ if output.file.is_none() && output.sent_as.is_none() => entry.outputs.push(output),
                Ok(trailer) => seal(sink, Sealing::Output(output, trailer)),
                Err(cause) if app.sinks[sink].has_records => return Ok(Err(cause)),
                // A window's rows are no fault of the file that closes it, and would fail every later one too.
                Err(cause) => return Err(Fault::Retryable(cause)),
            }
        }
        for (sink, gathered) in kept {
            pending.gathered[sink] = Some(gathered);
            seal(sink, Sealing::Keep(gathered));
        }
        shared.stats.exchanged_bytes.fetch_add(self.exchange_writer.bytes, Ordering::Relaxed);
        for exchange_file in self.exchange_writer.seal(app, unit, &mut pending.exchange_files)? {
            let (answer, sealed) = oneshot::channel();
            drop(answer.send(exchange_file));
            seals.push(sealed);
        }
        entry.rejects = self.rejects;
        let meter_values =
            Vec::from_iter(self.series.into_iter().map(|series| self.sequencer.pending.meters.series_value(series)));
        self.connector_state.extend(meter_values.iter().map(|series_value| series_value.note()));
        let commit = Commit { entry, state: self.state, notes: self.connector_state, replayed };
        let permit = shared.budget.for_commit(commit.bytes()).await;
        let queued = shared.traffic.checkpointer.enqueue();
        self.sequencer.downstream.checkpointer.do_send(Prepared { commit, meter_values, seals, input, permit, queued });
        Ok(Ok(()))
    }

    /// Gives the unit's row to the sinks that read the ledger.
    async fn write_statistics(&mut self, entry: &LedgerEntry) -> Result<(), Fault> {
        let app = &self.sequencer.shared.app;
        let mut row = Vec::new();
        let pass = app.graph.begin_ledger(|| {
            let outputs = self.outputs.named(app, &self.info, &self.sequencer.pending);
            let outputs = outputs.into_iter().map(|(_, output)| output).collect();
            row = LedgerRow::new(LedgerEntry { outputs, ..entry.clone() }).columns();
            row.clone()
        });
        let Some(pass) = pass else { return Ok(()) };
        let (result, permit) = self.run_rows(pass, Origin::Ledger(row)).await?;
        self.send_to_sinks(result, permit);
        Ok(())
    }
}
