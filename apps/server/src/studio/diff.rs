//! The lines in which two texts differ.

use schemars::JsonSchema;
use serde::Serialize;
use similar::Algorithm;

const CONTEXT_LINES: usize = 3;

#[derive(Serialize, JsonSchema)]
pub(super) struct DiffLine {
    /// The line's number in the old text, from 1. An added line has none.
    old: Option<usize>,
    /// The same for the new text. A removed line has none.
    new: Option<usize>,
    text: String,
}

/// The runs of changed lines, each with a few lines around it.
pub(super) fn hunks(old: &str, new: &str) -> Vec<Vec<DiffLine>> {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.trim_start_matches('\u{feff}').lines()));
    let groups = similar::group_diff_ops(similar::capture_diff_slices(Algorithm::Patience, &old, &new), CONTEXT_LINES);
    let line = |change: similar::Change<&str>| DiffLine {
        old: change.old_index().map(|at| at + 1),
        new: change.new_index().map(|at| at + 1),
        text: change.value().to_owned(),
    };
    groups.iter().map(|group| group.iter().flat_map(|run| run.iter_changes(&old, &new)).map(line).collect()).collect()
}
