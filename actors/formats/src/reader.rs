//! Feeds a decoder from a stream of bytes.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;
use jiff::tz::TimeZone;

use crate::decoded::Decoder;
use crate::{DecodeError, Decoded, Format, Schema};

/// The most rows in one batch.
pub const BATCH_ROWS: usize = 8192;
pub const MAX_RECORD_BYTES: usize = 4 << 20;
/// How much input one batch is usually cut from. With less, handing batches between threads starts to cost.
const BLOCK_BYTES: usize = 768 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
}

impl Compression {
    pub fn of_name(name: &str) -> Self {
        if crate::format::without(name, "gz").is_some() { Self::Gzip } else { Self::None }
    }

    pub(crate) fn extension(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Gzip => Some("gz"),
        }
    }
}

enum Input<R> {
    Plain(R),
    Gzip(Box<MultiGzDecoder<R>>),
}

pub struct BatchReader<R> {
    input: Input<R>,
    decoder: Box<dyn Decoder>,
    pending: Vec<u8>,
    is_at_end: bool,
}

impl<R: Read> BatchReader<R> {
    pub fn new(input: R, compression: Compression, format: &Format, schema: &Schema, zone: &TimeZone) -> Self {
        let input = match compression {
            Compression::None => Input::Plain(input),
            Compression::Gzip => Input::Gzip(Box::new(MultiGzDecoder::new(input))),
        };
        Self { input, decoder: format.decoder(schema, zone), pending: Vec::new(), is_at_end: false }
    }

    pub fn next_batch(&mut self) -> Result<Option<Decoded>, DecodeError> {
        let mut wanted = BLOCK_BYTES;
        loop {
            self.fill(wanted)?;
            let batch = self.decoder.decode(&mut self.pending, self.is_at_end).map_err(DecodeError::Unreadable)?;
            if batch.is_some() || self.is_at_end {
                return Ok(batch);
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
        let input: &mut dyn Read = match &mut self.input {
            Input::Plain(input) => input,
            Input::Gzip(input) => input,
        };
        self.pending.reserve_exact(missing);
        let read = input.take(missing as u64).read_to_end(&mut self.pending).map_err(blame)?;
        self.is_at_end = read < missing;
        if self.is_at_end {
            self.pending.shrink_to_fit();
        }
        Ok(())
    }

    /// The stream underneath, read as far as decoding got.
    pub fn into_inner(self) -> R {
        match self.input {
            Input::Plain(input) => input,
            Input::Gzip(input) => input.into_inner(),
        }
    }
}

/// An error without a system error number is the decompressor's, so the bytes are at fault.
fn blame(error: io::Error) -> DecodeError {
    match error.raw_os_error() {
        Some(_) => DecodeError::Io(error),
        None => DecodeError::Unreadable(format!("its gzip data is cut short or damaged: {error}")),
    }
}
