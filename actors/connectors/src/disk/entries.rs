//! Append-only files of encoded values, each prefixed with its length.

use std::io;
use std::path::Path;

use bincode::{BorrowDecode, Encode};
use millrace_checkpoint::StoreError;
use millrace_checkpoint::codec::{self, Format};

pub(crate) fn append(entry: &impl Encode, out: &mut Vec<u8>) {
    let value = codec::encode(entry);
    out.extend((value.len() as u64).to_le_bytes());
    out.extend(value);
}

/// Returns the entries before the first truncated or damaged one, and the number of bytes that remain.
pub(crate) fn read<T: for<'a> BorrowDecode<'a, Format>>(path: &Path) -> io::Result<(Vec<T>, usize)> {
    let bytes = std::fs::read(path)?;
    let mut rest = &bytes[..];
    let mut entries = Vec::new();
    while let Some((length, tail)) = rest.split_first_chunk()
        && let Ok(length) = usize::try_from(u64::from_le_bytes(*length))
        && let Some((value, tail)) = tail.split_at_checked(length)
    {
        match codec::decode(value) {
            Ok(entry) => entries.push(entry),
            Err(error @ StoreError::UnknownFormat { .. }) => return Err(io::Error::other(error)),
            Err(_) => break,
        }
        rest = tail;
    }
    Ok((entries, rest.len()))
}
