//! The figures of a running app. They last through its restarts and reloads, and any thread may read them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use millrace_checkpoint::{AppStore, StoreError, Totals};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Backlog, History, Samples, Sampling, Traffic};
use crate::meters::Meters;
use crate::plan::AppPlan;
use crate::spool;

/// How much of the engine's budget is in use.
#[derive(Clone, Copy)]
pub(crate) struct Queues {
    pub(crate) units: usize,
    pub(crate) batch_bytes: usize,
    pub(crate) commit_bytes: usize,
    pub(crate) state_bytes: usize,
}

pub(crate) struct AppStats {
    /// As of the last unit that has been archived. Every sink that is not behind has published that unit.
    pub(crate) totals: watch::Sender<Totals>,
    /// The rows that each gathering sink holds, as of the same unit.
    pub(crate) gathered: Mutex<BTreeMap<String, u64>>,
    pub(crate) meters: Mutex<Meters>,
    /// The bytes that a shard has written for other shards since it started on this node.
    pub(crate) exchanged_bytes: AtomicU64,
    /// The last file that went to `failed/`, and why.
    pub(crate) last_failure: Mutex<Option<String>>,
    pub(crate) backlog: Mutex<Backlog>,
    pub(crate) samples: Mutex<Samples>,
    /// By actor.
    pub(crate) traffic: Mutex<BTreeMap<String, Arc<Traffic>>>,
    pub(crate) history: Mutex<History>,
}

impl AppStats {
    pub(crate) fn new(app: Arc<AppPlan>, store: &AppStore, sampling: Sampling) -> Result<Self, StoreError> {
        Ok(Self {
            totals: watch::Sender::new(store.totals()?),
            gathered: Mutex::default(),
            meters: Mutex::new(Meters::load(store)?),
            exchanged_bytes: 0.into(),
            last_failure: Mutex::default(),
            backlog: Mutex::default(),
            samples: Mutex::new(Samples::new(app, sampling)),
            traffic: Mutex::default(),
            history: Mutex::default(),
        })
    }

    pub(crate) fn show(
        &self,
        CommitStats { totals, gathered }: CommitStats,
        store: &AppStore,
    ) -> Result<(), StoreError> {
        *self.gathered.lock() = gathered;
        self.with_refusals(store, |shown| *shown = totals)
    }

    /// Destinations refuse rows after the commit, and for a sink that is behind that can be much later.
    pub(crate) fn show_refusals(&self, store: &AppStore) -> Result<(), StoreError> {
        self.with_refusals(store, |_| {})
    }

    /// The store is read under the lock of the totals, so that an older count never replaces a newer one.
    fn with_refusals(&self, store: &AppStore, change: impl FnOnce(&mut Totals)) -> Result<(), StoreError> {
        let mut result = Ok(());
        self.totals.send_modify(|shown| {
            change(shown);
            result = store.totals().map(|latest| shown.refused_by_sink = latest.refused_by_sink);
        });
        result
    }
}

/// The totals as they were right after one commit.
#[derive(Clone)]
pub(crate) struct CommitStats {
    totals: Totals,
    gathered: BTreeMap<String, u64>,
}

impl CommitStats {
    pub(crate) fn read(app: &AppPlan, store: &AppStore) -> Result<Self, StoreError> {
        let mut gathered = BTreeMap::new();
        for sink in app.sinks.iter().filter(|sink| sink.gather.is_some()) {
            gathered
                .insert(sink.name.clone(), spool::committed(store, &sink.name)?.map_or(0, |kept| kept.gathered.rows));
        }
        Ok(Self { totals: store.totals()?, gathered })
    }
}
