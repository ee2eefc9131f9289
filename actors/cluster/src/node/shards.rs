//! The life of a shard on this node, from its claim to its end.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use millrace_connectors::back_off::BackOff;
use millrace_runtime::StartError;
use millrace_runtime::server::{Server, run_blocking};

use super::{LoadedApp, Node};
use crate::keys::ShardId;
use crate::lease::{self, Lease};
use crate::replica::Replica;
use crate::takeover;

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// So many failed starts are not logged: in a new cluster, every shard fails to start until the first shard has run.
const QUIET_FAILURES: usize = 3;
/// The longest time for which a node declines a shard, in lease periods.
const MAX_LEASES_DECLINED: u32 = 60;

/// A shard that this node has claimed in etcd, and not yet released.
pub(super) struct ClaimedShard {
    pub(super) epoch: i64,
    pub(super) running: Option<(Arc<Server>, Arc<Replica>)>,
    is_stopping: bool,
    pub(super) has_ended: bool,
}

impl ClaimedShard {
    /// Tells the shard to finish its current unit and stop. Returns false if it had been told before.
    pub(super) fn stop(&mut self) -> bool {
        self.running.iter().for_each(|(server, _)| server.shut_down());
        !std::mem::replace(&mut self.is_stopping, true)
    }
}

/// Why a shard did not start on this node, and when to try again.
pub(super) struct StartFailure {
    pub(super) cause: String,
    failures: usize,
    since: Instant,
    pub(super) retry_at: Instant,
    /// After failing for a whole lease period, this node leaves the shard to other nodes for as long as it has failed.
    pub(super) declined_until: Instant,
}

impl Node {
    /// Starts a shard that this node has claimed.
    pub(super) fn start(self: &Arc<Self>, shard_id: ShardId, epoch: i64) {
        let is_stopping = self.is_leaving.load(Ordering::SeqCst);
        self.claimed
            .lock()
            .insert(shard_id.clone(), ClaimedShard { epoch, running: None, is_stopping, has_ended: false });
        let node = self.clone();
        let lease = Lease { shard: shard_id.shard, epoch };
        actix::spawn(async move {
            let state = lease::shard_state(&node.cache, &shard_id.app, lease);
            if let Err(error) = node.run_shard(&shard_id, lease, state.clone()).await {
                node.record_start_failure(&shard_id, error.to_string());
            }
            let _ = run_blocking(move || fs::remove_dir_all(state)).await;
            node.claimed.lock().entry(shard_id).and_modify(|claimed| claimed.has_ended = true);
            node.wake.notify_one();
        });
    }

    async fn run_shard(&self, shard_id: &ShardId, lease: Lease, state: PathBuf) -> Result<(), StartError> {
        let LoadedApp { plan, resets, reloading, incidents } = &self.apps[&shard_id.app];
        let started = Instant::now();
        let client = self.client.clone();
        let used = plan.lock().clone();
        let resets = resets.clone();
        let app = used.clone();
        let (taken, replica) = run_blocking(move || takeover::take(&client, &app, lease, &state, &resets)).await??;
        let reload_guard = reloading.lock().await;
        if !Arc::ptr_eq(&used, &plan.lock()) {
            // The app was reloaded during the takeover. The shard is released, and then starts again with the new plan.
            drop(reload_guard);
            return Ok(run_blocking(move || replica.close()).await?);
        }

        let is_paused = self.view.borrow().paused.contains(&shard_id.app);
        let (server, running) = self.lookup_server.with_shard(taken, is_paused, incidents.of_shard(shard_id.shard))?;
        self.start_failures.lock().remove(shard_id);
        self.claimed.lock().entry(shard_id.clone()).and_modify(|claimed| {
            claimed.running = Some((server.clone(), replica.clone()));
            if claimed.is_stopping {
                server.shut_down();
            }
        });
        drop(reload_guard);
        tracing::info!(
            "this node runs the shard {shard_id}, whose state took {:.2} s to fetch",
            started.elapsed().as_secs_f64()
        );
        self.wake.notify_one();
        running.await.iter().for_each(|error| tracing::error!("the shard {shard_id}: {error}"));
        Ok(run_blocking(move || {
            server.close_apps();
            replica.close();
        })
        .await?)
    }

    fn record_start_failure(&self, shard_id: &ShardId, cause: String) {
        let mut start_failures = self.start_failures.lock();
        let now = Instant::now();
        let lease = self.client.cluster.lease_period;
        let (failures, since) =
            start_failures.get(shard_id).map_or((1, now), |earlier| (earlier.failures + 1, earlier.since));
        if failures > QUIET_FAILURES && failures.is_power_of_two() {
            tracing::error!("the shard {shard_id} cannot start here: {cause}");
        }
        let retry_at = now + BackOff::new(FIRST_RETRY, lease).after(failures);
        let declined_until =
            if now - since > lease { now + (now - since).min(lease * MAX_LEASES_DECLINED) } else { now };
        start_failures.insert(shard_id.clone(), StartFailure { cause, failures, since, retry_at, declined_until });
    }
}
