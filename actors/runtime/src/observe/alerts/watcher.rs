//! Turns a series of observations of an app into alert events. Its only I/O is logging.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::AlertOrigin;
use super::error_rates::ErrorRates;
use super::event::Event;
use crate::lookup_manager::SegmentStatus;
use crate::observe::{AppState, AppStatus, SourceBacklog};
use crate::plan::Alerts;
use crate::supervisor::{ActorState, ActorStatus};

/// How long after a start a condition of the last run may take to appear again. A large backlog is slow to count.
const WARM_UP: Duration = Duration::from_secs(60);
const FILE_FAILED: &str = "file_failed";

pub struct Observation {
    pub status: AppStatus,
    /// This includes the lookup manager.
    pub actors: Vec<ActorStatus>,
    pub sources: Vec<(String, SourceBacklog)>,
    pub segments: Vec<SegmentStatus>,
    /// By source: how many datagrams and connections it has had no room for.
    pub turned_away: Vec<(String, u64)>,
    /// By exported stream: how many units it has dropped.
    pub dropped: Vec<(String, u64)>,
    /// Further conditions that the caller has found, such as those of a cluster.
    pub conditions: Conditions,
}

/// The alerts that are firing now: the text of each, by alert and subject.
pub type Conditions = BTreeMap<(&'static str, String), String>;

/// What a watcher has reported so far. The next run's watcher continues from it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Reported {
    /// The counters whose every increase is an event, by alert and subject.
    counts: BTreeMap<String, u64>,
    /// By alert and subject.
    firing: BTreeSet<(String, String)>,
}

pub struct Watcher {
    origin: Option<AlertOrigin>,
    started: Instant,
    /// As in [`Reported`].
    counts: BTreeMap<String, u64>,
    error_rates: ErrorRates,
    firing: Conditions,
    /// What was firing when the last run ended, and has not fired in this one.
    inherited: BTreeSet<(String, String)>,
}

impl Watcher {
    pub(super) fn new(seen: &Observation, origin: Option<AlertOrigin>) -> Self {
        let started = Instant::now();
        let mut watcher = Self {
            origin,
            started,
            counts: BTreeMap::new(),
            error_rates: ErrorRates::new(&seen.status, started),
            firing: Conditions::new(),
            inherited: BTreeSet::new(),
        };
        watcher.increase(FILE_FAILED, &seen.status.name, seen.status.files.failed);
        losses(seen).for_each(|(alert, subject, count, _)| _ = watcher.increase(alert, subject, count));
        watcher
    }

    /// Makes the next call of `look` report what the last run has committed but not reported.
    pub(super) fn restore(&mut self, reported: Reported) {
        for (key, count) in &mut self.counts {
            *count = reported.counts.get(key).map_or(*count, |reported| *reported.min(count));
        }
        self.inherited = reported.firing;
    }

    pub(super) fn reported(&self) -> Reported {
        let firing = self.firing.keys().map(|(alert, subject)| (alert.to_string(), subject.clone()));
        Reported { counts: self.counts.clone(), firing: firing.chain(self.inherited.clone()).collect() }
    }

    /// By how much a count has risen since the last call.
    fn increase(&mut self, alert: &str, subject: &str, count: u64) -> u64 {
        count.saturating_sub(self.counts.insert(format!("{alert} {subject}"), count).unwrap_or(0))
    }

    pub(super) fn look(&mut self, limits: Option<&Alerts>, seen: &Observation, now: Instant) -> Vec<Event> {
        let app = &seen.status.name;
        let origin = self.origin.clone();
        let mut events = Vec::new();
        let mut report = |alert: &str, status: &str, subject: &str, text| {
            events.push(Event::new(alert, status, app, &origin, subject, text))
        };
        let failed = self.increase(FILE_FAILED, app, seen.status.files.failed);
        if failed > 0 {
            let more = if failed > 1 { format!(" (and {} before it)", failed - 1) } else { String::new() };
            let last = seen.status.last_failed_file.as_deref().unwrap_or("a file failed");
            report(FILE_FAILED, "firing", app, format!("{app}: {last}{more}"));
        }
        for (alert, subject, count, what) in losses(seen) {
            if let more @ 1.. = self.increase(alert, subject, count) {
                report(alert, "firing", subject, format!("{app}: `{subject}` {what}: {more}"));
            }
        }

        let mut conditions = states(seen);
        conditions.extend(limits.into_iter().flat_map(|limits| self.excesses(limits, seen, now)));
        for ((alert, subject), text) in conditions.iter().filter(|(key, _)| !self.firing.contains_key(key)) {
            // The other conditions have been logged where they arose.
            if ["actor_stalled", "source_silent", "node_lost", "shard_unowned", "app_mixed"].contains(alert) {
                tracing::error!("{text}");
            }
            report(alert, "firing", subject, text.clone());
        }
        for ((alert, subject), text) in self.firing.iter().filter(|(key, _)| !conditions.contains_key(key)) {
            report(alert, "resolved", subject, format!("resolved: {text}"));
        }
        self.inherited.retain(|(alert, subject)| !conditions.keys().any(|key| key.0 == alert && key.1 == *subject));
        if now.duration_since(self.started) > WARM_UP {
            for (alert, subject) in std::mem::take(&mut self.inherited) {
                report(
                    &alert,
                    "resolved",
                    &subject,
                    format!("resolved: {app}: {alert} of {subject} has ended with a restart"),
                );
            }
        }
        self.firing = conditions;
        events
    }

    fn excesses(&mut self, limits: &Alerts, seen: &Observation, now: Instant) -> Conditions {
        let app = &seen.status.name;
        let mut found = Conditions::new();
        for (source, SourceBacklog { waiting, .. }) in
            seen.sources.iter().filter(|(_, source)| source.waiting.age() > limits.backlog_age)
        {
            let files = waiting.files;
            let age = waiting.age().as_secs();
            let text = format!("{app}: the backlog of `{source}` is {age} s old; files waiting: {files}");
            found.insert(("backlog_growing", source.clone()), text);
        }
        if let Some(history) = seen.status.history.as_ref().filter(|it| it.lag_seconds > limits.history_lag.as_secs()) {
            let cause = history.cause.as_deref().unwrap_or("an upload is slow");
            let text = format!("{app}: the history is {} s behind: {cause}", history.lag_seconds);
            found.insert(("history_lagging", app.clone()), text);
        }
        for SegmentStatus { name, age, .. } in seen.segments.iter().filter(|segment| segment.age > limits.lookup_age) {
            let text = format!("{app}: the segment `{name}` was last loaded {} s ago", age.as_secs());
            found.insert(("stale_lookup", name.clone()), text);
        }
        found.extend(self.error_rates.excesses(limits, &seen.status, now));
        found
    }
}

/// The counters whose every increase is an event, as the alert, the subject, the count and the words for it.
fn losses(seen: &Observation) -> impl Iterator<Item = (&'static str, &String, u64, &'static str)> {
    let refused = seen
        .status
        .refused
        .iter()
        .map(|(sink, rows)| ("rows_refused", sink, *rows, "has rows that its destination refused"));
    let turned_away = (seen.turned_away.iter()).map(|(source, count)| {
        ("input_turned_away", source, *count, "has turned away datagrams or connections for lack of room")
    });
    let dropped = seen.dropped.iter().map(|(stream, units)| ("export_dropped", stream, *units, "has dropped units"));
    let loads = (seen.segments.iter())
        .map(|segment| ("lookup_load_failed", &segment.name, segment.refused_loads, "has loads that were refused"));
    refused.chain(turned_away).chain(dropped).chain(loads)
}

fn states(Observation { status, actors, sources, conditions, .. }: &Observation) -> Conditions {
    let mut found = conditions.clone();
    for ActorStatus { name, state, stalled, last_error, .. } in actors {
        if *state == ActorState::Stopped {
            let text = format!("{name} is stopped until it is restarted: {}", last_error.as_deref().unwrap_or(""));
            found.insert(("actor_stopped", name.clone()), text);
        }
        if *stalled {
            found.insert(("actor_stalled", name.clone()), format!("{name} holds work and makes no progress"));
        }
    }
    for (source, SourceBacklog { with_gaps, silent, down, .. }) in sources {
        let subject = |sender: &str| if sender.is_empty() { source.clone() } else { format!("{source}/{sender}") };
        for sender in with_gaps {
            found.insert(("sequence_gap", subject(&sender.sender)), format!("{}: {sender}", status.name));
        }
        for (host, cause) in down {
            found.insert(("source_down", subject(host)), format!("{}: the source `{source}`: {cause}", status.name));
        }
        for sender in silent {
            let text =
                format!("{}: no file has come from {:?} for longer than `silent_after`", status.name, subject(sender));
            found.insert(("source_silent", subject(sender)), text);
        }
    }
    for (sink, lag) in &status.lagging {
        if let Some(cause) = &lag.cause {
            found.insert(
                ("sink_down", sink.clone()),
                format!("{}: the sink `{sink}` is falling behind: {cause}", status.name),
            );
        }
    }
    if let (AppState::Paused, Some(cause)) = (status.state, &status.cause) {
        found.insert(("app_paused", status.name.clone()), format!("{} is paused: {cause}", status.name));
    }
    found
}

#[cfg(test)]
mod tests {
    use millrace_checkpoint::{Books, StepBooks};

    use super::*;
    use crate::observe::status::Files;

    fn seen(read: u64, rejected: u64) -> Observation {
        let status = AppStatus {
            sources: Vec::new(),
            refused: Default::default(),
            gathered: Default::default(),
            lagging: Default::default(),
            history: None,
            name: "app".into(),
            state: AppState::Running,
            cause: None,
            files: Files { committed: 0, duplicate: 0, failed: 3 },
            records: Books { read, rejected, ..Books::default() },
            replayed: Books::default(),
            partial: 0,
            steps: BTreeMap::new(),
            given_up: 0,
            handed_on: 0,
            waiting_handovers: 0,
            held: 0,
            unknown_tags: 0,
            sinks: BTreeMap::new(),
            rejects: BTreeMap::new(),
            last_failed_file: None,
            rules: String::new(),
            edition: String::new(),
            paused_by_operator: false,
            reload_error: None,
        };
        Observation {
            status,
            actors: Vec::new(),
            sources: Vec::new(),
            segments: Vec::new(),
            turned_away: Vec::new(),
            dropped: Vec::new(),
            conditions: Conditions::new(),
        }
    }

    #[test]
    fn each_rise_of_a_loss_is_told_once() {
        let losing = |refused: u64, others: u64| {
            let mut seen = seen(0, 0);
            let others = vec![("a".to_owned(), others)];
            seen.status.refused.insert("rows".into(), refused);
            Observation { turned_away: others.clone(), dropped: others, ..seen }
        };
        let mut watcher = Watcher::new(&losing(7, 0), None);
        let mut look =
            |seen| Vec::from_iter(watcher.look(None, &seen, Instant::now()).into_iter().map(|event| event.text));
        assert!(look(losing(7, 0)).is_empty());
        assert_eq!(look(losing(9, 0)), ["app: `rows` has rows that its destination refused: 2"]);
        assert_eq!(look(losing(9, 1)).len(), 2);
    }

    #[test]
    fn the_next_run_tells_what_was_left_untold_and_resolves_what_has_not_come_back() {
        let firing = |subjects: &[&str]| {
            let conditions = subjects.iter().map(|subject| (("app_paused", subject.to_string()), String::new()));
            Observation { conditions: conditions.collect(), ..seen(0, 0) }
        };
        let mut last = Watcher::new(&seen(0, 0), None);
        last.look(None, &firing(&["gone", "stays"]), Instant::now());

        let mut now = firing(&["stays"]);
        now.status.files.failed += 1;
        let mut next = Watcher::new(&now, None);
        next.restore(last.reported());
        let mut look = |at| {
            Vec::from_iter(next.look(None, &now, at).iter().map(|event| format!("{} {}", event.alert, event.status)))
        };
        assert_eq!(look(last.started), ["file_failed firing", "app_paused firing"]);
        assert_eq!(look(Instant::now() + 2 * WARM_UP), ["app_paused resolved"]);
        assert_eq!(next.reported().firing, [("app_paused".to_owned(), "stays".to_owned())].into());
    }

    fn limits() -> Alerts {
        let document = millrace_config::Document::standalone("{ webhook: 'http://host/', incomplete_percent: 10 }");
        Alerts::read(document.root()).unwrap()
    }

    #[test]
    fn records_that_pass_in_part_and_each_steps_rows_have_their_shares() {
        let mut watcher = Watcher::new(&seen(0, 0), None);
        let mut look = |partial: u64, incomplete: u64| {
            let mut seen = seen(100, 3);
            let books = StepBooks { rows: seen.status.records, partial, complete: 100 - incomplete, incomplete };
            seen.status.partial = partial;
            seen.status.steps.insert("calls".into(), books);
            Vec::from_iter(watcher.look(Some(&limits()), &seen, Instant::now()).into_iter().map(|event| event.text))
        };
        assert!(look(2, 10).is_empty());
        assert_eq!(look(2, 11), ["app: 11 of the last 100 stitches of `calls` ended incomplete"]);
        let rejected = ["records were", "rows that `calls` emitted were"];
        assert_eq!(look(3, 11), rejected.map(|what| format!("app: 6 of the last 100 {what} rejected")));
    }

    #[test]
    fn the_reject_rate_counts_only_the_last_quarter_of_an_hour() {
        let limits = limits();
        let mut watcher = Watcher::new(&seen(9000, 9000), None);
        let start = Instant::now();
        let mut look = |minute: u64, read: u64, rejected: u64| {
            let now = start + Duration::from_secs(60 * minute);
            let events = watcher.look(Some(&limits), &seen(9000 + read, 9000 + rejected), now);
            events.iter().map(|event| format!("{} {}", event.alert, event.status)).collect::<String>()
        };
        assert_eq!(look(1, 50, 50), "", "too few to tell, and the past does not count");
        assert_eq!(look(2, 1000, 50), "", "at the limit");
        assert_eq!(look(3, 1001, 51), "reject_rate firing");
        assert_eq!(look(10, 1001, 51), "");
        assert_eq!(look(17, 1001, 51), "reject_rate resolved");
    }
}
