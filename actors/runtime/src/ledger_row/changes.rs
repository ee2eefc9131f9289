//! What an operator has changed in a unit, as the API shows it: edits, write-offs and corrections.

use std::collections::BTreeMap;

use millrace_checkpoint::{Action, Correction, Edit, Handling, LedgerEntry, RejectId, SinkCorrection};
use millrace_connectors::reject_line::Raw;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    /// The operator's note on an edit, a write-off or a correction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The held rejects that the unit has edited and replayed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<EditRow>,
    /// The held rejects that the unit has written off.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub written_off: Vec<WrittenOffRow>,
    /// For a correction: how the rows of each sink differ. `of_unit` is the first unit that was run again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub corrected: BTreeMap<String, SinkCorrection>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct EditRow {
    pub id: String,
    pub before: Raw,
    pub after: Raw,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WrittenOffRow {
    /// The step that had rejected them.
    pub step: String,
    pub records: u64,
    /// Their ids. `17:5-9` stands for the five ids from `17:5` to `17:9`.
    pub ids: Vec<String>,
}

impl EditRow {
    pub(crate) fn new(unit: u64, Edit { series, position, before, after, .. }: &Edit) -> Self {
        let id = RejectId { unit, series: series.clone(), position: *position };
        Self { id: id.to_string(), before: Raw::new(before), after: Raw::new(after) }
    }
}

impl WrittenOffRow {
    fn new(unit: u64, (series, step, runs): (&str, &str, &[(u64, u64)])) -> Self {
        let ids = |&(position, count): &(u64, u64)| {
            let first = RejectId { unit, series: series.to_owned(), position };
            if count == 1 { first.to_string() } else { format!("{first}-{}", position + count - 1) }
        };
        let records = runs.iter().map(|(_, count)| count).sum();
        Self { step: step.to_owned(), records, ids: runs.iter().map(ids).collect() }
    }
}

impl Changes {
    pub(super) fn of(entry: &LedgerEntry) -> Self {
        let unit = entry.replay.as_ref().map_or(0, |origin| origin.of_unit);
        let noted =
            |note: &String| Self { note: Some(note.clone()).filter(|note| !note.is_empty()), ..Self::default() };
        match (&*entry.correction, &*entry.handling) {
            (Some(Correction { note, sinks, .. }), _) => Self { corrected: sinks.clone(), ..noted(note) },
            (_, Some(Handling { action: Action::Edit { note, edits }, .. })) => {
                Self { edits: edits.iter().map(|edit| EditRow::new(unit, edit)).collect(), ..noted(note) }
            }
            (_, Some(Handling { action: Action::WriteOff { note }, taken })) => {
                Self { written_off: taken.runs().map(|runs| WrittenOffRow::new(unit, runs)).collect(), ..noted(note) }
            }
            _ => Self::default(),
        }
    }
}
