//! Keeps a team of actors alive. When one of them ends they all do, and start again from the last commit.

mod generation;
mod policy;
mod roster;
mod verdict;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::fault::Fault;
use generation::{Exit, Reason};
use roster::Roster;
use verdict::{History, Next};

pub(crate) use generation::{Generation, Life, address};
pub(crate) use policy::Policy;
pub use roster::{ActorState, ActorStatus};

const TICK: Duration = Duration::from_millis(250);
/// How long a paused team must run without a fault to count as well again, if it has no work to show.
const PROBATION: Duration = Duration::from_secs(1);

/// Actors that stand and fall together.
pub(crate) trait Team {
    /// What its actors need that is slow to get, such as an open database.
    type Prepared: Send + 'static;

    /// The first answers for `prepare`.
    fn actor_names(&self) -> Vec<String>;

    fn policy(&self) -> Policy;

    /// Work for a thread that may block. It runs when no actor of the team does.
    fn prepare(&mut self) -> impl FnOnce() -> Result<Self::Prepared, Fault> + Send + 'static;

    /// Starts the actors. The future ends when they have nothing left to do, which `wind_down` hastens.
    fn start(
        &mut self,
        prepared: Self::Prepared,
        generation: &mut Generation,
        wind_down: watch::Receiver<bool>,
    ) -> Result<LocalBoxFuture<'static, Result<(), Fault>>, Fault>;

    /// A number that grows as work gets done, and whether any is in hand.
    fn progress(&self) -> (u64, bool);
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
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

/// The side of a supervisor that other threads use.
pub(crate) struct Handle {
    roster: Arc<Roster>,
    condition: Mutex<Condition>,
    orders: Mutex<Orders>,
    has_orders: Notify,
}

#[derive(Default)]
struct Orders {
    restart: Vec<String>,
    shut_down: bool,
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

    pub(crate) fn shut_down(&self) {
        self.order(|orders| orders.shut_down = true);
    }

    fn order(&self, add: impl FnOnce(&mut Orders)) {
        add(&mut self.orders.lock());
        self.has_orders.notify_one();
    }

    /// Ends when an order is waiting, and leaves it there.
    async fn ordered(&self) {
        while !self.is_ordered() {
            self.has_orders.notified().await;
        }
    }

    fn is_ordered(&self) -> bool {
        let orders = self.orders.lock();
        orders.shut_down || !orders.restart.is_empty()
    }
}

pub(crate) struct Supervisor<T> {
    team: T,
    handle: Arc<Handle>,
    history: History,
    /// Whether to wait for surroundings and operators, or to give up.
    is_patient: bool,
}

impl<T: Team> Supervisor<T> {
    pub(crate) fn new(team: T, is_patient: bool) -> Self {
        let roster = Arc::new(Roster::default());
        roster.set(team.actor_names());
        let handle = Handle {
            roster,
            condition: Mutex::new(Condition::Well),
            orders: Mutex::default(),
            has_orders: Notify::new(),
        };
        Self { team, handle: Arc::new(handle), history: History::default(), is_patient }
    }

    pub(crate) fn handle(&self) -> Arc<Handle> {
        self.handle.clone()
    }

    /// Ends when the team has finished or is shut down; or, unless patient, with why it cannot go on.
    pub(crate) async fn run(mut self) -> Result<(), String> {
        loop {
            let (exits, has_finished) = self.live_one_generation().await;
            let is_clean = exits.iter().all(|exit| exit.reason == Reason::Dismissed);
            if is_clean && has_finished {
                return Ok(());
            }
            let next = self.history.judge(&exits, self.team.policy(), Instant::now(), &self.handle.roster);
            let (condition, delay) = match next {
                Next::Restart(delay) => (None, Some(delay)),
                Next::Pause(cause, _) | Next::Stop(cause) if !self.is_patient => return Err(cause),
                Next::Pause(cause, delay) => (Some(Condition::Paused(cause)), Some(delay)),
                Next::Stop(cause) => (Some(Condition::Stopped(cause)), None),
            };
            if let Some(condition) = condition {
                *self.handle.condition.lock() = condition;
            }
            let _ = tokio::time::timeout(delay.unwrap_or(Duration::MAX), self.handle.ordered()).await;
            let orders = std::mem::take(&mut *self.handle.orders.lock());
            if orders.shut_down {
                return Ok(());
            }
            if !orders.restart.is_empty() {
                tracing::info!("restarting at an operator's request: {}", orders.restart.join(", "));
                self.history.forgive(&orders.restart);
                *self.handle.condition.lock() = Condition::Well;
            }
        }
    }

    /// Every actor's exit, and whether the team ran out of work by itself.
    async fn live_one_generation(&mut self) -> (Vec<Exit>, bool) {
        let blame_first = |team: &T, reason| Exit { actor: team.actor_names().swap_remove(0), reason };
        let prepared = match tokio::task::spawn_blocking(self.team.prepare()).await {
            Ok(Ok(prepared)) => prepared,
            Ok(Err(fault)) => return (vec![blame_first(&self.team, Reason::Fault(fault))], false),
            Err(panic) => {
                let message = panic.try_into_panic().map(|payload| generation::panic_message(&*payload));
                return (vec![blame_first(&self.team, Reason::Panic(message.unwrap_or_default()))], false);
            }
        };
        let (mut generation, wind_down) = (Generation::new(self.handle.roster.clone()), watch::Sender::new(false));
        let mut work = match self.team.start(prepared, &mut generation, wind_down.subscribe()) {
            Ok(work) => work,
            Err(fault) => std::future::ready(Err(fault)).boxed_local(),
        };
        self.handle.roster.set_all(ActorState::Running);

        let (started, done_at_start) = (Instant::now(), self.team.progress().0);
        let mut ticks = tokio::time::interval(TICK);
        let first_exit = loop {
            tokio::select! {
                exit = generation.next_exit() => break Some(exit),
                result = &mut work => break result.err().map(|fault| blame_first(&self.team, Reason::Fault(fault))),
                () = self.handle.ordered(), if !*wind_down.borrow() => drop(wind_down.send_replace(true)),
                _ = ticks.tick() => self.check_recovery(done_at_start, started),
            }
        };
        self.check_recovery(done_at_start, Instant::now());
        self.handle.roster.set_all(ActorState::Restarting);
        drop(work);
        let has_finished = first_exit.is_none() && !*wind_down.borrow();
        (first_exit.into_iter().chain(generation.end().await).collect(), has_finished)
    }

    /// A paused team stays paused through its retries, until one gets somewhere.
    fn check_recovery(&mut self, done_at_start: u64, started: Instant) {
        let (done, has_work) = self.team.progress();
        let mut condition = self.handle.condition.lock();
        if matches!(*condition, Condition::Paused(_))
            && (done > done_at_start || !has_work && started.elapsed() > PROBATION)
        {
            tracing::info!("{} works again", self.team.actor_names()[0]);
            self.history.recovered();
            *condition = Condition::Well;
        }
    }
}
