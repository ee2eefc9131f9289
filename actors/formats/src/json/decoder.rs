//! Cuts JSON input into records, by lines or as the entries of a list.

use arrow_array::ArrayRef;
use serde_json::Value;

use super::document::Document;
use super::error::JsonError;
use super::extract::Extraction;
use super::path::checked_steps;
use super::{Framing, JsonOptions, columns};
use crate::input::columns::{ColumnParser, ValueOptions};
use crate::input::decoder::Decoder;
use crate::input::editing::FieldEditError;
use crate::input::lines::Lines;
use crate::input::row_errors::RowErrors;
use crate::value::excerpt;
use crate::{DecodingConfig, InputError, RawRecords, Schema};

pub(super) struct JsonDecoder<'a> {
    value_options: &'a ValueOptions,
    config: &'a DecodingConfig,
    framer: JsonFramer<'a>,
}

enum JsonFramer<'a> {
    Lines(Lines<'a>),
    Document(Document<'a>),
}

impl<'a> JsonDecoder<'a> {
    pub(super) fn new(options: &'a JsonOptions, config: &'a DecodingConfig) -> Self {
        let framer = match &options.framing {
            Framing::Lines(lines) => JsonFramer::Lines(Lines::new(lines)),
            Framing::Document(path) => JsonFramer::Document(Document::new(path.as_deref())),
        };
        Self { value_options: &options.value_options, config, framer }
    }
}

/// A document that is one object may be a record, or a wrapper around the records. It must fit the schema better than
/// the entries of any list in it do.
fn check_is_the_record(object: &[u8], config: &DecodingConfig) -> Result<(), JsonError> {
    let known_names = |json: &[u8]| {
        let found =
            |schema: &Schema| Extraction::new(&schema.fields, schema.fields.iter().map(checked_steps)).read(json);
        config.types().filter_map(|schema| found(schema).ok()).max().unwrap_or(0)
    };
    let own = known_names(object);
    let mut pending = Vec::from_iter(serde_json::from_slice::<Value>(object).ok().map(|value| (String::new(), value)));
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::Object(members) => {
                pending.extend(members.into_iter().map(|(name, value)| (format!("{path}.{}", excerpt(&name)), value)))
            }
            Value::Array(entries)
                if entries.first().is_some_and(|first| known_names(first.to_string().as_bytes()) > own) =>
            {
                return Err(JsonError::Wrapper { path: path[1..].to_owned() });
            }
            _ => {}
        }
    }
    if own == 0 { Err(JsonError::NotAList) } else { Ok(()) }
}

impl Decoder for JsonDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, InputError> {
        let raw = match &mut self.framer {
            JsonFramer::Lines(lines) => lines.frame(input, is_last)?,
            JsonFramer::Document(document) => {
                let raw = document.frame(input, is_last)?;
                if let Some(object) = raw.as_ref().filter(|_| document.is_one_object()) {
                    check_is_the_record(object.slice(0), self.config)?;
                }
                return Ok(raw);
            }
        };
        if raw.as_ref().is_some_and(|raw| raw.line(0) == 1 && matches!(raw.slice(0).trim_ascii(), b"[" | b"{")) {
            return Err(JsonError::DocumentForLines.into());
        }
        Ok(raw)
    }

    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        let fields = &self.config.record_types[record_type].schema.fields;
        let parser = ColumnParser { value_options: self.value_options, local: &self.config.local };
        columns(fields, fields.iter().map(checked_steps), parser, rows.iter().map(|row| raw.slice(*row)), errors)
    }

    fn with_field(
        &self,
        raw: &RawRecords,
        record_type: usize,
        field: usize,
        value: &str,
    ) -> Result<Vec<u8>, FieldEditError> {
        super::editing::with_value(&raw.bytes, &self.config.record_types[record_type].schema.fields[field], value)
    }

    fn envelope(&self) -> &[u8] {
        if let JsonFramer::Document(document) = &self.framer { &document.envelope } else { &[] }
    }
}
