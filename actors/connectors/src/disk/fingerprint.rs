//! Hashes a file's content, independently of its compression and its line ends.
//!
//! For an uncompressed file with LF line ends this equals the hash of its bytes, so the file is hashed only once.

use std::io::{self, Read};
use std::path::Path;

use millrace_checkpoint::{Digest, FileIdentity};
use millrace_formats::{Compression, InputFormat, LineEnds};

use super::identity::HashedFile;

const BUFFER_BYTES: usize = 64 << 10;

/// Hashes what is read through it.
pub struct Hashing<R> {
    input: R,
    bytes: blake3::Hasher,
    /// Only for text.
    line_ends: Option<LineEnds>,
    /// The hash of the text with LF line ends. It starts as a copy of `bytes`, at the first line end that differs.
    unified: Option<blake3::Hasher>,
    is_at_end: bool,
}

impl<R: Read> Hashing<R> {
    pub(super) fn new(input: R, is_text: bool) -> Self {
        let line_ends = is_text.then(LineEnds::default);
        Self { input, bytes: blake3::Hasher::new(), line_ends, unified: None, is_at_end: false }
    }

    pub(super) fn get_ref(&self) -> &R {
        &self.input
    }

    fn read_rest(&mut self) -> io::Result<()> {
        if !self.is_at_end {
            io::copy(&mut io::BufReader::with_capacity(BUFFER_BYTES, self), &mut io::sink())?;
        }
        Ok(())
    }

    /// Reads the rest, and returns the hash of the bytes.
    pub(super) fn digest(&mut self) -> io::Result<Digest> {
        self.read_rest()?;
        Ok(self.bytes.finalize().into())
    }

    /// Reads the rest, and returns the hash of the text with LF line ends.
    pub(super) fn content(&mut self) -> io::Result<Digest> {
        self.read_rest()?;
        let hasher = self.unified.as_ref().unwrap_or(&self.bytes);
        let is_line_open = self.line_ends.as_ref().is_some_and(LineEnds::is_line_open);
        Ok(if is_line_open { hasher.clone().update(b"\n").finalize() } else { hasher.finalize() }.into())
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        self.is_at_end = read == 0 && !buffer.is_empty();
        let piece = &buffer[..read];
        let unified = self.line_ends.as_mut().and_then(|line_ends| line_ends.unify(piece));
        if unified.is_some() || self.unified.is_some() {
            self.unified.get_or_insert_with(|| self.bytes.clone()).update(unified.unwrap_or(piece));
        }
        self.bytes.update(piece);
        Ok(read)
    }
}

/// Opens a file for [`Unpacked`].
pub fn open(path: &Path, compression: Compression, format: &InputFormat) -> io::Result<Option<HashedFile>> {
    HashedFile::open(path, compression == Compression::None && format.can_grow())
}

/// A file's content, after decompression.
pub enum Unpacked<'a> {
    Plain(&'a mut HashedFile),
    Packed(Box<Hashing<Box<dyn Read + 'a>>>),
}

impl<'a> Unpacked<'a> {
    pub fn new(file: &'a mut HashedFile, compression: Compression, format: &InputFormat) -> io::Result<Self> {
        Ok(match compression {
            Compression::None => Self::Plain(file),
            _ => Self::Packed(Box::new(Hashing::new(compression.unpack(file)?, format.can_grow()))),
        })
    }

    /// Reads the rest, and returns the hash of the content.
    pub fn content(self) -> io::Result<Digest> {
        match self {
            Self::Plain(file) => file.content(),
            Self::Packed(mut input) => input.content(),
        }
    }
}

impl Read for Unpacked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.read(buffer),
            Self::Packed(input) => input.read(buffer),
        }
    }
}

/// Returns a file's identity and the hash of its content. `None` if the file is gone, or changes while it is read.
pub fn of_file(
    path: &Path,
    compression: Compression,
    format: &InputFormat,
) -> io::Result<Option<(FileIdentity, Digest)>> {
    let Some(mut file) = open(path, compression, format)? else { return Ok(None) };
    let content = match Unpacked::new(&mut file, compression, format)?.content() {
        // The file cannot be decompressed. Its chain will report that.
        Err(error) if error.raw_os_error().is_none() => None,
        content => Some(content?),
    };
    Ok(file.identity()?.map(|identity| (identity, content.unwrap_or(identity.digest))))
}
