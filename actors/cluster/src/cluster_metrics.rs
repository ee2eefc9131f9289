//! The metrics of a node.

use std::collections::BTreeSet;

use millrace_runtime::observe::metrics::{level, total};

use crate::status::{ClusterStatus, ShardStatus};

/// `bytes` are those written to the store, and those read.
pub(crate) fn record_cluster(status: &ClusterStatus, etcd_requests: u64, bytes: [u64; 2]) {
    level("millrace_cluster_joined", "1 while this node takes part.", &[], status.trouble.is_none().into());
    total("millrace_etcd_requests_total", "Requests to etcd.", &[], etcd_requests);
    for (direction, bytes) in ["written", "read"].into_iter().zip(bytes) {
        total("millrace_store_bytes_total", "Commits, snapshots and lookups.", &[("direction", direction)], bytes);
    }
    // What a node that is cut off has last heard would contradict the others.
    if status.trouble.is_some() {
        return;
    }
    for node in &status.nodes {
        level(
            "millrace_node_up",
            "0 for a node whose lease has run out.",
            &[("node", &node.name)],
            (node.state != "lost").into(),
        );
    }
    for app in BTreeSet::from_iter(status.shards.iter().map(|shard| &shard.app)) {
        let is_mixed = status.mixed.contains_key(app);
        level("millrace_app_mixed", "1 while its file is not the same on all nodes.", &[("app", app)], is_mixed.into());
    }
    for ShardStatus { app, shard, state, .. } in &status.shards {
        level(
            "millrace_shard_owned",
            "1 while a node runs it.",
            &[("app", app), ("shard", shard)],
            (*state == "running").into(),
        );
    }
}
