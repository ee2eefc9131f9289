//! Rejected records: as JSON lines, and as they are held for a replay.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;

use arrow_array::ArrayRef;
use millrace_checkpoint::{Held, HeldRecord, Replay, Taker};
use millrace_formats::{OutputFormat, RawRecords, Schema};
use millrace_operators::{Reject, Takers, Taking};

use super::Shared;
use super::unit::Label;
use crate::reject_line::RejectLine;

/// Where a pass's rows came from.
pub(super) enum Origin {
    /// With the time of their unit.
    Records(RawRecords, i64),
    Replayed(Vec<HeldRecord>),
    /// A stateful step gave them out. They have no bytes of their own, so a reject shows them as a line of CSV.
    Rows(Schema, Vec<ArrayRef>),
}

/// Those of one pass.
pub(super) struct Rejects {
    pub(super) lines: Vec<Reject>,
    pub(super) takers: Takers,
    pub(super) origin: Origin,
}

impl Origin {
    /// In its file.
    pub(super) fn number(&self, row: usize) -> Option<u64> {
        match self {
            Self::Records(raw, _) => Some(raw.record_number(row)),
            Self::Replayed(records) => Some(records[row].number),
            Self::Rows(..) => None,
        }
    }

    fn bytes(&self, row: usize) -> Cow<'_, [u8]> {
        match self {
            Self::Records(raw, _) => raw.bytes(row),
            Self::Replayed(records) => Cow::Borrowed(&records[row].raw),
            Self::Rows(schema, columns) => {
                let mut line = Vec::new();
                OutputFormat::default().bare_rows(schema, columns, &[row], &mut line);
                line.pop();
                Cow::Owned(line)
            }
        }
    }
}

impl Rejects {
    pub(super) fn encode(&self, label: &Label, out: &mut Vec<u8>) {
        let file = label.path.as_ref().map(|path| path.to_string_lossy());
        for reject in &self.lines {
            let (record, bytes) = (self.origin.number(reject.row), self.origin.bytes(reject.row));
            let (step, reason, detail) = (&*reject.step, reject.reason(), &*reject.detail);
            RejectLine { file: file.as_deref(), record, step, reason, detail }.write(&bytes, out);
        }
    }

    /// For a message. Duplicates do not count.
    pub(super) fn first(&self) -> Option<String> {
        let first = self.lines.iter().find(|line| !line.is_duplicate())?;
        Some(format!("record {}: {}", self.origin.number(first.row)?, first.detail))
    }

    /// The source records among them that a replay could help, which a duplicate is not.
    pub(super) fn to_hold(&self, Shared { app, store, .. }: &Shared) -> Vec<HeldRecord> {
        let taker = |Taking { label, copy, memo }| {
            let slot = store.slots().find(|(step, _)| **step == *label).map(|(_, slot)| slot);
            Taker { label: label.to_string(), slot, copy, memo, lineage: app.graph.lineage(&label).unwrap_or_default() }
        };
        let held = |lines: &[Reject]| {
            let refusals = || lines.iter().filter(|line| !line.is_duplicate());
            let Reject { row, step, detail, .. } = refusals().next()?;
            Some(HeldRecord {
                number: self.origin.number(*row)?,
                raw: self.origin.bytes(*row).into_owned(),
                reasons: refusals().map(|line| line.reason().to_owned()).collect(),
                step: step.to_string(),
                detail: detail.clone(),
                takers: self.takers.of(*row).map(taker).collect(),
            })
        };
        self.lines.chunk_by(|one, next| one.row == next.row).filter_map(held).collect()
    }

    /// For records that have just been read. What a replay rejects again stays held where it was.
    pub(super) fn held(&self, label: &Label, shared: &Shared) -> Option<Held> {
        let Origin::Records(raw, read_at) = &self.origin else { return None };
        let records = Some(self.to_hold(shared)).filter(|records| !records.is_empty() && !raw.are_remnants())?;
        let name = label.path.as_ref()?.as_os_str().as_bytes().to_vec();
        let envelope =
            label.texts.iter().filter(|(name, _)| name.starts_with("header.") || name.starts_with("trailer."));
        Some(Held {
            origin: Replay { of_unit: label.unit, source: label.source.clone(), name },
            read_at: *read_at,
            envelope: envelope.cloned().collect(),
            preamble: raw.preamble().to_vec(),
            records,
        })
    }
}
