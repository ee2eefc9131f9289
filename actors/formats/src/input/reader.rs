//! Feeds a decoder from a stream of bytes, and sorts its records by type.

use std::io::{self, Read};

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::input::archives;
use crate::input::columns::RowErrors;
use crate::input::config::Role;
use crate::input::decoded::Decoder;
use crate::value::excerpt;
use crate::{Compression, DecodeError, Decoded, Feed, Malformed, RawRecords, Records};

/// The most rows in one batch.
pub const BATCH_ROWS: usize = 8192;
pub const MAX_RECORD_BYTES: usize = 4 << 20;
pub(crate) const MAX_SKIPPED_BYTES: usize = 1 << 30;
/// How much input one batch is usually cut from. With less, handing batches between threads starts to cost.
const BLOCK_BYTES: usize = 768 << 10;

/// A file's header and trailer.
#[derive(Debug, Default)]
pub struct Envelope {
    /// One row of the header's fields, and then of the trailer's.
    pub values: Vec<ArrayRef>,
    /// Where the two stand among the file's records, from 0.
    positions: Vec<u64>,
}

/// What a file has in common with an earlier, shorter form of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overlap {
    /// How many records both begin with. A header counts as one.
    pub records: u64,
    /// Whether the earlier form ended within the record after those.
    pub ends_within_record: bool,
}

pub struct BatchReader<'a> {
    config: &'a Feed,
    input: Box<dyn Read + 'a>,
    decoder: Box<dyn Decoder + 'a>,
    pending: Vec<u8>,
    is_at_end: bool,
    /// The places of the records to leave out.
    envelope_positions: Vec<u64>,
    framed: u64,
    next_record: u64,
    /// The records before this number have been read already.
    first_wanted: u64,
    /// Why the first wanted record is rejected, if it is.
    refusal: Option<String>,
    is_remnant: bool,
}

impl<'a> BatchReader<'a> {
    pub fn new(input: impl Read + 'a, compression: Compression, config: &'a Feed) -> Result<Self, DecodeError> {
        let mut input = compression.unpack(input).map_err(DecodeError::Io)?;
        if !config.format.is_custom() {
            input = archives::refuse(input)?;
        }
        if let Some(encoding) = config.format.encoding() {
            input = Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).bom_override(true).build(input));
        }
        Ok(Self {
            config,
            input,
            decoder: config.format.decoder(config),
            pending: Vec::new(),
            is_at_end: false,
            envelope_positions: Vec::new(),
            framed: 0,
            next_record: 1,
            first_wanted: 1,
            refusal: None,
            is_remnant: false,
        })
    }

    /// Leaves out the header and the trailer that [`Self::survey`] has found, and numbers the records on from so many.
    #[must_use]
    pub fn within(self, envelope: &Envelope, records_before: u64) -> Self {
        Self { envelope_positions: envelope.positions.clone(), next_record: records_before + 1, ..self }
    }

    /// Leaves out the records that an earlier form of the file had. One that it had only in part is rejected, with this
    /// `detail`. Must follow [`Self::within`].
    #[must_use]
    pub fn after(self, overlap: Overlap, detail: String) -> Self {
        let enveloped = self.envelope_positions.iter().filter(|position| **position < overlap.records).count() as u64;
        let first_wanted = self.next_record + overlap.records - enveloped;
        Self { first_wanted, refusal: overlap.ends_within_record.then_some(detail), ..self }
    }

    /// For an input of one record that may be cut short. It is rejected, with this `detail`.
    #[must_use]
    pub fn of_remnant(self, detail: String) -> Self {
        Self { refusal: Some(detail), is_remnant: true, ..self }
    }

    /// Compares the records with those of an `earlier` form of the file.
    pub fn overlap(mut self, mut earlier: BatchReader, progress: impl Fn()) -> Result<Overlap, DecodeError> {
        let mut records = 0;
        let mut own = RawRecords::default();
        let mut own_row = 0;
        while let Some(known) = earlier.frame()? {
            progress();
            for row in 0..known.rows() {
                if own_row == own.rows() {
                    own = self.frame()?.unwrap_or_default();
                    own_row = 0;
                }
                if own.rows() == 0 || own.bytes(own_row) != known.bytes(row) {
                    return Ok(Overlap { records, ends_within_record: true });
                }
                records += 1;
                own_row += 1;
            }
        }
        Ok(Overlap { records, ends_within_record: false })
    }

    pub fn next_batch(&mut self) -> Result<Option<Decoded>, DecodeError> {
        while let Some(mut raw) = self.frame()? {
            let mut position = self.framed - raw.rows() as u64;
            let envelope = &self.envelope_positions;
            raw.records.retain(|_| {
                position += 1;
                !envelope.contains(&(position - 1))
            });
            let unwanted = self.first_wanted.saturating_sub(self.next_record).min(raw.rows() as u64);
            raw.first_record = self.next_record + unwanted;
            self.next_record += raw.rows() as u64;
            raw.records.drain(..unwanted as usize);
            if raw.rows() > 0 {
                let mut decoded = self.config.sort(&mut *self.decoder, raw);
                if let Some(detail) = self.refusal.take() {
                    decoded.raw.are_remnants = self.is_remnant;
                    decoded.malformed.retain(|bad| bad.row > 0);
                    decoded.malformed.insert(0, Malformed { row: 0, detail });
                }
                return Ok(Some(decoded));
            }
        }
        Ok(None)
    }

    pub fn unknown_tags(&self) -> u64 {
        self.decoder.unknown_tags()
    }

    /// Reads the file to its end for its header and trailer, so that every record can have their values.
    /// `progress` is called for each batch.
    pub fn survey(mut self, progress: impl Fn()) -> Result<Envelope, DecodeError> {
        let config = self.config;
        let is_envelope = self.config.format.has_envelope();
        let parts = [(Role::Header, "header"), (Role::Trailer, "trailer")];
        let parts: Vec<(usize, &str)> =
            parts.into_iter().filter_map(|(role, name)| Some((config.position_of(role)?, name))).collect();
        let mut found: Vec<Option<(u64, Vec<ArrayRef>, RowErrors)>> = parts.iter().map(|_| None).collect();
        while let Some(raw) = self.frame()? {
            progress();
            let first = self.framed - raw.rows() as u64;
            let record_types = (!is_envelope).then(|| config.record_types_of(&mut *self.decoder, &raw));
            for ((record_type, name), found) in parts.iter().zip(&mut found).filter(|_| !is_envelope) {
                let is_marked = !config.record_types[*record_type].when.is_empty();
                let is_it = |row: &usize| match config.record_types[*record_type].role {
                    _ if is_marked => {
                        record_types.as_ref().is_some_and(|record_types| record_types[*row] == Ok(*record_type))
                    }
                    Role::Header => first + *row as u64 == 0,
                    _ => row + 1 == raw.rows(),
                };
                for row in (0..raw.rows()).filter(is_it) {
                    if is_marked && found.is_some() {
                        return Err(DecodeError::Unreadable(format!(
                            "it has a second {name}, at line {}",
                            raw.line(row)
                        )));
                    }
                    let mut errors = RowErrors::default();
                    *found = Some((
                        first + row as u64,
                        self.decoder.columns(*record_type, &raw, &[row], &mut errors),
                        errors,
                    ));
                }
            }
        }
        let mut envelope = Envelope::default();
        let around = RawRecords::of([self.decoder.envelope()]);
        for ((record_type, name), found) in parts.into_iter().zip(found) {
            let mut errors = RowErrors::default();
            let values = match found {
                _ if is_envelope && !around.bytes.is_empty() => {
                    self.decoder.columns(record_type, &around, &[0], &mut errors)
                }
                Some((position, values, its_errors)) if !envelope.positions.contains(&position) => {
                    envelope.positions.push(position);
                    errors = its_errors;
                    values
                }
                _ => return Err(DecodeError::Unreadable(format!("it has no {name}; it may be cut short"))),
            };
            if let Some((_, error)) = errors.0.pop_first() {
                return Err(DecodeError::Unreadable(format!("its {name} is missing or malformed: {error}")));
            }
            envelope.values.extend(values);
        }
        Ok(envelope)
    }

    /// The next records, with any header and trailer, and without their fields.
    pub fn frame(&mut self) -> Result<Option<RawRecords>, DecodeError> {
        let mut wanted = BLOCK_BYTES;
        loop {
            self.fill(wanted)?;
            let raw = self.decoder.frame(&mut self.pending, self.is_at_end).map_err(DecodeError::Unreadable)?;
            self.framed += raw.as_ref().map_or(0, RawRecords::rows) as u64;
            if raw.is_some() || self.is_at_end {
                return Ok(raw);
            }
            // Doubling keeps the work on a long record in proportion to its length.
            wanted = BLOCK_BYTES.max(2 * self.pending.len());
        }
    }

    fn fill(&mut self, wanted: usize) -> Result<(), DecodeError> {
        let missing = wanted.saturating_sub(self.pending.len());
        if self.is_at_end || missing == 0 {
            return Ok(());
        }
        self.pending.reserve_exact(missing);
        let read = self.input.by_ref().take(missing as u64).read_to_end(&mut self.pending)?;
        self.is_at_end = read < missing;
        if self.is_at_end {
            self.pending.shrink_to_fit();
        }
        Ok(())
    }
}

/// An error without a system error number is the decompressor's, so the bytes are at fault.
impl From<io::Error> for DecodeError {
    fn from(error: io::Error) -> Self {
        if error.raw_os_error().is_some() { Self::Io(error) } else { Self::Unreadable(error.to_string()) }
    }
}

impl Feed {
    /// Records that were framed earlier, as the feed reads them now. There is a row for each.
    pub fn decode_again<'r>(&self, preamble: &'r [u8], records: impl Iterator<Item = &'r [u8]>) -> Decoded {
        // Bytes that are no text come from before the encoding was declared.
        let as_text = |bytes: &'r [u8]| match self.format.encoding().filter(|_| str::from_utf8(bytes).is_err()) {
            Some(encoding) => encoding.decode_without_bom_handling(bytes).0.into_owned().into_bytes(),
            None => bytes.to_vec(),
        };
        let mut raw = RawRecords { preamble: as_text(preamble), ..RawRecords::of(records.map(as_text)) };
        let mut decoder = self.format.decoder(self);
        match decoder.load_batch(&mut raw) {
            Ok(()) => self.sort(&mut *decoder, raw),
            Err(detail) => Decoded { types: Vec::new(), malformed: raw.all_malformed(&detail), raw },
        }
    }

    /// The shape of each record, or why it has none. A header or trailer without `when` is not told here.
    fn record_types_of(&self, decoder: &mut dyn Decoder, raw: &RawRecords) -> Vec<Result<usize, String>> {
        let Some(discriminator) = self.position_of(Role::Discriminator) else { return vec![Ok(0); raw.rows()] };
        let mut errors = RowErrors::default();
        let marks = decoder.columns(discriminator, raw, &Vec::from_iter(0..raw.rows()), &mut errors);
        let rest = self
            .record_types
            .iter()
            .position(|record_type| record_type.role == Role::Data && record_type.when.is_empty());
        let record_type_of = |(row, mark): (usize, Option<&str>)| {
            let mark = mark.unwrap_or_default().trim_ascii();
            let marked =
                self.record_types.iter().position(|record_type| record_type.when.iter().any(|when| when == mark));
            let unknown = || {
                errors.0.get(&row).cloned().unwrap_or_else(|| format!("no record type has `when: '{}'`", excerpt(mark)))
            };
            marked.or(rest).ok_or_else(unknown)
        };
        marks[0].as_string_view().iter().enumerate().map(record_type_of).collect()
    }

    fn sort(&self, decoder: &mut dyn Decoder, mut raw: RawRecords) -> Decoded {
        let mut rows = vec![Vec::new(); self.types().count()];
        let mut malformed = Vec::new();
        if self.position_of(Role::Discriminator).is_none() {
            rows[0].extend(0..raw.rows());
        } else {
            for (row, record_type) in self.record_types_of(decoder, &raw).into_iter().enumerate() {
                match record_type.and_then(|record_type| {
                    rows.get_mut(record_type).ok_or_else(|| "it is a header or a trailer".to_owned())
                }) {
                    Ok(rows) => rows.push(row),
                    Err(detail) => malformed.push(Malformed { row, detail }),
                }
            }
        }
        let mut types = Vec::new();
        for (record_type, rows) in rows.iter().enumerate() {
            let mut errors = RowErrors::default();
            let columns = decoder.columns(record_type, &raw, rows, &mut errors);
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
