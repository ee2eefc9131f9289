//! Runs apps on one state directory, and answers for them.

mod aggregates;
mod books;
mod control;
mod lookups;
mod options;
mod posts;
mod watching;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use millrace_checkpoint::{Access, StoreError};
use millrace_lookup::LookupStorage;
use parking_lot::Mutex;

use crate::alerts::{Observation, Watcher, Webhook};
use crate::exports::Streams;
use crate::fault::Fault;
use crate::files::{ensure_path, paths};
use crate::lookup_manager::{self, Catalog, Loader, LookupTeam};
use crate::pipeline::{Pipeline, Standing};
use crate::status::SourceStatus;
use crate::supervisor::{Condition, Handle, Supervisor};
use crate::{ActorStatus, App, AppState, AppStatus, census, metrics, state};

pub use aggregates::{AggregatePage, AggregateQuery};
pub use books::RetriedFiles;
pub use control::RequestError;
pub(crate) use options::{Mode, Work};
pub use options::{Options, Task};
pub use posts::{Posted, Posting};
pub use watching::Progress;

const WATCH_PERIOD: Duration = Duration::from_millis(500);
/// How long a server that has ended waits for its last alerts to be delivered.
const LAST_ALERTS_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// An app or an option does not fit the state.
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

impl From<RequestError> for StartError {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::BadQuery(why) => Self::Unfit(why),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<StoreError> for StartError {
    fn from(error: StoreError) -> Self {
        Fault::from(error).into()
    }
}

struct Hosted {
    standing: Arc<Standing>,
    handle: Arc<Handle>,
    webhook: Webhook,
    /// Why the app file, as last read, is not the app that runs.
    reload_error: Mutex<Option<String>>,
    /// Pauses and reloads take turns.
    operator: tokio::sync::Mutex<()>,
}

pub struct Server {
    apps: Vec<Hosted>,
    lookup_manager: Arc<Handle>,
    catalog: Arc<Catalog>,
    loader: Loader,
    state: PathBuf,
    editing: Mutex<()>,
    is_shut_down: AtomicBool,
}

impl Server {
    /// Opens the state. The apps run while the future is polled, in an actix system, and it ends with the reason of
    /// each that had to give up.
    pub fn open(
        apps: Vec<App>,
        state: &Path,
        options: &Options,
    ) -> Result<(Arc<Self>, impl Future<Output = Vec<String>> + use<>), StartError> {
        options.check(&apps)?;
        let (lock, is_patient) = (Arc::new(state::Lock::take(state)?), !options.once);
        state::check_lookups(state)?;
        ensure_path(&paths::lookup_database(state))?;
        let stores = apps.iter().map(|app| state::claim(app, state, &options.resets(app)));
        let stores = stores.collect::<Result<Vec<_>, _>>()?;
        let streams = Arc::new(Streams::open(&apps, &stores, matches!(options.task, Task::Input))?);
        let storage = LookupStorage::open(&paths::lookup_database(state), Access::CreateIfMissing)?;
        let catalog = Arc::new(Catalog::new(&apps, storage));
        let policy = apps.first().map(|app| app.policy(lookup_manager::NAME)).unwrap_or_default();
        let (lookups, loader) = LookupTeam::open(lock.clone(), catalog.clone(), policy, is_patient)?;
        let lookups = Supervisor::new(lookups, is_patient);

        let (mut hosted, mut supervisors) = (Vec::new(), Vec::new());
        for (app, store) in apps.into_iter().zip(stores) {
            let (mode, standing) = (
                options.mode(&app, &store)?,
                Arc::new(Standing::new(
                    app,
                    store,
                    (catalog.clone(), streams.clone()),
                    lock.clone(),
                    options.sampling,
                )?),
            );
            if is_patient {
                census::start(&standing)?;
            }
            let supervisor = Supervisor::new(Pipeline::new(standing.clone(), mode), is_patient);
            let (handle, webhook) = (supervisor.handle(), Webhook::default());
            hosted.push(Hosted {
                standing,
                handle,
                webhook,
                reload_error: Mutex::default(),
                operator: Default::default(),
            });
            supervisors.push(supervisor);
        }
        let server = Arc::new(Self {
            apps: hosted,
            lookup_manager: lookups.handle(),
            catalog,
            loader,
            state: state.to_owned(),
            editing: Mutex::default(),
            is_shut_down: false.into(),
        });
        server.check_readiness(is_patient)?;
        Ok((server.clone(), server.run(supervisors, lookups)))
    }

    /// With nobody watching, it is an error to wait.
    fn check_readiness(&self, is_patient: bool) -> Result<(), StartError> {
        for AppStatus { name, cause, .. } in self.apps() {
            match cause {
                Some(cause) if is_patient => tracing::warn!("{name} takes no input yet: {cause}"),
                Some(cause) => return Err(StartError::Failed(format!("{name} cannot run: {cause}"))),
                None => {}
            }
        }
        Ok(())
    }

    async fn run(self: Arc<Self>, apps: Vec<Supervisor<Pipeline>>, lookups: Supervisor<LookupTeam>) -> Vec<String> {
        let mut watchers: Vec<Watcher> = self.apps.iter().map(|app| Watcher::new(&self.observe(app))).collect();
        let apps = async {
            let run = async |(supervisor, Hosted { standing, .. }): (Supervisor<Pipeline>, &Hosted)| {
                let end = supervisor.run().await;
                standing.streams.end(&standing.app().name);
                let parked = standing.park().map_err(|fault| format!("records from a socket are lost: {fault}"));
                parked.and(end)
            };
            let ends = join_all(apps.into_iter().zip(&self.apps).map(run)).await;
            self.lookup_manager.shut_down();
            ends
        };
        let mut supervised = std::pin::pin!(join(apps, lookups.run()));
        let (apps, lookups) = loop {
            let ended = tokio::time::timeout(WATCH_PERIOD, &mut supervised).await;
            for (app, watcher) in self.apps.iter().zip(&mut watchers) {
                let alerts = &app.standing.app().alerts;
                app.webhook.aim(alerts.clone());
                for event in watcher.look(alerts.as_ref(), &self.observe(app), Instant::now()) {
                    app.webhook.post(&event);
                }
            }
            if let Ok(ends) = ended {
                break ends;
            }
        };
        let delivered = join_all(self.apps.iter().map(|app| app.webhook.drained()));
        let _ = tokio::time::timeout(LAST_ALERTS_PATIENCE, delivered).await;
        apps.into_iter().chain([lookups]).filter_map(Result::err).collect()
    }

    /// Each app finishes the unit that it has in hand. Open windows stay in the state.
    pub fn shut_down(&self) {
        self.is_shut_down.store(true, Ordering::SeqCst);
        for app in &self.apps {
            app.standing.end();
            app.handle.shut_down();
        }
    }

    /// Closes the databases, once it has run. Otherwise whichever thread is last to let go of the server would do that,
    /// perhaps while the process exits, and RocksDB aborts if it is used then.
    pub fn close(&self) {
        self.apps.iter().for_each(|app| app.standing.close_store());
        self.catalog.close();
        self.apps.iter().for_each(|app| app.standing.outlets.close());
    }

    pub fn is_shut_down(&self) -> bool {
        self.is_shut_down.load(Ordering::SeqCst)
    }

    fn find(&self, app: &str) -> Result<&Hosted, RequestError> {
        let found = self.apps.iter().find(|hosted| hosted.standing.app().name == app);
        found.ok_or_else(|| RequestError::NotFound("there is no such app; /v1/apps lists them".into()))
    }

    fn status(&self, Hosted { standing, handle, reload_error, .. }: &Hosted) -> AppStatus {
        let app = standing.app();
        let (state, cause) = match (handle.condition(), self.catalog.pin(&app)) {
            (Condition::Stopped(cause), _) => (AppState::Stopped, Some(cause)),
            (Condition::Paused(cause), _) => (AppState::Paused, Some(cause)),
            _ if standing.is_paused() => {
                let (name, flag) = (&app.name, paths::pause_flag(&self.state, &app.name));
                let ways = format!("`millrace resume {name}`, or with no server running delete {}", flag.display());
                (AppState::Paused, Some(format!("an operator has paused it: {ways}")))
            }
            (Condition::Well, Err(cause)) => (AppState::Waiting, Some(cause)),
            (Condition::Well, Ok(_)) => (AppState::Running, None),
        };
        let status = AppStatus::new(&app, state, cause, standing.totals.lock().clone());
        let last_failed_file = standing.last_failure.lock().clone();
        let gathered = standing.gathered.lock().clone();
        let sources = Vec::from_iter(standing.census.lock().sources.iter().map(SourceStatus::new));
        AppStatus { gathered, sources, last_failed_file, reload_error: reload_error.lock().clone(), ..status }
    }

    pub fn app(&self, name: &str) -> Result<AppStatus, RequestError> {
        Ok(self.status(self.find(name)?))
    }

    pub fn apps(&self) -> Vec<AppStatus> {
        self.apps.iter().map(|app| self.status(app)).collect()
    }

    fn observe(&self, hosted: &Hosted) -> Observation {
        let (app, census) = (hosted.standing.app(), hosted.standing.census.lock().clone());
        let source = |name: &String| (name.clone(), census.sources.get(name).cloned().unwrap_or_default());
        let is_used = |name: &str| app.segments.iter().any(|plan| plan.name() == name);
        let turned_away = |name: &String| {
            let inlet = hosted.standing.inlets.status(name);
            (name.clone(), inlet.dropped_datagrams + inlet.refused_connections)
        };
        let dropped = |name: &String| (name.clone(), hosted.standing.streams.get(name).status().1);
        Observation {
            status: self.status(hosted),
            actors: [hosted.handle.actors(), self.lookup_manager.actors()].concat(),
            sources: app.sources.iter().map(|known| source(&known.name)).collect(),
            segments: self.catalog.statuses().filter(|segment| is_used(&segment.name)).collect(),
            turned_away: app.sources.iter().map(|source| turned_away(&source.name)).collect(),
            dropped: app.exports().map(|(_, export)| dropped(&export.stream)).collect(),
        }
    }

    fn supervisors(&self) -> impl Iterator<Item = &Arc<Handle>> {
        std::iter::once(&self.lookup_manager).chain(self.apps.iter().map(|app| &app.handle))
    }

    pub fn actors(&self) -> Vec<ActorStatus> {
        self.lookup_manager.actors().into_iter().chain(self.apps.iter().flat_map(Hosted::actors)).collect()
    }

    /// Gives the current metrics recorder every series but the histograms, which go to the global one as they happen.
    pub fn record_metrics(&self) {
        self.actors().iter().for_each(metrics::record_actor);
        self.catalog.statuses().for_each(|segment| metrics::record_segment(&segment));
        for app in &self.apps {
            let (seen, census) = (self.observe(app), app.standing.census.lock().clone());
            metrics::record_app(&seen.status);
            metrics::record_load(&seen, app.standing.queues(), &census);
            for meter in app.standing.app().graph.meters() {
                let series = app.standing.meters.lock().of(meter);
                metrics::record_meter(&seen.status.name, meter, series);
            }
            metrics::record_connections(&app.standing);
            metrics::record_alerts(&seen.status.name, app.webhook.outcomes());
        }
    }
}
