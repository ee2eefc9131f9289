//! Runs one unit's records through the contexts, and sends the resulting rows to the sinks.

mod accounts;
mod commit;
mod emit;
mod flight;
mod results;
mod trail;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::ArrayRef;
use millrace_checkpoint::{Books, Change, HeldRecord, Postings, Received, StepBooks, StepChanges, Tally};
use millrace_connectors::fault::Fault;
use millrace_operators::{Batch, CloseTrigger, Pass, Reject};

use super::outputs::{Outputs, SinkRows};
use super::{Sequencer, UnitError};
use crate::engine::budget::{Permit, Reserve};
use crate::engine::exchange::{EncodedFrame, ExchangeWriter};
use crate::engine::rejects::Origin;
use crate::engine::sink::Rows;
use crate::engine::unit::{ChainBatch, PinnedLookups, UnitInfo};
use crate::meters::Series;
use crate::plan::{SequenceTag, SourcePlan};
use crate::senders;
use crate::trail::UnitEnd;
use flight::{Departure, UnitScope};
use turns::OpenPasses;

pub(super) use commit::UnitCause;

pub(super) struct UnitRun<'a> {
    sequencer: &'a mut Sequencer,
    info: Arc<UnitInfo>,
    scope: Arc<UnitScope>,
    open: OpenPasses,
    /// How many records and rows have begun a pass.
    rows_run: usize,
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
    /// The records that the passes of a replay have rejected again.
    still_held: Vec<HeldRecord>,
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
    pub(super) fn new(sequencer: &'a mut Sequencer, info: UnitInfo, lookups: PinnedLookups) -> Result<Self, Fault> {
        let now = sequencer.now();
        sequencer.end_commit_of_earlier_day(now)?;
        let reserve = Reserve::new();
        reserve.open();
        let info = Arc::new(info);
        Ok(Self {
            scope: Arc::new(UnitScope {
                shared: sequencer.shared.clone(),
                info: info.clone(),
                lookups,
                repeat: sequencer.repeat.clone(),
            }),
            open: OpenPasses::default(),
            rows_run: 0,
            still_held: Vec::new(),
            outputs: Outputs::new(&sequencer.shared.app, now),
            trail_end: UnitEnd::default(),
            exchange_writer: ExchangeWriter::default(),
            received: None,
            sequencer,
            info,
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
        })
    }

    pub(super) async fn take_batch(
        &mut self,
        ChainBatch { pass, raw, outgoing, permit }: ChainBatch,
    ) -> Result<(), Fault> {
        self.sequencer.shared.traffic.sequencer.count(raw.rows());
        self.run_pass(pass, outgoing, Origin::Records(raw, self.now), permit).await?;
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
        let permit = self.permit_for(pass.memory()).await?;
        self.run_pass(pass, outgoing, Origin::Replayed(records), permit).await?;
        self.finish_passes().await?;
        Ok(std::mem::take(&mut self.still_held))
    }

    /// Gives a sink rows that are encoded already.
    pub(super) async fn stage(&mut self, sink: usize, bytes: Vec<u8>, tally: &Tally) {
        let shared = &self.sequencer.shared;
        let permit = shared.budget.for_batch(bytes.len(), &self.reserve).await;
        let rows = tally.count as usize;
        self.outputs.add_staged(sink, tally);
        self.write(sink, Rows::Encoded { bytes, rows }, &Arc::new(permit));
    }

    /// Gives a sink rows that have passed no step.
    pub(super) async fn deliver(&mut self, sink: usize, columns: Vec<ArrayRef>) {
        let shared = &self.sequencer.shared;
        let bytes = columns.iter().map(|column| column.get_buffer_memory_size()).sum();
        self.sequencer.supervisor.idle();
        let permit = Arc::new(shared.budget.for_batch(bytes, &self.reserve).await);
        self.sequencer.supervisor.working(None);
        self.send_rows(SinkRows::of(&shared.app, sink, Batch::of(columns), false), &permit);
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

    /// Waits for the memory of a batch that does not come from a chain.
    async fn permit_for(&mut self, bytes: usize) -> Result<Permit, Fault> {
        let budget = self.sequencer.shared.budget.clone();
        let reserve = self.reserve.clone();
        self.meanwhile(budget.for_batch(bytes, &reserve)).await
    }

    /// Begins the steps after the chain. If the contexts run on other shards, it writes the `outgoing` records for them
    /// instead.
    async fn run_pass(
        &mut self,
        pass: Pass,
        outgoing: Option<Vec<EncodedFrame>>,
        origin: Origin,
        permit: Permit,
    ) -> Result<(), Fault> {
        let runs_contexts = outgoing.is_none();
        for frame in outgoing.into_iter().flatten() {
            self.exchange_writer.add(&self.sequencer.shared.app, &self.info, frame)?;
        }
        self.depart(Departure::Pass { pass: Box::new(pass), origin, runs_contexts }, permit).await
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
        let counted = self.rejects.iter().filter(|(reason, _)| *reason != Reject::DUPLICATE);
        let reasons = Vec::from_iter(counted.map(|(reason, count)| format!("{count} {reason}"))).join(", ");
        let first = self.first_reject.as_deref().unwrap_or_default();
        let in_part = if self.partial > 0 { format!(", {} of them in part", self.partial) } else { String::new() };
        Err(UnitError::BadInput(format!(
            "{rejected} of its {read} records are rejected{in_part}, which is above `max_rejects: {limit}%` \
             ({reasons}); {first}"
        )))
    }
}
