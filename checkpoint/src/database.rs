//! RocksDB, opened and written the one way that Millrace uses it.

use std::ops::ControlFlow;
use std::path::Path;

use bincode::{BorrowDecode, Encode};
use rocksdb::{BlockBasedOptions, DB, DBCompressionType, ErrorKind, Options, ReadOptions, WriteBatch, WriteOptions};

use crate::codec;

/// Leaves most of a small descriptor limit to inputs, outputs and connections.
const MAX_OPEN_FILES: i32 = 64;
/// Values from this size on go to blob files, where compaction does not rewrite them.
const MIN_BLOB_BYTES: u64 = 4 << 10;
const WRITE_BUFFER_BYTES: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The surroundings are at fault, so trying again may work.
    #[error("the state cannot be read or written: {0}")]
    Unavailable(String),
    #[error("the state is damaged: {0}")]
    Damaged(String),
    #[error("the state has format version {found}, and this Millrace reads up to {known}; run a newer one")]
    UnknownFormat { found: u8, known: u8 },
}

impl StoreError {
    pub fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }
}

impl From<rocksdb::Error> for StoreError {
    fn from(error: rocksdb::Error) -> Self {
        match error.kind() {
            ErrorKind::Corruption => Self::Damaged(error.into_string()),
            _ => Self::Unavailable(error.into_string()),
        }
    }
}

pub struct Database(DB);

impl Database {
    pub fn open(directory: &Path) -> Result<Self, StoreError> {
        let mut table = BlockBasedOptions::default();
        table.set_bloom_filter(10.0, false);
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&table);
        // The bundled build has no codecs, and state must open under either build.
        options.set_compression_type(DBCompressionType::None);
        options.set_max_open_files(MAX_OPEN_FILES);
        options.set_write_buffer_size(WRITE_BUFFER_BYTES);
        options.set_enable_blob_files(true);
        options.set_min_blob_size(MIN_BLOB_BYTES);
        options.set_enable_blob_gc(true);
        options.set_keep_log_file_num(4);
        // The default would drop, without a word, every commit after a damaged one.
        options.set_wal_recovery_mode(rocksdb::DBRecoveryMode::TolerateCorruptedTailRecords);
        Ok(Self(DB::open(&options, directory)?))
    }

    pub fn get_bytes(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.0.get(key)?)
    }

    pub fn get<T: for<'a> BorrowDecode<'a, ()>>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        self.0.get_pinned(key)?.map(|bytes| codec::decode(&bytes)).transpose()
    }

    /// Visits the keys that start with `prefix`, in order, each without the prefix.
    pub fn scan(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.scan_from(prefix, &[], |key, value| visit(key, value).map(ControlFlow::Continue))
    }

    /// Like `scan`, from the key `prefix + first` until `visit` breaks.
    pub(crate) fn scan_from(
        &self,
        prefix: &[u8],
        first: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, StoreError>,
    ) -> Result<(), StoreError> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(after(prefix));
        options.fill_cache(false);
        let mut cursor = self.0.raw_iterator_opt(options);
        cursor.seek([prefix, first].concat());
        while let Some((key, value)) = cursor.item() {
            if visit(&key[prefix.len()..], value)?.is_break() {
                break;
            }
            cursor.next();
        }
        Ok(cursor.status()?)
    }

    /// Applies all of `writes` or none, and returns once they are on disk. After an error the outcome is unknown.
    pub fn write_synced(&self, writes: Writes) -> Result<(), StoreError> {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        Ok(self.0.write_opt(writes.0, &options)?)
    }

    /// For what may be lost in a power cut. The next synced write makes it durable.
    pub fn write_unsynced(&self, writes: Writes) -> Result<(), StoreError> {
        Ok(self.0.write(writes.0)?)
    }

    /// Moves the write-ahead log into tables, so that the next start need not replay it.
    pub fn flush(&self) -> Result<(), StoreError> {
        Ok(self.0.flush()?)
    }
}

#[derive(Default)]
pub struct Writes(WriteBatch);

impl Writes {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self(WriteBatch::with_capacity_bytes(bytes))
    }

    pub fn put<T: Encode + ?Sized>(&mut self, key: &[u8], value: &T) {
        self.put_encoded(key, &codec::encode(value));
    }

    pub(crate) fn put_encoded(&mut self, key: &[u8], value: &[u8]) {
        self.0.put(key, value);
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.0.delete(key);
    }

    pub fn delete_prefix(&mut self, prefix: &[u8]) {
        self.0.delete_range(prefix, &after(prefix));
    }
}

/// The first key past all that start with `prefix`.
fn after(prefix: &[u8]) -> Vec<u8> {
    let last = prefix.iter().rposition(|byte| *byte != u8::MAX).expect("every prefix starts with a letter");
    [&prefix[..last], &[prefix[last] + 1]].concat()
}
