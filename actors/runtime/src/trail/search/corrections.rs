//! Finds what the corrections have made of a record. Each keeps the trail of its rerun, whose units have their original
//! numbers.

use std::collections::BTreeMap;
use std::path::Path;

use arrow_array::ArrayRef;
use millrace_checkpoint::{AppStore, Correction, LedgerEntry};
use millrace_connectors::fault::Fault;
use millrace_formats::Field;

use super::answer::RecordEvent;
use super::events::{EventReader, Run};
use super::loaded::{LoadedBlock, RecordId};
use super::query::{Criteria, TraceQuery};
use crate::correction::CorrectionDirectory;
use crate::plan::AppPlan;
use crate::trail::Trail;
use crate::trail::index::CORRECTION_HASH;

pub(super) struct AppliedCorrection {
    pub(super) entry: LedgerEntry,
    pub(super) correction: Correction,
    pub(super) trail: Trail,
}

/// The corrections from this unit on, by their units.
pub(super) fn list(
    app: &AppPlan,
    store: &AppStore,
    state: &Path,
    trail: &Trail,
    first: u64,
) -> Result<BTreeMap<u64, AppliedCorrection>, Fault> {
    let mut corrections = BTreeMap::new();
    for frame in trail.frames_with(CORRECTION_HASH, &(first..=u64::MAX))? {
        let Some(mut entry) = store.entry(frame?.1.unit)? else { continue };
        let Some(correction) = entry.correction.take() else { continue };
        let trail = Trail::open_finished(&CorrectionDirectory::of_unit(state, &app.name, entry.unit).trail())?;
        corrections.insert(entry.unit, AppliedCorrection { entry, correction, trail });
    }
    Ok(corrections)
}

impl EventReader<'_> {
    /// What one run of this unit did with the record.
    ///
    /// A rerun may emit other rows, so their numbers mean nothing here. An emitted row stands for all rows of its step
    /// and unit with its `values`.
    pub(super) fn events_in_run(
        &mut self,
        run: Run,
        unit: u64,
        id: &RecordId,
        values: &[(&Field, ArrayRef)],
    ) -> Result<Vec<RecordEvent>, Fault> {
        let is_known = !run.trail.whole_units(&(unit..=unit), |file| file.layout.traced.is_some())?.is_empty();
        if !is_known || id.emitted_by.is_some() && values.is_empty() {
            return Ok(vec![RecordEvent::Unknown]);
        } else if id.emitted_by.is_none() {
            let found = LoadedBlock::find(run.trail, unit, id)?;
            return found.map_or(Ok(Vec::new()), |(loaded, record)| self.events(run, &loaded, record));
        }
        let mut events = Vec::new();
        for file in run.trail.files(&(unit..=unit))? {
            let Some(criteria) = Criteria::of_values(file, values) else { return Ok(vec![RecordEvent::Unknown]) };
            for frame in TraceQuery::of_unit(unit).candidates(file, &criteria)?.into_iter().rev() {
                let is_alike =
                    |it: &LoadedBlock| it.block.emitted_by == id.emitted_by && it.block.reading_unit == id.unit;
                let Some(loaded) = LoadedBlock::read(file, frame.offset)?.filter(is_alike) else { continue };
                for record in criteria.records_in(&loaded)? {
                    events.extend(self.events(run, &loaded, record)?);
                }
            }
        }
        Ok(events)
    }
}

/// Whether the two say the same, apart from where a row was written and which record was repeated.
pub(super) fn are_alike(one: &RecordEvent, other: &RecordEvent) -> bool {
    use RecordEvent::{Duplicate, Row, Unknown};
    match (one, other) {
        (Row { sink, values, .. }, Row { sink: its_sink, values: its_values, .. }) => {
            sink == its_sink && values == its_values
        }
        (Duplicate { step, .. }, Duplicate { step: its_step, .. }) => step == its_step,
        (Unknown, _) => false,
        _ => one == other,
    }
}

/// The events that hold after a correction, given those of its rerun. Returns `None` if they are those from `before`.
/// `all_before` also has those of the record's other units.
pub(super) fn corrected(
    correction: &Correction,
    before: &[RecordEvent],
    all_before: &[RecordEvent],
    rerun: Vec<RecordEvent>,
) -> Option<Vec<RecordEvent>> {
    // Without the old rows, nothing tells which of the rerun's rows were sent.
    if all_before.contains(&RecordEvent::Unknown) {
        return Some(vec![RecordEvent::Unknown]);
    }
    // A sink that has got no corrections still has its old rows.
    let is_left =
        |event: &RecordEvent| matches!(event, RecordEvent::Row { sink, .. } if !correction.sinks.contains_key(sink));
    let (left, mut unmatched): (Vec<_>, Vec<_>) = before.iter().partition(|event| is_left(event));
    let mut has_new = false;
    let mut now = Vec::new();
    for event in rerun.into_iter().filter(|event| !is_left(event)) {
        let old = unmatched.iter().position(|old| are_alike(old, &event)).map(|at| unmatched.remove(at));
        has_new |= old.is_none();
        // A row that has not changed is still in its old file, even if another unit gives it now.
        now.push(old.or_else(|| all_before.iter().find(|old| are_alike(old, &event))).cloned().unwrap_or(event));
    }
    (has_new || !unmatched.is_empty()).then(|| now.into_iter().chain(left.into_iter().cloned()).collect())
}

/// A row of a rerun, as its correction has sent it: with the sink's `mark`.
pub(super) fn marked(app: &AppPlan, mut event: RecordEvent) -> RecordEvent {
    if let RecordEvent::Row { sink, values, .. } = &mut event
        && let Some(plan) = app.sinks.iter().find(|plan| plan.name == *sink)
        && let Some(column) = plan.corrections.as_ref().and_then(|corrections| corrections.mark)
        && let Some(mark) = values.get_mut(&plan.schema.fields[column].name)
    {
        *mark = "corrected".into();
    }
    event
}
