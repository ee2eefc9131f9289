//! What follows from the way a generation ended.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use millrace_connectors::fault::Fault;
use serde::{Deserialize, Serialize};

use super::generation::{Exit, Reason};
use super::policy::Budget;
use super::roster::Roster;
use super::{ActorState, ActorStatus};

/// From the mildest to the gravest. Of several exits, the gravest decides.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Next {
    Restart(Duration),
    Pause(String, Duration),
    Stop(String),
}

/// What a team's next supervisor must know of its actors' panics, by actor.
pub type Memory = BTreeMap<String, Remembered>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Remembered {
    /// In microseconds since the epoch.
    failed_at: Vec<i64>,
    restarts: u64,
    failures: u64,
    last_error: Option<String>,
    is_stopped: bool,
}

#[derive(Default)]
pub(super) struct History {
    budgets: HashMap<String, Budget>,
    /// Faults of the surroundings since the team last worked.
    retries: usize,
}

fn used_up(actor: &str, error: &str) -> String {
    format!("{actor} has used up its restarts; it last {error}")
}

impl History {
    pub(super) fn judge(&mut self, exits: &[Exit], now: Instant, roster: &Roster) -> Next {
        let is_pause = |exit: &Exit| matches!(exit.reason, Reason::Fault(Fault::Retryable(_)));
        self.retries += usize::from(exits.iter().any(is_pause));
        let verdicts = exits.iter().map(|exit| self.judge_exit(exit, now, roster));
        verdicts.max().unwrap_or(Next::Restart(Duration::ZERO))
    }

    fn judge_exit(&mut self, Exit { actor, reason }: &Exit, now: Instant, roster: &Roster) -> Next {
        let error = match reason {
            Reason::Dismissed | Reason::Fault(Fault::Rollback | Fault::PeerGone) => {
                return Next::Restart(Duration::ZERO);
            }
            Reason::Fault(fault) => fault.to_string(),
            Reason::Panic { .. } | Reason::Drill => reason.failure().unwrap_or_default().to_owned(),
        };
        let policy = roster.policy(actor);
        let next = match reason {
            Reason::Fault(Fault::Retryable(_)) => match policy.max_retries {
                Some(most) if self.retries > most => Next::Stop(format!("{actor} has used up its retries: {error}")),
                _ => Next::Pause(error.clone(), policy.back_off.after(self.retries)),
            },
            Reason::Fault(_) | Reason::Panic { is_hopeless: true, .. } => Next::Stop(error.clone()),
            _ => match self.budgets.entry(actor.clone()).or_default().spend(policy, now) {
                Some(delay) => Next::Restart(delay),
                None => Next::Stop(used_up(actor, &error)),
            },
        };
        match &next {
            Next::Restart(_) => tracing::error!("{actor} {error}; restarting"),
            Next::Pause(..) if self.retries.is_power_of_two() => tracing::warn!("{actor} is paused: {error}"),
            Next::Pause(..) => {}
            Next::Stop(cause) => tracing::error!("{actor} is stopped: {cause}"),
        }
        roster.change(actor, |status| {
            status.last_error = Some(error);
            status.failures += u64::from(reason.failure().is_some());
            match next {
                Next::Restart(_) => status.restarts += 1,
                Next::Pause(..) => {}
                Next::Stop(_) => status.state = ActorState::Stopped,
            }
        });
        next
    }

    pub(super) fn memory(&self, roster: &Roster) -> Memory {
        let remembered = |ActorStatus { name, state, restarts, failures, last_error, .. }| {
            let failed_at = self.budgets.get(&name).map(Budget::times).unwrap_or_default();
            let is_stopped = state == ActorState::Stopped && failed_at.len() > roster.policy(&name).max_restarts;
            (name, Remembered { failed_at, restarts, failures, last_error, is_stopped })
        };
        roster.statuses().into_iter().filter(|actor| actor.failures > 0).map(remembered).collect()
    }

    /// Returns why the team is stopped, if it is.
    pub(super) fn recall(&mut self, memory: Memory, roster: &Roster) -> Option<String> {
        let mut cause = None;
        for (actor, Remembered { failed_at, restarts, failures, last_error, is_stopped }) in memory {
            roster.change(&actor, |status| {
                if is_stopped {
                    cause = Some(used_up(&actor, last_error.as_deref().unwrap_or("failed")));
                    status.state = ActorState::Stopped;
                }
                status.restarts = restarts;
                status.failures = failures;
                status.last_error = last_error;
            });
            self.budgets.insert(actor, Budget::of_times(&failed_at));
        }
        cause
    }

    pub(super) fn recovered(&mut self) {
        self.retries = 0;
    }

    /// Gives these actors a fresh budget.
    pub(super) fn forgive(&mut self, actors: &[String]) {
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

    fn judge(history: &mut History, roster: &Roster, reasons: [Reason; 2]) -> Next {
        let exits = ["a", "b"].into_iter().zip(reasons).map(|(actor, reason)| Exit { actor: actor.into(), reason });
        history.judge(&Vec::from_iter(exits), Instant::now(), roster)
    }

    #[test]
    fn only_an_actors_own_panics_spend_its_restarts() {
        let mut history = History::default();
        let roster = Roster::default();
        roster.set(vec![("a".into(), Policy::SAMPLE), ("b".into(), Policy::SAMPLE)]);
        let disk_full = || Reason::Fault(Fault::Retryable("disk full".into()));
        for retries in 1..=20 {
            let next = judge(&mut history, &roster, [disk_full(), disk_full()]);
            assert_eq!(next, Next::Pause("disk full".into(), back_off(retries)));
        }
        for failures in 1..=5 {
            let next = judge(&mut history, &roster, [Reason::Fault(Fault::PeerGone), Reason::Drill]);
            assert_eq!(next, Next::Restart(back_off(failures)));
        }
        assert!(matches!(judge(&mut history, &roster, [disk_full(), Reason::Drill]), Next::Stop(_)));
        let seen: Vec<_> =
            roster.statuses().iter().map(|actor| (actor.state, actor.restarts, actor.failures)).collect();
        assert_eq!(seen, [(ActorState::Restarting, 0, 0), (ActorState::Stopped, 5, 6)]);

        history.forgive(&["b".into()]);
        assert_eq!(judge(&mut history, &roster, [Reason::Dismissed, Reason::Drill]), Next::Restart(back_off(1)));
    }
}
