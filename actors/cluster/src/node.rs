//! One server of a cluster: the shards that it runs, and what operators can ask of it.

use millrace_runtime::{RequestError, StartError};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use millrace_connectors::disk::ensure_path;
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::{Doing, Fault};
use millrace_lookup::LookupStorage;
use millrace_runtime::lookup_manager::LookupActorSet;
use millrace_runtime::observe::alerts::{AlertOrigin, Incidents};
use millrace_runtime::plan::AppPlan;
use millrace_runtime::server::{Options, Server, max_body, no_such_app, run_blocking};
use millrace_runtime::state::{Lock, ensure_private};
use millrace_runtime::state_paths;
use millrace_runtime::supervisor::Supervisor;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::etcd::{If, Then};
use crate::lease::Lease;
use crate::lookups::ClusterLookups;
use crate::registry::{Key, Registry, Seat, View};
use crate::replica::Replica;
use crate::settings::Cluster;
use crate::steward::Steward;
use crate::{lease_paths, takeover};

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// The first tries of a new cluster's shards fail, until the first of them has run.
const QUIET_FAILURES: u32 = 3;
/// The longest that a node leaves a shard to others, before it tries again.
const MAX_LEASES_DECLINED: u32 = 60;

/// Who a node is.
pub struct Member {
    pub name: String,
    pub tags: BTreeSet<String>,
}

/// An app as this node has it. Each shard gets a copy.
pub(super) struct Deployed {
    pub(super) template: Mutex<Arc<AppPlan>>,
    resets: Vec<String>,
    pub(super) incidents: Incidents,
    reloading: tokio::sync::Mutex<()>,
}

/// A shard that this node has claimed, until it has released it.
pub(super) struct Held {
    pub(super) epoch: i64,
    pub(super) running: Option<(Arc<Server>, Arc<Replica>)>,
    is_dismissed: bool,
    pub(super) has_ended: bool,
}

impl Held {
    /// It finishes the unit that it has in hand. Returns whether that is news to it.
    pub(super) fn dismiss(&mut self) -> bool {
        self.running.iter().for_each(|(server, _)| server.shut_down());
        !std::mem::replace(&mut self.is_dismissed, true)
    }
}

/// Why a shard did not start.
pub(super) struct Setback {
    pub(super) cause: String,
    failures: u32,
    since: Instant,
    pub(super) retry_at: Instant,
    /// Once it has failed for a lease, this node leaves the shard to others for as long as it has failed.
    pub(super) declined_until: Instant,
}

pub struct Node {
    pub(super) member: Member,
    pub(super) registry: Arc<Registry>,
    pub(super) apps: BTreeMap<String, Deployed>,
    /// It has the lookups, and no app.
    pub(super) base: Arc<Server>,
    pub(super) lookups: Arc<ClusterLookups>,
    pub(super) view: watch::Sender<Arc<View>>,
    pub(super) held: Mutex<BTreeMap<Seat, Held>>,
    pub(super) setbacks: Mutex<BTreeMap<Seat, Setback>>,
    /// Why it takes no part, and since when.
    pub(super) trouble: Mutex<Option<(String, Instant)>>,
    pub(super) is_leaving: AtomicBool,
    /// Hastens the steward's next round, which those who wait hear the end of.
    pub(super) wake: Notify,
    pub(super) waiting: Mutex<Vec<oneshot::Sender<()>>>,
    lookup_manager: Mutex<Option<Supervisor<LookupActorSet>>>,
    cache: PathBuf,
    _lock: Lock,
}

impl Node {
    /// Reaches etcd and the store, and checks that the apps fit the cluster. Of `state` it uses only a cache, and room for alerts.
    pub fn open(
        apps: Vec<AppPlan>,
        state: &Path,
        options: &Options,
        cluster: &Cluster,
        member: Member,
    ) -> Result<Arc<Self>, StartError> {
        options.check(&apps)?;
        apps.iter().try_for_each(|app| app.in_a_cluster().map(drop))?;
        let lock = Lock::take(state)?;
        let cache = state_paths::cache(state);
        if_present(fs::remove_dir_all(&cache)).doing("delete", &cache)?;
        ensure_private(&cache)?;
        ensure_path(&state_paths::lookup_database(&cache))?;
        let registry = Arc::new(Registry::open(cluster, &cache)?);
        registry.objects.keep_from_others()?;
        apps.iter().try_for_each(|app| takeover::has_output(&registry, app).map(drop))?;
        apps.iter().try_for_each(|app| registry.agree_on_layout(app))?;

        let view = watch::Sender::default();
        let lookups = Arc::new(ClusterLookups::new(&registry, &member.name, view.subscribe()));
        let storage =
            LookupStorage::open(&state_paths::lookup_database(&cache), millrace_checkpoint::Access::CreateIfMissing)?;
        let (base, mut lookup_manager) =
            Server::of_lookups(&apps, Arc::new(Lock::take(&cache)?), storage.shared(), Some(lookups.clone()), true)?;
        let deployed = |app: AppPlan| {
            let incidents = Incidents::open(&app, state, Some(AlertOrigin::Node(member.name.clone())))?;
            lookup_manager.report_to(incidents.clone());
            base.report_loads_to(&app, &incidents);
            let name = app.name.clone();
            let resets = options.resets(&app);
            Ok((
                name,
                Deployed { template: Mutex::new(Arc::new(app)), resets, incidents, reloading: Default::default() },
            ))
        };
        let apps = apps.into_iter().map(deployed).collect::<Result<_, Fault>>()?;
        let (held, setbacks, is_leaving, wake, waiting) = Default::default();
        Ok(Arc::new(Self {
            member,
            registry,
            apps,
            base: Arc::new(base),
            lookups,
            view,
            held,
            setbacks,
            trouble: Mutex::new(Some(("it has not joined yet".into(), Instant::now()))),
            is_leaving,
            wake,
            waiting,
            lookup_manager: Mutex::new(Some(lookup_manager)),
            cache,
            _lock: lock,
        }))
    }

    /// Takes part until it is shut down, in an actix system. `url` is where the other nodes reach its admin API.
    pub async fn run(self: Arc<Self>, url: String) {
        let Some(lookup_manager) = self.lookup_manager.lock().take() else { return };
        self.apps.values().for_each(|app| app.incidents.begin());
        let shards = async {
            Steward::new(self.clone(), url).run().await;
            self.base.shut_down_lookups();
        };
        drop(join(shards, lookup_manager.run()).await);
        join_all(self.apps.values().map(|app| app.incidents.end())).await;
    }

    /// Each shard finishes the unit that it has in hand, and is then free for another node.
    pub fn shut_down(&self) {
        self.is_leaving.store(true, Ordering::SeqCst);
        self.held.lock().values_mut().for_each(|held| _ = held.dismiss());
        self.wake.notify_one();
    }

    /// It serves the lookups, and has no app.
    pub fn server(&self) -> &Arc<Server> {
        &self.base
    }

    /// The server of a shard that runs here, by `APP/SHARD`.
    pub fn shard(&self, seat: &str) -> Option<Arc<Server>> {
        self.shards().into_iter().find(|(its, _)| its.to_string() == seat).map(|(_, server)| server)
    }

    pub(super) fn shards(&self) -> Vec<(Seat, Arc<Server>)> {
        let held = self.held.lock();
        let running = held.iter().filter(|(_, held)| !held.has_ended);
        running.filter_map(|(seat, held)| Some((seat.clone(), held.running.clone()?.0))).collect()
    }

    fn shards_of(&self, app: &str) -> impl Iterator<Item = Arc<Server>> {
        self.shards().into_iter().filter(move |(seat, _)| seat.app == app).map(|(_, server)| server)
    }

    pub(super) fn templates(&self) -> impl Iterator<Item = Arc<AppPlan>> {
        self.apps.values().map(|app| app.template.lock().clone())
    }

    fn find(&self, app: &str) -> Result<&Deployed, RequestError> {
        self.apps.get(app).ok_or_else(no_such_app)
    }

    /// Starts a shard that this node has claimed.
    pub(super) fn start(self: &Arc<Self>, seat: Seat, epoch: i64) {
        let is_dismissed = self.is_leaving.load(Ordering::SeqCst);
        self.held.lock().insert(seat.clone(), Held { epoch, running: None, is_dismissed, has_ended: false });
        let node = self.clone();
        let lease = Lease { shard: seat.shard, epoch };
        actix::spawn(async move {
            let state = lease_paths::shard_state(&node.cache, &seat.app, lease);
            if let Err(error) = node.hold(&seat, lease, state.clone()).await {
                node.note_setback(&seat, error.to_string());
            }
            let _ = run_blocking(move || fs::remove_dir_all(state)).await;
            node.held.lock().entry(seat).and_modify(|held| held.has_ended = true);
            node.wake.notify_one();
        });
    }

    async fn hold(&self, seat: &Seat, lease: Lease, state: PathBuf) -> Result<(), StartError> {
        let Deployed { template, resets, reloading, incidents } = &self.apps[&seat.app];
        let started = Instant::now();
        let registry = self.registry.clone();
        let used = template.lock().clone();
        let resets = resets.clone();
        let app = used.clone();
        let (taken, replica) = run_blocking(move || takeover::take(&registry, &app, lease, &state, &resets)).await??;
        let turn = reloading.lock().await;
        if !Arc::ptr_eq(&used, &template.lock()) {
            // A reload has passed it by, so it is released, and starts anew.
            drop(turn);
            return Ok(run_blocking(move || replica.close()).await?);
        }

        let is_paused = self.view.borrow().paused.contains(&seat.app);
        let (server, running) = self.base.with_shard(taken, is_paused, incidents.of_shard(seat.shard))?;
        self.setbacks.lock().remove(seat);
        self.held.lock().entry(seat.clone()).and_modify(|held| {
            held.running = Some((server.clone(), replica.clone()));
            if held.is_dismissed {
                server.shut_down();
            }
        });
        drop(turn);
        tracing::info!(
            "this node runs the shard {seat}, whose state took {:.2} s to fetch",
            started.elapsed().as_secs_f64()
        );
        self.wake.notify_one();
        running.await.iter().for_each(|error| tracing::error!("the shard {seat}: {error}"));
        Ok(run_blocking(move || {
            server.close_apps();
            replica.close();
        })
        .await?)
    }

    fn note_setback(&self, seat: &Seat, cause: String) {
        let mut setbacks = self.setbacks.lock();
        let now = Instant::now();
        let lease = self.registry.cluster.lease;
        let (failures, since) = setbacks.get(seat).map_or((1, now), |earlier| (earlier.failures + 1, earlier.since));
        if failures > QUIET_FAILURES && failures.is_power_of_two() {
            tracing::error!("the shard {seat} cannot start here: {cause}");
        }
        let retry_at = now + FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures - 1)).min(lease);
        let declined_until =
            if now - since > lease { now + (now - since).min(lease * MAX_LEASES_DECLINED) } else { now };
        setbacks.insert(seat.clone(), Setback { cause, failures, since, retry_at, declined_until });
    }

    /// Ends when this node has acted on all that etcd had at the call, or has failed to.
    pub async fn catch_up(&self) {
        let (answer, answered) = oneshot::channel();
        self.waiting.lock().push(answer);
        self.wake.notify_one();
        let _ = answered.await;
    }

    async fn change(&self, ifs: Vec<If>, thens: Vec<Then>) -> Result<bool, RequestError> {
        let registry = self.registry.clone();
        let has_held = run_blocking(move || registry.etcd.change(&ifs, &thens)).await?.map_err(Fault::from)?;
        self.catch_up().await;
        Ok(has_held)
    }

    /// For the whole cluster. It outlasts the nodes.
    pub async fn set_paused(&self, app: &str, is_paused: bool) -> Result<(), RequestError> {
        let key = self.find(app).map(|_| self.registry.key(Key::Paused(app)))?;
        self.change(Vec::new(), vec![if is_paused { Then::Put(key, String::new()) } else { Then::Delete(key) }])
            .await?;
        tracing::info!("an operator has {} the app `{app}`", if is_paused { "paused" } else { "resumed" });
        Ok(())
    }

    /// Ends when this node has heard of a pause or of its end, and the units that it had in hand have committed.
    pub async fn heed_pause(&self, app: &str) {
        self.catch_up().await;
        join_all(self.shards_of(app).map(async |server| server.finish_units_if_paused().await)).await;
    }

    /// Applies the app's file, as this node has it, to the shards that run here and to those that come later.
    pub async fn reload(&self, app: &str) -> Result<(), RequestError> {
        let Deployed { template, reloading, .. } = self.find(app)?;
        let _turn = reloading.lock().await;
        let running = template.lock().clone();
        let registry = self.registry.clone();
        let base = self.base.clone();
        let others = Vec::from_iter(self.templates());
        let layout = running.layout();
        let read = move || {
            let edited = running.load_again().map_err(|error| StartError::Unfit(error.brief()))?;
            base.check_edit_among(&running, &edited, others)?;
            edited.in_a_cluster()?;
            registry.layout_change(&edited)?;
            Ok(takeover::make_room_for_handovers(&edited).map(|()| edited)?)
        };
        let edited = match run_blocking(read).await? {
            Ok(edited) => Arc::new(edited),
            Err(error) => {
                tracing::error!("the app `{app}` is not reloaded: {error}");
                self.shards_of(app).for_each(|server| server.note_reload_error(&error));
                return Err(error.into());
            }
        };
        // One that is leaving has no say, since its next holder starts it from a template.
        let reload = async |server: Arc<Server>| {
            Some(server.reload(app).await).filter(|done| done.is_ok() || !server.is_shut_down())
        };
        let reloaded = Vec::from_iter(join_all(self.shards_of(app).map(reload)).await.into_iter().flatten());
        // A shard that runs under a new layout may have handed records on, so there is no way back from that.
        if reloaded.iter().all(Result::is_ok) || reloaded.iter().any(Result::is_ok) && edited.layout() != layout {
            *template.lock() = edited.clone();
            let registry = self.registry.clone();
            run_blocking(move || registry.agree_on_layout(&edited)).await??;
        }
        reloaded.into_iter().collect()
    }

    pub fn app_names(&self) -> impl Iterator<Item = &str> {
        self.apps.keys().map(String::as_str)
    }

    /// For a node that will not come back: its alert ends, and the shards that wait for it go elsewhere.
    pub async fn forget(&self, node: &str) -> Result<(), RequestError> {
        self.catch_up().await;
        let view = self.view.borrow().clone();
        let key = |key| self.registry.key(key);
        let homes = view.homes.iter().filter(|(_, home)| *home == node).map(|(seat, _)| Key::Home(seat));
        let keys = Vec::from_iter(homes.chain(view.members.contains(node).then_some(Key::Member(node))).map(key));
        if keys.is_empty() {
            return Err(RequestError::NotFound("the cluster has no such node, and no shard waits for one".into()));
        }
        for keys in keys.chunks(super::registry::MAX_CHANGES) {
            if !self
                .change(vec![If::Created(key(Key::Node(node)), 0)], keys.iter().cloned().map(Then::Delete).collect())
                .await?
            {
                return Err(RequestError::Conflict(format!("the node `{node}` is up; stop it first")));
            }
        }
        Ok(())
    }

    /// An empty file for a body that another node is to take, and how large that may be.
    pub fn begin_relay(&self, app: &str, source: &str) -> Result<(File, u64), RequestError> {
        let most = max_body(&self.find(app)?.template.lock(), source)?;
        Ok((tempfile::tempfile_in(&self.cache).doing("create a file in", &self.cache)?, most))
    }

    /// Ends when this node learns that another has lost its lease.
    pub async fn wait_for_loss_of(&self, node: &str) {
        let _ = self.view.subscribe().wait_for(|view| !view.nodes.contains_key(node)).await;
    }
}
