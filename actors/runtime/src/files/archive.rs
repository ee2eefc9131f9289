//! What happens to input after it has been moved: it is found again, put back, or deleted when its time is up.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use millrace_checkpoint::{Input, LedgerEntry, durable};

use super::identity::{identify, if_present};
use super::moving::rename_unless_taken;
use super::{ensure_path, paths, sync_directory};
use crate::App;
use crate::app::{Handling, Intake, Source};
use crate::fault::{Doing, Fault};

/// Where a file lies in this directory, if the unit has moved it there. Its name may have been taken.
pub(super) fn places(shelf: &Path, unit: u64, input: &Input) -> [PathBuf; 2] {
    let usual = place_on(shelf, Path::new(OsStr::from_bytes(&input.name)), unit);
    [usual.with_file_name(numbered(usual.file_name().unwrap_or_default(), unit)), usual]
}

fn numbered(name: &OsStr, unit: u64) -> OsString {
    OsString::from_vec(paths::next_name(unit, name.as_bytes()))
}

/// A nested directory whose name an earlier file has taken gets the unit's number in front.
pub(super) fn place_on(shelf: &Path, name: &Path, unit: u64) -> PathBuf {
    let level = |above: PathBuf, level: &OsStr| match above.join(level) {
        taken if taken.metadata().is_ok_and(|found| !found.is_dir()) => above.join(numbered(level, unit)),
        free => free,
    };
    name.parent().into_iter().flatten().fold(shelf.to_owned(), level).join(name.file_name().unwrap_or_default())
}

/// The file with the bytes that this unit read.
pub(crate) fn find(app: &App, intake: &Intake, entry: &LedgerEntry, input: &Input) -> Result<Option<PathBuf>, Fault> {
    let directory = app.directory().join(&input.directory);
    let archive = paths::archive(intake, &directory);
    let day = paths::day(entry.committed_at, &app.zone);
    // The source may have had other options then.
    for path in [archive.join(day), archive, directory].iter().flat_map(|shelf| places(shelf, entry.unit, input)) {
        let has_its_size = path.metadata().is_ok_and(|found| found.is_file() && found.len() == input.identity.size);
        if has_its_size
            && identify(&path).doing("read", &path)?.is_some_and(|found| found.digest == input.identity.digest)
        {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// Where the file that failed in this unit is now, repaired or not.
pub(crate) fn find_failed(app: &App, intake: &Intake, entry: &LedgerEntry, input: &Input) -> Option<PathBuf> {
    let directory = app.directory().join(&input.directory);
    let shelf =
        if intake.handling == Handling::Move { paths::shelf(app, intake, &directory, entry) } else { directory };
    places(&shelf, entry.unit, input).into_iter().find(|path| path.is_file())
}

/// Returns whether the name was free.
pub(crate) fn put_back(source: &Source, failed: &Path, place: &Path) -> Result<bool, Fault> {
    let directory = place.parent().unwrap_or(place);
    ensure_path(directory)?;
    match durable("put_back", || rename_unless_taken(failed, place)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        moved => moved.doing(&format!("move {} to", failed.display()), directory)?,
    }
    mark_whole(source, place).map(|()| true)
}

pub(crate) fn mark_whole(source: &Source, file: &Path) -> Result<(), Fault> {
    if let Some(marker) = source.intake.marker.as_ref().map(|marker| marker.of(file)) {
        fs::write(&marker, "").doing("create", &marker)?;
    }
    sync_directory(file.parent().unwrap_or(file))
}

/// Deletes the days that ended longer ago than `keep`. It touches nothing that is not named as a day.
pub(crate) fn expire(intake: &Intake, zone: &TimeZone, now: Timestamp) -> Result<(), Fault> {
    let Some(first_kept) = intake.archive.keep.and_then(|keep| now.checked_sub(keep).ok()) else { return Ok(()) };
    let first_kept = first_kept.to_zoned_datetime(zone.clone()).date();
    for archive in intake.archives() {
        for entry in if_present(fs::read_dir(&archive)).doing("list", &archive)?.into_iter().flatten() {
            let entry = entry.doing("list", &archive)?;
            let day = entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse::<Date>().ok().filter(|day| day.to_string() == name));
            if day.is_some_and(|day| day < first_kept) && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if_present(fs::remove_dir_all(entry.path())).doing("delete", &entry.path())?;
                tracing::info!("deleted {}, which is past its `keep`", entry.path().display());
            }
        }
    }
    Ok(())
}
