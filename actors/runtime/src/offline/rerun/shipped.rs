//! Fetches a snapshot from the history, for a rerun whose local snapshots were lost with the state's disk.

use std::path::Path;

use millrace_checkpoint::{Access, AppStore, Database, Purpose};
use millrace_connectors::fault::{Doing, Fault};
use millrace_history::History;
use tempfile::TempDir;

use crate::plan::AppPlan;
use crate::state;

/// Returns the latest state at or before `unit` that the history has, and the directory in `scratch` that holds it.
pub(super) fn fetch(
    app: &AppPlan,
    store: &AppStore,
    unit: u64,
    scratch: &Path,
) -> Result<Option<(AppStore, TempDir)>, Fault> {
    let Some(config) = &app.history else { return Ok(None) };
    state::ensure_private(scratch)?;
    let history = History::of_app(config, &app.name, scratch);
    let mut snapshots = history.snapshots()?;
    let units = store.oldest_unit()?..=unit;
    snapshots.retain(|kept| units.contains(&kept.next_unit));
    let Some(oldest) = snapshots.first().map(|kept| kept.next_unit) else { return Ok(None) };
    // A snapshot from among the units that a correction has done again has the state before that correction.
    store.database().ledger_of(oldest..u64::MAX, |entry| {
        if let Some(correction) = &*entry.correction {
            snapshots.retain(|kept| kept.next_unit <= correction.first_unit || kept.next_unit > entry.unit);
        }
    })?;
    let Some(kept) = snapshots.last() else { return Ok(None) };
    let directory = TempDir::new_in(scratch).doing("create a directory in", scratch)?;
    let database = Database::open(directory.path(), Access::CreateIfMissing, Purpose::App)?;
    history.fill_from(kept, &database)?;
    let snapshot = AppStore::of(database, Access::Existing)?;
    snapshot.finish_correction(|| {})?;
    Ok(Some((snapshot, directory)))
}
