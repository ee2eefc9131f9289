//! Parses a batch that a reader has framed. That is most of the work of reading, and can be done on another thread.

use super::decoder::{BatchState, Decoder};
use super::margins::FilledFields;
use crate::{Decoded, DecodingConfig, Malformed, RawRecords};

/// The records of a batch, before their fields are parsed.
pub struct FramedBatch {
    pub(super) raw: RawRecords,
    /// If set, the first record is rejected with this detail.
    pub(super) refusal: Option<String>,
    pub(super) is_partial: bool,
    pub(super) has_margins: bool,
}

/// A batch that no longer needs its reader.
pub struct DetachedBatch {
    pub(super) batch: FramedBatch,
    pub(super) state: BatchState,
}

/// What a [reader](crate::BatchReader::note) must hear of a batch that was parsed without it.
pub struct Findings {
    pub(super) filled: Option<FilledFields>,
    pub(super) unknown_tags: u64,
}

impl FramedBatch {
    pub(super) fn parse(self, config: &DecodingConfig, decoder: &mut dyn Decoder) -> (Decoded, Option<FilledFields>) {
        let mut decoded = config.dispatch(decoder, self.raw);
        let filled = self.has_margins.then(|| FilledFields::of(&decoded));
        if let Some(detail) = self.refusal {
            decoded.raw.are_partial = self.is_partial;
            decoded.malformed.retain(|bad| bad.row > 0);
            decoded.malformed.insert(0, Malformed { row: 0, detail });
        }
        (decoded, filled)
    }
}

impl DetachedBatch {
    pub fn rows(&self) -> usize {
        self.batch.raw.rows()
    }

    /// `config` must be that of the batch's reader.
    pub fn parse(self, config: &DecodingConfig) -> (Decoded, Findings) {
        let mut decoder = config.decoder();
        decoder.import_batch(self.state);
        let (decoded, filled) = self.batch.parse(config, &mut *decoder);
        (decoded, Findings { filled, unknown_tags: decoder.unknown_tags() })
    }
}
