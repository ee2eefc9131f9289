//! The current version of every segment. Readers take an immutable handle, so a load never holds one up.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use millrace_config::suggestion;
use millrace_formats::Type;
use millrace_formats::value::{Printer, parse_column};
use millrace_lookup::Version;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};

use super::LookupError;
use crate::App;
use crate::app::SegmentPlan;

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
    /// Why its stored rows or its file cannot be used.
    pub(super) problem: Option<String>,
    pub(super) refused_loads: u64,
}

pub(crate) struct SegmentStatus {
    pub(crate) name: String,
    pub(crate) version: u64,
    pub(crate) rows: usize,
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
            SegmentStatus { name: slot.plan.name().to_owned(), version, rows, refused_loads: content.refused_loads }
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
        if key.len() != key_fields.fields.len() {
            let names = key_fields.names().collect::<Vec<_>>().join(", ");
            return Err(LookupError::BadKey(format!("give `key` once for each of: {names}")));
        }
        let mut columns = Vec::new();
        for (field, text) in key_fields.fields.iter().zip(key) {
            let mut fault = None;
            columns.push(parse_column(field.ty, &plan.zone, [text.as_bytes()].into_iter(), &mut |_, why| {
                fault = Some(LookupError::BadKey(format!("{}: {why}", field.name)));
            }));
            fault.map_or(Ok(()), Err)?;
        }
        let version = content.lock().version.clone();
        let version =
            version.ok_or_else(|| LookupError::NotFound(format!("the segment `{segment}` has not been loaded")))?;
        let found = version.probe(position, &columns, &BooleanBuffer::new_set(1));
        if !found.hits.value(0) {
            return Err(LookupError::NotFound(format!("version {} has no row for this key", version.number())));
        }
        let values = stores[position].values.iter().zip(&found.values).map(|(column, values)| {
            (
                fields[*column].name.clone(),
                json_value(fields[*column].ty, Printer::new(fields[*column].ty, values).text(0)),
            )
        });
        Ok(Entry { version: version.number(), values: values.collect() })
    }
}

/// A decimal is a string, since most readers of JSON would round a number.
fn json_value(ty: Type, text: Option<String>) -> Value {
    match (ty, text) {
        (_, None) => Value::Null,
        (Type::Int | Type::Float | Type::Bool, Some(text)) => text.parse().unwrap_or(Value::String(text)),
        (_, Some(text)) => Value::String(text),
    }
}
