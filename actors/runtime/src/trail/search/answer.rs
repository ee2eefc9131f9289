//! What `millrace trace` and its route answer.

use std::collections::BTreeMap;

use millrace_connectors::reject_line::Raw;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TraceAnswer {
    /// The newest record comes first. In a search by time, the emitted rows that have no time follow the others.
    pub records: Vec<TracedRecord>,
    /// Whether the query matches more records than are listed.
    pub more: bool,
    /// The units that the search has covered. Any other unit has expired, or ran without these fields in `trace`.
    pub searched: Vec<UnitRange>,
    /// The app's last committed unit.
    pub last_unit: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UnitRange {
    pub first: u64,
    pub last: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TracedRecord {
    /// The unit that read the record, or in which a step emitted the row.
    pub unit: u64,
    /// The record's number in its input, from 1. For a row, it counts the rows that its step emitted in the unit.
    pub record: u64,
    /// The stateful step that emitted the row, if it is not an input record.
    pub emitted_by: Option<String>,
    pub source: Option<String>,
    pub file: Option<String>,
    /// The BLAKE3 hash of the file.
    pub checksum: Option<String>,
    /// The last values of the traced fields.
    pub fields: Map<String, Value>,
    /// One part for each unit that has dealt with the record, oldest first.
    pub story: Vec<StoryPart>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StoryPart {
    pub unit: u64,
    pub committed_at: Option<String>,
    /// What the unit did: `read`, `emitted`, `replayed`, `edited`, `written_off`, `expired` or `corrected`.
    pub action: String,
    /// What the operator wrote about an edit, a write-off or a correction.
    pub note: Option<String>,
    /// The version of each segment that the unit saw. A correction has only the new versions that it has given to all calls.
    pub lookups: BTreeMap<String, u64>,
    /// The new versions that a correction has given only to the calls of some dates.
    pub dated_lookups: Vec<DatedLookup>,
    /// For a correction, all that now holds for the record.
    pub events: Vec<RecordEvent>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum RecordEvent {
    /// The trail no longer has what this unit did.
    Unknown,
    Edited {
        before: Raw,
        after: Raw,
    },
    /// A step has dropped the record, or a sink's `where` has left it out.
    Filtered {
        step: String,
    },
    /// The record went to a side output, such as the `else` of a `filter`.
    Branched {
        stream: String,
    },
    /// The record ended in a stream that nothing reads.
    Unread {
        stream: String,
    },
    Rejected {
        step: String,
        reason: String,
        detail: String,
    },
    /// `of` is null if the trail does not have the original.
    Duplicate {
        step: String,
        of: Option<Original>,
    },
    /// A correction has reversed or replaced this earlier row.
    Reversed {
        sink: String,
        values: Map<String, Value>,
    },
    /// A stateful step has added the record to its state.
    Taken {
        step: String,
    },
    Row {
        sink: String,
        values: Map<String, Value>,
        /// The path within the sink's directory, if the sink has written the row to a file.
        file: Option<String>,
        /// The unit that wrote the row out. It is null while the sink still gathers it.
        written_in: Option<u64>,
        /// How many of that unit's rows the destination has refused.
        refused_in_unit: u64,
        /// Why the destination has refused this row, while it is held as a reject.
        refusal: Option<String>,
    },
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DatedLookup {
    pub segment: String,
    pub version: u64,
    /// It applies to the calls made at or after `since`, and before `until`. Null is no limit.
    pub since: Option<String>,
    pub until: Option<String>,
}

/// The record that a duplicate repeats.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Original {
    pub unit: u64,
    pub record: u64,
    pub file: Option<String>,
}
