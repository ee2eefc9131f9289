//! Lookups that every node has. Whichever node is given a load builds it, and the others take in what it has built.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use millrace_checkpoint::StoreError;
use millrace_lookup::{LookupStorage, Switch};
use millrace_runtime::lookup_manager::SharedLookups;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::log::{Head, Log, Ruling, Writer};
use crate::registry::{Registry, View};

/// How long a load waits for the other nodes, beyond the lease of one that has died.
const SPREAD_PATIENCE: Duration = Duration::from_secs(120);

/// Only the lookup manager changes it.
pub(crate) struct ClusterLookups {
    log: Log,
    node: String,
    view: watch::Receiver<Arc<View>>,
    /// What the storage has.
    head: Mutex<Head>,
    /// The number of the last entry that units see.
    in_use: AtomicU64,
}

impl ClusterLookups {
    pub(super) fn new(registry: &Arc<Registry>, node: &str, view: watch::Receiver<Arc<View>>) -> Self {
        Self { log: Log::of_lookups(registry), node: node.to_owned(), view, head: Mutex::default(), in_use: 0.into() }
    }

    pub(super) fn in_use(&self) -> u64 {
        self.in_use.load(Ordering::SeqCst)
    }
}

impl SharedLookups for ClusterLookups {
    fn has_sources(&self) -> Option<bool> {
        let view = self.view.borrow();
        view.nodes.contains_key(&self.node).then(|| view.senior() == Some(&self.node))
    }

    fn published(&self) {
        self.in_use.store(self.head.lock().last, Ordering::SeqCst);
    }

    fn follow(&self, storage: &LookupStorage, asks_etcd: bool) -> Result<bool, StoreError> {
        let had = self.head.lock().last;
        if !asks_etcd && self.view.borrow().lookups.last <= had {
            return Ok(false);
        }
        let head = self.log.head()?;
        let has_more = head.last > had;
        if has_more {
            storage.take_in(&|take| self.log.read(&head, had, take))?;
            *self.head.lock() = head;
        }
        Ok(has_more)
    }

    fn switch(&self, storage: &LookupStorage, switches: &[Switch]) -> Result<(), StoreError> {
        let mut head = self.head.lock().clone();
        let log = &self.log;
        let snapshot =
            log.wants_snapshot(&head).then(|| log.snapshot(&head, &|take| storage.dump(take))).transpose()?;
        storage.switch(switches, |dump| {
            match log.submit(&log.propose(&head, snapshot, Writer::new(), dump)?, &[], &[], None)? {
                Ruling::Accepted(accepted) => {
                    head = accepted;
                    Ok(())
                }
                Ruling::Refused(_) => Err(StoreError::Preempted),
            }
        })?;
        if let Some(Err(error)) = snapshot.map(|_| log.collect(&head)) {
            tracing::warn!("old lookups stay in the store for now: {error}");
        }
        *self.head.lock() = head;
        Ok(())
    }

    fn spread(&self) -> BoxFuture<'_, Vec<String>> {
        let wanted = self.in_use();
        let behind = move |view: &View| {
            let nodes = view.nodes.iter().filter(|(_, node)| node.value.is_ready && node.value.lookups < wanted);
            Vec::from_iter(nodes.map(|(name, _)| name.clone()))
        };
        Box::pin(async move {
            let mut view = self.view.clone();
            let patience = self.log.registry.cluster.lease + SPREAD_PATIENCE;
            let _ = tokio::time::timeout(patience, view.wait_for(|view| behind(view).is_empty())).await;
            behind(&view.borrow())
        })
    }
}
