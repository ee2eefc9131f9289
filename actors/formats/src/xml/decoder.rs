//! Frames XML records, and extracts their fields.

use arrow_array::ArrayRef;

use super::elements::{Elements, Found};
use super::error::RecordError;
use super::framer::XmlFramer;
use super::{ANY, XmlOptions, names_in_paths};
use crate::input::columns::ColumnParser;
use crate::input::config::{RecordType, Role};
use crate::input::decoder::Decoder;
use crate::input::row_errors::RowErrors;
use crate::input::tree::Tree;
use crate::value::excerpt;
use crate::{DecodingConfig, InputError, RawRecords};

pub(super) struct XmlDecoder<'a> {
    options: &'a XmlOptions,
    config: &'a DecodingConfig,
    framer: XmlFramer<'a>,
}

impl<'a> XmlDecoder<'a> {
    pub(super) fn new(options: &'a XmlOptions, config: &'a DecodingConfig) -> Self {
        Self { options, config, framer: XmlFramer::new(options, config) }
    }
}

impl Decoder for XmlDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, InputError> {
        self.framer.frame(input, is_last)
    }

    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        let RecordType { role, schema, .. } = &self.config.record_types[record_type];
        let mut elements = Elements::default();
        let root = |(at, row): (usize, &usize)| {
            let document = elements.parse(raw.slice(*row), false).map_err(|error| errors.add(at, error)).ok()?;
            // The paths of a header start with the root element's name, like `records`.
            let is_envelope = matches!(role, Role::Header | Role::Trailer);
            // Only an edit can put two elements into one record.
            if !is_envelope && elements.children(document).nth(1).is_some() {
                errors.add(at, RecordError::SeveralRecords);
            }
            Some(Found::Node(elements.children(document).next().filter(|_| !is_envelope).unwrap_or(document)))
        };
        let roots = Vec::from_iter(rows.iter().enumerate().map(root));
        let has_any_field = elements.has_any(&schema.fields);
        let names = names_in_paths(&schema.fields);
        for (at, root) in roots.iter().enumerate().filter_map(|(at, root)| Some((at, (*root)?))) {
            if !has_any_field(root) {
                errors.add(at, RecordError::NoKnownName);
            } else if let Found::Node(record) = root
                && elements.has_namesake(record)
                && !names.contains(elements.name(record))
                && !names.contains(ANY)
            {
                errors.add(at, RecordError::InnerRecord(excerpt(elements.name(record))));
            }
        }
        let parser = ColumnParser { value_options: &self.options.value_options, local: &self.config.local };
        schema.fields.iter().map(|field| elements.column(field, &roots, parser, errors)).collect()
    }

    fn envelope(&self) -> &[u8] {
        self.framer.envelope.as_deref().unwrap_or_default()
    }
}
