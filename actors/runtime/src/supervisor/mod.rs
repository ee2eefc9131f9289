//! Keeps a set of actors alive. When one of them ends they all do, and they start again from the last commit.

mod actor_table;
mod generation;
mod handle;
mod link;
mod policy;
mod restarts;
mod scheduling;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use millrace_connectors::api::Heartbeat;
use millrace_connectors::disk::identity::FileVersion;
use millrace_connectors::fault::Fault;
use tokio::sync::{oneshot, watch};

use generation::{Exit, ExitReason};
use restarts::{Decision, RestartTracker};

pub use actor_table::{ActorState, ActorStatus};
pub(crate) use generation::{Generation, address, on_behalf_of};
pub use handle::CommandError;
pub(crate) use handle::{Health, SupervisorHandle};
pub(crate) use link::SupervisorLink;
pub(crate) use policy::Policy;
pub use restarts::RestartHistory;

/// How often a paused set is checked for recovery, which can consist of time passing without a fault.
const TICK: Duration = Duration::from_millis(250);
/// A paused set that has no work counts as healthy again after it has run for this long without a fault.
const RECOVERY_PERIOD: Duration = Duration::from_secs(1);

/// Actors that are started, ended and restarted together, like a failover region.
pub trait ActorSet {
    /// What the actors need that is slow to get, such as an open database.
    type Prepared: Send + 'static;

    /// The actors' names and policies, which `prepare` may change. A failure of `prepare` counts against the first
    /// actor.
    fn actors(&self) -> Vec<(String, Policy)>;

    /// Returns work for a thread that may block. It runs while no actor does. `heartbeat` is the first actor's.
    fn prepare(&mut self, heartbeat: Heartbeat) -> impl FnOnce() -> Result<Self::Prepared, Fault> + Send + 'static;

    /// Starts the actors. The future ends when they have nothing left to do. `wind_down` asks them to finish early.
    fn start(
        &mut self,
        prepared: Self::Prepared,
        generation: &mut Generation,
        wind_down: watch::Receiver<bool>,
    ) -> Result<LocalBoxFuture<'static, Result<(), Fault>>, Fault>;

    /// A number that grows as work is done, and whether there is work in flight.
    fn progress(&self) -> (u64, bool);

    /// Is called when an actor has panicked on this file. Returns why the actors must stop, if they must.
    fn record_panic(&mut self, _file: &FileVersion, _panic: &str) -> Option<String> {
        None
    }

    /// Is called whenever the history changes that a supervisor on another node would need. It must not block.
    fn save_restart_history(&self, _restart_history: RestartHistory) {}
}

/// Is told of panics, and counts them over all runs of the server.
pub trait FailureListener {
    /// The number of failures so far, by actor.
    fn failures(&self) -> BTreeMap<String, u64>;

    /// `failures` includes this one. The future ends when the failure is on disk.
    fn actor_failed(&self, actor: &str, failures: u64, error: &str) -> LocalBoxFuture<'_, ()>;
}

/// For work that no watchdog watches.
pub(crate) fn no_heartbeat() -> Heartbeat {
    Arc::new(|| {})
}

/// Why a supervisor that may not wait has given up.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct GaveUp(String);

pub struct Supervisor<T> {
    actor_set: T,
    handle: Arc<SupervisorHandle>,
    restarts: RestartTracker,
    /// Whether to retry faults and wait for operators. Otherwise the supervisor gives up at the first pause or stop.
    keeps_running: bool,
    /// One for each app that is told of these actors' failures.
    failure_listeners: Vec<Box<dyn FailureListener + Send>>,
}

impl<T> Drop for Supervisor<T> {
    fn drop(&mut self) {
        self.handle.has_ended.send_replace(true);
    }
}

impl<T: ActorSet> Supervisor<T> {
    pub(crate) fn new(actor_set: T, keeps_running: bool) -> Self {
        let handle = SupervisorHandle::default();
        handle.actor_table.set(actor_set.actors());
        Self {
            actor_set,
            handle: Arc::new(handle),
            restarts: RestartTracker::default(),
            keeps_running,
            failure_listeners: Vec::new(),
        }
    }

    /// Reports the actors' failures to this listener, and continues its counts from earlier runs.
    pub fn report_to(&mut self, listener: impl FailureListener + Send + 'static) {
        for (actor, failures) in listener.failures() {
            self.handle.actor_table.change(&actor, |status| status.failures = status.failures.max(failures));
        }
        self.failure_listeners.push(Box::new(listener));
    }

    /// Continues from the history of an earlier supervisor of the same actors.
    pub(crate) fn restore(&mut self, restart_history: RestartHistory) {
        if let Some(cause) = self.restarts.restore(restart_history, &self.handle.actor_table) {
            *self.handle.health.lock() = Health::Stopped(cause);
        }
    }

    pub(crate) fn handle(&self) -> Arc<SupervisorHandle> {
        self.handle.clone()
    }

    /// Runs until the actors have finished or are shut down. It fails only without `keeps_running`.
    pub async fn run(mut self) -> Result<(), GaveUp> {
        let is_stopped = matches!(self.handle.health(), Health::Stopped(_));
        let Some(mut waiters) = (if is_stopped { self.wait_to_restart(None).await } else { Some(Vec::new()) }) else {
            return Ok(());
        };
        loop {
            let (mut exits, has_finished) = self.run_generation(waiters).await;
            if has_finished && exits.iter().all(|exit| exit.reason == ExitReason::Cancelled) {
                return Ok(());
            }
            exits.iter_mut().for_each(|exit| self.record_panic(exit));
            self.report_failures(&exits).await;
            let (health, delay) = match self.restarts.decide(&exits, Instant::now(), &self.handle.actor_table) {
                Decision::Restart(delay) => (self.handle.health(), Some(delay)),
                Decision::Pause(cause, delay) => (Health::Paused(cause), Some(delay)),
                Decision::Stop(cause) => (Health::Stopped(cause), None),
            };
            *self.handle.health.lock() = health.clone();
            if exits.iter().any(|exit| exit.reason.failure().is_some()) {
                self.actor_set.save_restart_history(self.restarts.restart_history(&self.handle.actor_table));
            }
            if let (Health::Paused(cause) | Health::Stopped(cause), false) = (health, self.keeps_running) {
                return Err(GaveUp(cause));
            }
            let Some(waiting) = self.wait_to_restart(delay).await else { return Ok(()) };
            waiters = waiting;
        }
    }

    fn record_panic(&mut self, Exit { actor, reason }: &mut Exit) {
        if let ExitReason::Panic { message, file: Some(file), is_fatal } = reason
            && let Some(cause) = self.actor_set.record_panic(file, &format!("{actor} {message}"))
        {
            *message = cause;
            *is_fatal = true;
        }
    }

    /// A failure's alert is on disk before the failure shows anywhere else.
    async fn report_failures(&self, exits: &[Exit]) {
        for (actor, error) in exits.iter().filter_map(|exit| Some((&exit.actor, exit.reason.failure()?))) {
            let earlier = self.handle.actor_table.find(actor).map_or(0, |entry| entry.status.lock().failures);
            for listener in &self.failure_listeners {
                listener.actor_failed(actor, earlier + 1, error).await;
            }
        }
    }

    /// Waits for the delay, or without one for an operator. Returns those who wait for the next generation, or `None`
    /// to shut down.
    async fn wait_to_restart(&mut self, delay: Option<Duration>) -> Option<Vec<oneshot::Sender<()>>> {
        loop {
            let _ = tokio::time::timeout(delay.unwrap_or(Duration::MAX), self.handle.command_arrived()).await;
            let commands = self.handle.take_commands();
            if commands.shut_down {
                return None;
            }
            if !commands.restart.is_empty() {
                tracing::info!("restarting at an operator's request: {}", commands.restart.join(", "));
                self.restarts.reset_budgets(&commands.restart);
                self.actor_set.save_restart_history(self.restarts.restart_history(&self.handle.actor_table));
                *self.handle.health.lock() = Health::Healthy;
            } else if delay.is_none() {
                continue;
            }
            return Some(commands.next_generation);
        }
    }

    fn first_actor(&self) -> String {
        self.actor_set.actors().swap_remove(0).0
    }

    async fn prepare(&mut self) -> Result<T::Prepared, ExitReason> {
        let first = self.handle.actor_table.find(&self.first_actor()).map(SupervisorLink::new);
        let heartbeat = first.as_ref().map_or_else(no_heartbeat, SupervisorLink::heartbeat);
        let prepare = self.actor_set.prepare(heartbeat);
        first.iter().for_each(|link| link.working(None));
        let prepared = tokio::task::spawn_blocking(prepare).await;
        first.iter().for_each(SupervisorLink::idle);
        self.handle.actor_table.set(self.actor_set.actors());
        match prepared {
            Ok(prepared) => prepared.map_err(ExitReason::Fault),
            Err(error) => Err(ExitReason::of_panic(&*error.try_into_panic().unwrap_or(Box::new(())), None)),
        }
    }

    /// Returns every actor's exit, and whether the actors ran out of work by themselves.
    async fn run_generation(&mut self, waiters: Vec<oneshot::Sender<()>>) -> (Vec<Exit>, bool) {
        let prepared = match self.prepare().await {
            Ok(prepared) => prepared,
            Err(reason) => return (vec![Exit::new(self.first_actor(), reason)], false),
        };
        let mut generation = Generation::new(self.handle.actor_table.clone());
        let wind_down = watch::Sender::new(false);
        let mut work = match self.actor_set.start(prepared, &mut generation, wind_down.subscribe()) {
            Ok(work) => work,
            Err(fault) => std::future::ready(Err(fault)).boxed_local(),
        };
        self.handle.actor_table.set_all(ActorState::Running);
        drop(waiters);

        let started = Instant::now();
        let done_at_start = self.actor_set.progress().0;
        let mut ticks = tokio::time::interval(TICK);
        let first_exit = loop {
            tokio::select! {
                exit = generation.next_exit() => break Some(exit),
                result = &mut work => {
                    break result.err().map(|fault| Exit::new(self.first_actor(), ExitReason::Fault(fault)));
                }
                () = self.handle.command_arrived(), if !*wind_down.borrow() => drop(wind_down.send_replace(true)),
                _ = ticks.tick() => self.check_recovery(done_at_start, started),
            }
        };
        self.check_recovery(done_at_start, Instant::now());
        self.handle.actor_table.set_all(ActorState::Restarting);
        drop(work);
        let has_finished = first_exit.is_none() && !*wind_down.borrow();
        (first_exit.into_iter().chain(generation.end().await).collect(), has_finished)
    }

    /// A paused set stays paused through its retries, until one of them makes progress.
    fn check_recovery(&mut self, done_at_start: u64, started: Instant) {
        let (done, has_work) = self.actor_set.progress();
        let mut health = self.handle.health.lock();
        if let Health::Paused(cause) = &*health
            && (done > done_at_start || !has_work && started.elapsed() > RECOVERY_PERIOD)
        {
            tracing::info!("the pause has ended; its cause was: {cause}");
            self.restarts.recovered();
            *health = Health::Healthy;
        }
    }
}
