//! Connects a single server's apps to their history.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use millrace_checkpoint::{AppStore, Database, StoreError};
use millrace_connectors::api::AppView;
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::paths;
use millrace_history::{AppShipper, FilePlaces, History, abandon, set_shipping};

use crate::errors::StartError;
use crate::lookup_manager::Catalog;
use crate::plan::AppPlan;
use crate::{correction, state_paths};

pub(crate) fn file_places(app: Arc<AppPlan>, state: &Path) -> FilePlaces {
    let trail = state_paths::trail(state, &app.name);
    let corrections = state_paths::corrections(state, &app.name);
    let folders =
        move |next_unit| Ok([vec![trail.clone()], correction::lasting_folders(&corrections, next_unit)?].concat());
    FilePlaces {
        database: state_paths::app_database(state, &app.name),
        folders: Box::new(folders),
        scratch: paths::scratch(state),
        app,
    }
}

/// Refuses to create a state where a history has one. It comes before anything is created, so that a server which is
/// started too early after the loss of its disk leaves nothing in the way of a restore.
pub(crate) fn check_not_lost(apps: &[AppPlan], state: &Path) -> Result<(), StartError> {
    let scratch = paths::scratch(state);
    for app in apps {
        let Some(config) = &app.history else { continue };
        for (database, history) in [
            (state_paths::app_database(state, &app.name), History::of_app(config, &app.name, &scratch)),
            (state_paths::lookup_database(state), History::of_lookups(config, &scratch)),
        ] {
            if !Database::exists(&database)? && history.exists()? {
                return Err(StartError::Failed(format!(
                    "{} is missing, and {history} has its history. Check --state and its disk. If the state is lost, run \
                     `millrace restore` with the app files; or, to start afresh, name another place in `history.store`",
                    database.display(),
                )));
            }
        }
    }
    Ok(())
}

/// Switches the store's queue on or off, as the app says. Refuses a state that its history has left behind.
pub(crate) fn adopt(app: &AppPlan, store: &mut AppStore, state: &Path) -> Result<(), StartError> {
    set_shipping(store.database_mut(), app.history.is_some())?;
    if let Some(config) = &app.history {
        match History::of_app(config, &app.name, &paths::scratch(state)).check(store.database()) {
            // The app pauses until the store is back.
            Ok(()) | Err(StoreError::Unavailable(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(leave_earlier_directory(app, store, state)?)
}

/// Marks the directory that the app no longer ships to. A bucket is out of reach without its keys.
fn leave_earlier_directory(app: &AppPlan, store: &AppStore, state: &Path) -> Result<(), Fault> {
    let note = state_paths::history_directory(state, &app.name);
    let earlier = if_present(fs::read(&note)).doing("read", &note)?.filter(|path| !path.is_empty());
    let earlier = earlier.map(|path| app.directory().join(OsString::from_vec(path)));
    let current = app.history.as_ref().and_then(|config| config.directory());
    let mut is_marked = true;
    match earlier {
        Some(earlier) if current == Some(&earlier) => return Ok(()),
        Some(earlier) => {
            if let Err(error) = abandon(earlier.clone(), &app.name, store.database()) {
                tracing::warn!("cannot mark the earlier history in {} as abandoned: {error}", earlier.display());
                is_marked = false;
            }
        }
        None => {}
    }
    match current {
        Some(current) => {
            // It is stored as the app file spells it, so that an app can be copied together with its files.
            let spelled = current.strip_prefix(app.directory()).unwrap_or(current);
            let written = fs::write(&note, spelled.as_os_str().as_bytes());
            written.and_then(|()| File::open(&note)?.sync_all()).doing("write", &note)
        }
        // Without any history, the next start can try again.
        None if !is_marked && app.history.is_none() => Ok(()),
        None => if_present(fs::remove_file(&note)).doing("delete", &note).map(drop),
    }
}

pub(crate) fn warn_if_on_same_disk(app: &AppPlan, state: &Path) {
    let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
    let directory = app.history.as_ref().and_then(|config| config.directory());
    if let Some(directory) = directory.filter(|directory| device(directory) == device(state)) {
        tracing::warn!(
            "the history in {} is on the state's file system, and would be lost with it",
            directory.display()
        );
    }
}

pub(crate) fn shipper(app: &Arc<AppPlan>, state: &Path, catalog: &Arc<Catalog>) -> Option<Arc<AppShipper>> {
    let catalog = catalog.clone();
    let places = file_places(app.clone(), state);
    Some(Arc::new(AppShipper::new(app.history.as_ref()?, places, Box::new(move |beat| catalog.ship(beat)))))
}
