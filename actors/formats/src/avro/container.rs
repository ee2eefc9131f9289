//! Reads an Avro container file as lines of JSON.

use std::io::{self, BufRead, BufReader, Read};

use apache_avro::Codec;

use super::datum::{read_entry_count, read_length};
use super::{AvroError, WriterSchema};
use crate::MAX_RECORD_BYTES;
use crate::value::excerpt;

pub(super) const MAGIC: &[u8] = b"Obj\x01";
pub(super) const SCHEMA_KEY: &[u8] = b"avro.schema";
pub(super) const CODEC_KEY: &[u8] = b"avro.codec";
pub(super) const MAX_HEADER_BYTES: u64 = 4 << 20;
/// Writers usually end a block at 64 KB.
pub(super) const MAX_BLOCK_BYTES: usize = 256 << 20;

pub(super) struct Container<R> {
    input: BufReader<R>,
    schema: WriterSchema,
    codec: Codec,
    marker: [u8; 16],
    block: Vec<u8>,
    /// Where the block's next record starts, and how many of its records are left.
    position: usize,
    records: usize,
    line: io::Cursor<Vec<u8>>,
}

fn read_bytes(input: &mut impl Read, length: usize) -> Result<Vec<u8>, AvroError> {
    let mut bytes = Vec::new();
    input.take(length as u64).read_to_end(&mut bytes)?;
    if bytes.len() == length { Ok(bytes) } else { Err(AvroError::CutShort) }
}

/// Returns the schema and the name of the codec.
fn read_header(header: &mut impl Read) -> Result<(Vec<u8>, Vec<u8>), AvroError> {
    let mut schema = Vec::new();
    let mut codec = b"null".to_vec();
    while let count @ 1.. = read_entry_count(header)? {
        for _ in 0..count {
            let mut text = || read_length(header).and_then(|length| read_bytes(header, length));
            match (&text()?[..], text()?) {
                (SCHEMA_KEY, value) => schema = value,
                (CODEC_KEY, value) => codec = value,
                _ => {}
            }
        }
    }
    Ok((schema, codec))
}

impl<R: Read> Container<R> {
    pub(super) fn open(input: R) -> Result<Self, AvroError> {
        let mut input = BufReader::new(input);
        if read_bytes(&mut input, MAGIC.len())? != MAGIC {
            return Err(AvroError::NoContainer);
        }
        let mut header = input.by_ref().take(MAX_HEADER_BYTES);
        let read = read_header(&mut header);
        let (schema, codec) = if header.limit() == 0 { Err(AvroError::HeaderTooLong) } else { read }?;
        let codec = String::from_utf8_lossy(&codec);
        let mut marker = [0; 16];
        input.read_exact(&mut marker)?;
        Ok(Self {
            input,
            schema: WriterSchema::parse(&String::from_utf8_lossy(&schema), &[])?,
            codec: codec.parse().map_err(|_| AvroError::Codec(excerpt(&codec)))?,
            marker,
            block: Vec::new(),
            position: 0,
            records: 0,
            line: io::Cursor::default(),
        })
    }

    fn read_block(&mut self) -> Result<(), AvroError> {
        self.records = read_length(&mut self.input)?;
        let length = read_length(&mut self.input)?;
        if length > MAX_BLOCK_BYTES {
            return Err(AvroError::BlockTooLong);
        }
        self.block = read_bytes(&mut self.input, length)?;
        self.position = 0;
        if read_bytes(&mut self.input, self.marker.len())? != self.marker {
            return Err(AvroError::Damaged("a block does not end with the file's marker"));
        }
        apache_avro::util::max_allocation_bytes(MAX_BLOCK_BYTES);
        self.codec.decompress(&mut self.block).map_err(|error| AvroError::Compression(error.to_string()))?;
        match self.records <= self.block.len() {
            true => Ok(()),
            false => Err(AvroError::Damaged("a block has more records than bytes")),
        }
    }

    /// Appends the next record. Returns false at the end of the file.
    fn next(&mut self, out: &mut Vec<u8>) -> Result<bool, AvroError> {
        while self.records == 0 {
            if self.position < self.block.len() {
                return Err(AvroError::Damaged("bytes are left after a block's last record"));
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(false);
            }
            self.read_block()?;
        }
        let mut rest = &self.block[self.position..];
        self.schema.next_to_json(&mut rest, out)?;
        self.position = self.block.len() - rest.len();
        self.records -= 1;
        Ok(true)
    }

    /// For a message, whose records together have the limit of one record.
    pub(super) fn read_all(mut self, out: &mut Vec<u8>) -> Result<(), AvroError> {
        while self.next(out)? {
            if out.len() > MAX_RECORD_BYTES {
                return Err(AvroError::RecordTooLong);
            }
        }
        Ok(())
    }
}

impl<R: Read> Read for Container<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.fill_buf()?.is_empty() {
            let mut line = std::mem::take(&mut self.line).into_inner();
            line.clear();
            self.next(&mut line)?;
            self.line = io::Cursor::new(line);
        }
        self.line.read(buffer)
    }
}
