//! A trail file is a run of frames. A frame has two lengths, a head in the store's envelope, and packed data. The head
//! has a checksum for each part of the data, so a reader fetches only the parts that it needs.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bincode::{Decode, Encode};
use millrace_checkpoint::codec;
use millrace_connectors::fault::{Doing, Fault};
use xxhash_rust::xxh3::xxh3_64;

use super::block::Block;
use super::index::StoredIndex;
use super::layout::Layout;
use crate::plan::SinkPlan;
use crate::spool::OutputFile;

/// The length of the head and the length of the data.
const PREFIX_BYTES: u64 = 16;

#[derive(Encode, Decode)]
pub(super) enum Head {
    /// The first frame of a file. `created_at` is in microseconds since the epoch.
    Start {
        layout: Layout,
        created_at: i64,
    },
    Block(Block),
    End(UnitEnd),
    /// The last frame of a closed file.
    Index(StoredIndex),
}

/// The last frame of a unit.
#[derive(Default, Encode, Decode)]
pub(crate) struct UnitEnd {
    pub(crate) unit: u64,
    /// The earlier unit whose held rejects this unit has dealt with.
    pub(crate) concerns: Option<u64>,
    pub(crate) is_correction: bool,
    /// The sinks that keep the unit's rows for a file that a later unit writes.
    pub(crate) gathering: Vec<String>,
    /// For each sink with `partition_by`: the partition of each file that the unit has written, in the ledger's order.
    pub(crate) partitions: Vec<(String, Vec<String>)>,
}

/// A frame's place in the trail: its unit, and how many frames of that unit come before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(super) struct Position {
    pub(super) unit: u64,
    pub(super) serial: u64,
}

/// A part of a frame's data.
#[derive(Clone, Copy, Encode, Decode)]
pub(super) struct Span {
    start: u64,
    length: u64,
    checksum: u64,
}

impl UnitEnd {
    /// Adds the files that the unit ends for a sink. With `is_gathering`, the unit's own rows are in none of them.
    pub(crate) fn add_files(&mut self, sink: &SinkPlan, files: &[OutputFile], is_gathering: bool) {
        self.gathering.extend(is_gathering.then(|| sink.name.clone()));
        if sink.format.has_partitions() && !files.is_empty() {
            self.partitions.push((sink.name.clone(), files.iter().map(|file| file.partition.clone()).collect()));
        }
    }
}

impl Span {
    /// What has been appended to `data` since it had the length `start`.
    pub(super) fn since(start: usize, data: &[u8]) -> Self {
        Self { start: start as u64, length: (data.len() - start) as u64, checksum: xxh3_64(&data[start..]) }
    }
}

impl Head {
    /// All bytes of the frame that come before its data.
    pub(super) fn encode(&self, data_bytes: usize) -> Vec<u8> {
        let head = codec::encode(self);
        [&(head.len() as u64).to_le_bytes(), &(data_bytes as u64).to_le_bytes(), &head[..]].concat()
    }
}

pub(super) struct Frame {
    pub(super) head: Head,
    /// The offsets in the file at which its data begins and ends.
    pub(super) data: u64,
    pub(super) end: u64,
}

/// Reads a file at any offset below its committed length.
pub(super) struct FrameReader {
    path: PathBuf,
    file: File,
    pub(super) length: u64,
}

impl FrameReader {
    /// Reads no further than `most` bytes. Returns `None` if there is no such file.
    pub(super) fn open(path: &Path, most: u64) -> Result<Option<Self>, Fault> {
        let open = || {
            let file = File::open(path)?;
            io::Result::Ok(Self { path: path.to_owned(), length: file.metadata()?.len().min(most), file })
        };
        match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some).doing("read", path),
        }
    }

    pub(super) fn damaged(&self) -> Fault {
        Fault::Fatal(format!(
            "{} is damaged. Put back a copy from a backup; or delete it, which gives up what it knows of its units",
            self.path.display()
        ))
    }

    pub(super) fn bytes(&self, offset: u64, length: u64) -> Result<Vec<u8>, Fault> {
        if offset.checked_add(length).is_none_or(|end| end > self.length) {
            return Err(self.damaged());
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset).doing("read", &self.path)?;
        Ok(bytes)
    }

    /// The two numbers at this offset.
    pub(super) fn pair(&self, offset: u64) -> Result<[u64; 2], Fault> {
        let bytes = self.bytes(offset, PREFIX_BYTES)?;
        Ok([0, 1].map(|at| u64::from_le_bytes(bytes.as_chunks().0[at])))
    }

    pub(super) fn frame(&self, offset: u64) -> Result<Frame, Fault> {
        let [head_bytes, data_bytes] = self.pair(offset)?;
        let head = codec::decode(&self.bytes(offset + PREFIX_BYTES, head_bytes)?).map_err(|_| self.damaged())?;
        let data = offset + PREFIX_BYTES + head_bytes;
        let end = data.checked_add(data_bytes).filter(|end| *end <= self.length).ok_or_else(|| self.damaged())?;
        Ok(Frame { head, data, end })
    }

    /// `data` is the offset of the frame's data.
    pub(super) fn span(&self, data: u64, span: Span) -> Result<Vec<u8>, Fault> {
        let bytes = self.bytes(data.saturating_add(span.start), span.length)?;
        if xxh3_64(&bytes) == span.checksum { Ok(bytes) } else { Err(self.damaged()) }
    }
}
