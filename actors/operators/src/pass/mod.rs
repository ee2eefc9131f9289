//! A pass takes one batch through the steps, and records what becomes of each record.

mod batch;
mod exchange;
mod flow;
mod hashed_keys;
mod history;
mod numbers;
mod outcome;
mod reject;
mod release;
mod withdrawal;
mod withheld;

use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use millrace_checkpoint::Movement;
use millrace_formats::Malformed;

use crate::consumers::{Memos, SkippedRows};
use crate::stateful::Sender;
use crate::{ConsumerLog, Reading, StreamId};
use batch::DIVERTED;
use flow::FlowLog;
use history::Recorder;

pub use batch::Batch;
pub use exchange::ExchangeBatch;
pub(crate) use exchange::RowSelection;
pub use flow::Flow;
pub(crate) use hashed_keys::HashedKeys;
pub use history::{CheckedKeys, Fate, HistoryEvent, PassHistory, TracedValues};
pub use numbers::RecordNumbers;
pub use outcome::PassOutcome;
pub(crate) use reject::Reason;
pub use reject::{Refusal, Reject};

/// Rows for a sink, with that sink's columns.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub sink: usize,
    pub batch: Batch,
}

pub struct Pass {
    streams: Vec<Option<Batch>>,
    /// `None` in a replay.
    sender: Option<Sender>,
    /// Whether another shard has run the chain.
    is_received: bool,
    /// For each `punctuate` step, the first record after each of its marks.
    marks: Vec<(StreamId, Vec<usize>)>,
    passed: BooleanBuffer,
    filtered: BooleanBuffer,
    diverted: BooleanBuffer,
    /// Whether a reject of the current step takes its whole record out of the pass.
    pub(crate) rejects_whole_records: bool,
    /// The records that such a reject has taken out, if there are any.
    withdrawn: Option<BooleanBuffer>,
    /// The passed records that cannot be taken back, because a window or another shard's sink has them.
    settled: BooleanBuffer,
    /// In a replay, this starts with the consumers of the earlier passes.
    consumers: ConsumerLog,
    rejects: Vec<Reject>,
    deliveries: Vec<Delivery>,
    pub(crate) readings: Vec<Reading>,
    pub(crate) pauses: Vec<(Arc<str>, Duration)>,
    /// These two are set only if an expression cites them.
    pub(crate) unit: Option<u64>,
    pub(crate) numbers: RecordNumbers,
    recorder: Option<Recorder>,
    /// See [`crate::SourceBatch::withheld`].
    pub(crate) withheld: Vec<(usize, Arc<str>)>,
    flow: Option<FlowLog>,
    hashed_keys: Vec<Arc<HashedKeys>>,
}

pub(crate) fn rows_of(length: usize, rows: impl Iterator<Item = usize>) -> BooleanBuffer {
    let mut builder = BooleanBufferBuilder::new(length);
    builder.append_n(length, false);
    rows.for_each(|row| builder.set_bit(row, true));
    builder.finish()
}

pub(crate) fn without(live: &BooleanBuffer, refusals: &[Refusal]) -> BooleanBuffer {
    live & &!&rows_of(live.len(), refusals.iter().map(|refusal| refusal.row))
}

impl Pass {
    pub(crate) fn new(streams: usize, rows: usize, sender: Option<Sender>, consumers: ConsumerLog) -> Self {
        Self {
            streams: vec![None; streams],
            sender,
            is_received: false,
            marks: Vec::new(),
            passed: BooleanBuffer::new_unset(rows),
            filtered: BooleanBuffer::new_unset(rows),
            diverted: BooleanBuffer::new_unset(rows),
            rejects_whole_records: false,
            withdrawn: None,
            settled: BooleanBuffer::new_unset(rows),
            consumers,
            rejects: Vec::new(),
            deliveries: Vec::new(),
            readings: Vec::new(),
            pauses: Vec::new(),
            unit: None,
            numbers: RecordNumbers::None,
            recorder: None,
            withheld: Vec::new(),
            flow: None,
            hashed_keys: Vec::new(),
        }
    }

    /// How many records the pass began with.
    pub fn records(&self) -> usize {
        self.passed.len()
    }

    /// Starts a stream with the records at `origins`, or with all records. Those that are already rejected are not
    /// live.
    pub(crate) fn begin(&mut self, stream: StreamId, columns: Vec<ArrayRef>, origins: Option<Arc<[u32]>>) {
        let mut batch = Batch { live: BooleanBuffer::new_set(columns[0].len()), columns, origins, copies: None };
        if !self.rejects.is_empty() {
            let rejected = rows_of(self.passed.len(), self.rejects.iter().map(|reject| reject.row));
            batch.live = BooleanBuffer::collect_bool(batch.live.len(), |row| !rejected.value(batch.origin(row)));
        }
        self.put(stream, batch);
    }

    pub(crate) fn refuse_malformed(&mut self, source: &Arc<str>, malformed: Vec<Malformed>) {
        let reject =
            |Malformed { row, detail }| Reject { row, step: source.clone(), reason: Reason::Malformed, detail };
        self.rejects.extend(malformed.into_iter().map(reject));
    }

    /// The stream's rows in this pass, if it has any.
    pub(crate) fn get(&self, stream: StreamId) -> Option<Batch> {
        self.rows(stream).cloned()
    }

    pub(crate) fn rows(&self, stream: StreamId) -> Option<&Batch> {
        self.streams[stream.0].as_ref()
    }

    pub(crate) fn delivered(&self, sink: usize) -> Option<&Batch> {
        self.deliveries.iter().find(|delivery| delivery.sink == sink).map(|delivery| &delivery.batch)
    }

    pub(crate) fn put(&mut self, stream: StreamId, mut batch: Batch) {
        self.record_values(stream, &batch);
        self.log_stream(stream, &batch);
        self.drop_withdrawn(&mut batch);
        self.streams[stream.0] = (batch.live.count_set_bits() > 0).then_some(batch);
    }

    pub(crate) fn is_received(&self) -> bool {
        self.is_received
    }

    pub(crate) fn consumers(&self) -> &ConsumerLog {
        &self.consumers
    }

    /// The name of its records' sender within their source.
    pub fn sender_name(&self) -> Option<&str> {
        self.sender.as_ref().map(|(_, name)| &**name)
    }

    pub(crate) fn sender(&self) -> Option<&Sender> {
        self.sender.as_ref()
    }

    /// Adds a step's marks. A replay adds none, because its records have lost their place in the input.
    pub(crate) fn punctuate(&mut self, step: StreamId, marks: Vec<usize>) {
        self.marks.extend(self.sender.is_some().then_some((step, marks)));
    }

    /// The first record after each mark of these steps. Marks at the same place count as one.
    pub(crate) fn marks(&self, steps: &[StreamId]) -> Vec<usize> {
        let theirs = self.marks.iter().filter(|(step, _)| steps.contains(step));
        let mut marks = Vec::from_iter(theirs.flat_map(|(_, marks)| marks.iter().copied()));
        marks.sort_unstable();
        marks.dedup();
        marks
    }

    /// Rejects these rows of `batch`, and drops them from it.
    pub(crate) fn refuse(&mut self, step: &Arc<str>, batch: &mut Batch, refusals: Vec<Refusal>) {
        if refusals.is_empty() {
            return;
        }
        self.log_refusals(batch, &refusals);
        batch.live = without(&batch.live, &refusals);
        if self.rejects_whole_records {
            let failed = refusals.iter().filter(|refusal| refusal.reason != Reason::Duplicate);
            self.withdraw(rows_of(self.passed.len(), failed.map(|refusal| batch.origin(refusal.row))));
        }
        self.rejects.extend(refusals.into_iter().map(|Refusal { row, reason, detail }| Reject {
            row: batch.origin(row),
            step: step.clone(),
            reason,
            detail,
        }));
    }

    fn traced(&self, batch: &Batch, rows: &BooleanBuffer) -> BooleanBuffer {
        match batch.origins {
            None => rows.clone(),
            Some(_) => rows_of(self.passed.len(), rows.set_indices().map(|row| batch.origin(row))),
        }
    }

    /// Drops the rows of `batch` that are not `kept`, and counts them as filtered on this branch.
    pub(crate) fn filter(&mut self, batch: &mut Batch, kept: &BooleanBuffer) {
        self.log_end(Movement::Filtered, || &batch.live & &!kept);
        let records = self.drop_rows(batch, kept);
        self.record_filtered(records);
    }

    /// Returns the records of the rows that are not `kept`.
    fn drop_rows(&mut self, batch: &mut Batch, kept: &BooleanBuffer) -> BooleanBuffer {
        let records = self.traced(batch, &(&batch.live & &!kept));
        self.filtered = &self.filtered | &records;
        batch.live = &batch.live & kept;
        records
    }

    /// Moves these rows of `batch` to another stream.
    pub(crate) fn branch(&mut self, stream: StreamId, batch: &mut Batch, rows: &BooleanBuffer) {
        let branched = Batch { live: &batch.live & rows, ..batch.clone() };
        self.record_branch(stream, &branched);
        self.put(stream, branched);
        batch.live = &batch.live & &!rows;
    }

    /// Moves duplicates to another stream. The books count them as duplicates, wherever they end.
    pub(crate) fn divert(&mut self, stream: StreamId, batch: &mut Batch, duplicates: &[Refusal]) {
        if duplicates.is_empty() {
            return;
        }
        let live = rows_of(batch.live.len(), duplicates.iter().map(|duplicate| duplicate.row));
        self.diverted = &self.diverted | &self.traced(batch, &live);
        batch.live = &batch.live & &!&live;
        let copies = Some((0..live.len()).map(|row| batch.copy(row) | DIVERTED).collect());
        let diverted = Batch { live, copies, ..batch.clone() };
        self.record_branch(stream, &diverted);
        self.put(stream, diverted);
    }

    /// In a replay, drops the rows that this sink or step has already consumed, and returns them.
    pub(crate) fn skip_consumed(&mut self, consumer: &str, batch: &mut Batch) -> SkippedRows {
        let skipped = self.consumers.skipped(consumer, batch);
        self.skip(&skipped, batch);
        skipped
    }

    pub(crate) fn skip(&mut self, skipped: &SkippedRows, batch: &mut Batch) {
        if let Some(rows) = skipped.rows(batch) {
            self.log_end(Movement::TakenBefore, || &batch.live & &rows);
            self.drop_rows(batch, &!&rows);
        }
    }

    /// Logs that this sink or step has consumed the batch's rows, and what it has added to each.
    pub(crate) fn note_consumed(&mut self, consumer: &Arc<str>, batch: &Batch, memos: Option<Memos>) {
        self.record_taken(consumer, batch);
        self.consumers.add(consumer, batch, memos);
    }

    /// Logs the rows as consumed, and counts them as passed. Returns their records.
    fn pass_on(&mut self, consumer: &Arc<str>, batch: &Batch) -> BooleanBuffer {
        self.note_consumed(consumer, batch, None);
        let rows = match &batch.copies {
            Some(copies) => &batch.live & &BooleanBuffer::collect_bool(copies.len(), |row| copies[row] & DIVERTED == 0),
            None => batch.live.clone(),
        };
        let records = self.traced(batch, &rows);
        self.passed = &self.passed | &records;
        records
    }

    /// Notes that the rows have reached a window or a stitch.
    pub(crate) fn accept(&mut self, consumer: &Arc<str>, batch: &Batch) {
        self.log_end(Movement::Taken, || batch.live.clone());
        let records = self.pass_on(consumer, batch);
        self.settled = &self.settled | &records;
    }

    pub(crate) fn deliver(&mut self, sink: usize, label: &Arc<str>, mut batch: Batch) {
        self.drop_withdrawn(&mut batch);
        self.log_end(Movement::Delivered, || batch.live.clone());
        self.pass_on(label, &batch);
        if batch.live.count_set_bits() > 0 {
            self.deliveries.push(Delivery { sink, batch });
        }
    }

    /// The approximate memory that the pass keeps alive, including text that a lookup store owns.
    pub fn memory(&self) -> usize {
        let batches = self.streams.iter().flatten().chain(self.deliveries.iter().map(|delivery| &delivery.batch));
        let mut columns: Vec<&ArrayRef> = batches.flat_map(|batch| &batch.columns).collect();
        columns.sort_by_key(|column| Arc::as_ptr(column).addr());
        columns.dedup_by_key(|column| Arc::as_ptr(column).addr());
        let size = |column: &ArrayRef| match (column.as_string_view_opt(), column.as_binary_view_opt()) {
            (Some(texts), _) => size_of_val(&texts.views()[..]) + texts.total_buffer_bytes_used(),
            (_, Some(bytes)) => size_of_val(&bytes.views()[..]) + bytes.total_buffer_bytes_used(),
            _ => column.get_buffer_memory_size(),
        };
        let rejects = self.rejects.iter().map(|reject| size_of::<Reject>() + reject.detail.len());
        columns.into_iter().map(size).chain(rejects).sum()
    }
}
