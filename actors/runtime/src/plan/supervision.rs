//! The `supervision` section.

use std::collections::BTreeMap;

use millrace_config::{Fields, Kind, Node, Opt};
use millrace_connectors::back_off::BackOff;

use super::names::matching;
use crate::supervisor::Policy;

const MAX_COUNT: usize = 1_000_000;

const MAX_RESTARTS: Opt =
    Opt::new("max_restarts", Kind::Number, "How often an actor may panic within the period before its app stops.")
        .default("5");
const WITHIN: Opt = Opt::new("within", Kind::Duration, "The period for max_restarts.").default("5m");
const FIRST: Opt = Opt::new("first", Kind::Duration, "The first wait.").default("50ms");
const LONGEST: Opt = Opt::new("longest", Kind::Duration, "The longest wait.").default("5s");
const BACK_OFF: Opt =
    Opt::new("back_off", Kind::Map(&[FIRST, LONGEST]), "The wait before a restart or a retry. It doubles each time.");
const MAX_RETRIES: Opt = Opt::new("max", Kind::Number, "The app stops after so many retries in a row.");
pub(super) const RETRY: Opt = Opt::new(
    "retry",
    Kind::Map(&[MAX_RETRIES]),
    "How often to try again after an I/O error. By default there is no limit.",
);
const STALLED_AFTER: Opt = Opt::new(
    "stalled_after",
    Kind::Duration,
    "An actor that holds work for so long without progress is reported as stalled.",
)
.default("5m");
const ACTORS: Opt =
    Opt::new("actors", Kind::TEXTS, "The names of the actors that this entry is for. They may have * and ?.");
const OVERRIDE_OPTIONS: &[Opt] = &[MAX_RESTARTS, WITHIN, BACK_OFF, RETRY, STALLED_AFTER, ACTORS];
const OVERRIDES: Opt = Opt::new(
    "overrides",
    Kind::List(&Kind::Map(OVERRIDE_OPTIONS)),
    "Other values for some actors. A later entry wins.",
);
const OPTIONS: &[Opt] = &[MAX_RESTARTS, WITHIN, BACK_OFF, RETRY, STALLED_AFTER, OVERRIDES];
pub(super) const SUPERVISION: Opt = Opt::new("supervision", Kind::Map(OPTIONS), "What happens when an actor fails.");

/// The policy of each of the `actors`. That list is empty if the app has other mistakes, and the section is then still
/// checked.
pub(super) fn read_policies(section: &Node, actors: Vec<String>) -> Option<BTreeMap<String, Policy>> {
    let options = section.fields(OPTIONS)?;
    let base = read_policy(options, None);
    let mut policies = BTreeMap::from_iter(actors.iter().filter_map(|actor| Some((actor.clone(), base?))));
    let overrides = options.get(OVERRIDES).and_then(Node::list).unwrap_or_default();
    for options in overrides.iter().filter_map(|entry| entry.fields(OVERRIDE_OPTIONS)) {
        // This reports the entry's mistakes even if it matches no actor.
        read_policy(options, None);
        for pattern in options.required(ACTORS).and_then(Node::one_or_more).unwrap_or_default() {
            for actor in matching(pattern, &actors) {
                policies
                    .entry(actor)
                    .and_modify(|policy| *policy = read_policy(options, Some(*policy)).unwrap_or(*policy));
            }
        }
    }
    Some(policies)
}

/// An option that is absent has the `inherited` value, or without one its default.
fn read_value<T>(options: Fields, option: Opt, inherited: Option<T>, read: impl Fn(&Node) -> Option<T>) -> Option<T> {
    match inherited {
        Some(inherited) => options.or(option, inherited, read),
        None => options.value(option, read),
    }
}

fn read_policy(options: Fields, inherited: Option<Policy>) -> Option<Policy> {
    let count = |node: &Node| node.count(0..=MAX_COUNT);
    let max_restarts = read_value(options, MAX_RESTARTS, inherited.map(|policy| policy.max_restarts), count);
    let within = read_value(options, WITHIN, inherited.map(|policy| policy.within), Node::positive_duration);
    let back_off = options.section(BACK_OFF, |node| {
        let waits = node.fields(&[FIRST, LONGEST])?;
        let first = read_value(waits, FIRST, inherited.map(|policy| policy.back_off.first), Node::positive_duration);
        let longest =
            read_value(waits, LONGEST, inherited.map(|policy| policy.back_off.longest), Node::positive_duration);
        Some(BackOff::new(first?, longest?))
    });
    let max_retries = options.optional(RETRY, read_retry);
    let stalled_after =
        read_value(options, STALLED_AFTER, inherited.map(|policy| policy.stalled_after), Node::positive_duration);
    Some(Policy {
        max_restarts: max_restarts?,
        within: within?,
        back_off: back_off?,
        max_retries: max_retries?.or(inherited.and_then(|policy| policy.max_retries)),
        stalled_after: stalled_after?,
    })
}

pub(super) fn read_retry(node: &Node) -> Option<usize> {
    node.fields(&[MAX_RETRIES])?.value(MAX_RETRIES, |count| count.count(0..=MAX_COUNT))
}

#[cfg(test)]
mod tests {
    use millrace_config::Document;

    use super::*;

    #[test]
    fn later_overrides_win_option_by_option() {
        let text = "max_restarts: 1\noverrides:
  - { actors: '*.sink.*', max_restarts: 2, retry: { max: 7 } }
  - { actors: [a.sink.x, lookup-manager], max_restarts: 3 }";
        let document = Document::parse("app.yaml", text, &BTreeMap::new(), &|_| None);
        let actors = ["a.chain.0", "a.sink.x", "a.sink.y", "lookup-manager"].map(String::from).to_vec();
        let policies = document.finish(read_policies(document.root(), actors)).unwrap();
        let seen: Vec<_> = policies.values().map(|policy| (policy.max_restarts, policy.max_retries)).collect();
        assert_eq!(seen, [(1, None), (3, Some(7)), (2, Some(7)), (3, None)]);
    }
}
