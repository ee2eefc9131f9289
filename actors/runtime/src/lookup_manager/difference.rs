//! What a load changes in a segment's rows.

use millrace_checkpoint::StoreError;
use millrace_formats::Schema;
use millrace_formats::value::Printer;
use millrace_lookup::{Changes, Keys, Version};
use schemars::JsonSchema;
use serde::Serialize;

use super::LookupError;
use super::version_builder::VersionBuilder;

/// How many rows of each kind of change a preview lists.
const MAX_LISTED_ROWS: u64 = 50;
const ROWS_PER_REPORT: u64 = 64 << 10;

/// The rows whose values a load would change.
#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct LoadPreview {
    fields: Vec<String>,
    added: u64,
    /// The rows that get other values. A row that is loaded again as it was does not count.
    changed: u64,
    removed: u64,
    /// The first 50 of each kind, in the order of their keys.
    rows: Vec<RowChange>,
}

/// A row's values, in the order of `fields`. An added row has no `before`, and a removed row no `after`.
#[derive(Debug, Serialize, JsonSchema)]
struct RowChange {
    before: Option<Vec<Option<String>>>,
    after: Option<Vec<Option<String>>>,
}

impl LoadPreview {
    pub(super) fn changes(&self) -> Changes {
        Changes { added: self.added, replaced: self.changed, removed: self.removed, not_found: 0 }
    }
}

fn values(schema: &Schema, row: &[u8]) -> Result<Vec<Option<String>>, StoreError> {
    let types = Vec::from_iter(schema.fields.iter().map(|field| field.ty.arrow()));
    let columns = Keys::from_iter([row]).decode(&types);
    let columns = columns.ok_or_else(|| StoreError::damaged("a segment's rows cannot be decoded"))?;
    Ok(schema.fields.iter().zip(&columns).map(|(field, column)| Printer::new(field.ty, column).text(0)).collect())
}

impl VersionBuilder<'_> {
    /// Without a comparable version before it, all rows of `next` are new, and none is listed.
    pub(super) fn compare(&self, before: Option<&Version>, next: &Version) -> Result<LoadPreview, LookupError> {
        let schema = &self.slot.plan.segment.schema;
        let fields = schema.names().map(str::to_owned).collect();
        let mut preview = LoadPreview { fields, added: 0, changed: 0, removed: 0, rows: Vec::new() };
        let Some(before) = before.filter(|before| next.is_comparable_to(before)) else {
            return Ok(LoadPreview { added: next.rows(), removed: before.map_or(0, Version::rows), ..preview });
        };
        let mut seen = 0u64;
        next.pair_rows(before, |[old, new]| {
            seen += 1;
            let done = || seen as f64 / (next.rows() + preview.removed + 1) as f64;
            if seen.is_multiple_of(ROWS_PER_REPORT) && !self.report("comparing", done()) {
                return Err(LookupError::Interrupted);
            }
            let count = match (old, new) {
                _ if old == new => return Ok(()),
                (None, _) => &mut preview.added,
                (_, None) => &mut preview.removed,
                _ => &mut preview.changed,
            };
            *count += 1;
            if *count <= MAX_LISTED_ROWS {
                let [before, after] = [old, new].map(|row| row.map(|row| values(schema, row)).transpose());
                preview.rows.push(RowChange { before: before?, after: after? });
            }
            Ok(())
        })?;
        Ok(preview)
    }
}
