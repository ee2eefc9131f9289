//! A block has all that the trail keeps of one batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use bincode::{Decode, Encode};
use millrace_formats::Type;

use millrace_operators::{
    Batch, CheckedKeys, Delivery, Fate, HistoryEvent, PassHistory, RecordNumbers, Reject, TracedValues,
};

use super::index::Contents;
use super::table::{FrameData, RecordList, Table, live_rows};
use crate::plan::{AppPlan, SinkPlan};

/// A pass, as the sequencer hands it to the trail.
pub(crate) struct FinishedPass {
    /// The unit that has read the records. It is an earlier one if they are replayed.
    pub(crate) reading_unit: u64,
    pub(crate) records: usize,
    /// An emitted row has its number among the rows of its step in that unit. A row of the ledger has none.
    pub(crate) numbers: RecordNumbers,
    /// Only those of the sinks that keep their rows.
    pub(crate) deliveries: Vec<Delivery>,
    /// These two are empty unless the app traces. Duplicates are in the history, and not among the rejects.
    pub(crate) history: PassHistory,
    pub(crate) rejects: Vec<Reject>,
}

#[derive(Encode, Decode)]
pub(super) struct Block {
    pub(super) unit: u64,
    pub(super) reading_unit: u64,
    pub(super) emitted_by: Option<Arc<str>>,
    pub(super) records: u32,
    pub(super) numbers: RecordNumbers,
    pub(super) values: Vec<Values>,
    pub(super) events: Vec<Event>,
    pub(super) dedups: Vec<Dedup>,
    pub(super) rows: Vec<SinkRows>,
}

/// The traced fields, as one stream had them.
#[derive(Encode, Decode)]
pub(super) struct Values {
    /// The position of each column among the traced fields.
    pub(super) fields: Vec<usize>,
    pub(super) table: Table,
}

#[derive(Encode, Decode)]
pub(super) struct Event {
    pub(super) step: Arc<str>,
    pub(super) kind: EventKind,
    pub(super) records: RecordList,
}

#[derive(Encode, Decode)]
pub(super) enum EventKind {
    Filtered,
    Unread,
    Branched,
    Duplicate,
    Taken,
    Rejected { reason: String, detail: String },
}

/// The hash of each key that a `dedup` has checked. A duplicate finds its original by it.
#[derive(Encode, Decode)]
pub(super) struct Dedup {
    pub(super) step: Arc<str>,
    pub(super) new: Table,
    pub(super) repeated: Table,
}

#[derive(Encode, Decode)]
pub(super) struct SinkRows {
    /// The position among the layout's sinks.
    pub(super) sink: usize,
    /// With `partitions`, a further `int` column has the position of each row's partition.
    pub(super) table: Table,
    pub(super) partitions: Vec<String>,
}

impl Event {
    fn of(HistoryEvent { step, fate, records }: &HistoryEvent) -> Self {
        let kind = match fate {
            Fate::Filtered => EventKind::Filtered,
            Fate::Unread => EventKind::Unread,
            Fate::Branched => EventKind::Branched,
            Fate::Duplicate => EventKind::Duplicate,
            Fate::Taken => EventKind::Taken,
        };
        Self { step: step.clone(), kind, records: RecordList::of_bits(records) }
    }

    /// One event for all records with the same message.
    fn of_rejects(rejects: &[Reject]) -> impl Iterator<Item = Self> {
        let mut alike = BTreeMap::<_, Vec<u32>>::new();
        for reject in rejects {
            alike.entry((&reject.step, reject.reason(), &reject.detail)).or_default().push(reject.row as u32);
        }
        alike.into_iter().map(|((step, reason, detail), records)| Self {
            step: step.clone(),
            kind: EventKind::Rejected { reason: reason.to_owned(), detail: detail.clone() },
            records: RecordList::Listed(records),
        })
    }
}

impl Dedup {
    fn pack(
        CheckedKeys { step, new, repeated, hashes }: &CheckedKeys,
        data: &mut FrameData,
        contents: &mut Contents,
    ) -> Self {
        let mut by_row = vec![0; new.live.len()];
        hashes.iter().flatten().for_each(|(row, hash)| by_row[*row] = *hash);
        let mut table = |batch: &Batch, is_indexed: bool| {
            let rows = live_rows(batch);
            let hashes = rows.iter().map(|row| by_row[*row as usize]);
            if is_indexed {
                contents.add_hashes(hashes.clone());
            }
            data.add_numbers(batch, &rows, hashes)
        };
        Self { step: step.clone(), new: table(new, true), repeated: table(repeated, false) }
    }
}

impl SinkRows {
    fn pack(plan: &SinkPlan, sink: usize, batch: &Batch, data: &mut FrameData) -> Self {
        let rows = live_rows(batch);
        let types = plan.schema.fields.iter().map(|field| field.ty);
        if !plan.format.has_partitions() {
            return Self { sink, table: data.add(batch, &rows, types), partitions: Vec::new() };
        }
        let partitions = plan.format.partitions(&plan.schema, &batch.columns, batch.live.set_indices());
        let mut positions = vec![0; batch.live.len()];
        for (position, its_rows) in (0..).zip(partitions.values()) {
            its_rows.iter().for_each(|row| positions[*row] = position);
        }
        let mut batch = batch.clone();
        batch.columns.push(Arc::new(Int64Array::from(positions)) as ArrayRef);
        let table = data.add(&batch, &rows, types.chain([Type::Int]));
        Self { sink, table, partitions: partitions.into_keys().collect() }
    }
}

impl Block {
    /// Packs the pass into `data`, and adds it to the file's `contents` as their last frame.
    pub(super) fn pack(
        app: &AppPlan,
        unit: u64,
        pass: &FinishedPass,
        data: &mut FrameData,
        contents: &mut Contents,
    ) -> Self {
        let mut values = Vec::new();
        for (TracedValues { fields, batch }, trace) in pass.history.values.iter().zip(app.trace.iter().cycle()) {
            let rows = live_rows(batch);
            contents.add_values(&trace.fields, fields, &batch.columns, &rows);
            let table = data.add(batch, &rows, fields.iter().map(|at| trace.fields.fields[*at].ty));
            values.push(Values { fields: fields.clone(), table });
        }
        let dedups = pass.history.checked_keys.iter().map(|keys| Dedup::pack(keys, data, contents)).collect();
        let rows = pass.deliveries.iter().map(|Delivery { sink, batch }| {
            let position = app.sinks[..*sink].iter().filter(|earlier| earlier.keeps_rows).count();
            SinkRows::pack(&app.sinks[*sink], position, batch, data)
        });
        Self {
            unit,
            reading_unit: pass.reading_unit,
            emitted_by: pass.history.emitted_by.clone(),
            records: pass.records as u32,
            numbers: pass.numbers.clone(),
            values,
            events: pass.history.events.iter().map(Event::of).chain(Event::of_rejects(&pass.rejects)).collect(),
            dedups,
            rows: rows.collect(),
        }
    }
}
