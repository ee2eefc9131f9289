//! Restores apps from their history. It only reads the history: the restored state takes it over at its first start.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{Access, AppStore, Database, Purpose};
use millrace_connectors::disk::ensure_path;
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::paths;
use millrace_connectors::publishing::staging::{self, Stamp};
use millrace_history::{History, HistoryConfig};

use super::surroundings::{KnownFiles, check_stopped};
use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::state::{self, Unpacked};
use crate::{history, state_paths};

const OUTDATED: &str = "Going on would use file names twice, and forget records. Name the newer history in \
                        `history.store`; or remove `history`, and restore a backup";

#[derive(Default)]
pub struct RestoredApp {
    pub name: String,
    /// When its last commit was shipped, in microseconds since the epoch. `None` if it has never shipped one.
    pub shipped_at: Option<i64>,
    pub last_unit: u64,

    /// How many output files come again under their old names, and the file that lists them.
    pub published: Option<(usize, PathBuf)>,
}

fn config_of(app: &AppPlan) -> Result<&HistoryConfig, StartError> {
    app.history.as_ref().ok_or_else(|| {
        let name = &app.name;
        StartError::Unfit(format!(
            "the app `{name}` has no `history`. To restore a backup, name it before the app file"
        ))
    })
}

/// Returns the database and the time of its last entry, unless there is no such history.
fn fill(history: &History, directory: &Path, purpose: Purpose) -> Result<Option<(Database, i64)>, Fault> {
    if !history.exists()? {
        return Ok(None);
    }
    ensure_path(directory)?;
    let database = Database::open(directory, Access::CreateIfMissing, purpose)?;
    let shipped_at = history.fill(&database)?;
    database.flush()?;
    Ok(shipped_at.map(|time| (database, time)))
}

/// Refuses an output directory that has seen more than the history.
fn check_output(app: &AppPlan, store: &AppStore, history: &History) -> Result<(), StartError> {
    Stamp::new(&app.name, store.id()?).is_on(&app.workplace)?;
    let last = store.next_unit()? - 1;
    match staging::marked_unit(&app.workplace)? {
        Some(marked) if marked > last => Err(StartError::Failed(format!(
            "{history} ends at unit {last}, but {} has seen unit {marked}. Either a server is still running, or the \
             app has run without this history. Going on would bill records twice. Stop that server; or name the newer \
             history in `history.store`; or remove `history`, and restore a backup",
            app.workplace.display(),
        ))),
        _ => Ok(()),
    }
}

fn list_published(app: &AppPlan, files: &[PathBuf]) -> Result<Option<(usize, PathBuf)>, Fault> {
    let list = paths::restored_list(&app.workplace);
    if files.is_empty() {
        return if_present(fs::remove_file(&list)).doing("delete", &list).map(|_| None);
    }
    let lines = files.iter().flat_map(|file| file.as_os_str().as_bytes().iter().chain(b"\n"));
    fs::write(&list, Vec::from_iter(lines.copied())).doing("write", &list)?;
    Ok(Some((files.len(), list)))
}

/// The state directory may have other apps of the same server. It must have none of these.
pub fn restore_history(apps: Vec<AppPlan>, state: &Path) -> Result<Vec<RestoredApp>, StartError> {
    let apps = Vec::from_iter(apps.into_iter().map(Arc::new));
    let configs = apps.iter().map(|app| config_of(app)).collect::<Result<Vec<_>, _>>()?;
    apps.iter().try_for_each(|app| check_stopped(app))?;
    if let Some(missing) = configs.iter().filter_map(|config| config.directory()).find(|place| !place.is_dir()) {
        return Err(StartError::Failed(format!(
            "the history's directory {} is missing. Mount it, or correct `history.store`",
            missing.display()
        )));
    }
    let unpacked = Unpacked::begin(state)?;
    if apps.iter().any(|app| unpacked.present.contains(&app.name)) {
        return Err(unpacked.refusal());
    }
    let scratch = paths::scratch(state);
    let mut filled = Vec::new();
    let mut known = KnownFiles::default();
    for (app, config) in apps.iter().zip(&configs) {
        let history = History::of_app(config, &app.name, &scratch);
        let directory = state_paths::app_database(unpacked.path(), &app.name);
        let Some((mut database, shipped_at)) = fill(&history, &directory, Purpose::App)? else {
            // An app that has never shipped has never marked an output directory either.
            Stamp::new(&app.name, 0).is_on(&app.workplace).map_err(|_| {
                StartError::Failed(format!("there is no history in {history}. Check `history.store`, and its mount"))
            })?;
            let mut others = History::apps(config, &scratch)?;
            others.retain(|name| !unpacked.present.contains(name) && apps.iter().all(|app| app.name != *name));
            if !others.is_empty() {
                return Err(StartError::Failed(format!(
                    "there is no history in {history}, but that store has the history of `{}`. If the app has been \
                     renamed, give it its earlier `name`. If it is new, leave it out of this command",
                    others.join("`, `"),
                )));
            }
            filled.push(None);
            continue;
        };
        database.set_queue(true)?;
        let store = AppStore::of(database, Access::Existing)?;
        check_output(app, &store, &history)?;
        if let Some(mark) = history.abandonment()? {
            return Err(StartError::Failed(format!(
                "{history} is abandoned: the app has run without this history since. {OUTDATED}. Only if the app has \
                 committed nothing since then, delete {mark}"
            )));
        }
        known.add(&store)?;
        filled.push(Some((history, store, shipped_at)));
    }
    for (app, filled) in apps.iter().zip(&filled) {
        if let Some((history, _, shipped_at)) = filled
            && let Some(files) = known.others_since(app, *shipped_at)?
        {
            return Err(StartError::Failed(format!(
                "the archive has {files}, of which {history} knows nothing. So the app has run without this history, \
                 or the history is an old copy. {OUTDATED}. Only if the app has not read those files, move them out \
                 of the archive"
            )));
        }
    }
    // The lookups are read after the apps, so that they have every version that the ledgers name.
    if let Some(config) = configs.first().filter(|_| unpacked.present.is_empty()) {
        let lookups = History::of_lookups(config, &scratch);
        if fill(&lookups, &state_paths::lookup_database(unpacked.path()), Purpose::Lookups)?.is_none() {
            return Err(StartError::Failed(format!(
                "there is no history in {lookups}. Check `history.store`, and its mount"
            )));
        }
    }
    let mut restored = Vec::new();
    for (app, filled) in apps.iter().zip(filled) {
        let name = app.name.clone();
        let Some((history, store, shipped_at)) = filled else {
            restored.push(RestoredApp { name, ..RestoredApp::default() });
            continue;
        };
        let files = history.restore_files(&history::file_places(app.clone(), unpacked.path()), &store)?;
        state::set_paused(&name, state, false)?;
        restored.push(RestoredApp {
            name,
            shipped_at: Some(shipped_at),
            last_unit: store.next_unit()? - 1,

            published: list_published(app, &files.published)?,
        });
    }
    unpacked.install()?;
    Ok(restored)
}
