//! One server of a cluster: the shards that it runs, and what operators can ask of it.

mod alerts;
mod commands;
mod metrics;
mod reconciler;
mod shards;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use futures_util::future::{join, join_all};
use millrace_connectors::disk::ensure_path;
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::{Doing, Fault};
use millrace_lookup::LookupStorage;
use millrace_runtime::lookup_manager::LookupActorSet;
use millrace_runtime::observe::alerts::{AlertOrigin, Incidents};
use millrace_runtime::plan::AppPlan;
use millrace_runtime::server::{Options, Server, max_body, no_such_app};
use millrace_runtime::state::{Lock, ensure_private};
use millrace_runtime::state_paths;
use millrace_runtime::supervisor::Supervisor;
use millrace_runtime::{RequestError, StartError};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::client::ClusterClient;
use crate::keys::ShardId;
use crate::lookups::ClusterLookups;
use crate::settings::Cluster;
use crate::takeover;
use crate::view::View;
use reconciler::ShardReconciler;
use shards::{ClaimedShard, StartFailure};

pub use status::{ClusterStatus, NodeState, NodeStatus, ShardPhase, ShardStatus};

/// A node's name, and the tags that placement rules can ask for.
pub struct Member {
    pub name: String,
    pub tags: BTreeSet<String>,
}

/// An app as this node has loaded it. Each shard runs on a copy of the plan.
struct LoadedApp {
    plan: Mutex<Arc<AppPlan>>,
    resets: Vec<String>,
    incidents: Incidents,
    reloading: tokio::sync::Mutex<()>,
}

/// Why a node takes no part in the cluster.
struct Outage {
    cause: String,
    since: Instant,
}

pub struct Node {
    member: Member,
    client: Arc<ClusterClient>,
    apps: BTreeMap<String, LoadedApp>,
    /// Serves the lookups, and runs no app.
    lookup_server: Arc<Server>,
    lookups: Arc<ClusterLookups>,
    view: watch::Sender<Arc<View>>,
    claimed: Mutex<BTreeMap<ShardId, ClaimedShard>>,
    start_failures: Mutex<BTreeMap<ShardId, StartFailure>>,
    /// Set while this node takes no part in the cluster.
    outage: Mutex<Option<Outage>>,
    is_leaving: AtomicBool,
    /// Starts the reconciler's next round at once.
    wake: Notify,
    /// Callers of [`Self::catch_up`]. Their senders are dropped at the end of the next round.
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    lookup_manager: Mutex<Option<Supervisor<LookupActorSet>>>,
    cache: PathBuf,
    _lock: Lock,
}

impl Node {
    /// Connects to etcd and the store, and checks that the apps fit the cluster. `state` holds only a cache, and the
    /// alerts.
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
        let client = Arc::new(ClusterClient::open(cluster, &cache)?);
        client.objects.restrict_access()?;
        apps.iter().try_for_each(|app| takeover::has_output(&client, app).map(drop))?;
        apps.iter().try_for_each(|app| client.agree_on_layout(app))?;

        let view = watch::Sender::default();
        let lookups = Arc::new(ClusterLookups::new(&client, &member.name, view.subscribe()));
        let storage =
            LookupStorage::open(&state_paths::lookup_database(&cache), millrace_checkpoint::Access::CreateIfMissing)?;
        let (lookup_server, mut lookup_manager) =
            Server::of_lookups(&apps, Arc::new(Lock::take(&cache)?), storage.shared(), Some(lookups.clone()), true)?;
        let loaded = |app: AppPlan| {
            let incidents = Incidents::open(&app, state, Some(AlertOrigin::Node(member.name.clone())))?;
            lookup_manager.report_to(incidents.clone());
            lookup_server.report_loads_to(&app, &incidents);
            let name = app.name.clone();
            let resets = options.resets(&app);
            Ok((name, LoadedApp { plan: Mutex::new(Arc::new(app)), resets, incidents, reloading: Default::default() }))
        };
        let apps = apps.into_iter().map(loaded).collect::<Result<_, Fault>>()?;

        Ok(Arc::new(Self {
            member,
            client,
            apps,
            lookup_server: Arc::new(lookup_server),
            lookups,
            view,
            claimed: Mutex::default(),
            start_failures: Mutex::default(),
            outage: Mutex::new(Some(Outage {
                cause: "it has not joined the cluster yet".into(),
                since: Instant::now(),
            })),
            is_leaving: false.into(),
            wake: Notify::new(),
            waiting: Mutex::default(),
            lookup_manager: Mutex::new(Some(lookup_manager)),
            cache,
            _lock: lock,
        }))
    }

    /// Runs the node until it is shut down. It needs an actix system. `url` is where the other nodes reach its admin
    /// API.
    pub async fn run(self: Arc<Self>, url: String) {
        let Some(lookup_manager) = self.lookup_manager.lock().take() else { return };
        self.apps.values().for_each(|app| app.incidents.begin());
        let shards = async {
            ShardReconciler::new(self.clone(), url).run().await;
            self.lookup_server.shut_down_lookups();
        };
        drop(join(shards, lookup_manager.run()).await);
        join_all(self.apps.values().map(|app| app.incidents.end())).await;
    }

    /// Each shard finishes its current unit, and is then released for another node.
    pub fn shut_down(&self) {
        self.is_leaving.store(true, Ordering::SeqCst);
        self.claimed.lock().values_mut().for_each(|claimed| _ = claimed.stop());
        self.wake.notify_one();
    }

    /// The server that has the lookups. It runs no app.
    pub fn server(&self) -> &Arc<Server> {
        &self.lookup_server
    }

    /// The server of a shard that runs here, by `APP/SHARD`.
    pub fn shard(&self, shard_id: &str) -> Option<Arc<Server>> {
        self.shards().into_iter().find(|(its, _)| its.to_string() == shard_id).map(|(_, server)| server)
    }

    fn shards(&self) -> Vec<(ShardId, Arc<Server>)> {
        let claimed = self.claimed.lock();
        let running = claimed.iter().filter(|(_, claimed)| !claimed.has_ended);
        running.filter_map(|(shard_id, claimed)| Some((shard_id.clone(), claimed.running.clone()?.0))).collect()
    }

    fn shards_of(&self, app: &str) -> impl Iterator<Item = Arc<Server>> {
        self.shards().into_iter().filter(move |(shard_id, _)| shard_id.app == app).map(|(_, server)| server)
    }

    fn plans(&self) -> impl Iterator<Item = Arc<AppPlan>> {
        self.apps.values().map(|app| app.plan.lock().clone())
    }

    pub fn app_names(&self) -> impl Iterator<Item = &str> {
        self.apps.keys().map(String::as_str)
    }

    fn find(&self, app: &str) -> Result<&LoadedApp, RequestError> {
        self.apps.get(app).ok_or_else(no_such_app)
    }

    /// Waits for a full round of the reconciler, so that the node has acted on all earlier changes in etcd. The round
    /// may have failed.
    pub async fn catch_up(&self) {
        let (answer, answered) = oneshot::channel();
        self.waiting.lock().push(answer);
        self.wake.notify_one();
        let _ = answered.await;
    }

    /// An empty file to buffer a request's body for another node, and the largest size that the body may have.
    pub fn begin_relay(&self, app: &str, source: &str) -> Result<(File, u64), RequestError> {
        let most = max_body(&self.find(app)?.plan.lock(), source)?;
        Ok((tempfile::tempfile_in(&self.cache).doing("create a file in", &self.cache)?, most))
    }

    /// Waits until this node sees that the other node's lease has expired.
    pub async fn wait_for_loss_of(&self, node: &str) {
        let _ = self.view.subscribe().wait_for(|view| !view.nodes.contains_key(node)).await;
    }
}
