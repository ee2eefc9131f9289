//! The status, the health and the metrics of a server.

use super::{HostedApp, Server};
use crate::engine::backlog_monitor;
use crate::errors::RequestError;
use crate::observe::alerts::{Conditions, Observation};
use crate::observe::{AppState, AppStatus, HistoryStatus, SourceStatus, metrics};
use crate::plan::{AppPlan, SinkPlan};
use crate::state_paths;
use crate::supervisor::{ActorStatus, Health};

impl Server {
    pub(super) fn status(&self, HostedApp { running, handle, reload_error, .. }: &HostedApp) -> AppStatus {
        let app = running.control.app();
        let (state, cause) = match (handle.health(), self.catalog.pin(&app)) {
            (Health::Stopped(cause), _) => (AppState::Stopped, Some(cause)),
            (Health::Paused(cause), _) => (AppState::Paused, Some(cause)),
            _ if running.control.is_paused() => {
                let name = &app.name;
                let flag = state_paths::pause_flag(&self.state, &app.name);
                let offline =
                    app.shard().is_none().then(|| format!(", or with no server running delete {}", flag.display()));
                (
                    AppState::Paused,
                    Some(format!("an operator has paused it: `millrace resume {name}`{}", offline.unwrap_or_default())),
                )
            }
            (Health::Healthy, Err(missing)) => (AppState::Waiting, Some(missing.to_string())),
            (Health::Healthy, Ok(_)) => (AppState::Running, None),
        };
        let status = AppStatus::new(&app, state, cause, running.stats.totals.borrow().clone());
        let last_failed_file = running.stats.last_failure.lock().clone();
        let gathered = running.stats.gathered.lock().clone();
        let backlog = running.stats.backlog.lock().clone();
        let sources = Vec::from_iter(backlog.sources.iter().map(|(name, source)| SourceStatus::new(name, source)));
        let waiting_handovers = backlog.exchange_files;
        let reload_error = reload_error.lock().clone().filter(|_| app.is_edited_on_disk());
        let paused_by_operator = running.control.is_paused();
        let lagging = running.resources.lagging_sinks();
        let history = running.resources.shipper.as_deref().map(HistoryStatus::of);
        AppStatus {
            gathered,
            lagging,
            history,
            sources,
            waiting_handovers,
            last_failed_file,
            reload_error,
            paused_by_operator,
            ..status
        }
    }

    pub fn app(&self, name: &str) -> Result<AppStatus, RequestError> {
        Ok(self.status(self.find(name)?))
    }

    pub fn apps(&self) -> Vec<AppStatus> {
        self.apps.iter().map(|app| self.status(app)).collect()
    }

    pub(super) fn observe(&self, hosted: &HostedApp) -> Observation {
        let app = hosted.running.control.app();
        let backlog = hosted.running.stats.backlog.lock().clone();
        let source = |name: &String| (name.clone(), backlog.sources.get(name).cloned().unwrap_or_default());
        let turned_away = |name: &String| {
            let listener = hosted.running.resources.listeners().status(name);
            (name.clone(), listener.dropped_datagrams + listener.refused_connections)
        };
        let dropped = |sink: &SinkPlan| sink.config.buffer_status(&hosted.running.resources.connectors).dropped_units;
        let of_lookups = self.observe_lookups(&app, self.status(hosted), self.shard().is_none());
        Observation {
            actors: hosted.handle.actors().into_iter().chain(of_lookups.actors).collect(),
            sources: app.sources.iter().map(|known| source(&known.name)).collect(),
            turned_away: app.sources.iter().map(|source| turned_away(&source.name)).collect(),
            dropped: app.exports().map(|(sink, stream)| (stream.to_owned(), dropped(sink))).collect(),
            ..of_lookups
        }
    }

    pub fn observe_lookups(&self, app: &AppPlan, status: AppStatus, with_segments: bool) -> Observation {
        let is_used = |name: &str| with_segments && app.segments.iter().any(|plan| plan.name() == name);

        let actors = self.own_lookup_manager().map(|handle| handle.actors()).unwrap_or_default();
        let segments = self.catalog.statuses().filter(|segment| is_used(&segment.name)).collect();
        Observation {
            status,
            actors,
            sources: Vec::new(),
            segments,
            turned_away: Vec::new(),
            dropped: Vec::new(),
            conditions: Conditions::new(),
        }
    }

    pub fn actors(&self) -> Vec<ActorStatus> {
        let lookups = self.own_lookup_manager().into_iter().flat_map(|handle| handle.actors());
        lookups.chain(self.apps.iter().flat_map(HostedApp::actors)).collect()
    }

    /// The apps that are not running, and the actors that are stalled.
    pub fn not_ready(&self) -> Vec<String> {
        let apps = self.apps().into_iter().filter(|app| app.state != AppState::Running);
        apps.map(|app| app.name).chain(self.stalled()).collect()
    }

    /// The actors that have held work without progress for too long.
    pub fn stalled(&self) -> Vec<String> {
        let actors = self.supervisors().flat_map(|handle| handle.actors());
        actors.filter(|actor| actor.stalled).map(|actor| actor.name).collect()
    }

    /// Sets the server's series in the current metrics recorder. The histograms go to the global recorder as they
    /// happen.
    pub fn record_metrics(&self) {
        self.actors().iter().for_each(metrics::record_actor);
        if self.shard().is_none() {
            self.catalog.statuses().for_each(|segment| metrics::record_segment(&segment));
            metrics::record_lookup_state(backlog_monitor::bytes_in(self.catalog.directory()));
        }
        for app in &self.apps {
            let seen = self.observe(app);
            let backlog = app.running.stats.backlog.lock().clone();
            metrics::record_app(&seen.status);
            metrics::record_load(&seen, app.running.resources.queues(), &backlog);
            metrics::record_connections(
                &app.running.control.app(),
                &app.running.stats,
                &app.running.resources.connectors,
            );
            metrics::record_incidents(&seen.status.name, app.running.resources.incidents.counts());
            if self.shard().is_none() {
                metrics::record_alerts(&seen.status.name, app.running.resources.incidents.deliveries());
            }
        }
    }

    /// Sets the series of the `meter` steps. They are kept apart because their labels come from records.
    pub fn record_meters(&self) {
        for HostedApp { running, .. } in &self.apps {
            let app = running.control.app();
            for meter in app.graph.meters() {
                let series = running.stats.meters.lock().of(meter);
                metrics::record_meter(&app.name, meter, series);
            }
        }
    }
}
