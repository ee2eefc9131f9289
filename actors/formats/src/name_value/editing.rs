//! Replaces or adds one pair of a record.

use super::{NameValueOptions, is_repeated};
use crate::Field;
use crate::input::editing::{FieldEditError, range_in, replaced};

impl NameValueOptions {
    pub(super) fn with_value(&self, record: &[u8], field: &Field, value: &str) -> Result<Vec<u8>, FieldEditError> {
        if is_repeated(field) {
            return Err(FieldEditError::Unsupported);
        }
        let name = field.column_name();
        let mut places = Vec::new();
        let found = self.pairs(record, |known, old| {
            places.extend(known.eq_ignore_ascii_case(name.as_bytes()).then(|| range_in(record, old)));
        });
        found.map_err(|error| FieldEditError::NotFound(error.to_string()))?;
        let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\r', "\\r");
        let quoted = format!("\"{escaped}\"");
        if places.is_empty() {
            let delimiter = if self.lines.is_by_paragraph { "\n" } else { &self.separators.delimiter };
            return Ok([record, format!("{delimiter}{name}{}{quoted}", self.separators.separator).as_bytes()].concat());
        }
        Ok(places.into_iter().rfold(record.to_vec(), |record, place| replaced(&record, place, quoted.as_bytes())))
    }
}
