//! The layout of a state directory, and of what the shards of a cluster keep in the output directory.

use std::path::{Path, PathBuf};

use millrace_connectors::listener::journal;
use millrace_connectors::paths;

use crate::plan::{AppPlan, Shard};

/// The directory of the listeners' journal. A shard's is on the shared file system, where the next node to run it finds
/// it.
pub fn listener_journal(app: &AppPlan, state: &Path) -> PathBuf {
    match app.shard() {
        None => app_database(state, &app.name).join(journal::DIRECTORY),
        Some(_) => journal::directory_in(&app.workplace),
    }
}

pub(crate) fn lock_file(state: &Path) -> PathBuf {
    state.join("lock")
}

pub fn lookup_database(state: &Path) -> PathBuf {
    state.join("lookups")
}

pub(crate) fn app_databases(state: &Path) -> PathBuf {
    state.join("apps")
}

pub fn app_database(state: &Path, app: &str) -> PathBuf {
    app_databases(state).join(app)
}

/// An app's daily snapshots, each named after the unit that follows it.
pub(crate) fn snapshots(state: &Path, app: &str) -> PathBuf {
    app_database(state, app).join("snapshots")
}

/// This file names the directory that the app has last shipped to. No backup or history has it, so a copy of the state
/// never marks the history of the original as abandoned.
pub(crate) fn history_directory(state: &Path, app: &str) -> PathBuf {
    app_database(state, app).join("history-directory")
}

/// An app's corrections, each named after its unit.
pub(crate) fn corrections(state: &Path, app: &str) -> PathBuf {
    app_database(state, app).join("corrections")
}

pub fn trail(state: &Path, app: &str) -> PathBuf {
    app_database(state, app).join("trail")
}

/// Where a backup has the app's spools.
pub(crate) fn backed_up_spools(backup: &Path, app: &str) -> PathBuf {
    backup.join("spools").join(app)
}

/// The text that an app's file had before the console last changed it.
pub fn previous_app_file(state: &Path, app: &str) -> PathBuf {
    app_database(state, app).join("previous.yaml")
}

pub(crate) fn alerts(state: &Path) -> PathBuf {
    state.join("alerts")
}

pub(crate) fn alert_journal(state: &Path, app: &str) -> PathBuf {
    alerts(state).join(format!("{app}.json"))
}

/// This file exists while the app runs.
pub(crate) fn run_marker(state: &Path, app: &str) -> PathBuf {
    alerts(state).join(format!("{app}.running"))
}

/// This file exists while an operator has paused the app.
pub(crate) fn pause_flag(state: &Path, app: &str) -> PathBuf {
    state.join(format!("{app}.paused"))
}

/// Everything that a cluster's node keeps on its own disk, except its alerts. It is emptied at each start.
pub fn cache(state: &Path) -> PathBuf {
    state.join(".cache")
}

/// The state of a rerun, inside its output directory.
pub(crate) fn rerun_state(output: &Path) -> PathBuf {
    output.join(".state")
}

/// The directory in which exchange files wait for this shard.
pub fn exchange_directory(output: &Path, to: Shard) -> PathBuf {
    output.join(".handovers").join(to.to_string())
}

/// A shard numbers its files for each receiving shard from 1, without gaps.
pub(crate) fn exchange_file_name(from: Shard, number: u64) -> String {
    format!("{from}.{}", paths::numbered(number))
}

/// Returns the name of the sending shard, and the file's number.
pub(crate) fn parse_exchange_file_name(name: &str) -> Option<(&str, u64)> {
    name.split_once('.').and_then(|(from, number)| Some((from, number.parse().ok()?)))
}
