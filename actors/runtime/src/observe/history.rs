//! An app's totals and backlog over the last hour, so that a chart is full when it is opened.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use millrace_checkpoint::{StepBooks, Totals};
use millrace_connectors::clock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Backlog;

const PERIOD: Duration = Duration::from_secs(5);
const MAX_POINTS: usize = 720;

// A field with `serde(default)` is missing in the answers of earlier releases, which a cluster must still merge.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Moment")]
pub struct HistoryPoint {
    pub at: String,
    /// The records that the app had read by this time. `rejected`, `partial` and `steps` are running totals too.
    pub read: u64,
    pub rejected: u64,
    #[serde(default)]
    #[schemars(!default)]
    pub partial: u64,
    #[serde(default)]
    #[schemars(!default)]
    pub steps: BTreeMap<String, StepBooks>,
    pub backlog_files: u64,
    pub backlog_bytes: u64,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) points: VecDeque<HistoryPoint>,
    recorded_at: Option<Instant>,
}

impl History {
    pub(crate) fn record(&mut self, totals: Totals, backlog: &Backlog) {
        if self.recorded_at.is_some_and(|at| at.elapsed() < PERIOD) {
            return;
        } else if self.points.len() == MAX_POINTS {
            self.points.pop_front();
        }
        let backlogs = || backlog.sources.values().map(|source| source.waiting);
        self.recorded_at = Some(Instant::now());
        self.points.push_back(HistoryPoint {
            at: clock::precise_text(clock::now()),
            read: totals.records.read,
            rejected: totals.records.rejected,
            partial: *totals.partial,
            steps: totals.steps.0,
            backlog_files: backlogs().map(|backlog| backlog.files).sum(),
            backlog_bytes: backlogs().map(|backlog| backlog.bytes).sum(),
        });
    }
}
