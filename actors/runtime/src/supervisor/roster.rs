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
    /// Also while another actor of its app is stopped.
    #[default]
    Restarting,
    Stopped,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ActorStatus {
    pub name: String,
    pub state: ActorState,
    /// Restarts after its own failures.
    pub restarts: u64,
    pub last_error: Option<String>,
    /// Whether it has held work for too long without getting on.
    pub stalled: bool,
    /// Actors that share a thread have the same name here.
    pub thread: String,
    /// The operating system's, since the actor last started.
    pub thread_id: Option<u32>,
    /// How many records or rows it has handled since the server started.
    pub records: u64,
    /// The units or batches that wait for it or are in hand. For ingestion, the files that wait.
    pub queue: u64,
    #[serde(skip)]
    pub(crate) failures: u64,
}

/// What an actor has in hand.
pub(super) struct Work {
    pub(super) last_progress: Instant,
    /// Whether it only waits for others of its team, so that their progress counts as its own.
    pub(super) is_waiting: bool,
    /// The file to suspect if the actor panics.
    pub(super) file: Option<Arc<FileVersion>>,
}

pub(super) struct Member {
    pub(super) status: Mutex<ActorStatus>,
    pub(super) work: Mutex<Option<Work>>,
    /// One permit for each drill that has been accepted and has not struck yet.
    pub(super) drills: Semaphore,
}

#[derive(Default)]
pub(super) struct Roster(Mutex<Vec<(Arc<Member>, Policy)>>);

impl Roster {
    /// Keeps what is known of the actors that stay.
    pub(super) fn set(&self, actors: Vec<(String, Policy)>) {
        let new = |name: String| {
            let status = Mutex::new(ActorStatus { thread: name.clone(), name, ..ActorStatus::default() });
            Arc::new(Member { status, work: Mutex::default(), drills: Semaphore::new(0) })
        };
        let member = |(name, policy): (String, _)| (self.find(&name).unwrap_or_else(|| new(name)), policy);
        let members = actors.into_iter().map(member).collect();
        *self.0.lock() = members;
    }

    fn entry(&self, name: &str) -> Option<(Arc<Member>, Policy)> {
        self.0.lock().iter().find(|(member, _)| member.status.lock().name == name).cloned()
    }

    pub(super) fn find(&self, name: &str) -> Option<Arc<Member>> {
        self.entry(name).map(|(member, _)| member)
    }

    /// An actor that a reload has removed gets the policy of the team's first actor.
    pub(super) fn policy(&self, name: &str) -> Policy {
        self.entry(name).map_or_else(|| self.0.lock()[0].1, |(_, policy)| policy)
    }

    /// This is the watchdog. It needs no thread, so nothing that hangs can silence it.
    pub(super) fn statuses(&self) -> Vec<ActorStatus> {
        let members = self.0.lock();
        let teams_progress =
            members.iter().filter_map(|(member, _)| Some(member.work.lock().as_ref()?.last_progress)).max();
        let status = |(member, policy): &(Arc<Member>, Policy)| {
            let progress = |work: &Work| if work.is_waiting { teams_progress } else { Some(work.last_progress) };
            let idle_for = member.work.lock().as_ref().and_then(progress).map(|at| at.elapsed());
            ActorStatus { stalled: idle_for > Some(policy.stalled_after), ..member.status.lock().clone() }
        };
        members.iter().map(status).collect()
    }

    pub(super) fn change(&self, name: &str, change: impl FnOnce(&mut ActorStatus)) {
        if let Some(member) = self.find(name) {
            change(&mut member.status.lock());
        }
    }

    pub(super) fn set_all(&self, state: ActorState) {
        self.0.lock().iter().for_each(|(member, _)| member.status.lock().state = state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::supervisor::Life;

    #[test]
    fn an_actor_that_waits_for_another_is_stalled_only_if_that_one_is() {
        let roster = Roster::default();
        let policy = Policy::SAMPLE;
        roster.set(vec![("a".into(), policy), ("b".into(), policy)]);
        let stalled = |works: [(u32, bool); 2]| {
            for (name, (periods, is_waiting)) in ["a", "b"].into_iter().zip(works) {
                let last_progress = Instant::now() - policy.stalled_after * periods;
                *roster.find(name).unwrap().work.lock() = Some(Work { last_progress, is_waiting, file: None });
            }
            Vec::from_iter(roster.statuses().iter().map(|actor| actor.stalled))
        };
        assert_eq!(stalled([(2, false), (0, false)]), [true, false]);
        assert_eq!(stalled([(2, true), (0, false)]), [false, false]);
        assert_eq!(stalled([(2, true), (2, false)]), [true, true]);

        let pulse = Life::new(roster.find("b").unwrap()).pulse();
        pulse.heartbeat()();
        assert!(roster.statuses().iter().all(|actor| !actor.stalled), "a long send gets on");
    }
}
