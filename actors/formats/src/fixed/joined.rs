//! Finds lines of fixed-width text that are really two records, because the line end between them is missing.
//!
//! A schema need not cover the whole line. So each line is compared with the other lines of its type in the batch.

use arrow_array::Array;
use arrow_array::cast::AsArray;

use super::FixedOptions;
use super::slicer::width;
use crate::input::config::Role;
use crate::input::row_errors::RowErrors;
use crate::{DecodingConfig, Field, RawRecords, Type};

/// How many offsets of one line are tried as the start of a second record, if the first record may have ended early.
const MAX_STARTS: usize = 256;

/// The usual length of the lines of one record type. Rejects store it as JSON, so its field names must not change.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct UsualLength {
    /// The lower quartile of the lengths, which a few joined lines do not change.
    length: usize,
    /// Whether at least half of the lines have just that length.
    is_uniform: bool,
    /// Whether most lines are shorter than the schema, as they are if the sender removes trailing spaces.
    is_trimmed: bool,
}

pub(super) struct JoinedLineFinder<'a> {
    pub(super) options: &'a FixedOptions,
    pub(super) config: &'a DecodingConfig,
    pub(super) record_type: usize,
}

impl JoinedLineFinder<'_> {
    fn width(&self) -> usize {
        width(&self.config.record_types[self.record_type].schema.fields)
    }

    fn characters<'t>(&self, line: &'t [u8]) -> Option<&'t str> {
        (self.options.counts_characters != Some(false) && !line.is_ascii()).then(|| str::from_utf8(line).ok())?
    }

    fn length(&self, line: &[u8]) -> usize {
        self.characters(line).map_or(line.len(), |text| text.chars().count())
    }

    fn tail<'t>(&self, line: &'t [u8], start: usize) -> &'t [u8] {
        let in_bytes = |text: &str| text.char_indices().nth(start).map_or(text.len(), |(at, _)| at);
        line.get(self.characters(line).map_or(start, in_bytes)..).unwrap_or_default()
    }

    /// `None` if no line is longer than the others, or if the lengths follow no rule.
    pub(super) fn usual_length(&self, raw: &RawRecords, rows: &[usize]) -> Option<UsualLength> {
        let width = self.width();
        if let [only] = rows {
            let is_multiple = self.length(raw.slice(*only)).is_multiple_of(width);
            return is_multiple.then_some(UsualLength { length: width, is_uniform: false, is_trimmed: false });
        }
        let sizes = || rows.iter().map(|row| raw.span(*row).len());
        if sizes().max()? <= sizes().min()?.max(width) {
            return None;
        }
        let mut lengths = Vec::from_iter(rows.iter().map(|row| self.length(raw.slice(*row))));
        lengths.sort_unstable();
        let length = lengths[(lengths.len() - 1) / 4];
        let is_uniform = 2 * lengths.iter().filter(|other| **other == length).count() >= lengths.len();
        let is_trimmed = length < width && lengths[(lengths.len() - 1) / 2] <= width;
        (is_uniform || length <= width).then_some(UsualLength { length, is_uniform, is_trimmed })
    }

    /// The positions in `rows` of the lines that hold a second record.
    pub(super) fn joined(&self, usual: UsualLength, raw: &RawRecords, rows: &[usize]) -> Vec<usize> {
        let usual_end = usual.length.max(self.width());
        // A type without `when` may cover several kinds of record, each with its own length.
        let is_one_type = self.config.position_of(Role::Discriminator).is_none()
            || !self.config.record_types[self.record_type].when.is_empty();
        let mut joined = Vec::new();
        let mut tails = Vec::new();
        for (at, line) in rows.iter().map(|row| raw.slice(*row)).enumerate() {
            if line.len() <= usual_end || self.tail(line, usual_end).trim_ascii().is_empty() {
                continue;
            }
            let length = self.length(line);
            let is_double = usual.is_uniform && length.is_multiple_of(usual.length);
            let has_record_at_any_end = || {
                let starts = (usual.length..=usual_end).take(MAX_STARTS);
                self.are_records(&RawRecords::of(starts.map(|start| self.tail(line, start)))).contains(&true)
            };
            if is_one_type && is_double || usual.is_trimmed && length >= 2 * usual.length && has_record_at_any_end() {
                joined.push(at);
            } else {
                // Either of the two records may be the one of the usual length.
                tails.extend([usual.length, length - usual.length].map(|start| (at, self.tail(line, start))));
            }
        }
        if !tails.is_empty() {
            let are_records = self.are_records(&RawRecords::of(tails.iter().map(|(_, tail)| tail)));
            joined.extend(tails.iter().zip(are_records).filter(|(_, is_record)| *is_record).map(|((at, _), _)| *at));
        }
        joined
    }

    /// Whether each text can be read as a record of some type. Any text is valid for a text field. So it must also have
    /// the type's `when` value or, for a type without one, a value that is not text.
    fn are_records(&self, texts: &RawRecords) -> Vec<bool> {
        let rows = Vec::from_iter(0..texts.rows());
        let read = |fields: &[Field], errors: &mut RowErrors| {
            self.options.columns(fields, &self.config.local, texts, &rows, errors)
        };
        let discriminator = self
            .config
            .position_of(Role::Discriminator)
            .map(|discriminator| &self.config.record_types[discriminator].schema.fields);
        let type_values = discriminator.map(|fields| read(fields, &mut RowErrors::default()).remove(0));
        let mut found = vec![false; rows.len()];
        for record_type in self.config.data_types() {
            let mut errors = RowErrors::default();
            let columns = read(&record_type.schema.fields, &mut errors);
            let typed = || record_type.schema.fields.iter().zip(&columns).filter(|(field, _)| field.ty != Type::Text);
            for row in rows.iter().copied().filter(|row| !errors.0.contains_key(row)) {
                found[row] |= match type_values.as_ref().filter(|_| !record_type.when.is_empty()) {
                    Some(type_values) => {
                        record_type.when.iter().any(|when| when == type_values.as_string_view().value(row))
                    }
                    None => typed().any(|(_, column)| column.is_valid(row)),
                };
            }
        }
        found
    }
}
