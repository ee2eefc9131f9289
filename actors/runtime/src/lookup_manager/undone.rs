//! Finds the rows that were changed through the API or by command files, and that a load from the segment's own file or
//! query overwrites.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringViewArray};
use millrace_checkpoint::StoreError;
use millrace_formats::value::Printer;
use millrace_formats::{Field, Schema, Type};
use millrace_lookup::{Comparison, Definition, Keys, LookupStorage, Undone, Version};

use super::version_builder::{VersionBuilder, format_key};
use super::{LookupError, reading};

/// The history stores this many keys for each version.
const MAX_NAMED_ROWS: usize = 100;
const MAX_ALERTED_ROWS: usize = 10;
const KEYS_PER_REPORT: u64 = 16 << 10;

/// A segment whose rows are not those that its own file or query last gave.
pub(super) struct Changed {
    sourced: Option<Version>,
    current: Version,
}

impl Changed {
    pub(super) fn of(storage: &LookupStorage, definition: &Arc<Definition>) -> Result<Option<Self>, StoreError> {
        let current = storage.version(definition, storage.current(&definition.name))?;
        let sourced = storage.sourced(definition)?;
        let is_changed = |current: &Version| sourced.as_ref().is_none_or(|sourced| !sourced.has_layers_of(current));
        Ok(current.filter(is_changed).map(|current| Self { sourced, current }))
    }
}

/// A number loses the last zeros of its fraction, so that it is the same in any type.
fn as_text(ty: Type, column: &ArrayRef) -> ArrayRef {
    let mut printer = Printer::new(ty, column);
    let is_number = matches!(ty, Type::Decimal { .. } | Type::Float);
    let shortened = |text: String| match is_number && text.contains('.') && !text.contains(['e', 'E']) {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text,
    };
    Arc::new(StringViewArray::from_iter((0..column.len()).map(|row| printer.text(row).map(shortened))))
}

impl VersionBuilder<'_> {
    /// The rows that have been changed since the source's last load, and that `next` changes again.
    pub(super) fn undone_by(&self, next: &Version) -> Result<Undone, LookupError> {
        let segment = &self.slot.plan.segment;
        let Some(Changed { sourced, current }) = Changed::of(self.storage, &segment.definition)? else {
            return Ok(Undone::default());
        };
        let versions = [sourced.as_ref(), Some(&current), Some(next)];

        // The schema and the key may have been edited in between. A field with another type is compared as text.
        let schemas = versions.iter().flatten().map(|version| reading::stored_schema(version));
        let schemas = schemas.collect::<Result<Vec<_>, _>>()?;
        let comparable = |at: usize| {
            let Field { name, ty, .. } = &segment.schema.fields[at];
            let types = schemas.iter().map(|schema| Some(schema.fields[schema.position(name)?].ty));
            let is_alike = types.collect::<Option<Vec<_>>>()?.iter().all(|its| its == ty);
            Some(Field::new(name, if is_alike { *ty } else { Type::Text }))
        };
        let common = Schema { fields: (0..segment.schema.fields.len()).filter_map(comparable).collect() };
        let key = Schema { fields: segment.definition.identity.iter().copied().filter_map(comparable).collect() };
        let key = if key.fields.is_empty() { &common } else { &key };

        let mut comparison = Comparison::new(self.storage);
        for (position, version) in versions.into_iter().enumerate() {
            version.map_or(Ok(()), |version| self.add_rows(&mut comparison, position, version, key, &common))?;
        }
        let mut undone = Undone::default();
        let mut seen = 0u64;
        comparison.finish(|row, [sourced, current, next]| {
            if current != sourced && next != current {
                undone.rows += 1;
                if undone.keys.len() < MAX_NAMED_ROWS {
                    undone.keys.extend(format_key(key, row));
                }
            }
            seen += 1;
            let goes_on = !seen.is_multiple_of(KEYS_PER_REPORT) || self.report("comparing", 1.0);
            goes_on.then_some(()).ok_or(LookupError::Interrupted)
        })?;
        Ok(undone)
    }

    fn add_rows(
        &self,
        comparison: &mut Comparison,
        position: usize,
        version: &Version,
        key: &Schema,
        compared: &Schema,
    ) -> Result<(), LookupError> {
        let stored = reading::stored_schema(version)?;
        reading::scan(version, |columns: &[ArrayRef]| {
            let column = |field: &Field| {
                let at = stored.position(&field.name)?;
                let ty = stored.fields[at].ty;
                Some(if ty == field.ty { columns[at].clone() } else { as_text(ty, &columns[at]) })
            };
            let encode = |schema: &Schema| {
                Keys::encode(&Vec::from_iter(schema.fields.iter().filter_map(column)), 0..columns[0].len())
            };
            comparison.add(position, &encode(key), &encode(compared))?;
            self.report("comparing", position as f64 / 3.0).then_some(()).ok_or(LookupError::Interrupted)
        })
    }
}

fn list_rows(undone: &Undone) -> String {
    let named = &undone.keys[..undone.keys.len().min(MAX_ALERTED_ROWS)];
    let more = if undone.rows > named.len() as u64 { "; ..." } else { "" };
    format!("{} of its rows: {}{more}", undone.rows, named.join("; "))
}

/// The text of the alert.
pub(super) fn describe(segment: &str, version: u64, origin: &str, undone: &Undone) -> String {
    let rows = list_rows(undone);
    format!("version {version} of the segment `{segment}`, from {origin}, has undone earlier changes to {rows}")
}

pub(super) fn describe_refusal(segment: &str, undone: &Undone) -> String {
    format!(
        "the segment `{segment}` was edited, and loading the same content again would undo later changes to {}. Make \
         them in its file or database too, or give them up with `millrace lookup init {segment} --force`",
        list_rows(undone)
    )
}
