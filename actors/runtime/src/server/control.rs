//! What operators can do to a running server.

use std::sync::Arc;
use std::time::Duration;

use millrace_config::conceal;
use millrace_connectors::disk::same_path;
use millrace_connectors::fault::Fault;

use super::{HostedApp, Server};
use crate::engine::waiting_exchange_files;
use crate::errors::{EditError, RequestError};
use crate::observe::{AppState, AppStatus};
use crate::plan::AppPlan;
use crate::state::{self, Backup};
use crate::supervisor::{CommandError, Health, SupervisorHandle};

/// The main thread's stack size. A reload parses the app here, and must accept whatever the start has accepted.
const STACK_BYTES: usize = 8 << 20;
/// Each commit wakes a flush that waits. It also checks this often whether the app has stopped, which nothing signals.
const FLUSH_CHECK_PERIOD: Duration = Duration::from_millis(250);

pub fn no_such_app() -> RequestError {
    RequestError::NotFound("there is no such app; /v1/apps lists them".into())
}

/// Runs work that may block on a thread of its own.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Fault> {
    let (answer, answered) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread.spawn(move || drop(answer.send(work()))).map_err(Fault::no_thread)?;
    answered.await.map_err(|_| Fault::Fatal("the server has panicked; see its log".into()))
}

impl Server {
    /// Restarts an actor with a fresh budget, and the rest of its app with it.
    pub fn restart(&self, actor: &str) -> Result<(), CommandError> {
        self.command(|handle| handle.restart(actor))
    }

    /// Makes an actor panic.
    pub fn drill(&self, actor: &str) -> Result<(), CommandError> {
        self.command(|handle| handle.drill(actor))
    }

    fn command(&self, give: impl Fn(&SupervisorHandle) -> Result<(), CommandError>) -> Result<(), CommandError> {
        let mut answers = self.supervisors().map(|handle| give(handle));
        answers.find(|answer| *answer != Err(CommandError::NoSuchActor)).unwrap_or(Err(CommandError::NoSuchActor))
    }

    /// Answers a pause once the unit in flight has committed. The pause survives a restart of the server.
    pub async fn set_paused(&self, app: &str, is_paused: bool) -> Result<(), RequestError> {
        let HostedApp { running, handle, operator, .. } = self.find(app)?;
        let running = running.clone();
        let _turn = operator.lock().await;
        let store_flag = move || {
            state::set_paused(&running.control.app().name, running.resources.lock().state()?, is_paused)?;
            running.control.set_paused(is_paused);
            Ok::<_, Fault>(())
        };
        run_blocking(store_flag).await??;
        if is_paused {
            handle.next_generation().await;
        }
        tracing::info!("an operator has {} the app `{app}`", if is_paused { "paused" } else { "resumed" });
        Ok(())
    }

    /// Reads the app's file again, and switches to it between two units. After an error, the app keeps running
    /// unchanged.
    pub async fn reload(&self, app: &str) -> Result<(), RequestError> {
        let hosted = self.find(app)?;
        let _turn = hosted.operator.lock().await;
        let result = self.replace(hosted).await;
        match &result {
            Ok(()) => tracing::info!("the app `{app}` is reloaded"),
            Err(error) => tracing::error!("the app `{app}` is not reloaded: {error}"),
        }
        *hosted.reload_error.lock() = result.as_ref().err().map(|error| conceal(&error.to_string()).into_owned());
        result
    }

    async fn replace(&self, HostedApp { running, handle, .. }: &HostedApp) -> Result<(), RequestError> {
        let current = running.control.app();
        let edited = run_blocking({
            let current = current.clone();
            move || current.load_again()
        });
        let edited = edited.await?.map_err(|error| RequestError::BadEdit(error.brief()))?;
        let edited = Arc::new(edited);
        let mut answered = {
            // Two apps that are reloaded at once must see each other's edits.
            let _alone = self.editing.lock();
            self.check_edit(&current, &edited).map_err(|error| RequestError::BadEdit(error.to_string()))?;
            running.control.request_reload(edited)
        };
        // The reload is cancelled even if the client hangs up, so that the edit cannot take effect at some later
        // restart.
        let _withdraw = OnDrop(|| running.control.cancel_reload());
        handle.next_generation().await;
        match (answered.try_recv(), handle.health()) {
            (Ok(adopted), _) => Ok(adopted?),
            (Err(_), Health::Stopped(_)) => Err(RequestError::Stopped),
            (Err(_), _) => Err(RequestError::Unavailable(running.resources.why_store_is_closed())),
        }
    }

    pub(super) fn check_edit(&self, current: &AppPlan, edited: &AppPlan) -> Result<(), EditError> {
        let others = self.apps.iter().flat_map(|hosted| hosted.running.control.versions()).collect();
        self.check_edit_among(current, edited, others)?;
        if current.shard().is_some() {
            edited.continued_layout(current.layout())?;
        }
        edited.missing_stream(&self.exporters).map(EditError::Conflict).map_or(Ok(()), Err)
    }

    pub fn check_edit_among(
        &self,
        current: &AppPlan,
        edited: &AppPlan,
        mut others: Vec<Arc<AppPlan>>,
    ) -> Result<(), EditError> {
        let needs_restart = |what: &str| Err(EditError::NeedsRestart(what.to_owned()));
        if edited.name != current.name {
            return needs_restart("`name`");
        } else if !same_path(&edited.output, &current.output) {
            return needs_restart("`output`");
        } else if edited.history != current.history {
            return needs_restart("`history`");
        } else if let Some(segment) = edited.segments.iter().find(|plan| !self.catalog.serves(plan)) {
            return needs_restart(&format!("the segment `{}`", segment.name()));
        }
        others.retain(|app| app.name != current.name);
        let conflict = others.iter().find_map(|other| edited.conflict_with(other));
        conflict
            .or_else(|| AppPlan::import_cycle(others.iter().map(|app| &**app).chain([edited])))
            .map(EditError::Conflict)
            .map_or(Ok(()), Err)
    }

    /// Makes these steps and sinks emit all that they hold. If none is named, all do. Answers after the commit.
    pub async fn flush(&self, app: &str, steps: &[String]) -> Result<(), RequestError> {
        let hosted = self.find(app)?;
        let every = [String::new()];
        let running = &hosted.running;
        let plan = hosted.running.control.app();
        let wanted = if steps.is_empty() { &every } else { steps };
        let steps = super::options::flush_targets(&plan, &Vec::from_iter(wanted.iter().map(String::as_str)))
            .map_err(|error| RequestError::BadQuery(error.to_string()))?;
        // The records that other shards have already sent must be part of the flush.
        let mut exchange_files = Vec::from_iter(waiting_exchange_files(&plan)?.into_iter().map(|(_, _, path)| path));
        let mut commits = running.stats.totals.subscribe();
        loop {
            let AppStatus { state, cause, .. } = self.status(hosted);
            let is_paused_by_operator = state == AppState::Paused && hosted.handle.health() == Health::Healthy;
            if let Some(cause) =
                cause.filter(|_| !is_paused_by_operator).or(self.is_shut_down().then(|| "it is shutting down".into()))
            {
                return Err(RequestError::NotRunning(cause));
            }
            exchange_files.retain(|path| path.exists());
            if exchange_files.is_empty() {
                return running.control.flush(steps).await.map_err(super::books::interrupted);
            }
            let _ = tokio::time::timeout(FLUSH_CHECK_PERIOD, commits.changed()).await;
        }
    }

    /// Copies each database between two of its commits.
    pub async fn backup(&self) -> Result<Backup, RequestError> {
        let state = self.state.clone();
        let apps = Vec::from_iter(self.apps.iter().map(|app| app.running.clone()));
        let copy_apps = move || {
            let mut backup = Backup::begin(&state)?;
            for running in apps {
                let _between_commits = running.resources.commit_gate.blocking_write();
                running.with_store(|app, store| backup.add_app(&app.name, store, &state, Some(&app.workplace)))?;
            }
            Ok::<_, Fault>(backup)
        };
        let backup = run_blocking(copy_apps).await??;
        // The lookups are copied after the apps, so that the backup has every version that their ledgers name.
        let copied = self.lookup_client.clone().copy_to(backup.lookups()).await;
        copied.map_err(|error| RequestError::Unavailable(error.to_string()))?;
        Ok(backup)
    }
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
