//! What the lookup manager needs of a cluster.

use futures_util::future::BoxFuture;
use millrace_checkpoint::StoreError;
use millrace_lookup::{LookupStorage, Switch};

/// The lookups that all nodes share. The node that receives a load builds it, and the others copy the result.
pub trait SharedLookups: Send + Sync {
    /// Whether this node is the one that loads the segments' own files, queries and commands. That is unknown until it
    /// has joined the cluster.
    fn has_sources(&self) -> Option<bool>;

    /// Copies the loads of other nodes into the storage, and returns whether there were any. Without `asks_etcd`, it
    /// copies only the loads that this node already knows of.
    fn follow(&self, storage: &LookupStorage, asks_etcd: bool) -> Result<bool, StoreError>;

    /// Makes these versions current in the cluster. It fails with [`StoreError::Preempted`] if another load has come
    /// first.
    fn switch(&self, storage: &LookupStorage, switches: &[Switch]) -> Result<(), StoreError>;

    /// Is called when this node's units see every version that its storage has.
    fn published(&self);

    /// Waits until the units of every node see the same versions as this node's. Returns the nodes that were too slow.
    fn spread(&self) -> BoxFuture<'_, Vec<String>>;
}
