//! Replaces one value of a record.

use std::ops::Range;

use super::dialect::Dialect;
use crate::input::editing::{FieldEditError, replaced};

impl Dialect {
    /// `content` is the range of the old value, without its quotes.
    pub(super) fn with_value(
        &self,
        record: &[u8],
        content: Range<usize>,
        value: &str,
    ) -> Result<Vec<u8>, FieldEditError> {
        let ends_field = |byte: u8| self.delimiter.as_bytes().contains(&byte) || b"\r\n".contains(&byte);
        let is_mark = |byte: u8| [self.quote, self.escape].contains(&Some(byte));
        let has_quotes = self.quote.is_some_and(|quote| record[..content.start].ends_with(&[quote]));
        let needs_quotes = !has_quotes && value.bytes().any(|byte| ends_field(byte) || is_mark(byte));
        let mut written = Vec::from_iter(self.quote.filter(|_| needs_quotes));
        for byte in value.bytes() {
            if is_mark(byte) || self.quote.is_none() && ends_field(byte) {
                let why = || FieldEditError::DoesNotFit("cannot have a delimiter or a line end without a quote".into());
                written.push(self.escape.or(self.quote).ok_or_else(why)?);
            }
            written.push(byte);
        }
        written.extend(self.quote.filter(|_| needs_quotes));
        Ok(replaced(record, content, &written))
    }
}
