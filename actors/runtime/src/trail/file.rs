//! Reads one file of the trail. A closed file has its index at its end, and that of the open file is built here.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_connectors::fault::Fault;
use millrace_formats::Schema;

use super::block::{Block, Values};
use super::frame::{Frame, FrameReader, Head, Position};
use super::index::{CLOSED, Contents, Extent, FrameEntry, StoredIndex};
use super::layout::Layout;

/// The offset of the index, and [`CLOSED`].
const TRAILER_BYTES: u64 = 16;

pub(super) enum Index {
    /// With the offset of its data.
    Stored(StoredIndex, u64),
    Built(Contents),
}

/// It holds no file handle, because a trail can have more files than a process may open.
pub(super) struct TrailFile {
    pub(super) path: PathBuf,
    pub(super) length: u64,
    pub(super) first: Position,
    pub(super) layout: Layout,
    pub(super) created_at: i64,
    /// The layout's traced fields, and the columns of its sinks.
    pub(super) traced: Schema,
    pub(super) sinks: Vec<Arc<Schema>>,
    pub(super) index: Index,
    /// Whether the file has no index, and a frame that cannot be read. Only the frames before that are known.
    pub(super) is_damaged: bool,
}

/// The index of a closed file, and the offset of its data.
pub(super) fn stored_index(reader: &FrameReader) -> Result<Option<(StoredIndex, u64)>, Fault> {
    let Some(trailer) = reader.length.checked_sub(TRAILER_BYTES) else { return Ok(None) };
    let [offset, CLOSED] = reader.pair(trailer)? else { return Ok(None) };
    match reader.frame(offset)? {
        Frame { head: Head::Index(index), data, .. } => Ok(Some((index, data))),
        _ => Err(reader.damaged()),
    }
}

impl TrailFile {
    /// Reads no further than `most` bytes. Returns `None` if the file is gone.
    pub(super) fn open(path: PathBuf, first: Position, most: u64) -> Result<Option<Self>, Fault> {
        let Some(reader) = FrameReader::open(&path, most)? else { return Ok(None) };
        let Frame { head: Head::Start { layout, created_at }, end, .. } = reader.frame(0)? else {
            return Err(reader.damaged());
        };
        let traced = layout.traced.as_ref().map_or(Some(Schema::default()), |traced| traced.columns.to_schema());
        let sinks = layout.sinks.iter().map(|(_, columns)| columns.to_schema().map(Arc::new)).collect::<Option<_>>();
        let (traced, sinks) = traced.zip(sinks).ok_or_else(|| reader.damaged())?;
        let mut is_damaged = false;
        let index = match stored_index(&reader)? {
            Some((index, data)) => Index::Stored(index, data),
            None => {
                let mut contents = Contents::new(first, layout.time());
                match scan(&reader, end, &traced, &mut contents) {
                    Err(Fault::Fatal(_)) => is_damaged = true,
                    scanned => scanned?,
                }
                Index::Built(contents)
            }
        };
        Ok(Some(Self { path, length: reader.length, first, layout, created_at, traced, sinks, index, is_damaged }))
    }

    pub(super) fn reader(&self) -> Result<FrameReader, Fault> {
        let expired = || Fault::Retryable(format!("{} has expired while it was read", self.path.display()));
        FrameReader::open(&self.path, self.length)?.ok_or_else(expired)
    }

    pub(super) fn extent(&self) -> Extent {
        match &self.index {
            Index::Stored(index, _) => index.extent,
            Index::Built(contents) => contents.extent,
        }
    }

    pub(super) fn frames(&self, reader: &FrameReader) -> Result<Cow<'_, [FrameEntry]>, Fault> {
        match &self.index {
            Index::Stored(index, data) => index.frames(reader, *data).map(Cow::Owned),
            Index::Built(contents) => Ok(Cow::Borrowed(&contents.frames)),
        }
    }

    /// The positions in [`Self::frames`] of those that may have this hash, in order.
    pub(super) fn frames_with(&self, reader: &FrameReader, hash: u64) -> Result<Vec<usize>, Fault> {
        match &self.index {
            Index::Stored(_, data) => StoredIndex::frames_with(hash, reader, *data),
            Index::Built(contents) => Ok(contents.frames_with(hash)),
        }
    }
}

impl Values {
    pub(super) fn columns(&self, reader: &FrameReader, data: u64, traced: &Schema) -> Result<Vec<ArrayRef>, Fault> {
        self.table.columns(reader, data, self.fields.iter().map(|at| traced.fields[*at].ty))
    }
}

/// Adds the frames from `offset` on.
fn scan(reader: &FrameReader, mut offset: u64, traced: &Schema, contents: &mut Contents) -> Result<(), Fault> {
    while offset < reader.length {
        let Frame { head, data, end } = reader.frame(offset)?;
        if let Head::Block(Block { values, dedups, .. }) = &head {
            for values in values {
                let columns = values.columns(reader, data, traced)?;
                contents.add_values(traced, &values.fields, &columns, &Vec::from_iter(0..columns[0].len() as u32));
            }
            for dedup in dedups {
                contents.add_hashes(dedup.new.numbers(reader, data)?.into_iter());
            }
        }
        contents.add_frame(offset, &head);
        offset = end;
    }
    Ok(())
}
