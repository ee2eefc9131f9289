//! Identifies the rows of steps with `emit: total`, where a later row replaces an earlier one.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use millrace_lookup::Keys;
use xxhash_rust::xxh3::xxh3_128;

use super::folding::{MetaColumn, Windowing};
use super::stitch::STATUSES;
use super::timing::Retention;
use super::{Logic, StatefulStep};

/// Identifies what a row is the total of.
pub struct RevisionKey {
    /// A hash of the row's window, group and key.
    pub hash: u128,
    /// Whether no later row can replace this one.
    pub is_final: bool,
}

impl StatefulStep {
    /// Whether a later row may replace an earlier one, as with `emit: total`.
    pub(crate) fn gives_totals(&self) -> bool {
        let Logic::Folding(folding) = &self.plan.logic else { return false };
        match (&folding.windowing, &self.plan.timing.retention) {
            (Windowing::Stitch(stitch), _) => stitch.gives_totals(),
            (Windowing::Panes, retention) => matches!(retention, Retention::Panes(panes) if panes.keep.is_some()),
            (Windowing::PerKey(_), _) => false,
        }
    }

    /// One for each row that the step has emitted. Empty if the step's rows never replace each other.
    pub fn revision_keys(&self, columns: &[ArrayRef]) -> Vec<RevisionKey> {
        let Logic::Folding(folding) = &self.plan.logic else { return Vec::new() };
        if !self.gives_totals() {
            return Vec::new();
        }
        let meta = |position: usize| folding.meta_columns.iter().find(|(at, _)| *at == position).map(|(_, meta)| *meta);
        let positions = 0..columns.len();
        let key = positions.clone().filter(|at| meta(*at).is_none()).take(self.plan.key.len());
        let frame = positions.clone().filter(|at| matches!(meta(*at), Some(MetaColumn::Start | MetaColumn::Group)));
        let identifying = Vec::from_iter(frame.chain(key).map(|at| columns[at].clone()));
        let status = positions.into_iter().find(|at| matches!(meta(*at), Some(MetaColumn::Status)));
        let [interim, ..] = STATUSES;
        let revision_key = |(row, key)| RevisionKey {
            hash: xxh3_128(key),
            is_final: status.is_some_and(|at| columns[at].as_string_view().value(row) != interim),
        };
        Keys::encode(&identifying, 0..columns[0].len()).iter().enumerate().map(revision_key).collect()
    }
}
