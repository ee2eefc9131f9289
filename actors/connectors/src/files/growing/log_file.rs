//! Reads any part of a growing file, or of the packed file that a rotation has made of one.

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

/// The most that one unit takes. It is room for the longest record, and for finding that its quote never closes.
pub(super) const MAX_SLICE_BYTES: u64 = 16 << 20;
/// The first record is looked for in so many bytes before it is in more.
pub(super) const USUAL_BEGINNING_BYTES: u64 = 64 << 10;

pub(crate) struct LogFile {
    /// For a packed file, an unpacked copy.
    file: File,
    /// Of what can be read.
    pub(super) length: u64,
    pub(super) stat: Stat,
    /// In microseconds since the epoch. Rotation keeps this time.
    pub(super) modified: i64,
    pub(super) is_compressed: bool,
}

/// What may yet follow some bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MayFollow {
    Anything,
    /// They have rested, so a last CR ends its line. A quote that is open may still close, however long that takes.
    FurtherLines,
    Nothing,
}

/// A file up to the end of its first record.
pub(super) struct Beginning {
    pub(super) bytes: Vec<u8>,
    /// Where that record starts.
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
    /// Unpacks up to `most` bytes into the `state`'s scratch directory. `None` where the file is gone, or cannot be
    /// unpacked, as while it is being packed.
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

    /// Fewer bytes where the file ends before.
    pub(super) fn read(&self, place: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; place.end.saturating_sub(place.start) as usize];
        let mut filled = 0;
        while let count @ 1.. = self.file.read_at(&mut bytes[filled..], place.start + filled as u64)? {
            filled += count;
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    /// Up to a unit's worth of bytes from `offset`, behind the preamble.
    pub(super) fn read_slice(&self, preamble: &[u8], offset: u64) -> io::Result<Vec<u8>> {
        Ok([preamble, &self.read(offset..self.length.min(offset + MAX_SLICE_BYTES))?].concat())
    }

    /// `sequel` is that of the whole file. The inner error has all of the file, which has no whole record.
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

    /// Those that are whole, each with its line end.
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
