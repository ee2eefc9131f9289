//! Keeps a held total from being replayed over a newer one.
//!
//! While a rejected total is the newest of its window and key, a marker in the connector state names it. Any later row
//! for the same window and key replaces or deletes the marker. A replay drops a total that has no marker.

use std::collections::HashSet;

use millrace_checkpoint::{AppStore, Change, HeldRecord, Revision, StoreError};
use millrace_connectors::connector_state;
use millrace_operators::{Reject, RevisionKey};

/// Numbers the totals that one generation emits.
pub(super) struct Revisions {
    /// Without any markers there is nothing to delete, which saves a write for each row.
    has_markers: bool,
    next_serial: u64,
}

impl Revisions {
    pub(super) fn load(store: &AppStore) -> Result<Self, StoreError> {
        Ok(Self { has_markers: store.has_notes(connector_state::HELD_TOTALS)?, next_serial: 0 })
    }

    /// Numbers a batch of totals of the step with this slot. A row that nothing can replace needs no revision.
    pub(super) fn number(&mut self, slot: u64, unit: u64, subjects: &[RevisionKey]) -> Vec<Option<Revision>> {
        let first = self.next_serial;
        self.next_serial += subjects.len() as u64;
        let revision = |(serial, subject): (u64, &RevisionKey)| {
            (!subject.is_final).then_some(Revision { slot, subject: subject.hash, unit, serial })
        };
        (first..).zip(subjects).map(revision).collect()
    }

    /// The changes of markers that must commit with a batch of totals. `lines` are the batch's rejects.
    pub(super) fn marker_changes(
        &mut self,
        slot: u64,
        subjects: &[RevisionKey],
        revisions: &[Option<Revision>],
        lines: &[Reject],
    ) -> Vec<Change> {
        let held = HashSet::<usize>::from_iter(lines.iter().filter(|line| !line.is_duplicate()).map(|line| line.row));
        let mut changes = Vec::new();
        for (row, (subject, revision)) in subjects.iter().zip(revisions).enumerate() {
            if let Some(revision) = revision.filter(|_| held.contains(&row)) {
                self.has_markers = true;
                changes.push(put_marker(revision));
            } else if self.has_markers {
                changes.push(Change::Delete { key: connector_state::held_total(slot, subject.hash) });
            }
        }
        changes
    }
}

/// Leaves out the totals that a later row has replaced. Every unit that has emitted rows must have committed.
pub(super) fn newest(store: &AppStore, records: Vec<HeldRecord>) -> Result<Vec<HeldRecord>, StoreError> {
    let mut newest = Vec::new();
    for record in records {
        match *record.revision {
            Some(revision) if store.note(&key_of(revision))? != Some(revision) => {}
            _ => newest.push(record),
        }
    }
    Ok(newest)
}

fn key_of(revision: Revision) -> Vec<u8> {
    connector_state::held_total(revision.slot, revision.subject)
}

pub(super) fn put_marker(revision: Revision) -> Change {
    connector_state::put(key_of(revision), &revision)
}

/// Deletes the marker of one of the [`newest`] totals, once it is no longer held.
pub(super) fn delete_marker(record: &HeldRecord) -> Option<Change> {
    record.revision.map(|revision| Change::Delete { key: key_of(revision) })
}
