//! How many records each actor has handled, and how much work waits for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::plan::{AppPlan, names};

#[derive(Default)]
pub(crate) struct Traffic {
    records: AtomicU64,
    queue: AtomicU64,
}

/// Travels with a message, which counts as queued until this is dropped. actix does not report a mailbox's length.
pub(crate) struct Queued(Arc<Traffic>);

impl Traffic {
    pub(crate) fn count(&self, records: usize) {
        self.records.fetch_add(records as u64, Ordering::Relaxed);
    }

    pub(crate) fn enqueue(self: &Arc<Self>) -> Queued {
        self.queue.fetch_add(1, Ordering::Relaxed);
        Queued(self.clone())
    }

    pub(crate) fn records(&self) -> u64 {
        self.records.load(Ordering::Relaxed)
    }

    pub(crate) fn queue(&self) -> u64 {
        self.queue.load(Ordering::Relaxed)
    }
}

impl Queued {
    pub(crate) fn done(self, records: usize) {
        self.0.count(records);
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.queue.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The counters of all of an app's actors, in the same order as in [`names`].
pub(crate) struct ActorTraffic {
    pub(crate) ingestions: Vec<Arc<Traffic>>,
    pub(crate) chains: Vec<Arc<Traffic>>,
    pub(crate) sequencer: Arc<Traffic>,
    pub(crate) workers: Vec<Arc<Traffic>>,
    pub(crate) contexts: Vec<Vec<Arc<Traffic>>>,
    pub(crate) sinks: Vec<Arc<Traffic>>,
    pub(crate) trail: Option<Arc<Traffic>>,
    pub(crate) checkpointer: Arc<Traffic>,
    pub(crate) publishers: Vec<Arc<Traffic>>,
    pub(crate) archiver: Arc<Traffic>,
}

impl ActorTraffic {
    /// An actor that is already `known` keeps its counters.
    pub(crate) fn of(app: &AppPlan, known: &mut BTreeMap<String, Arc<Traffic>>) -> Self {
        let mut each =
            |actors: Vec<String>| Vec::from_iter(actors.into_iter().map(|name| known.entry(name).or_default().clone()));
        Self {
            ingestions: each(names::ingestions(app)),
            chains: each(names::chains(app)),
            sequencer: each(vec![names::sequencer(app)]).remove(0),
            workers: each(names::workers(app)),
            contexts: names::contexts(app).into_iter().map(&mut each).collect(),
            sinks: each(names::sinks(app)),
            trail: each(Vec::from_iter(names::trail(app))).pop(),
            checkpointer: each(vec![names::checkpointer(app)]).remove(0),
            publishers: each(names::publishers(app)),
            archiver: each(vec![names::archiver(app)]).remove(0),
        }
    }
}
