//! The lookups of a cluster. The node that gets a load builds it and appends it to a log, which the other nodes follow.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use millrace_checkpoint::StoreError;
use millrace_history::{Head, Writer};
use millrace_lookup::{LookupStorage, Switch};
use millrace_runtime::lookup_manager::SharedLookups;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::client::ClusterClient;
use crate::log::{ClusterLog, SubmitOutcome};
use crate::view::View;

/// How long a load waits for the other nodes to have it, in addition to the lease period of a node that has died.
const SPREAD_TIMEOUT: Duration = Duration::from_secs(120);

/// Only the lookup manager changes these values.
pub(crate) struct ClusterLookups {
    log: ClusterLog,
    node: String,
    view: watch::Receiver<Arc<View>>,
    /// How much of the log this node's storage has.
    head: Mutex<Head>,
    /// The number of the last entry that units see.
    in_use: AtomicU64,
}

impl ClusterLookups {
    pub(super) fn new(client: &Arc<ClusterClient>, node: &str, view: watch::Receiver<Arc<View>>) -> Self {
        Self {
            log: ClusterLog::of_lookups(client),
            node: node.to_owned(),
            view,
            head: Mutex::default(),
            in_use: 0.into(),
        }
    }

    pub(super) fn in_use(&self) -> u64 {
        self.in_use.load(Ordering::SeqCst)
    }
}

impl SharedLookups for ClusterLookups {
    fn has_sources(&self) -> Option<bool> {
        let view = self.view.borrow();
        view.nodes.contains_key(&self.node).then(|| view.leader() == Some(&self.node))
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
            storage.take_in(&|take| self.log.entries.read(&head, had, take))?;
            *self.head.lock() = head;
        }
        Ok(has_more)
    }

    fn switch(&self, storage: &LookupStorage, switches: &[Switch]) -> Result<(), StoreError> {
        let mut head = self.head.lock().clone();
        let log = &self.log;
        let snapshot = log
            .entries
            .wants_snapshot(&head)
            .then(|| log.entries.snapshot(&head, &|take| storage.dump(take)))
            .transpose()?;
        storage.switch(switches, |dump| {
            match log.submit(&log.propose(&head, snapshot, Writer::random(), dump)?, &[], &[], None)? {
                SubmitOutcome::Accepted(accepted) => {
                    head = accepted;
                    Ok(())
                }
                SubmitOutcome::Refused(_) => Err(StoreError::Preempted),
            }
        })?;
        if let Some(Err(error)) = snapshot.map(|_| log.entries.collect_garbage(&head, &[])) {
            tracing::warn!("cannot delete old lookups from the store, and will try again later: {error}");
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
            let timeout = self.log.client.cluster.lease_period + SPREAD_TIMEOUT;
            let _ = tokio::time::timeout(timeout, view.wait_for(|view| behind(view).is_empty())).await;
            behind(&view.borrow())
        })
    }
}
