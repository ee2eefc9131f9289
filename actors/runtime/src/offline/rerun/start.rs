//! Finds the state from which a rerun starts, and copies it into the rerun's own database.

use std::ops::ControlFlow;
use std::path::Path;

use millrace_checkpoint::{Access, AppStore, Database, RerunStep};
use millrace_connectors::disk::ensure_path;
use millrace_connectors::fault::Doing;
use millrace_connectors::{clock, connector_state};
use millrace_operators::StatefulStep;
use tempfile::TempDir;

use super::shipped;
use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::snapshots::{self, remove_tree};
use crate::{state, state_paths};

pub(super) struct Start {
    pub(super) unit: u64,
    /// `None` if the steps start empty.
    pub(super) snapshot: Option<AppStore>,
    /// The directory of a snapshot from the history. It is the last field, so that the snapshot is closed first.
    _download: Option<TempDir>,
}

/// The number under which the app stores this step's state, unless an edit has made it another step.
fn slot_in(store: &AppStore, step: &StatefulStep) -> Option<u64> {
    let shapes = store.shapes();
    let name = Some(step.name()).filter(|name| shapes.contains_key(name)).or(step.was())?;
    let slot = store.slots().find(|(known, _)| *known == name)?.1;
    step.shape().continues(shapes[name]).then_some(slot)
}

/// A step whose state in the snapshot is not the one that it has built on since.
fn changed_step<'a>(app: &'a AppPlan, store: &AppStore, snapshot: &AppStore) -> Result<Option<&'a str>, StartError> {
    for step in app.graph.stateful_steps() {
        let slot = slot_in(store, step);
        let is_continued = snapshot.slots().any(|(_, its)| Some(its) == slot);
        if !is_continued && StatefulStep::has_state(step.name(), snapshot)? {
            return Ok(Some(step.name()));
        }
    }
    Ok(None)
}

/// The oldest unit in the ledger, if no unit before it has been forgotten.
fn very_first_unit(store: &AppStore) -> Result<Option<u64>, StartError> {
    let mut first = None;
    if store.oldest_unit()? == 1 {
        store.ledger(u64::MAX, |entry| {
            first = Some(entry.unit);
            ControlFlow::Continue(())
        })?;
    }
    Ok(first)
}

impl Start {
    pub(super) fn empty(unit: u64) -> Self {
        Self { unit, snapshot: None, _download: None }
    }

    /// The latest state that the app had at or before `unit`. `scratch` is a directory for downloads.
    pub(super) fn before(
        app: &AppPlan,
        state: &Path,
        store: &AppStore,
        unit: u64,
        scratch: &Path,
    ) -> Result<Self, StartError> {
        let oldest_unit = store.oldest_unit()?;
        let mut all = snapshots::list(&state_paths::snapshots(state, &app.name))?;
        all.retain(|snapshot| snapshot.unit >= oldest_unit);
        let mut changed = None;
        if let Some(found) = all.iter().rfind(|snapshot| snapshot.unit <= unit) {
            let snapshot = AppStore::open(&found.path, Access::ReadOnly)?;
            changed = changed_step(app, store, &snapshot)?;
            if changed.is_none() {
                return Ok(Self { unit: found.unit, snapshot: Some(snapshot), _download: None });
            }
        } else if let Some((snapshot, download)) = shipped::fetch(app, store, unit, scratch)? {
            let start = Self { unit: snapshot.next_unit()?, snapshot: Some(snapshot), _download: Some(download) };
            changed = start.snapshot.as_ref().map_or(Ok(None), |snapshot| changed_step(app, store, snapshot))?;
            if changed.is_none() {
                return Ok(start);
            }
        }
        if let Some(unit) = very_first_unit(store)? {
            return Ok(Self::empty(unit));
        }
        let oldest = all.first().map_or(Ok(None), |snapshot| store.entry(snapshot.unit))?;
        let (why, help) = match (changed, oldest) {
            (Some(step), _) => {
                (format!("the step `{step}` has been changed or reset since"), "select later units".into())
            }
            (None, Some(entry)) => (
                format!("the oldest snapshot is from before unit {}", entry.unit),
                format!("add --since {}", clock::text(entry.committed_at + 1_000_000)),
            ),
            (None, None) => {
                ("the app has no snapshot yet".to_owned(), "try again tomorrow, for later units".to_owned())
            }
        };
        Err(StartError::Unfit(format!(
            "the state as it was before unit {unit} is not known: {why}. Without it, allowances would be given again, \
             duplicates would pass and totals would be too low\n    \
             help: {help}; or say --empty-state if the selected files do not depend on earlier ones"
        )))
    }

    /// Creates the app's database in the state directory `scratch`, unless an interrupted rerun has left one.
    pub(super) fn copy_into(&self, scratch: &Path, app: &AppPlan, store: &AppStore) -> Result<(), StartError> {
        let directory = state_paths::app_database(scratch, &app.name);
        if Database::exists(&directory)? {
            return Ok(());
        }
        let unfinished = scratch.join("unfinished");
        remove_tree(&unfinished)?;
        ensure_path(&state_paths::lookup_database(scratch))?;
        state::ensure_private(&unfinished)?;
        state::ensure_private(&state_paths::app_databases(scratch))?;
        let known = |step: &std::sync::Arc<StatefulStep>| {
            Some(RerunStep { name: step.name().to_owned(), slot: slot_in(store, step)?, shape: step.shape().clone() })
        };
        let steps = app.graph.stateful_steps().iter().filter_map(known).collect();
        let mut copy = AppStore::open(&unfinished, Access::CreateIfMissing)?;
        copy.begin_rerun(self.snapshot.as_ref(), steps, connector_state::OF_STEPS, self.unit)?;
        drop(copy);
        Ok(std::fs::rename(&unfinished, &directory).doing("create", &directory)?)
    }
}
