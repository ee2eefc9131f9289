//! Alerts about nodes and shards.

use std::collections::BTreeMap;
use std::time::Instant;

use millrace_runtime::observe::alerts::{Conditions, Observation, Watcher};
use millrace_runtime::plan::AppPlan;

use super::status::{NodeState, ShardPhase, ShardStatus, blank};
use super::{Node, Outage};

/// After so many lease periods, a shard without a node, a cut-off node or a mixed app raises an alert.
const UNOWNED_LEASES: u32 = 2;

/// Raises the alerts that no single shard can raise. Only the leader raises those that concern the whole cluster.
pub(super) struct ClusterAlerts {
    watchers: Vec<Watcher>,
    /// By app and shard.
    unowned_since: BTreeMap<(String, String), Instant>,
    mixed_since: BTreeMap<String, Instant>,
}

impl ClusterAlerts {
    pub(super) fn new(node: &Node) -> Self {
        let watcher = |app: std::sync::Arc<AppPlan>| {
            node.apps[&app.name].incidents.watcher(&node.lookup_server.observe_lookups(&app, blank(&app), false))
        };
        Self {
            watchers: node.plans().map(watcher).collect(),
            unowned_since: BTreeMap::new(),
            mixed_since: BTreeMap::new(),
        }
    }

    pub(super) fn check(&mut self, node: &Node) {
        let status = node.status();
        let lease = node.client.cluster.lease_period;
        let now = Instant::now();
        let is_leader = node.view.borrow().leader() == Some(&node.member.name);
        let unowned = Vec::from_iter(status.shards.iter().filter(|shard| shard.state != ShardPhase::Running));
        let shard_id = |shard: &ShardStatus| (shard.app.clone(), shard.shard.clone());
        self.unowned_since = unowned
            .iter()
            .map(|shard| (shard_id(shard), *self.unowned_since.get(&shard_id(shard)).unwrap_or(&now)))
            .collect();
        self.mixed_since.retain(|app, _| status.mixed.contains_key(app));
        for ((app, loaded), watcher) in node.plans().zip(node.apps.values()).zip(&mut self.watchers) {
            let mut conditions = Conditions::new();
            let name = &app.name;
            if let Some(Outage { cause, .. }) =
                node.outage.lock().as_ref().filter(|outage| outage.since.elapsed() > lease * UNOWNED_LEASES)
            {
                conditions.insert(
                    ("node_cut_off", status.node.clone()),
                    format!("{name}: the node `{}` takes no part in the cluster: {cause}", status.node),
                );
            }
            for lost in status.nodes.iter().filter(|other| is_leader && other.state == NodeState::Lost) {
                conditions
                    .insert(("node_lost", lost.name.clone()), format!("{name}: the node `{}` is lost", lost.name));
            }
            let is_overdue = |shard: &ShardStatus| now - self.unowned_since[&shard_id(shard)] > lease * UNOWNED_LEASES;
            for ShardStatus { shard, cause, .. } in
                unowned.iter().filter(|shard| is_leader && shard.app == *name && is_overdue(shard))
            {
                let text = format!("{name}: no node runs the shard {shard}: {}", cause.as_deref().unwrap_or_default());
                conditions.insert(("shard_unowned", shard.clone()), text);
            }
            if let Some(difference) = status.mixed.get(name) {
                let since = *self.mixed_since.entry(name.clone()).or_insert(now);
                if is_leader && now - since > lease * UNOWNED_LEASES {
                    conditions.insert(("app_mixed", name.clone()), format!("{name}: {difference}"));
                }
            }
            let seen = Observation { conditions, ..node.lookup_server.observe_lookups(&app, blank(&app), is_leader) };
            loaded.incidents.look(watcher, &app, &seen);
        }
    }
}
