//! The side of a supervisor that other threads use.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::roster::Roster;
use super::{ActorState, ActorStatus};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Condition {
    #[default]
    Well,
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
pub(crate) struct Handle {
    pub(super) roster: Arc<Roster>,
    pub(super) condition: Mutex<Condition>,
    orders: Mutex<Orders>,
    has_orders: Notify,
    /// Whether its supervisor is gone, and takes no more orders.
    pub(super) has_ended: watch::Sender<bool>,
}

/// Each of them ends the running generation between two units.
#[derive(Default)]
pub(super) struct Orders {
    pub(super) restart: Vec<String>,
    /// Dropping these answers them.
    pub(super) renew: Vec<oneshot::Sender<()>>,
    pub(super) shut_down: bool,
}

impl Handle {
    pub(crate) fn actors(&self) -> Vec<ActorStatus> {
        self.roster.statuses()
    }

    pub(crate) fn condition(&self) -> Condition {
        self.condition.lock().clone()
    }

    /// The drill waits for the actor through any restart, so it is never lost.
    pub(crate) fn drill(&self, actor: &str) -> Result<(), CommandError> {
        let member = self.roster.find(actor).ok_or(CommandError::NoSuchActor)?;
        if member.status.lock().state == ActorState::Stopped {
            return Err(CommandError::Stopped);
        }
        member.drills.add_permits(1);
        Ok(())
    }

    pub(crate) fn restart(&self, actor: &str) -> Result<(), CommandError> {
        self.roster.find(actor).ok_or(CommandError::NoSuchActor)?.status.lock().state = ActorState::Restarting;
        self.order(|orders| orders.restart.push(actor.to_owned()));
        Ok(())
    }

    /// Ends once the actors of today have ended and the next have been prepared for, unless the team is stopped or
    /// has been shut down.
    pub(crate) async fn renew(&self) {
        let (answer, answered) = oneshot::channel();
        self.order(|orders| orders.renew.push(answer));
        let mut has_ended = self.has_ended.subscribe();
        tokio::select! {
            _ = answered => {}
            _ = has_ended.wait_for(|has_ended| *has_ended) => {}
        }
    }

    pub(crate) fn shut_down(&self) {
        self.order(|orders| orders.shut_down = true);
    }

    fn order(&self, add: impl FnOnce(&mut Orders)) {
        add(&mut self.orders.lock());
        self.has_orders.notify_one();
    }

    /// Ends when an order is waiting, and leaves it there.
    pub(super) async fn ordered(&self) {
        let is_empty = |orders: &Orders| !orders.shut_down && orders.restart.is_empty() && orders.renew.is_empty();
        while is_empty(&self.orders.lock()) {
            self.has_orders.notified().await;
        }
    }

    pub(super) fn take_orders(&self) -> Orders {
        std::mem::take(&mut *self.orders.lock())
    }
}
