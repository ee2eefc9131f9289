//! The state directory: its lock, an app's claim on its state, and what the last run left undone.

mod backup;
mod fit;
mod lock;
mod private;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use millrace_checkpoint::{Access, AppStore, Change, Database, Purpose};
use millrace_lookup::LookupStorage;

use crate::app::{Handling, Intake};
use crate::fault::{Doing, Fault};
use crate::files::identity::if_present;
use crate::files::publish::{Attempt, publish};
use crate::files::staging::{self, Stamp};
use crate::files::{ensure_path, paths, spool, sync_directory};
use crate::outlets::Outlets;
use crate::senders::Sender;
use crate::{App, Query, Question, StartError, lookup_manager, notes};

pub use backup::{AppBackup, Backup, Contents, restore, verify_backup};
pub(crate) use lock::Lock;
pub use lock::STATE_IN_USE;
pub(crate) use private::{ensure_private, withhold};

const MAX_READS: usize = 3;

pub(crate) fn reopen(app: &App, lock: &Lock) -> Result<Database, Fault> {
    Ok(Database::open(&paths::app_database(lock.state()?, &app.name), Access::Existing, Purpose::App)?)
}

/// The lookups' directory is made before any app's, so a state that has only the latter has lost something.
pub(crate) fn check_lookups(state: &Path) -> Result<(), Fault> {
    let lookups = paths::lookup_database(state);
    if !paths::app_databases(state).exists() || lookups.exists() {
        return Ok(());
    }
    Err(Fault::Fatal(format!(
        "the state is damaged: {} is missing, and with it every lookup load. Put it back, or `millrace restore` \
         a backup; or create that directory, empty, and load the lookups again",
        lookups.display(),
    )))
}

/// What is done once, when the server starts. A directory that goes missing later is waited for, not made anew.
pub(crate) fn claim(app: &App, state: &Path, resets: &[String]) -> Result<AppStore, StartError> {
    let directory = paths::app_database(state, &app.name);
    if !Database::exists(&directory)? {
        Stamp::new(&app.name, 0).is_on(&app.workplace)?;
    }
    ensure_private(&paths::app_databases(state))?;
    ensure_path(&directory)?;
    let mut store = AppStore::open(&directory, Access::CreateIfMissing)?;
    if !check_output(app, &store, staging::marked_unit(&app.workplace)?)? && store.totals()?.committed_files > 0 {
        tracing::warn!("{} is new to the app `{}`, which has written elsewhere", app.workplace.display(), app.name);
    }
    adopt(app, None, &mut store, resets)?;
    ensure_path(&app.workplace)?;
    Ok(store)
}

/// Hands the state to this app, if it fits.
pub(crate) fn adopt(
    app: &App,
    running: Option<&App>,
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

/// Those to create. One that is only read is not ours to make, and if it is missing the app says so.
fn directories(app: &App) -> impl Iterator<Item = PathBuf> {
    let intakes = || app.sources.iter().map(|source| &source.intake).filter(|intake| intake.handling == Handling::Move);
    let inputs = intakes().flat_map(|intake| &intake.directories).map(|directory| directory.path.clone());
    let tables =
        app.sinks.iter().filter_map(|sink| Some(paths::table(app, &sink.name, Some(sink.directory.as_ref()?))));
    inputs.chain(
        intakes().flat_map(Intake::archives).chain(tables).filter_map(|inner| inner.parent().map(Path::to_owned)),
    )
}

/// Whether the stored steps are still this app's. A reload that failed as it was stored can leave another's.
pub(crate) fn check_declared(app: &App, store: &AppStore) -> Result<(), Fault> {
    if store.shapes() == app.graph.stateful_steps().iter().map(|step| (step.name(), step.shape())).collect() {
        return Ok(());
    }
    Err(Fault::Fatal("the state belongs to another version of the app file; restart the server".into()))
}

/// Whether the app would start on this state, and every stored value is whole. It changes nothing, so a server may
/// be running. Returns whether the app has any state there.
pub fn check(app: &App, state: &Path) -> Result<bool, StartError> {
    undisturbed(&[paths::app_database(state, &app.name), paths::lookup_database(state)], || check_once(app, state))
}

/// Which of the app's segments would keep it waiting after a start, and why.
pub fn outdated_segments(app: &App, state: &Path) -> Result<Vec<String>, StartError> {
    let lookups = [paths::lookup_database(state)];
    undisturbed(&lookups, || match Database::exists(&lookups[0])? {
        true => Ok(lookup_manager::outdated_segments(app, &LookupStorage::open(&lookups[0], Access::ReadOnly)?)?),
        false => Ok(Vec::new()),
    })
}

/// Reads databases that a server may be using.
pub(crate) fn undisturbed<T>(databases: &[PathBuf], read: impl Fn() -> Result<T, StartError>) -> Result<T, StartError> {
    let files =
        || BTreeSet::from_iter(databases.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()));
    for _ in 0..MAX_READS {
        match (files(), read()) {
            // A server has replaced files that were about to be read, which is no damage.
            (before, Err(StartError::Failed(_))) if !before.is_subset(&files()) => {}
            (_, result) => return result,
        }
    }
    Err(StartError::Failed("a server changes the state faster than it can be read; pause its apps".into()))
}

pub(crate) fn existing(app: &App, state: &Path) -> Result<PathBuf, StartError> {
    let directory = paths::app_database(state, &app.name);
    match Database::exists(&directory)? {
        true => Ok(directory),
        false => {
            Err(StartError::Unfit(format!("the app `{}` has no state in {}; see --state", app.name, state.display())))
        }
    }
}

pub(crate) fn read<T>(
    app: &App,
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

/// Answers from the state directory, whether or not a server is running.
pub fn ask(app: &App, state: &Path, question: Question, query: &Query) -> Result<serde_json::Value, StartError> {
    read(app, state, |store| Ok(question.answer(app, store, query)?))
}

/// For a state that no server is using. Returns whether there was such a sender.
pub fn forget_sender(app: &App, state: &Path, source: &str, sender: &str) -> Result<bool, StartError> {
    let directory = existing(app, state)?;
    let _lock = Lock::take(state)?;
    let key = notes::sender(source, sender);
    let store = AppStore::open(&directory, Access::Existing)?;
    let was_known = store.note::<Sender>(&key)?.is_some();
    store.change_notes(&[Change::Delete { key }])?;
    Ok(was_known)
}

fn check_once(app: &App, state: &Path) -> Result<bool, StartError> {
    let directory = paths::app_database(state, &app.name);
    let lookups = paths::lookup_database(state);
    check_lookups(state)?;
    if Database::exists(&lookups)? {
        LookupStorage::open(&lookups, Access::ReadOnly)?.verify()?;
    }
    if !Database::exists(&directory)? {
        return Ok(Stamp::new(&app.name, 0).is_on(&app.workplace)?);
    }
    // Read first, since a running server moves it on.
    let marked = staging::marked_unit(&app.workplace)?;
    let store = AppStore::open(&directory, Access::ReadOnly)?;
    check_output(app, &store, marked)?;
    fit::declarations(app, &store, &[])?;
    store.database().verify()?;
    Ok(true)
}

/// Whether the output directory has this state's stamp. It may have no other, and know of no later unit.
pub(crate) fn check_output(app: &App, store: &AppStore, marked: Option<u64>) -> Result<bool, Fault> {
    let is_stamped = Stamp::new(&app.name, store.id()?).is_on(&app.workplace)?;
    let last = store.next_unit()? - 1;
    match marked {
        Some(marked) if marked > last => Err(Fault::Fatal(format!(
            "the state ends at unit {last}, but {} has seen unit {marked}, so the state is damaged or is an old copy. \
             Going on would use file names twice. Use the newer state, or `millrace restore` a backup",
            app.workplace.display(),
        ))),
        _ => Ok(is_stamped),
    }
}

/// Publishes what has committed, and deletes what no commit names. Only a start takes on a new output directory:
/// one that turns up later is most likely the bare mount point of a disk that has gone.
pub(crate) fn recover(app: &App, store: &AppStore, outlets: &Outlets, is_start: bool) -> Result<(), Fault> {
    let unfinished = store.unfinished()?;
    let marked = staging::marked_unit(&app.workplace)?;
    if !check_output(app, store, marked)? {
        let output = app.workplace.display();
        let waiver = paths::waiver(&app.workplace);
        let held = match unfinished.iter().find(|entry| !entry.outputs.is_empty()) {
            Some(entry) => Some(format!("the committed output of unit {}", entry.unit)),
            None => (!is_start).then(|| "this app's output".to_owned()),
        };
        if let Some(held) = held.filter(|_| !waiver.exists()) {
            fs::metadata(&app.workplace).doing("look at", &app.workplace)?;
            return Err(Fault::Surroundings(format!(
                "{output} is not the directory that holds {held}. Put that one back; \
                 or, if it is lost for good, create the file {} to go on without it",
                waiver.display(),
            )));
        }
        Stamp::new(&app.name, store.id()?).put_on(&app.workplace)?;
    }
    staging::move_mark(&app.workplace, marked, store.next_unit()? - 1)?;
    publish(app, &unfinished, Attempt::Repeated)?;
    outlets.adopt(app);
    outlets.send(app, store, &unfinished, Attempt::Repeated)?;
    store.finish(&unfinished)?;
    store.discard_uncommitted()?;
    spool::recover(&app.workplace, store)?;
    staging::clear(&app.workplace)
}

pub(crate) fn is_paused(app: &App, state: &Path) -> Result<bool, Fault> {
    let flag = paths::pause_flag(state, &app.name);
    flag.try_exists().doing("look at", &flag)
}

pub(crate) fn set_paused(app: &str, state: &Path, is_paused: bool) -> Result<(), Fault> {
    let flag = paths::pause_flag(state, app);
    match is_paused {
        true => File::create(&flag).map(drop).doing("create", &flag)?,
        false => if_present(fs::remove_file(&flag)).map(drop).doing("delete", &flag)?,
    }
    sync_directory(state)
}
