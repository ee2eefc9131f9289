//! The envelope of every stored value: a format version, the value in bincode, and a checksum of both.
//!
//! This is the only module that calls bincode; other crates only derive its traits.

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::{BorrowDecode, Encode};
use xxhash_rust::xxh3::xxh3_64;

use crate::StoreError;

/// Raise it with any change to a stored type or key, and keep reading the earlier ones.
const FORMAT_VERSION: u8 = 1;

/// The most that decoding one value may allocate. Writers cut their data into chunks far below it.
const MAX_DECODED_BYTES: usize = 1 << 30;

const CONFIG: Configuration<LittleEndian, Varint, Limit<MAX_DECODED_BYTES>> = bincode::config::standard().with_limit();

pub fn encode<T: Encode + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = vec![FORMAT_VERSION];
    bincode::encode_into_std_write(value, &mut bytes, CONFIG).expect("plain data always encodes into memory");
    let checksum = xxh3_64(&bytes);
    bytes.extend_from_slice(&checksum.to_le_bytes());
    bytes
}

/// What is inside, if the checksum holds and the version is known.
pub(crate) fn open_envelope(bytes: &[u8]) -> Result<&[u8], StoreError> {
    let checked = bytes.split_last_chunk().filter(|(body, checksum)| xxh3_64(body) == u64::from_le_bytes(**checksum));
    match checked.and_then(|(body, _)| body.split_first()) {
        Some((&FORMAT_VERSION, body)) => Ok(body),
        Some((&found, _)) => Err(StoreError::UnknownFormat { found, known: FORMAT_VERSION }),
        None => Err(StoreError::damaged("a stored value does not match its checksum")),
    }
}

pub fn decode<'a, T: BorrowDecode<'a, ()>>(bytes: &'a [u8]) -> Result<T, StoreError> {
    let body = open_envelope(bytes)?;
    match bincode::borrow_decode_from_slice(body, CONFIG) {
        Ok((value, used)) if used == body.len() => Ok(value),
        Ok(_) => Err(StoreError::damaged("a stored value is longer than its type")),
        Err(error) => Err(StoreError::damaged(format!("a stored value cannot be decoded: {error}"))),
    }
}
