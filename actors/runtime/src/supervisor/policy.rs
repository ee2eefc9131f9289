//! The `supervision` section, and the decisions that follow from it.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use millrace_config::{Fields, Node};

use crate::app::names::matching;
use crate::clock;

const OPTIONS: [&str; 5] = ["max_restarts", "within", "back_off", "retry", "stalled_after"];
const MAX_COUNT: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Policy {
    pub(super) max_restarts: usize,
    within: Duration,
    first_delay: Duration,
    longest_delay: Duration,
    /// How often to try again when the surroundings are at fault. Without it, for ever.
    pub(crate) max_retries: Option<usize>,
    pub(super) stalled_after: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_restarts: 5,
            within: Duration::from_secs(300),
            first_delay: Duration::from_millis(50),
            longest_delay: Duration::from_secs(5),
            max_retries: None,
            stalled_after: Duration::from_secs(300),
        }
    }
}

impl Policy {
    /// The policy of each of `actors`. An app with other mistakes may have none to give, and is still checked.
    pub(crate) fn read_all(section: Option<&Node>, actors: Vec<String>) -> BTreeMap<String, Self> {
        let options = section.and_then(|node| node.fields(&[&OPTIONS[..], &["overrides"]].concat()));
        let base = options.and_then(|options| Self::default().with(options)).unwrap_or_default();
        let mut policies: BTreeMap<String, Self> = actors.iter().map(|actor| (actor.clone(), base)).collect();
        let overrides = options.and_then(|options| options.get("overrides")?.list()).unwrap_or_default();
        for options in overrides.iter().filter_map(|entry| entry.fields(&[&OPTIONS[..], &["actors"]].concat())) {
            base.with(options);
            for pattern in options.required("actors").and_then(Node::one_or_more).unwrap_or_default() {
                for actor in matching(pattern, &actors) {
                    policies.entry(actor).and_modify(|policy| *policy = policy.with(options).unwrap_or(*policy));
                }
            }
        }
        policies
    }

    fn with(self, options: Fields) -> Option<Self> {
        let max_restarts = options.or("max_restarts", self.max_restarts, |count| count.count(0..=MAX_COUNT));
        let within = options.or("within", self.within, Node::positive_duration);
        let delays = options.or("back_off", (self.first_delay, self.longest_delay), |node| {
            let delays = node.fields(&["first", "longest"])?;
            let first = delays.or("first", self.first_delay, Node::positive_duration);
            let longest = delays.or("longest", self.longest_delay, Node::positive_duration);
            first.zip(longest)
        });
        let max_retries = options.or("retry", self.max_retries, |node| Self::read_retry(node).map(Some));
        let stalled_after = options.or("stalled_after", self.stalled_after, Node::positive_duration);
        Some(Self {
            max_restarts: max_restarts?,
            within: within?,
            first_delay: delays?.0,
            longest_delay: delays?.1,
            max_retries: max_retries?,
            stalled_after: stalled_after?,
        })
    }

    pub(crate) fn read_retry(node: &Node) -> Option<usize> {
        node.fields(&["max"])?.required("max")?.count(0..=MAX_COUNT)
    }

    /// How long to wait after so many failures in a row, from 1.
    pub(super) fn back_off(&self, failures: usize) -> Duration {
        let doubled = self.first_delay.saturating_mul(1 << (failures - 1).min(31));
        doubled.min(self.longest_delay.max(self.first_delay))
    }
}

/// One actor's recent failures.
#[derive(Default)]
pub(super) struct Budget(VecDeque<Instant>);

impl Budget {
    /// By the clock, which unlike an `Instant` means the same on another machine.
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
        (self.0.len() <= policy.max_restarts).then(|| policy.back_off(self.0.len()))
    }
}

#[cfg(test)]
mod tests {
    use millrace_config::Document;

    use super::*;

    #[test]
    fn only_failures_within_the_period_count() {
        let policy = Policy { max_restarts: 2, within: Duration::from_secs(60), ..Policy::default() };
        let mut budget = Budget::default();
        let start = Instant::now();
        let delays = [0, 30, 61, 62].map(|seconds| budget.spend(policy, start + Duration::from_secs(seconds)));
        assert_eq!(delays.map(|delay| delay.map(|delay| delay.as_millis())), [Some(50), Some(100), Some(100), None]);
        assert_eq!(policy.back_off(1000), Duration::from_secs(5));
    }

    #[test]
    fn later_overrides_win_option_by_option() {
        let text = "max_restarts: 1\noverrides:
  - { actors: '*.sink.*', max_restarts: 2, retry: { max: 7 } }
  - { actors: [a.sink.x, lookup-manager], max_restarts: 3 }";
        let document = Document::parse("app.yaml", text, &BTreeMap::new(), &|_| None);
        let actors = ["a.chain.0", "a.sink.x", "a.sink.y", "lookup-manager"].map(String::from).to_vec();
        let policies = document.finish(Some(Policy::read_all(Some(document.root()), actors))).unwrap();
        let seen: Vec<_> = policies.values().map(|policy| (policy.max_restarts, policy.max_retries)).collect();
        assert_eq!(seen, [(1, None), (3, Some(7)), (2, Some(7)), (3, None)]);
    }
}
