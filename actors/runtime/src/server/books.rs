//! A running app's ledger, rejects and senders.

use millrace_connectors::fault::Fault;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{HostedApp, Server, run_blocking};
use crate::audit::{self, AmendRequest, FailedFiles, Query, Question, Retried, Selection, WaitingList};
use crate::engine::{Amended, Replayed};
use crate::errors::RequestError;
use crate::observe::AppStatus;
use crate::senders::SenderStatus;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RetriedFiles {
    /// The files that are input again.
    pub files: Vec<String>,
    /// The files that stay in `failed/`, because a file of the same name is waiting.
    pub blocked: Vec<String>,
}

pub(super) fn interrupted(fault: Fault) -> RequestError {
    let cause = if fault == Fault::PeerGone {
        "the app has restarted or stopped, and the log says why".into()
    } else {
        fault.to_string()
    };
    RequestError::Unavailable(format!("{cause}. It may be done in part, and it is safe to ask again"))
}

impl Server {
    /// Reads the database, so it may block.
    pub fn ask(&self, app: &str, question: Question, query: &Query) -> Result<Value, RequestError> {
        let running = &self.find(app)?.running;
        running.with_store(|app, store| question.answer(app, store, running.resources.lock().path(), query))
    }

    /// Reads the database, so it may block.
    pub fn failed_files(&self, app: &str, query: &Query) -> Result<FailedFiles, RequestError> {
        let HostedApp { running, failures, .. } = self.find(app)?;
        Selection::parse(query, &[], &running.control.app())?;
        if running.stats.totals.borrow().failed_files == 0 {
            return Ok(FailedFiles::default());
        }
        let mut failures = failures.lock();
        let end = running.with_store(|_, store| store.next_unit().map_err(Fault::from))?;
        failures.catch_up(&|read| running.resources.with_store(read), end)?;
        Ok(running.with_store(|app, store| failures.open_failures(app, store, &running.resources.connectors))?)
    }

    /// Lists directories, so it may block.
    pub fn waiting_list(&self, app: &str, query: &Query) -> Result<WaitingList, RequestError> {
        let running = &self.find(app)?.running;
        let app = running.control.app();
        let selection = Selection::parse(query, WaitingList::PARAMETERS, &app)?;
        Ok(WaitingList::of(&app, &running.resources.connectors, &*running.resources, &selection))
    }

    /// Reads the database, so it may block.
    pub fn senders(&self, app: &str) -> Result<Vec<SenderStatus>, RequestError> {
        Ok(self.find(app)?.running.with_store(audit::senders_of)?)
    }

    /// Forgets a sender and its gaps, so that its next file starts a new count. Returns whether there was such a
    /// sender.
    pub async fn forget_sender(&self, app: &str, source: &str, sender: &str) -> Result<bool, RequestError> {
        self.find(app)?.running.control.forget_sender(source.to_owned(), sender.to_owned()).await.map_err(interrupted)
    }

    /// Answers once the replay has committed.
    pub async fn replay(&self, app: &str, query: &Query) -> Result<Replayed, RequestError> {
        let hosted = self.find(app)?;
        let selection = Selection::parse(query, Selection::OF_REJECTS, &hosted.running.control.app())?;
        self.check_up_to_date(hosted, "a replay")?;
        hosted.running.control.replay(selection).await.map_err(interrupted)
    }

    fn check_up_to_date(&self, hosted: &HostedApp, work: &str) -> Result<(), RequestError> {
        let AppStatus { cause, lagging, .. } = self.status(hosted);
        if let Some(cause) = cause {
            return Err(RequestError::NotRunning(cause));
        } else if let Some((sink, lag)) = lagging.first_key_value() {
            return Err(RequestError::Unavailable(format!(
                "{work} needs every sink to be up to date, and {}",
                lag.describe(sink)
            )));
        }
        Ok(())
    }

    /// Edits or writes off rejects. Answers once that has committed.
    pub async fn amend(&self, app: &str, query: &Query, request: &AmendRequest) -> Result<Amended, RequestError> {
        let hosted = self.find(app)?;
        let amendment = request.check(query, &hosted.running.control.app())?;
        if request.is_dry_run() {
            let running = hosted.running.clone();
            return run_blocking(move || running.with_store(|app, store| Amended::of_dry_run(app, store, &amendment)))
                .await?;
        }
        self.check_up_to_date(hosted, "an edit or a write-off")?;
        hosted.running.control.amend(amendment).await.map_err(interrupted)?
    }

    /// Commits the correction that `rerun` has prepared for this unit. Answers once the steps have their new state.
    pub async fn correct(&self, app: &str, unit: u64) -> Result<(), RequestError> {
        let hosted = self.find(app)?;
        let _turn = hosted.operator.lock().await;
        let corrected = hosted.running.control.correct(unit).await.map_err(interrupted)?;
        corrected.map_err(|refusal| RequestError::Conflict(refusal.to_string()))?;
        hosted.handle.next_generation().await;
        Ok(())
    }

    /// Answers once the failed files are input again.
    pub async fn retry(&self, app: &str, query: &Query) -> Result<RetriedFiles, RequestError> {
        let running = self.find(app)?.running.clone();
        let selection = Selection::parse(query, Selection::OF_FILES, &running.control.app())?;
        let retry = move || {
            let _between_commits = running.resources.commit_gate.blocking_write();
            running.with_store(|app, store| audit::retry_failed(app, store, &running.resources.connectors, selection))
        };
        let Retried { files, objects, blocked } = run_blocking(retry).await?.map_err(interrupted)?;
        let text = |path: &std::path::PathBuf| path.to_string_lossy().into_owned();
        Ok(RetriedFiles {
            files: files.iter().map(|file| &file.name).chain(&objects).map(text).collect(),
            blocked: blocked.iter().map(text).collect(),
        })
    }
}
