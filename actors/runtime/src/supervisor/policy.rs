//! How often, and how soon, an actor is started again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use millrace_connectors::back_off::BackOff;
use millrace_connectors::clock;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub(crate) max_restarts: usize,
    pub(crate) within: Duration,
    pub(crate) back_off: BackOff,
    /// How often to try again after a retryable fault. `None` means for ever.
    pub(crate) max_retries: Option<usize>,
    pub(crate) stalled_after: Duration,
}

/// One actor's recent failures.
#[derive(Default)]
pub(super) struct RestartBudget(VecDeque<Instant>);

impl RestartBudget {
    /// The failures' times by the wall clock, which unlike an `Instant` means the same on another machine.
    pub(super) fn times(&self) -> Vec<i64> {
        self.0.iter().map(|failure| clock::now() - failure.elapsed().as_micros() as i64).collect()
    }

    pub(super) fn of_times(times: &[i64]) -> Self {
        Self(times.iter().filter_map(|time| Instant::now().checked_sub(clock::since(*time))).collect())
    }

    /// Counts a failure, and returns the delay before the restart, or `None` if the actor must stay stopped.
    pub(super) fn spend(&mut self, policy: Policy, now: Instant) -> Option<Duration> {
        self.0.retain(|failure| now.duration_since(*failure) < policy.within);
        self.0.push_back(now);
        (self.0.len() <= policy.max_restarts).then(|| policy.back_off.after(self.0.len()))
    }
}

#[cfg(test)]
impl Policy {
    pub(super) const SAMPLE: Self = Self {
        max_restarts: 5,
        within: Duration::from_secs(300),
        back_off: BackOff::new(Duration::from_millis(50), Duration::from_secs(5)),
        max_retries: None,
        stalled_after: Duration::from_secs(300),
    };
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn only_failures_within_the_period_count() {
        let policy = Policy { max_restarts: 2, within: Duration::from_secs(60), ..Policy::SAMPLE };
        let mut budget = RestartBudget::default();
        let start = Instant::now();
        let delays = [0, 30, 61, 62].map(|seconds| budget.spend(policy, start + Duration::from_secs(seconds)));
        assert_eq!(delays.map(|delay| delay.map(|delay| delay.as_millis())), [Some(50), Some(100), Some(100), None]);
    }
}
