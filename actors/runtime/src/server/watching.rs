//! Live views of a running app: its actors, outline, samples and history.

use millrace_config::suggestion;

use super::{HostedApp, Server};
use crate::engine::backlog_monitor;
use crate::errors::RequestError;
use crate::observe::{HistoryPoint, RecordPlace, StreamSample};
use crate::plan::{Outline, names};
use crate::supervisor::ActorStatus;

/// How far a run has come.
#[derive(Clone, Copy, Default)]
pub struct RunProgress {
    /// The files that are done, whatever their outcome.
    pub files: u64,
    /// The records read, including those whose unit has not committed yet.
    pub records: u64,
}

impl HostedApp {
    pub(super) fn actors(&self) -> Vec<ActorStatus> {
        let app = self.running.control.app();
        let mut actors = self.handle.actors();
        let ingestions = names::ingestions(&app);
        let backlog = self.running.stats.backlog.lock().clone();
        let traffic = self.running.stats.traffic.lock();
        for (actor, traffic) in actors.iter_mut().filter_map(|actor| traffic.get(&actor.name).map(|its| (actor, its))) {
            let source = ingestions.iter().position(|name| *name == actor.name);
            let backlog = source.and_then(|at| backlog.sources.get(&app.sources[at].name));
            actor.records = traffic.records();
            actor.queue = backlog.map_or(traffic.queue(), |source| source.waiting.files);
        }
        actors
    }
}

impl Server {
    pub fn outline(&self, app: &str) -> Result<Outline, RequestError> {
        let (app, rows) = self.find(app)?.running.stats.samples.lock().counts();
        Ok(app.outline_with(&rows))
    }

    pub fn sample(&self, app: &str, stream: &str) -> Result<StreamSample, RequestError> {
        let mut samples = self.samples(app)?;
        let Some(position) = samples.iter().position(|(_, sample)| sample.name == stream) else {
            let help = suggestion(stream, samples.iter().map(|(_, sample)| &*sample.name));
            return Err(RequestError::NotFound(format!("the app has no such stream; {help}")));
        };
        Ok(samples.swap_remove(position).1)
    }

    pub(crate) fn samples(&self, app: &str) -> Result<Vec<(usize, StreamSample)>, RequestError> {
        Ok(self.find(app)?.running.stats.samples.lock().all().collect())
    }

    pub(crate) fn followed_record(&self, app: &str) -> Result<Option<RecordPlace>, RequestError> {
        Ok(self.find(app)?.running.stats.samples.lock().followed())
    }

    /// The points of the last hour, oldest first.
    pub fn history(&self, app: &str) -> Result<Vec<HistoryPoint>, RequestError> {
        Ok(self.find(app)?.running.stats.history.lock().points.clone().into())
    }

    /// Lists the input directories of all apps, and returns how many files wait.
    pub fn waiting_files(&self) -> u64 {
        self.apps
            .iter()
            .flat_map(|hosted| backlog_monitor::waiting_files(&hosted.running.resources, &hosted.running.control.app()))
            .map(|backlog| backlog.files)
            .sum()
    }

    /// The progress of all apps. Files are counted over all runs, and records since the server started.
    pub fn progress(&self) -> RunProgress {
        let mut progress = RunProgress::default();
        for HostedApp { running, .. } in &self.apps {
            let sequencer = names::sequencer(&running.control.app());
            progress.records += running.stats.traffic.lock().get(&sequencer).map_or(0, |traffic| traffic.records());
            let totals = running.stats.totals.borrow();
            progress.files += totals.committed_files + totals.duplicate_files + totals.failed_files;
        }
        progress
    }
}
