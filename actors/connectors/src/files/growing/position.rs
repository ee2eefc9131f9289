//! The read position in a growing file, with a sample of records by which the file is recognised.

use std::io;
use std::ops::Range;

use bincode::{Decode, Encode};
use millrace_checkpoint::Digest;

use super::log_file::LogFile;

/// How far a growing file has been read.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub(crate) struct ReadPosition {
    pub(super) offset: u64,
    pub(super) records: u64,
    /// The records whose numbers are powers of two, and then the last one.
    pub(super) samples: Vec<SampledRecord>,
    /// The unit in which the next slice has failed. Nothing more is read until an operator asks for a retry.
    pub(crate) failed_in: Option<u64>,
}

#[derive(Clone, Debug, Encode, Decode)]
pub(super) struct SampledRecord {
    record: u64,
    pub(super) place: Range<u64>,
    /// The hash of the record, including its line end.
    pub(super) hash: Digest,
    is_one_line: bool,
}

impl ReadPosition {
    /// Whether the file has each sampled record at its place. Samples beyond the file's end are ignored.
    pub(super) fn matches(&self, log: &LogFile) -> io::Result<bool> {
        for SampledRecord { place, hash, is_one_line, .. } in
            self.samples.iter().filter(|sample| sample.place.start < log.length)
        {
            let bytes = log.read(place.start..place.end.min(log.length))?;
            let is_whole = place.end <= log.length;
            let differs = if is_whole { blake3::hash(&bytes) != *hash } else { *is_one_line && bytes.contains(&b'\n') };
            if differs {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the file contains everything that has been read.
    pub(super) fn is_in(&self, log: &LogFile) -> io::Result<bool> {
        Ok(self.offset <= log.length && self.matches(log)?)
    }

    /// The position after these records. `bytes` has the preamble, and then the records.
    pub(super) fn advance(&self, bytes: &[u8], preamble: usize, records: impl Iterator<Item = Range<usize>>) -> Self {
        let mut after = self.clone();
        let mut records = records.peekable();
        let offset = |at: usize| self.offset + (at - preamble) as u64;
        while let Some(record) = records.next() {
            after.records += 1;
            after.offset = offset(record.end);
            if after.records.is_power_of_two() || records.peek().is_none() {
                after.samples.retain(|sample| sample.record.is_power_of_two());
                let place = offset(record.start)..after.offset;
                let has_line_end = bytes[record.clone()].trim_ascii_end().iter().any(|byte| b"\r\n".contains(byte));
                let hash = blake3::hash(&bytes[record]).into();
                after.samples.push(SampledRecord { record: after.records, place, hash, is_one_line: !has_line_end });
            }
        }
        after
    }
}
