//! A database whose writes are kept elsewhere too, so that it is only a cache.

use rocksdb::WriteBatch;

use crate::database::{Family, LAST_SYNCED};
use crate::{Database, Digest, StoreError, Writes};

/// About the most that one batch of a dump holds.
const DUMP_BATCH_BYTES: usize = 16 << 20;

/// Writes as RocksDB logs them.
pub type Batch = Vec<u8>;

pub trait Journal: Send + Sync {
    /// Hears of a write that has been made, and that need not be durable before the next commit.
    fn note(&self, batch: Batch) -> Result<(), StoreError>;

    /// Makes this durable with all that it has heard of, and then applies it to the database. Each of the `files` is
    /// the hash of a unit's input, which no other journal of the app may have committed.
    fn commit(&self, database: &Database, batch: Batch, files: &[(Digest, u64)]) -> Result<(), StoreError>;
}

impl Writes {
    pub fn batch(&self) -> Batch {
        self.batch.data().to_vec()
    }
}

impl Database {
    /// Makes writes that a journal has already, or that a dump has given.
    pub fn apply(&self, batch: &[u8]) -> Result<(), StoreError> {
        Ok(self.rocks().write(WriteBatch::from_data(batch))?)
    }

    /// Gives every value, as batches that make another database equal to this one.
    pub fn dump(&self, take: &mut dyn FnMut(Batch) -> Result<(), StoreError>) -> Result<(), StoreError> {
        Family::ALL.into_iter().try_for_each(|family| self.dump_family(family, &[], take))
    }

    /// The same, of the keys that start with `prefix`.
    pub fn dump_prefix(
        &self,
        prefix: &[u8],
        take: &mut dyn FnMut(Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.dump_family(Family::Usual, prefix, take)
    }

    fn dump_family(
        &self,
        family: Family,
        prefix: &[u8],
        take: &mut dyn FnMut(Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut cursor = self.rocks().raw_iterator_cf(self.handle(family));
        let mut batch = WriteBatch::default();
        cursor.seek(prefix);
        while let Some((key, value)) = cursor.item().filter(|(key, _)| key.starts_with(prefix)) {
            // Each database numbers its own writes.
            if key != LAST_SYNCED {
                batch.put_cf(self.handle(family), key, value);
            }
            if batch.size_in_bytes() >= DUMP_BATCH_BYTES {
                take(std::mem::take(&mut batch).data().to_vec())?;
            }
            cursor.next();
        }
        cursor.status().map_err(|error| self.unreadable(error))?;
        if batch.is_empty() { Ok(()) } else { take(batch.data().to_vec()) }
    }
}
