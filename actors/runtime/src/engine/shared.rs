//! What an app's actors have in common.

use std::path::PathBuf;
use std::sync::Arc;

use millrace_checkpoint::AppStore;
use millrace_connectors::fault::Fault;

use super::budget::Budget;
use super::outbox::Outbox;
use super::read_progress::ReadProgress;
use super::{AppControl, AppResources};
use crate::observe::{ActorTraffic, AppStats};
use crate::plan::AppPlan;
use crate::state_paths;

/// An app in a server. All of it outlasts the app's restarts and reloads.
pub(crate) struct RunningApp {
    pub(crate) control: Arc<AppControl>,
    pub(crate) resources: Arc<AppResources>,
    pub(crate) stats: Arc<AppStats>,
}

impl RunningApp {
    /// Calls `read` with the store, and with the version of the app that the store belongs to.
    pub(crate) fn with_store<T, E: From<Fault>>(
        &self,
        read: impl FnOnce(&AppPlan, &AppStore) -> Result<T, E>,
    ) -> Result<T, E> {
        self.resources.with_store(|store| read(&self.control.app(), store))
    }
}

/// What the actors of one generation share.
pub(super) struct Shared {
    pub(super) app: Arc<AppPlan>,
    pub(super) store: Arc<AppStore>,
    pub(super) control: Arc<AppControl>,
    pub(super) resources: Arc<AppResources>,
    pub(super) stats: Arc<AppStats>,
    pub(super) budget: Arc<Budget>,
    pub(super) outbox: Arc<Outbox>,
    pub(super) traffic: ActorTraffic,
    pub(super) read_progress: ReadProgress,
}

impl Shared {
    /// Whether the app is neither paused nor waiting for a segment.
    pub(super) fn may_take_input(&self) -> bool {
        !self.control.is_paused() && self.resources.catalog.pin(&self.app).is_ok()
    }

    pub(super) async fn until_input_may_be_taken(&self) {
        let mut pauses = self.control.is_paused.subscribe();
        let mut lookups = self.resources.catalog.changes.subscribe();
        while !self.may_take_input() {
            tokio::select! {
                _ = pauses.changed() => {}
                _ = lookups.changed() => {}
            }
        }
    }

    pub(super) fn trail_directory(&self) -> Result<PathBuf, Fault> {
        Ok(state_paths::trail(self.resources.lock().state()?, &self.app.name))
    }

    pub(super) fn importers_want_progress(&self) -> bool {
        self.app.sinks.iter().any(|sink| sink.config.wants_progress(&self.resources.connectors))
    }
}
