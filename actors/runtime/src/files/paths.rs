//! The one place that names files and directories.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use millrace_checkpoint::{LedgerEntry, Outcome};

use crate::App;
use crate::app::{Intake, Shard, Tenure};

/// What file systems allow.
pub(crate) const MAX_NAME_BYTES: usize = 255;
pub(crate) const ARCHIVE: &str = "archive";
const DUPLICATE: &str = "duplicate";
pub(crate) const FAILED: &str = "failed";
pub(crate) const EXPORT_ENDING: &str = ".arrow";
pub(crate) const DIRECTORY_LOCK_PREFIX: &str = ".millrace-lock-";
const SPOOL_PREFIX: &str = "gathered-";

pub(crate) fn numbered(unit: u64) -> String {
    format!("{unit:012}")
}

/// Where a sink's files go. `directory` is its own, as the app file spells it.
pub(crate) fn table(app: &App, sink: &str, directory: Option<&str>) -> PathBuf {
    directory.map_or_else(|| app.output.join(sink), |directory| app.directory().join(directory))
}

/// The name to try when `name` is taken.
pub(crate) fn next_name(unit: u64, name: &[u8]) -> Vec<u8> {
    numbered(unit).bytes().chain([b'_']).chain(name.iter().copied()).take(MAX_NAME_BYTES).collect()
}

/// The same, for a file that belongs to no unit.
pub(crate) fn dated_name(micros: i64, name: &OsStr) -> OsString {
    let time = millrace_formats::value::instant(micros).strftime("%Y%m%dT%H%M%S%.6fZ_").to_string();
    OsString::from_vec(time.bytes().chain(name.as_bytes().iter().copied()).take(MAX_NAME_BYTES).collect())
}

pub(crate) fn staging(output: &Path) -> PathBuf {
    output.join(".staging")
}

pub(crate) fn staged(output: &Path, unit: u64, sink: &str, part: u32) -> PathBuf {
    let part = if part == 0 { String::new() } else { format!(".{part}") };
    staging(output).join(format!("{}.{sink}{part}", numbered(unit)))
}

/// The rows that a sink has gathered from this unit on.
pub(crate) fn spool(output: &Path, unit: u64, sink: &str) -> PathBuf {
    staging(output).join(format!("{SPOOL_PREFIX}{}.{sink}", numbered(unit)))
}

pub(crate) fn is_spool(name: &[u8]) -> bool {
    name.starts_with(SPOOL_PREFIX.as_bytes())
}

pub(crate) fn workplaces(output: &Path) -> PathBuf {
    output.join(".shards")
}

/// What stands for the output directory wherever a shard stages something. Each holder has its own.
pub(crate) fn workplace(output: &Path, Tenure { shard, epoch }: Tenure) -> PathBuf {
    workplaces(output).join(format!("{shard}.{epoch}"))
}

pub(crate) fn workplace_epoch(shard: Shard, name: &str) -> Option<i64> {
    name.strip_prefix(&format!("{shard}."))?.parse().ok()
}

/// Where records wait for this shard.
pub(crate) fn handovers(output: &Path, to: Shard) -> PathBuf {
    output.join(".handovers").join(to.to_string())
}

/// Each shard numbers those that it has for another, from 1 and without gaps.
pub(crate) fn handover_name(from: Shard, number: u64) -> String {
    format!("{from}.{}", numbered(number))
}

/// The name of the shard, and the number.
pub(crate) fn handover_of(name: &str) -> Option<(&str, u64)> {
    name.split_once('.').and_then(|(from, number)| Some((from, number.parse().ok()?)))
}

/// The directory of an exported stream, from the app's output directory as its file spells it.
pub(crate) fn export(output: &str, stream: &str) -> String {
    Path::new(output).join(".streams").join(stream).to_string_lossy().into_owned()
}

pub(crate) fn exported(export: &Path, unit: u64) -> PathBuf {
    export.join(numbered(unit) + EXPORT_ENDING)
}

pub(crate) fn exported_unit(name: &str) -> Option<u64> {
    name.strip_suffix(EXPORT_ENDING)?.parse().ok()
}

/// It has a file for each app that imports the stream.
pub(crate) fn importers(export: &Path) -> PathBuf {
    export.join("importers")
}

pub(crate) fn is_staged(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_digit)
}

pub(crate) fn staged_unit(name: &str) -> Option<u64> {
    name.split_once('.')?.0.parse().ok()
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

/// A unit's file on its way into a directory: while it is copied from another file system, and when it is whole.
pub(crate) fn arriving(directory: &Path, owner: &str, unit: u64) -> [PathBuf; 2] {
    ["copying", "whole"].map(|stage| directory.join(format!(".{owner}.{}.{stage}", numbered(unit))))
}

/// An input in its own directory, while it is copied to another file system.
pub(crate) fn leaving(directory: &Path, owner: &str, unit: u64) -> PathBuf {
    directory.join(format!(".{owner}.{}.leaving", numbered(unit)))
}

/// Whose dot-files those of an app's inputs are.
pub(crate) fn input_owner(app: &App) -> String {
    app.name_prefix() + &app.name
}

/// An input that has been copied to another file system, while its sender may still add to it.
pub(crate) fn watched(directory: &Path, owner: &str, unit: u64) -> PathBuf {
    directory.join(format!(".{owner}.{}.watched", numbered(unit)))
}

/// The unit of such a file.
pub(crate) fn watched_unit(name: &OsStr, owner: &str) -> Option<u64> {
    name.to_str()?.strip_prefix('.')?.strip_prefix(owner)?.strip_prefix('.')?.strip_suffix(".watched")?.parse().ok()
}

pub(crate) fn is_directory_lock(name: &OsStr) -> bool {
    name.as_bytes().starts_with(DIRECTORY_LOCK_PREFIX.as_bytes())
}

/// The archive of one of a source's directories.
pub(crate) fn archive(intake: &Intake, directory: &Path) -> PathBuf {
    intake.archive.directory.clone().unwrap_or_else(|| directory.join(ARCHIVE))
}

pub(crate) fn day(micros: i64, zone: &TimeZone) -> String {
    millrace_formats::value::instant(micros).to_zoned_datetime(zone.clone()).date().to_string()
}

/// Where an input from this directory goes when its unit has committed.
pub(crate) fn shelf(app: &App, intake: &Intake, directory: &Path, entry: &LedgerEntry) -> PathBuf {
    match entry.outcome {
        Outcome::Committed if intake.archive.is_by_day => {
            archive(intake, directory).join(day(entry.committed_at, &app.zone))
        }
        Outcome::Committed => archive(intake, directory),
        Outcome::Duplicate { .. } => directory.join(DUPLICATE),
        Outcome::Failed { .. } => directory.join(FAILED),
    }
}

/// Whether a nested directory of this name holds no input.
pub(crate) fn is_left_alone(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") || [ARCHIVE, DUPLICATE, FAILED, "lost+found"].map(OsStr::new).contains(&name)
}

/// The state of a rerun, inside its output directory.
pub(crate) fn rerun_state(output: &Path) -> PathBuf {
    output.join(".state")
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

pub(crate) fn alerts(state: &Path) -> PathBuf {
    state.join("alerts")
}

pub(crate) fn alert_journal(state: &Path, app: &str) -> PathBuf {
    alerts(state).join(format!("{app}.json"))
}

/// There while the app runs.
pub(crate) fn in_hand(state: &Path, app: &str) -> PathBuf {
    alerts(state).join(format!("{app}.running"))
}

/// All that a node of a cluster keeps on its own disk, but for its alerts. It is emptied at each start.
pub(crate) fn cache(state: &Path) -> PathBuf {
    state.join(".cache")
}

/// What stands for the state directory, for one shard.
pub(crate) fn shard_state(cache: &Path, app: &str, Tenure { shard, epoch }: Tenure) -> PathBuf {
    cache.join(format!("{app}.{shard}.{epoch}"))
}

/// A shard's database while a snapshot of it is uploaded.
pub(crate) fn snapshot_copy(state: &Path) -> PathBuf {
    state.join("snapshot")
}

/// There while an operator has the app paused.
pub(crate) fn pause_flag(state: &Path, app: &str) -> PathBuf {
    state.join(format!("{app}.paused"))
}

/// For backups and restores that are under way, and input that has been fetched or sent. It is emptied by whoever takes the lock.
pub(crate) fn scratch(state: &Path) -> PathBuf {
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
