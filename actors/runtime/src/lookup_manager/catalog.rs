//! The current version of every segment. Readers take an immutable handle, so a load never holds one up.

use std::sync::Arc;
use std::time::Duration;

use millrace_config::suggestion;
use millrace_connectors::clock;
use millrace_lookup::{LookupStorage, Version, VersionRecord};
use parking_lot::{Mutex, RwLock};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{Semaphore, watch};

use super::reading::MAX_EXPORTS;
use super::request::UndoneRows;
use super::{LookupError, SharedLookups};
use crate::plan::{AppPlan, SegmentPlan};

const MAX_EARLY_ALERTS: usize = 100;

/// Tells an app's operators that a load has undone changes. It is given the segment's name and the text.
pub(crate) type Alert = Arc<dyn Fn(&str, String) + Send + Sync>;

pub(crate) struct Catalog {
    pub(super) storage: LookupStorage,
    /// In a cluster.
    pub(crate) shared: Option<Arc<dyn SharedLookups>>,
    pub(super) segments: Vec<SegmentSlot>,
    /// Segments that switch together are never pinned apart.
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
    /// Of the apps that declare the segment.
    apps: Vec<Alert>,
    /// A run that nobody watches loads before it opens its apps.
    early: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) struct SegmentState {
    pub(super) version: Option<Arc<Version>>,
    /// When it was last loaded, or its query was found to give the same. In microseconds since the epoch.
    pub(super) fresh_at: Option<i64>,
    /// Whether apps must wait for a load that was due at the start.
    pub(super) is_held_back: bool,
    /// Why the last load was refused, unless one has been made since.
    pub(super) last_error: Option<String>,
    pub(super) refused_loads: u64,
    pub(super) loading: Option<Loading>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub(super) struct Loading {
    pub(super) stage: &'static str,
    pub(super) percent: u8,
}

#[derive(Serialize, JsonSchema)]
pub struct SegmentStatus {
    pub(crate) name: String,
    pub version: u64,
    pub(crate) rows: u64,
    bytes: u64,
    loaded_at: Option<String>,
    #[serde(skip)]
    pub(crate) age: Duration,
    pub(crate) refused_loads: u64,
    last_error: Option<String>,
    loading: Option<Loading>,
    pub(crate) stores: Vec<StoreStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<Vec<PastVersion>>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct StoreStatus {
    pub(crate) name: String,
    /// The parts of a key to look up.
    key: Vec<String>,
    /// Whether its rows have a `valid_from`.
    dated: bool,
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
    pub(crate) resident: bool,
    pub(crate) memory_bytes: u64,
    pub(crate) hits: u64,
    pub(crate) misses: u64,
    pub(crate) disk_reads: u64,
}

#[derive(Serialize, JsonSchema)]
struct PastVersion {
    version: u64,
    loaded_at: String,
    action: String,
    origin: String,
    rows: u64,
    added: u64,
    replaced: u64,
    removed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    undone: Option<UndoneRows>,
    /// Whether it can be exported, and rolled back to.
    kept: bool,
}

impl From<VersionRecord> for PastVersion {
    fn from(record: VersionRecord) -> Self {
        let undone = UndoneRows::of(&record.undone);
        let kept = record.has_rows();
        let VersionRecord { version, loaded_at, action, origin, rows, changes, .. } = record;
        let added = changes.added;
        let replaced = changes.replaced;
        let removed = changes.removed;
        Self {
            version,
            loaded_at: clock::text(loaded_at),
            action,
            origin,
            rows,
            added,
            replaced,
            removed,
            undone,
            kept,
        }
    }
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

    fn status(&self) -> SegmentStatus {
        let SegmentState { version, fresh_at, last_error, refused_loads, loading, .. } = self.state.lock().clone();
        let store = |(at, store): (usize, &millrace_lookup::StoreDefinition)| {
            let millrace_lookup::StoreStatus { rows, bytes, is_resident, memory_bytes, hits, misses, disk_reads } =
                version.as_ref().map(|version| version.store_status(at)).unwrap_or_default();
            StoreStatus {
                name: store.name.clone(),
                key: self.plan.segment.stores[at].key.names().map(str::to_owned).collect(),
                dated: self.plan.segment.stores[at].is_dated(),
                rows,
                bytes,
                resident: is_resident,
                memory_bytes,
                hits,
                misses,
                disk_reads,
            }
        };
        SegmentStatus {
            name: self.plan.name().to_owned(),
            version: version.as_deref().map_or(0, Version::number),
            rows: version.as_deref().map_or(0, Version::rows),
            bytes: version.as_deref().map_or(0, Version::bytes),
            loaded_at: fresh_at.map(clock::text),
            age: fresh_at.map(clock::since).unwrap_or_default(),
            refused_loads,
            last_error,
            loading,
            stores: self.plan.segment.definition.stores.iter().enumerate().map(store).collect(),
            history: None,
        }
    }
}

impl Catalog {
    /// Apps that declare the same segment share it.
    pub(crate) fn new(apps: &[AppPlan], storage: LookupStorage, shared: Option<Arc<dyn SharedLookups>>) -> Self {
        let mut segments: Vec<SegmentSlot> = Vec::new();
        for plan in apps.iter().flat_map(|app| &app.segments) {
            if segments.iter().all(|slot| slot.plan.name() != plan.name()) {
                segments.push(SegmentSlot { plan: plan.clone(), state: Mutex::default(), alerts: Mutex::default() });
            }
        }
        Self {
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

    pub(crate) fn close(&self) {
        self.storage.close();
    }

    pub(crate) fn serves(&self, plan: &SegmentPlan) -> bool {
        self.slot(plan.name()).is_ok_and(|slot| slot.plan.difference(plan).is_none())
    }

    pub(crate) fn check_segment(&self, segment: &str) -> Result<(), LookupError> {
        self.slot(segment).map(drop)
    }

    /// The current version of each of the app's segments, or why it must wait.
    pub(crate) fn pin(&self, app: &AppPlan) -> Result<Vec<Arc<Version>>, String> {
        let mut versions = Vec::new();
        let mut missing = Vec::new();
        let _steady = self.switching.read();
        for (plan, name) in app.segments.iter().map(|plan| (plan, plan.name())) {
            let state = self.slot(name).map_err(|error| error.to_string())?.state.lock();
            let why = match (&state.version, &state.last_error) {
                _ if state.is_held_back => "is being loaded".to_owned(),
                (Some(version), _) => {
                    versions.push(version.clone());
                    continue;
                }
                (None, Some(error)) => format!("cannot be used: {error}"),
                (None, None) if plan.query.is_some() => "awaits its query".to_owned(),
                (None, None) => format!("has not been loaded: PUT /v1/lookups/{name}"),
            };
            missing.push(format!("the segment `{name}` {why}"));
        }
        if missing.is_empty() { Ok(versions) } else { Err(missing.join("; ")) }
    }

    /// Lets an app raise the alerts of its segments.
    pub(crate) fn report_to(&self, app: &AppPlan, alert: &Alert) {
        for slot in app.segments.iter().filter_map(|plan| self.slot(plan.name()).ok()) {
            let alerts = &mut *slot.alerts.lock();
            for text in &alerts.early {
                alert(slot.plan.name(), text.clone());
            }
            alerts.apps.push(alert.clone());
        }
    }

    pub(crate) fn statuses(&self) -> impl Iterator<Item = SegmentStatus> {
        self.segments.iter().map(SegmentSlot::status)
    }

    pub(crate) fn status_with_history(&self, segment: &str) -> Result<SegmentStatus, LookupError> {
        let history = self.storage.history(segment).into_iter().map(PastVersion::from).collect();
        Ok(SegmentStatus { history: Some(history), ..self.slot(segment)?.status() })
    }

    /// A version whose rows are kept, which may have been loaded under another definition.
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
