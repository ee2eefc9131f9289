//! Rejected records: as JSON lines, and as they are held for a replay.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::codec::Added;
use millrace_checkpoint::{Held, HeldKind, HeldRecord, Movement, RecordConsumer, Replay, Revision, Sums, Tally};
use millrace_connectors::reject_line::RejectLine;
use millrace_formats::{RawRecords, Schema};
use millrace_operators::{ConsumerLog, Consumption, Reject, StatefulStep, held_fields, held_values};

use super::shared::Shared;
use super::unit::UnitInfo;
use crate::values::csv_line;

const USUAL_LINE_BYTES: usize = 320;

/// Where a pass's rows came from.
pub(super) enum Origin {
    /// Input records, and the time of their unit.
    Records(RawRecords, i64),
    Replayed(Vec<HeldRecord>),
    /// Rows that a stateful step has emitted. Only totals have revisions.
    Rows {
        step: Arc<StatefulStep>,
        columns: Vec<ArrayRef>,
        emitted_at: i64,
        revisions: Vec<Option<Revision>>,
        /// How many rows the step has emitted before these, in the same unit.
        earlier: u64,
    },
    /// The unit's own row in the `ledger` stream.
    Ledger((Schema, Vec<ArrayRef>)),
}

/// The rejects of one pass.
pub(super) struct Rejects {
    pub(super) lines: Vec<Reject>,
    pub(super) consumers: ConsumerLog,
    pub(super) origin: Origin,
    /// In a rerun, the records whose rows and reject lines are written. `None` stands for all.
    pub(super) written: Option<BooleanBuffer>,
    /// The measures of each rejected record, by its row.
    pub(super) sums: BTreeMap<usize, Sums>,
    /// The lines, if a worker has encoded them.
    pub(super) encoded: Option<Vec<u8>>,
}

pub(super) fn slot_of(shared: &Shared, step: &str) -> Option<u64> {
    shared.store.slots().find(|(name, _)| *name == step).map(|(_, slot)| slot)
}

impl Origin {
    /// How the rows come into the flow.
    pub(super) fn arrival(&self) -> Movement {
        match self {
            Self::Records(..) | Self::Ledger(_) => Movement::Read,
            Self::Replayed(_) => Movement::Replayed,
            Self::Rows { .. } => Movement::Emitted,
        }
    }

    /// The record's number in its file.
    pub(super) fn number(&self, row: usize) -> Option<u64> {
        match self {
            Self::Records(raw, _) => Some(raw.record_number(row)),
            Self::Replayed(records) => Some(records[row].number).filter(|number| *number > 0),
            Self::Rows { .. } | Self::Ledger(_) => None,
        }
    }

    fn bytes(&self, row: usize) -> Cow<'_, [u8]> {
        match self {
            Self::Records(raw, _) => raw.bytes(row),
            Self::Replayed(records) => Cow::Borrowed(&records[row].raw),
            Self::Rows { step, columns, .. } => Cow::Owned(csv_line(step.output_schema(), columns, row)),
            Self::Ledger((schema, columns)) => Cow::Owned(csv_line(schema, columns, row)),
        }
    }

    /// The stored values from which a replay rebuilds an emitted row. An input record is rebuilt from its bytes
    /// instead.
    fn values(&self, row: usize) -> Vec<Vec<u8>> {
        match self {
            Self::Rows { columns, .. } => held_values(columns, row),
            Self::Replayed(records) => records[row].values.to_vec(),
            Self::Records(..) | Self::Ledger(_) => Vec::new(),
        }
    }

    pub(super) fn serial(&self, row: usize) -> u64 {
        match self {
            Self::Rows { earlier, .. } => earlier + row as u64 + 1,
            Self::Replayed(records) => *records[row].serial,
            Self::Records(..) | Self::Ledger(_) => 0,
        }
    }

    fn revision(&self, row: usize) -> Option<Revision> {
        match self {
            Self::Rows { revisions, .. } => revisions.get(row).copied().flatten(),
            Self::Replayed(records) => *records[row].revision,
            Self::Records(..) | Self::Ledger(_) => None,
        }
    }
}

impl Rejects {
    pub(super) fn written_lines(&self) -> impl Iterator<Item = &Reject> {
        self.lines.iter().filter(|line| self.written.as_ref().is_none_or(|written| written.value(line.row)))
    }

    pub(super) fn encode(&self, info: &UnitInfo) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.lines.len() * USUAL_LINE_BYTES);
        let file = info.path.as_ref().map(|path| path.to_string_lossy());
        for reject in self.written_lines() {
            let record = self.origin.number(reject.row);
            let bytes = self.origin.bytes(reject.row);
            let step = &*reject.step;
            let reason = reject.reason();
            let detail = &*reject.detail;
            RejectLine { file: file.as_deref(), record, step, reason, detail }.write(&bytes, &mut out);
        }
        out
    }

    /// Describes the first reject that is not a duplicate.
    pub(super) fn first(&self) -> Option<String> {
        let first = self.lines.iter().find(|line| !line.is_duplicate())?;
        Some(format!("record {}: {}", self.origin.number(first.row)?, first.detail))
    }

    /// The rejects to hold for a replay. A replay cannot help a duplicate, so those are left out.
    pub(super) fn to_hold(&self, shared: &Shared) -> Vec<HeldRecord> {
        let consumer = |Consumption { label, copy, memo }| {
            let lineage = shared.app.graph.lineage(&label).unwrap_or_default();
            RecordConsumer { label: label.to_string(), slot: slot_of(shared, &label), copy, memo, lineage }
        };
        let held = |lines: &[Reject]| {
            let refusals = || lines.iter().filter(|line| !line.is_duplicate());
            let Reject { row, step, detail, .. } = refusals().next()?;
            Some(HeldRecord {
                number: self.origin.number(*row).unwrap_or(0),
                raw: self.origin.bytes(*row).into_owned(),
                reasons: refusals().map(|line| line.reason().to_owned()).collect(),
                step: step.to_string(),
                detail: detail.clone(),
                consumers: self.consumers.of(*row).map(consumer).collect(),
                values: Added(self.origin.values(*row)),
                revision: Added(self.origin.revision(*row)),
                serial: Added(self.origin.serial(*row)),
                sums: Added(self.sums.get(row).cloned().unwrap_or_default()),
            })
        };
        self.lines.chunk_by(|one, next| one.row == next.row).filter_map(held).collect()
    }

    /// What the sink for rejects must add to the held ones, if the app holds any.
    pub(super) fn newly_held(&self) -> Tally {
        let is_held = match &self.origin {
            Origin::Records(raw, _) => !raw.are_partial(),
            Origin::Rows { .. } => true,
            Origin::Replayed(_) | Origin::Ledger(_) => false,
        };
        let records = self
            .lines
            .chunk_by(|one, next| one.row == next.row)
            .filter(|lines| is_held && !lines.iter().all(Reject::is_duplicate));
        let mut tally = Tally::default();
        for lines in records {
            tally.count += 1;
            self.sums.get(&lines[0].row).into_iter().for_each(|sums| tally.add_sums(sums));
        }
        tally
    }

    /// The batch to store for records that are rejected for the first time. What a replay rejects again stays in its
    /// old batch.
    pub(super) fn held(&self, info: &UnitInfo, shared: &Shared) -> Option<Held> {
        let (kind, preamble, read_at) = match &self.origin {
            Origin::Records(raw, read_at) if !raw.are_partial() => (HeldKind::Records, raw.preamble(), read_at),
            Origin::Rows { step, emitted_at, .. } => {
                let slot = slot_of(shared, step.name());
                let fields = held_fields(step.output_schema());
                (HeldKind::Rows { step: step.name().to_owned(), slot, fields }, &[][..], emitted_at)
            }
            Origin::Records(..) | Origin::Replayed(_) | Origin::Ledger(_) => return None,
        };
        let records = Some(self.to_hold(shared)).filter(|records| !records.is_empty())?;
        let name = info.path.as_ref().map(|path| path.as_os_str().as_bytes().to_vec()).unwrap_or_default();
        let envelope =
            info.texts.iter().filter(|(name, _)| name.starts_with("header.") || name.starts_with("trailer."));
        Some(Held {
            origin: Replay { of_unit: info.unit, source: info.source.clone(), name },
            read_at: *read_at,
            envelope: envelope.cloned().collect(),
            preamble: preamble.to_vec(),
            records,
            kind: Added(kind),
        })
    }
}
