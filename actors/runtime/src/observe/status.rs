//! What operators see of an app.

use std::collections::BTreeMap;

use millrace_checkpoint::{Books, StepBooks, Totals};
use millrace_connectors::api::REJECTED;
use millrace_history::AppShipper;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SourceBacklog;
use crate::plan::AppPlan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AppState {
    /// The app waits until each of its segments has been loaded once.
    Waiting,
    Running,
    Paused,
    Stopped,
}

// A field with `serde(default)` is missing in the answers of earlier releases, which a cluster must still merge.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AppStatus {
    pub name: String,
    pub state: AppState,
    /// Why the app is not running.
    pub cause: Option<String>,
    /// Whether an operator's pause is in force. It also outlasts a stop, or a pause that has another cause.
    #[serde(default)]
    #[schemars(!default)]
    pub paused_by_operator: bool,
    pub files: Files,
    pub records: Books,
    /// The records that passed, but were also rejected in some element or on some branch.
    #[serde(default)]
    #[schemars(!default)]
    pub partial: u64,
    /// The books of the rows that each stitch, window, join, sort or delay has emitted.
    #[serde(default)]
    #[schemars(!default)]
    pub steps: BTreeMap<String, StepBooks>,
    /// The books of the rejects that were replayed. Each attempt counts.
    pub replayed: Books,
    /// Held rejects that were deleted at the end of `rejects.keep`.
    #[serde(default)]
    #[schemars(!default)]
    pub given_up: u64,
    /// The records that one shard has sent to another, in a cluster.
    pub handed_on: u64,
    /// The files of records from other shards that wait to be read, in a cluster.
    pub waiting_handovers: u64,
    /// The records that wait in a stitch for the other parts of their call.
    pub held: u64,
    pub unknown_tags: u64,
    /// The rows that each sink has written.
    pub sinks: BTreeMap<String, u64>,
    /// The written rows that each sink's destination has refused. Only sinks that send rows to another system are
    /// listed.
    pub refused: BTreeMap<String, u64>,
    /// The rows that wait to be written to a file. Only sinks that gather are listed.
    pub gathered: BTreeMap<String, u64>,
    /// The sinks that are behind, because their destination is down or has just come back.
    #[serde(default)]
    #[schemars(!default)]
    pub lagging: BTreeMap<String, SinkLag>,
    /// How far the app's history is behind. It is null without a `history`.
    #[serde(default)]
    #[schemars(!default)]
    pub history: Option<HistoryStatus>,
    /// The number of reject lines written, by reason.
    pub rejects: BTreeMap<String, u64>,
    /// The waiting and the missing input of each source. It is not counted in a run with `--once`.
    pub sources: Vec<SourceStatus>,
    /// The last file that went to `failed/` since the server started, and why.
    pub last_failed_file: Option<String>,
    /// A fingerprint of the sources, steps and columns that the app runs with.
    #[serde(default)]
    #[schemars(!default)]
    pub rules: String,
    /// A fingerprint of the text of the app file that runs.
    #[serde(default)]
    #[schemars(!default)]
    pub edition: String,
    /// Why the last reload was refused. It is null once the file is as it was.
    pub reload_error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HistoryStatus {
    /// How long the oldest commit or snapshot has waited to be shipped.
    pub lag_seconds: u64,
    /// Why the last attempt to ship has failed.
    pub cause: Option<String>,
    /// The bytes that the app has shipped since the server started.
    pub shipped_bytes: u64,
}

impl HistoryStatus {
    pub(crate) fn of(shipper: &AppShipper) -> Self {
        let lag = shipper.lag();
        Self {
            lag_seconds: lag.as_ref().map_or(0, |lag| lag.since.elapsed().as_secs()),
            cause: lag.and_then(|lag| lag.cause).map(|cause| millrace_config::conceal(&cause).into_owned()),
            shipped_bytes: shipper.written_bytes(),
        }
    }
}

/// The committed rows that a sink has not published yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SinkLag {
    pub units: u64,
    /// The size of the rows in the staging directory.
    pub bytes: u64,
    /// Why the last attempt to publish has failed. It is null while the sink is catching up.
    pub cause: Option<String>,
}

impl SinkLag {
    pub fn describe(&self, sink: &str) -> String {
        let cause = self.cause.as_deref().unwrap_or("it is catching up");
        format!("the sink `{sink}` is behind by {} units: {cause}", self.units)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Files {
    pub committed: u64,
    pub duplicate: u64,
    pub failed: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    pub name: String,
    pub backlog_files: u64,
    pub backlog_bytes: u64,
    /// The time since the oldest waiting file last changed.
    pub backlog_age_seconds: u64,
    /// The files that are missing from the sequence numbers of the source's senders.
    pub missing_files: u64,
    /// The senders that have sent nothing for `silent_after`. An empty name stands for the whole source.
    pub silent: Vec<String>,
    /// The hosts that cannot be read, each with the cause. The source goes on with its other hosts.
    #[serde(default)]
    #[schemars(!default)]
    pub down: BTreeMap<String, String>,
}

impl SourceStatus {
    pub(crate) fn new(name: &str, SourceBacklog { waiting, with_gaps, silent, down }: &SourceBacklog) -> Self {
        Self {
            name: name.to_owned(),
            backlog_files: waiting.files,
            backlog_bytes: waiting.bytes,
            backlog_age_seconds: waiting.age().as_secs(),
            missing_files: with_gaps.iter().fold(0, |all, sender| sender.missing_files.saturating_add(all)),
            silent: silent.clone(),
            down: down.clone(),
        }
    }
}

impl AppStatus {
    pub fn new(app: &AppPlan, state: AppState, cause: Option<String>, totals: Totals) -> Self {
        let Totals {
            committed_files,
            duplicate_files,
            failed_files,
            records,
            replayed,
            handed_on,
            held,
            unknown_tags,
            rows_by_sink,
            refused_by_sink,
            rejects_by_reason,
            partial,
            steps,
            given_up,
        } = totals;
        let giving = app.graph.stateful_steps().iter().filter(|step| step.can_flush());
        let names = app.sinks.iter().map(|sink| sink.name.as_str()).chain([REJECTED]);
        Self {
            name: app.name.clone(),
            state,
            cause,
            paused_by_operator: false,
            files: Files { committed: committed_files, duplicate: duplicate_files, failed: failed_files },
            records,
            partial: *partial,
            steps: giving.map(|step| (step.name().to_owned(), StepBooks::default())).chain(steps.0).collect(),
            replayed,
            given_up: *given_up,
            handed_on,
            waiting_handovers: 0,
            held,
            unknown_tags,
            sinks: names.map(|name| (name.to_owned(), rows_by_sink.get(name).copied().unwrap_or(0))).collect(),
            refused: (app.sinks.iter().filter(|sink| sink.payload.goes_to_another_system()))
                .map(|sink| (sink.name.clone(), refused_by_sink.get(&sink.name).copied().unwrap_or(0)))
                .collect(),
            rejects: app.graph.reasons().map(|reason| (reason.to_owned(), 0)).chain(rejects_by_reason).collect(),
            gathered: BTreeMap::new(),
            lagging: BTreeMap::new(),
            history: None,
            sources: Vec::new(),
            last_failed_file: None,
            rules: app.rules_text(),
            edition: app.edition().to_owned(),
            reload_error: None,
        }
    }

    /// The totals since an earlier status of the same app.
    pub fn since(mut self, earlier: &Self) -> Self {
        let files = &mut self.files;
        files.committed -= earlier.files.committed;
        files.duplicate -= earlier.files.duplicate;
        files.failed -= earlier.files.failed;
        self.records = self.records - earlier.records;
        self.replayed = self.replayed - earlier.replayed;
        self.partial -= earlier.partial;
        self.given_up -= earlier.given_up;
        for (name, books) in &mut self.steps {
            *books = *books - earlier.steps.get(name).copied().unwrap_or_default();
        }
        self.unknown_tags -= earlier.unknown_tags;
        self.sinks.iter_mut().for_each(|(name, rows)| *rows -= earlier.sinks.get(name).unwrap_or(&0));
        self.refused.iter_mut().for_each(|(name, rows)| *rows -= earlier.refused.get(name).unwrap_or(&0));
        self.rejects.iter_mut().for_each(|(name, lines)| *lines -= earlier.rejects.get(name).unwrap_or(&0));
        self
    }
}
