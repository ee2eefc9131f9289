//! What became of each record of a pass, step by step. Only the passes of an app with `trace` have a history.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;

use super::{Batch, Pass, Refusal, rows_of};
use crate::StreamId;
use crate::graph::TracedStreams;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Filtered,
    /// The records were in a stream that nothing reads.
    Unread,
    /// The step sent the records to a side output, such as the `else` of a `filter`.
    Branched,
    /// A `dedup` had their keys already.
    Duplicate,
    /// A stateful step has the records in its state.
    Taken,
}

pub struct HistoryEvent {
    /// The label of the step. With `Branched` and `Unread`, it is the label of the stream.
    pub step: Arc<str>,
    pub fate: Fate,
    /// One bit for each record of the pass.
    pub records: BooleanBuffer,
}

/// The traced fields that one stream has.
pub struct TracedValues {
    /// For each column of `batch`, its position among the traced fields.
    pub fields: Vec<usize>,
    pub batch: Batch,
}

/// The rows that a `dedup` has checked. The batches have no columns.
pub struct CheckedKeys {
    pub step: Arc<str>,
    pub new: Batch,
    pub repeated: Batch,
    /// For each group: its rows, each with the hash of its key.
    pub hashes: Vec<Vec<(usize, u64)>>,
}

#[derive(Default)]
pub struct PassHistory {
    /// The stateful step that has emitted the rows, unless they are input records.
    pub emitted_by: Option<Arc<str>>,
    /// In the order in which the steps ran. Rejects and the sinks' rows are in the pass's outcome instead.
    pub events: Vec<HistoryEvent>,
    pub values: Vec<TracedValues>,
    pub checked_keys: Vec<CheckedKeys>,
}

/// Collects the history while the pass runs. It shares columns and masks, and copies no value.
pub(super) struct Recorder {
    streams: Arc<TracedStreams>,
    /// The output of the step that is running.
    step: StreamId,
    history: PassHistory,
}

impl Pass {
    /// Call it before the first stream begins.
    pub(crate) fn record_history(&mut self, streams: Option<&Arc<TracedStreams>>) {
        let recorder = |streams: &Arc<TracedStreams>| Recorder {
            streams: streams.clone(),
            step: StreamId(0),
            history: PassHistory::default(),
        };
        self.recorder = streams.map(recorder);
    }

    pub(crate) fn record_emitter(&mut self, step: &str) {
        self.recorder.iter_mut().for_each(|recorder| recorder.history.emitted_by = Some(step.into()));
    }

    pub(crate) fn is_traced(&self) -> bool {
        self.recorder.is_some()
    }

    pub fn take_history(&mut self) -> Option<PassHistory> {
        self.recorder.take().map(|recorder| recorder.history)
    }

    pub(crate) fn enter_step(&mut self, output: StreamId) {
        self.recorder.iter_mut().for_each(|recorder| recorder.step = output);
    }

    pub(super) fn record_values(&mut self, stream: StreamId, batch: &Batch) {
        let Some(Recorder { streams, history, .. }) = &mut self.recorder else { return };
        let Some(traced) = streams.with_values(stream) else { return };
        let columns = traced.positions.iter().map(|at| batch.columns[*at].clone()).collect();
        // A malformed record is not live in its first stream, but can still be found by its good fields.
        let live = if traced.is_first { BooleanBuffer::new_set(batch.live.len()) } else { batch.live.clone() };
        history
            .values
            .push(TracedValues { fields: traced.fields.clone(), batch: Batch { columns, live, ..batch.clone() } });
    }

    /// Records that the running step has dropped these records.
    pub(super) fn record_filtered(&mut self, records: BooleanBuffer) {
        let Some(Recorder { streams, step, .. }) = &self.recorder else { return };
        let (step, fate) = match streams.unread_input(*step) {
            Some(input) => (streams.label(input), Fate::Unread),
            None => (streams.label(*step), Fate::Filtered),
        };
        self.record(HistoryEvent { step, fate, records });
    }

    pub(super) fn record_branch(&mut self, stream: StreamId, batch: &Batch) {
        let Some(Recorder { streams, .. }) = &self.recorder else { return };
        let step = streams.label(stream);
        self.record(HistoryEvent { step, fate: Fate::Branched, records: self.traced(batch, &batch.live) });
    }

    /// Records the rows as taken, if `consumer` is a stateful step.
    pub(super) fn record_taken(&mut self, consumer: &Arc<str>, batch: &Batch) {
        // The labels of all other consumers have a dot.
        if self.recorder.is_some() && !consumer.contains('.') {
            let records = self.traced(batch, &batch.live);
            self.record(HistoryEvent { step: consumer.clone(), fate: Fate::Taken, records });
        }
    }

    /// `batch` still has the `duplicates` among its live rows.
    pub(crate) fn record_keys(
        &mut self,
        step: &Arc<str>,
        batch: &Batch,
        hashes: Vec<Vec<(usize, u64)>>,
        duplicates: &[Refusal],
    ) {
        let Some(Recorder { history, .. }) = &mut self.recorder else { return };
        let repeated = rows_of(batch.live.len(), duplicates.iter().map(|duplicate| duplicate.row));
        let new = Batch { columns: Vec::new(), live: &batch.live & &!&repeated, ..batch.clone() };
        let repeated = Batch { live: repeated, ..new.clone() };
        let records = rows_of(self.passed.len(), duplicates.iter().map(|duplicate| batch.origin(duplicate.row)));
        history.checked_keys.push(CheckedKeys { step: step.clone(), new, repeated, hashes });
        self.record(HistoryEvent { step: step.clone(), fate: Fate::Duplicate, records });
    }

    fn record(&mut self, event: HistoryEvent) {
        if let Some(recorder) = self.recorder.as_mut().filter(|_| event.records.count_set_bits() > 0) {
            recorder.history.events.push(event);
        }
    }
}
