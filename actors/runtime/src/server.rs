//! Runs apps on one state directory, and answers for them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::{join, join_all};

use crate::fault::Fault;
use crate::lookup_manager::{Catalog, Loader, LookupTeam};
use crate::pipeline::{Pipeline, Shared};
use crate::supervisor::{Condition, Handle, Supervisor};
use crate::{ActorStatus, App, AppState, AppStatus, CommandError, Entry, Load, Loaded, LookupError, metrics, state};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Watch for input until shut down.
    Serve,
    /// Take the input that is there, and end. `flush` then closes all open windows.
    Once { flush: bool },
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// An app does not fit its state.
    #[error("{0}")]
    Unfit(String),
    #[error("{0}")]
    Failed(String),
}

impl From<Fault> for StartError {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault.to_string())
    }
}

pub struct Server {
    apps: Vec<(Arc<Shared>, Arc<Handle>)>,
    lookup_manager: Arc<Handle>,
    catalog: Arc<Catalog>,
    loader: Loader,
    state: PathBuf,
    _lock: File,
}

impl Server {
    /// Opens the state. The apps run while the future is polled, in an actix system, and it ends with the reason of
    /// each that had to give up.
    pub fn open(
        apps: Vec<App>,
        state: &Path,
        mode: Mode,
    ) -> Result<(Arc<Self>, impl Future<Output = Vec<String>> + use<>), StartError> {
        let lock = state::lock(state)?;
        let stores = apps.iter().map(|app| state::claim(app, state)).collect::<Result<Vec<_>, _>>()?;
        let catalog = Arc::new(Catalog::new(&apps));
        let policy = apps.first().map(|app| app.policy).unwrap_or_default();
        let (lookups, loader) = LookupTeam::open(state.to_owned(), catalog.clone(), policy)?;
        let is_patient = mode == Mode::Serve;
        for app in &apps {
            match catalog.pin(app) {
                Err(cause) if is_patient => tracing::warn!("{} is waiting: {cause}", app.name),
                Err(cause) => return Err(StartError::Failed(format!("{} cannot run: {cause}", app.name))),
                Ok(_) => {}
            }
        }
        // With nobody watching, an older version must not stand in for a file that is broken.
        if let Some(problem) = catalog.problems().pop().filter(|_| !is_patient) {
            return Err(StartError::Failed(problem));
        }

        let lookups = Supervisor::new(lookups, is_patient);
        let (mut handles, mut supervisors) = (Vec::new(), Vec::new());
        for (app, store) in apps.into_iter().zip(stores) {
            let pipeline = Pipeline::new(app, store, catalog.clone(), state.to_owned(), mode)?;
            let (shared, supervisor) = (pipeline.shared(), Supervisor::new(pipeline, is_patient));
            handles.push((shared, supervisor.handle()));
            supervisors.push(supervisor);
        }
        let server = Arc::new(Self {
            apps: handles,
            lookup_manager: lookups.handle(),
            catalog,
            loader,
            state: state.to_owned(),
            _lock: lock,
        });
        let locked = server.clone();
        let running = async move {
            let apps = async {
                let ends = join_all(supervisors.into_iter().map(Supervisor::run)).await;
                locked.lookup_manager.shut_down();
                ends
            };
            let (apps, lookups) = join(apps, lookups.run()).await;
            apps.into_iter().chain([lookups]).filter_map(Result::err).collect()
        };
        Ok((server, running))
    }

    /// Each app finishes the unit that it has in hand. Open windows stay in the state.
    pub fn shut_down(&self) {
        self.apps.iter().for_each(|(_, handle)| handle.shut_down());
    }

    pub fn apps(&self) -> Vec<AppStatus> {
        let status = |(shared, handle): &(Arc<Shared>, Arc<Handle>)| {
            let (state, cause) = match (handle.condition(), self.catalog.pin(&shared.app)) {
                (Condition::Stopped(cause), _) => (AppState::Stopped, Some(cause)),
                (Condition::Paused(cause), _) => (AppState::Paused, Some(cause)),
                (Condition::Well, Err(cause)) => (AppState::Waiting, Some(cause)),
                (Condition::Well, Ok(_)) => (AppState::Running, None),
            };
            AppStatus::new(&shared.app, state, cause, shared.totals.lock().clone())
        };
        self.apps.iter().map(status).collect()
    }

    fn supervisors(&self) -> impl Iterator<Item = &Arc<Handle>> {
        std::iter::once(&self.lookup_manager).chain(self.apps.iter().map(|(_, handle)| handle))
    }

    pub fn actors(&self) -> Vec<ActorStatus> {
        self.supervisors().flat_map(|handle| handle.actors()).collect()
    }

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

    /// An empty file for the rows of a [`Load`]. It has no name, so no crash leaves it behind.
    pub fn upload(&self, segment: &str) -> Result<File, LookupError> {
        self.catalog.check_segment(segment)?;
        tempfile::tempfile_in(&self.state)
            .map_err(|error| LookupError::Unavailable(format!("cannot store the body: {error}")))
    }

    /// Answers once the new version is durable, and every unit begun later will see it.
    pub async fn load(&self, load: Load) -> Result<Loaded, LookupError> {
        self.loader.clone().load(load).await
    }

    /// May block while the store's index is built.
    pub fn look_up(&self, segment: &str, store: &str, key: &[String]) -> Result<Entry, LookupError> {
        self.catalog.get(segment, store, key)
    }

    /// Brings the installed metrics recorder up to date.
    pub fn record_metrics(&self) {
        self.actors().iter().for_each(metrics::record_actor);
        self.apps().iter().for_each(metrics::record_app);
        self.catalog.statuses().for_each(|segment| metrics::record_segment(&segment));
    }
}
