//! The current version of every segment. Readers take an immutable handle, so a load never holds one up.

use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_config::suggestion;
use millrace_connectors::fault::Fault;
use millrace_history::LookupShipper;
use millrace_lookup::{Keeping, LookupStorage, Version};
use millrace_operators::Lookups;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, watch};

use super::reading::MAX_EXPORTS;
use super::status::Loading;
use super::{LookupError, SharedLookups};
use crate::plan::{AppPlan, SegmentPlan};

const MAX_EARLY_ALERTS: usize = 100;

/// Tells an app's operators that a load has undone changes. Its arguments are the segment's name and the text.
pub(crate) type Alert = Arc<dyn Fn(&str, String) + Send + Sync>;

/// Why an app must wait for its lookups: one sentence for each segment that has no usable version.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub(crate) struct MissingSegments(Vec<String>);

impl From<MissingSegments> for Fault {
    fn from(missing: MissingSegments) -> Self {
        Self::Retryable(missing.to_string())
    }
}

pub(crate) struct Catalog {
    pub(super) storage: LookupStorage,
    /// This is set only in a cluster.
    pub(crate) shared: Option<Arc<dyn SharedLookups>>,
    /// This is set only for a single server with a history.
    pub(super) shipper: Option<LookupShipper>,
    pub(super) segments: Vec<SegmentSlot>,
    /// A load holds this for writing while it switches several segments, so that no unit sees only some of the new
    /// versions.
    pub(super) switching: RwLock<()>,
    pub(super) exports: Arc<Semaphore>,
    /// Is signalled whenever a segment may have become usable.
    pub(crate) changes: watch::Sender<()>,
}

pub(super) struct SegmentSlot {
    pub(super) plan: Arc<SegmentPlan>,
    pub(super) state: Mutex<SegmentState>,
    alerts: Mutex<AlertTargets>,
}

#[derive(Default)]
struct AlertTargets {
    /// One for each app that declares the segment.
    apps: Vec<Alert>,
    /// Alerts that were raised before any app had registered. A run with `--once` loads before it opens its apps.
    early: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) struct SegmentState {
    pub(super) version: Option<Arc<Version>>,
    /// When the segment was last loaded, or its query last returned the same rows. In microseconds since the epoch.
    pub(super) fresh_at: Option<i64>,
    /// Whether apps must wait for a load that was due at the start.
    pub(super) is_held_back: bool,
    /// Why the last load was refused. A successful load clears it.
    pub(super) last_error: Option<String>,
    pub(super) refused_loads: u64,
    pub(super) loading: Option<Loading>,
}

impl SegmentSlot {
    pub(super) fn version(&self) -> Option<Arc<Version>> {
        self.state.lock().version.clone()
    }

    pub(super) fn alert_of_undone(&self, text: &str) {
        let alerts = &mut *self.alerts.lock();
        if alerts.apps.is_empty() && alerts.early.len() < MAX_EARLY_ALERTS {
            alerts.early.push(text.to_owned());
        }
        for alert in &alerts.apps {
            alert(self.plan.name(), text.to_owned());
        }
    }
}

impl Catalog {
    /// Apps that declare the same segment share it.
    pub(crate) fn new(apps: &[AppPlan], storage: LookupStorage, shared: Option<Arc<dyn SharedLookups>>) -> Self {
        if shared.is_none() {
            let keep = apps.iter().map(|app| app.rerun.retention()).max().unwrap_or_default();
            let max_bytes = apps.iter().map(|app| app.rerun.max_bytes(storage.directory())).max().unwrap_or_default();
            storage.keep_replaced(Keeping { keep, max_bytes });
        }
        let mut segments: Vec<SegmentSlot> = Vec::new();
        for plan in apps.iter().flat_map(|app| &app.segments) {
            if segments.iter().all(|slot| slot.plan.name() != plan.name()) {
                segments.push(SegmentSlot { plan: plan.clone(), state: Mutex::default(), alerts: Mutex::default() });
            }
        }
        let history = apps.first().and_then(|app| app.history.as_ref());
        Self {
            shipper: history.map(|config| LookupShipper::new(config, storage.directory())),
            storage,
            shared,
            segments,
            switching: RwLock::default(),
            changes: watch::Sender::new(()),
            exports: Arc::new(Semaphore::new(MAX_EXPORTS)),
        }
    }

    pub(super) fn slot(&self, segment: &str) -> Result<&SegmentSlot, LookupError> {
        self.segments.iter().find(|slot| slot.plan.name() == segment).ok_or_else(|| {
            let help = suggestion(segment, self.segments.iter().map(|slot| slot.plan.name()));
            LookupError::NotFound(format!("no app declares the segment `{segment}`; {help}"))
        })
    }

    pub(crate) fn directory(&self) -> &std::path::Path {
        self.storage.directory()
    }

    /// Returns once the history, if there is one, has every version that a unit can see.
    pub(crate) fn ship(&self, beat: &dyn Fn()) -> Result<(), StoreError> {
        self.shipper.iter().try_for_each(|shipper| shipper.catch_up(&self.storage, beat))
    }

    pub(crate) fn close(&self) {
        self.storage.close();
    }

    pub(crate) fn serves(&self, plan: &SegmentPlan) -> bool {
        self.slot(plan.name()).is_ok_and(|slot| slot.plan.difference(plan).is_none())
    }

    pub(crate) fn check_segment(&self, segment: &str) -> Result<(), LookupError> {
        self.slot(segment).map(drop)
    }

    /// The current version of each of the app's segments.
    pub(crate) fn pin(&self, app: &AppPlan) -> Result<Lookups, MissingSegments> {
        let mut versions = Vec::new();
        let mut missing = Vec::new();
        let _steady = self.switching.read();
        for (plan, name) in app.segments.iter().map(|plan| (plan, plan.name())) {
            let state = self.slot(name).map_err(|error| MissingSegments(vec![error.to_string()]))?.state.lock();
            let why = match (&state.version, &state.last_error) {
                _ if state.is_held_back => "is being loaded".to_owned(),
                (Some(version), _) => {
                    versions.push(version.clone());
                    continue;
                }
                (None, Some(error)) => format!("cannot be used: {error}"),
                (None, None) if plan.query.is_some() => "is waiting for its query".to_owned(),
                (None, None) => format!("has not been loaded: PUT /v1/lookups/{name}"),
            };
            missing.push(format!("the segment `{name}` {why}"));
        }
        if missing.is_empty() { Ok(versions.into()) } else { Err(MissingSegments(missing)) }
    }

    /// A version for a rerun, which has checked that it is kept.
    pub(crate) fn past_version(&self, plan: &SegmentPlan, number: u64) -> Result<Arc<Version>, Fault> {
        let current = self.slot(plan.name()).ok().and_then(SegmentSlot::version);
        if let Some(current) = current.filter(|current| current.number() == number) {
            return Ok(current);
        }
        let version = self.storage.past_version(&plan.segment.definition, number)?;
        let gone = || Fault::Fatal(format!("version {number} of the segment `{}` is no longer kept", plan.name()));
        version.map(Arc::new).ok_or_else(gone)
    }

    /// Registers an app for the alerts of its segments.
    pub(crate) fn report_to(&self, app: &AppPlan, alert: &Alert) {
        for slot in app.segments.iter().filter_map(|plan| self.slot(plan.name()).ok()) {
            let alerts = &mut *slot.alerts.lock();
            for text in &alerts.early {
                alert(slot.plan.name(), text.clone());
            }
            alerts.apps.push(alert.clone());
        }
    }

    /// A version whose rows are still stored. It may have been loaded under another definition of the segment.
    pub(super) fn kept_version(&self, slot: &SegmentSlot, number: u64) -> Result<Version, LookupError> {
        self.storage.version(&slot.plan.segment.definition, number)?.ok_or_else(|| {
            let name = slot.plan.name();
            let history = self.storage.history(slot.plan.name());
            let kept = history.iter().filter(|record| record.has_rows()).map(|record| record.version.to_string());
            LookupError::NotFound(match Vec::from_iter(kept).join(", ") {
                kept if kept.is_empty() => format!("the segment `{name}` has not been loaded"),
                _ if number == 0 => format!("the segment `{name}` has no version before its first"),
                kept => format!("the segment `{name}` does not have the rows of version {number}, only of {kept}"),
            })
        })
    }
}
