//! What follows a commit: outputs are renamed into place, and the input is moved. Each item can be repeated.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{Input, LedgerEntry, Output, durable};

use super::identity::if_present;
use super::moving::Move;
use super::{archive, ensure_directory, identity, paths, sync_directory};
use crate::App;
use crate::app::{Handling, REJECTED, names};
use crate::fault::{Doing, Fault};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attempt {
    First,
    /// After a crash, a staged file that is missing has been moved already.
    Repeated,
}

/// Returns once every rename is durable.
pub(crate) fn publish(app: &App, entries: &[LedgerEntry], attempt: Attempt) -> Result<(), Fault> {
    let mut changed = ChangedDirectories::default();
    for entry in entries {
        for output in &entry.outputs {
            deliver(app, entry.unit, output, attempt, &mut changed)
                .map_err(|fault| Fault::OnBehalf { actor: names::sink(app, &output.sink), cause: fault.to_string() })?;
        }
        if let Some(input) = &entry.input {
            shelve(app, entry, input, &mut changed)?;
        }
    }
    changed.sync()
}

fn deliver(
    app: &App,
    unit: u64,
    output: &Output,
    attempt: Attempt,
    changed: &mut ChangedDirectories,
) -> Result<(), Fault> {
    let (Some(file), None) = (&output.file, &output.sent_as) else { return Ok(()) };
    let staged = paths::staged(&app.workplace, unit, &output.sink, output.part);
    let table = paths::table(app, &output.sink, output.directory.as_deref());
    let path = table.join(file);
    let owner = format!("{}{}.{}", app.name_prefix(), app.name, output.sink);
    let (directory, name) = split(&path);
    // Even where the rename is done, it may not be durable yet.
    changed.note(&paths::staging(&app.workplace), &table, directory)?;
    let step = Move { file: &staged, directory, name, owner: &owner, unit, input: None, watched: None };
    if attempt == Attempt::First || staged.try_exists().doing("look at", &staged)? {
        step.make()
    } else {
        step.complete()
    }
}

/// Moves a staged file, if it is there, among the rejects.
pub(crate) fn set_aside(app: &App, unit: u64, staged: &Path, name: &str) -> Result<(), Fault> {
    let table = paths::table(app, REJECTED, None);
    let mut changed = ChangedDirectories::default();
    let step =
        Move { file: staged, directory: &table, name: name.as_bytes(), owner: name, unit, input: None, watched: None };
    if !staged.try_exists().doing("look at", staged)? {
        return step.complete();
    }
    changed.note(&paths::staging(&app.workplace), &table, &table)?;
    step.make().and_then(|()| changed.sync())
}

fn shelve(app: &App, entry: &LedgerEntry, input: &Input, changed: &mut ChangedDirectories) -> Result<(), Fault> {
    // A source that has left the app file cannot take its file a second time.
    let Some(source) = app.source_named(&input.source).map(|source| &app.sources[source]) else { return Ok(()) };
    let intake = &source.intake;
    let base = app.directory().join(&input.directory);
    let name = OsStr::from_bytes(&input.name);
    if intake.handling != Handling::Move || input.offset.is_some() {
        return Ok(());
    }
    let path = base.join(name);
    let shelf = paths::shelf(app, intake, &base, entry);
    let shelved = archive::place_on(&shelf, Path::new(name), entry.unit);
    let top = Some(paths::archive(intake, &base)).filter(|archive| shelf.starts_with(archive));
    let (directory, name) = split(&shelved);
    // A sender may remove its nested directory as soon as that is empty.
    let origin = path.parent().filter(|nested| *nested != base && nested.exists()).unwrap_or(&base);
    changed.note(origin, top.as_ref().unwrap_or(&shelf), directory)?;
    let owner = paths::input_owner(app);
    let may_be_written_in_place = intake.marker.is_none() && !intake.settle.is_zero();
    let watched = may_be_written_in_place.then(|| paths::watched(&base, &owner, entry.unit));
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
    // The marker goes first: left behind, it would call the next file of this name whole.
    if let Some(marker) = intake.marker.as_ref().map(|marker| marker.of(&path)) {
        if_present(durable("delete_marker", || std::fs::remove_file(&marker))).doing("delete", &marker)?;
    }
    step.make()
}

fn split(path: &Path) -> (&Path, &[u8]) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default().as_bytes())
}

#[derive(Default)]
struct ChangedDirectories {
    sources: BTreeSet<PathBuf>,
    targets: BTreeSet<PathBuf>,
}

impl ChangedDirectories {
    /// Creates `target`, and the directories above it up to `top`, but none that should hold that.
    fn note(&mut self, source: &Path, top: &Path, target: &Path) -> Result<(), Fault> {
        self.sources.insert(source.to_owned());
        if !self.targets.insert(target.to_owned()) {
            return Ok(());
        }
        let levels: Vec<&Path> = target.ancestors().take_while(|above| above.starts_with(top)).collect();
        levels.into_iter().rev().try_for_each(ensure_directory)
    }

    /// Targets first, so that a power cut never finds a file in neither place.
    fn sync(&self) -> Result<(), Fault> {
        self.targets.iter().chain(&self.sources).try_for_each(|directory| sync_directory(directory))
    }
}
