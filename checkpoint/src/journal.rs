//! Replicates a database's writes to a journal. The journal is then the durable copy, and the database is a cache.

use std::fs;
use std::path::Path;

use rocksdb::WriteBatch;

use crate::database::{Family, LAST_SYNCED};
use crate::{Access, Database, Digest, Purpose, StoreError, Writes};

/// The approximate size limit of one batch of a dump.
const DUMP_BATCH_BYTES: usize = 16 << 20;

/// A RocksDB write batch, serialised.
pub type Batch = Vec<u8>;

pub trait Journal: Send + Sync {
    /// Records a write that the database has applied. It need not be durable before the next commit.
    fn note(&self, batch: Batch) -> Result<(), StoreError>;

    /// Makes `batch` and all noted writes durable, and then applies `batch` to the database. `files` has the hash of
    /// each unit's input. The commit fails if another shard of the app has committed one of those hashes.
    fn commit(&self, database: &Database, batch: Batch, files: &[(Digest, u64)]) -> Result<(), StoreError>;
}

impl Writes {
    pub fn batch(&self) -> Batch {
        self.batch.data().to_vec()
    }
}

impl Database {
    /// Applies a batch from a journal or a dump.
    pub fn apply(&self, batch: &[u8]) -> Result<(), StoreError> {
        Ok(self.rocks().write(WriteBatch::from_data(batch))?)
    }

    /// Passes every value to `take`, in batches that another database can [`apply`](Self::apply).
    pub fn dump(&self, take: &mut dyn FnMut(Batch) -> Result<(), StoreError>) -> Result<(), StoreError> {
        Family::ALL.into_iter().try_for_each(|family| self.dump_family(family, &[], take))
    }

    /// Dumps an app's database as it is at one moment, by way of a copy in the directory `copy`. Returns the number of
    /// the first unit that the dump lacks.
    pub fn dump_copy(
        &self,
        copy: &Path,
        take: &mut dyn FnMut(Batch) -> Result<(), StoreError>,
    ) -> Result<u64, StoreError> {
        // If an earlier copy cannot be deleted, making the new one fails.
        let _ = fs::remove_dir_all(copy);
        self.copy_to(copy)?;
        let dumped = Self::open(copy, Access::ReadOnly, Purpose::App)
            .and_then(|copy| copy.dump(take).and_then(|()| copy.next_unit()));
        let _ = fs::remove_dir_all(copy);
        dumped
    }

    /// Like [`Self::dump`], for the keys that start with `prefix`.
    pub fn dump_prefix(
        &self,
        prefix: &[u8],
        take: &mut dyn FnMut(Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.dump_family(Family::Default, prefix, take)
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
