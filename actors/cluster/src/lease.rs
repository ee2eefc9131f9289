//! A node's right to run a shard, and the directories that belong to that right.

use std::path::{Path, PathBuf};

use millrace_runtime::plan::Shard;

/// One period in which one node holds one shard. It ends at the latest when the node's lease in etcd expires.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Lease {
    pub(crate) shard: Shard,
    /// etcd's revision when the node claimed the shard. A later lease has a higher epoch, so it serves as a fencing
    /// token.
    pub(crate) epoch: i64,
}

pub(crate) fn workplaces(output: &Path) -> PathBuf {
    output.join(".shards")
}

/// The directory in which a shard stages its files, in place of the output directory. Each lease has its own.
pub(crate) fn workplace(output: &Path, Lease { shard, epoch }: Lease) -> PathBuf {
    workplaces(output).join(format!("{shard}.{epoch}"))
}

pub(crate) fn workplace_epoch(shard: Shard, name: &str) -> Option<i64> {
    name.strip_prefix(&format!("{shard}."))?.parse().ok()
}

/// The state directory of one shard on this node.
pub(crate) fn shard_state(cache: &Path, app: &str, Lease { shard, epoch }: Lease) -> PathBuf {
    cache.join(format!("{app}.{shard}.{epoch}"))
}

/// Holds a copy of the shard's database while that copy is uploaded as a snapshot.
pub(crate) fn snapshot_copy(state: &Path) -> PathBuf {
    state.join("snapshot")
}
