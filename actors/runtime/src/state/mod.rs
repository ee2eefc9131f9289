//! The state directory: its lock, and how an app opens and checks its state.

mod backup;
mod fit;
mod lock;
mod private;
mod unpacked;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use millrace_checkpoint::{Access, AppStore, Database, Purpose};
use millrace_connectors::api::AppView;
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::disk::{ensure_path, sync_directory};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::publishing::staging;
use millrace_connectors::publishing::staging::Stamp;
use millrace_lookup::LookupStorage;

use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::state_paths;

pub use backup::{AppBackup, Backup, BackupManifest, restore, verify_backup};
pub(crate) use backup::{skip_used_numbers, unpack};
pub use fit::{Effect, StepEffect};
pub(crate) use fit::{Fit, fit};
pub use lock::Lock;
pub(crate) use unpacked::Unpacked;

pub use private::ensure_private;

const MAX_READS: usize = 3;

pub(crate) fn reopen(app: &AppPlan, lock: &Lock) -> Result<Database, Fault> {
    Ok(Database::open(&state_paths::app_database(lock.state()?, &app.name), Access::Existing, Purpose::App)?)
}

/// The lookups' directory is created before any app's. So if only the apps' directory exists, the state is damaged.
pub fn check_lookups(state: &Path) -> Result<(), Fault> {
    let lookups = state_paths::lookup_database(state);
    if !state_paths::app_databases(state).exists() || lookups.exists() {
        return Ok(());
    }
    Err(Fault::Fatal(format!(
        "the state is damaged: {} is missing, and with it every lookup load. Put it back, or `millrace restore` \
         a backup; or create that directory, empty, and load the lookups again",
        lookups.display(),
    )))
}

/// Opens or creates the app's state, once at the server's start. A directory that goes missing later is not created
/// again.
pub fn claim(app: &AppPlan, state: &Path, resets: &[String]) -> Result<AppStore, StartError> {
    let directory = state_paths::app_database(state, &app.name);
    if !Database::exists(&directory)? {
        Stamp::new(&app.name, 0).is_on(&app.workplace)?;
    }
    ensure_private(&state_paths::app_databases(state))?;
    ensure_path(&directory)?;
    let mut store = AppStore::open(&directory, Access::CreateIfMissing)?;
    if !check_output(app, &store, staging::marked_unit(&app.workplace)?)? && store.totals()?.committed_files > 0 {
        tracing::warn!("{} is new to the app `{}`, which has written elsewhere", app.workplace.display(), app.name);
    }
    adopt(app, None, &mut store, resets)?;
    ensure_path(&app.workplace)?;
    Ok(store)
}

/// Declares this app's steps in the store, if the app fits the stored state.
pub fn adopt(
    app: &AppPlan,
    running: Option<&AppPlan>,
    store: &mut AppStore,
    resets: &[String],
) -> Result<(), StartError> {
    let declarations = fit::declarations(app, store, resets)?;
    let known: Vec<PathBuf> = running.into_iter().flat_map(directories).collect();
    directories(app)
        .filter(|directory| !known.contains(directory))
        .try_for_each(|directory| ensure_path(&directory))?;
    Ok(store.declare(&declarations)?)
}

fn directories(app: &AppPlan) -> impl Iterator<Item = PathBuf> {
    let inputs = app.sources.iter().flat_map(|source| source.config.directories_to_create());
    let tables = app.sinks.iter().filter_map(|sink| Some(app.table(&sink.name, Some(sink.directory.as_ref()?))));
    inputs.chain(tables.filter_map(|table| table.parent().map(Path::to_owned)))
}

/// Checks that the stored steps are still this app's. A reload that failed while it was being stored can leave others.
pub(crate) fn check_declared(app: &AppPlan, store: &AppStore) -> Result<(), Fault> {
    if store.shapes() == app.graph.stateful_steps().iter().map(|step| (step.name(), step.shape())).collect() {
        return Ok(());
    }
    Err(Fault::Fatal("the state belongs to another version of the app file; restart the server".into()))
}

/// Checks that the app would start on this state, and that no stored value is damaged. It changes nothing, so a server
/// may be running. Returns whether the app has any state there.
pub fn check(app: &AppPlan, state: &Path) -> Result<bool, StartError> {
    undisturbed(&[state_paths::app_database(state, &app.name), state_paths::lookup_database(state)], || {
        check_once(app, state)
    })
}

/// Reads databases that a server may be using, and tries again if the server has changed them meanwhile.
pub(crate) fn undisturbed<T>(databases: &[PathBuf], read: impl Fn() -> Result<T, StartError>) -> Result<T, StartError> {
    let files =
        || BTreeSet::from_iter(databases.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()));
    for _ in 0..MAX_READS {
        match (files(), read()) {
            // The server has replaced files that were about to be read, so the error does not mean damage.
            (before, Err(StartError::Failed(_))) if !before.is_subset(&files()) => {}
            (_, result) => return result,
        }
    }
    Err(StartError::Failed("a server changes the state faster than it can be read; pause its apps".into()))
}

pub fn existing(app: &AppPlan, state: &Path) -> Result<PathBuf, StartError> {
    let directory = state_paths::app_database(state, &app.name);
    match Database::exists(&directory)? {
        true => Ok(directory),
        false => {
            Err(StartError::Unfit(format!("the app `{}` has no state in {}; see --state", app.name, state.display())))
        }
    }
}

pub(crate) fn read<T>(
    app: &AppPlan,
    state: &Path,
    read: impl Fn(&AppStore) -> Result<T, StartError>,
) -> Result<T, StartError> {
    let directory = [existing(app, state)?];
    undisturbed(&directory, || {
        let store = AppStore::open(&directory[0], Access::ReadOnly)?;
        if let Err(Fault::Fatal(_)) = Stamp::new(&app.name, store.id()?).is_on(&app.workplace) {
            tracing::warn!(
                "this state may be out of date: {} now belongs to another, or to a cluster. To ask a server, give \
                 the app's name, `{}`, in place of its file",
                app.workplace.display(),
                app.name,
            );
        }
        read(&store)
    })
}

fn check_once(app: &AppPlan, state: &Path) -> Result<bool, StartError> {
    let directory = state_paths::app_database(state, &app.name);
    let lookups = state_paths::lookup_database(state);
    check_lookups(state)?;
    if Database::exists(&lookups)? {
        LookupStorage::open(&lookups, Access::ReadOnly)?.verify()?;
    }
    if !Database::exists(&directory)? {
        return Ok(Stamp::new(&app.name, 0).is_on(&app.workplace)?);
    }
    // The mark is read before the store, because a running server advances it after each commit.
    let marked = staging::marked_unit(&app.workplace)?;
    let store = AppStore::open(&directory, Access::ReadOnly)?;
    check_output(app, &store, marked)?;
    fit::declarations(app, &store, &[])?;
    store.database().verify()?;
    Ok(true)
}

/// Returns whether the output directory has this state's stamp. It fails if the directory has another state's stamp, or
/// has seen a later unit than the state.
pub fn check_output(app: &AppPlan, store: &AppStore, marked: Option<u64>) -> Result<bool, Fault> {
    let is_stamped = Stamp::new(&app.name, store.id()?).is_on(&app.workplace)?;
    let last = store.next_unit()? - 1;
    match marked {
        Some(marked) if marked > last => Err(Fault::Fatal(format!(
            "the state ends at unit {last}, but {} has seen unit {marked}, so the state is damaged or is an old copy. \
             Going on would use file names twice. Use the newer state, or `millrace restore` a history or a backup",
            app.workplace.display(),
        ))),
        _ => Ok(is_stamped),
    }
}

pub fn is_paused(app: &AppPlan, state: &Path) -> Result<bool, Fault> {
    let flag = state_paths::pause_flag(state, &app.name);
    flag.try_exists().doing("look at", &flag)
}

pub(crate) fn set_paused(app: &str, state: &Path, is_paused: bool) -> Result<(), Fault> {
    let flag = state_paths::pause_flag(state, app);
    match is_paused {
        true => File::create(&flag).map(drop).doing("create", &flag)?,
        false => if_present(fs::remove_file(&flag)).map(drop).doing("delete", &flag)?,
    }
    sync_directory(state)
}
