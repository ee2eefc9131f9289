//! The metrics of a node.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use millrace_runtime::observe::metrics::{self, level, total};

use super::{Node, NodeState, ShardPhase, ShardStatus};

impl Node {
    /// Records the meters of the shards on this node.
    pub fn record_meters(&self) {
        self.shards()
            .iter()
            .for_each(|(shard_id, server)| metrics::of_shard(shard_id.shard, || server.record_meters()));
    }

    /// Records the metrics of the cluster, and of the shards on this node.
    pub fn record_metrics(&self) {
        self.lookup_server.record_metrics();
        self.shards()
            .iter()
            .for_each(|(shard_id, server)| metrics::of_shard(shard_id.shard, || server.record_metrics()));
        for (name, app) in &self.apps {
            metrics::record_incidents(name, app.incidents.counts());
            metrics::record_alerts(name, app.incidents.deliveries());
        }
        record_cluster(self);
    }
}

fn record_cluster(node: &Node) {
    let status = node.status();
    let objects = &node.client.objects;
    level(
        "millrace_cluster_joined",
        "1 while this node takes part in the cluster.",
        &[],
        status.trouble.is_none().into(),
    );
    total(
        "millrace_etcd_requests_total",
        "Requests that this node has sent to etcd.",
        &[],
        node.client.etcd.requests(),
    );
    for (direction, bytes) in [("written", &objects.written_bytes), ("read", &objects.read_bytes)] {
        total(
            "millrace_store_bytes_total",
            "Bytes written to or read from the shared store: commits, snapshots and lookups.",
            &[("direction", direction)],
            bytes.load(Ordering::Relaxed),
        );
    }
    // A node that is cut off has an old view, which would contradict the metrics of the other nodes.
    if status.trouble.is_some() {
        return;
    }
    for node in &status.nodes {
        level(
            "millrace_node_up",
            "1 for a live node, and 0 for a node whose lease has expired.",
            &[("node", &node.name)],
            (node.state != NodeState::Lost).into(),
        );
    }
    for app in BTreeSet::from_iter(status.shards.iter().map(|shard| &shard.app)) {
        let is_mixed = status.mixed.contains_key(app);
        level(
            "millrace_app_mixed",
            "1 while the app's file is not the same on all nodes.",
            &[("app", app)],
            is_mixed.into(),
        );
    }
    for ShardStatus { app, shard, state, .. } in &status.shards {
        level(
            "millrace_shard_owned",
            "1 while some node runs the shard.",
            &[("app", app), ("shard", shard)],
            (*state == ShardPhase::Running).into(),
        );
    }
}
