//! Finds the type of each framed record, and has the decoder parse the records of each type.

use arrow_array::cast::AsArray;

use super::config::Role;
use super::decoder::Decoder;
use super::metadata;
use super::row_errors::RowErrors;
use crate::value::excerpt;
use crate::{Decoded, DecodingConfig, Malformed, RawRecords, Records};

/// Why a record belongs to no type of data records.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum NoType {
    /// With the detail of the discriminator's error.
    #[error("{0}")]
    Unreadable(String),
    #[error("no record type has `when: '{0}'`")]
    UnknownValue(String),
    #[error("the record is a header or a trailer")]
    HeaderOrTrailer,
}

impl DecodingConfig {
    /// Decodes records that were framed earlier, perhaps under an older version of the app. Each record gets a row.
    pub fn decode_again<'r>(&self, preamble: &'r [u8], records: impl Iterator<Item = &'r [u8]>) -> Decoded {
        match metadata::inner_preamble(preamble) {
            Some(inner) => self.decode_with_metadata(inner, &Vec::from_iter(records)),
            None => self.decode_content(preamble, records),
        }
    }

    pub(super) fn decode_content<'r>(&self, preamble: &'r [u8], records: impl Iterator<Item = &'r [u8]>) -> Decoded {
        // Records are stored as UTF-8, except those that were framed before the app declared their encoding.
        let encoding = self.format.decoding.encoding();
        let as_text = |bytes: &'r [u8]| match encoding.filter(|_| str::from_utf8(bytes).is_err()) {
            Some(encoding) => encoding.decode_without_bom_handling(bytes).0.into_owned().into_bytes(),
            None => bytes.to_vec(),
        };
        let mut raw = RawRecords { preamble: as_text(preamble), ..RawRecords::of(records.map(as_text)) };
        let mut decoder = self.decoder();
        match decoder.load_batch(&mut raw) {
            Ok(()) => self.dispatch(&mut *decoder, raw),
            Err(error) => Decoded { types: Vec::new(), malformed: raw.all_malformed(&error.to_string()), raw },
        }
    }

    /// The position of each record's type. A header or a trailer without `when` is not recognised here.
    pub(super) fn record_types_of(&self, decoder: &mut dyn Decoder, raw: &RawRecords) -> Vec<Result<usize, NoType>> {
        let Some(discriminator) = self.position_of(Role::Discriminator) else { return vec![Ok(0); raw.rows()] };
        let mut errors = RowErrors::default();
        let values = decoder.columns(discriminator, raw, &Vec::from_iter(0..raw.rows()), &mut errors);
        let fallback = self.data_types().position(|record_type| record_type.when.is_empty());
        let type_of = |(row, value): (usize, Option<&str>)| {
            let value = value.unwrap_or_default().trim_ascii();
            let selected =
                self.record_types.iter().position(|record_type| record_type.when.iter().any(|when| when == value));
            selected.or(fallback).ok_or_else(|| match errors.0.get(&row) {
                Some(detail) => NoType::Unreadable(detail.clone()),
                None => NoType::UnknownValue(excerpt(value)),
            })
        };
        values[0].as_string_view().iter().enumerate().map(type_of).collect()
    }

    /// Parses the batch that the decoder has framed last.
    pub(super) fn dispatch(&self, decoder: &mut dyn Decoder, mut raw: RawRecords) -> Decoded {
        let mut rows = vec![Vec::new(); self.types().count()];
        let mut malformed = Vec::new();
        if self.position_of(Role::Discriminator).is_none() {
            rows[0].extend(0..raw.rows());
        } else {
            for (row, record_type) in self.record_types_of(decoder, &raw).into_iter().enumerate() {
                match record_type.and_then(|at| rows.get_mut(at).ok_or(NoType::HeaderOrTrailer)) {
                    Ok(rows) => rows.push(row),
                    Err(error) => malformed.push(Malformed { row, detail: error.to_string() }),
                }
            }
        }
        let mut types = Vec::new();
        for (record_type, rows) in rows.iter().enumerate() {
            let mut errors = RowErrors::default();
            let mut columns = decoder.columns(record_type, &raw, rows, &mut errors);
            columns.extend(self.absent_metadata(rows.len()));
            malformed.extend(errors.0.into_iter().map(|(at, detail)| Malformed { row: rows[at], detail }));
            types.push(Records {
                columns,
                rows: (rows.len() < raw.rows()).then(|| rows.iter().map(|row| *row as u32).collect()),
            });
        }
        malformed.sort_by_key(|bad| bad.row);
        if let Some(preamble) = decoder.take_preamble() {
            raw.preamble = preamble;
        }
        Decoded { types, malformed, raw }
    }
}
