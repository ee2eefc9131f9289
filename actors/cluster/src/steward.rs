//! Keeps a node's lease, and its shards as the plan has them. A node whose steward hangs loses both, as it should.

use crate::plan::plan;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use millrace_connectors::fault::Fault;

use crate::etcd::{If, Then};
use crate::node::Node;
use crate::plan::Demand;
use crate::registry::{Card, Key, Seat, View, encode};
use crate::status::Lookout;

const ROUNDS_PER_LEASE: u32 = 10;
const RENEWALS_PER_LEASE: u32 = 4;
const LONGEST_REST: Duration = Duration::from_millis(500);
const EXPIRY_PERIOD: Duration = Duration::from_secs(86_400);

pub(super) struct Steward {
    node: Arc<Node>,
    url: String,
    lease: Option<i64>,
    renewed_at: Option<Instant>,
    is_ready: bool,
    expired_at: Option<Instant>,
}

impl Steward {
    pub(super) fn new(node: Arc<Node>, url: String) -> Self {
        Self { node, url, lease: None, renewed_at: None, is_ready: false, expired_at: None }
    }

    pub(super) async fn run(mut self) {
        let node = self.node.clone();
        let mut lookout = Lookout::new(&self.node);
        node.registry.etcd.hurry();
        let rest = LONGEST_REST.min(node.registry.cluster.lease / ROUNDS_PER_LEASE);
        while !(node.is_leaving.load(Ordering::SeqCst) && node.held.lock().values().all(|held| held.has_ended)) {
            let waiting = std::mem::take(&mut *node.waiting.lock());
            let round = tokio::task::spawn_blocking(move || (self.round(), self)).await;
            let outcome;
            (outcome, self) = round.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            self.note_trouble(outcome.as_ref().err());
            outcome.into_iter().flatten().for_each(|(seat, epoch)| node.start(seat, epoch));
            drop(waiting);
            lookout.look(&node);
            let _ = tokio::time::timeout(rest, node.wake.notified()).await;
        }
        match tokio::task::spawn_blocking(move || self.leave()).await {
            Ok(Err(fault)) => tracing::warn!("this node's shards are free only when its lease has run out: {fault}"),
            _ => tracing::info!("this node has left the cluster"),
        }
        node.waiting.lock().clear();
    }

    fn note_trouble(&mut self, fault: Option<&Fault>) {
        let mut trouble = self.node.trouble.lock();
        let name = &self.node.member.name;
        let before = trouble.take();
        let cause = fault.map(Fault::to_string);
        match (&before, &cause) {
            (Some(_), None) => {
                tracing::info!("this node is in the cluster `{}`, as `{name}`", self.node.registry.cluster.name)
            }
            (_, Some(cause)) if before.as_ref().is_none_or(|(known, _)| known != cause) => {
                tracing::warn!("this node takes no part: {cause}")
            }
            _ => {}
        }
        self.renewed_at.take_if(|_| cause.is_some());
        *trouble = cause.map(|cause| (cause, before.map_or_else(Instant::now, |(_, since)| since)));
    }

    /// Returns the shards to start, each with its epoch.
    fn round(&mut self) -> Result<Vec<(Seat, i64)>, Fault> {
        let lease = self.renew()?;
        self.release()?;
        let view = self.look(lease)?;
        let node = &self.node;
        let registry = &self.node.registry;
        let demands = Vec::from_iter(node.templates().flat_map(|app| Vec::from_iter(Demand::all_of(&app))));
        let planned = plan(&view, &demands);
        let is_mine = |seat: &Seat| planned.get(seat).is_some_and(|its| its.as_ref() == Ok(&node.member.name));
        node.setbacks
            .lock()
            .retain(|seat, setback| is_mine(seat) || setback.declined_until.elapsed() < registry.cluster.lease);
        for (seat, held) in node.held.lock().iter_mut() {
            if !is_mine(seat) && held.dismiss() {
                tracing::info!("this node hands the shard {seat} over");
            }
        }
        for (seat, server) in node.shards() {
            server.set_shard_paused(view.paused.contains(&seat.app));
        }

        let mut due = Vec::new();
        for Demand { seat, is_relocatable, .. } in &demands {
            let text = seat.to_string();
            let key = registry.key(Key::Holder(seat));
            let is_in_hand = node.held.lock().contains_key(seat);
            let is_wanted = is_mine(seat)
                && node.setbacks.lock().get(seat).is_none_or(|setback| setback.retry_at <= Instant::now());
            let epoch = match view.holders.get(&text) {
                Some(holder) if holder.lease == lease => holder.since,
                None if is_wanted && !is_in_hand => {
                    let claim = Then::Lend(key.clone(), encode(&node.member.name), lease);
                    // A claim whose answer is lost shows in the next view.
                    let Ok(epoch) = registry.etcd.transact(&[If::Created(key, 0)], &[claim], &[])? else { continue };
                    epoch
                }
                _ => continue,
            };
            if view.homes.get(&text) != (!is_relocatable).then_some(&node.member.name) && is_mine(seat) {
                let home = Key::Home(&text);
                let change = if *is_relocatable {
                    Then::Delete(registry.key(home))
                } else {
                    registry.put(home, &node.member.name)
                };
                registry.etcd.change(&[registry.fence(seat, epoch)], &[change])?;
            }
            due.extend((!is_in_hand).then(|| (seat.clone(), epoch)));
        }
        self.expire_digests(&view);
        Ok(due)
    }

    fn renew(&mut self) -> Result<i64, Fault> {
        let etcd = &self.node.registry.etcd;
        let period = self.node.registry.cluster.lease;
        let now = Instant::now();
        let lease = match self.lease {
            Some(lease) if self.renewed_at.is_some_and(|at| now - at < period / RENEWALS_PER_LEASE) => {
                return Ok(lease);
            }
            Some(lease) if etcd.renew(lease)? => lease,
            _ => etcd.grant(period)?,
        };
        self.lease = Some(lease);
        self.renewed_at = Some(now);
        Ok(lease)
    }

    /// Saves what the supervisors remember, and frees the shards that have ended.
    fn release(&self) -> Result<(), Fault> {
        let node = &self.node;
        let registry = &self.node.registry;
        let held = Vec::from_iter(
            node.held
                .lock()
                .iter()
                .map(|(seat, held)| (seat.clone(), held.epoch, held.running.clone(), held.has_ended)),
        );
        for (seat, epoch, running, has_ended) in held {
            running.map_or(Ok(()), |(_, replica)| replica.save_memory())?;
            if has_ended {
                registry
                    .etcd
                    .change(&[registry.fence(&seat, epoch)], &[Then::Delete(registry.key(Key::Holder(&seat)))])?;
                node.held.lock().remove(&seat);
            }
        }
        Ok(())
    }

    fn card(&self) -> Card {
        let node = &self.node;
        let now = Instant::now();
        let running = node.shards().iter().map(|(seat, _)| seat.to_string()).collect();
        let setbacks = node.setbacks.lock();
        let declined = setbacks.iter().filter(|(_, setback)| setback.declined_until > now);
        Card {
            url: self.url.clone(),
            tags: node.member.tags.clone(),
            apps: node
                .apps
                .iter()
                .map(|(name, app)| (name.clone(), app.template.lock().edition().to_owned()))
                .collect(),
            is_ready: self.is_ready,
            is_leaving: node.is_leaving.load(Ordering::SeqCst),
            lookups: node.lookups.in_use(),
            running,
            setbacks: setbacks.iter().map(|(seat, setback)| (seat.to_string(), setback.cause.clone())).collect(),
            declined: declined.map(|(seat, _)| seat.to_string()).collect(),
        }
    }

    /// The cluster, with what this node has to say of itself.
    fn look(&mut self, lease: i64) -> Result<Arc<View>, Fault> {
        let node = self.node.clone();
        let registry = &self.node.registry.clone();
        let name = &self.node.member.name.clone();
        loop {
            let view = Arc::new(registry.view()?);
            node.view.send_replace(view.clone());
            for (seat, held) in node.held.lock().iter_mut() {
                if view.holders.get(&seat.to_string()).is_none_or(|holder| holder.since != held.epoch) && held.dismiss()
                {
                    tracing::error!("this node's lease has run out, so it has lost the shard {seat}");
                }
            }
            // Where it has been away, it may have missed loads that were not waiting for it.
            self.is_ready =
                self.is_ready && view.nodes.contains_key(name) || node.lookups.in_use() >= view.lookups.last;
            let card = self.card();
            let key = registry.key(Key::Node(name));
            let since = match view.nodes.get(name) {
                Some(other) if other.lease != lease => {
                    let url = &other.value.url;
                    return Err(Fault::Retryable(format!(
                        "a node of this name is at {url}, or has died there and still has its lease"
                    )));
                }
                Some(known) if known.value == card => return Ok(view),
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
                Then::Lend(key.clone(), encode(&card), lease),
                Then::Put(registry.key(Key::Member(name)), String::new()),
            ];
            registry.etcd.change(&[If::Created(key, since)], &changes)?;
        }
    }

    fn expire_digests(&mut self, view: &View) {
        if view.senior() == Some(&self.node.member.name)
            && self.expired_at.is_none_or(|at| at.elapsed() > EXPIRY_PERIOD)
        {
            let registry = self.node.registry.clone();
            let expire = move || {
                registry
                    .expire_digests()
                    .unwrap_or_else(|error| tracing::warn!("old hashes stay in etcd for now: {error}"))
            };
            self.expired_at = std::thread::Builder::new().spawn(expire).ok().map(|_| Instant::now());
        }
    }

    /// The lease takes the node's card and its shards with it.
    fn leave(self) -> Result<(), Fault> {
        let (Some(lease), registry, name) = (self.lease, &self.node.registry, &self.node.member.name) else {
            return Ok(());
        };
        let replicas = Vec::from_iter(self.node.held.lock().values().filter_map(|held| held.running.clone()));
        replicas.iter().try_for_each(|(_, replica)| replica.save_memory())?;
        if let Some(own) = self.node.view.borrow().nodes.get(name).filter(|own| own.lease == lease) {
            let is_own = If::Created(registry.key(Key::Node(name)), own.since);
            registry.etcd.change(&[is_own], &[Then::Delete(registry.key(Key::Member(name)))])?;
        }
        Ok(registry.etcd.revoke(lease)?)
    }
}
