//! Reads a file in batches: it decompresses the bytes, gives them to a decoder, and numbers the records.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::archives;
use super::decoder::Decoder;
use super::margins::Margins;
use super::parsing::{DetachedBatch, Findings, FramedBatch};
use crate::{Compression, DecodeError, Decoded, DecodingConfig, Envelope, InputError, RawRecords};

/// How many bytes of input a batch is usually cut from. With smaller batches, passing them between threads becomes a
/// noticeable cost.
const BLOCK_BYTES: usize = 768 << 10;

/// What a file has in common with an earlier, shorter form of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overlap {
    /// How many records both forms start with. A header counts as a record.
    pub records: u64,
    /// Whether the earlier form ended in the middle of the next record.
    pub ends_within_record: bool,
}

pub struct BatchReader<'a> {
    pub(super) config: &'a DecodingConfig,
    input: Box<dyn Read + 'a>,
    pub(super) decoder: Box<dyn Decoder + 'a>,
    pending: Vec<u8>,
    is_at_end: bool,
    margins: Option<Margins<'a>>,
    /// The positions of the header and the trailer, which are left out.
    envelope_positions: Vec<u64>,
    /// How many records the decoder has framed, including any header and trailer.
    pub(super) framed: u64,
    next_record: u64,
    /// The records before this number have been read already.
    first_wanted: u64,
    /// If set, the first wanted record is rejected with this detail.
    refusal: Option<String>,
    is_partial: bool,
    detached_unknown_tags: u64,
}

impl<'a> BatchReader<'a> {
    pub fn new(
        input: impl Read + 'a,
        compression: Compression,
        config: &'a DecodingConfig,
    ) -> Result<Self, DecodeError> {
        let mut input = compression.unpack(input).map_err(DecodeError::Io)?;
        if !config.format.decoding.accepts_archives() {
            input = archives::refuse(input)?;
        }
        input = config.format.decoding.convert(input)?;
        if let Some(encoding) = config.format.decoding.encoding() {
            input = Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).bom_override(true).build(input));
        }
        Ok(Self {
            config,
            input,
            decoder: config.decoder(),
            pending: Vec::new(),
            is_at_end: false,
            margins: Margins::of(config),
            envelope_positions: Vec::new(),
            framed: 0,
            next_record: 1,
            first_wanted: 1,
            refusal: None,
            is_partial: false,
            detached_unknown_tags: 0,
        })
    }

    /// Leaves out the header and the trailer that [`Self::read_envelope`] has found. The first record gets the number
    /// `records_before + 1`.
    #[must_use]
    pub fn with_envelope(self, envelope: &Envelope, records_before: u64) -> Self {
        Self { envelope_positions: envelope.positions.clone(), next_record: records_before + 1, ..self }
    }

    /// Leaves out the records that an earlier form of the file had. If that form ended in the middle of a record, that
    /// record is rejected with this `detail`. Call it after [`Self::with_envelope`].
    #[must_use]
    pub fn skipping(self, overlap: Overlap, detail: String) -> Self {
        let enveloped = self.envelope_positions.iter().filter(|position| **position < overlap.records).count() as u64;
        let first_wanted = self.next_record + overlap.records - enveloped;
        Self { first_wanted, refusal: overlap.ends_within_record.then_some(detail), ..self }
    }

    /// For an input of one record that may be cut short. The record is rejected with this `detail`.
    #[must_use]
    pub fn rejecting_as_partial(self, detail: String) -> Self {
        Self { refusal: Some(detail), is_partial: true, ..self }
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
        let Some(batch) = self.next_framed()? else { return self.finish().map(|()| None) };
        Ok(Some(self.parse(batch)))
    }

    /// The batch must be [parsed](Self::parse) or [detached](Self::detach) before the next call. After the last, call
    /// [`Self::finish`].
    pub fn next_framed(&mut self) -> Result<Option<FramedBatch>, DecodeError> {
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
                let refusal = self.refusal.take();
                let has_margins = self.margins.is_some();
                return Ok(Some(FramedBatch { raw, refusal, is_partial: self.is_partial, has_margins }));
            }
        }
        Ok(None)
    }

    pub fn parse(&mut self, batch: FramedBatch) -> Decoded {
        let (decoded, filled) = batch.parse(self.config, &mut *self.decoder);
        self.note(Findings { filled, unknown_tags: 0 });
        decoded
    }

    /// Gives the batch back if only this reader can parse it.
    pub fn detach(&mut self, batch: FramedBatch) -> Result<DetachedBatch, Box<FramedBatch>> {
        match self.decoder.export_batch() {
            Some(state) => Ok(DetachedBatch { batch, state }),
            None => Err(Box::new(batch)),
        }
    }

    pub fn note(&mut self, Findings { filled, unknown_tags }: Findings) {
        self.detached_unknown_tags += unknown_tags;
        self.margins.iter_mut().zip(filled).for_each(|(margins, filled)| margins.note_records(filled));
    }

    /// Checks the file as a whole, once all of its batches have been parsed.
    pub fn finish(&self) -> Result<(), DecodeError> {
        if let Some(margins) = &self.margins {
            margins.check(self.config, self.decoder.titles()).map_err(InputError::from)?;
        }
        Ok(())
    }

    pub fn unknown_tags(&self) -> u64 {
        self.decoder.unknown_tags() + self.detached_unknown_tags
    }

    /// Frames the next batch without parsing its fields. It includes any header and trailer, but no footer.
    pub fn frame(&mut self) -> Result<Option<RawRecords>, DecodeError> {
        loop {
            let raw = match (self.frame_with_footer()?, &mut self.margins) {
                (raw, None) => raw,
                (Some(mut raw), Some(margins)) => {
                    margins.take_footer(&mut raw).map_err(InputError::from)?;
                    if raw.rows() == 0 {
                        continue;
                    }
                    Some(raw)
                }
                (None, Some(margins)) => {
                    let Some(footer) = margins.release() else { return Ok(None) };
                    self.pending = footer;
                    continue;
                }
            };
            self.framed += raw.as_ref().map_or(0, RawRecords::rows) as u64;
            return Ok(raw);
        }
    }

    fn frame_with_footer(&mut self) -> Result<Option<RawRecords>, DecodeError> {
        let mut wanted = BLOCK_BYTES;
        loop {
            self.fill(wanted)?;
            let raw = self.decoder.frame(&mut self.pending, self.is_at_end)?;
            if raw.is_some() || self.is_at_end {
                return Ok(raw);
            }
            // Doubling the buffer keeps the work on a long record linear in its length.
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
        if let Some(margins) = &mut self.margins {
            let new = self.pending.len() - read;
            margins.hold_back(&mut self.pending, new, self.is_at_end).map_err(InputError::from)?;
        }
        if self.is_at_end {
            self.pending.shrink_to_fit();
        }
        Ok(())
    }
}
