//! The side of a supervisor that other threads use.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::actor_table::ActorTable;
use super::{ActorState, ActorStatus};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Health {
    #[default]
    Healthy,
    Paused(String),
    Stopped(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    #[error("there is no such actor")]
    NoSuchActor,
    #[error("the actor is stopped; restart it first")]
    Stopped,
}

#[derive(Default)]
pub(crate) struct SupervisorHandle {
    pub(super) actor_table: Arc<ActorTable>,
    pub(super) health: Mutex<Health>,
    commands: Mutex<Commands>,
    has_commands: Notify,
    /// Whether the supervisor is gone, and takes no more commands.
    pub(super) has_ended: watch::Sender<bool>,
}

/// Each command ends the running generation between two units.
#[derive(Default)]
pub(super) struct Commands {
    pub(super) restart: Vec<String>,
    /// Those who wait for the next generation. Dropping a sender wakes its waiter.
    pub(super) next_generation: Vec<oneshot::Sender<()>>,
    pub(super) shut_down: bool,
}

impl SupervisorHandle {
    pub(crate) fn actors(&self) -> Vec<ActorStatus> {
        self.actor_table.statuses()
    }

    pub(crate) fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Makes an actor panic. If the actor is restarting, it panics once it runs again.
    pub(crate) fn drill(&self, actor: &str) -> Result<(), CommandError> {
        let entry = self.actor_table.find(actor).ok_or(CommandError::NoSuchActor)?;
        if entry.status.lock().state == ActorState::Stopped {
            return Err(CommandError::Stopped);
        }
        entry.drills.add_permits(1);
        Ok(())
    }

    pub(crate) fn restart(&self, actor: &str) -> Result<(), CommandError> {
        self.actor_table.find(actor).ok_or(CommandError::NoSuchActor)?.status.lock().state = ActorState::Restarting;
        self.command(|commands| commands.restart.push(actor.to_owned()));
        Ok(())
    }

    /// Ends the current generation, and waits until the next has been prepared. It returns early if the actors are
    /// stopped or have been shut down.
    pub(crate) async fn next_generation(&self) {
        let (answer, answered) = oneshot::channel();
        self.command(|commands| commands.next_generation.push(answer));
        let mut has_ended = self.has_ended.subscribe();
        tokio::select! {
            _ = answered => {}
            _ = has_ended.wait_for(|has_ended| *has_ended) => {}
        }
    }

    pub(crate) fn shut_down(&self) {
        self.command(|commands| commands.shut_down = true);
    }

    fn command(&self, add: impl FnOnce(&mut Commands)) {
        add(&mut self.commands.lock());
        self.has_commands.notify_one();
    }

    /// Waits until there is a command, and leaves it in the queue.
    pub(super) async fn command_arrived(&self) {
        let is_empty = |commands: &Commands| {
            !commands.shut_down && commands.restart.is_empty() && commands.next_generation.is_empty()
        };
        while is_empty(&self.commands.lock()) {
            self.has_commands.notified().await;
        }
    }

    pub(super) fn take_commands(&self) -> Commands {
        std::mem::take(&mut *self.commands.lock())
    }
}
