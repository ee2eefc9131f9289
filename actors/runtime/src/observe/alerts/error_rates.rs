//! The rates of rejects and of incomplete stitches among an app's recent records and rows.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::Conditions;
use crate::observe::AppStatus;
use crate::plan::Alerts;

/// A rate is measured over this period, and only if it has at least `MIN_COUNT` records or rows.
const PERIOD: Duration = Duration::from_secs(15 * 60);
const MIN_COUNT: u64 = 100;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Records,
    /// The rows that this step has emitted.
    Rows(String),
    /// The stitches that this step has ended.
    Stitches(String),
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Rate {
    wrong: u64,
    all: u64,
}

fn totals(status: &AppStatus) -> Vec<(Subject, Rate)> {
    // Without `handed_on`, a shard that sends all good records to other shards would seem to reject all that it reads.
    let records = Rate { wrong: status.records.rejected + status.partial, all: status.records.read + status.handed_on };
    let mut totals = vec![(Subject::Records, records)];
    for (step, books) in &status.steps {
        let rows = Rate { wrong: books.rows.rejected + books.partial, all: books.rows.read };
        let stitches = Rate { wrong: books.incomplete, all: books.complete + books.incomplete };
        totals.extend([(Subject::Rows(step.clone()), rows), (Subject::Stitches(step.clone()), stitches)]);
    }
    totals
}

/// For each subject, its totals at the start of the period and at each change since.
pub(super) struct ErrorRates(BTreeMap<Subject, VecDeque<(Instant, Rate)>>);

impl ErrorRates {
    pub(super) fn new(status: &AppStatus, now: Instant) -> Self {
        Self(totals(status).into_iter().map(|(subject, total)| (subject, [(now, total)].into())).collect())
    }

    /// The rates that are above their limits now.
    pub(super) fn excesses(&mut self, limits: &Alerts, status: &AppStatus, now: Instant) -> Conditions {
        let app = &status.name;
        let mut found = Conditions::new();
        for (subject, total) in totals(status) {
            let Rate { wrong, all } = self.recent(&subject, total, now);
            let (alert, name, percent, what) = match subject {
                Subject::Records => {
                    ("reject_rate", app.clone(), limits.reject_percent, "records were rejected".to_owned())
                }
                Subject::Rows(step) => {
                    let what = format!("rows that `{step}` emitted were rejected");
                    ("reject_rate", format!("{app}/{step}"), limits.reject_percent, what)
                }
                Subject::Stitches(step) => {
                    let what = format!("stitches of `{step}` ended incomplete");
                    ("incomplete_rate", format!("{app}/{step}"), limits.incomplete_percent, what)
                }
            };
            if all >= MIN_COUNT && wrong * 100 > all * percent {
                found.insert((alert, name), format!("{app}: {wrong} of the last {all} {what}"));
            }
        }
        found
    }

    fn recent(&mut self, subject: &Subject, total: Rate, now: Instant) -> Rate {
        // A step that a reload has added starts from nothing.
        let history = self.0.entry(subject.clone()).or_insert_with(|| [(now, Rate::default())].into());
        if history.back().is_none_or(|(_, last)| *last != total) {
            history.push_back((now, total));
        }
        while history.get(1).is_some_and(|(at, _)| now.duration_since(*at) > PERIOD) {
            history.pop_front();
        }
        let (_, start) = history[0];
        Rate { wrong: total.wrong.saturating_sub(start.wrong), all: total.all.saturating_sub(start.all) }
    }
}
