//! What the ledger keeps of a correction: a unit that sends the difference between a rerun and the original output.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Correction {
    /// The first unit that was run again.
    pub first_unit: u64,
    pub note: String,
    pub sinks: BTreeMap<String, SinkCorrection>,
    pub overrides: Vec<LookupOverride>,
    /// The fields that have the time of a call.
    pub time_fields: Vec<String>,
}

/// How one sink's rows differ from the original ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct SinkCorrection {
    pub changed: u64,
    pub added: u64,
    pub removed: u64,
    /// Each amount column, with its net difference as a decimal number.
    pub amounts: Vec<(String, String)>,
}

/// A version of a segment that the rerun has used in place of the original one.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct LookupOverride {
    pub segment: String,
    pub version: u64,
    /// The first and the last of each run of units that it applies to.
    pub units: Vec<(u64, u64)>,
    /// The range of the calls' own times that it applies to.
    pub calls: Option<(i64, i64)>,
}
