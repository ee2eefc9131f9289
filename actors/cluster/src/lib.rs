//! Runs apps on several servers. etcd decides which node holds which shard, and a shared store keeps the state.
//!
//! A [`Node`] runs each shard that it holds as a server of its own. The shard's database is only a cache: `replica`
//! makes each write durable in the shard's `log`. The node's reconciler renews its lease in etcd, and claims and
//! releases shards as `placement` says. `takeover` is what a shard's new holder does before the shard runs.

mod client;
mod etcd;
mod import;
mod keys;
mod lease;
mod log;
mod lookups;
mod node;
mod placement;
mod replica;
mod settings;
mod takeover;
mod view;

pub use import::import;
pub use node::{ClusterStatus, Member, Node, NodeState, NodeStatus, ShardPhase, ShardStatus};
pub use settings::Cluster;
