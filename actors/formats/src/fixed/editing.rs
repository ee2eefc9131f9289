//! Replaces one value of a record of text.

use super::slicer::ranges;
use super::{Content, FixedOptions};
use crate::Field;
use crate::input::editing::{FieldEditError, replaced};
use crate::value::Coding;

impl FixedOptions {
    /// Numbers are padded on the left, and other values on the right.
    pub(super) fn with_value(
        &self,
        record: &[u8],
        fields: &[Field],
        position: usize,
        value: &str,
    ) -> Result<Vec<u8>, FieldEditError> {
        let field = &fields[position];
        let range = ranges(fields).nth(position).expect("each field has a range");
        // Other characters may take several bytes in the input, which would move the fields.
        let is_ascii = value.is_ascii() && record[..range.end.min(record.len())].is_ascii();
        if self.content != Content::Text || self.coding(field) != Some(Coding::Text) || !is_ascii {
            return Err(FieldEditError::Unsupported);
        }
        let width = range.len();
        if value.len() > width || value.contains(['\r', '\n']) {
            return Err(FieldEditError::DoesNotFit(format!("has {width} characters, and no line end")));
        }
        let padded = if field.ty.is_number() { format!("{value:>width$}") } else { format!("{value:width$}") };
        let mut record = record.to_vec();
        record.resize(record.len().max(range.end), b' ');
        Ok(replaced(&record, range, padded.as_bytes()))
    }
}
