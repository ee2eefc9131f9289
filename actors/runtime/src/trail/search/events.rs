//! Reads what one unit has done with one record.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use millrace_checkpoint::AppStore;
use millrace_connectors::fault::Fault;

use super::answer::{Original, RecordEvent};
use super::loaded::{LoadedBlock, RecordId};
use super::outputs::{Written, written};
use crate::plan::AppPlan;
use crate::trail::Trail;
use crate::trail::block::{Event, EventKind};
use crate::values::json_value;

pub(super) struct EventReader<'a> {
    pub(super) app: &'a AppPlan,
    pub(super) store: &'a AppStore,
    /// The app's own trail.
    pub(super) trail: &'a Trail,
    /// By unit and sink. The stories of one search mostly share their units.
    written: HashMap<(u64, String), Written>,
}

/// Which run of a unit a block is from.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub(super) trail: &'a Trail,
    /// The unit of the correction, if it is that correction's rerun.
    pub(super) correction: Option<u64>,
}

impl<'a> EventReader<'a> {
    pub(super) fn new(app: &'a AppPlan, store: &'a AppStore, trail: &'a Trail) -> Self {
        Self { app, store, trail, written: HashMap::new() }
    }

    pub(super) fn events(&mut self, run: Run, loaded: &LoadedBlock, record: u32) -> Result<Vec<RecordEvent>, Fault> {
        let mut events = Vec::new();
        for Event { step, kind, .. } in loaded.block.events.iter().filter(|event| event.records.contains(record)) {
            let step = step.to_string();
            events.push(match kind {
                EventKind::Filtered => RecordEvent::Filtered { step },
                EventKind::Unread => RecordEvent::Unread { stream: step },
                EventKind::Branched => RecordEvent::Branched { stream: step },
                EventKind::Duplicate => RecordEvent::Duplicate { of: self.original(run, loaded, &step, record)?, step },
                EventKind::Taken => RecordEvent::Taken { step },
                EventKind::Rejected { reason, detail } => {
                    RecordEvent::Rejected { step, reason: reason.clone(), detail: detail.clone() }
                }
            });
        }
        let sending_unit = run.correction.unwrap_or(loaded.block.unit);
        for (at, rows) in loaded.block.rows.iter().enumerate() {
            let (sink, _) = &loaded.file.layout.sinks[rows.sink];
            let schema = &loaded.file.sinks[rows.sink];
            for row in rows.table.records.places_of(record) {
                let (columns, partitions) = loaded.rows(at)?.split_at(schema.fields.len());
                let partition = partitions.first().map(|positions| positions.as_primitive::<Int64Type>().value(row));
                let written = match self.written.entry((sending_unit, sink.clone())) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(written(self.app, self.store, self.trail, sink, sending_unit)?),
                };
                let output = written.output(partition.and_then(|position| rows.partitions.get(position as usize)));
                let values = schema.fields.iter().zip(columns);
                events.push(RecordEvent::Row {
                    sink: sink.clone(),
                    values: values
                        .map(|(field, column)| (field.name.clone(), json_value(field.ty, column, row)))
                        .collect(),
                    file: output.and_then(|output| output.file.clone()),
                    written_in: written.unit,
                    refused_in_unit: output.map_or(0, |output| output.refused),
                    refusal: written.refusal(self.app, sink, schema, columns, row),
                });
            }
        }
        Ok(events)
    }

    fn original(&self, run: Run, duplicate: &LoadedBlock, step: &str, record: u32) -> Result<Option<Original>, Fault> {
        let Some(dedup) = duplicate.block.dedups.iter().find(|dedup| *dedup.step == *step) else { return Ok(None) };
        let row = dedup.repeated.records.places_of(record).start;
        let Some(hash) = duplicate.hashes(&dedup.repeated)?.get(row).copied() else { return Ok(None) };
        let unit = duplicate.block.unit;
        let place = (duplicate.file.first, duplicate.offset, record);
        let mut found = self
            .last_with_key(run.trail, step, hash, unit, |its, record| (its.file.first, its.offset, record) <= place)?;
        if found.is_none() && run.correction.is_some() {
            // The rerun's trail begins with the first unit that it has done again.
            found = self.last_with_key(self.trail, step, hash, unit, |its, _| its.block.unit < unit)?;
        }
        let Some(RecordId { unit, emitted_by, number }) = found else { return Ok(None) };
        let input = self.store.entry(unit)?.and_then(|entry| entry.input).filter(|_| emitted_by.is_none());
        Ok(Some(Original {
            unit,
            record: number,
            file: input.map(|it| String::from_utf8_lossy(&it.name).into_owned()),
        }))
    }

    /// The last record that `is_earlier`, and whose key the `dedup` has stored with this hash.
    fn last_with_key(
        &self,
        trail: &Trail,
        step: &str,
        hash: u64,
        last_unit: u64,
        is_earlier: impl Fn(&LoadedBlock, u32) -> bool,
    ) -> Result<Option<RecordId>, Fault> {
        // A step that the app no longer has may be this one under an earlier name.
        let may_be_same =
            |name: &str| name == step || self.app.graph.stateful_steps().iter().all(|it| it.name() != name);
        for frame in trail.frames_with(hash, &(0..=last_unit))? {
            let (file, frame) = frame?;
            let Some(loaded) = LoadedBlock::read(file, frame.offset)? else { continue };
            for dedup in loaded.block.dedups.iter().filter(|dedup| may_be_same(&dedup.step)) {
                let mut keys = loaded.hashes(&dedup.new)?.into_iter().zip(dedup.new.records.to_vec());
                if let Some((_, record)) = keys.rfind(|(its, record)| *its == hash && is_earlier(&loaded, *record)) {
                    return Ok(loaded.id_of(record));
                }
            }
        }
        Ok(None)
    }
}
