//! Finds where a sink has put a row: the file, or the refusal of its destination.

use std::collections::HashMap;
use std::ops::ControlFlow;

use arrow_array::ArrayRef;
use millrace_checkpoint::{AppStore, HeldKind, LedgerEntry, Output};
use millrace_connectors::fault::Fault;
use millrace_formats::Schema;

use crate::plan::AppPlan;
use crate::trail::Trail;
use crate::trail::frame::{Head, UnitEnd};

/// What a sink has written out, with one unit's rows among it.
#[derive(Default)]
pub(super) struct Written {
    /// The unit that wrote it. It is `None` while the sink still gathers the rows.
    pub(super) unit: Option<u64>,
    outputs: Vec<Output>,
    /// The partition of each output, if the sink has partitions.
    partitions: Vec<String>,
    /// Why the destination has refused each row that is still held, by the row as it was staged.
    refusals: HashMap<Vec<u8>, String>,
}

impl Written {
    pub(super) fn output(&self, partition: Option<&String>) -> Option<&Output> {
        let position = match partition {
            Some(wanted) => self.partitions.iter().position(|known| known == wanted),
            // A rerun's trail has no partitions.
            None => (self.outputs.len() == 1).then_some(0),
        };
        self.outputs.get(position?)
    }

    pub(super) fn refusal(
        &self,
        app: &AppPlan,
        sink: &str,
        schema: &Schema,
        columns: &[ArrayRef],
        row: usize,
    ) -> Option<String> {
        let types = |schema: &Schema| Vec::from_iter(schema.fields.iter().map(|field| field.ty));
        let plan = app.sinks.iter().find(|plan| plan.name == sink).filter(|_| !self.refusals.is_empty())?;
        let mut staged = Vec::new();
        (types(&plan.schema) == types(schema)).then(|| plan.encode_rows(columns, &[row], &mut staged))?;
        self.refusals.get(&staged).cloned()
    }
}

fn end_of(trail: &Trail, unit: u64) -> Result<UnitEnd, Fault> {
    let Some(file) = trail.files(&(unit..=unit))?.pop() else { return Ok(UnitEnd::default()) };
    let reader = file.reader()?;
    let frames = file.frames(&reader)?;
    match frames.iter().rfind(|frame| frame.unit == unit).map(|frame| reader.frame(frame.offset)).transpose()? {
        Some(frame) => Ok(if let Head::End(end) = frame.head { end } else { UnitEnd::default() }),
        None => Ok(UnitEnd::default()),
    }
}

/// The first unit after this one in which the sink has written a file.
fn next_writing(store: &AppStore, sink: &str, unit: u64) -> Result<Option<LedgerEntry>, Fault> {
    let writes = |entry: &LedgerEntry| entry.outputs.iter().any(|output| output.sink == sink);
    let mut next = unit + 1;
    while let Some(entry) = store.entry(next)? {
        if writes(&entry) {
            return Ok(Some(entry));
        }
        next += 1;
    }
    // A restore leaves a gap in the numbers. The units beyond it can only be listed from the newest on.
    let mut found = None;
    store.ledger(u64::MAX, |entry| {
        if entry.unit < next {
            return ControlFlow::Break(());
        }
        found = Some(entry).filter(writes).or(found.take());
        ControlFlow::Continue(())
    })?;
    Ok(found)
}

fn refusals(
    app: &AppPlan,
    store: &AppStore,
    sink: &str,
    entry: &LedgerEntry,
) -> Result<HashMap<Vec<u8>, String>, Fault> {
    let mut refusals = HashMap::new();
    let Some(plan) = app.sinks.iter().find(|plan| plan.name == sink) else { return Ok(refusals) };
    // The rows that are refused in a replay are held under the unit that read their records.
    for holder in entry.replay.iter().map(|replay| replay.of_unit).chain([entry.unit]) {
        let mut from = (holder, 0);
        while let Some(((_, batch), held)) = store.next_held(from, holder + 1)? {
            from = batch.checked_add(1).map_or((holder + 1, 0), |next| (holder, next));
            if !matches!(&*held.kind, HeldKind::Refused { sink: its, .. } if its == sink) {
                continue;
            }
            for record in held.records {
                let mut staged = Vec::new();
                plan.encode_refused(&record.raw, &mut staged);
                refusals.insert(staged, record.detail);
            }
        }
    }
    Ok(refusals)
}

/// What has become of the rows that this unit gave the sink.
pub(super) fn written(app: &AppPlan, store: &AppStore, trail: &Trail, sink: &str, unit: u64) -> Result<Written, Fault> {
    let mut end = end_of(trail, unit)?;
    let is_gathered = end.gathering.iter().any(|name| name == sink);
    let entry = if is_gathered { next_writing(store, sink, unit)? } else { store.entry(unit)? };
    let Some(entry) = entry else { return Ok(Written { unit: (!is_gathered).then_some(unit), ..Written::default() }) };
    if is_gathered {
        end = end_of(trail, entry.unit)?;
    }
    let outputs = Vec::from_iter(entry.outputs.iter().filter(|output| output.sink == sink).cloned());
    let has_refusals = outputs.iter().any(|output| output.refused > 0);
    Ok(Written {
        unit: Some(entry.unit),
        partitions: end.partitions.into_iter().filter(|(name, _)| name == sink).flat_map(|(_, paths)| paths).collect(),
        refusals: if has_refusals { refusals(app, store, sink, &entry)? } else { HashMap::new() },
        outputs,
    })
}
