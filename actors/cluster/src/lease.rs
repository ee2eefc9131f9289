//! A node's right to run a shard.

use millrace_runtime::plan::Shard;

/// A node's hold on a shard.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Lease {
    pub(crate) shard: Shard,
    /// etcd's revision when it began, so a later one has a higher number.
    pub(crate) epoch: i64,
}
