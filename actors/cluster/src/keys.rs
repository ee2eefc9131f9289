//! The names of a cluster's keys in etcd. They are stored, so they must not change.

use std::fmt;

use millrace_checkpoint::Digest;
use millrace_runtime::plan::Shard;

/// A shard of an app.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ShardId {
    pub(super) app: String,
    pub(super) shard: Shard,
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.app, self.shard)
    }
}

pub(super) enum Key<'a> {
    Id,
    /// The prefix of all keys in a `View`.
    View,
    /// A `NodeInfo`. It expires with the node's lease.
    Node(&'a str),
    /// Exists from a node's start until its clean shutdown. Without a `Node` key, it marks a lost node.
    Member(&'a str),
    /// The name of the node that holds the shard. It expires with that node's lease. The revision that created it is
    /// the epoch of the shard's `Lease`.
    Holder(&'a ShardId),
    /// The node to which a shard that is not relocatable is pinned, by `APP/SHARD`.
    Pin(&'a str),
    Paused(&'a str),
    /// The `Head` of the lookups' log, and that of a shard's log.
    Lookups,
    Head(&'a ShardId),
    /// The shards that an app is divided into. An empty name gives the prefix of all layouts.
    Layout(&'a str),
    /// The restart history of the shard's supervisor.
    RestartHistory(&'a ShardId),
    /// A `FirstCommit`, by app and by the file's hash.
    Digest(&'a str, &'a Digest),
    Digests,
    /// The `RetentionClock` by which digests expire.
    Clock,
}

impl Key<'_> {
    pub(super) fn path(self, cluster: &str) -> String {
        let own = match self {
            Key::Id => "id".to_owned(),
            Key::View => "view/".to_owned(),
            Key::Node(name) => format!("view/nodes/{name}"),
            Key::Member(name) => format!("view/members/{name}"),
            Key::Holder(shard_id) => format!("view/holders/{shard_id}"),
            Key::Pin(shard_id) => format!("view/homes/{shard_id}"),
            Key::Paused(app) => format!("view/paused/{app}"),
            Key::Lookups => "view/lookups/head".to_owned(),
            Key::Head(shard_id) => format!("heads/{shard_id}"),
            Key::Layout(app) => format!("layouts/{app}"),
            Key::RestartHistory(shard_id) => format!("budgets/{shard_id}"),
            Key::Digest(app, digest) => format!("digests/{app}/{}", blake3::Hash::from(*digest)),
            Key::Digests => "digests/".to_owned(),
            Key::Clock => "clock".to_owned(),
        };
        format!("/millrace/{cluster}/{own}")
    }
}
