//! What operators read of a segment: the row for one key, or all rows.

use std::io::{self, Write};

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::StoreError;
use millrace_config::suggestion;
use millrace_connectors::clock;
use millrace_formats::{Field, FileEncoder, OutputFormat, Schema, Type};
use millrace_lookup::{Probes, Version};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::sync::OwnedSemaphorePermit;

use super::{Catalog, LookupError};
use crate::values::{json_value, parse_key};

/// Each export needs as much memory for sorting as a load.
pub(super) const MAX_EXPORTS: usize = 4;

/// The row that a store has for a key.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Entry {
    pub version: u64,
    pub values: Map<String, Value>,
}

/// A version that is kept from deletion until it has been written out.
pub struct Export {
    version: Version,
    _turn: OwnedSemaphorePermit,
}

pub(super) fn stored_schema(version: &Version) -> Result<Schema, StoreError> {
    let field = |(name, ty): &(String, String)| Some(Field::new(name, ty.parse().ok()?));
    let fields = version.columns().iter().map(field).collect::<Option<_>>();
    fields.map(|fields| Schema { fields }).ok_or_else(|| StoreError::damaged("a segment has a column of no known type"))
}

/// The position of each of these fields in the version's stored rows.
pub(super) fn column_positions(version: &Version, schema: &Schema) -> Result<Vec<usize>, LookupError> {
    let stored = stored_schema(version)?;
    let place = |field: &Field| {
        let lacking = || LookupError::Conflict(format!("its stored rows have no column `{}` of this type", field.name));
        stored.position(&field.name).filter(|at| stored.fields[*at].ty == field.ty).ok_or_else(lacking)
    };
    schema.fields.iter().map(place).collect()
}

/// Visits the version's rows in batches, in the order in which they were loaded.
pub(super) fn scan(
    version: &Version,
    mut visit: impl FnMut(&[ArrayRef]) -> Result<(), LookupError>,
) -> Result<(), LookupError> {
    let types = Vec::from_iter(stored_schema(version)?.fields.iter().map(|field| field.ty.arrow()));
    version.scan(|rows| {
        visit(&rows.decode(&types).ok_or_else(|| StoreError::damaged("a segment's rows cannot be decoded"))?)
    })
}

impl Export {
    pub fn version(&self) -> u64 {
        self.version.number()
    }

    /// Writes the rows as CSV with a header.
    pub fn write_to(self, mut out: impl Write) -> io::Result<()> {
        let schema = stored_schema(&self.version).map_err(io::Error::other)?;
        let mut encoder = FileEncoder::new(&OutputFormat::default(), &schema);
        let mut bytes = Vec::new();
        let write = |columns: &[ArrayRef]| {
            encoder.encode(columns, &Vec::from_iter(0..columns[0].len()), &mut bytes);
            out.write_all(&bytes).map_err(|error| LookupError::Unavailable(error.to_string()))
        };
        scan(&self.version, write).map_err(io::Error::other)?;
        out.flush()
    }
}

impl Catalog {
    pub(crate) fn export(&self, segment: &str, version: Option<u64>) -> Result<Export, LookupError> {
        let version =
            self.kept_version(self.slot(segment)?, version.unwrap_or_else(|| self.storage.current(segment)))?;
        let busy = |_| LookupError::Unavailable(format!("{MAX_EXPORTS} exports are under way; try again later"));
        Ok(Export { version, _turn: self.exports.clone().try_acquire_owned().map_err(busy)? })
    }

    /// Looks one key up, and may read the disk. A store with validity periods answers for the time `at`, or else for
    /// now.
    pub(crate) fn get(
        &self,
        segment: &str,
        store: &str,
        key: &[String],
        at: Option<&str>,
    ) -> Result<Entry, LookupError> {
        let slot = self.slot(segment)?;
        let plan = &slot.plan;
        let names = slot.plan.segment.definition.stores.iter().map(|store| store.name.as_str());
        let Some(position) = names.clone().position(|known| known == store) else {
            let help = suggestion(store, names);
            return Err(LookupError::NotFound(format!("the segment `{segment}` has no store `{store}`; {help}")));
        };
        let store = &plan.segment.stores[position];
        let wanted = BooleanBuffer::new_set(1);
        let mut errors = Default::default();
        let key = parse_key(&store.key, &plan.zone, key)?;
        let key = store.probe_key(&key, &wanted, &mut errors);
        errors.pop_first().map_or(Ok(()), |(_, why)| Err(LookupError::BadKey(why)))?;
        let time = match (store.is_dated(), at) {
            (false, Some(_)) => {
                return Err(LookupError::BadKey("this store has no `valid_from`, so leave `at` out".into()));
            }
            (false, None) => Vec::new(),
            (true, at) => {
                let at = at.map_or_else(|| millrace_formats::value::instant(clock::now()).to_string(), str::to_owned);
                let field = Schema { fields: vec![Field::new("at", Type::Timestamp)] };
                parse_key(&field, &plan.zone, &[at])?
            }
        };
        let version = slot.version();
        let version =
            version.ok_or_else(|| LookupError::NotFound(format!("the segment `{segment}` has not been loaded")))?;
        let found = version
            .peek(position, Probes { key: &key, times: time.first().map(AsArray::as_primitive), wanted: &wanted })?;
        if !found.hits.value(0) {
            let when = if store.is_dated() { " at this time" } else { "" };
            return Err(LookupError::NotFound(format!("version {} has no row for this key{when}", version.number())));
        }
        let fields = store.values.iter().map(|column| &plan.segment.schema.fields[*column]);
        let values =
            fields.zip(&found.values).map(|(field, values)| (field.name.clone(), json_value(field.ty, values, 0)));
        Ok(Entry { version: version.number(), values: values.collect() })
    }
}
