//! Moves input files away after their commit. Also finds them again, moves them back, and deletes them when they
//! expire.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use millrace_checkpoint::{Input, LedgerEntry, durable};

use super::options::{DirectoryOptions, Handling};
use super::{DirectorySource, layout, returned};
use crate::api::AppView;
use crate::disk::changed::{ChangedDirectories, split};
use crate::disk::identity::{self, Stat, identify, if_present};
use crate::disk::moving::{Move, rename_unless_taken};
use crate::disk::relocation::changed_since;
use crate::disk::{ensure_path, sync_directory};
use crate::fault::{Doing, Fault};
use crate::paths;

/// The two paths that the unit's file may have in this directory: with the unit's number in front, if its name was in
/// use, and without.
pub(super) fn possible_paths(destination: &Path, unit: u64, input: &Input) -> [PathBuf; 2] {
    paths_of(destination, unit, Path::new(OsStr::from_bytes(&input.name)))
}

pub(super) fn paths_of(destination: &Path, unit: u64, name: &Path) -> [PathBuf; 2] {
    let usual = target_in(destination, name, unit);
    [usual.with_file_name(numbered(usual.file_name().unwrap_or_default(), unit)), usual]
}

fn numbered(name: &OsStr, unit: u64) -> OsString {
    OsString::from_vec(paths::next_name(unit, name.as_bytes()))
}

/// The path for `name` below `destination`. If a file has the name of a needed subdirectory, the subdirectory gets the
/// unit's number in front.
pub(super) fn target_in(destination: &Path, name: &Path, unit: u64) -> PathBuf {
    let level = |above: PathBuf, level: &OsStr| match above.join(level) {
        taken if taken.metadata().is_ok_and(|found| !found.is_dir()) => above.join(numbered(level, unit)),
        free => free,
    };
    name.parent().into_iter().flatten().fold(destination.to_owned(), level).join(name.file_name().unwrap_or_default())
}

/// Finds the file that has the bytes which this unit read.
pub fn find(
    app: &dyn AppView,
    DirectorySource { options, .. }: &DirectorySource,
    entry: &LedgerEntry,
    input: &Input,
) -> Result<Option<PathBuf>, Fault> {
    let directory = app.directory().join(&input.directory);
    let archive = layout::archive(options, &directory);
    let day = layout::day(entry.committed_at, app.zone());
    // All places are searched, because the source may have had other options at that time. A zip or tar file that has
    // failed may have members that have committed.
    let set_aside = layout::destination(app, options, &directory, entry);
    for path in [archive.join(day), archive, directory, set_aside]
        .iter()
        .flat_map(|destination| possible_paths(destination, entry.unit, input))
    {
        let has_its_size = path.metadata().is_ok_and(|found| found.is_file() && found.len() == input.identity.size);
        if has_its_size
            && identify(&path).doing("read", &path)?.is_some_and(|found| found.digest == input.identity.digest)
        {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// The source's files that have come into its archives since this time, which is in microseconds since the epoch.
pub(super) fn arrived_since(
    app: &dyn AppView,
    source: &DirectorySource,
    time: i64,
) -> Result<Vec<(PathBuf, Metadata)>, Fault> {
    let mut files = Vec::new();
    for archive in BTreeSet::from_iter(source.options.archives().filter(|_| app.reads(&source.name))) {
        for (path, metadata) in changed_since(&archive, time / 1_000_000)? {
            let name = path.file_name().unwrap_or_default();
            let is_its = source.wants(name) || paths::prefixed_unit(name).is_some_and(|(_, bare)| source.wants(bare));
            if is_its && Stat::of(&metadata).changed_at / 1000 >= i128::from(time) {
                files.push((archive.join(path), metadata));
            }
        }
    }
    Ok(files)
}

/// Where the file that failed in this unit is now, repaired or not.
pub(super) fn find_failed(
    app: &dyn AppView,
    options: &DirectoryOptions,
    entry: &LedgerEntry,
    input: &Input,
) -> Option<PathBuf> {
    let directory = app.directory().join(&input.directory);
    let destination = if options.handling == Handling::Move {
        layout::destination(app, options, &directory, entry)
    } else {
        directory
    };
    possible_paths(&destination, entry.unit, input).into_iter().find(|path| path.is_file())
}

/// Moves a file back to its input directory. Returns false, and moves nothing, if its name is in use there.
pub(super) fn put_back(source: &DirectorySource, failed: &Path, place: &Path) -> Result<bool, Fault> {
    let directory = place.parent().unwrap_or(place);
    ensure_path(directory)?;
    match durable("put_back", || rename_unless_taken(failed, place)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        moved => moved.doing(&format!("move {} to", failed.display()), directory)?,
    }
    create_marker(source, place).map(|()| true)
}

pub(super) fn create_marker(source: &DirectorySource, file: &Path) -> Result<(), Fault> {
    if let Some(marker) = source.options.marker.as_ref().map(|marker| marker.of(file)) {
        fs::write(&marker, "").doing("create", &marker)?;
    }
    sync_directory(file.parent().unwrap_or(file))
}

/// Deletes the days that ended longer ago than `keep`. It touches nothing that is not named as a day.
pub(super) fn expire(options: &DirectoryOptions, zone: &TimeZone, now: Timestamp) -> Result<(), Fault> {
    let Some(first_kept) = options.archive.keep.and_then(|keep| now.checked_sub(keep).ok()) else { return Ok(()) };
    let first_kept = first_kept.to_zoned_datetime(zone.clone()).date();
    for archive in options.archives() {
        for entry in if_present(fs::read_dir(&archive)).doing("list", &archive)?.into_iter().flatten() {
            let entry = entry.doing("list", &archive)?;
            let day = entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse::<Date>().ok().filter(|day| day.to_string() == name));
            if day.is_some_and(|day| day < first_kept) && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if_present(fs::remove_dir_all(entry.path())).doing("delete", &entry.path())?;
                tracing::info!("deleted {}, which is older than its `keep`", entry.path().display());
            }
        }
    }
    Ok(())
}

/// Moves the files of committed units to `archive/`, `duplicate/` or `failed/`. This can be repeated.
pub(super) fn move_inputs(
    app: &dyn AppView,
    options: &DirectoryOptions,
    entries: &[&LedgerEntry],
) -> Result<(), Fault> {
    let mut changed = ChangedDirectories::default();
    let mut emptied = Vec::new();
    for (entry, input) in entries.iter().filter_map(|entry| Some((entry, entry.input.as_ref()?))) {
        if options.handling != Handling::Move || input.offset.is_some() || input.is_member() {
            continue;
        }
        let base = app.directory().join(&input.directory);
        let origin = returned::origin(app, &base, entry.unit, input)?;
        move_input(app, options, entry, input, origin.clone(), &mut changed)?;
        emptied.extend(origin.map(|origin| (origin, base)));
    }
    changed.sync()?;
    emptied.iter().for_each(|(origin, base)| returned::tidy(origin, base));
    Ok(())
}

fn move_input(
    app: &dyn AppView,
    options: &DirectoryOptions,
    entry: &LedgerEntry,
    input: &Input,
    returned: Option<PathBuf>,
    changed: &mut ChangedDirectories,
) -> Result<(), Fault> {
    let base = app.directory().join(&input.directory);
    let name = OsStr::from_bytes(&input.name);
    let path = returned.unwrap_or_else(|| base.join(name));
    let destination = layout::destination(app, options, &base, entry);
    let target = target_in(&destination, Path::new(name), entry.unit);
    let top = Some(layout::archive(options, &base)).filter(|archive| destination.starts_with(archive));
    let (directory, name) = split(&target);
    // A sender may remove its nested directory as soon as that is empty.
    let origin = path.parent().filter(|nested| *nested != base && nested.exists()).unwrap_or(&base);
    changed.prepare_move(origin, top.as_ref().unwrap_or(&destination), directory)?;
    let owner = layout::input_owner(app);
    let may_be_written_in_place = options.marker.is_none() && !options.settle.is_zero();
    let watched = may_be_written_in_place.then(|| layout::watched(&base, &owner, entry.unit));
    let step = Move {
        file: &path,
        directory,
        name,
        owner: &owner,
        unit: entry.unit,
        input: Some(&input.identity),
        watched: watched.as_deref(),
    };
    if !identity::is_still(&path, &input.identity).doing("read", &path)? {
        return step.complete();
    }
    // Delete the marker first. If it were left behind, the next file of this name would look complete.
    if let Some(marker) = options.marker.as_ref().map(|marker| marker.of(&path)) {
        if_present(durable("delete_marker", || std::fs::remove_file(&marker))).doing("delete", &marker)?;
    }
    step.make()
}
