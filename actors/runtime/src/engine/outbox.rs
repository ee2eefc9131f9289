//! The committed units that are not finished yet, and which sinks each of them waits for.
//!
//! Each sink has a queue of its own. So a destination that is down holds back no other sink, and it holds back the app
//! only when its queue has reached the sink's `max_lag`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use tokio::sync::watch;

use millrace_checkpoint::{LedgerEntry, Output};
use millrace_connectors::api::REJECTED;
use millrace_connectors::fault::Fault;
use millrace_connectors::paths;
use millrace_connectors::publishing::Failure;

use crate::observe::SinkLag;
use crate::plan::{AppPlan, MaxLag, SinkPlan, names};

/// A publisher reports its progress, and can be ended, after so many units.
const MAX_UNITS_PER_ATTEMPT: usize = 256;

#[derive(Default)]
pub(super) struct Outbox(watch::Sender<Contents>);

#[derive(Default)]
struct Contents {
    /// One for each sink, in the app's order. The last one has the files that no sink claims, such as the rejects.
    queues: Vec<Queue>,
    /// For each unfinished unit: how many queues have it, and one more until its input is archived.
    open_tasks: BTreeMap<u64, usize>,
    last_unit: u64,
}

struct Queue {
    sink: String,
    /// The actor that a failure counts against.
    actor: String,
    max_lag: MaxLag,
    /// Each entry with the size of its files for this sink.
    units: VecDeque<(Arc<LedgerEntry>, u64)>,
    bytes: u64,
    /// Why the last attempt has failed.
    failure: Option<Failure>,
    /// Set by a failure, until the queue has been emptied. Nothing waits for a sink that is behind.
    is_behind: bool,
}

/// What one attempt is to publish.
pub(super) struct Due {
    pub(super) entries: Vec<Arc<LedgerEntry>>,
    pub(super) is_retry: bool,
    /// With these entries, the sink will have published all units up to this one.
    pub(super) last_unit: u64,
}

/// The queue of the sink that has staged this output, if the app still has that sink in the same form.
pub(super) fn queue_of(app: &AppPlan, output: &Output) -> usize {
    let has_staged_it = |sink: &SinkPlan| {
        sink.name == output.sink
            && if output.sent_as.is_some() { sink.sent_as() == output.sent_as } else { sink.payload.is_local() }
    };
    app.sinks.iter().position(has_staged_it).unwrap_or(app.sinks.len())
}

impl Queue {
    fn is_full(&self) -> bool {
        self.units.len() >= self.max_lag.units || self.bytes >= self.max_lag.bytes
    }

    /// A sink that keeps up needs no limit here, because the archiver waits for it.
    fn has_room(&self) -> bool {
        !self.is_behind || !self.is_full() && self.cause_to_pause().is_none()
    }

    fn cause_to_pause(&self) -> Option<Fault> {
        let failure = self.failure.as_ref().filter(|failure| !failure.is_outage || self.is_full())?;
        Some(failure.fault.clone().on_behalf_of(self.actor.clone()))
    }
}

impl Contents {
    /// Returns the units that are finished now.
    fn complete_task(&mut self, units: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut finished = Vec::new();
        for unit in units {
            let tasks = self.open_tasks.get_mut(&unit).expect("a unit stays until its last task is complete");
            *tasks -= 1;
            if *tasks == 0 {
                self.open_tasks.remove(&unit);
                finished.push(unit);
            }
        }
        finished
    }
}

impl Outbox {
    /// Unless `can_lag`, any failure pauses the app at once.
    pub(super) fn new(app: &AppPlan, last_unit: u64, can_lag: bool) -> Self {
        let sinks = app.sinks.iter().map(|sink| (&*sink.name, sink.max_lag)).chain([(REJECTED, MaxLag::NONE)]);
        let queues = sinks.map(|(sink, max_lag)| Queue {
            sink: sink.to_owned(),
            actor: names::sink(app, sink),
            max_lag: if can_lag { max_lag } else { MaxLag::NONE },
            units: VecDeque::new(),
            bytes: 0,
            failure: None,
            is_behind: false,
        });
        Self(watch::Sender::new(Contents { queues: queues.collect(), open_tasks: BTreeMap::new(), last_unit }))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Contents) -> T) -> T {
        let mut result = None;
        self.0.send_modify(|contents| result = Some(change(contents)));
        result.expect("the change has been made")
    }

    async fn when<T>(&self, mut found: impl FnMut(&Contents) -> Option<T>) -> T {
        let mut result = None;
        let has_found = |contents: &Contents| {
            result = found(contents);
            result.is_some()
        };
        let _ = self.0.subscribe().wait_for(has_found).await;
        result.expect("the outbox holds the sender")
    }

    /// Takes units that have committed, in their order.
    pub(super) fn add(&self, app: &AppPlan, entries: &[Arc<LedgerEntry>]) {
        let sizes_by_queue = |entry: &Arc<LedgerEntry>| {
            let mut sizes = BTreeMap::<usize, u64>::new();
            for output in entry.outputs.iter().filter(|output| output.file.is_some() || output.sent_as.is_some()) {
                let staged = paths::staged(&app.workplace, entry.unit, &output.sink, output.part);
                *sizes.entry(queue_of(app, output)).or_default() += staged.metadata().map_or(0, |file| file.len());
            }
            sizes
        };
        let sizes = Vec::from_iter(entries.iter().map(sizes_by_queue));
        self.change(|contents| {
            for (entry, sizes) in entries.iter().zip(sizes) {
                contents.last_unit = contents.last_unit.max(entry.unit);
                contents.open_tasks.insert(entry.unit, sizes.len() + 1);
                for (queue, bytes) in sizes {
                    contents.queues[queue].units.push_back((entry.clone(), bytes));
                    contents.queues[queue].bytes += bytes;
                }
            }
        });
    }

    /// Ends when the queue has units, or its last attempt has failed.
    pub(super) async fn has_work(&self, queue: usize) {
        self.when(|contents| {
            Some(&contents.queues[queue]).filter(|queue| !queue.units.is_empty() || queue.failure.is_some()).map(drop)
        })
        .await;
    }

    pub(super) fn due(&self, queue: usize) -> Due {
        let contents = self.0.borrow();
        let Queue { units, failure, .. } = &contents.queues[queue];
        Due {
            entries: units.iter().take(MAX_UNITS_PER_ATTEMPT).map(|(entry, _)| entry.clone()).collect(),
            is_retry: failure.is_some(),
            last_unit: units.get(MAX_UNITS_PER_ATTEMPT).map_or(contents.last_unit, |(entry, _)| entry.unit - 1),
        }
    }

    /// Notes that the first so many units of the queue are published. Returns the units that are finished now.
    pub(super) fn published(&self, queue: usize, count: usize) -> Vec<u64> {
        self.change(|contents| {
            let queue = &mut contents.queues[queue];
            let published = Vec::from_iter(queue.units.drain(..count));
            queue.bytes -= published.iter().map(|(_, bytes)| bytes).sum::<u64>();
            queue.failure = None;
            queue.is_behind &= !queue.units.is_empty();
            contents.complete_task(published.iter().map(|(entry, _)| entry.unit))
        })
    }

    pub(super) fn failed(&self, queue: usize, failure: Failure) {
        self.change(|contents| {
            contents.queues[queue].failure = Some(failure);
            contents.queues[queue].is_behind = true;
        });
    }

    pub(super) fn failure(&self, queue: usize) -> Option<Fault> {
        self.0.borrow().queues[queue].failure.as_ref().map(|failure| failure.fault.clone())
    }

    /// Notes that the input of these units is archived. Returns the units that are finished now.
    pub(super) fn archived(&self, entries: &[Arc<LedgerEntry>]) -> Vec<u64> {
        self.change(|contents| contents.complete_task(entries.iter().map(|entry| entry.unit)))
    }

    pub(super) fn is_unfinished(&self, unit: u64) -> bool {
        self.0.borrow().open_tasks.contains_key(&unit)
    }

    /// Ends when each sink has published the units up to this one, or is behind.
    pub(super) async fn published_or_behind(&self, unit: u64) {
        let is_past = |queue: &Queue| queue.is_behind || queue.units.front().is_none_or(|(entry, _)| entry.unit > unit);
        self.when(|contents| contents.queues.iter().all(is_past).then_some(())).await;
    }

    /// Ends when the app may take one more unit.
    pub(super) async fn room(&self) {
        self.when(|contents| contents.queues.iter().all(Queue::has_room).then_some(())).await;
    }

    pub(super) fn has_room(&self) -> bool {
        self.0.borrow().queues.iter().all(Queue::has_room)
    }

    /// Why the app must pause, if it must.
    pub(super) fn cause_to_pause(&self) -> Option<Fault> {
        self.0.borrow().queues.iter().find_map(Queue::cause_to_pause)
    }

    /// Ends when the app must pause.
    pub(super) async fn must_pause(&self) -> Fault {
        self.when(|contents| contents.queues.iter().find_map(Queue::cause_to_pause)).await
    }

    /// Of the sinks that are behind, by name.
    pub(super) fn lags(&self) -> BTreeMap<String, SinkLag> {
        let lag = |queue: &Queue| SinkLag {
            units: queue.units.len() as u64,
            bytes: queue.bytes,
            cause: queue.failure.as_ref().map(|failure| failure.fault.to_string()),
        };
        self.0
            .borrow()
            .queues
            .iter()
            .filter(|queue| queue.is_behind)
            .map(|queue| (queue.sink.clone(), lag(queue)))
            .collect()
    }
}
