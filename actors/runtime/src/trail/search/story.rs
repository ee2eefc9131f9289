//! Puts one record's story together, from the trail and the ledger.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use millrace_checkpoint::{Action, AppStore, Edit, Handling, LedgerEntry};
use millrace_connectors::clock;
use millrace_connectors::fault::Fault;
use millrace_connectors::reject_line::Raw;
use millrace_formats::Field;
use serde_json::{Map, Value};

use super::answer::{Original, RecordEvent, StoryPart, TracedRecord};
use super::loaded::LoadedBlock;
use super::outputs::{Written, written};
use crate::plan::AppPlan;
use crate::trail::Trail;
use crate::trail::block::{Event, EventKind};
use crate::trail::index::unit_hash;
use crate::values::json_value;

/// Names a record, or an emitted row, in all blocks that have it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RecordId {
    unit: u64,
    emitted_by: Option<Arc<str>>,
    number: u64,
}

impl RecordId {
    /// A row of the ledger has none.
    pub(super) fn of(LoadedBlock { block, .. }: &LoadedBlock, record: u32) -> Option<Self> {
        let number = block.numbers.get(record as usize)?;
        Some(Self { unit: block.reading_unit, emitted_by: block.emitted_by.clone(), number })
    }

    fn position_in(&self, loaded: &LoadedBlock) -> Option<u32> {
        let record = loaded.block.numbers.position(self.number, loaded.block.records as usize)? as u32;
        (Self::of(loaded, record).as_ref() == Some(self)).then_some(record)
    }
}

pub(super) struct StoryTeller<'a> {
    app: &'a AppPlan,
    store: &'a AppStore,
    trail: &'a Trail,
    /// By unit and sink. The stories of one search mostly share their units.
    written: HashMap<(u64, String), Written>,
    /// For the unit of the last story with a reject: the later units that have dealt with its rejects.
    handlers: Option<(u64, Arc<[LedgerEntry]>)>,
}

fn file_of(entry: &LedgerEntry) -> Option<String> {
    entry.file().map(|(_, name)| String::from_utf8_lossy(name).into_owned())
}

fn part(unit: u64, entry: Option<&LedgerEntry>, action: &str, events: Vec<RecordEvent>) -> StoryPart {
    StoryPart {
        unit,
        committed_at: entry.map(|entry| clock::text(entry.committed_at)),
        action: action.to_owned(),
        note: None,
        lookups: entry.iter().flat_map(|entry| entry.lookups.iter().cloned()).collect(),
        events,
    }
}

fn may_be_held(events: &[RecordEvent]) -> bool {
    events.iter().any(|event| matches!(event, RecordEvent::Rejected { .. } | RecordEvent::Unknown))
}

impl<'a> StoryTeller<'a> {
    pub(super) fn new(app: &'a AppPlan, store: &'a AppStore, trail: &'a Trail) -> Self {
        Self { app, store, trail, written: HashMap::new(), handlers: None }
    }

    /// `found` is a block that has the record.
    pub(super) fn tell(&mut self, id: RecordId, found: &LoadedBlock) -> Result<TracedRecord, Fault> {
        let entry = self.store.entry(id.unit)?;
        let mut fields = Map::new();
        let events = self.events_in(id.unit, &id, found, &mut fields)?;
        let mut is_held = may_be_held(&events);
        let action = if id.emitted_by.is_some() { "emitted" } else { "read" };
        let mut story = vec![part(id.unit, entry.as_ref(), action, events)];
        let series = id.emitted_by.as_deref().unwrap_or_default();
        for later in if is_held { self.handlers_of(id.unit)? } else { Arc::default() }.iter() {
            let Some(Handling { action, taken }) = &*later.handling else { continue };
            let is_taken = if *action == Action::Expiry { is_held } else { taken.step_of(series, id.number).is_some() };
            if !is_taken {
                continue;
            }
            let (name, note, edits) = match action {
                Action::Replay => ("replayed", None, Some(&[][..])),
                Action::Edit { note, edits } => ("edited", Some(note), Some(&edits[..])),
                Action::WriteOff { note } => ("written_off", Some(note), None),
                Action::Expiry => ("expired", None, None),
            };
            let mut events = Vec::new();
            if let Some(edits) = edits {
                let its = edits.iter().filter(|edit| edit.series == series && edit.position == id.number);
                let edited = |Edit { before, after, .. }: &Edit| RecordEvent::Edited {
                    before: Raw::new(before),
                    after: Raw::new(after),
                };
                events.extend(its.map(edited));
                events.extend(self.events_in(later.unit, &id, found, &mut fields)?);
            }
            is_held = may_be_held(&events);
            story.push(StoryPart { note: note.cloned(), ..part(later.unit, Some(later), name, events) });
        }
        let input = entry.as_ref().and_then(|entry| entry.input.as_ref()).filter(|_| id.emitted_by.is_none());
        Ok(TracedRecord {
            unit: id.unit,
            record: id.number,
            emitted_by: id.emitted_by.as_deref().map(str::to_owned),
            source: input.map(|input| input.source.clone()),
            file: input.map(|input| String::from_utf8_lossy(&input.name).into_owned()),
            checksum: input.map(|input| blake3::Hash::from(input.identity.digest).to_string()),
            fields,
            story,
        })
    }

    fn handlers_of(&mut self, unit: u64) -> Result<Arc<[LedgerEntry]>, Fault> {
        if let Some((_, entries)) = self.handlers.as_ref().filter(|(known, _)| *known == unit) {
            return Ok(entries.clone());
        }
        let mut entries = Vec::<LedgerEntry>::new();
        for frame in self.trail.frames_with(unit_hash(unit), &(unit + 1..=u64::MAX))? {
            let (_, frame) = frame?;
            let is_its = |entry: &LedgerEntry| entry.replay.as_ref().is_some_and(|replay| replay.of_unit == unit);
            entries.extend(self.store.entry(frame.unit)?.filter(is_its));
        }
        entries.reverse();
        entries.dedup_by_key(|entry| entry.unit);
        Ok(self.handlers.insert((unit, entries.into())).1.clone())
    }

    /// What this unit has done with the record. It also adds the traced values that the record had to `fields`.
    fn events_in(
        &mut self,
        unit: u64,
        id: &RecordId,
        found: &LoadedBlock,
        fields: &mut Map<String, Value>,
    ) -> Result<Vec<RecordEvent>, Fault> {
        if let Some(record) = id.position_in(found).filter(|_| found.block.unit == unit) {
            return self.events(found, record, fields);
        }
        for file in self.trail.files(&(unit..=unit))?.into_iter().filter(|file| file.layout.traced.is_some()) {
            let frames = file.frames(&file.reader()?)?;
            for frame in frames.iter().filter(|frame| frame.unit == unit && frame.may_have_number(id.number)) {
                let Some(loaded) = LoadedBlock::read(file, frame.offset)? else { continue };
                if let Some(record) = id.position_in(&loaded) {
                    return self.events(&loaded, record, fields);
                }
            }
        }
        Ok(vec![RecordEvent::Unknown])
    }

    fn events(
        &mut self,
        loaded: &LoadedBlock,
        record: u32,
        fields: &mut Map<String, Value>,
    ) -> Result<Vec<RecordEvent>, Fault> {
        for (at, values) in loaded.block.values.iter().enumerate() {
            let Some(row) = values.table.records.places_of(record).next() else { continue };
            for (field, column) in values.fields.iter().zip(loaded.values(at)?) {
                let Field { name, ty, .. } = &loaded.file.traced.fields[*field];
                fields.insert(name.clone(), json_value(*ty, column, row));
            }
        }
        let mut events = Vec::new();
        for Event { step, kind, .. } in loaded.block.events.iter().filter(|event| event.records.contains(record)) {
            let step = step.to_string();
            events.push(match kind {
                EventKind::Filtered => RecordEvent::Filtered { step },
                EventKind::Unread => RecordEvent::Unread { stream: step },
                EventKind::Branched => RecordEvent::Branched { stream: step },
                EventKind::Duplicate => RecordEvent::Duplicate { of: self.original(loaded, &step, record)?, step },
                EventKind::Taken => RecordEvent::Taken { step },
                EventKind::Rejected { reason, detail } => {
                    RecordEvent::Rejected { step, reason: reason.clone(), detail: detail.clone() }
                }
            });
        }
        for at in 0..loaded.block.rows.len() {
            self.add_rows(loaded, at, record, &mut events)?;
        }
        Ok(events)
    }

    /// Adds the record's rows in one of the block's tables.
    fn add_rows(
        &mut self,
        loaded: &LoadedBlock,
        at: usize,
        record: u32,
        events: &mut Vec<RecordEvent>,
    ) -> Result<(), Fault> {
        let rows = &loaded.block.rows[at];
        let (sink, _) = &loaded.file.layout.sinks[rows.sink];
        let schema = &loaded.file.sinks[rows.sink];
        for row in rows.table.records.places_of(record) {
            let (columns, partitions) = loaded.rows(at)?.split_at(schema.fields.len());
            let partition = partitions.first().map(|positions| positions.as_primitive::<Int64Type>().value(row));
            let written = match self.written.entry((loaded.block.unit, sink.clone())) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(written(self.app, self.store, self.trail, sink, loaded.block.unit)?),
            };
            let output = written.output(partition.and_then(|position| rows.partitions.get(position as usize)));
            let values = schema.fields.iter().zip(columns);
            events.push(RecordEvent::Row {
                sink: sink.clone(),
                values: values.map(|(field, column)| (field.name.clone(), json_value(field.ty, column, row))).collect(),
                file: output.and_then(|output| output.file.clone()),
                written_in: written.unit,
                refused_in_unit: output.map_or(0, |output| output.refused),
                refusal: written.refusal(self.app, sink, schema, columns, row),
            });
        }
        Ok(())
    }

    /// The last record before this one whose key the `dedup` has stored, with the same hash.
    fn original(&self, duplicate: &LoadedBlock, step: &str, record: u32) -> Result<Option<Original>, Fault> {
        let Some(dedup) = duplicate.block.dedups.iter().find(|dedup| *dedup.step == *step) else { return Ok(None) };
        let row = dedup.repeated.records.places_of(record).start;
        let Some(hash) = duplicate.hashes(&dedup.repeated)?.get(row).copied() else { return Ok(None) };
        // A step that the app no longer has may be this one under an earlier name.
        let may_be_same =
            |name: &str| name == step || self.app.graph.stateful_steps().iter().all(|it| it.name() != name);
        for frame in self.trail.frames_with(hash, &(0..=duplicate.block.unit))? {
            let (file, frame) = frame?;
            let order = (file.first, frame.offset).cmp(&(duplicate.file.first, duplicate.offset));
            let Some(loaded) = LoadedBlock::read(file, frame.offset)?.filter(|_| order.is_le()) else { continue };
            for dedup in loaded.block.dedups.iter().filter(|dedup| may_be_same(&dedup.step)) {
                let mut keys = loaded.hashes(&dedup.new)?.into_iter().zip(dedup.new.records.to_vec());
                let found =
                    keys.rfind(|(its_hash, its_record)| *its_hash == hash && (order.is_lt() || *its_record <= record));
                if let Some(id) = found.and_then(|(_, record)| RecordId::of(&loaded, record)) {
                    let file =
                        self.store.entry(id.unit)?.as_ref().and_then(file_of).filter(|_| id.emitted_by.is_none());
                    return Ok(Some(Original { unit: id.unit, record: id.number, file }));
                }
            }
        }
        Ok(None)
    }
}
