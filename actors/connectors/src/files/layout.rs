//! The folders and dot-files that a source keeps in and around its input directories.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use millrace_checkpoint::{LedgerEntry, Outcome};

use super::options::Intake;
use crate::api::AppView;
use crate::paths::numbered;

pub const ARCHIVE: &str = "archive";

const DUPLICATE: &str = "duplicate";

pub const FAILED: &str = "failed";

pub const DIRECTORY_LOCK_PREFIX: &str = ".millrace-lock-";

/// Whose dot-files those of an app's inputs are.
pub fn input_owner(app: &dyn AppView) -> String {
    app.name_prefix() + app.name()
}

/// An input that has been copied to another file system, while its sender may still add to it.
pub fn watched(directory: &Path, owner: &str, unit: u64) -> PathBuf {
    directory.join(format!(".{owner}.{}.watched", numbered(unit)))
}

/// The unit of such a file.
pub fn watched_unit(name: &OsStr, owner: &str) -> Option<u64> {
    name.to_str()?.strip_prefix('.')?.strip_prefix(owner)?.strip_prefix('.')?.strip_suffix(".watched")?.parse().ok()
}

pub fn is_watched(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") && name.as_bytes().ends_with(b".watched")
}

pub fn is_directory_lock(name: &OsStr) -> bool {
    name.as_bytes().starts_with(DIRECTORY_LOCK_PREFIX.as_bytes())
}

/// The archive of one of a source's directories.
pub fn archive(intake: &Intake, directory: &Path) -> PathBuf {
    intake.archive.directory.clone().unwrap_or_else(|| directory.join(ARCHIVE))
}

pub fn day(micros: i64, zone: &TimeZone) -> String {
    millrace_formats::value::instant(micros).to_zoned_datetime(zone.clone()).date().to_string()
}

/// Where an input from this directory goes when its unit has committed.
pub fn shelf(app: &dyn AppView, intake: &Intake, directory: &Path, entry: &LedgerEntry) -> PathBuf {
    match entry.outcome {
        Outcome::Committed if intake.archive.is_by_day => {
            archive(intake, directory).join(day(entry.committed_at, app.zone()))
        }
        Outcome::Committed => archive(intake, directory),
        Outcome::Duplicate { .. } => directory.join(DUPLICATE),
        Outcome::Failed { .. } => directory.join(FAILED),
    }
}

/// Whether a nested directory of this name holds no input.
pub fn is_left_alone(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") || [ARCHIVE, DUPLICATE, FAILED, "lost+found"].map(OsStr::new).contains(&name)
}
