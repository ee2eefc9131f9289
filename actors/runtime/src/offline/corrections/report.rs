//! What a rerun has found to differ.

use std::collections::BTreeMap;

use millrace_checkpoint::SinkCorrection;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct CorrectionReport {
    /// The units that were done again.
    pub first_unit: u64,
    pub last_unit: u64,
    /// For each corrected segment, the version that the selected calls have got.
    pub lookups: BTreeMap<String, u64>,
    pub sinks: BTreeMap<String, SinkReport>,
    /// The sinks that have no `corrections`, and whose rows stay as they are.
    pub left_sinks: Vec<String>,
    /// Whether the correction also replaces the state of stateful steps.
    pub has_steps: bool,
    /// How many rejects of these units are held now, and how many after the correction.
    pub held_before: u64,
    pub held_after: u64,
    /// The unit that the correction commits as. It is null unless there is something to apply.
    pub unit: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct SinkReport {
    /// Rows that have another row of the same key in their place.
    pub changed: u64,
    pub added: u64,
    pub removed: u64,
    pub amounts: Vec<AmountReport>,
}

/// The sums of one column over the rows that differ, as exact decimal text.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct AmountReport {
    pub column: String,
    pub old: String,
    pub new: String,
    pub difference: String,
}

impl SinkReport {
    pub fn has_rows(&self) -> bool {
        self.changed + self.added + self.removed > 0
    }

    pub(super) fn for_ledger(&self) -> SinkCorrection {
        let amounts = self.amounts.iter().map(|amount| (amount.column.clone(), amount.difference.clone())).collect();
        SinkCorrection { changed: self.changed, added: self.added, removed: self.removed, amounts }
    }
}
