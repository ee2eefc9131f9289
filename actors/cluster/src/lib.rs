//! Several servers as one. etcd decides, and a shared store keeps.
//!
//! A [`Node`] runs each shard that it holds as a server of its own, on a database that is only a cache: a
//! [`Replica`] makes each write durable in that shard's `log`. The `steward` holds the node's lease, and claims and
//! releases shards as the `plan` says. `takeover` is what a shard's new holder does first.

mod cluster_metrics;
mod etcd;
mod import;
mod lease;
mod lease_paths;
mod log;
mod lookups;
mod node;
mod objects;
mod plan;
mod registry;
mod replica;
mod settings;
mod status;
mod steward;
mod takeover;

pub use import::import;

pub use node::{Member, Node};

pub use settings::Cluster;
pub use status::{ClusterStatus, NodeStatus, ShardStatus};
