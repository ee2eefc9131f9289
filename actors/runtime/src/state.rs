//! Opens an app's state: checks that the app fits it, and finishes what the last run left undone.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::Path;

use millrace_checkpoint::AppStore;
use millrace_operators::StatefulStep;

use crate::fault::{Doing, Fault};
use crate::files::publish::{Attempt, publish};
use crate::files::staging::{self, Stamp};
use crate::files::{ensure_path, paths};
use crate::{App, StartError};

/// Held for as long as the server runs. The system frees it when the process ends, however that happens.
pub(crate) fn lock(state: &Path) -> Result<File, Fault> {
    ensure_path(state)?;
    let path = paths::lock_file(state);
    let file = File::options().create(true).append(true).open(&path).doing("open", &path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(Fault::Fatal(format!("another server is using the state in {}", state.display())))
        }
        Err(TryLockError::Error(error)) => Err(error).doing("lock", &path),
    }
}

pub(crate) fn open(app: &App, state: &Path) -> Result<AppStore, Fault> {
    Ok(AppStore::open(&paths::app_database(state, &app.name))?)
}

/// What is done once, when the server starts. A directory that goes missing later is waited for, not made anew.
pub(crate) fn claim(app: &App, state: &Path) -> Result<AppStore, StartError> {
    ensure_path(&paths::app_database(state, &app.name))?;
    let store = open(app, state)?;
    let shapes: BTreeMap<String, String> =
        app.graph.stateful_steps().iter().map(|step| (step.name().to_owned(), step.shape().to_owned())).collect();
    let stored = store.shapes().map_err(Fault::from)?;
    let mut misfits = Vec::new();
    for (step, shape) in stored.iter().filter(|(step, shape)| shapes.get(*step) != Some(shape)) {
        if StatefulStep::has_state(step, &store).map_err(Fault::from)? {
            misfits.push(describe_misfit(step, shape, shapes.get(step)));
        }
    }
    if !misfits.is_empty() {
        return Err(StartError::Unfit(format!(
            "the app `{}` does not fit its state\n{}",
            app.name,
            misfits.join("\n")
        )));
    }
    Stamp::new(&app.name, store.id().map_err(Fault::from)?).is_on(&app.output)?;
    if stored != shapes {
        store.declare_shapes(&shapes).map_err(Fault::from)?;
    }
    app.sources.iter().map(|source| &source.directory).chain([&app.output]).try_for_each(|path| ensure_path(path))?;
    Ok(store)
}

fn describe_misfit(step: &str, stored: &str, declared: Option<&String>) -> String {
    let change = match declared {
        None => format!("no step claims the state of `{step}`\n    it was: {stored}"),
        Some(declared) => {
            format!("the step `{step}` has changed its shape\n    it was: {stored}\n    it is:  {declared}")
        }
    };
    let way_out = match stored.starts_with("aggregate") {
        true => "run the earlier app file with `--once --flush`, which writes the open windows out",
        false => "start afresh with another --state and output directory, which forgets the keys",
    };
    format!("  {change}\n    help: put the step back as it was; or {way_out}")
}

/// Publishes what has committed, and deletes what no commit names.
pub(crate) fn recover(app: &App, store: &AppStore) -> Result<(), Fault> {
    let (stamp, unfinished) = (Stamp::new(&app.name, store.id()?), store.unfinished()?);
    if !stamp.is_on(&app.output)? {
        let waiver = paths::staging(&app.output).join("lost");
        if let Some(entry) = unfinished.iter().find(|entry| !entry.outputs.is_empty()).filter(|_| !waiver.exists()) {
            return Err(Fault::Surroundings(format!(
                "{} is not the directory that holds the committed output of unit {}. Put that one back; \
                 or, if it is lost for good, create the file {} to go on without that output",
                app.output.display(),
                entry.unit,
                waiver.display(),
            )));
        }
        stamp.put_on(&app.output)?;
    }
    publish(app, &unfinished, Attempt::Repeated)?;
    store.finish(&unfinished)?;
    staging::clear(&app.output)
}
