//! What operators can do to a running server.

use std::sync::Arc;
use std::time::Duration;

use millrace_config::conceal;

use super::{Hosted, Server};
use crate::app::same_path;
use crate::fault::Fault;
use crate::pipeline::waiting_handovers;
use crate::supervisor::{Condition, Handle};
use crate::{App, AppState, AppStatus, Backup, CommandError, StartError};

/// As much as the main thread has, on which the app was first checked.
const LOADER_STACK_BYTES: usize = 8 << 20;
const HANDOVER_POLL: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    BadQuery(String),
    /// The edited app is wrong, or cannot take the place of the running one.
    #[error("{0}")]
    BadEdit(String),
    #[error("the app is not running: {0}")]
    NotRunning(String),
    #[error("the app is stopped; restart its actor first")]
    Stopped,
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Unavailable(String),
    /// A body that cannot be read, or whose key has come with another.
    #[error("{0}")]
    BadBody(String),
}

impl From<Fault> for RequestError {
    fn from(fault: Fault) -> Self {
        Self::Unavailable(fault.to_string())
    }
}

impl From<StartError> for RequestError {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Unfit(why) => Self::BadEdit(why),
            StartError::Failed(why) => Self::Unavailable(why),
        }
    }
}

pub(crate) fn no_such_app() -> RequestError {
    RequestError::NotFound("there is no such app; /v1/apps lists them".into())
}

/// Runs work that may block on a thread of its own.
pub(crate) async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Fault> {
    let (answer, answered) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().stack_size(LOADER_STACK_BYTES);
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

    fn command(&self, give: impl Fn(&Handle) -> Result<(), CommandError>) -> Result<(), CommandError> {
        let mut answers = self.supervisors().map(|handle| give(handle));
        answers.find(|answer| *answer != Err(CommandError::NoSuchActor)).unwrap_or(Err(CommandError::NoSuchActor))
    }

    /// A pause is answered once the unit in hand has committed, and outlasts the server.
    pub async fn set_paused(&self, app: &str, is_paused: bool) -> Result<(), RequestError> {
        let Hosted { standing, handle, operator, .. } = self.find(app)?;
        let standing = standing.clone();
        let _turn = operator.lock().await;
        aside(move || standing.set_paused(is_paused)).await??;
        if is_paused {
            handle.renew().await;
        }
        tracing::info!("an operator has {} the app `{app}`", if is_paused { "paused" } else { "resumed" });
        Ok(())
    }

    /// Reads the app's file again, and puts it in place between two units. After an error the app runs on as it was.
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

    async fn replace(&self, Hosted { standing, handle, .. }: &Hosted) -> Result<(), RequestError> {
        let running = standing.app();
        let edited = aside({
            let running = running.clone();
            move || running.load_again()
        });
        let edited = edited.await?.map_err(RequestError::BadEdit)?;
        let edited = Arc::new(edited);
        let mut answered = {
            // Two apps that are reloaded at once must see each other's edits.
            let _alone = self.editing.lock();
            self.check_edit(&running, &edited).map_err(RequestError::BadEdit)?;
            standing.offer(edited)
        };
        // Also where the client hangs up, so that no edit takes effect at some later restart.
        let _withdraw = OnDrop(|| standing.withdraw_offer());
        handle.renew().await;
        match (answered.try_recv(), handle.condition()) {
            (Ok(adopted), _) => Ok(adopted?),
            (Err(_), Condition::Stopped(_)) => Err(RequestError::Stopped),
            (Err(_), _) => Err(RequestError::Unavailable(standing.why_closed())),
        }
    }

    fn check_edit(&self, running: &App, edited: &App) -> Result<(), String> {
        self.check_edit_among(
            running,
            edited,
            self.apps.iter().flat_map(|hosted| hosted.standing.versions()).collect(),
        )?;
        running.shard().map_or(Ok(()), |_| edited.continued_layout(running.layout()).map(drop))?;
        self.apps[0].standing.streams.check(edited)
    }

    pub(crate) fn check_edit_among(
        &self,
        running: &App,
        edited: &App,
        mut others: Vec<Arc<App>>,
    ) -> Result<(), String> {
        let needs_restart = |what: &str| Err(format!("{what} can change only when the server is restarted"));
        if edited.name != running.name {
            return needs_restart("`name`");
        } else if !same_path(&edited.output, &running.output) {
            return needs_restart("`output`");
        } else if let Some(segment) = edited.segments.iter().find(|plan| !self.catalog.serves(plan)) {
            return needs_restart(&format!("the segment `{}`", segment.name()));
        }
        others.retain(|app| app.name != running.name);
        let conflict = others.iter().find_map(|other| edited.conflict_with(other));
        conflict.or_else(|| App::ring(others.iter().map(|app| &**app).chain([edited]))).map_or(Ok(()), Err)
    }

    /// Gives out all that these steps and sinks hold, or without any all that the app does. Answers after the commit.
    pub async fn flush(&self, app: &str, steps: &[String]) -> Result<(), RequestError> {
        let hosted = self.find(app)?;
        let every = [String::new()];
        let standing = &hosted.standing;
        let plan = hosted.standing.app();
        let wanted = if steps.is_empty() { &every } else { steps };
        let steps = super::options::holders(&plan, &Vec::from_iter(wanted.iter().map(String::as_str)))
            .map_err(RequestError::BadQuery)?;
        // Records that other shards have read belong before it.
        let mut handovers = Vec::from_iter(waiting_handovers(&plan)?.into_iter().map(|(_, _, path)| path));
        loop {
            let AppStatus { state, cause, .. } = self.status(hosted);
            let is_paused_by_operator = state == AppState::Paused && hosted.handle.condition() == Condition::Well;
            if let Some(cause) =
                cause.filter(|_| !is_paused_by_operator).or(self.is_shut_down().then(|| "it is ending".into()))
            {
                return Err(RequestError::NotRunning(cause));
            }
            handovers.retain(|path| path.exists());
            if handovers.is_empty() {
                return standing.flush(steps).await.map_err(super::books::cut_short);
            }
            tokio::time::sleep(HANDOVER_POLL).await;
        }
    }

    /// Copies each database between two of its commits.
    pub async fn backup(&self) -> Result<Backup, RequestError> {
        let state = self.state.clone();
        let apps = Vec::from_iter(self.apps.iter().map(|app| app.standing.clone()));
        let copy_apps = move || {
            let mut backup = Backup::begin(&state)?;
            for standing in apps {
                let _between_commits = standing.committing.lock();
                standing.with_store(|app, store| backup.add_app(&app.name, store))?;
            }
            Ok::<_, Fault>(backup)
        };
        let backup = aside(copy_apps).await??;
        // After the apps, so that it has every version that their ledgers name.
        self.loader.clone().copy_to(backup.lookups()).await.map_err(RequestError::Unavailable)?;
        Ok(backup)
    }
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
