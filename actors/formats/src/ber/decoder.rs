//! Frames BER records, and extracts their fields.

use arrow_array::ArrayRef;

use super::BerOptions;
use super::framer::BerFramer;
use crate::fixed::FixedOptions;
use crate::input::columns::{ColumnParser, ValueOptions};
use crate::input::config::Role;
use crate::input::decoder::Decoder;
use crate::input::row_errors::RowErrors;
use crate::{DecodingConfig, InputError, RawRecords};

pub(super) struct BerDecoder<'a> {
    options: &'a BerOptions,
    config: &'a DecodingConfig,
    framer: BerFramer<'a>,
    unknown_tags: u64,
}

impl<'a> BerDecoder<'a> {
    pub(super) fn new(options: &'a BerOptions, config: &'a DecodingConfig) -> Self {
        let envelope_types =
            config.record_types.iter().filter(|record_type| options.is_envelope(record_type.role) && !options.is_32297);
        let readers = envelope_types.map(|record_type| &options.compiled(record_type).tree).collect();
        Self { options, config, framer: BerFramer::new(options, readers), unknown_tags: 0 }
    }
}

impl Decoder for BerDecoder<'_> {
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
        let record_type = &self.config.record_types[record_type];
        let local = &self.config.local;
        if self.options.is_binary_header(record_type.role) {
            return FixedOptions::structure().columns(&record_type.schema.fields, local, raw, rows, errors);
        }
        let extractor = self.options.compiled(record_type);
        let (columns, unknown_tags) = extractor.columns(
            &record_type.schema.fields,
            ColumnParser { value_options: &ValueOptions::default(), local },
            raw,
            rows,
            errors,
        );
        self.unknown_tags += if record_type.role == Role::Data { unknown_tags } else { 0 };
        columns
    }

    fn envelope(&self) -> &[u8] {
        &self.framer.envelope
    }

    fn unknown_tags(&self) -> u64 {
        self.unknown_tags
    }
}
