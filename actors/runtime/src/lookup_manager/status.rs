//! What the API shows of a segment.

use std::time::Duration;

use millrace_connectors::clock;
use millrace_lookup::{Version, VersionRecord};
use schemars::JsonSchema;
use serde::Serialize;

use super::catalog::{SegmentSlot, SegmentState};
use super::request::UndoneRows;
use super::{Catalog, LookupError};

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub(super) struct Loading {
    pub(super) stage: &'static str,
    pub(super) percent: u8,
}

#[derive(Serialize, JsonSchema)]
pub struct SegmentStatus {
    pub name: String,
    pub version: u64,
    pub(crate) rows: u64,
    bytes: u64,
    loaded_at: Option<String>,
    #[serde(skip)]
    pub(crate) age: Duration,
    pub(crate) refused_loads: u64,
    last_error: Option<String>,
    loading: Option<Loading>,
    /// `file` or `query`, if the segment loads itself from one.
    source: Option<&'static str>,
    pub(crate) stores: Vec<StoreStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<Vec<PastVersion>>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct StoreStatus {
    pub(crate) name: String,
    /// The names of the fields of the store's key, in the order in which a request gives them.
    key: Vec<String>,
    /// Whether the store's rows have a `valid_from`.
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
    /// Whether the version's rows are still stored, so that it can be exported or rolled back to.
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
            source: self.plan.file.as_ref().map(|_| "file").or(self.plan.query.as_ref().map(|_| "query")),
            stores: self.plan.segment.definition.stores.iter().enumerate().map(store).collect(),
            history: None,
        }
    }
}

impl Catalog {
    pub(crate) fn statuses(&self) -> impl Iterator<Item = SegmentStatus> {
        self.segments.iter().map(SegmentSlot::status)
    }

    pub(crate) fn status_with_history(&self, segment: &str) -> Result<SegmentStatus, LookupError> {
        let history = self.storage.history(segment).into_iter().map(PastVersion::from).collect();
        Ok(SegmentStatus { history: Some(history), ..self.slot(segment)?.status() })
    }
}
