//! The names of staged output, and of files on their way from one directory to another.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// The longest file name that common file systems allow.
pub const MAX_NAME_BYTES: usize = 255;
const SPOOL_PREFIX: &str = "gathered-";

pub fn numbered(unit: u64) -> String {
    format!("{unit:012}")
}

/// The name to try if `name` is in use: `a.csv` becomes `000000000007_a.csv`.
pub fn next_name(unit: u64, name: &[u8]) -> Vec<u8> {
    numbered(unit).bytes().chain([b'_']).chain(name.iter().copied()).take(MAX_NAME_BYTES).collect()
}

/// Undoes [`next_name`]: returns the unit, and the name after the prefix.
pub fn prefixed_unit(name: &OsStr) -> Option<(u64, &OsStr)> {
    let (digits, rest) = name.as_bytes().split_at_checked(numbered(0).len())?;
    let unit = str::from_utf8(digits).ok()?.parse().ok()?;
    Some((unit, OsStr::from_bytes(rest.strip_prefix(b"_")?)))
}

/// Like [`next_name`], with a time as the prefix, for a file that belongs to no unit.
pub fn dated_name(micros: i64, name: &OsStr) -> OsString {
    let time = millrace_formats::value::instant(micros).strftime("%Y%m%dT%H%M%S%.6fZ_").to_string();
    OsString::from_vec(time.bytes().chain(name.as_bytes().iter().copied()).take(MAX_NAME_BYTES).collect())
}

pub fn staging(output: &Path) -> PathBuf {
    output.join(".staging")
}

pub fn staged(output: &Path, unit: u64, sink: &str, part: u32) -> PathBuf {
    let part = if part == 0 { String::new() } else { format!(".{part}") };
    staging(output).join(format!("{}.{sink}{part}", numbered(unit)))
}

/// The file with the rows that a sink has gathered from this unit on.
pub fn spool(output: &Path, unit: u64, sink: &str) -> PathBuf {
    staging(output).join(format!("{SPOOL_PREFIX}{}.{sink}", numbered(unit)))
}

pub fn is_spool(name: &[u8]) -> bool {
    name.starts_with(SPOOL_PREFIX.as_bytes())
}

pub fn is_staged(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_digit)
}

pub fn staged_unit(name: &str) -> Option<u64> {
    name.split_once('.')?.0.parse().ok()
}

/// This directory has a subdirectory for each sink that keeps copies of what it has published.
pub fn published(workplace: &Path) -> PathBuf {
    staging(workplace).join("published")
}

pub fn stamp(output: &Path) -> PathBuf {
    staging(output).join("stamp")
}

/// A file whose name ends in the number of the last unit that has committed. Its content is the logbook.
pub fn mark(output: &Path, unit: u64) -> PathBuf {
    staging(output).join(format!("last-{}", numbered(unit)))
}

pub fn marked_unit(name: &str) -> Option<u64> {
    name.strip_prefix("last-")?.parse().ok()
}

/// An operator creates this file to let the app continue although committed output is lost.
pub fn waiver(output: &Path) -> PathBuf {
    staging(output).join("lost")
}

/// The list of the output files that the last restore from a history has brought back.
pub fn restored_list(output: &Path) -> PathBuf {
    staging(output).join("restored")
}

/// Where the restore of a backup puts the later output, which is written again from this unit on.
pub fn withdrawn(output: &Path, unit: u64) -> PathBuf {
    output.join(".withdrawn").join(numbered(unit))
}

/// The two temporary names of a file that moves into `directory`: while it is being copied from another file system,
/// and when it is complete.
pub(crate) fn arriving(directory: &Path, owner: &str, unit: u64) -> [PathBuf; 2] {
    ["copying", "whole"].map(|stage| directory.join(format!(".{owner}.{}.{stage}", numbered(unit))))
}

/// The temporary name of an input file in its own directory, while it is copied to another file system.
pub fn leaving(directory: &Path, owner: &str, unit: u64) -> PathBuf {
    directory.join(format!(".{owner}.{}.leaving", numbered(unit)))
}

/// Temporary files: running backups and restores, and input that was downloaded or posted. The process that locks the
/// state empties this directory.
pub fn scratch(state: &Path) -> PathBuf {
    state.join("scratch")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_numbered_and_never_too_long() {
        assert_eq!(next_name(7, b"a.csv"), b"000000000007_a.csv");
        assert_eq!(next_name(7, &[b'x'; 255]).len(), MAX_NAME_BYTES);
    }
}
