//! Runs apps on one state directory, and answers for them.

mod aggregates;
mod books;
mod control;
mod lookups;
mod options;
mod posts;
mod shard;
mod watching;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use millrace_checkpoint::{Access, StoreError};
use millrace_lookup::LookupStorage;
use parking_lot::Mutex;

use crate::alerts::{Incidents, Observation};
use crate::cluster::SharedLookups;
use crate::exports::Streams;
use crate::fault::Fault;
use crate::files::paths;
use crate::lookup_manager::{self, Catalog, Loader, LookupTeam};
use crate::pipeline::{Pipeline, Standing};
use crate::status::SourceStatus;
use crate::supervisor::{Condition, Handle, Supervisor};
use crate::{ActorStatus, App, AppState, AppStatus, census, metrics, state};

pub use aggregates::{AggregatePage, AggregateQuery};
pub use books::RetriedFiles;
pub use control::RequestError;
pub(crate) use control::{aside, no_such_app};
pub(crate) use options::{Mode, Work};
pub use options::{Options, Task};
pub(crate) use posts::max_body;
pub use posts::{Posted, Posting};
pub use watching::Progress;

const WATCH_PERIOD: Duration = Duration::from_millis(500);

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
        let lock = Arc::new(state::Lock::take(state)?);
        let is_patient = !options.once;
        state::check_lookups(state)?;
        state::ensure_private(&paths::lookup_database(state))?;
        let stores = apps.iter().map(|app| state::claim(app, state, &options.resets(app)));
        let stores = stores.collect::<Result<Vec<_>, _>>()?;
        let streams = Arc::new(Streams::open(&apps, &stores, matches!(options.task, Task::Input))?);
        let storage = LookupStorage::open(&paths::lookup_database(state), Access::CreateIfMissing)?;
        let (mut server, mut lookups) = Self::of_lookups(&apps, lock.clone(), (storage, None), is_patient)?;
        let mut supervisors = Vec::new();
        for (app, store) in apps.into_iter().zip(stores) {
            let mode = options.mode(&app, &store)?;
            let shared = (server.catalog.clone(), streams.clone());
            let incidents = Incidents::open(&app, state, None)?;
            lookups.report_to(&incidents);
            server.report_loads_to(&app, &incidents);
            let standing = Standing::new(app, (store, None), shared, lock.clone(), incidents, options.sampling)?;
            supervisors.push(server.host(standing, mode)?);
        }
        server.check_readiness(is_patient)?;
        let server = Arc::new(server);
        let own = server.clone();
        let running = async move {
            own.apps.iter().for_each(|app| app.standing.incidents.begin());
            let apps = own.clone().run(supervisors).inspect(|_| own.lookup_manager.shut_down());
            let (apps, lookups) = join(apps, lookups.run()).await;
            join_all(own.apps.iter().map(|app| app.standing.incidents.end())).await;
            apps.into_iter().chain(lookups.err()).collect()
        };
        Ok((server, running))
    }

    /// One that serves the segments of these apps, and hosts none of them yet.
    pub(crate) fn of_lookups(
        apps: &[App],
        lock: Arc<state::Lock>,
        (storage, shared): (LookupStorage, Option<Arc<SharedLookups>>),
        is_patient: bool,
    ) -> Result<(Self, Supervisor<LookupTeam>), Fault> {
        let catalog = Arc::new(Catalog::new(apps, storage, shared));
        let state = lock.path().to_owned();
        let policy = apps.first().map(|app| app.policy(lookup_manager::NAME)).unwrap_or_default();
        let (lookups, loader) = LookupTeam::open(lock, catalog.clone(), policy, is_patient)?;
        let lookups = Supervisor::new(lookups, is_patient);
        let (apps, editing, is_shut_down) = Default::default();
        Ok((Self { apps, lookup_manager: lookups.handle(), catalog, loader, state, editing, is_shut_down }, lookups))
    }

    fn host(&mut self, standing: Standing, mode: Mode) -> Result<Supervisor<Pipeline>, Fault> {
        let standing = Arc::new(standing);
        let is_patient = matches!(mode, Mode::Serve);
        if is_patient {
            census::start(&standing)?;
        }
        let mut supervisor = Supervisor::new(Pipeline::new(standing.clone(), mode), is_patient);
        supervisor.report_to(&standing.incidents);
        let (reload_error, operator) = Default::default();
        self.apps.push(Hosted { standing, handle: supervisor.handle(), reload_error, operator });
        Ok(supervisor)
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

    async fn run(self: Arc<Self>, apps: Vec<Supervisor<Pipeline>>) -> Vec<String> {
        let mut watchers = Vec::new();
        for app in &self.apps {
            watchers.push(app.standing.incidents.watcher(&self.observe(app)));
            // The next run must know these counts, to tell what this one commits just before a kill.
            app.standing.incidents.flush().await;
        }
        let run = async |(supervisor, Hosted { standing, .. }): (Supervisor<Pipeline>, &Hosted)| {
            let end = supervisor.run().await;
            standing.streams.end(&standing.app().name);
            let parked = standing.park().map_err(|fault| format!("records from a socket are lost: {fault}"));
            parked.and(end)
        };
        let mut supervised = std::pin::pin!(join_all(apps.into_iter().zip(&self.apps).map(run)));
        let ends = loop {
            let ended = tokio::time::timeout(WATCH_PERIOD, &mut supervised).await;
            for (app, watcher) in self.apps.iter().zip(&mut watchers) {
                app.standing.incidents.look(watcher, &app.standing.app(), &self.observe(app));
            }
            if let Ok(ends) = ended {
                break ends;
            }
        };
        ends.into_iter().filter_map(Result::err).collect()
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
        self.catalog.close();
        self.close_apps();
    }

    pub(crate) fn close_apps(&self) {
        self.apps.iter().for_each(|app| app.standing.close_store());
        self.apps.iter().for_each(|app| app.standing.outlets.close());
    }

    pub fn is_shut_down(&self) -> bool {
        self.is_shut_down.load(Ordering::SeqCst)
    }

    fn find(&self, app: &str) -> Result<&Hosted, RequestError> {
        let found = self.apps.iter().find(|hosted| hosted.standing.app().name == app);
        found.ok_or_else(no_such_app)
    }

    fn status(&self, Hosted { standing, handle, reload_error, .. }: &Hosted) -> AppStatus {
        let app = standing.app();
        let (state, cause) = match (handle.condition(), self.catalog.pin(&app)) {
            (Condition::Stopped(cause), _) => (AppState::Stopped, Some(cause)),
            (Condition::Paused(cause), _) => (AppState::Paused, Some(cause)),
            _ if standing.is_paused() => {
                let name = &app.name;
                let flag = paths::pause_flag(&self.state, &app.name);
                let offline =
                    app.shard().is_none().then(|| format!(", or with no server running delete {}", flag.display()));
                (
                    AppState::Paused,
                    Some(format!("an operator has paused it: `millrace resume {name}`{}", offline.unwrap_or_default())),
                )
            }
            (Condition::Well, Err(cause)) => (AppState::Waiting, Some(cause)),
            (Condition::Well, Ok(_)) => (AppState::Running, None),
        };
        let status = AppStatus::new(&app, state, cause, standing.totals.lock().clone());
        let last_failed_file = standing.last_failure.lock().clone();
        let gathered = standing.gathered.lock().clone();
        let sources = Vec::from_iter(standing.census.lock().sources.iter().map(SourceStatus::new));
        let waiting_handovers = standing.census.lock().handovers;
        let reload_error = reload_error.lock().clone();
        AppStatus { gathered, sources, waiting_handovers, last_failed_file, reload_error, ..status }
    }

    pub fn app(&self, name: &str) -> Result<AppStatus, RequestError> {
        Ok(self.status(self.find(name)?))
    }

    pub fn apps(&self) -> Vec<AppStatus> {
        self.apps.iter().map(|app| self.status(app)).collect()
    }

    fn observe(&self, hosted: &Hosted) -> Observation {
        let app = hosted.standing.app();
        let census = hosted.standing.census.lock().clone();
        let source = |name: &String| (name.clone(), census.sources.get(name).cloned().unwrap_or_default());
        let turned_away = |name: &String| {
            let inlet = hosted.standing.inlets.status(name);
            (name.clone(), inlet.dropped_datagrams + inlet.refused_connections)
        };
        let dropped = |name: &String| (name.clone(), hosted.standing.streams.get(name).status().1);
        let of_lookups = self.observe_lookups(&app, self.status(hosted), self.shard().is_none());
        Observation {
            actors: hosted.handle.actors().into_iter().chain(of_lookups.actors).collect(),
            sources: app.sources.iter().map(|known| source(&known.name)).collect(),
            turned_away: app.sources.iter().map(|source| turned_away(&source.name)).collect(),
            dropped: app.exports().map(|(_, export)| dropped(&export.stream)).collect(),
            ..of_lookups
        }
    }

    pub(crate) fn observe_lookups(&self, app: &App, status: AppStatus, with_segments: bool) -> Observation {
        let is_used = |name: &str| with_segments && app.segments.iter().any(|plan| plan.name() == name);
        let (sources, turned_away, dropped, conditions) = Default::default();
        let actors = self.own_lookup_manager().map(|handle| handle.actors()).unwrap_or_default();
        let segments = self.catalog.statuses().filter(|segment| is_used(&segment.name)).collect();
        Observation { status, actors, sources, segments, turned_away, dropped, conditions }
    }

    /// A shard's server leaves the lookups to its node's.
    fn own_lookup_manager(&self) -> Option<&Arc<Handle>> {
        self.shard().is_none().then_some(&self.lookup_manager)
    }

    fn supervisors(&self) -> impl Iterator<Item = &Arc<Handle>> {
        self.own_lookup_manager().into_iter().chain(self.apps.iter().map(|app| &app.handle))
    }

    pub fn actors(&self) -> Vec<ActorStatus> {
        let lookups = self.own_lookup_manager().into_iter().flat_map(|handle| handle.actors());
        lookups.chain(self.apps.iter().flat_map(Hosted::actors)).collect()
    }

    /// The apps that are not running, and the actors that are stalled.
    pub fn not_ready(&self) -> Vec<String> {
        let apps = self.apps().into_iter().filter(|app| app.state != AppState::Running);
        apps.map(|app| app.name).chain(self.stalled()).collect()
    }

    /// The actors that have held work without progress for too long.
    pub fn stalled(&self) -> Vec<String> {
        let actors = self.supervisors().flat_map(|handle| handle.actors());
        actors.filter(|actor| actor.stalled).map(|actor| actor.name).collect()
    }

    /// Gives the current metrics recorder the server's own series. The histograms go to the global one as they happen.
    pub fn record_metrics(&self) {
        self.actors().iter().for_each(metrics::record_actor);
        if self.shard().is_none() {
            self.catalog.statuses().for_each(|segment| metrics::record_segment(&segment));
            metrics::record_lookup_state(census::bytes_in(self.catalog.directory()));
        }
        for app in &self.apps {
            let seen = self.observe(app);
            let census = app.standing.census.lock().clone();
            metrics::record_app(&seen.status);
            metrics::record_load(&seen, app.standing.queues(), &census);
            metrics::record_connections(&app.standing);
            metrics::record_incidents(&seen.status.name, app.standing.incidents.counts());
            if self.shard().is_none() {
                metrics::record_alerts(&seen.status.name, app.standing.incidents.deliveries());
            }
        }
    }

    /// The same for the series of `meter` steps, which are made of records.
    pub fn record_meters(&self) {
        for Hosted { standing, .. } in &self.apps {
            let app = standing.app();
            for meter in app.graph.meters() {
                let series = standing.meters.lock().of(meter);
                metrics::record_meter(&app.name, meter, series);
            }
        }
    }
}
