//! Edits the raw bytes of a rejected record.

use std::ops::Range;

use encoding_rs::Encoding;
use millrace_config::suggestion;

use super::metadata;
use crate::value::excerpt;
use crate::{DecodingConfig, RawRecords};

#[derive(Debug, thiserror::Error)]
pub enum FieldEditError {
    #[error("the record has no field `{name}`; {help}")]
    UnknownField { name: String, help: String },
    #[error("the value does not fit into the field, which {0}")]
    DoesNotFit(String),
    #[error("the field cannot be found in the record, because {0}; replace the whole record")]
    NotFound(String),
    #[error("this format cannot change such a field alone; replace the whole record")]
    Unsupported,
}

/// The range that `part`, which must be a slice of `whole`, has there.
pub(crate) fn range_in(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

pub(crate) fn replaced(record: &[u8], range: Range<usize>, value: &[u8]) -> Vec<u8> {
    [&record[..range.start], value, &record[range.end..]].concat()
}

/// The record in a text that an editor has saved, without its byte order mark and the line ends around it.
pub fn saved_record(saved: &[u8]) -> Vec<u8> {
    let decoded = Encoding::for_bom(saved)
        .and_then(|(encoding, mark)| encoding.decode_without_bom_handling_and_without_replacement(&saved[mark..]));
    let text = decoded.as_ref().map_or(saved, |text| text.as_bytes());
    let is_content = |byte: &u8| !b"\r\n".contains(byte);
    let ends = text.iter().position(is_content).zip(text.iter().rposition(is_content));
    ends.map_or_else(Vec::new, |(first, last)| text[first..=last].to_vec())
}

impl DecodingConfig {
    /// The record with a new value in one field. All other bytes stay as they are. `value` is written as the input
    /// would have it, without quotes or padding. `preamble` is that of [`Self::decode_again`].
    pub fn with_field(
        &self,
        preamble: &[u8],
        record: &[u8],
        name: &str,
        value: &str,
    ) -> Result<Vec<u8>, FieldEditError> {
        if let Some(inner) = metadata::inner_preamble(preamble) {
            let (prefix, content) = metadata::split(record);
            return match self.metadata.iter().any(|field| field.name == name) {
                true => Err(FieldEditError::Unsupported),
                false => Ok([prefix, &self.with_field(inner, content, name, value)?].concat()),
            };
        }
        let mut raw = RawRecords { preamble: preamble.to_vec(), ..RawRecords::of([record]) };
        let mut decoder = self.decoder();
        decoder.load_batch(&mut raw).map_err(|error| FieldEditError::NotFound(error.to_string()))?;
        let found = self.record_types_of(&mut *decoder, &raw).remove(0);
        let record_type = found.map_err(|error| FieldEditError::NotFound(error.to_string()))?;
        let schema = &self.record_types[record_type].schema;
        let unknown = || FieldEditError::UnknownField { name: excerpt(name), help: suggestion(name, schema.names()) };
        decoder.with_field(&raw, record_type, schema.position(name).ok_or_else(unknown)?, value)
    }
}
