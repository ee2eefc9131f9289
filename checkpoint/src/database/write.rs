//! Batches of writes, and the three levels of durability at which a database applies them.

use bincode::Encode;
use rocksdb::{WriteBatch, WriteOptions};

use super::error::unavailable;
use super::{Database, Family, LAST_SYNCED, StoreError, prefix_end};
use crate::{Change, Digest, codec, durable, fail_point};

#[derive(Default)]
pub struct Writes {
    pub(crate) batch: WriteBatch,
    /// The hash and the unit of each input file. A journal refuses a hash that another shard of the app has committed.
    pub(crate) files: Vec<(Digest, u64)>,
}

impl Writes {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self { batch: WriteBatch::with_capacity_bytes(bytes), files: Vec::new() }
    }

    pub fn put<T: Encode + ?Sized>(&mut self, key: &[u8], value: &T) {
        self.batch.put(key, codec::encode(value));
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.batch.size_in_bytes()
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.batch.delete(key);
    }

    pub fn delete_prefix(&mut self, prefix: &[u8]) {
        self.batch.delete_range(prefix, &prefix_end(prefix));
    }
}

impl Database {
    pub(crate) fn stage(&self, writes: &mut Writes, family: Family, prefix: &[u8], change: &Change) {
        let batch = &mut writes.batch;
        let family = self.handle(family);
        let whole = |key: &[u8]| [prefix, key].concat();
        match change {
            Change::Put { key, value } => batch.put_cf(family, whole(key), value),
            Change::Delete { key } => batch.delete_cf(family, whole(key)),
            Change::DeleteRange { start, end } => batch.delete_range_cf(family, whole(start), whole(end)),
        }
    }

    /// Applies all of `writes` or none, and returns once they are on disk, and in the history if there is one. After an
    /// error the outcome is unknown. `step` names the fail points around it.
    pub fn write_synced(&self, step: &str, writes: Writes) -> Result<(), StoreError> {
        match &self.journal {
            Some(journal) => durable(step, || journal.commit(self, writes.batch(), &writes.files))?,
            None => self.write_acknowledged(step, writes)?,
        }
        if fail_point(step, "") {
            return Err(StoreError::Unavailable("a fail point has lost the answer".into()));
        }
        self.check_directory()?;
        self.ship()
    }

    /// RocksDB keeps writing to its open files after the directory has been deleted or moved, and such a write is lost.
    pub fn check_directory(&self) -> Result<(), StoreError> {
        match Self::directory_id(self.rocks.path())? == self.directory_id {
            true => Ok(()),
            false => Err(StoreError::Unavailable(format!("{} has been replaced", self.rocks.path().display()))),
        }
    }

    fn write_acknowledged(&self, step: &str, mut writes: Writes) -> Result<(), StoreError> {
        let acknowledged = self.acknowledged.as_ref();
        let mut acknowledged =
            acknowledged.ok_or_else(|| StoreError::Unavailable("the database is open read-only".into()))?.lock();
        writes.put(LAST_SYNCED, &acknowledged.next());
        let mut options = WriteOptions::default();
        options.set_sync(true);
        durable(step, || self.write_queued(writes.batch, &options))?;
        acknowledged.advance().map_err(unavailable(self.rocks.path()))
    }

    /// A power cut may lose this write, until the next synced write makes it durable.
    pub fn write_unsynced(&self, step: &str, writes: Writes) -> Result<(), StoreError> {
        let noted = self.journal.as_ref().map(|journal| (journal, writes.batch()));
        // Write before telling the journal, so that a copy of the database has everything that the journal has
        // committed.
        durable(step, || self.write_queued(writes.batch, &WriteOptions::default()))?;
        noted.map_or(Ok(()), |(journal, batch)| journal.note(batch))
    }

    /// Bypasses the write-ahead log, for bulk data. Only [`Self::flush`] makes the write durable.
    pub fn write_unlogged(&self, step: &str, writes: Writes) -> Result<(), StoreError> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        Ok(durable(step, || self.rocks.write_opt(writes.batch, &options))?)
    }
}
