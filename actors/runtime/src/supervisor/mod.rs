//! Keeps a team of actors alive. When one of them ends they all do, and start again from the last commit.

mod generation;
mod handle;
mod policy;
mod roster;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use millrace_connectors::disk::identity::FileVersion;
use millrace_connectors::fault::Fault;
use tokio::sync::{oneshot, watch};

use generation::{Exit, Reason};
use verdict::{History, Next};

pub(crate) use generation::{Generation, Life, Pulse, address};
pub use handle::CommandError;
pub(crate) use handle::{Condition, Handle};
pub(crate) use policy::Policy;
pub use roster::{ActorState, ActorStatus};
pub use verdict::Memory;

const TICK: Duration = Duration::from_millis(250);
/// How long a paused team must run without a fault to count as well again, if it has no work to show.
const PROBATION: Duration = Duration::from_secs(1);

/// Actors that stand and fall together.
pub trait Team {
    /// What its actors need that is slow to get, such as an open database.
    type Prepared: Send + 'static;

    /// Their names and policies, which `prepare` may change. The first answers for `prepare`.
    fn members(&self) -> Vec<(String, Policy)>;

    /// Work for a thread that may block. It runs when no actor of the team does, on the first one's `pulse`.
    fn prepare(&mut self, pulse: Pulse) -> impl FnOnce() -> Result<Self::Prepared, Fault> + Send + 'static;

    /// Starts the actors. The future ends when they have nothing left to do, which `wind_down` hastens.
    fn start(
        &mut self,
        prepared: Self::Prepared,
        generation: &mut Generation,
        wind_down: watch::Receiver<bool>,
    ) -> Result<LocalBoxFuture<'static, Result<(), Fault>>, Fault>;

    /// A number that grows as work gets done, and whether any is in hand.
    fn progress(&self) -> (u64, bool);

    /// Hears that an actor panicked with this file in hand. Returns why the team must stop, if it must.
    fn blame(&mut self, _file: &FileVersion, _panic: &str) -> Option<String> {
        None
    }

    /// Hears what a supervisor on another node would have to know, whenever that has changed. It must not block.
    fn remember(&self, _memory: Memory) {}
}

/// Hears of panics, and counts them over all runs of the server.
pub trait FailureListener {
    /// By actor.
    fn failures(&self) -> BTreeMap<String, u64>;

    /// `failures` includes this one. The future ends when the news is on disk.
    fn actor_failed(&self, actor: &str, failures: u64, error: &str) -> LocalBoxFuture<'_, ()>;
}

pub struct Supervisor<T> {
    team: T,
    handle: Arc<Handle>,
    history: History,
    /// Whether to wait for surroundings and operators, or to give up.
    is_patient: bool,
    /// Of each app that hears of its actors' failures.
    reported_to: Vec<Box<dyn FailureListener + Send>>,
}

impl<T> Drop for Supervisor<T> {
    fn drop(&mut self) {
        self.handle.has_ended.send_replace(true);
    }
}

impl<T: Team> Supervisor<T> {
    pub(crate) fn new(team: T, is_patient: bool) -> Self {
        let handle = Handle::default();
        handle.roster.set(team.members());
        Self { team, handle: Arc::new(handle), history: History::default(), is_patient, reported_to: Vec::new() }
    }

    /// Its actors' failures become alerts of this app, and are counted on from those of earlier runs.
    pub fn report_to(&mut self, incidents: impl FailureListener + Send + 'static) {
        for (actor, failures) in incidents.failures() {
            self.handle.roster.change(&actor, |status| status.failures = status.failures.max(failures));
        }
        self.reported_to.push(Box::new(incidents));
    }

    /// Goes on where an earlier supervisor of the team has left off.
    pub(crate) fn recall(&mut self, memory: Memory) {
        if let Some(cause) = self.history.recall(memory, &self.handle.roster) {
            *self.handle.condition.lock() = Condition::Stopped(cause);
        }
    }

    pub(crate) fn handle(&self) -> Arc<Handle> {
        self.handle.clone()
    }

    /// Ends when the team has finished or is shut down; or, unless patient, with why it cannot go on.
    pub async fn run(mut self) -> Result<(), String> {
        let is_stopped = matches!(self.handle.condition(), Condition::Stopped(_));
        let Some(mut renewals) = (if is_stopped { self.rest(None).await } else { Some(Vec::new()) }) else {
            return Ok(());
        };
        loop {
            let (mut exits, has_finished) = self.live_one_generation(renewals).await;
            if has_finished && exits.iter().all(|exit| exit.reason == Reason::Dismissed) {
                return Ok(());
            }
            exits.iter_mut().for_each(|exit| self.blame(exit));
            self.report_failures(&exits).await;
            let (condition, delay) = match self.history.judge(&exits, Instant::now(), &self.handle.roster) {
                Next::Restart(delay) => (self.handle.condition(), Some(delay)),
                Next::Pause(cause, delay) => (Condition::Paused(cause), Some(delay)),
                Next::Stop(cause) => (Condition::Stopped(cause), None),
            };
            *self.handle.condition.lock() = condition.clone();
            if exits.iter().any(|exit| exit.reason.failure().is_some()) {
                self.team.remember(self.history.memory(&self.handle.roster));
            }
            if let (Condition::Paused(cause) | Condition::Stopped(cause), false) = (condition, self.is_patient) {
                return Err(cause);
            }
            let Some(waiting) = self.rest(delay).await else { return Ok(()) };
            renewals = waiting;
        }
    }

    fn blame(&mut self, Exit { actor, reason }: &mut Exit) {
        if let Reason::Panic { message, file: Some(file), is_hopeless } = reason
            && let Some(cause) = self.team.blame(file, &format!("{actor} {message}"))
        {
            *message = cause;
            *is_hopeless = true;
        }
    }

    /// Before a failure shows anywhere else, its alert is on disk.
    async fn report_failures(&self, exits: &[Exit]) {
        for (actor, error) in exits.iter().filter_map(|exit| Some((&exit.actor, exit.reason.failure()?))) {
            let earlier = self.handle.roster.find(actor).map_or(0, |member| member.status.lock().failures);
            for incidents in &self.reported_to {
                incidents.actor_failed(actor, earlier + 1, error).await;
            }
        }
    }

    /// Waits out the delay, or without one for an operator. Returns who waits for a renewal, or `None` to shut down.
    async fn rest(&mut self, delay: Option<Duration>) -> Option<Vec<oneshot::Sender<()>>> {
        loop {
            let _ = tokio::time::timeout(delay.unwrap_or(Duration::MAX), self.handle.ordered()).await;
            let orders = self.handle.take_orders();
            if orders.shut_down {
                return None;
            }
            if !orders.restart.is_empty() {
                tracing::info!("restarting at an operator's request: {}", orders.restart.join(", "));
                self.history.forgive(&orders.restart);
                self.team.remember(self.history.memory(&self.handle.roster));
                *self.handle.condition.lock() = Condition::Well;
            } else if delay.is_none() {
                continue;
            }
            return Some(orders.renew);
        }
    }

    fn first_actor(&self) -> String {
        self.team.members().swap_remove(0).0
    }

    async fn prepare(&mut self) -> Result<T::Prepared, Reason> {
        let first = self.handle.roster.find(&self.first_actor()).map(Life::new);
        let prepare = self.team.prepare(first.as_ref().map(Life::pulse).unwrap_or_default());
        first.iter().for_each(|life| life.working(None));
        let prepared = tokio::task::spawn_blocking(prepare).await;
        first.iter().for_each(Life::idle);
        self.handle.roster.set(self.team.members());
        match prepared {
            Ok(prepared) => prepared.map_err(Reason::Fault),
            Err(error) => Err(Reason::of_panic(&*error.try_into_panic().unwrap_or(Box::new(())), None)),
        }
    }

    /// Every actor's exit, and whether the team ran out of work by itself.
    async fn live_one_generation(&mut self, renewals: Vec<oneshot::Sender<()>>) -> (Vec<Exit>, bool) {
        let prepared = match self.prepare().await {
            Ok(prepared) => prepared,
            Err(reason) => return (vec![Exit::new(self.first_actor(), reason)], false),
        };
        let mut generation = Generation::new(self.handle.roster.clone());
        let wind_down = watch::Sender::new(false);
        let mut work = match self.team.start(prepared, &mut generation, wind_down.subscribe()) {
            Ok(work) => work,
            Err(fault) => std::future::ready(Err(fault)).boxed_local(),
        };
        self.handle.roster.set_all(ActorState::Running);
        drop(renewals);

        let started = Instant::now();
        let done_at_start = self.team.progress().0;
        let mut ticks = tokio::time::interval(TICK);
        let first_exit = loop {
            tokio::select! {
                exit = generation.next_exit() => break Some(exit),
                result = &mut work => break result.err().map(|fault| Exit::new(self.first_actor(), Reason::Fault(fault))),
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
        if let Condition::Paused(cause) = &*condition
            && (done > done_at_start || !has_work && started.elapsed() > PROBATION)
        {
            tracing::info!("this has cleared: {cause}");
            self.history.recovered();
            *condition = Condition::Well;
        }
    }
}
