//! Runs apps on one state directory, and answers requests about them.

mod aggregates;
mod books;
mod control;
mod effects;
mod lookups;
mod options;
mod posts;
mod reporting;
mod shard;
mod watching;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use millrace_checkpoint::Access;
use millrace_connectors::api::{AppContext, Resources, ServerResources};
use millrace_connectors::fault::Fault;
use millrace_lookup::LookupStorage;
use parking_lot::Mutex;

use crate::audit::FailureIndex;
use crate::engine::{AppControl, AppResources, Mode, Pipeline, RunningApp, backlog_monitor, shipping};
use crate::errors::{RequestError, RunError, StartError};
use crate::lookup_manager::{Catalog, LookupActorSet, LookupClient, SharedLookups};
use crate::observe::alerts::Incidents;
use crate::observe::{AppStats, AppStatus};
use crate::plan::AppPlan;
use crate::plan::names::LOOKUP_MANAGER;
use crate::supervisor::{Supervisor, SupervisorHandle};
use crate::{history, state, state_paths};

pub use aggregates::{AggregatePage, AggregateQuery};
pub use books::RetriedFiles;
pub use control::{no_such_app, run_blocking};
pub use effects::EditEffects;
pub use options::{Options, Task};
pub use posts::max_body;
pub use posts::{Posted, Posting};
pub use shard::ShardState;
pub use watching::RunProgress;

/// How often the conditions of the alerts are checked. Several of them arise only because time passes.
const WATCH_PERIOD: Duration = Duration::from_millis(500);

struct HostedApp {
    running: Arc<RunningApp>,
    handle: Arc<SupervisorHandle>,
    keeps_running: bool,
    /// Why the last reload was refused.
    reload_error: Mutex<Option<String>>,
    failures: Mutex<FailureIndex>,
    /// Only one pause or reload runs at a time.
    operator: tokio::sync::Mutex<()>,
}

pub struct Server {
    apps: Vec<HostedApp>,
    lookup_manager: Arc<SupervisorHandle>,
    catalog: Arc<Catalog>,
    lookup_client: LookupClient,
    state: PathBuf,
    /// The streams that the server was started with, each with the name of its exporter.
    exporters: BTreeMap<String, String>,
    /// Held while an edit is checked against the other apps.
    editing: Mutex<()>,
    is_shut_down: AtomicBool,
}

/// The sinks start first, because a source may import from a sink of another app.
fn start_connectors(apps: &[AppContext]) -> Result<(), Fault> {
    for context in apps {
        context.app.sinks().into_iter().try_for_each(|sink| sink.config.on_server_start(*context, sink))?;
    }
    apps.iter().try_for_each(|context| {
        context.app.sources().iter().try_for_each(|source| source.config.on_server_start(*context))
    })
}

impl Server {
    /// Opens the state. The apps run while the future is polled in an actix system. It returns the errors of the apps
    /// that had to give up.
    pub fn open(
        apps: Vec<AppPlan>,
        state: &Path,
        options: &Options,
    ) -> Result<(Arc<Self>, impl Future<Output = Vec<RunError>> + use<>), StartError> {
        options.check(&apps)?;
        Self::open_locked(apps, Arc::new(state::Lock::take(state)?), options)
    }

    /// Like [`Self::open`], for a process that keeps the state's lock from one server to the next.
    pub fn open_locked(
        apps: Vec<AppPlan>,
        lock: Arc<state::Lock>,
        options: &Options,
    ) -> Result<(Arc<Self>, impl Future<Output = Vec<RunError>> + use<>), StartError> {
        let state = lock.path();
        let keeps_running = !options.once;
        history::check_not_lost(&apps, state)?;
        state::check_lookups(state)?;
        state::ensure_private(&state_paths::lookup_database(state))?;
        let mut stores = Vec::new();
        for app in &apps {
            let mut store = state::claim(app, state, &options.resets(app))?;
            history::adopt(app, &mut store, state)?;
            stores.push(store);
        }
        apps.iter().take(1).filter(|_| keeps_running).for_each(|app| history::warn_if_on_same_disk(app, state));
        let exported =
            apps.iter().flat_map(|app| app.exports().map(|(_, stream)| (stream.to_owned(), app.name.clone())));
        let exporters = BTreeMap::from_iter(exported);
        if matches!(options.task, Task::Input) {
            apps.iter()
                .find_map(|app| app.missing_stream(&exporters))
                .map_or(Ok(()), |why| Err(StartError::Unfit(why)))?;
        }
        let shared = ServerResources::default();
        let connectors = Vec::from_iter(apps.iter().map(|_| Resources::new(state, None, shared.clone())));
        let contexts = apps.iter().zip(&stores).zip(&connectors).map(|((app, store), resources)| AppContext {
            app,
            store,
            resources,
        });
        start_connectors(&Vec::from_iter(contexts))?;
        let storage = LookupStorage::open(&state_paths::lookup_database(state), Access::CreateIfMissing)?;
        if apps.iter().all(|app| app.history.is_none()) {
            millrace_history::interrupt(&*storage.database()?)?;
        }
        let (mut server, mut lookups) = Self::of_lookups(&apps, lock.clone(), storage, None, keeps_running)?;
        server.exporters = exporters;
        let mut supervisors = Vec::new();
        for ((app, store), connectors) in apps.into_iter().zip(stores).zip(connectors) {
            let app = Arc::new(app);
            let shipper = history::shipper(&app, state, &server.catalog);
            // A retry publishes before the app's first generation.
            if let Some(shipper) = shipper.clone() {
                store.database().set_shipper(shipper);
            }
            let mode = options.mode(&app, &store, &connectors)?;
            let incidents = Incidents::open(&app, state, None)?;
            lookups.report_to(incidents.clone());
            server.report_loads_to(&app, &incidents);
            let running = RunningApp {
                control: Arc::new(AppControl::new(app.clone(), state::is_paused(&app, lock.state()?)?)),
                stats: Arc::new(AppStats::new(app, &store, options.sampling.clone())?),
                resources: Arc::new(
                    AppResources::new(lock.clone(), store, None, server.catalog.clone(), incidents, connectors)
                        .with_shipper(shipper),
                ),
            };
            supervisors.push(server.host(running, mode)?);
        }
        server.check_readiness(keeps_running)?;
        let server = Arc::new(server);
        let own = server.clone();
        let running = async move {
            own.apps.iter().for_each(|app| app.running.resources.incidents.begin());
            let apps = own.clone().run(supervisors).inspect(|_| own.lookup_manager.shut_down());
            let (apps, lookups) = join(apps, lookups.run()).await;
            join_all(own.apps.iter().map(|app| app.running.resources.incidents.end())).await;
            apps.into_iter().chain(lookups.err().map(RunError::from)).collect()
        };
        Ok((server, running))
    }

    /// A server that has the segments of these apps, but runs none of the apps yet.
    pub fn of_lookups(
        apps: &[AppPlan],
        lock: Arc<state::Lock>,
        storage: LookupStorage,
        shared: Option<Arc<dyn SharedLookups>>,
        keeps_running: bool,
    ) -> Result<(Self, Supervisor<LookupActorSet>), Fault> {
        let catalog = Arc::new(Catalog::new(apps, storage, shared));
        let state = lock.path().to_owned();
        let policy = apps.first().ok_or_else(|| Fault::Fatal("there is no app to run".into()))?.policy(LOOKUP_MANAGER);
        let (lookups, lookup_client) = LookupActorSet::open(lock, catalog.clone(), policy, keeps_running)?;
        let lookups = Supervisor::new(lookups, keeps_running);

        Ok((Self::without_apps(lookups.handle(), catalog, lookup_client, state), lookups))
    }

    fn without_apps(
        lookup_manager: Arc<SupervisorHandle>,
        catalog: Arc<Catalog>,
        lookup_client: LookupClient,
        state: PathBuf,
    ) -> Self {
        Self {
            apps: Vec::new(),
            lookup_manager,
            catalog,
            lookup_client,
            state,
            exporters: BTreeMap::new(),
            editing: Mutex::default(),
            is_shut_down: false.into(),
        }
    }

    fn host(&mut self, running: RunningApp, mode: Mode) -> Result<Supervisor<Pipeline>, Fault> {
        let running = Arc::new(running);
        let keeps_running = matches!(mode, Mode::Serve);
        if keeps_running {
            backlog_monitor::start(&running)?;
        }
        shipping::start(&running)?;
        let mut supervisor = Supervisor::new(Pipeline::new(running.clone(), mode), keeps_running);
        supervisor.report_to(running.resources.incidents.clone());

        self.apps.push(HostedApp {
            running,
            handle: supervisor.handle(),
            keeps_running,
            reload_error: Mutex::default(),
            failures: Mutex::default(),
            operator: tokio::sync::Mutex::default(),
        });
        Ok(supervisor)
    }

    /// An app that cannot take input yet is an error in a run with `--once`, and otherwise a warning.
    fn check_readiness(&self, keeps_running: bool) -> Result<(), StartError> {
        for AppStatus { name, cause, .. } in self.apps() {
            match cause {
                Some(cause) if keeps_running => tracing::warn!("{name} takes no input yet: {cause}"),
                Some(cause) => return Err(StartError::Failed(format!("{name} cannot run: {cause}"))),
                None => {}
            }
        }
        Ok(())
    }

    async fn run(self: Arc<Self>, apps: Vec<Supervisor<Pipeline>>) -> Vec<RunError> {
        let mut watchers = Vec::new();
        for app in &self.apps {
            watchers.push(app.running.resources.incidents.watcher(&self.observe(app)));
            // The next run needs these counts to report what this run commits just before a kill.
            app.running.resources.incidents.flush().await;
        }
        let run = async |(supervisor, HostedApp { running, keeps_running, .. }): (Supervisor<Pipeline>, &HostedApp)| {
            let end = supervisor.run().await;
            let app = running.control.app();
            app.sinks.iter().for_each(|sink| sink.config.end(&running.resources.connectors));
            for (sink, lag) in running.resources.lagging_sinks().iter().filter(|(_, lag)| lag.units > 0) {
                tracing::warn!("{}: {}. They are published after the next start", app.name, lag.describe(sink));
            }
            let persisted = running.resources.persist_received_records(&app).map_err(RunError::RecordsLost);
            shipping::finish(&running.resources, !keeps_running).await;
            persisted.and(end.map_err(RunError::from))
        };
        let mut supervised = std::pin::pin!(join_all(apps.into_iter().zip(&self.apps).map(run)));
        let ends = loop {
            let ended = tokio::time::timeout(WATCH_PERIOD, &mut supervised).await;
            for (app, watcher) in self.apps.iter().zip(&mut watchers) {
                app.running.resources.incidents.look(watcher, &app.running.control.app(), &self.observe(app));
            }
            if let Ok(ends) = ended {
                break ends;
            }
        };
        ends.into_iter().filter_map(Result::err).collect()
    }

    /// Each app finishes its unit in flight. Open windows stay in the state.
    pub fn shut_down(&self) {
        self.is_shut_down.store(true, Ordering::SeqCst);
        for app in &self.apps {
            app.running.control.shut_down();
            app.running.resources.committers.end();
            app.handle.shut_down();
        }
    }

    /// Closes the databases after the server has run. Otherwise the last thread to drop the server would close them,
    /// perhaps while the process exits, and RocksDB aborts if it is used then.
    pub fn close(&self) {
        self.catalog.close();
        self.close_apps();
    }

    pub fn close_apps(&self) {
        self.apps.iter().for_each(|app| app.running.resources.close_store());
        self.apps.iter().for_each(|app| app.running.resources.committers.close());
    }

    pub fn state(&self) -> &Path {
        &self.state
    }

    pub fn is_shut_down(&self) -> bool {
        self.is_shut_down.load(Ordering::SeqCst)
    }

    fn find(&self, app: &str) -> Result<&HostedApp, RequestError> {
        let found = self.apps.iter().find(|hosted| hosted.running.control.app().name == app);
        found.ok_or_else(no_such_app)
    }

    /// The server of a shard has none, because it uses its node's lookup manager.
    fn own_lookup_manager(&self) -> Option<&Arc<SupervisorHandle>> {
        self.shard().is_none().then_some(&self.lookup_manager)
    }

    fn supervisors(&self) -> impl Iterator<Item = &Arc<SupervisorHandle>> {
        self.own_lookup_manager().into_iter().chain(self.apps.iter().map(|app| &app.handle))
    }
}
