//! An entry of the ledger as operators see it: in the API, and as a row of the `ledger` stream.

mod changes;
mod figures;
mod measures;

use std::collections::BTreeMap;

use arrow_array::ArrayRef;
use millrace_checkpoint::Output;
use millrace_checkpoint::{Action, Books, LedgerEntry, Outcome, StepBooks};
use millrace_connectors::clock;
use millrace_formats::{Field, Schema, Type};
use millrace_operators::Measure;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::one_value;

pub use changes::{Changes, EditRow, WrittenOffRow};
pub use figures::{Figures, MeasureLine};
pub(crate) use figures::{account_name, measures_in, movement_name};
pub(crate) use measures::measure_columns;

pub const OUTCOMES: [&str; 10] = [
    "committed",
    "duplicate",
    "failed",
    "replayed",
    "flushed",
    "received",
    "expired",
    "edited",
    "written_off",
    "corrected",
];

pub(crate) fn outcome_of(entry: &LedgerEntry) -> &'static str {
    let action = entry.handling.as_ref().map(|handling| &handling.action);
    match (&entry.outcome, &entry.input, &entry.replay) {
        (Outcome::Duplicate { .. }, ..) => "duplicate",
        (Outcome::Failed { .. }, ..) => "failed",
        (_, Some(_), _) => "committed",
        _ if entry.correction.is_some() => "corrected",
        _ if !entry.given_up.is_empty() => "expired",
        _ if matches!(action, Some(Action::Edit { .. })) => "edited",
        _ if matches!(action, Some(Action::WriteOff { .. })) => "written_off",
        (_, _, Some(_)) => "replayed",
        _ if entry.received.is_some() => "received",
        _ => "flushed",
    }
}

// A field with `serde(default)` is missing in the answers of earlier releases, which a cluster must still merge.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LedgerRow {
    /// The shard that has committed the unit, in a cluster. Each shard numbers its own units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    pub unit: u64,
    pub committed_at: String,
    pub source: Option<String>,
    pub file: Option<String>,
    pub start_byte: Option<u64>,
    pub bytes: Option<u64>,
    pub checksum: Option<String>,
    pub outcome: String,
    pub cause: Option<String>,
    /// The related unit: the original of a duplicate, the unit that read a file before it grew, the unit whose rejects
    /// were handled, the first unit that a correction covers, or the unit of another shard that sent the records.
    pub of_unit: Option<u64>,
    /// The shard of `of_unit`, if that can be another shard.
    pub of_shard: Option<String>,
    pub records: Books,
    /// The records that passed, but were also rejected in some element or on some branch.
    #[serde(default)]
    #[schemars(!default)]
    pub partial: u64,
    /// The books of the rows that each stateful step has emitted.
    #[serde(default)]
    #[schemars(!default)]
    pub steps: BTreeMap<String, StepBooks>,
    /// The held rejects that this unit has deleted because of their age, by reason.
    #[serde(default)]
    #[schemars(!default)]
    pub given_up: BTreeMap<String, u64>,
    /// The records that were sent to other shards, whose books have them.
    pub handed_on: u64,
    pub held: u64,
    pub rejects: BTreeMap<String, u64>,
    pub unknown_tags: u64,
    pub lookups: BTreeMap<String, u64>,
    pub outputs: Vec<OutputRow>,
    /// In an app with measures: what the unit has added to each account of a reconciliation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub measures: Vec<MeasureLine>,
    #[serde(flatten)]
    pub changes: Changes,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OutputRow {
    pub sink: String,
    pub file: Option<String>,
    pub rows: u64,
    pub refused: u64,
}

type Column = (&'static str, Type, fn(&LedgerRow) -> Option<String>);

const COLUMNS: [Column; 28] = [
    ("unit", Type::Int, |row| Some(row.unit.to_string())),
    ("committed_at", Type::Timestamp, |row| Some(row.committed_at.clone())),
    ("source", Type::Text, |row| row.source.clone()),
    ("file", Type::Text, |row| row.file.clone()),
    ("start_byte", Type::Int, |row| row.start_byte.map(|offset| offset.to_string())),
    ("bytes", Type::Int, |row| row.bytes.map(|bytes| bytes.to_string())),
    ("checksum", Type::Text, |row| row.checksum.clone()),
    ("outcome", Type::Text, |row| Some(row.outcome.clone())),
    ("cause", Type::Text, |row| row.cause.clone().or(row.changes.note.clone())),
    ("of_unit", Type::Int, |row| row.of_unit.map(|unit| unit.to_string())),
    ("read", Type::Int, |row| Some(row.records.read.to_string())),
    ("passed", Type::Int, |row| Some(row.records.passed.to_string())),
    ("filtered", Type::Int, |row| Some(row.records.filtered.to_string())),
    ("rejected", Type::Int, |row| Some(row.records.rejected.to_string())),
    ("duplicate", Type::Int, |row| Some(row.records.duplicate.to_string())),
    ("held", Type::Int, |row| Some(row.held.to_string())),
    ("unknown_tags", Type::Int, |row| Some(row.unknown_tags.to_string())),
    ("lookups", Type::Text, |row| listed(row.lookups.iter().map(|(segment, version)| format!("{segment}={version}")))),
    ("outputs", Type::Text, |row| {
        listed(row.outputs.iter().filter_map(|output| Some(format!("{}/{}", output.sink, output.file.as_ref()?))))
    }),
    ("partial", Type::Int, |row| Some(row.partial.to_string())),
    ("step_rows", Type::Int, |row| of_steps(row, |step| step.rows.read)),
    ("step_passed", Type::Int, |row| of_steps(row, |step| step.rows.passed)),
    ("step_filtered", Type::Int, |row| of_steps(row, |step| step.rows.filtered)),
    ("step_rejected", Type::Int, |row| of_steps(row, |step| step.rows.rejected)),
    ("step_duplicate", Type::Int, |row| of_steps(row, |step| step.rows.duplicate)),
    ("step_partial", Type::Int, |row| of_steps(row, |step| step.partial)),
    ("incomplete", Type::Int, |row| of_steps(row, |step| step.incomplete)),
    ("given_up", Type::Int, |row| Some(row.given_up.values().sum::<u64>().to_string())),
];

fn of_steps(row: &LedgerRow, count: fn(&StepBooks) -> u64) -> Option<String> {
    Some(row.steps.values().map(count).sum::<u64>().to_string())
}

fn listed(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|all, item| format!("{all} {item}"))
}

pub(crate) fn ledger_schema(measures: &[Measure]) -> Schema {
    Schema {
        fields: COLUMNS.iter().map(|(name, ty, _)| Field::new(*name, *ty)).chain(measures::fields(measures)).collect(),
    }
}

impl LedgerRow {
    pub(crate) fn new(entry: LedgerEntry) -> Self {
        let input = entry.input.as_ref();
        let file = entry.file();
        let (cause, of_unit, of_shard) = match (&entry.outcome, &entry.received) {
            (Outcome::Failed { cause }, _) => (Some(cause.clone()), None, None),
            (Outcome::Duplicate { of_unit, of_shard }, _) => (None, Some(*of_unit), of_shard.clone()),
            (Outcome::Committed, Some(from)) => (None, Some(from.unit), Some(from.shard.clone())),
            (Outcome::Committed, None) => {
                let replayed = entry.replay.as_ref().map(|replay| replay.of_unit);
                let corrected = entry.correction.as_ref().map(|correction| correction.first_unit);
                (None, replayed.or(corrected).or(input.and_then(|input| *input.continues)), None)
            }
        };
        Self {
            shard: None,
            changes: Changes::of(&entry),
            measures: entry.postings.as_ref().map(MeasureLine::all_of).unwrap_or_default(),
            unit: entry.unit,
            committed_at: clock::text(entry.committed_at),
            source: file.map(|(source, _)| source.to_owned()),
            file: file.map(|(_, name)| String::from_utf8_lossy(name).into_owned()),
            start_byte: input.and_then(|input| input.offset),
            bytes: input.map(|input| input.identity.size),
            checksum: input.map(|input| blake3::Hash::from(input.identity.digest).to_string()),
            outcome: outcome_of(&entry).to_owned(),
            cause,
            of_unit,
            of_shard,
            records: entry.books,
            partial: *entry.partial,
            steps: entry.steps.0,
            given_up: entry.given_up.0,
            handed_on: entry.handed_on,
            held: entry.held,
            rejects: entry.rejects,
            unknown_tags: entry.unknown_tags,
            lookups: entry.lookups.into_iter().collect(),
            outputs: entry
                .outputs
                .into_iter()
                .map(|Output { sink, file, rows, refused, .. }| OutputRow { sink, file, rows, refused })
                .collect(),
        }
    }

    /// One row of [`ledger_schema`], without the columns of the measures.
    pub(crate) fn columns(&self) -> Vec<ArrayRef> {
        let column = |(_, ty, value): &Column| one_value(*ty, &value(self).unwrap_or_default());
        COLUMNS.iter().map(column).collect()
    }
}
