//! The shard reconciler. In each round it renews the node's lease in etcd, reads the cluster's view, and claims or
//! releases shards until the node has those that the placement gives it. If it hangs, the lease expires and the shards
//! move to other nodes.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use millrace_connectors::fault::Fault;

use super::alerts::ClusterAlerts;
use super::{Node, Outage};
use crate::etcd::{Compare, EtcdLeaseId, Op, encode};
use crate::keys::{Key, ShardId};
use crate::placement::{ShardRequest, place};
use crate::view::{NodeInfo, View};

const ROUNDS_PER_LEASE: u32 = 10;
const RENEWALS_PER_LEASE: u32 = 4;
const MAX_INTERVAL: Duration = Duration::from_millis(500);
const EXPIRY_PERIOD: Duration = Duration::from_secs(86_400);

pub(super) struct ShardReconciler {
    node: Arc<Node>,
    url: String,
    etcd_lease: Option<EtcdLeaseId>,
    renewed_at: Option<Instant>,
    is_ready: bool,
    expired_at: Option<Instant>,
}

impl ShardReconciler {
    pub(super) fn new(node: Arc<Node>, url: String) -> Self {
        Self { node, url, etcd_lease: None, renewed_at: None, is_ready: false, expired_at: None }
    }

    pub(super) async fn run(mut self) {
        let node = self.node.clone();
        let mut alerts = ClusterAlerts::new(&self.node);
        node.client.etcd.fail_fast();
        let interval = MAX_INTERVAL.min(node.client.cluster.lease_period / ROUNDS_PER_LEASE);
        while !(node.is_leaving.load(Ordering::SeqCst) && node.claimed.lock().values().all(|claimed| claimed.has_ended))
        {
            let waiting = std::mem::take(&mut *node.waiting.lock());
            let round = tokio::task::spawn_blocking(move || (self.reconcile(), self)).await;
            let outcome;
            (outcome, self) = round.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            self.record_outage(outcome.as_ref().err());
            outcome.into_iter().flatten().for_each(|(shard_id, epoch)| node.start(shard_id, epoch));
            drop(waiting);
            alerts.check(&node);
            let _ = tokio::time::timeout(interval, node.wake.notified()).await;
        }
        match tokio::task::spawn_blocking(move || self.leave()).await {
            Ok(Err(fault)) => tracing::warn!(
                "cannot leave the cluster cleanly, so this node's shards move only when its lease expires: {fault}"
            ),
            _ => tracing::info!("this node has left the cluster"),
        }
        node.waiting.lock().clear();
    }

    fn record_outage(&mut self, fault: Option<&Fault>) {
        let mut outage = self.node.outage.lock();
        let name = &self.node.member.name;
        let before = outage.take();
        let cause = fault.map(Fault::to_string);
        match (&before, &cause) {
            (Some(_), None) => {
                tracing::info!("this node is in the cluster `{}`, as `{name}`", self.node.client.cluster.name)
            }
            (_, Some(cause)) if before.as_ref().is_none_or(|known| known.cause != *cause) => {
                tracing::warn!("this node takes no part in the cluster: {cause}")
            }
            _ => {}
        }
        self.renewed_at.take_if(|_| cause.is_some());
        *outage = cause.map(|cause| Outage { cause, since: before.map_or_else(Instant::now, |before| before.since) });
    }

    /// One round. Returns the shards to start, each with the epoch of its lease.
    fn reconcile(&mut self) -> Result<Vec<(ShardId, i64)>, Fault> {
        let etcd_lease = self.renew()?;
        self.release()?;
        let view = self.refresh_view(etcd_lease)?;
        let node = &self.node;
        let client = &self.node.client;
        let requests = Vec::from_iter(node.plans().flat_map(|app| Vec::from_iter(ShardRequest::all_of(&app))));
        let planned = place(&view, &requests);
        let is_mine =
            |shard_id: &ShardId| planned.get(shard_id).is_some_and(|its| its.as_ref() == Ok(&node.member.name));
        node.start_failures.lock().retain(|shard_id, failure| {
            is_mine(shard_id) || failure.declined_until.elapsed() < client.cluster.lease_period
        });
        for (shard_id, claimed) in node.claimed.lock().iter_mut() {
            if !is_mine(shard_id) && claimed.stop() {
                tracing::info!("this node releases the shard {shard_id} for another node");
            }
        }
        for (shard_id, server) in node.shards() {
            server.set_shard_paused(view.paused.contains(&shard_id.app));
        }

        let mut due = Vec::new();
        for ShardRequest { shard_id, is_relocatable, .. } in &requests {
            let text = shard_id.to_string();
            let key = client.key(Key::Holder(shard_id));
            let is_claimed = node.claimed.lock().contains_key(shard_id);
            let is_wanted = is_mine(shard_id)
                && node.start_failures.lock().get(shard_id).is_none_or(|failure| failure.retry_at <= Instant::now());
            let epoch = match view.holders.get(&text) {
                Some(holder) if holder.lease == etcd_lease => holder.since,
                None if is_wanted && !is_claimed => {
                    let claim = Op::PutWithLease(key.clone(), encode(&node.member.name), etcd_lease);
                    // If the answer to a claim is lost, the next view shows the claim.
                    let Ok(epoch) = client.etcd.transact(&[Compare::Created(key, 0)], &[claim], &[])? else { continue };
                    epoch
                }
                _ => continue,
            };
            if view.pins.get(&text) != (!is_relocatable).then_some(&node.member.name) && is_mine(shard_id) {
                let pin = Key::Pin(&text);
                let change =
                    if *is_relocatable { Op::Delete(client.key(pin)) } else { client.put(pin, &node.member.name) };
                client.etcd.change(&[client.fence(shard_id, epoch)], &[change])?;
            }
            due.extend((!is_claimed).then(|| (shard_id.clone(), epoch)));
        }
        self.expire_digests(&view);
        Ok(due)
    }

    fn renew(&mut self) -> Result<EtcdLeaseId, Fault> {
        let etcd = &self.node.client.etcd;
        let period = self.node.client.cluster.lease_period;
        let now = Instant::now();
        let etcd_lease = match self.etcd_lease {
            Some(etcd_lease) if self.renewed_at.is_some_and(|at| now - at < period / RENEWALS_PER_LEASE) => {
                return Ok(etcd_lease);
            }
            Some(etcd_lease) if etcd.renew(etcd_lease)? => etcd_lease,
            _ => etcd.grant(period)?,
        };
        self.etcd_lease = Some(etcd_lease);
        self.renewed_at = Some(now);
        Ok(etcd_lease)
    }

    /// Saves the restart histories, and releases the shards that have ended.
    fn release(&self) -> Result<(), Fault> {
        let node = &self.node;
        let client = &self.node.client;
        let claimed =
            Vec::from_iter(node.claimed.lock().iter().map(|(shard_id, claimed)| {
                (shard_id.clone(), claimed.epoch, claimed.running.clone(), claimed.has_ended)
            }));
        for (shard_id, epoch, running, has_ended) in claimed {
            running.map_or(Ok(()), |(_, replica)| replica.persist_restart_history())?;
            if has_ended {
                client
                    .etcd
                    .change(&[client.fence(&shard_id, epoch)], &[Op::Delete(client.key(Key::Holder(&shard_id)))])?;
                node.claimed.lock().remove(&shard_id);
            }
        }
        Ok(())
    }

    fn node_info(&self) -> NodeInfo {
        let node = &self.node;
        let now = Instant::now();
        let running = node.shards().iter().map(|(shard_id, _)| shard_id.to_string()).collect();
        let start_failures = node.start_failures.lock();
        let declined = start_failures.iter().filter(|(_, failure)| failure.declined_until > now);
        NodeInfo {
            url: self.url.clone(),
            tags: node.member.tags.clone(),
            apps: node.apps.iter().map(|(name, app)| (name.clone(), app.plan.lock().edition().to_owned())).collect(),
            is_ready: self.is_ready,
            is_leaving: node.is_leaving.load(Ordering::SeqCst),
            lookups: node.lookups.in_use(),
            running,
            start_failures: start_failures
                .iter()
                .map(|(shard_id, failure)| (shard_id.to_string(), failure.cause.clone()))
                .collect(),
            declined: declined.map(|(shard_id, _)| shard_id.to_string()).collect(),
        }
    }

    /// Reads the view, and publishes this node's [`NodeInfo`] until the view has it as it is now.
    fn refresh_view(&mut self, etcd_lease: EtcdLeaseId) -> Result<Arc<View>, Fault> {
        let node = self.node.clone();
        let client = &self.node.client.clone();
        let name = &self.node.member.name.clone();
        loop {
            let view = Arc::new(client.view()?);
            node.view.send_replace(view.clone());
            for (shard_id, claimed) in node.claimed.lock().iter_mut() {
                if view.holders.get(&shard_id.to_string()).is_none_or(|holder| holder.since != claimed.epoch)
                    && claimed.stop()
                {
                    tracing::error!("this node's lease has expired, so it has lost the shard {shard_id}");
                }
            }
            // A node whose lease had expired may have missed lookup loads, because they did not wait for it.
            self.is_ready =
                self.is_ready && view.nodes.contains_key(name) || node.lookups.in_use() >= view.lookups.last;
            let info = self.node_info();
            let key = client.key(Key::Node(name));
            let since = match view.nodes.get(name) {
                Some(other) if other.lease != etcd_lease => {
                    let url = &other.value.url;
                    return Err(Fault::Retryable(format!(
                        "a node of this name is at {url}, or has died there and still has its lease"
                    )));
                }
                Some(known) if known.value == info => return Ok(view),
                Some(known) => known.since,
                None => match view.nodes.iter().find(|(_, other)| other.value.url == self.url) {
                    Some((other, _)) => {
                        let url = &self.url;
                        return Err(Fault::Retryable(format!("the node `{other}` is at {url} too; see --advertise")));
                    }
                    None => 0,
                },
            };
            let changes = [
                Op::PutWithLease(key.clone(), encode(&info), etcd_lease),
                Op::Put(client.key(Key::Member(name)), String::new()),
            ];
            client.etcd.change(&[Compare::Created(key, since)], &changes)?;
        }
    }

    fn expire_digests(&mut self, view: &View) {
        if view.leader() == Some(&self.node.member.name)
            && self.expired_at.is_none_or(|at| at.elapsed() > EXPIRY_PERIOD)
        {
            let client = self.node.client.clone();
            let expire = move || {
                client.expire_digests().unwrap_or_else(|error| {
                    tracing::warn!("cannot delete old file hashes from etcd, and will try again later: {error}")
                })
            };
            self.expired_at =
                std::thread::Builder::new().name("digest-expiry".into()).spawn(expire).ok().map(|_| Instant::now());
        }
    }

    /// Revokes the node's lease, which deletes its [`NodeInfo`] and releases its shards.
    fn leave(self) -> Result<(), Fault> {
        let Some(etcd_lease) = self.etcd_lease else { return Ok(()) };
        let client = &self.node.client;
        let name = &self.node.member.name;
        let replicas = Vec::from_iter(self.node.claimed.lock().values().filter_map(|claimed| claimed.running.clone()));
        replicas.iter().try_for_each(|(_, replica)| replica.persist_restart_history())?;
        if let Some(own) = self.node.view.borrow().nodes.get(name).filter(|own| own.lease == etcd_lease) {
            let is_own = Compare::Created(client.key(Key::Node(name)), own.since);
            client.etcd.change(&[is_own], &[Op::Delete(client.key(Key::Member(name)))])?;
        }
        Ok(client.etcd.revoke(etcd_lease)?)
    }
}
