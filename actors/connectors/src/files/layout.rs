//! The folders and dot-files that a source keeps in and around its input directories.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use millrace_checkpoint::{LedgerEntry, Outcome};

use super::options::DirectoryOptions;
use crate::api::AppView;
use crate::paths::numbered;

pub const ARCHIVE: &str = "archive";

const DUPLICATE: &str = "duplicate";

pub const FAILED: &str = "failed";

pub(crate) const DIRECTORY_LOCK_PREFIX: &str = ".millrace-lock-";

/// The name that an app puts into its dot-files in input directories.
pub(crate) fn input_owner(app: &dyn AppView) -> String {
    app.name_prefix() + app.name()
}

/// The name for the original of an input file that has been copied to another file system. It is kept for a while,
/// because its sender may still append to it.
pub(super) fn watched(directory: &Path, owner: &str, unit: u64) -> PathBuf {
    directory.join(format!(".{owner}.{}.watched", numbered(unit)))
}

/// The folder in which a source's returned files wait.
pub(super) fn returned(app: &dyn AppView, directory: &Path, source: &str) -> PathBuf {
    directory.join(format!(".{}.returned", input_owner(app))).join(source)
}

/// The unit in a name from [`watched`].
pub(crate) fn watched_unit(name: &OsStr, owner: &str) -> Option<u64> {
    name.to_str()?.strip_prefix('.')?.strip_prefix(owner)?.strip_prefix('.')?.strip_suffix(".watched")?.parse().ok()
}

pub(crate) fn is_watched(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") && name.as_bytes().ends_with(b".watched")
}

pub(crate) fn is_directory_lock(name: &OsStr) -> bool {
    name.as_bytes().starts_with(DIRECTORY_LOCK_PREFIX.as_bytes())
}

/// The archive of one of a source's directories.
pub(super) fn archive(options: &DirectoryOptions, directory: &Path) -> PathBuf {
    options.archive.directory.clone().unwrap_or_else(|| directory.join(ARCHIVE))
}

pub(super) fn day(micros: i64, zone: &TimeZone) -> String {
    millrace_formats::value::instant(micros).to_zoned_datetime(zone.clone()).date().to_string()
}

/// Where an input from this directory goes when its unit has committed.
pub(super) fn destination(
    app: &dyn AppView,
    options: &DirectoryOptions,
    directory: &Path,
    entry: &LedgerEntry,
) -> PathBuf {
    match entry.outcome {
        Outcome::Committed if options.archive.is_by_day => {
            archive(options, directory).join(day(entry.committed_at, app.zone()))
        }
        Outcome::Committed => archive(options, directory),
        Outcome::Duplicate { .. } => directory.join(DUPLICATE),
        Outcome::Failed { .. } => directory.join(FAILED),
    }
}

/// Whether a nested directory of this name holds no input.
pub fn is_left_alone(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") || [ARCHIVE, DUPLICATE, FAILED, "lost+found"].map(OsStr::new).contains(&name)
}
