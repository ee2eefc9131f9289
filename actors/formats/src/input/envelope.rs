//! Finds a file's header and trailer in a pass of its own, so that every record can have their values.

use arrow_array::ArrayRef;

use super::config::Role;
use super::row_errors::RowErrors;
use crate::{BatchReader, DecodeError, InputError, RawRecords};

/// A file's header and trailer.
#[derive(Debug, Default)]
pub struct Envelope {
    /// One row, with the header's fields and then the trailer's.
    pub values: Vec<ArrayRef>,
    /// Their positions among the file's records, from 0. It is empty for a format in which they are not records.
    pub(super) positions: Vec<u64>,
}

/// The search for the header, or for the trailer.
struct Search {
    name: &'static str,
    record_type: usize,
    found: Option<Candidate>,
}

/// A record that is the header or the trailer, unless a later record replaces it as the last one.
struct Candidate {
    position: u64,
    values: Vec<ArrayRef>,
    errors: RowErrors,
}

impl BatchReader<'_> {
    /// Reads the whole file to find its header and trailer. `progress` is called for each batch.
    pub fn read_envelope(mut self, progress: impl Fn()) -> Result<Envelope, DecodeError> {
        let config = self.config;
        let are_records = !config.format.decoding.has_envelope();
        let search = |role, name| Some(Search { name, record_type: config.position_of(role)?, found: None });
        let mut searches =
            Vec::from_iter(search(Role::Header, "header").into_iter().chain(search(Role::Trailer, "trailer")));
        while let Some(raw) = self.frame()? {
            progress();
            if are_records {
                self.search_batch(&raw, &mut searches)?;
            }
        }
        let mut envelope = Envelope::default();
        let outside = RawRecords::of([self.decoder.envelope()]);
        for Search { name, record_type, found } in searches {
            let mut errors = RowErrors::default();
            let values = match found {
                _ if !are_records && !outside.bytes.is_empty() => {
                    self.decoder.columns(record_type, &outside, &[0], &mut errors)
                }
                // One record cannot be both the header and the trailer.
                Some(found) if !envelope.positions.contains(&found.position) => {
                    envelope.positions.push(found.position);
                    errors = found.errors;
                    found.values
                }
                _ => return Err(InputError::MissingEnvelope { name }.into()),
            };
            if let Some((_, detail)) = errors.0.pop_first() {
                return Err(InputError::MalformedEnvelope { name, detail }.into());
            }
            envelope.values.extend(values);
        }
        Ok(envelope)
    }

    /// `raw` is the batch that was framed last.
    fn search_batch(&mut self, raw: &RawRecords, searches: &mut [Search]) -> Result<(), InputError> {
        let config = self.config;
        let first = self.framed - raw.rows() as u64;
        let types = config.record_types_of(&mut *self.decoder, raw);
        for Search { name, record_type, found } in searches {
            let wanted = &config.record_types[*record_type];
            let has_when = !wanted.when.is_empty();
            let is_wanted = |row: &usize| match has_when {
                true => types[*row] == Ok(*record_type),
                false if wanted.role == Role::Header => first + *row as u64 == 0,
                false => row + 1 == raw.rows(),
            };
            for row in (0..raw.rows()).filter(is_wanted) {
                if has_when && found.is_some() {
                    return Err(InputError::RepeatedEnvelope { name, line: raw.line(row) });
                }
                let mut errors = RowErrors::default();
                let values = self.decoder.columns(*record_type, raw, &[row], &mut errors);
                *found = Some(Candidate { position: first + row as u64, values, errors });
            }
        }
        Ok(())
    }
}
