//! The one place that names files and directories.

use std::path::{Path, PathBuf};

use millrace_checkpoint::Outcome;

use crate::app::Source;

/// What file systems allow.
const MAX_NAME_BYTES: usize = 255;

fn numbered(unit: u64) -> String {
    format!("{unit:012}")
}

/// `<n>_<stem>.<extension>`, with the stem cut to fit.
pub(crate) fn output_name(unit: u64, stem: &str, extension: &str) -> String {
    let number = numbered(unit);
    let room = MAX_NAME_BYTES - number.len() - extension.len() - 2;
    format!("{number}_{}.{extension}", &stem[..stem.floor_char_boundary(room)])
}

/// The name to try when `name` is taken.
pub(crate) fn next_name(unit: u64, name: &[u8]) -> Vec<u8> {
    numbered(unit).bytes().chain([b'_']).chain(name.iter().copied()).take(MAX_NAME_BYTES).collect()
}

pub(crate) fn staging(output: &Path) -> PathBuf {
    output.join(".staging")
}

pub(crate) fn staged(output: &Path, unit: u64, sink: &str) -> PathBuf {
    staging(output).join(format!("{}.{sink}", numbered(unit)))
}

pub(crate) fn is_staged(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_digit)
}

pub(crate) fn stamp(output: &Path) -> PathBuf {
    staging(output).join("stamp")
}

/// Where an input goes when its unit has committed.
pub(crate) fn shelf(source: &Source, outcome: &Outcome) -> PathBuf {
    source.directory.join(match outcome {
        Outcome::Committed => "archive",
        Outcome::Duplicate { .. } => "duplicate",
        Outcome::Failed { .. } => "failed",
    })
}

pub(crate) fn lock_file(state: &Path) -> PathBuf {
    state.join("lock")
}

pub(crate) fn lookup_database(state: &Path) -> PathBuf {
    state.join("lookups")
}

pub(crate) fn app_database(state: &Path, app: &str) -> PathBuf {
    state.join("apps").join(app)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_numbered_and_never_too_long() {
        assert_eq!(output_name(7, "a b", "csv"), "000000000007_a b.csv");
        assert_eq!(next_name(7, b"a.csv"), b"000000000007_a.csv");
        let long = output_name(7, &"é".repeat(125), "jsonl");
        assert!(long.len() <= MAX_NAME_BYTES && long.ends_with("é.jsonl"));
        assert_eq!(next_name(7, &[b'x'; 255]).len(), MAX_NAME_BYTES);
    }
}
