//! A server that runs one shard, beside those of its node's other shards.

use std::sync::Arc;

use millrace_checkpoint::AppStore;
use millrace_connectors::api::{AppContext, Resources, ServerResources};

use super::{HostedApp, Server, start_connectors};
use crate::engine::{AppControl, AppResources, Mode, RunningApp, ShardLog};
use crate::errors::{RunError, StartError};
use crate::observe::alerts::Incidents;
use crate::observe::{AppStats, Sampling};
use crate::plan::{AppPlan, Shard};
use crate::state::Lock;
use crate::supervisor::RestartHistory;

/// A shard that is ready to run.
pub struct ShardState {
    pub app: AppPlan,
    pub store: AppStore,
    pub log: Arc<dyn ShardLog>,
    pub lock: Lock,
    pub cluster_id: u128,
    /// What the shard's last supervisor has saved.
    pub restart_history: RestartHistory,
}

impl Server {
    /// A server that shares this one's lookups. The shard runs while the future is polled.
    pub fn with_shard(
        &self,
        ShardState { app, store, log, lock, cluster_id, restart_history }: ShardState,
        is_paused: bool,
        incidents: Incidents,
    ) -> Result<(Arc<Self>, impl Future<Output = Vec<RunError>> + use<>), StartError> {
        let catalog = self.catalog.clone();
        let mut server = Self::without_apps(
            self.lookup_manager.clone(),
            catalog.clone(),
            self.lookup_client.clone(),
            lock.path().to_owned(),
        );
        let connectors = Resources::new(lock.path(), Some(cluster_id), ServerResources::default());
        start_connectors(&[AppContext { app: &app, store: &store, resources: &connectors }])?;
        let app = Arc::new(app);
        let running = RunningApp {
            control: Arc::new(AppControl::new(app.clone(), is_paused)),
            stats: Arc::new(AppStats::new(app, &store, Sampling::default())?),
            resources: Arc::new(AppResources::new(Arc::new(lock), store, Some(log), catalog, incidents, connectors)),
        };
        let mut supervisor = server.host(running, Mode::Serve)?;
        supervisor.restore(restart_history);
        let server = Arc::new(server);
        Ok((server.clone(), server.run(vec![supervisor])))
    }

    pub(super) fn shard(&self) -> Option<Shard> {
        self.apps.first()?.running.control.app().shard()
    }

    pub fn shut_down_lookups(&self) {
        self.lookup_manager.shut_down();
    }

    /// Nothing is written here, because etcd stores a cluster's pauses.
    pub fn set_shard_paused(&self, is_paused: bool) {
        self.apps.iter().for_each(|app| app.running.control.set_paused(is_paused));
    }

    pub async fn finish_units_if_paused(&self) {
        for HostedApp { handle, .. } in self.apps.iter().filter(|app| app.running.control.is_paused()) {
            handle.next_generation().await;
        }
    }

    pub fn note_reload_error(&self, error: &StartError) {
        let error = millrace_config::conceal(&error.to_string()).into_owned();
        self.apps.iter().for_each(|app| *app.reload_error.lock() = Some(error.clone()));
    }
}
