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
pub(super) struct Outbox(watch::Sender<OutboxState>);

#[derive(Default)]
struct OutboxState {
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
    units: VecDeque<QueuedUnit>,
    /// How many of the units have staged files, and the size of those files.
    staged_units: usize,
    staged_bytes: u64,
    /// Why the last attempt has failed.
    failure: Option<Failure>,
    /// Set by a failure, until the queue has been emptied. Nothing waits for a sink that is behind.
    is_behind: bool,
}

struct QueuedUnit {
    entry: Arc<LedgerEntry>,
    /// The size of its staged files for this sink. It has none if the sink published it before a restart, while another
    /// sink was behind. Such a unit is no part of this sink's lag.
    staged_bytes: Option<u64>,
}

/// What one attempt is to publish.
pub(super) struct Due {
    pub(super) entries: Vec<Arc<LedgerEntry>>,
    /// Whether the destination may have any of them already.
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
    fn new(sink: &str, actor: String, max_lag: MaxLag) -> Self {
        Self {
            sink: sink.to_owned(),
            actor,
            max_lag,
            units: VecDeque::new(),
            staged_units: 0,
            staged_bytes: 0,
            failure: None,
            is_behind: false,
        }
    }

    fn push(&mut self, unit: QueuedUnit) {
        self.staged_units += usize::from(unit.staged_bytes.is_some());
        self.staged_bytes += unit.staged_bytes.unwrap_or(0);
        self.units.push_back(unit);
    }

    /// Removes the first so many units, and returns their numbers.
    fn remove_first(&mut self, count: usize) -> Vec<u64> {
        let mut removed = Vec::new();
        for unit in self.units.drain(..count) {
            self.staged_units -= usize::from(unit.staged_bytes.is_some());
            self.staged_bytes -= unit.staged_bytes.unwrap_or(0);
            removed.push(unit.entry.unit);
        }
        removed
    }

    fn is_full(&self) -> bool {
        self.staged_units >= self.max_lag.units || self.staged_bytes >= self.max_lag.bytes
    }

    /// A sink that keeps up needs no limit here, because the archiver waits for it.
    fn has_room(&self) -> bool {
        !self.is_behind || !self.is_full() && self.cause_to_pause().is_none()
    }

    fn cause_to_pause(&self) -> Option<Fault> {
        let failure = self.failure.as_ref().filter(|failure| !failure.is_outage || self.is_full())?;
        let fault = match failure.is_outage && self.staged_units > 0 && self.max_lag.units > 0 {
            true => Fault::Retryable(format!(
                "{}. The sink `{}` has reached its `max_lag`, with {} units of {} bytes waiting",
                failure.fault, self.sink, self.staged_units, self.staged_bytes
            )),
            false => failure.fault.clone(),
        };
        Some(fault.on_behalf_of(self.actor.clone()))
    }
}

impl OutboxState {
    /// `sizes` has an entry for each queue that the unit has files for.
    fn add(&mut self, entry: &Arc<LedgerEntry>, sizes: BTreeMap<usize, Option<u64>>) {
        self.last_unit = self.last_unit.max(entry.unit);
        self.open_tasks.insert(entry.unit, sizes.len() + 1);
        for (queue, staged_bytes) in sizes {
            self.queues[queue].push(QueuedUnit { entry: entry.clone(), staged_bytes });
        }
    }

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
        let queues = sinks.map(|(sink, max_lag)| {
            Queue::new(sink, names::sink(app, sink), if can_lag { max_lag } else { MaxLag::NONE })
        });
        Self(watch::Sender::new(OutboxState { queues: queues.collect(), open_tasks: BTreeMap::new(), last_unit }))
    }

    fn change<T>(&self, change: impl FnOnce(&mut OutboxState) -> T) -> T {
        let mut result = None;
        self.0.send_modify(|state| result = Some(change(state)));
        result.expect("the change has been made")
    }

    async fn when<T>(&self, mut found: impl FnMut(&OutboxState) -> Option<T>) -> T {
        let mut result = None;
        let has_found = |state: &OutboxState| {
            result = found(state);
            result.is_some()
        };
        let _ = self.0.subscribe().wait_for(has_found).await;
        result.expect("the outbox holds the sender")
    }

    /// Takes units that have committed, in their order.
    pub(super) fn add(&self, app: &AppPlan, entries: &[Arc<LedgerEntry>]) {
        let sizes_by_queue = |entry: &Arc<LedgerEntry>| {
            let mut sizes = BTreeMap::<usize, Option<u64>>::new();
            for output in entry.outputs.iter().filter(|output| output.file.is_some() || output.sent_as.is_some()) {
                let staged = paths::staged(&app.workplace, entry.unit, &output.sink, output.part);
                let size = sizes.entry(queue_of(app, output)).or_default();
                if let Ok(file) = staged.metadata() {
                    *size.get_or_insert(0) += file.len();
                }
            }
            sizes
        };
        let sizes = Vec::from_iter(entries.iter().map(sizes_by_queue));
        self.change(|state| {
            for (entry, sizes) in entries.iter().zip(sizes) {
                state.add(entry, sizes);
            }
        });
    }

    /// Ends when the queue has units, or its last attempt has failed.
    pub(super) async fn wait_for_work(&self, queue: usize) {
        self.when(|state| {
            Some(&state.queues[queue]).filter(|queue| !queue.units.is_empty() || queue.failure.is_some()).map(drop)
        })
        .await;
    }

    pub(super) fn due(&self, queue: usize) -> Due {
        let state = self.0.borrow();
        let Queue { units, is_behind, .. } = &state.queues[queue];
        Due {
            entries: units.iter().take(MAX_UNITS_PER_ATTEMPT).map(|unit| unit.entry.clone()).collect(),
            // Not only right after the failure: all that recovery has left in the queue is from before the restart.
            is_retry: *is_behind,
            last_unit: units.get(MAX_UNITS_PER_ATTEMPT).map_or(state.last_unit, |next| next.entry.unit - 1),
        }
    }

    /// Records that the first so many units of the queue are published. Returns the units that are finished now.
    pub(super) fn published(&self, queue: usize, count: usize) -> Vec<u64> {
        self.change(|state| {
            let queue = &mut state.queues[queue];
            let published = queue.remove_first(count);
            queue.failure = None;
            queue.is_behind &= !queue.units.is_empty();
            state.complete_task(published.into_iter())
        })
    }

    pub(super) fn failed(&self, queue: usize, failure: Failure) {
        self.change(|state| {
            state.queues[queue].failure = Some(failure);
            state.queues[queue].is_behind = true;
        });
    }

    pub(super) fn failure(&self, queue: usize) -> Option<Fault> {
        self.0.borrow().queues[queue].failure.as_ref().map(|failure| failure.fault.clone())
    }

    /// Records that the input of these units is archived. Returns the units that are finished now.
    pub(super) fn archived(&self, entries: &[Arc<LedgerEntry>]) -> Vec<u64> {
        self.change(|state| state.complete_task(entries.iter().map(|entry| entry.unit)))
    }

    pub(super) fn is_unfinished(&self, unit: u64) -> bool {
        self.0.borrow().open_tasks.contains_key(&unit)
    }

    /// Ends when each sink has published the units up to this one, or is behind.
    pub(super) async fn published_or_behind(&self, unit: u64) {
        let is_past =
            |queue: &Queue| queue.is_behind || queue.units.front().is_none_or(|first| first.entry.unit > unit);
        self.when(|state| state.queues.iter().all(is_past).then_some(())).await;
    }

    /// Ends when the app may take one more unit.
    pub(super) async fn room(&self) {
        self.when(|state| state.queues.iter().all(Queue::has_room).then_some(())).await;
    }

    pub(super) fn has_room(&self) -> bool {
        self.0.borrow().queues.iter().all(Queue::has_room)
    }

    pub(super) fn is_any_sink_behind(&self) -> bool {
        self.0.borrow().queues.iter().any(|queue| queue.is_behind)
    }

    /// Why the app must pause, if it must.
    pub(super) fn cause_to_pause(&self) -> Option<Fault> {
        self.0.borrow().queues.iter().find_map(Queue::cause_to_pause)
    }

    /// Ends when the app must pause.
    pub(super) async fn must_pause(&self) -> Fault {
        self.when(|state| state.queues.iter().find_map(Queue::cause_to_pause)).await
    }

    /// The lag of each sink that is behind, by name.
    pub(super) fn lags(&self) -> BTreeMap<String, SinkLag> {
        let lag = |queue: &Queue| SinkLag {
            units: queue.staged_units as u64,
            bytes: queue.staged_bytes,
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

#[cfg(test)]
mod tests {
    use millrace_checkpoint::Outcome;

    use super::*;

    fn entry(unit: u64) -> Arc<LedgerEntry> {
        Arc::new(LedgerEntry {
            unit,
            committed_at: 0,
            input: None,
            replay: None,
            received: None,
            outcome: Outcome::Committed,
            books: Default::default(),
            handed_on: 0,
            held: 0,
            rejects: BTreeMap::new(),
            unknown_tags: 0,
            lookups: Vec::new(),
            outputs: Vec::new(),
            partial: Default::default(),
            steps: Default::default(),
            given_up: Default::default(),
            handling: Default::default(),
            correction: Default::default(),
            postings: Default::default(),
            step_times: Default::default(),
            rules: Default::default(),
        })
    }

    /// As recovery leaves it for one sink that is down, with a unit for each of these sizes.
    fn outbox_after_outage(max_units: usize, sizes: &[Option<u64>]) -> Outbox {
        let outbox = Outbox::default();
        let max_lag = MaxLag { units: max_units, bytes: u64::MAX };
        outbox.change(|state| {
            state.queues.push(Queue::new("far", "app.sink.far".into(), max_lag));
            for (unit, size) in (1..).zip(sizes) {
                state.add(&entry(unit), BTreeMap::from([(0, *size)]));
            }
        });
        outbox.failed(0, Failure { fault: Fault::Retryable("it is down".into()), is_outage: true });
        outbox
    }

    #[test]
    fn every_attempt_is_a_retry_until_the_sink_has_caught_up() {
        let outbox = outbox_after_outage(usize::MAX, &[Some(1); MAX_UNITS_PER_ATTEMPT + 1]);
        for expected in [MAX_UNITS_PER_ATTEMPT, 1] {
            let due = outbox.due(0);
            assert!(due.is_retry);
            assert_eq!(due.entries.len(), expected);
            outbox.published(0, expected);
        }
        assert!(!outbox.due(0).is_retry);
    }

    #[test]
    fn units_that_were_published_before_a_restart_are_no_lag() {
        let outbox = outbox_after_outage(2, &[None, None, Some(7)]);
        let lag = &outbox.lags()["far"];
        assert_eq!((lag.units, lag.bytes), (1, 7));
        assert_eq!(outbox.cause_to_pause(), None);
        assert_eq!(outbox.due(0).entries.len(), 3, "their refused rows may still have to be held");
        assert!(outbox_after_outage(2, &[None, Some(0), Some(7)]).cause_to_pause().is_some());
    }
}
