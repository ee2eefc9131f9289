//! Golden tests: what Millrace stores or shows to other programs, compared with the text files in `tests/golden`.
//!
//! A difference means that existing states, clusters, dashboards or clients may break. If the change is intended, run
//! the tests with `MILLRACE_WRITE_GOLDEN=1` to write the files anew, and review the result with `git diff`.

mod books;
mod cluster;
mod connectors;
mod dump;
mod interfaces;
mod layouts;
mod steps;
mod systems;

use std::fs;

use similar::{Algorithm, ChangeTag};

use crate::site::project;

const WRITE_GOLDEN: &str = "MILLRACE_WRITE_GOLDEN";

/// Compares `actual` with the file `tests/golden/<name>.txt`.
#[track_caller]
fn assert_golden(name: &str, actual: &str) {
    let path = project("tests/golden").join(format!("{name}.txt"));
    if std::env::var_os(WRITE_GOLDEN).is_some() {
        fs::write(&path, actual).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap_or_default();
    assert!(
        expected == actual,
        "tests/golden/{name}.txt differs. If that is intended, set {WRITE_GOLDEN}=1 and run the test again.\n{}",
        difference(&expected, actual),
    );
}

/// The lines that are gone, after a `-`, and the lines that are new, after a `+`.
fn difference(expected: &str, actual: &str) -> String {
    let expected = Vec::from_iter(expected.lines());
    let actual = Vec::from_iter(actual.lines());
    let operations = similar::capture_diff_slices(Algorithm::Myers, &expected, &actual);
    let changes = operations.iter().flat_map(|operation| operation.iter_changes(&expected, &actual));
    let changes = changes.filter(|change| change.tag() != ChangeTag::Equal);
    changes.map(|change| format!("{} {}\n", change.tag(), change.value())).collect()
}

/// One line for each distinct item, in sorted order.
fn sorted_lines(lines: impl IntoIterator<Item = String>) -> String {
    std::collections::BTreeSet::from_iter(lines).into_iter().map(|line| line + "\n").collect()
}
