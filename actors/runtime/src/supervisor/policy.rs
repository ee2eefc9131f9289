//! The `supervision` section, and the decisions that follow from it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use millrace_config::Node;

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
const MAX_RESTARTS: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Policy {
    max_restarts: usize,
    within: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self { max_restarts: 5, within: Duration::from_secs(300) }
    }
}

impl Policy {
    pub(crate) fn read(node: &Node) -> Option<Self> {
        let (options, default) = (node.fields(&["max_restarts", "within"])?, Self::default());
        let max_restarts = options.or("max_restarts", default.max_restarts, |count| count.count(0..=MAX_RESTARTS));
        let within = options.or("within", default.within, Node::duration);
        Some(Self { max_restarts: max_restarts?, within: within? })
    }
}

/// How long to wait after so many failures in a row, from 1.
pub(super) fn back_off(failures: usize) -> Duration {
    FIRST_DELAY.saturating_mul(1 << (failures - 1).min(20)).min(LONGEST_DELAY)
}

/// One actor's recent failures.
#[derive(Default)]
pub(super) struct Budget(VecDeque<Instant>);

impl Budget {
    /// Counts a failure, and returns the delay before the restart, or `None` if the actor must stay stopped.
    pub(super) fn spend(&mut self, policy: Policy, now: Instant) -> Option<Duration> {
        self.0.retain(|failure| now.duration_since(*failure) < policy.within);
        self.0.push_back(now);
        (self.0.len() <= policy.max_restarts).then(|| back_off(self.0.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_within_the_period_count() {
        let (policy, start) = (Policy { max_restarts: 2, within: Duration::from_secs(60) }, Instant::now());
        let mut budget = Budget::default();
        let delays = [0, 30, 61, 62].map(|seconds| budget.spend(policy, start + Duration::from_secs(seconds)));
        assert_eq!(delays.map(|delay| delay.map(|delay| delay.as_millis())), [Some(50), Some(100), Some(100), None]);
        assert_eq!(back_off(1000), LONGEST_DELAY);
    }
}
