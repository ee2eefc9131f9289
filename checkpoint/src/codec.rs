//! The envelope of every stored value: a format version, the value in bincode, and a checksum of both.
//!
//! This is the only module that calls bincode; other crates only derive its traits.

use std::ops::{Deref, DerefMut};

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::de::{BorrowDecoder, Decoder};
use bincode::enc::write::Writer;
use bincode::error::{DecodeError, EncodeError};
use bincode::{BorrowDecode, Decode, Encode};
use xxhash_rust::xxh3::xxh3_64;

use crate::StoreError;

const FIRST_FORMAT: u8 = 1;
/// Raise this with any change to a stored type or key, and keep reading the earlier versions.
const FORMAT_VERSION: u8 = 2;

/// The most that decoding one value may allocate. Writers cut their data into chunks far below it.
const MAX_DECODED_BYTES: usize = 1 << 30;
/// Most values fit, so they are allocated once.
const SMALL_VALUE_BYTES: usize = 64;

const CONFIG: Configuration<LittleEndian, Varint, Limit<MAX_DECODED_BYTES>> = bincode::config::standard().with_limit();

/// The format version of the value that is being decoded.
#[derive(Clone, Copy)]
pub struct Format(u8);

/// A field that was added in format version 2. It decodes to its default in a value of version 1.
///
/// The struct that has such a field needs `#[bincode(decode_context = "Format")]`, and so does every struct around it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode)]
pub struct Added<T>(pub T);

impl<T: Decode<Format> + Default> Decode<Format> for Added<T> {
    fn decode<D: Decoder<Context = Format>>(decoder: &mut D) -> Result<Self, DecodeError> {
        if decoder.context().0 == FIRST_FORMAT { Ok(Self::default()) } else { T::decode(decoder).map(Self) }
    }
}

impl<'a, T: Decode<Format> + Default> BorrowDecode<'a, Format> for Added<T> {
    fn borrow_decode<D: BorrowDecoder<'a, Context = Format>>(decoder: &mut D) -> Result<Self, DecodeError> {
        Self::decode(decoder)
    }
}

impl<T> Deref for Added<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Added<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// Always leaves room for the checksum, so that appending it does not copy a large value once more.
struct Body<'a>(&'a mut Vec<u8>);

impl Writer for Body<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.reserve(bytes.len() + size_of::<u64>());
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

fn encode_as<T: Encode + ?Sized>(version: u8, value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(SMALL_VALUE_BYTES);
    bytes.push(version);
    bincode::encode_into_writer(value, Body(&mut bytes), CONFIG).expect("plain data always encodes into memory");
    let checksum = xxh3_64(&bytes);
    bytes.extend_from_slice(&checksum.to_le_bytes());
    bytes
}

pub fn encode<T: Encode + ?Sized>(value: &T) -> Vec<u8> {
    encode_as(FORMAT_VERSION, value)
}

/// Encodes a part of a key. Its bytes are the same in every format version.
pub fn encode_key<T: Encode + ?Sized>(value: &T) -> Vec<u8> {
    encode_as(FIRST_FORMAT, value)
}

/// Checks the checksum and the format version, and returns the version and the encoded value.
pub(crate) fn open_envelope(bytes: &[u8]) -> Result<(Format, &[u8]), StoreError> {
    let checked = bytes.split_last_chunk().filter(|(body, checksum)| xxh3_64(body) == u64::from_le_bytes(**checksum));
    match checked.and_then(|(body, _)| body.split_first()) {
        Some((&version @ FIRST_FORMAT..=FORMAT_VERSION, body)) => Ok((Format(version), body)),
        Some((&found, _)) => Err(StoreError::UnknownFormat { found, known: FORMAT_VERSION }),
        None => Err(StoreError::damaged("a stored value does not match its checksum")),
    }
}

pub fn decode<'a, T: BorrowDecode<'a, Format>>(bytes: &'a [u8]) -> Result<T, StoreError> {
    let (format, body) = open_envelope(bytes)?;
    match bincode::borrow_decode_from_slice_with_context(body, CONFIG, format) {
        Ok((value, used)) if used == body.len() => Ok(value),
        Ok(_) => Err(StoreError::damaged("a stored value is longer than its type")),
        Err(error) => Err(StoreError::damaged(format!("a stored value cannot be decoded: {error}"))),
    }
}
