//! What every node reads from etcd in each round: the nodes, and who holds which shard.

use std::collections::{BTreeMap, BTreeSet};

use millrace_history::Head;
use serde::{Deserialize, Serialize};

use crate::etcd::EtcdLeaseId;

/// What a node publishes about itself. The names in its JSON are stored in etcd.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct NodeInfo {
    pub(super) url: String,
    pub(super) tags: BTreeSet<String>,
    /// Each app's name, with the edition of its file.
    pub(super) apps: BTreeMap<String, String>,
    /// Whether the node has fetched the lookups, and so can take shards.
    pub(super) is_ready: bool,
    pub(super) is_leaving: bool,
    /// The last entry of the lookups' log that the node uses.
    pub(super) lookups: u64,
    /// The shards that run on the node, as `APP/SHARD`.
    pub(super) running: BTreeSet<String>,
    /// Why shards have failed to start on the node.
    #[serde(rename = "setbacks")]
    pub(super) start_failures: BTreeMap<String, String>,
    /// The shards that have failed to start on the node for so long that another node should try.
    pub(super) declined: BTreeSet<String>,
}

/// A value that expires with a node's lease in etcd.
#[derive(Clone)]
pub(super) struct Leased<T> {
    pub(super) value: T,
    pub(super) lease: EtcdLeaseId,
    /// The revision that created the key.
    pub(super) since: i64,
}

/// The cluster at one revision of etcd. Shards are named `APP/SHARD`.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) nodes: BTreeMap<String, Leased<NodeInfo>>,
    pub(super) members: BTreeSet<String>,
    pub(super) holders: BTreeMap<String, Leased<String>>,
    pub(super) pins: BTreeMap<String, String>,
    pub(super) paused: BTreeSet<String>,
    pub(super) lookups: Head,
}

impl View {
    /// The oldest node that is not leaving. It does the work that only one node may do.
    pub(super) fn leader(&self) -> Option<&str> {
        let staying = self.nodes.iter().filter(|(_, node)| !node.value.is_leaving);
        staying.min_by_key(|(_, node)| node.since).map(|(name, _)| name.as_str())
    }
}
