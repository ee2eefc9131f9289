//! What the lookup manager needs of a cluster.

use futures_util::future::BoxFuture;
use millrace_checkpoint::StoreError;
use millrace_lookup::{LookupStorage, Switch};

/// The lookups that every node has. The node that is given a load builds it, and the others copy the result.
pub trait SharedLookups: Send + Sync {
    /// Whether this node is the one that loads the segments' own files, queries and commands. That is unknown until it
    /// has joined the cluster.
    fn has_sources(&self) -> Option<bool>;

    /// Copies the loads of other nodes into the storage, and returns whether there were any. Unless it `asks_etcd`, it
    /// takes only those that this node has already heard of.
    fn follow(&self, storage: &LookupStorage, asks_etcd: bool) -> Result<bool, StoreError>;

    /// Makes these versions the cluster's. If another load has come first, this one is [`StoreError::Preempted`].
    fn switch(&self, storage: &LookupStorage, switches: &[Switch]) -> Result<(), StoreError>;

    /// Hears that units now see all that the storage has.
    fn published(&self);

    /// Ends when the units of every node see what this node's do. Returns the names of the nodes that were too slow.
    fn spread(&self) -> BoxFuture<'_, Vec<String>>;
}
