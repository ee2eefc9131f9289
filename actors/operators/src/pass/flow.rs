//! Accounts for the rows of a pass and their measures: where they enter, where they multiply, and where they end.
//!
//! The two sides are added up separately, from the streams and from the rows that each step says it has dropped. So
//! they differ if a step loses or doubles a row.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::{Account, Movement, Postings, Sums, Tally};

use super::{Batch, Pass, Reason, Refusal, rows_of};
use crate::StreamId;
use crate::consumers::SINK_LABEL;
use crate::graph::{FlowPlan, FlowStep};

/// What the steps have done so far. A step is known by its output.
pub(super) struct FlowLog {
    plan: Arc<FlowPlan>,
    running: Option<StreamId>,
    /// By stream: its rows, before any were withdrawn.
    streams: Vec<Option<Batch>>,
    /// By step.
    steps: BTreeMap<usize, StepLog>,
    /// The streams that the pass began with.
    roots: Vec<StreamId>,
    /// The source, and how many of its records could not be read.
    malformed: Option<(Arc<str>, usize)>,
}

#[derive(Default)]
struct StepLog {
    /// The records that were withdrawn before the step ran.
    withdrawn: Option<BooleanBuffer>,
    outputs: Vec<StreamId>,
    /// The rows of its input that have ended here.
    ends: Vec<(Movement, BooleanBuffer)>,
}

#[derive(Default)]
pub struct Flow {
    pub postings: Postings,
    /// For each rejected record, the measures of its rejected rows.
    pub rejected: BTreeMap<usize, Sums>,
}

impl Pass {
    pub(crate) fn log_flow(&mut self, plan: Option<&Arc<FlowPlan>>) {
        self.flow = plan.map(|plan| FlowLog {
            plan: plan.clone(),
            running: None,
            streams: vec![None; plan.streams.len()],
            steps: BTreeMap::new(),
            roots: Vec::new(),
            malformed: None,
        });
    }

    pub(crate) fn log_step(&mut self, step: StreamId) {
        let Some(log) = &mut self.flow else { return };
        log.running = Some(step);
        if self.withdrawn.is_some() {
            log.steps.entry(step.0).or_default().withdrawn.clone_from(&self.withdrawn);
        }
    }

    /// Call it before any stream begins.
    pub(crate) fn log_rejects_of_source(&mut self, source: &Arc<str>) {
        self.flow.iter_mut().for_each(|log| log.malformed = Some((source.clone(), self.rejects.len())));
    }

    pub(super) fn log_stream(&mut self, stream: StreamId, batch: &Batch) {
        let Some(log) = self.flow.as_mut().filter(|log| log.plan.streams[stream.0].readers > 0) else { return };
        log.streams[stream.0] = Some(batch.clone());
        match log.running {
            Some(step) => log.steps.entry(step.0).or_default().outputs.push(stream),
            None => log.roots.push(stream),
        }
    }

    pub(super) fn log_end(&mut self, movement: Movement, rows: impl FnOnce() -> BooleanBuffer) {
        if let Some(FlowLog { running: Some(step), steps, .. }) = &mut self.flow {
            steps.entry(step.0).or_default().ends.push((movement, rows()));
        }
    }

    pub(super) fn log_refusals(&mut self, batch: &Batch, refusals: &[Refusal]) {
        let Some(input) = self.flow.as_ref().and_then(FlowLog::input).cloned() else { return };
        for (movement, are_duplicates) in [(Movement::Rejected, false), (Movement::Duplicate, true)] {
            let own = refusals.iter().filter(|refusal| (refusal.reason == Reason::Duplicate) == are_duplicates);
            let rows = &batch.live & &rows_of(batch.live.len(), own.map(|refusal| refusal.row));
            // A rerun withholds a record after its step has run, and that may have been an `explode`.
            let rows = if has_same_rows(&input, batch) {
                rows
            } else {
                &input.live & &rows_from(&input, Some(&self.traced(batch, &rows)))
            };
            self.log_end(movement, || rows);
        }
    }

    /// Counts those of the `rows` that this step has dropped as duplicates as rejected instead.
    pub(super) fn log_as_rejected(&mut self, step: StreamId, rows: &BooleanBuffer) {
        let Some(StepLog { ends, .. }) = self.flow.as_mut().and_then(|log| log.steps.get_mut(&step.0)) else { return };
        let mut rejected = Vec::new();
        for (_, duplicates) in ends.iter_mut().filter(|(movement, _)| *movement == Movement::Duplicate) {
            rejected.push((Movement::Rejected, &*duplicates & rows));
            *duplicates = &*duplicates & &!rows;
        }
        ends.extend(rejected);
    }

    /// Call it after the last step. `arrival` says how the rows came into the pass.
    pub fn take_flow(&mut self, arrival: Movement) -> Flow {
        let Some(log) = self.flow.take() else { return Flow::default() };
        let mut accounts = Accounts {
            log: &log,
            withdrawn: self.withdrawn.as_ref(),
            flow: Flow::default(),
            rejected_copies: HashSet::new(),
            unwanted: BTreeMap::new(),
        };
        if let Some((source, records)) = &log.malformed {
            accounts.post(arrival, source, &Tally::of(*records as u64));
            accounts.post(Movement::Rejected, source, &Tally::of(*records as u64));
        }
        for (root, batch) in log.roots.iter().filter_map(|root| log.rows(*root)) {
            accounts.post_rows(arrival, root, root, &batch.live);
        }
        log.plan.steps.iter().for_each(|step| accounts.add_step(step));
        accounts.add_copies();
        accounts.flow
    }
}

impl FlowLog {
    /// The rows that the running step has been given.
    fn input(&self) -> Option<&Batch> {
        let step = self.plan.steps.iter().find(|step| self.running == Some(step.output))?;
        self.streams[step.inputs[0].0].as_ref()
    }

    fn rows(&self, stream: StreamId) -> Option<(StreamId, &Batch)> {
        Some((stream, self.streams[stream.0].as_ref()?))
    }

    fn tally(&self, stream: StreamId, rows: &BooleanBuffer) -> Tally {
        let tally = |(_, batch): (_, &Batch)| self.plan.streams[stream.0].measures.tally(&batch.columns, rows);
        self.rows(stream).map(tally).unwrap_or_default()
    }
}

/// The rows of `batch` that come from these records.
fn rows_from(batch: &Batch, records: Option<&BooleanBuffer>) -> BooleanBuffer {
    let length = batch.live.len();
    let rows = |records: &BooleanBuffer| BooleanBuffer::collect_bool(length, |row| records.value(batch.origin(row)));
    records.map_or_else(|| BooleanBuffer::new_unset(length), rows)
}

/// Whether each row of `output` is the row of `input` at the same position.
fn has_same_rows(input: &Batch, output: &Batch) -> bool {
    let origins = |batch: &Batch| batch.origins.as_ref().map(|origins| Arc::as_ptr(origins).addr());
    input.live.len() == output.live.len() && origins(input) == origins(output)
}

struct Accounts<'a> {
    log: &'a FlowLog,
    withdrawn: Option<&'a BooleanBuffer>,
    flow: Flow,
    /// Each record and copy that is in `flow.rejected`. Several branches may have rejected it.
    rejected_copies: HashSet<(usize, u64)>,
    /// For each stream with several readers, the rows that each reader has filtered.
    unwanted: BTreeMap<usize, Vec<BooleanBuffer>>,
}

impl Accounts<'_> {
    fn post(&mut self, movement: Movement, place: &str, tally: &Tally) {
        let place = if movement == Movement::Delivered { place.trim_start_matches(SINK_LABEL) } else { place };
        self.flow.postings.post(Account::Flow, movement, place, tally);
    }

    /// The end of a stream that nothing reads has no label, so its rows go under the stream's.
    fn post_rows(&mut self, movement: Movement, place: StreamId, stream: StreamId, rows: &BooleanBuffer) {
        let log = self.log;
        if rows.count_set_bits() > 0 {
            let labels = [place, stream].map(|id| &*log.plan.streams[id.0].label);
            self.post(movement, labels[usize::from(labels[0].is_empty())], &log.tally(stream, rows));
        }
    }

    fn add_step(&mut self, step: &FlowStep) {
        let log = self.log;
        let nothing = StepLog::default();
        let done = log.steps.get(&step.output.0).unwrap_or(&nothing);
        let outputs = Vec::from_iter(done.outputs.iter().filter_map(|output| log.rows(*output)));
        let mut added = Tally::default();
        let mut makes_rows = false;
        for (stream, input) in step.inputs.iter().filter_map(|input| log.rows(*input)) {
            let none = BooleanBuffer::new_unset(input.live.len());
            let ended = done.ends.iter().fold(none.clone(), |all, (_, rows)| &all | rows);
            makes_rows = step.is_union || outputs.iter().any(|(_, output)| !has_same_rows(input, output));
            let continued = if makes_rows {
                let continued = &input.live & &!&(&ended | &rows_from(input, done.withdrawn.as_ref()));
                added -= &log.tally(stream, &continued);
                continued
            } else {
                outputs.iter().for_each(|output| added += &self.change((stream, input), *output));
                outputs.iter().fold(none, |all, (_, output)| &all | &output.live)
            };
            self.add_ends(step.output, (stream, input), &done.ends, &continued);
        }
        if makes_rows {
            outputs.iter().for_each(|(stream, output)| added += &log.tally(*stream, &output.live));
        }
        if !added.is_nothing() {
            self.post(Movement::Added, &log.plan.streams[step.output.0].label, &added);
        }
    }

    /// By how much a step has changed the measures of the rows that it has passed on.
    fn change(&self, (from, input): (StreamId, &Batch), (to, output): (StreamId, &Batch)) -> Tally {
        let streams = &self.log.plan.streams;
        if streams[from.0].measures.are_shared(&input.columns, &streams[to.0].measures, &output.columns) {
            return Tally::default();
        }
        let mut change = self.log.tally(to, &output.live);
        change -= &self.log.tally(from, &output.live);
        change
    }

    fn add_ends(
        &mut self,
        step: StreamId,
        (stream, input): (StreamId, &Batch),
        ends: &[(Movement, BooleanBuffer)],
        continued: &BooleanBuffer,
    ) {
        let withdrawn = &input.live & &rows_from(input, self.withdrawn);
        let mut accounted = continued.clone();
        let mut filtered = BooleanBuffer::new_unset(input.live.len());
        for (movement, rows) in ends {
            let rows = match movement {
                Movement::Delivered => rows & &!&withdrawn,
                // A `dedup` or `running` passes on the rows that it has taken before.
                Movement::TakenBefore => rows & &!continued,
                _ => rows.clone(),
            };
            accounted = &accounted | &rows;
            match movement {
                Movement::Filtered if self.log.plan.streams[stream.0].readers > 1 => filtered = &filtered | &rows,
                Movement::Rejected => self.reject(step, (stream, input), &rows),
                _ => self.post_rows(*movement, step, stream, &rows),
            }
        }
        self.reject(step, (stream, input), &(&withdrawn & &!&accounted));
        if self.log.plan.streams[stream.0].readers > 1 {
            self.unwanted.entry(stream.0).or_default().push(filtered);
        }
    }

    fn reject(&mut self, step: StreamId, (stream, input): (StreamId, &Batch), rows: &BooleanBuffer) {
        self.post_rows(Movement::Rejected, step, stream, rows);
        let measures = &self.log.plan.streams[stream.0].measures;
        for row in rows.set_indices().filter(|row| self.rejected_copies.insert((input.origin(*row), input.copy(*row))))
        {
            let sums = self.flow.rejected.entry(input.origin(row)).or_default();
            for (measure, of_row) in measures.sums_of_row(&input.columns, row) {
                let sum = sums.entry(measure).or_default();
                sum.amount += &of_row.amount;
                sum.values = 1;
            }
        }
    }

    /// Readers that filter a stream only choose among its rows. So a row counts as copied only if several readers want
    /// it, and as filtered only if none does.
    fn add_copies(&mut self) {
        let log = self.log;
        for (stream, by_reader) in std::mem::take(&mut self.unwanted) {
            let Some((stream, batch)) = log.rows(StreamId(stream)) else { continue };
            let mut wanted = BooleanBuffer::new_unset(batch.live.len());
            for unwanted in by_reader {
                let own = &batch.live & &!&unwanted;
                self.post_rows(Movement::Copied, stream, stream, &(&own & &wanted));
                wanted = &wanted | &own;
            }
            self.post_rows(Movement::Filtered, stream, stream, &(&batch.live & &!&wanted));
        }
    }
}
