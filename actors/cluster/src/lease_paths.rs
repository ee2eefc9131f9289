//! The directories that belong to one lease on a shard.

use std::path::{Path, PathBuf};

use millrace_runtime::plan::Shard;

use crate::lease::Lease;

pub(crate) fn workplaces(output: &Path) -> PathBuf {
    output.join(".shards")
}

/// What stands for the output directory wherever a shard stages something. Each holder has its own.
pub(crate) fn workplace(output: &Path, Lease { shard, epoch }: Lease) -> PathBuf {
    workplaces(output).join(format!("{shard}.{epoch}"))
}

pub(crate) fn workplace_epoch(shard: Shard, name: &str) -> Option<i64> {
    name.strip_prefix(&format!("{shard}."))?.parse().ok()
}

/// What stands for the state directory, for one shard.
pub(crate) fn shard_state(cache: &Path, app: &str, Lease { shard, epoch }: Lease) -> PathBuf {
    cache.join(format!("{app}.{shard}.{epoch}"))
}

/// A shard's database while a snapshot of it is uploaded.
pub(crate) fn snapshot_copy(state: &Path) -> PathBuf {
    state.join("snapshot")
}
