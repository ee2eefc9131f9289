//! What follows a commit: outputs are renamed into place, and the input is moved. Each item can be repeated.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{Input, LedgerEntry, Output};

use super::moving::Move;
use super::{ensure_directory, identity, paths, sync_directory};
use crate::App;
use crate::app::names;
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
    let (staged, table) = (paths::staged(&app.output, unit, &output.sink), app.output.join(&output.sink));
    // Even where the rename is done, it may not be durable yet.
    changed.note(&paths::staging(&app.output), &table)?;
    let step = Move { file: &staged, directory: &table, name: output.file.as_bytes(), app: &app.name, unit };
    if attempt == Attempt::First || staged.try_exists().doing("look at", &staged)? {
        step.make()
    } else {
        step.complete()
    }
}

fn shelve(app: &App, entry: &LedgerEntry, input: &Input, changed: &mut ChangedDirectories) -> Result<(), Fault> {
    // A source that has left the app file cannot take its file a second time.
    let Some(source) = app.sources.iter().find(|source| source.name == input.source) else { return Ok(()) };
    let (path, shelf) = (source.directory.join(OsStr::from_bytes(&input.name)), paths::shelf(source, &entry.outcome));
    changed.note(&source.directory, &shelf)?;
    let step = Move { file: &path, directory: &shelf, name: &input.name, app: &app.name, unit: entry.unit };
    if identity::is_still(&path, &input.identity).doing("read", &path)? { step.make() } else { step.complete() }
}

#[derive(Default)]
struct ChangedDirectories {
    sources: BTreeSet<PathBuf>,
    targets: BTreeSet<PathBuf>,
}

impl ChangedDirectories {
    fn note(&mut self, source: &Path, target: &Path) -> Result<(), Fault> {
        self.sources.insert(source.to_owned());
        if self.targets.insert(target.to_owned()) { ensure_directory(target) } else { Ok(()) }
    }

    /// Targets first, so that a power cut never finds a file in neither place.
    fn sync(&self) -> Result<(), Fault> {
        self.targets.iter().chain(&self.sources).try_for_each(|directory| sync_directory(directory))
    }
}
