//! A file of encoded values, each prefixed with its length.

use std::io::{self, Read};

pub fn length_of(frame: &[u8]) -> [u8; 8] {
    (frame.len() as u64).to_le_bytes()
}

/// A truncated frame is not an error here. Its checksum fails when it is decoded.
pub fn read(mut file: impl Read, frame: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    frame.clear();
    file.take(u64::from_le_bytes(length)).read_to_end(frame).map(drop)
}
