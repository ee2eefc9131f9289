//! Connects a single server's apps to their history.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use millrace_checkpoint::{AppStore, Database, StoreError};
use millrace_connectors::paths;
use millrace_history::{AppShipper, FilePlaces, History, set_shipping};

use crate::errors::StartError;
use crate::lookup_manager::Catalog;
use crate::plan::AppPlan;
use crate::state_paths;

pub(crate) fn file_places(app: Arc<AppPlan>, state: &Path) -> FilePlaces {
    FilePlaces {
        database: state_paths::app_database(state, &app.name),
        folders: state_paths::SHIPPED_FOLDERS,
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
    let Some(config) = &app.history else { return Ok(()) };
    match History::of_app(config, &app.name, &paths::scratch(state)).check(store.database()) {
        // The app pauses until the store is back.
        Ok(()) | Err(StoreError::Unavailable(_)) => Ok(()),
        Err(error) => Err(error.into()),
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
