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

/// An empty file whose name ends in the number of the last unit that has committed.
pub(crate) fn mark(output: &Path, unit: u64) -> PathBuf {
    staging(output).join(format!("last-{}", numbered(unit)))
}

pub(crate) fn marked_unit(name: &str) -> Option<u64> {
    name.strip_prefix("last-")?.parse().ok()
}

/// What an operator creates to go on without committed output that is lost.
pub(crate) fn waiver(output: &Path) -> PathBuf {
    staging(output).join("lost")
}

/// A unit's file on its way in from another file system: while it is copied, and when it is whole.
pub(crate) fn arriving(directory: &Path, owner: &str, unit: u64) -> [PathBuf; 2] {
    ["copying", "whole"].map(|stage| directory.join(format!(".{owner}.{}.{stage}", numbered(unit))))
}

/// Where an input goes when its unit has committed.
pub(crate) fn shelf(source: &Source, outcome: &Outcome) -> PathBuf {
    match outcome {
        Outcome::Committed => source.archive.clone(),
        Outcome::Duplicate { .. } => source.directory.join("duplicate"),
        Outcome::Failed { .. } => source.directory.join("failed"),
    }
}

pub(crate) fn lock_file(state: &Path) -> PathBuf {
    state.join("lock")
}

pub(crate) fn lookup_database(state: &Path) -> PathBuf {
    state.join("lookups")
}

pub(crate) fn app_databases(state: &Path) -> PathBuf {
    state.join("apps")
}

pub(crate) fn app_database(state: &Path, app: &str) -> PathBuf {
    app_databases(state).join(app)
}

/// There while an operator has the app paused.
pub(crate) fn pause_flag(state: &Path, app: &str) -> PathBuf {
    state.join(format!("{app}.paused"))
}

/// For backups and restores that are under way. It is emptied by whoever takes the lock.
pub(crate) fn scratch(state: &Path) -> PathBuf {
    state.join("scratch")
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
