//! What an operator can tell a node to do: pause, resume and reload an app, and forget another node.

use std::sync::Arc;

use futures_util::future::join_all;
use millrace_connectors::fault::Fault;
use millrace_runtime::server::{Server, run_blocking};
use millrace_runtime::{RequestError, StartError};

use super::{LoadedApp, Node};
use crate::client::MAX_CHANGES;
use crate::etcd::{Compare, Op};
use crate::keys::Key;
use crate::takeover;

impl Node {
    async fn change(&self, compares: Vec<Compare>, ops: Vec<Op>) -> Result<bool, RequestError> {
        let client = self.client.clone();
        let is_applied = run_blocking(move || client.etcd.change(&compares, &ops)).await?.map_err(Fault::from)?;
        self.catch_up().await;
        Ok(is_applied)
    }

    /// Pauses or resumes the app on all nodes. etcd keeps this across restarts.
    pub async fn set_paused(&self, app: &str, is_paused: bool) -> Result<(), RequestError> {
        let key = self.find(app).map(|_| self.client.key(Key::Paused(app)))?;
        self.change(Vec::new(), vec![if is_paused { Op::Put(key, String::new()) } else { Op::Delete(key) }]).await?;
        tracing::info!("an operator has {} the app `{app}`", if is_paused { "paused" } else { "resumed" });
        Ok(())
    }

    /// Waits until this node has seen a pause or a resume. After a pause, it also waits until the current units have
    /// committed.
    pub async fn heed_pause(&self, app: &str) {
        self.catch_up().await;
        join_all(self.shards_of(app).map(async |server| server.finish_units_if_paused().await)).await;
    }

    /// Applies this node's copy of the app file to the shards that run here, and to those that start here later.
    pub async fn reload(&self, app: &str) -> Result<(), RequestError> {
        let LoadedApp { plan, reloading, .. } = self.find(app)?;
        let _reload_guard = reloading.lock().await;
        let running = plan.lock().clone();
        let client = self.client.clone();
        let lookup_server = self.lookup_server.clone();
        let others = Vec::from_iter(self.plans());
        let layout = running.layout();
        let read = move || {
            let edited = running.load_again().map_err(|error| StartError::Unfit(error.brief()))?;
            lookup_server.check_edit_among(&running, &edited, others)?;
            edited.in_a_cluster()?;
            client.layout_change(&edited)?;
            Ok(takeover::create_exchange_directories(&edited).map(|()| edited)?)
        };
        let edited = match run_blocking(read).await? {
            Ok(edited) => Arc::new(edited),
            Err(error) => {
                tracing::error!("the app `{app}` is not reloaded: {error}");
                self.shards_of(app).for_each(|server| server.note_reload_error(&error));
                return Err(error.into());
            }
        };
        // The error of a shard that is stopping does not count, because its next holder starts it from the new plan.
        let reload = async |server: Arc<Server>| {
            Some(server.reload(app).await).filter(|done| done.is_ok() || !server.is_shut_down())
        };
        let reloaded = Vec::from_iter(join_all(self.shards_of(app).map(reload)).await.into_iter().flatten());
        // A shard that has run with a new layout may have sent records to other shards, so that layout must stay.
        if reloaded.iter().all(Result::is_ok) || reloaded.iter().any(Result::is_ok) && edited.layout() != layout {
            *plan.lock() = edited.clone();
            let client = self.client.clone();
            run_blocking(move || client.agree_on_layout(&edited)).await??;
        }
        reloaded.into_iter().collect()
    }

    /// Forgets a node that will not come back: its alert ends, and the shards that are pinned to it move.
    pub async fn forget(&self, node: &str) -> Result<(), RequestError> {
        self.catch_up().await;
        let view = self.view.borrow().clone();
        let key = |key| self.client.key(key);
        let pins = view.pins.iter().filter(|(_, pin)| *pin == node).map(|(shard_id, _)| Key::Pin(shard_id));
        let keys = Vec::from_iter(pins.chain(view.members.contains(node).then_some(Key::Member(node))).map(key));
        if keys.is_empty() {
            return Err(RequestError::NotFound("the cluster has no such node, and no shard waits for one".into()));
        }
        for keys in keys.chunks(MAX_CHANGES) {
            if !self
                .change(vec![Compare::Created(key(Key::Node(node)), 0)], keys.iter().cloned().map(Op::Delete).collect())
                .await?
            {
                return Err(RequestError::Conflict(format!("the node `{node}` is up; stop it first")));
            }
        }
        Ok(())
    }
}
