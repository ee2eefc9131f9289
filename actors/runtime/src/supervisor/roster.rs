//! What is known of each actor. It outlives the actor's restarts.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Semaphore;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ActorState {
    Running,
    /// Also while another actor of its app is stopped.
    Restarting,
    Stopped,
}

#[derive(Clone, Debug, Serialize)]
pub struct ActorStatus {
    pub name: String,
    pub state: ActorState,
    /// Restarts after its own failures.
    pub restarts: u64,
    pub last_error: Option<String>,
    #[serde(skip)]
    pub(crate) failures: u64,
}

pub(super) struct Member {
    pub(super) status: Mutex<ActorStatus>,
    /// One permit for each drill that has been accepted and has not struck yet.
    pub(super) drills: Semaphore,
}

#[derive(Default)]
pub(super) struct Roster(Mutex<Vec<Arc<Member>>>);

impl Roster {
    /// Keeps what is known of the actors that stay.
    pub(super) fn set(&self, names: Vec<String>) {
        let new = |name| {
            let status =
                ActorStatus { name, state: ActorState::Restarting, restarts: 0, last_error: None, failures: 0 };
            Arc::new(Member { status: Mutex::new(status), drills: Semaphore::new(0) })
        };
        let members = names.into_iter().map(|name| self.find(&name).unwrap_or_else(|| new(name))).collect();
        *self.0.lock() = members;
    }

    pub(super) fn find(&self, name: &str) -> Option<Arc<Member>> {
        self.0.lock().iter().find(|member| member.status.lock().name == name).cloned()
    }

    pub(super) fn statuses(&self) -> Vec<ActorStatus> {
        self.0.lock().iter().map(|member| member.status.lock().clone()).collect()
    }

    pub(super) fn change(&self, name: &str, change: impl FnOnce(&mut ActorStatus)) {
        if let Some(member) = self.find(name) {
            change(&mut member.status.lock());
        }
    }

    pub(super) fn set_all(&self, state: ActorState) {
        self.0.lock().iter().for_each(|member| member.status.lock().state = state);
    }
}
