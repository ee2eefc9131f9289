//! Runs one unit's records through the contexts, and sends the resulting rows to the sinks.

mod accounts;
mod commit;
mod emit;
mod trail;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use futures_util::future::try_join_all;
use millrace_checkpoint::{Books, Change, HeldRecord, Postings, Received, StepBooks, StepChanges, Tally};
use millrace_connectors::fault::Fault;
use millrace_operators::{Batch, CloseTrigger, Delivery, Flow, GroupInput, Pass, PassHistory, PassOutcome, Reply};

use super::outputs::Outputs;
use super::{Downstream, Sequencer, UnitError};
use crate::engine::budget::{Permit, Reserve};
use crate::engine::context::Push;
use crate::engine::exchange::{EncodedFrame, ExchangeWriter};
use crate::engine::rejects::{Origin, Rejects};
use crate::engine::shared::Shared;
use crate::engine::sink::{Rows, Write};
use crate::engine::unit::{ChainBatch, PinnedLookups, UnitInfo};
use crate::meters::Series;
use crate::plan::{SequenceTag, SourcePlan};
use crate::senders;
use crate::trail::UnitEnd;

pub(super) use commit::UnitCause;

/// What has become of the records or rows of one pass.
struct PassResult {
    deliveries: Vec<Delivery>,
    rejects: Rejects,
    books: Books,
    partial: u64,
    records: usize,
    /// Set if the app traces.
    history: Option<PassHistory>,
}

pub(super) struct UnitRun<'a> {
    sequencer: &'a mut Sequencer,
    info: Arc<UnitInfo>,
    lookups: PinnedLookups,
    /// The arrival time of all of the unit's records.
    now: i64,
    started: Instant,
    /// The least time that the unit's rows must take, for each `throttle` step.
    pauses: BTreeMap<Arc<str>, Duration>,
    /// The meter series that the unit has changed.
    series: BTreeSet<Series>,
    pub(super) books: Books,
    /// The records that have passed and were also rejected in part.
    pub(super) partial: u64,
    steps: BTreeMap<String, StepBooks>,
    /// The number of reject lines, by reason.
    rejects: BTreeMap<String, u64>,
    first_reject: Option<String>,
    postings: Postings,
    outputs: Outputs,
    /// Collects where the unit's rows go, while its sinks are sealed.
    trail_end: UnitEnd,
    pub(super) exchange_writer: ExchangeWriter,
    /// The unit of another shard that has sent these records.
    pub(super) received: Option<Received>,
    state: Vec<StepChanges>,
    pub(super) connector_state: Vec<Change>,
    /// The memory for batches that do not come from a chain, such as emitted rows.
    reserve: Reserve,
}

impl<'a> UnitRun<'a> {
    pub(super) fn new(sequencer: &'a mut Sequencer, info: UnitInfo, lookups: PinnedLookups) -> Self {
        let reserve = Reserve::new();
        let now = sequencer.now();
        reserve.open();
        Self {
            outputs: Outputs::new(&sequencer.shared.app, now),
            trail_end: UnitEnd::default(),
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
            postings: Postings::default(),
            state: Vec::new(),
            connector_state: Vec::new(),
            reserve,
        }
    }

    pub(super) async fn take_batch(
        &mut self,
        ChainBatch { pass, raw, outgoing, permit }: ChainBatch,
    ) -> Result<(), Fault> {
        self.sequencer.shared.traffic.sequencer.count(raw.rows());
        let result = self.run_contexts(pass, outgoing, Origin::Records(raw, self.now)).await?;
        self.first_reject = self.first_reject.take().or_else(|| result.rejects.first());
        self.books += result.books;
        self.partial += result.partial;
        self.send_to_sinks(result, permit);
        for position in 0..self.sequencer.pending.routers.len() {
            if self.sequencer.shared.app.graph.stateful_steps()[position].closes_within_units() {
                self.close(position, CloseTrigger { is_within_unit: true, ..CloseTrigger::default() }).await?;
            }
        }
        Ok(())
    }

    /// Returns the records that are rejected again. `outgoing` is `None` if the contexts run here.
    pub(super) async fn replay_batch(
        &mut self,
        pass: Pass,
        outgoing: Option<Vec<EncodedFrame>>,
        records: Vec<HeldRecord>,
    ) -> Result<Vec<HeldRecord>, Fault> {
        let permit = self.sequencer.shared.budget.for_batch(pass.memory(), &self.reserve).await;
        let result = self.run_contexts(pass, outgoing, Origin::Replayed(records)).await?;
        let still_held = result.rejects.to_hold(&self.sequencer.shared);
        self.books += result.books;
        self.partial += result.partial;
        self.send_to_sinks(result, permit);
        Ok(still_held)
    }

    /// Gives a sink rows that are encoded already.
    pub(super) async fn stage(&mut self, sink: usize, bytes: Vec<u8>, tally: &Tally) {
        let shared = &self.sequencer.shared;
        let permit = shared.budget.for_batch(bytes.len(), &self.reserve).await;
        let rows = tally.count as usize;
        self.outputs.add_staged(sink, tally);
        self.write(sink, Rows::Staged { bytes, rows }, &Arc::new(permit));
    }

    /// Gives a sink rows that have passed no step.
    pub(super) async fn deliver(&mut self, sink: usize, columns: Vec<ArrayRef>) {
        let shared = &self.sequencer.shared;
        let bytes = columns.iter().map(|column| column.get_buffer_memory_size()).sum();
        self.sequencer.supervisor.idle();
        let permit = Arc::new(shared.budget.for_batch(bytes, &self.reserve).await);
        self.sequencer.supervisor.working(None);
        self.send_rows(sink, Batch::of(columns), &permit);
    }

    /// Makes these sinks write what they have gathered, and closes no window.
    pub(super) fn flush_sinks(&mut self, sinks: &[String]) {
        self.outputs.flush = sinks.to_vec();
    }

    /// In a rerun, the replayed records that must be rejected again.
    pub(super) fn withheld(&self, records: &[HeldRecord]) -> Vec<(usize, Arc<str>)> {
        let repeat = self.sequencer.repeat.as_ref();
        repeat.map(|repeat| repeat.withheld(records.len(), |row| records[row].number)).unwrap_or_default()
    }

    /// Runs rows that are not input records.
    async fn run_rows(&mut self, pass: Pass, origin: Origin) -> Result<(PassResult, Permit), Fault> {
        let permit = self.sequencer.shared.budget.for_batch(pass.memory(), &self.reserve).await;
        Ok((self.run_contexts(pass, None, origin).await?, permit))
    }

    /// Runs the steps after the chain. If the contexts run on other shards, it writes the `outgoing` records for them
    /// instead.
    async fn run_contexts(
        &mut self,
        mut pass: Pass,
        outgoing: Option<Vec<EncodedFrame>>,
        origin: Origin,
    ) -> Result<PassResult, Fault> {
        let reading_unit = self.reading_unit(&origin);
        let Sequencer { supervisor, shared, downstream, pending, .. } = self.sequencer;
        shared.app.graph.identify(&mut pass, Some(reading_unit), |row| origin.number(row).unwrap_or(0));
        supervisor.working(self.info.file.as_ref());
        let steps = if outgoing.is_some() { &[] } else { shared.app.graph.context_steps() };
        outgoing
            .into_iter()
            .flatten()
            .try_for_each(|frame| self.exchange_writer.add(&shared.app, &self.info, frame))?;
        for step in steps {
            let Some(position) = step.run(&mut pass, &self.lookups)? else { continue };
            let Some(mut routed) = pending.routers[position].route(&mut pass, self.now) else { continue };
            let replies = push(shared, downstream, &self.info, position, std::mem::take(&mut routed.inputs)).await?;
            pending.routers[position].complete(&mut pass, routed, replies)?;
        }
        for position in (0..pending.routers.len()).rev() {
            let inputs = pending.routers[position].release_keys(&mut pass, &shared.app.graph, self.now);
            push(shared, downstream, &self.info, position, inputs).await?;
        }
        shared.stats.samples.lock().observe(&pass, self.info.path.as_deref(), |row| origin.number(row));
        let written = self.sequencer.repeat.as_ref().and_then(|repeat| repeat.written_records(&pass));
        let records = pass.records();
        let history = pass.take_history();
        let Flow { postings, rejected: sums } = pass.take_flow(origin.arrival());
        self.postings.add_all(postings);
        let PassOutcome { deliveries, rejects, books, partial, consumers, readings, pauses } = pass.finish();
        self.series.extend(readings.into_iter().map(|reading| pending.meters.add(shared.app.graph.meters(), reading)));
        self.throttle(pauses).await;
        Ok(PassResult {
            deliveries,
            rejects: Rejects { lines: rejects, consumers, origin, written, sums },
            books,
            partial,
            records,
            history,
        })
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

    fn write(&self, sink: usize, rows: Rows, permit: &Arc<Permit>) {
        let queued = self.sequencer.shared.traffic.sinks[sink].enqueue();
        self.sequencer.downstream.sinks[sink].do_send(Write {
            info: self.info.clone(),
            rows,
            _permit: permit.clone(),
            queued,
        });
    }

    fn send_rows(&mut self, sink: usize, batch: Batch, permit: &Arc<Permit>) {
        let app = &self.sequencer.shared.app;
        self.outputs.add(app, sink, &batch);
        if !app.sinks[sink].discards() {
            self.write(sink, Rows::Table(batch), permit);
        }
    }

    fn send_to_sinks(&mut self, mut result: PassResult, permit: Permit) {
        let permit = Arc::new(permit);
        self.send_to_trail(&mut result, &permit);
        let PassResult { deliveries, rejects, .. } = result;
        self.post_rejects(&rejects);
        for Delivery { sink, mut batch } in deliveries {
            if let Some(written) = &rejects.written {
                batch.live = &batch.live
                    & &BooleanBuffer::collect_bool(batch.live.len(), |row| written.value(batch.origin(row)));
                if batch.live.count_set_bits() == 0 {
                    continue;
                }
            }
            self.send_rows(sink, batch, &permit);
        }
        for alike in rejects.lines.chunk_by(|one, next| one.reason() == next.reason()) {
            match self.rejects.get_mut(alike[0].reason()) {
                Some(lines) => *lines += alike.len() as u64,
                None => drop(self.rejects.insert(alike[0].reason().to_owned(), alike.len() as u64)),
            }
        }
        if !rejects.lines.is_empty() {
            let app = &self.sequencer.shared.app;
            self.outputs.add_rejects(app, rejects.written_lines().count());
            self.write(app.sinks.len(), Rows::Rejects(Box::new(rejects)), &permit);
        }
    }

    pub(super) fn record_sender(&mut self, source: &SourcePlan, sequence_tag: SequenceTag) {
        self.connector_state.extend(senders::record_sender(
            &mut self.sequencer.pending.senders,
            source,
            sequence_tag,
            self.now,
        ));
    }

    /// Fails if the file's share of rejects is above the source's `max_rejects`.
    pub(super) fn check_rejects(&self, source: &SourcePlan, read: u64) -> Result<(), UnitError> {
        let rejected = self.books.rejected + self.partial;
        let Some(limit) = source.max_rejects.filter(|limit| rejected as f64 * 100.0 > read as f64 * limit) else {
            return Ok(());
        };
        let reasons = Vec::from_iter(self.rejects.iter().map(|(reason, count)| format!("{count} {reason}"))).join(", ");
        let first = self.first_reject.as_deref().unwrap_or_default();
        let in_part = if self.partial > 0 { format!(", {} of them in part", self.partial) } else { String::new() };
        Err(UnitError::BadInput(format!(
            "{rejected} of its {read} records are rejected{in_part}, which is above `max_rejects: {limit}%` \
             ({reasons}); {first}"
        )))
    }
}

/// Sends each group its rows for the stateful step at this position, and waits for the replies.
async fn push(
    shared: &Shared,
    downstream: &Downstream,
    info: &Arc<UnitInfo>,
    step: usize,
    inputs: Vec<(usize, GroupInput)>,
) -> Result<Vec<Reply>, Fault> {
    let context = shared.app.graph.stateful_steps()[step].context();
    let pushes = inputs.into_iter().map(|(group, group_input)| {
        let queued = shared.traffic.contexts[context][group].enqueue();
        downstream.contexts[context][group].send(Push { step, group_input, info: info.clone(), queued })
    });
    try_join_all(pushes).await?.into_iter().collect()
}
