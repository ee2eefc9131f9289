//! What can be done with an app and its state without a running server.

mod corrections;
mod rerun;
mod restore;
mod trial;

use std::path::Path;

use millrace_checkpoint::{Access, AppStore, Change, Database};
use millrace_connectors::connector_state;
use millrace_lookup::LookupStorage;

use crate::audit::{AmendRequest, Query, Question};
use crate::engine::Amended;
use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::senders::Sender;
use crate::state::{self, Lock};
use crate::{lookup_manager, state_paths};

pub use corrections::{
    AmountReport, CorrectionGoal, CorrectionReport, CorrectionRequest, Runner, SinkReport, work_out_corrections,
};
pub use rerun::{Job, Rerun, RerunRequest};
pub use restore::{BackupChoices, RestoredApp, Rewound, restore_backup, restore_history};
pub use trial::{Rejection, Trial, TrialResult};

/// What a start of the app would mean for the stored rows of its segments.
pub fn outdated_segments(app: &AppPlan, state: &Path) -> Result<Vec<String>, StartError> {
    ask_lookups(state, |storage| lookup_manager::outdated_segments(app, storage))
}

/// The app's segments whose stored rows are not those that their own file or query gave.
pub fn changed_segments(app: &AppPlan, state: &Path) -> Result<Vec<String>, StartError> {
    ask_lookups(state, |storage| lookup_manager::changed_segments(app, storage))
}

fn ask_lookups(
    state: &Path,
    ask: impl Fn(&LookupStorage) -> Result<Vec<String>, millrace_checkpoint::StoreError>,
) -> Result<Vec<String>, StartError> {
    let lookups = [state_paths::lookup_database(state)];
    state::undisturbed(&lookups, || match Database::exists(&lookups[0])? {
        true => Ok(ask(&LookupStorage::open(&lookups[0], Access::ReadOnly)?)?),
        false => Ok(Vec::new()),
    })
}

/// Answers from the state directory, whether or not a server is running.
pub fn ask(app: &AppPlan, state: &Path, question: Question, query: &Query) -> Result<serde_json::Value, StartError> {
    state::read(app, state, |store| Ok(question.answer(app, store, state, query)?))
}

/// The edits that a request would make. It changes nothing, so a server may be running.
pub fn plan_edits(app: &AppPlan, state: &Path, query: &Query, request: &AmendRequest) -> Result<Amended, StartError> {
    let amendment = request.check(query, app)?;
    state::read(app, state, |store| Ok(Amended::of_dry_run(app, store, &amendment)?))
}

/// No server may be using the state. Returns whether there was such a sender.
pub fn forget_sender(app: &AppPlan, state: &Path, source: &str, sender: &str) -> Result<bool, StartError> {
    let directory = state::existing(app, state)?;
    let _lock = Lock::take(state)?;
    let key = connector_state::sender(source, sender);
    let store = AppStore::open(&directory, Access::Existing)?;
    let was_known = store.note::<Sender>(&key)?.is_some();
    store.change_notes(&[Change::Delete { key }])?;
    Ok(was_known)
}
