//! Puts one record's story together, from the trail and the ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_checkpoint::{Action, Edit, Handling, LedgerEntry, LookupOverride};
use millrace_connectors::clock;
use millrace_connectors::fault::Fault;
use millrace_connectors::reject_line::Raw;
use millrace_formats::Field;

use super::answer::{DatedLookup, RecordEvent, StoryPart, TracedRecord};
use super::corrections::{AppliedCorrection, are_alike, corrected, marked};
use super::events::{EventReader, Run};
use super::loaded::{LoadedBlock, RecordId};
use crate::trail::index::unit_hash;
use crate::values::json_value;

pub(super) struct StoryTeller<'a> {
    reader: EventReader<'a>,
    corrections: &'a BTreeMap<u64, AppliedCorrection>,
    /// For the unit of the last story with a reject: the later units that have dealt with its rejects.
    handlers: Option<(u64, Arc<BTreeMap<u64, LedgerEntry>>)>,
}

/// A story, as far as it has been told.
struct Draft<'a> {
    id: RecordId,
    parts: Vec<StoryPart>,
    values: Vec<(&'a Field, ArrayRef)>,
    /// The units that have run the record through the steps, each with its events as they hold now.
    runs: BTreeMap<u64, Vec<RecordEvent>>,
    /// Whether `runs` has been read in the way in which a correction is compared.
    is_comparable: bool,
    /// The events that have come from a correction.
    from_corrections: Vec<RecordEvent>,
}

fn part(unit: u64, entry: Option<&LedgerEntry>, action: &str, events: Vec<RecordEvent>) -> StoryPart {
    StoryPart {
        unit,
        committed_at: entry.map(|entry| clock::text(entry.committed_at)),
        action: action.to_owned(),
        note: None,
        dated_lookups: Vec::new(),
        lookups: entry.iter().flat_map(|entry| entry.lookups.iter().cloned()).collect(),
        events,
    }
}

impl Draft<'_> {
    fn may_be_held(&self) -> bool {
        let is_ended = self.parts.iter().any(|part| matches!(&*part.action, "written_off" | "expired"));
        let mut last_run = self.runs.values().rfind(|events| !events.is_empty()).into_iter().flatten();
        !is_ended && last_run.any(|event| matches!(event, RecordEvent::Rejected { .. } | RecordEvent::Unknown))
    }
}

impl<'a> StoryTeller<'a> {
    pub(super) fn new(reader: EventReader<'a>, corrections: &'a BTreeMap<u64, AppliedCorrection>) -> Self {
        Self { reader, corrections, handlers: None }
    }

    /// `found` is a block that has the record.
    pub(super) fn tell(&mut self, id: RecordId, found: &LoadedBlock<'a>) -> Result<TracedRecord, Fault> {
        let mut unit = id.unit;
        let entry = self.reader.store.entry(unit)?;
        let action = if id.emitted_by.is_some() { "emitted" } else { "read" };
        let mut draft = Draft {
            id,
            parts: Vec::new(),
            values: Vec::new(),
            runs: BTreeMap::new(),
            is_comparable: false,
            from_corrections: Vec::new(),
        };
        let events = self.add_run(&mut draft, unit, found)?;
        draft.parts.push(part(unit, entry.as_ref(), action, events));
        let mut handlers = Arc::default();
        loop {
            if draft.may_be_held() {
                handlers = self.handlers_of(draft.id.unit)?;
            }
            let handler = handlers.range(unit + 1..).next();
            let correction = self.corrections.range(unit + 1..).next();
            unit = match (handler, correction.filter(|(unit, _)| handler.is_none_or(|(its, _)| *unit < its))) {
                (_, Some((unit, correction))) => self.add_correction(&mut draft, correction).map(|()| *unit)?,
                (Some((unit, handler)), None) => self.add_handling(&mut draft, handler, found).map(|()| *unit)?,
                (None, None) => break,
            };
        }
        let Draft { id, parts, values, .. } = draft;
        let input = entry.and_then(|entry| entry.input).filter(|_| id.emitted_by.is_none());
        Ok(TracedRecord {
            unit: id.unit,
            record: id.number,
            emitted_by: id.emitted_by.as_deref().map(str::to_owned),
            source: input.as_ref().map(|input| input.source.clone()),
            file: input.as_ref().map(|input| String::from_utf8_lossy(&input.name).into_owned()),
            checksum: input.map(|input| blake3::Hash::from(input.identity.digest).to_string()),
            fields: values.iter().map(|(field, value)| (field.name.clone(), json_value(field.ty, value, 0))).collect(),
            story: parts,
        })
    }

    fn handlers_of(&mut self, unit: u64) -> Result<Arc<BTreeMap<u64, LedgerEntry>>, Fault> {
        if let Some((_, entries)) = self.handlers.as_ref().filter(|(known, _)| *known == unit) {
            return Ok(entries.clone());
        }
        let mut entries = BTreeMap::new();
        for frame in self.reader.trail.frames_with(unit_hash(unit), &(unit + 1..=u64::MAX))? {
            let is_its = |entry: &LedgerEntry| entry.replay.as_ref().is_some_and(|replay| replay.of_unit == unit);
            entries.extend(self.reader.store.entry(frame?.1.unit)?.filter(is_its).map(|entry| (entry.unit, entry)));
        }
        Ok(self.handlers.insert((unit, entries.into())).1.clone())
    }

    /// Returns what this unit has done with the record.
    fn add_run(
        &mut self,
        draft: &mut Draft<'a>,
        unit: u64,
        found: &LoadedBlock<'a>,
    ) -> Result<Vec<RecordEvent>, Fault> {
        let trail = self.reader.trail;
        let is_found = found.block.unit == unit;
        let other = if is_found { None } else { LoadedBlock::find(trail, unit, &draft.id)? };
        let place = match &other {
            Some((loaded, record)) => Some((loaded, *record)),
            None => found.position_of(&draft.id).filter(|_| is_found).map(|record| (found, record)),
        };
        let events = match place {
            Some((loaded, record)) => {
                draft.values.extend(loaded.values_of(record)?);
                self.reader.events(Run { trail, correction: None }, loaded, record)?
            }
            None => vec![RecordEvent::Unknown],
        };
        draft.runs.insert(unit, events.clone());
        Ok(events)
    }

    fn add_handling(
        &mut self,
        draft: &mut Draft<'a>,
        entry: &LedgerEntry,
        found: &LoadedBlock<'a>,
    ) -> Result<(), Fault> {
        let Some(Handling { action, taken }) = &*entry.handling else { return Ok(()) };
        let RecordId { emitted_by, number, .. } = draft.id.clone();
        let series = emitted_by.as_deref().unwrap_or_default();
        let is_taken =
            if *action == Action::Expiry { draft.may_be_held() } else { taken.step_of(series, number).is_some() };
        let (name, note, edits) = match action {
            _ if !is_taken => return Ok(()),
            Action::Replay => ("replayed", None, Some(&[][..])),
            Action::Edit { note, edits } => ("edited", Some(note), Some(&edits[..])),
            Action::WriteOff { note } => ("written_off", Some(note), None),
            Action::Expiry => ("expired", None, None),
        };
        let mut events = Vec::new();
        if let Some(edits) = edits {
            let edited = |Edit { before, after, .. }: &Edit| RecordEvent::Edited {
                before: Raw::new(before),
                after: Raw::new(after),
            };
            events.extend(edits.iter().filter(|edit| edit.series == series && edit.position == number).map(edited));
            events.extend(self.add_run(draft, entry.unit, found)?);
        }
        draft.parts.push(StoryPart { note: note.cloned(), ..part(entry.unit, Some(entry), name, events) });
        Ok(())
    }

    /// Adds a part only if the correction has changed what became of the record.
    fn add_correction(&mut self, draft: &mut Draft, applied: &AppliedCorrection) -> Result<(), Fault> {
        let AppliedCorrection { entry, correction, trail } = applied;
        let Draft { id, parts, values, runs, is_comparable, from_corrections } = draft;
        if !runs.keys().any(|unit| correction.units.has(*unit)) {
            return Ok(());
        }
        if id.emitted_by.is_some() && !std::mem::replace(is_comparable, true) {
            let own = Run { trail: self.reader.trail, correction: None };
            for (unit, events) in runs.iter_mut() {
                *events = self.reader.events_in_run(own, *unit, id, values)?;
            }
        }
        let all_before = Vec::from_iter(runs.values().flatten().cloned());
        let mut is_changed = false;
        for (unit, events) in runs.iter_mut().filter(|(unit, _)| correction.units.has(**unit)) {
            let rerun = self.reader.events_in_run(Run { trail, correction: Some(entry.unit) }, *unit, id, values)?;
            if let Some(now) = corrected(correction, events, &all_before, rerun) {
                *events = now;
                is_changed = true;
            }
        }
        if !is_changed {
            return Ok(());
        }
        let now = || runs.values().flatten();
        let is_known = !now().any(|event| *event == RecordEvent::Unknown);
        let reversed = all_before.iter().filter(|old| is_known && !now().any(|new| are_alike(old, new))).filter_map(
            |old| match old {
                RecordEvent::Row { sink, values, .. } => {
                    Some(RecordEvent::Reversed { sink: sink.clone(), values: values.clone() })
                }
                _ => None,
            },
        );
        from_corrections.extend(now().filter(|event| !all_before.contains(event)).cloned());
        let as_sent = |event: &RecordEvent| {
            if from_corrections.contains(event) { marked(self.reader.app, event.clone()) } else { event.clone() }
        };
        let overrides = correction.overrides.iter().filter(|it| runs.keys().any(|unit| it.units.has(*unit)));
        let dated = |it: &LookupOverride| {
            let limit = |time: i64| (time != i64::MIN && time != i64::MAX).then(|| clock::text(time));
            let (since, until) = it.calls?;
            Some(DatedLookup {
                segment: it.segment.clone(),
                version: it.version,
                since: limit(since),
                until: limit(until),
            })
        };
        parts.push(StoryPart {
            note: Some(correction.note.clone()).filter(|note| !note.is_empty()),
            lookups: overrides
                .clone()
                .filter(|it| it.calls.is_none())
                .map(|it| (it.segment.clone(), it.version))
                .collect(),
            dated_lookups: overrides.filter_map(dated).collect(),
            ..part(entry.unit, Some(entry), "corrected", reversed.chain(now().map(as_sent)).collect())
        });
        Ok(())
    }
}
