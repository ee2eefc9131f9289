//! Reads any range of a growing file, or of the compressed file that a rotation has made of it.

use std::borrow::Cow;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use millrace_formats::{Compression, InputFormat};

use crate::disk::identity::{Stat, if_present};
use crate::disk::scratch_file;
use crate::fault::{Doing, Fault};

/// The largest slice. It has room for the longest record, and for finding out that a quote never closes.
pub(super) const MAX_SLICE_BYTES: u64 = 16 << 20;
/// The first record is searched in this many bytes first, and only then in a whole slice.
pub(super) const USUAL_BEGINNING_BYTES: u64 = 64 << 10;

pub(crate) struct LogFile {
    /// For a compressed file, this is a decompressed copy.
    file: File,
    /// The length after decompression.
    pub(super) length: u64,
    pub(super) stat: Stat,
    /// In microseconds since the epoch. Rotation keeps this time.
    pub(super) modified: i64,
    pub(super) is_compressed: bool,
}

/// What the writer may still append to some bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MayFollow {
    Anything,
    /// The file has settled, so a final CR ends its line. An open quote may still be closed at any time.
    FurtherLines,
    Nothing,
}

/// A file up to the end of its first record.
pub(super) struct Beginning {
    pub(super) bytes: Vec<u8>,
    /// The length of what comes before that record.
    pub(super) preamble: usize,
}

pub(super) enum FirstRecord {
    Found(Beginning),
    /// The file has no complete record. These are all of its bytes.
    Missing(Vec<u8>),
}

pub(super) fn compression_of(path: &Path) -> Compression {
    Compression::of_name(&path.to_string_lossy())
}

pub(super) fn modified(metadata: &Metadata) -> i64 {
    metadata.mtime().saturating_mul(1_000_000).saturating_add(metadata.mtime_nsec() / 1000)
}

impl LogFile {
    /// Decompresses up to `most` bytes into the scratch directory of `state`. Returns `None` if the file is gone or
    /// cannot be decompressed, for example while it is still being compressed.
    pub(super) fn open(path: &Path, state: &Path, most: u64) -> Result<Option<Self>, Fault> {
        let Some(file) = if_present(File::open(path)).doing("read", path)? else { return Ok(None) };
        let metadata = file.metadata().doing("look at", path)?;
        let log = Self {
            file,
            length: metadata.len(),
            stat: Stat::of(&metadata),
            modified: modified(&metadata),
            is_compressed: false,
        };
        let compression = compression_of(path);
        if compression == Compression::None {
            return Ok(Some(log));
        }
        let mut copy = scratch_file(state)?.into_file();
        match compression.unpack(&log.file).and_then(|input| io::copy(&mut input.take(most), &mut copy)) {
            Err(error) if error.raw_os_error().is_none() => Ok(None),
            length => Ok(Some(Self { length: length.doing("unpack", path)?, file: copy, is_compressed: true, ..log })),
        }
    }

    /// Returns fewer bytes if the file ends within the range.
    pub(super) fn read(&self, place: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; place.end.saturating_sub(place.start) as usize];
        let mut filled = 0;
        while let count @ 1.. = self.file.read_at(&mut bytes[filled..], place.start + filled as u64)? {
            filled += count;
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    /// Returns the preamble, followed by up to [`MAX_SLICE_BYTES`] from `offset`.
    pub(super) fn read_slice(&self, preamble: &[u8], offset: u64) -> io::Result<Vec<u8>> {
        Ok([preamble, &self.read(offset..self.length.min(offset + MAX_SLICE_BYTES))?].concat())
    }

    /// `may_follow` describes the end of the whole file.
    pub(super) fn beginning(&self, format: &InputFormat, may_follow: MayFollow) -> io::Result<FirstRecord> {
        let mut bytes = Vec::new();
        for most in [USUAL_BEGINNING_BYTES, MAX_SLICE_BYTES] {
            bytes = self.read(0..self.length.min(most))?;
            let may_follow = match self.length <= most {
                true => may_follow,
                false if most == MAX_SLICE_BYTES => MayFollow::Nothing,
                false => MayFollow::Anything,
            };
            let mut first = Text::new(&bytes, may_follow).records(format).next();
            if first.is_none() && self.is_compressed && self.length <= most {
                first = unfinished_record(format, &bytes);
            }
            if let Some(first) = first {
                bytes.truncate(first.end);
                return Ok(FirstRecord::Found(Beginning { bytes, preamble: first.start }));
            } else if self.length <= most {
                return Ok(FirstRecord::Missing(bytes));
            }
        }
        // The decoder will say what is wrong with it.
        Ok(FirstRecord::Found(Beginning { bytes, preamble: 0 }))
    }
}

/// Bytes to find records in.
pub(super) struct Text<'a> {
    bytes: Cow<'a, [u8]>,
    length: usize,
    may_follow: MayFollow,
}

impl<'a> Text<'a> {
    pub(super) fn new(bytes: &'a [u8], may_follow: MayFollow) -> Self {
        let lacks_line_feed = may_follow == MayFollow::FurtherLines && bytes.ends_with(b"\r");
        let ended = if lacks_line_feed { [bytes, b"\n"].concat().into() } else { bytes.into() };
        Self { bytes: ended, length: bytes.len(), may_follow }
    }

    /// The complete records, each with its line end.
    pub(super) fn records<'b>(&'b self, format: &'b InputFormat) -> impl Iterator<Item = Range<usize>> + 'b {
        let records = format.records_in(&self.bytes, self.may_follow == MayFollow::Nothing).into_iter().flatten();
        records.map(|record| record.start..record.end.min(self.length))
    }
}

/// The first record that these bytes would have if their last line, or paragraph, were ended.
pub(super) fn unfinished_record(format: &InputFormat, bytes: &[u8]) -> Option<Range<usize>> {
    let ended = [bytes, b"\n\n"].concat();
    let record = Text::new(&ended, MayFollow::Nothing).records(format).next()?;
    Some(record.start..record.end.min(bytes.len()))
}
