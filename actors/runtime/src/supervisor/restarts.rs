//! Decides whether to restart, pause or stop when a generation has ended.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use millrace_connectors::clock;
use millrace_connectors::fault::Fault;
use serde::{Deserialize, Serialize};

use super::actor_table::ActorTable;
use super::generation::{Exit, ExitReason};
use super::policy::RestartBudget;
use super::{ActorState, ActorStatus};

/// The variants are ordered from the mildest to the most severe. Of several exits, the most severe decides.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Decision {
    Restart(Duration),
    Pause(String, Duration),
    Stop(String),
}

/// What the next supervisor must know of the actors' panics, by actor.
pub type RestartHistory = BTreeMap<String, ActorRestarts>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ActorRestarts {
    /// In microseconds since the epoch.
    failed_at: Vec<i64>,
    restarts: u64,
    failures: u64,
    last_error: Option<String>,
    is_stopped: bool,
}

#[derive(Default)]
pub(super) struct RestartTracker {
    budgets: HashMap<String, RestartBudget>,
    /// The retryable faults since the actors last made progress.
    retries: usize,
}

fn used_up(actor: &str, error: &str) -> String {
    format!("{actor} has used up its restarts; it last {error}")
}

impl RestartTracker {
    pub(super) fn decide(&mut self, exits: &[Exit], now: Instant, actor_table: &ActorTable) -> Decision {
        let is_pause = |exit: &Exit| matches!(exit.reason, ExitReason::Fault(Fault::Retryable(_)));
        self.retries += usize::from(exits.iter().any(is_pause));
        let decisions = exits.iter().map(|exit| self.decide_exit(exit, now, actor_table));
        decisions.max().unwrap_or(Decision::Restart(Duration::ZERO))
    }

    fn decide_exit(&mut self, Exit { actor, reason }: &Exit, now: Instant, actor_table: &ActorTable) -> Decision {
        let error = match reason {
            ExitReason::Cancelled | ExitReason::Fault(Fault::Rollback | Fault::PeerGone) => {
                return Decision::Restart(Duration::ZERO);
            }
            ExitReason::Fault(fault) => fault.to_string(),
            ExitReason::Panic { .. } | ExitReason::Drill => reason.failure().unwrap_or_default().to_owned(),
        };
        let policy = actor_table.policy(actor);
        let decision = match reason {
            ExitReason::Fault(Fault::Retryable(_)) => match policy.max_retries {
                Some(most) if self.retries > most => {
                    Decision::Stop(format!("{actor} has used up its retries: {error}"))
                }
                _ => Decision::Pause(error.clone(), policy.back_off.after(self.retries)),
            },
            ExitReason::Fault(_) | ExitReason::Panic { is_fatal: true, .. } => Decision::Stop(error.clone()),
            ExitReason::Panic { .. } | ExitReason::Drill | ExitReason::Cancelled => {
                match self.budgets.entry(actor.clone()).or_default().spend(policy, now) {
                    Some(delay) => Decision::Restart(delay),
                    None => Decision::Stop(used_up(actor, &error)),
                }
            }
        };
        match &decision {
            Decision::Restart(_) => tracing::error!("{actor} {error}; restarting"),
            Decision::Pause(..) if self.retries.is_power_of_two() => tracing::warn!("{actor} is paused: {error}"),
            Decision::Pause(..) => {}
            Decision::Stop(cause) => tracing::error!("{actor} is stopped: {cause}"),
        }
        actor_table.change(actor, |status| {
            status.last_error = Some(error);
            status.last_error_at = Some(clock::text(clock::now()));
            status.failures += u64::from(reason.failure().is_some());
            match decision {
                Decision::Restart(_) => status.restarts += 1,
                Decision::Pause(..) => {}
                Decision::Stop(_) => status.state = ActorState::Stopped,
            }
        });
        decision
    }

    pub(super) fn restart_history(&self, actor_table: &ActorTable) -> RestartHistory {
        let of_actor = |ActorStatus { name, state, restarts, failures, last_error, .. }| {
            let failed_at = self.budgets.get(&name).map(RestartBudget::times).unwrap_or_default();
            let is_stopped = state == ActorState::Stopped && failed_at.len() > actor_table.policy(&name).max_restarts;
            (name, ActorRestarts { failed_at, restarts, failures, last_error, is_stopped })
        };
        actor_table.statuses().into_iter().filter(|actor| actor.failures > 0).map(of_actor).collect()
    }

    /// Returns why the actors are stopped, if they are.
    pub(super) fn restore(&mut self, restart_history: RestartHistory, actor_table: &ActorTable) -> Option<String> {
        let mut cause = None;
        for (actor, ActorRestarts { failed_at, restarts, failures, last_error, is_stopped }) in restart_history {
            actor_table.change(&actor, |status| {
                if is_stopped {
                    cause = Some(used_up(&actor, last_error.as_deref().unwrap_or("failed")));
                    status.state = ActorState::Stopped;
                }
                status.restarts = restarts;
                status.failures = failures;
                status.last_error = last_error;
            });
            self.budgets.insert(actor, RestartBudget::of_times(&failed_at));
        }
        cause
    }

    pub(super) fn recovered(&mut self) {
        self.retries = 0;
    }

    /// Gives these actors a fresh budget.
    pub(super) fn reset_budgets(&mut self, actors: &[String]) {
        self.budgets.retain(|actor, _| !actors.contains(actor));
        self.retries = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::supervisor::Policy;

    fn back_off(failures: usize) -> Duration {
        Policy::SAMPLE.back_off.after(failures)
    }

    fn decide(restarts: &mut RestartTracker, actor_table: &ActorTable, reasons: [ExitReason; 2]) -> Decision {
        let exits = ["a", "b"].into_iter().zip(reasons).map(|(actor, reason)| Exit { actor: actor.into(), reason });
        restarts.decide(&Vec::from_iter(exits), Instant::now(), actor_table)
    }

    #[test]
    fn only_an_actors_own_panics_spend_its_restarts() {
        let mut restarts = RestartTracker::default();
        let actor_table = ActorTable::default();
        actor_table.set(vec![("a".into(), Policy::SAMPLE), ("b".into(), Policy::SAMPLE)]);
        let disk_full = || ExitReason::Fault(Fault::Retryable("disk full".into()));
        for retries in 1..=20 {
            let decision = decide(&mut restarts, &actor_table, [disk_full(), disk_full()]);
            assert_eq!(decision, Decision::Pause("disk full".into(), back_off(retries)));
        }
        for failures in 1..=5 {
            let decision = decide(&mut restarts, &actor_table, [ExitReason::Fault(Fault::PeerGone), ExitReason::Drill]);
            assert_eq!(decision, Decision::Restart(back_off(failures)));
        }
        assert!(matches!(decide(&mut restarts, &actor_table, [disk_full(), ExitReason::Drill]), Decision::Stop(_)));
        let seen: Vec<_> =
            actor_table.statuses().iter().map(|actor| (actor.state, actor.restarts, actor.failures)).collect();
        assert_eq!(seen, [(ActorState::Restarting, 0, 0), (ActorState::Stopped, 5, 6)]);

        restarts.reset_budgets(&["b".into()]);
        assert_eq!(
            decide(&mut restarts, &actor_table, [ExitReason::Cancelled, ExitReason::Drill]),
            Decision::Restart(back_off(1))
        );
    }
}
