//! Finds the rejects that can still be replayed.

use std::collections::BTreeMap;

use millrace_checkpoint::{AppStore, Held, HeldKey, HeldKind, HeldRecord};
use millrace_connectors::fault::Fault;
use millrace_connectors::reject_line::Raw;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Selection;
use super::selection::RejectCursor;
use crate::plan::AppPlan;

/// A reply ends once its records have this many bytes. It always has at least one record.
const MAX_LISTED_BYTES: usize = 8 << 20;

/// One unit that replays or writes off rejects takes about this many bytes of them at most.
const MAX_CHUNK_BYTES: usize = 32 << 20;

/// Iterates over the stored batches that have a selected record, oldest first.
pub(crate) struct HeldRejects<'a> {
    store: &'a AppStore,
    selection: &'a Selection,
    from: HeldKey,
    end: u64,
}

impl<'a> HeldRejects<'a> {
    /// `end` is the first unit that has not committed.
    pub(crate) fn new(store: &'a AppStore, selection: &'a Selection, end: u64) -> Self {
        let units = &selection.units;
        Self { store, selection, from: (*units.start(), 0), end: end.min(units.end().saturating_add(1)) }
    }

    /// The next batches, all of one unit. There is at least one.
    pub(crate) fn next_chunk(&mut self) -> Result<Option<Vec<(HeldKey, Held)>>, Fault> {
        let mut chunk = Vec::<(HeldKey, Held)>::new();
        let mut bytes = 0;
        while bytes < MAX_CHUNK_BYTES
            && let Some((key, held)) = self.next_batch()?
        {
            if chunk.first().is_some_and(|((unit, _), _)| *unit != key.0) {
                self.from = key;
                break;
            }
            bytes += held.bytes();
            chunk.push((key, held));
        }
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }

    fn next_batch(&mut self) -> Result<Option<(HeldKey, Held)>, Fault> {
        while let Some(((unit, batch), held)) = self.store.next_held(self.from, self.end)? {
            self.from = (unit, batch + 1);
            if self.selection.has_batch(&held) {
                return Ok(Some(((unit, batch), held)));
            }
        }
        Ok(None)
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct RejectCount {
    pub records: u64,
    /// The number of records for each reason. A record that several branches have rejected counts under each of their
    /// reasons.
    pub reasons: BTreeMap<String, u64>,
}

pub(super) fn count(store: &AppStore, selection: &Selection) -> Result<RejectCount, Fault> {
    let mut count = RejectCount::default();
    let mut rejects = HeldRejects::new(store, selection, store.next_unit()?);
    while let Some((_, held)) = rejects.next_batch()? {
        let is_selected = selection.records_of(&held);
        for mut record in held.records.into_iter().filter(is_selected) {
            count.records += 1;
            record.reasons.sort();
            record.reasons.dedup();
            record.reasons.into_iter().for_each(|reason| *count.reasons.entry(reason).or_default() += 1);
        }
    }
    Ok(count)
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct RejectList {
    /// The rejected records. Those of the newest unit come first.
    pub records: Vec<HeldReject>,
    /// Whether the query matches more records than are listed.
    pub more: bool,
    /// The value to pass as `after` to get the next page. It is null on the last page.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct HeldReject {
    /// Names it for as long as it is held. Earlier releases give none.
    #[serde(default)]
    #[schemars(!default)]
    pub id: String,
    /// Its place in the list of its shard, as `after` takes it.
    #[serde(default)]
    #[schemars(!default)]
    pub cursor: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    pub unit: u64,
    /// The source that the unit has read, if it had input.
    pub source: Option<String>,
    pub file: Option<String>,
    /// The record's number in its file, from 1. A row that a stateful step has emitted has none.
    pub record: Option<u64>,
    /// The stateful step that emitted the row, if it is not an input record.
    pub given_out_by: Option<String>,
    pub reasons: Vec<String>,
    /// The step that gave the first of the reasons. `detail` has that step's explanation.
    pub step: String,
    pub detail: String,
    #[serde(flatten)]
    pub raw: Raw,
}

pub(crate) fn list(app: &AppPlan, store: &AppStore, selection: &Selection) -> Result<RejectList, Fault> {
    let HeldRejects { from: (first, _), end, .. } = HeldRejects::new(store, selection, store.next_unit()?);
    let mut list = RejectList::default();
    let mut bytes = 0;
    let end = selection.after.map_or(end, |after| end.min(after.batch.0.saturating_add(1)));
    for unit in store.units_with_held(first..end)?.into_iter().rev() {
        let after = selection.after.filter(|after| after.batch.0 == unit);
        let from = after.map_or((unit, 0), |after| after.batch);
        let mut rejects = HeldRejects { store, selection, from, end: unit + 1 };
        while let Some((batch, mut held)) = rejects.next_batch()? {
            let mut records = std::mem::take(&mut held.records);
            records.sort_by_key(HeldRecord::position);
            let Held { origin, kind, .. } = &held;
            for record in records.into_iter().filter(selection.records_of(&held)) {
                let cursor = RejectCursor { batch, position: record.position() };
                if after.is_some_and(|after| cursor <= after) {
                    continue;
                }
                let id = held.id_of(&record).to_string();
                let HeldRecord { number, raw, reasons, step, detail, .. } = record;
                if list.records.len() == selection.limit || bytes >= MAX_LISTED_BYTES {
                    let next = list.records.last().map(|last| last.cursor.clone());
                    return Ok(RejectList { more: true, next, ..list });
                }
                bytes += raw.len();
                list.records.push(HeldReject {
                    id,
                    cursor: cursor.to_string(),
                    shard: app.shard().map(|shard| shard.to_string()),
                    unit,
                    source: origin.file().map(|(source, _)| source.to_owned()),
                    file: origin.file().map(|(_, name)| String::from_utf8_lossy(name).into_owned()),
                    record: (number > 0).then_some(number),
                    given_out_by: if let HeldKind::Rows { step, .. } = &**kind { Some(step.clone()) } else { None },
                    reasons,
                    step,
                    detail,
                    raw: Raw::new(&raw),
                });
            }
        }
    }
    Ok(list)
}
