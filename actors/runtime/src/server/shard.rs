//! A server that runs one shard, beside those of its node's other shards.

use std::sync::Arc;

use super::{Hosted, Mode, Server};
use crate::alerts::Incidents;
use crate::app::Shard;
use crate::cluster::Taken;
use crate::pipeline::Standing;
use crate::{Sampling, StartError};

impl Server {
    /// One that has this one's lookups. The shard runs while the future is polled.
    pub(crate) fn with_shard(
        &self,
        Taken { app, store, replica, lock, memory }: Taken,
        is_paused: bool,
        incidents: Incidents,
    ) -> Result<(Arc<Self>, impl Future<Output = Vec<String>> + use<>), StartError> {
        let lookup_manager = self.lookup_manager.clone();
        let catalog = self.catalog.clone();
        let loader = self.loader.clone();
        let (apps, editing, is_shut_down) = Default::default();
        let state = lock.path().to_owned();
        let standing = Standing::new(
            app,
            (store, Some(replica)),
            (catalog.clone(), Arc::default()),
            Arc::new(lock),
            incidents,
            Sampling::default(),
        )?;
        standing.note_paused(is_paused);
        let mut server = Self { apps, lookup_manager, catalog, loader, state, editing, is_shut_down };
        let mut supervisor = server.host(standing, Mode::Serve)?;
        supervisor.recall(memory);
        let server = Arc::new(server);
        Ok((server.clone(), server.run(vec![supervisor])))
    }

    pub(super) fn shard(&self) -> Option<Shard> {
        self.apps.first()?.standing.app().shard()
    }

    pub(crate) fn shut_down_lookups(&self) {
        self.lookup_manager.shut_down();
    }

    /// It is etcd that remembers this.
    pub(crate) fn set_shard_paused(&self, is_paused: bool) {
        self.apps.iter().for_each(|app| app.standing.note_paused(is_paused));
    }

    pub(crate) async fn finish_units_if_paused(&self) {
        for Hosted { handle, .. } in self.apps.iter().filter(|app| app.standing.is_paused()) {
            handle.renew().await;
        }
    }

    pub(crate) fn note_reload_error(&self, error: &StartError) {
        let error = millrace_config::conceal(&error.to_string()).into_owned();
        self.apps.iter().for_each(|app| *app.reload_error.lock() = Some(error.clone()));
    }
}
