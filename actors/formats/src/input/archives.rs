//! Tells archives from files of records. Read as records, their headers would end up in rows.

use std::io::{self, Read};
use std::ops::Range;

const TAR_HEADER_BYTES: usize = 512;
const TAR_CHECKSUM: Range<usize> = 148..156;

/// Only newer kinds of tar have a magic number, but every header has a checksum: the sum of its bytes, in octal, with
/// spaces in the place of the checksum itself.
fn is_tar(start: &[u8]) -> bool {
    let Some(header) = start.get(..TAR_HEADER_BYTES).filter(|header| header.contains(&0)) else { return false };
    let counted = |(at, byte): (usize, &u8)| u32::from(if TAR_CHECKSUM.contains(&at) { b' ' } else { *byte });
    let sum: u32 = header.iter().enumerate().map(counted).sum();
    let stated = str::from_utf8(&header[TAR_CHECKSUM]).unwrap_or_default().trim_matches([' ', '\0']);
    u32::from_str_radix(stated, 8) == Ok(sum)
}

fn refusal(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [b'P', b'K', 3, 4, ..] => "it is a zip archive or a spreadsheet; unpack it, or save it as CSV",
        [b'7', b'z', 0xbc, 0xaf, 0x27, 0x1c, ..] => "it is a 7z archive; unpack it, and deliver the files in it",
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => "it holds xz data; unpack it, or pack it with gzip or zstd",
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, 0x26, 0x53, 0x59, ..] => {
            "it holds bzip2 data; unpack it, or pack it with gzip or zstd"
        }
        _ if is_tar(start) => "it is a tar archive; unpack it, and deliver the files in it",
        _ => return None,
    })
}

/// The same bytes, unless they are an archive or packed in a way that Millrace does not read.
pub(crate) fn refuse<'a>(mut input: Box<dyn Read + 'a>) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::with_capacity(TAR_HEADER_BYTES);
    input.by_ref().take(TAR_HEADER_BYTES as u64).read_to_end(&mut start)?;
    match refusal(&start) {
        Some(why) => Err(io::Error::other(why)),
        None => Ok(Box::new(io::Cursor::new(start).chain(input))),
    }
}
