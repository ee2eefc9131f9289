//! Raises an app's alerts, and counts them over all runs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use millrace_connectors::fault::Fault;

use super::event::Event;
use super::journal::{AlertCounts, Journal};
use super::run_marker::RunMarker;
use super::webhook::Webhook;
use super::{AlertOrigin, Deliveries, Observation, Watcher};
use crate::plan::{AppPlan, Shard};
use crate::supervisor::FailureListener;
use crate::{state, state_paths};

/// How long a server that has ended waits for its last alerts to be delivered. The rest go out after its next start.
const LAST_ALERTS_TIMEOUT: Duration = Duration::from_secs(3);
/// The alert for an unclean end names at most this many files.
const MAX_NAMED_FILES: usize = 20;

/// An event that operators must be told of, because no status or count would show it afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Incident {
    /// A source can no longer get records that it has not read.
    InputLost,
    /// A file has grown after it was taken.
    FileGrew,
    /// A load from a segment's file has undone changes that were made through the API.
    LookupChangesUndone,
    /// The last run was killed or has crashed.
    UncleanEnd,
    /// Held rejects are about to be given up.
    RejectsExpiring,
    ClockJumped,
}

impl Incident {
    const ALL: [Self; 6] = [
        Self::InputLost,
        Self::FileGrew,
        Self::LookupChangesUndone,
        Self::UncleanEnd,
        Self::RejectsExpiring,
        Self::ClockJumped,
    ];

    /// The name in the webhook's events and in the metric.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::InputLost => "input_lost",
            Self::FileGrew => "file_grew",
            Self::LookupChangesUndone => "lookup_changes_undone",
            Self::UncleanEnd => "unclean_end",
            Self::RejectsExpiring => "rejects_expiring",
            Self::ClockJumped => "clock_jumped",
        }
    }
}

/// The alerts of one app. The app's shards on one node share that node's webhook and files.
#[derive(Clone)]
pub struct Incidents {
    app: String,
    origin: Option<AlertOrigin>,
    journal: Arc<Journal>,
    webhook: Arc<Webhook>,
    pub(crate) run_marker: Arc<RunMarker>,
}

impl Incidents {
    /// The caller holds the lock of the `state`.
    pub fn open(app: &AppPlan, state: &Path, origin: Option<AlertOrigin>) -> Result<Self, Fault> {
        state::ensure_private(&state_paths::alerts(state))?;
        let journal = Journal::open(state_paths::alert_journal(state, &app.name));
        Ok(Self {
            app: app.name.clone(),
            origin,
            webhook: Webhook::new(journal.clone(), app.alerts.clone()),
            journal,
            run_marker: RunMarker::open(state_paths::run_marker(state, &app.name))?,
        })
    }

    pub fn of_shard(&self, shard: Shard) -> Self {
        Self { origin: Some(AlertOrigin::Shard(shard.to_string())), ..self.clone() }
    }

    fn shard(&self) -> Option<&str> {
        if let Some(AlertOrigin::Shard(shard)) = &self.origin { Some(shard) } else { None }
    }

    /// Sends the events that the last run has left undelivered. Raises an alert if that run did not reach
    /// [`Self::end`].
    pub fn begin(&self) {
        self.webhook.wake_sender();
        if self.run_marker.has_ended_uncleanly() {
            let interrupted = self.run_marker.interrupted();
            let names = Vec::from_iter(
                interrupted.iter().take(MAX_NAMED_FILES).map(|interrupted| format!("{:?}", interrupted.file.name())),
            );
            let files = match interrupted.len() - names.len() {
                0 if names.is_empty() => "no file".to_owned(),
                0 => names.join(", "),
                more => format!("{} and {more} more", names.join(", ")),
            };
            let text = format!("the last run of `{}` was killed or has crashed, with {files} in flight", self.app);
            self.raise(Incident::UncleanEnd, &self.app, text);
        }
        if let Err(error) = self.run_marker.begin() {
            tracing::warn!("if this run of `{}` crashes, the next start may not report it: {error}", self.app);
        }
    }

    /// Marks the run as ended cleanly. No actor of the app may be running.
    pub async fn end(&self) {
        if let Err(error) = self.run_marker.end() {
            tracing::warn!("the next start of `{}` may wrongly report that this run has crashed: {error}", self.app);
        }
        let _ = tokio::time::timeout(LAST_ALERTS_TIMEOUT, self.webhook.drained()).await;
        self.flush().await;
    }

    /// Waits until every alert so far is on disk.
    pub(crate) async fn flush(&self) {
        let journal = self.journal.clone();
        let _ = tokio::task::spawn_blocking(move || journal.flush()).await;
    }

    /// `subject` is the source, segment or app that the incident concerns. This waits for the disk, so that a kill
    /// cannot lose the alert for something that the caller commits afterwards.
    pub(crate) fn raise(&self, incident: Incident, subject: &str, text: String) {
        self.change_counts(|counts| *counts.incidents.entry(incident.name().to_owned()).or_default() += 1);
        self.fire(incident.name(), subject, format!("{}: {text}", self.app));
        self.journal.flush();
        tracing::error!("{text}");
    }

    fn fire(&self, alert: &str, subject: &str, text: String) {
        self.webhook.post(Event::new(alert, "firing", &self.app, &self.origin, subject, text));
    }

    fn change_counts(&self, change: impl FnOnce(&mut AlertCounts)) {
        self.journal.change(|persisted| {
            change(persisted.counts.entry(self.shard().unwrap_or_default().to_owned()).or_default())
        });
    }

    fn own_counts(&self) -> AlertCounts {
        self.journal
            .read(|persisted| persisted.counts.get(self.shard().unwrap_or_default()).cloned().unwrap_or_default())
    }

    /// How often each kind of incident has happened, over all runs.
    pub fn counts(&self) -> impl Iterator<Item = (Incident, u64)> {
        let counts = self.own_counts().incidents;
        Incident::ALL.into_iter().map(move |incident| (incident, counts.get(incident.name()).copied().unwrap_or(0)))
    }

    pub fn deliveries(&self) -> Deliveries {
        self.webhook.deliveries()
    }

    /// A watcher that continues where the last run's has stopped. A shard's watcher starts afresh, because other nodes
    /// may have run the shard meanwhile.
    pub fn watcher(&self, seen: &Observation) -> Watcher {
        let mut watcher = Watcher::new(seen, self.origin.clone());
        if self.shard().is_none() {
            watcher.restore(self.journal.read(|persisted| persisted.reported.clone()));
            self.keep(&watcher);
        }
        watcher
    }

    /// Posts the events that follow from this observation.
    pub fn look(&self, watcher: &mut Watcher, app: &AppPlan, seen: &Observation) {
        let is_own = self.shard().is_none();
        if is_own {
            self.webhook.set_target(app.alerts.clone());
        }
        for event in watcher.look(app.alerts.as_ref(), seen, Instant::now()) {
            self.webhook.post(event);
        }
        // This is saved after the events, so that a kill between the two repeats them and does not lose them.
        if is_own {
            self.keep(watcher);
        }
    }

    fn keep(&self, watcher: &Watcher) {
        let reported = watcher.reported();
        if self.journal.read(|persisted| persisted.reported != reported) {
            self.journal.change(|persisted| persisted.reported = reported);
        }
    }
}

impl FailureListener for Incidents {
    fn failures(&self) -> BTreeMap<String, u64> {
        self.own_counts().failures
    }

    fn actor_failed(&self, actor: &str, failures: u64, error: &str) -> LocalBoxFuture<'_, ()> {
        self.change_counts(|counts| _ = counts.failures.insert(actor.to_owned(), failures));
        self.fire("actor_failed", actor, format!("{actor} failed: {error}"));
        Box::pin(self.flush())
    }
}
