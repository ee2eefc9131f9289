//! The current version of every segment. Readers take an immutable handle, so a load never holds one up.

use std::sync::Arc;
use std::time::Duration;

use arrow_buffer::BooleanBuffer;
use millrace_config::suggestion;
use millrace_lookup::Version;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};

use super::LookupError;
use crate::app::SegmentPlan;
use crate::values::{json_value, parse_key};
use crate::{App, clock};

pub(crate) struct Catalog {
    pub(super) segments: Vec<Slot>,
}

pub(super) struct Slot {
    pub(super) plan: Arc<SegmentPlan>,
    pub(super) content: Mutex<Content>,
}

#[derive(Default)]
pub(super) struct Content {
    pub(super) version: Option<Arc<Version>>,
    /// Microseconds since the epoch.
    pub(super) loaded_at: Option<i64>,
    /// Why its stored rows or its file cannot be used.
    pub(super) problem: Option<String>,
    pub(super) refused_loads: u64,
}

pub(crate) struct SegmentStatus {
    pub(crate) name: String,
    pub(crate) version: u64,
    pub(crate) rows: usize,
    pub(crate) age: Duration,
    pub(crate) refused_loads: u64,
}

/// What a store has for a key.
#[derive(Debug, Serialize)]
pub struct Entry {
    pub version: u64,
    pub values: Map<String, Value>,
}

impl Catalog {
    /// Apps that declare the same segment share it.
    pub(crate) fn new(apps: &[App]) -> Self {
        let mut segments: Vec<Slot> = Vec::new();
        for plan in apps.iter().flat_map(|app| &app.segments) {
            if segments.iter().all(|slot| slot.plan.name() != plan.name()) {
                segments.push(Slot { plan: plan.clone(), content: Mutex::default() });
            }
        }
        Self { segments }
    }

    pub(super) fn slot(&self, segment: &str) -> Result<&Slot, LookupError> {
        self.segments.iter().find(|slot| slot.plan.name() == segment).ok_or_else(|| {
            let help = suggestion(segment, self.segments.iter().map(|slot| slot.plan.name()));
            LookupError::NotFound(format!("no app declares the segment `{segment}`; {help}"))
        })
    }

    pub(crate) fn serves(&self, plan: &SegmentPlan) -> bool {
        self.slot(plan.name()).is_ok_and(|slot| slot.plan.agrees_with(plan))
    }

    pub(crate) fn check_segment(&self, segment: &str) -> Result<(), LookupError> {
        self.slot(segment).map(drop)
    }

    /// The current version of each of the app's segments, or why it must wait.
    pub(crate) fn pin(&self, app: &App) -> Result<Vec<Arc<Version>>, String> {
        let (mut versions, mut missing) = (Vec::new(), Vec::new());
        for name in app.segments.iter().map(|plan| plan.name()) {
            let content = self.slot(name).map_err(|error| error.to_string())?.content.lock();
            match (&content.version, &content.problem) {
                (Some(version), _) => versions.push(version.clone()),
                (None, Some(problem)) => missing.push(format!("the segment `{name}` cannot be used: {problem}")),
                (None, None) => {
                    missing.push(format!("the segment `{name}` has not been loaded: PUT /v1/lookups/{name}"))
                }
            }
        }
        if missing.is_empty() { Ok(versions) } else { Err(missing.join("; ")) }
    }

    /// What is wrong with any segment's file or stored rows.
    pub(crate) fn problems(&self) -> Vec<String> {
        let problem = |slot: &Slot| {
            Some(format!("the segment `{}`: {}", slot.plan.name(), slot.content.lock().problem.as_ref()?))
        };
        self.segments.iter().filter_map(problem).collect()
    }

    pub(crate) fn statuses(&self) -> impl Iterator<Item = SegmentStatus> {
        self.segments.iter().map(|slot| {
            let content = slot.content.lock();
            let (version, rows) = content.version.as_ref().map_or((0, 0), |version| (version.number(), version.rows()));
            let age = content.loaded_at.map(clock::since).unwrap_or_default();
            SegmentStatus {
                name: slot.plan.name().to_owned(),
                version,
                rows,
                age,
                refused_loads: content.refused_loads,
            }
        })
    }

    /// May build the store's index, so it can block.
    pub(crate) fn get(&self, segment: &str, store: &str, key: &[String]) -> Result<Entry, LookupError> {
        let Slot { plan, content } = self.slot(segment)?;
        let (fields, stores) = (&plan.segment.schema.fields, &plan.segment.definition.stores);
        let Some(position) = stores.iter().position(|known| known.name == store) else {
            let help = suggestion(store, stores.iter().map(|store| store.name.as_str()));
            return Err(LookupError::NotFound(format!("the segment `{segment}` has no store `{store}`; {help}")));
        };
        let key_fields = plan.segment.schema.project(&stores[position].keying.columns);
        let columns = parse_key(&key_fields, &plan.zone, key).map_err(LookupError::BadKey)?;
        let version = content.lock().version.clone();
        let version =
            version.ok_or_else(|| LookupError::NotFound(format!("the segment `{segment}` has not been loaded")))?;
        let found = version.probe(position, &columns, &BooleanBuffer::new_set(1));
        if !found.hits.value(0) {
            return Err(LookupError::NotFound(format!("version {} has no row for this key", version.number())));
        }
        let values = stores[position]
            .values
            .iter()
            .zip(&found.values)
            .map(|(column, values)| (fields[*column].name.clone(), json_value(fields[*column].ty, values, 0)));
        Ok(Entry { version: version.number(), values: values.collect() })
    }
}
