//! How a cell is stored: a header, a log of chunks, and pages.
//!
//! Chunks and pages are numbered, written ahead of the commit, and never changed. Only the header is part of a commit.
//! It lists the chunks and pages that count, so whatever a failed unit wrote is never read.

use std::ops::Range;

use bincode::{BorrowDecode, Decode, Encode};
use millrace_checkpoint::{Change, LASTING, StateReader, StateStore, StoreError, codec};

use crate::grouping::SHARDS;

/// The approximate size limit of a chunk.
pub(super) const CHUNK_BYTES: usize = 256 << 10;
/// The fixed cost of reading a chunk, expressed in bytes.
const CHUNK_COST: u64 = 512;
/// How many bytes are buffered for one write to the store.
const WRITE_BYTES: usize = 1 << 20;

// The first byte of a key says what it holds.
const HEADERS_AND_CHUNKS: u8 = b'c';
const PAGES: u8 = LASTING;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Address {
    /// The bucket's number.
    pub(super) bucket: u64,
    pub(super) shard: u8,
}

impl Address {
    fn key(self, kind: u8, rest: &[u8]) -> Vec<u8> {
        [&[kind][..], &self.bucket.to_be_bytes(), &[self.shard], rest].concat()
    }

    /// The changes that delete this cell.
    pub(super) fn deletion(self) -> [Change; 2] {
        let next = Self { shard: self.shard + 1, ..self };
        [HEADERS_AND_CHUNKS, PAGES]
            .map(|kind| Change::DeleteRange { start: self.key(kind, &[]), end: next.key(kind, &[]) })
    }

    pub(super) fn header_key(self) -> Vec<u8> {
        self.key(HEADERS_AND_CHUNKS, &[])
    }

    pub(super) fn chunk_key(self, chunk: u64) -> Vec<u8> {
        self.key(HEADERS_AND_CHUNKS, &chunk.to_be_bytes())
    }

    fn page_key(self, page: u64) -> Vec<u8> {
        self.key(PAGES, &page.to_be_bytes())
    }
}

/// The changes that delete all cells of the buckets with these numbers.
pub(super) fn deletion(buckets: Range<u64>) -> [Change; 2] {
    [HEADERS_AND_CHUNKS, PAGES].map(|kind| {
        let key = |bucket: u64| [&[kind][..], &bucket.to_be_bytes()].concat();
        Change::DeleteRange { start: key(buckets.start), end: key(buckets.end) }
    })
}

/// The data that a kind of cell keeps in its header.
pub(super) trait Summary: Default + PartialEq + Encode + for<'a> BorrowDecode<'a, codec::Format> {}

impl<T: Default + PartialEq + Encode + for<'a> BorrowDecode<'a, codec::Format>> Summary for T {}

#[derive(Default, PartialEq, Encode, Decode)]
pub(super) struct Header<S> {
    pub(super) log: Range<u64>,
    pub(super) log_cost: u64,
    pub(super) summary: S,
}

/// Reads one step's cells.
#[derive(Clone, Copy)]
pub(super) struct CellReader<'a> {
    pub(super) reader: &'a dyn StateReader,
    pub(super) step: &'a str,
}

impl CellReader<'_> {
    /// The cell's header, as last committed.
    pub(super) fn header<S: Summary>(self, address: Address) -> Result<Header<S>, StoreError> {
        self.reader.get(self.step, &address.header_key())?.map_or(Ok(Header::default()), |value| codec::decode(&value))
    }

    pub(super) fn chunk(self, address: Address, chunk: u64) -> Result<Vec<u8>, StoreError> {
        self.named(&address.chunk_key(chunk))
    }

    fn named(self, key: &[u8]) -> Result<Vec<u8>, StoreError> {
        let missing = || StoreError::damaged(format!("a part of the state of `{}` is missing", self.step));
        self.reader.get(self.step, key)?.ok_or_else(missing)
    }
}

/// One group's changes to one step that have not been sent to the store yet.
#[derive(Default)]
pub(super) struct WriteBuffer {
    ahead: Vec<Change>,
    ahead_bytes: usize,
    pub(super) for_commit: Vec<Change>,
}

impl WriteBuffer {
    pub(super) fn send(&mut self, store: &dyn StateStore, step: &str) -> Result<(), StoreError> {
        let ahead = std::mem::take(&mut self.ahead);
        self.ahead_bytes = 0;
        if ahead.is_empty() { Ok(()) } else { store.write_ahead(step, &ahead) }
    }
}

/// Reads and writes one cell's stored data. A write becomes readable once the buffer has been sent.
pub(super) struct CellStorage<'a, S> {
    pub(super) store: &'a dyn StateStore,
    pub(super) step: &'a str,
    pub(super) address: Address,
    pub(super) header: &'a mut Header<S>,
    /// Whether the header has changed in this unit.
    pub(super) is_changed: &'a mut bool,
    pub(super) buffer: &'a mut WriteBuffer,
}

impl<'a, S> CellStorage<'a, S> {
    pub(super) fn stored(&self) -> CellReader<'a> {
        CellReader { reader: self.store, step: self.step }
    }

    fn put(&mut self, key: Vec<u8>, value: Vec<u8>) -> Result<(), StoreError> {
        *self.is_changed = true;
        self.buffer.ahead_bytes += value.len();
        self.buffer.ahead.push(Change::Put { key, value });
        if self.buffer.ahead_bytes < WRITE_BYTES { Ok(()) } else { self.buffer.send(self.store, self.step) }
    }

    pub(super) fn log(&self) -> impl Iterator<Item = Result<Vec<u8>, StoreError>> + use<'a, S> {
        let stored = self.stored();
        let address = self.address;
        self.header.log.clone().map(move |chunk| stored.chunk(address, chunk))
    }

    pub(super) fn append(&mut self, chunk: Vec<u8>) -> Result<(), StoreError> {
        let key = self.address.chunk_key(self.header.log.end);
        self.header.log.end += 1;
        self.header.log_cost += chunk.len() as u64 + CHUNK_COST;
        self.put(key, chunk)
    }

    /// Whether to replace the log with a snapshot of `snapshot` bytes, instead of appending `added` bytes. That is due
    /// when the log costs 4 to 8 times as much as the snapshot. The factor differs by shard, so that the shards compact
    /// in different units.
    pub(super) fn is_compaction_due(&self, added: usize, snapshot: usize) -> bool {
        let shards = SHARDS as u64;
        let shard = u64::from(self.address.shard);
        let most = (snapshot as u64 + 4 * CHUNK_COST) * 4 * (shards + shard) / shards;
        self.header.log_cost + added as u64 + CHUNK_COST > most
    }

    /// Starts a new log. The commit deletes the old chunks.
    pub(super) fn clear_log(&mut self) {
        let address = self.address;
        let end = self.header.log.end;
        let old = std::mem::replace(&mut self.header.log, end..end);
        self.buffer.for_commit.extend(old.map(|chunk| Change::Delete { key: address.chunk_key(chunk) }));
        self.header.log_cost = 0;
        *self.is_changed = true;
    }

    pub(super) fn page(&self, page: u64) -> Result<Vec<u8>, StoreError> {
        self.stored().named(&self.address.page_key(page))
    }

    pub(super) fn put_page(&mut self, page: u64, value: Vec<u8>) -> Result<(), StoreError> {
        self.put(self.address.page_key(page), value)
    }

    /// The pages are deleted when the unit commits.
    pub(super) fn delete_pages(&mut self, pages: Range<u64>) {
        let address = self.address;
        self.buffer.for_commit.extend(pages.map(|page| Change::Delete { key: address.page_key(page) }));
    }
}
