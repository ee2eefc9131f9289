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
    /// The units whose rows it has put right.
    pub units: UnitRuns,
}

/// A set of units, as the first and the last of each run of consecutive ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct UnitRuns(Vec<(u64, u64)>);

impl UnitRuns {
    pub fn has(&self, unit: u64) -> bool {
        self.0.get(self.0.partition_point(|(_, last)| *last < unit)).is_some_and(|(first, _)| *first <= unit)
    }
}

/// The units must rise.
impl FromIterator<u64> for UnitRuns {
    fn from_iter<I: IntoIterator<Item = u64>>(units: I) -> Self {
        let mut runs = Vec::<(u64, u64)>::new();
        for unit in units {
            match runs.last_mut() {
                Some((_, last)) if *last + 1 == unit => *last = unit,
                _ => runs.push((unit, unit)),
            }
        }
        Self(runs)
    }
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
    pub units: UnitRuns,
    /// The range of the calls' own times that it applies to.
    pub calls: Option<(i64, i64)>,
}
