//! Counts and measures as the API shows them.

use std::collections::{BTreeMap, BTreeSet};

use millrace_checkpoint::{Account, Line, Movement, Postings, Tally};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    /// The number of records or rows.
    pub count: i64,
    /// The exact sum of each measure that the rows have, as a decimal number.
    pub measures: BTreeMap<String, String>,
    /// For each measure, how many of the rows have no value for it.
    pub without_value: BTreeMap<String, i64>,
}

impl Figures {
    /// Counts the rows without a value only for the `expected` measures.
    pub(crate) fn new(tally: &Tally, expected: &BTreeSet<String>) -> Self {
        let sums = tally.sums.iter().filter(|(_, sum)| sum.values != 0 || !sum.amount.is_zero());
        let missing =
            |measure: &String| (measure.clone(), tally.count - tally.sums.get(measure).map_or(0, |sum| sum.values));
        Self {
            count: tally.count,
            measures: sums.map(|(measure, sum)| (measure.clone(), sum.amount.to_string())).collect(),
            without_value: expected.iter().map(missing).filter(|(_, rows)| *rows != 0).collect(),
        }
    }

    /// A line that is a difference, or that has only counts, does not tell how many rows have no value.
    pub(crate) fn of_line(account: &Account, movement: &str, tally: &Tally, measures: &BTreeSet<String>) -> Self {
        let has_values = !matches!(account, Account::Records | Account::Emitted(_) | Account::Step(_));
        match has_values && movement != movement_name(Movement::Added) {
            true => Self::new(tally, measures),
            false => Self::new(tally, &BTreeSet::new()),
        }
    }
}

pub(crate) fn measures_in(postings: &Postings) -> BTreeSet<String> {
    postings.lines().flat_map(|(_, tally)| tally.sums.keys().cloned()).collect()
}

pub(crate) fn account_name(account: &Account) -> &'static str {
    match account {
        Account::Records => "records",
        Account::Emitted(_) => "emitted",
        Account::Flow => "flow",
        Account::Step(_) => "step",
        Account::Sink(_) => "sink",
        Account::Rejects(_) | Account::Refusals(_) => "rejects",
    }
}

pub(crate) fn movement_name(movement: Movement) -> &'static str {
    match movement {
        Movement::Read => "read",
        Movement::Replayed => "replayed",
        Movement::Emitted => "emitted",
        Movement::Copied => "copied",
        Movement::Added => "added",
        Movement::Received => "received",
        Movement::Passed => "passed",
        Movement::Delivered => "delivered",
        Movement::Taken => "taken",
        Movement::TakenBefore => "taken_before",
        Movement::Filtered => "filtered",
        Movement::Duplicate => "duplicate",
        Movement::Rejected => "rejected",
        Movement::Released => "released",
        Movement::Written => "written",
        Movement::Refused => "refused",
        Movement::WrittenOff => "written_off",
        Movement::GivenUp => "given_up",
        Movement::Corrected => "corrected",
        Movement::Closing => "closing",
        Movement::Uncounted => "uncounted",
    }
}

/// What one unit has added to one line of a reconciliation.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MeasureLine {
    /// `flow`, `step`, `sink` or `rejects`.
    pub account: String,
    pub movement: String,
    /// The source, step or sink at which it happened. It may be empty.
    pub place: String,
    #[serde(flatten)]
    pub figures: Figures,
}

impl MeasureLine {
    /// An app without measures has no lines.
    pub(super) fn all_of(postings: &Postings) -> Vec<Self> {
        let measures = measures_in(postings);
        let shown = |(line, tally): (&Line, &Tally)| Self {
            account: account_name(&line.account).to_owned(),
            movement: movement_name(line.movement).to_owned(),
            place: line.place.clone(),
            figures: Figures::of_line(&line.account, movement_name(line.movement), tally, &measures),
        };
        let has_measures = !measures.is_empty() || postings.lines().any(|(line, _)| line.account == Account::Flow);
        postings.lines().filter(|(line, _)| has_measures && line.movement != Movement::Uncounted).map(shown).collect()
    }
}
