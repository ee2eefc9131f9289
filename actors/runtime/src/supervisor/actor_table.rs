//! What is known of each actor. It outlives the actor's restarts.

use std::sync::Arc;
use std::time::Instant;

use millrace_connectors::disk::identity::FileVersion;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::Policy;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ActorState {
    Running,
    /// An actor also has this state while another actor of its app is stopped, which `waits_for` then names.
    #[default]
    Restarting,
    Stopped,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ActorStatus {
    pub name: String,
    pub state: ActorState,
    /// How often the actor was restarted after its own failures.
    pub restarts: u64,
    pub last_error: Option<String>,
    /// When that error happened.
    pub last_error_at: Option<String>,
    /// The stopped actor that keeps this one from restarting.
    pub waits_for: Option<String>,
    /// Whether the actor has work and has made no progress for `stalled_after`.
    pub stalled: bool,
    /// The name of the actor's thread. Actors that share a thread have the same name here.
    pub thread: String,
    /// The operating system's ID of the thread, as of the actor's last start.
    pub thread_id: Option<u32>,
    /// How many records or rows the actor has handled since the server started.
    pub records: u64,
    /// How many units or batches wait for the actor or are being handled. For ingestion, it is the files that wait.
    pub queue: u64,
    #[serde(skip)]
    pub(crate) failures: u64,
}

/// What an actor is working on.
pub(super) struct CurrentWork {
    pub(super) last_progress: Instant,
    /// Whether the actor only waits for other actors of its set. Their progress then counts as its own.
    pub(super) is_waiting: bool,
    /// The file to suspect if the actor panics.
    pub(super) file: Option<Arc<FileVersion>>,
}

pub(super) struct ActorEntry {
    pub(super) status: Mutex<ActorStatus>,
    pub(super) work: Mutex<Option<CurrentWork>>,
    /// One permit for each drill that has been accepted and has not happened yet.
    pub(super) drills: Semaphore,
}

impl ActorEntry {
    pub(super) fn record_progress(&self) {
        if let Some(work) = &mut *self.work.lock() {
            work.last_progress = Instant::now();
        }
    }
}

#[derive(Default)]
pub(super) struct ActorTable(Mutex<Vec<(Arc<ActorEntry>, Policy)>>);

impl ActorTable {
    /// Replaces the list of actors. Those that stay keep their status.
    pub(super) fn set(&self, actors: Vec<(String, Policy)>) {
        let new = |name: String| {
            let status = Mutex::new(ActorStatus { thread: name.clone(), name, ..ActorStatus::default() });
            Arc::new(ActorEntry { status, work: Mutex::default(), drills: Semaphore::new(0) })
        };
        let entry = |(name, policy): (String, _)| (self.find(&name).unwrap_or_else(|| new(name)), policy);
        let actors = actors.into_iter().map(entry).collect();
        *self.0.lock() = actors;
    }

    fn entry(&self, name: &str) -> Option<(Arc<ActorEntry>, Policy)> {
        self.0.lock().iter().find(|(entry, _)| entry.status.lock().name == name).cloned()
    }

    pub(super) fn find(&self, name: &str) -> Option<Arc<ActorEntry>> {
        self.entry(name).map(|(entry, _)| entry)
    }

    /// An actor that a reload has removed gets the policy of the first actor.
    pub(super) fn policy(&self, name: &str) -> Policy {
        self.entry(name).map_or_else(|| self.0.lock()[0].1, |(_, policy)| policy)
    }

    /// This is the watchdog: it finds the stalled actors when asked. It has no thread, so nothing that hangs can
    /// silence it.
    pub(super) fn statuses(&self) -> Vec<ActorStatus> {
        let actors = self.0.lock();
        let latest_progress =
            actors.iter().filter_map(|(entry, _)| Some(entry.work.lock().as_ref()?.last_progress)).max();
        let stopped = actors.iter().find_map(|(entry, _)| {
            let status = entry.status.lock();
            (status.state == ActorState::Stopped).then(|| status.name.clone())
        });
        let status = |(entry, policy): &(Arc<ActorEntry>, Policy)| {
            let progress =
                |work: &CurrentWork| if work.is_waiting { latest_progress } else { Some(work.last_progress) };
            let idle_for = entry.work.lock().as_ref().and_then(progress).map(|at| at.elapsed());
            let status = entry.status.lock().clone();
            let waits_for = stopped.clone().filter(|_| status.state == ActorState::Restarting);
            ActorStatus { stalled: idle_for > Some(policy.stalled_after), waits_for, ..status }
        };
        actors.iter().map(status).collect()
    }

    pub(super) fn change(&self, name: &str, change: impl FnOnce(&mut ActorStatus)) {
        if let Some(entry) = self.find(name) {
            change(&mut entry.status.lock());
        }
    }

    pub(super) fn set_all(&self, state: ActorState) {
        self.0.lock().iter().for_each(|(entry, _)| entry.status.lock().state = state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::supervisor::SupervisorLink;

    #[test]
    fn an_actor_that_waits_for_another_is_stalled_only_if_that_one_is() {
        let actor_table = ActorTable::default();
        let policy = Policy::SAMPLE;
        actor_table.set(vec![("a".into(), policy), ("b".into(), policy)]);
        let stalled = |works: [(u32, bool); 2]| {
            for (name, (periods, is_waiting)) in ["a", "b"].into_iter().zip(works) {
                let last_progress = Instant::now() - policy.stalled_after * periods;
                *actor_table.find(name).unwrap().work.lock() =
                    Some(CurrentWork { last_progress, is_waiting, file: None });
            }
            Vec::from_iter(actor_table.statuses().iter().map(|actor| actor.stalled))
        };
        assert_eq!(stalled([(2, false), (0, false)]), [true, false]);
        assert_eq!(stalled([(2, true), (0, false)]), [false, false]);
        assert_eq!(stalled([(2, true), (2, false)]), [true, true]);

        SupervisorLink::new(actor_table.find("b").unwrap()).heartbeat()();
        assert!(actor_table.statuses().iter().all(|actor| !actor.stalled), "a long send makes progress");
    }
}
