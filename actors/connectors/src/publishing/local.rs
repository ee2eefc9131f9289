//! Publishes staged files into local directories.

use std::fs::File;
use std::path::Path;

use millrace_checkpoint::Output;
use rustix::fs::{Advice, fadvise};

use crate::api::{AppView, Attempt, REJECTED, Staged};
use crate::disk::changed::{ChangedDirectories, split};
use crate::disk::moving::Move;
use crate::fault::{Doing, Fault};
use crate::paths;

/// A file with fewer rows has too few pages to be worth a call.
const LEAST_UNCACHED_ROWS: u64 = 100;

/// Returns once every rename is durable. This can be repeated.
pub(crate) fn rename_into_place(app: &dyn AppView, files: &[Staged], attempt: Attempt) -> Result<(), Fault> {
    let mut changed = ChangedDirectories::default();
    for staged in files {
        deliver(app, staged.unit, &staged.output, attempt, &mut changed)?;
    }
    changed.sync()
}

fn deliver(
    app: &dyn AppView,
    unit: u64,
    output: &Output,
    attempt: Attempt,
    changed: &mut ChangedDirectories,
) -> Result<(), Fault> {
    let Some(file) = &output.file else { return Ok(()) };
    let staged = paths::staged(app.workplace(), unit, &output.sink, output.part);
    let table = app.table(&output.sink, output.directory.as_deref());
    let path = table.join(file);
    let owner = format!("{}{}.{}", app.name_prefix(), app.name(), output.sink);
    let (directory, name) = split(&path);
    // Even where the rename is done, it may not be durable yet.
    changed.prepare_move(&paths::staging(app.workplace()), &table, directory)?;
    let step = Move { file: &staged, directory, name, owner: &owner, unit, input: None, watched: None };
    if attempt == Attempt::Repeated && !staged.try_exists().doing("look at", &staged)? {
        return step.complete();
    }
    let has_exact_name = app.sinks().iter().any(|sink| sink.name == output.sink && sink.has_exact_names);
    if has_exact_name && path.try_exists().doing("look at", &path)? {
        return Err(Fault::Retryable(format!(
            "{} is there already, and the sink `{}` has a new file of that name; move the old file away",
            path.display(),
            output.sink,
        )));
    }
    if output.rows >= LEAST_UNCACHED_ROWS {
        uncache(&staged);
    }
    step.make()
}

/// Gives the pages of a synced file back to the system. The next output then reuses them, which is faster than taking
/// fresh ones, and leaves the page cache to state and lookups. It is only advice, so a failure does not matter.
fn uncache(path: &Path) {
    if let Ok(file) = File::open(path) {
        let _ = fadvise(&file, 0, None, Advice::DontNeed);
    }
}

/// Moves a staged file into the directory of rejects, if it exists.
pub(crate) fn set_aside(app: &dyn AppView, unit: u64, staged: &Path, name: &str) -> Result<(), Fault> {
    let table = app.table(REJECTED, None);
    let mut changed = ChangedDirectories::default();
    let step =
        Move { file: staged, directory: &table, name: name.as_bytes(), owner: name, unit, input: None, watched: None };
    if !staged.try_exists().doing("look at", staged)? {
        return step.complete();
    }
    changed.prepare_move(&paths::staging(app.workplace()), &table, &table)?;
    step.make().and_then(|()| changed.sync())
}
