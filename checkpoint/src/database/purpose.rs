//! What a database is for, and how RocksDB is tuned for that.

use rocksdb::{BlockBasedOptions, Cache, DBCompressionType, DataBlockIndexType, Options};

const WRITE_BUFFER_BYTES: usize = 32 << 20;
/// Bounds what a start must replay.
const MAX_LOG_BYTES: u64 = 4 * WRITE_BUFFER_BYTES as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    App,
    Lookups,
}

impl Purpose {
    /// Low enough to leave most of the usual descriptor limit to inputs, outputs and connections. Lookups get more,
    /// because probes read files at random.
    fn max_open_files(self) -> i32 {
        match self {
            Self::App => 64,
            Self::Lookups => 256,
        }
    }

    /// Values from this size on go to blob files, where compaction does not rewrite them.
    pub const fn min_blob_bytes(self) -> usize {
        match self {
            Self::App => 4 << 10,
            Self::Lookups => 1 << 10,
        }
    }

    /// The most memory for RocksDB's cache of keys. For lookups it says where four million pages are.
    fn block_cache_bytes(self) -> usize {
        match self {
            Self::App => 32 << 20,
            Self::Lookups => 128 << 20,
        }
    }

    pub(crate) fn options(self) -> Options {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_hyper_clock_cache(self.block_cache_bytes(), 0));
        table.set_bloom_filter(10.0, false);
        if self == Self::Lookups {
            // A probe finds its page's key with fewer cache misses than by a binary search.
            table.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
        }
        let mut options = Options::default();
        options.set_block_based_table_factory(&table);
        // The bundled build has no codecs, and state must open under either build.
        options.set_compression_type(DBCompressionType::None);
        options.set_max_open_files(self.max_open_files());
        options.set_write_buffer_size(WRITE_BUFFER_BYTES);
        // With the usual two, a burst makes writers wait for the flush.
        options.set_max_write_buffer_number(3);
        // A quarter of them flush. With many cores, the groups write faster than one thread can.
        options.set_max_background_jobs(8);
        options.set_enable_blob_files(true);
        options.set_min_blob_size(self.min_blob_bytes() as u64);
        options.set_max_total_wal_size(MAX_LOG_BYTES);
        options.set_keep_log_file_num(4);
        options.set_track_and_verify_wals_in_manifest(true);
        options
    }
}
