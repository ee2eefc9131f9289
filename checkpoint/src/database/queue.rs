//! The queue of writes that wait to be shipped to a history.
//!
//! Each write stores a copy of itself in the queue, in the same batch. So after any crash, the queue has exactly the
//! writes that the database has and the history lacks. The queue is a column family that exists only while it is used.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rocksdb::{ColumnFamily, DB, Options, WriteBatch, WriteOptions};

use super::{Database, Purpose, StoreError, Writes};
use crate::{Batch, durable};

pub(super) const FAMILY: &str = "queue";

pub trait Shipper: Send + Sync {
    /// Returns once the history has every write that the database has queued.
    fn ship(&self, database: &Database) -> Result<(), StoreError>;
}

/// A database that cannot be listed cannot be opened either, and opening it gives the better message.
pub(super) fn exists(options: &Options, directory: &Path) -> bool {
    DB::list_cf(options, directory).is_ok_and(|families| families.iter().any(|family| family == FAMILY))
}

fn synced() -> WriteOptions {
    let mut options = WriteOptions::default();
    options.set_sync(true);
    options
}

impl Database {
    fn queue_family(&self) -> &ColumnFamily {
        self.rocks.cf_handle(FAMILY).expect("a queue has its family")
    }

    /// Finds the numbers of the queued writes, in a database that has just been opened.
    pub(super) fn read_queue(&self) -> Result<Option<Mutex<Range<u64>>>, StoreError> {
        let Some(family) = self.rocks.cf_handle(FAMILY) else { return Ok(None) };
        let number = |key: Option<&[u8]>| Some(u64::from_be_bytes(*key?.first_chunk()?));
        let mut cursor = self.rocks.raw_iterator_cf(family);
        cursor.seek_to_first();
        let first = number(cursor.key());
        cursor.status().map_err(|error| self.unreadable(error))?;
        cursor.seek_to_last();
        let last = number(cursor.key());
        cursor.status().map_err(|error| self.unreadable(error))?;
        Ok(Some(Mutex::new(first.zip(last).map_or(0..0, |(first, last)| first..last + 1))))
    }

    pub fn has_queue(&self) -> bool {
        self.queue.is_some()
    }

    /// Creates the queue, or deletes it with all that waits in it.
    pub fn set_queue(&mut self, is_wanted: bool) -> Result<(), StoreError> {
        match (self.has_queue(), is_wanted) {
            (false, true) => durable("set_queue", || self.rocks.create_cf(FAMILY, &Purpose::App.options()))?,
            (true, false) => {
                self.queue = None;
                durable("set_queue", || self.rocks.drop_cf(FAMILY))?;
            }
            _ => return Ok(()),
        }
        self.queue = self.read_queue()?;
        Ok(())
    }

    /// From now on, a synced write returns only when it is shipped. A second call changes nothing.
    pub fn set_shipper(&self, shipper: Arc<dyn Shipper>) {
        self.shipper.get_or_init(|| shipper);
    }

    /// Returns once the history has all writes so far, if the database has a shipper.
    pub fn ship(&self) -> Result<(), StoreError> {
        self.shipper.get().map_or(Ok(()), |shipper| shipper.ship(self))
    }

    /// Writes the batch, and queues it if there is a queue.
    pub(super) fn write_queued(&self, mut batch: WriteBatch, options: &WriteOptions) -> Result<(), rocksdb::Error> {
        let Some(queue) = &self.queue else { return self.rocks.write_opt(batch, options) };
        let copy = batch.data().to_vec();
        // The lock is held during the write, so that the queue has the writes in the order of the database.
        let mut queued = queue.lock();
        batch.put_cf(self.queue_family(), queued.end.to_be_bytes(), copy);
        queued.end += 1;
        self.rocks.write_opt(batch, options)
    }

    /// A synced write that the history must not get.
    pub fn write_unqueued(&self, step: &str, writes: Writes) -> Result<(), StoreError> {
        Ok(durable(step, || self.rocks.write_opt(writes.batch, &synced()))?)
    }

    /// The numbers of the queued writes, and what `read` finds after exactly those writes.
    pub fn queued_with<T>(&self, read: impl FnOnce() -> Result<T, StoreError>) -> Result<(Range<u64>, T), StoreError> {
        let queued = self.queue.as_ref().map(Mutex::lock);
        // An empty queue starts at 0 when it is opened again, so the end of an empty range must mean nothing.
        Ok((queued.as_deref().filter(|queued| !queued.is_empty()).cloned().unwrap_or(0..0), read()?))
    }

    /// `None` for a write that has failed.
    pub fn queued_batch(&self, number: u64) -> Result<Option<Batch>, StoreError> {
        self.rocks.get_cf(self.queue_family(), number.to_be_bytes()).map_err(|error| self.unreadable(error))
    }

    /// Takes the writes below `end` out of the queue, and applies `receipt`, in one write that is not synced.
    pub fn dequeue(&self, end: u64, receipt: &[u8]) -> Result<(), StoreError> {
        let mut batch = WriteBatch::from_data(receipt);
        let mut queued = self.queue.as_ref().map(Mutex::lock);
        for number in queued.iter().flat_map(|queued| queued.start..end) {
            batch.delete_cf(self.queue_family(), number.to_be_bytes());
        }
        durable("dequeue", || self.rocks.write(batch))?;
        if let Some(queued) = &mut queued {
            queued.start = queued.start.max(end);
            queued.end = queued.end.max(end);
        }
        Ok(())
    }
}
