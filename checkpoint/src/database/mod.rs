//! RocksDB, opened and written the one way that Millrace uses it.

mod acknowledged;
mod purpose;

use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bincode::{BorrowDecode, Encode};
use parking_lot::Mutex;
use rocksdb::{
    ColumnFamily, DB, DBRecoveryMode, DEFAULT_COLUMN_FAMILY_NAME, ErrorKind, ReadOptions, Snapshot, WriteBatch,
    WriteOptions,
};

use crate::{Change, Digest, Journal, codec, durable, fail_point};
use acknowledged::Acknowledged;

pub(crate) use acknowledged::LAST_SYNCED;
pub use purpose::Purpose;

/// A blob file is never rewritten, and goes when its last value does. So values that stay for weeks have files apart
/// from those that are soon replaced.
#[derive(Clone, Copy)]
pub(crate) enum Family {
    Usual,
    Lasting,
    Held,
}

impl Family {
    /// A journal's batches know them by their places here.
    pub(crate) const ALL: [Self; 3] = [Self::Usual, Self::Lasting, Self::Held];

    fn name(self) -> &'static str {
        match self {
            Self::Usual => DEFAULT_COLUMN_FAMILY_NAME,
            Self::Lasting => "lasting",
            Self::Held => "held",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The surroundings are at fault, so trying again may work.
    #[error("the state cannot be read or written: {0}")]
    Unavailable(String),
    #[error("the state is damaged: {0}")]
    Damaged(String),
    #[error("the state has format version {found}, and this Millrace reads up to {known}; run a newer one")]
    UnknownFormat { found: u8, known: u8 },
    /// The write has not been made, and must be worked out anew.
    #[error("another node has come first")]
    Preempted,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    CreateIfMissing,
    /// A directory that has gone missing is an error, not a fresh start.
    Existing,
    /// Also while a server has it open.
    ReadOnly,
}

pub struct Database {
    rocks: DB,
    place: Place,
    journal: Option<Arc<dyn Journal>>,
    /// One that is only read has none.
    acknowledged: Option<Mutex<Acknowledged>>,
}

/// A directory's device and inode.
type Place = (u64, u64);

/// RocksDB's pointer to the rest of its files.
const ROOT_FILE: &str = "CURRENT";

fn unavailable(directory: &Path) -> impl FnOnce(std::io::Error) -> StoreError {
    move |error| StoreError::Unavailable(format!("{}: {error}", directory.display()))
}

/// A database that is there, and lacks one of its files, will not get better.
fn of_reading(directory: &Path, error: rocksdb::Error) -> StoreError {
    match error.into() {
        StoreError::Unavailable(why) if why.contains("No such file") && directory.join(ROOT_FILE).exists() => {
            StoreError::Damaged(why)
        }
        error => error,
    }
}

impl Database {
    /// Whether the directory has a database. RocksDB would take one without its root file for none, and write over it.
    pub fn exists(directory: &Path) -> Result<bool, StoreError> {
        if directory.join(ROOT_FILE).try_exists().map_err(unavailable(directory))? {
            return Ok(true);
        }
        let is_data = |path: PathBuf| {
            path.extension().is_some_and(|ending| ["sst", "blob", "log"].map(OsStr::new).contains(&ending))
        };
        match std::fs::read_dir(directory).into_iter().flatten().flatten().any(|entry| is_data(entry.path())) {
            true => Err(StoreError::damaged(format!("{} is missing", directory.join(ROOT_FILE).display()))),
            false => Ok(false),
        }
    }

    fn place(directory: &Path) -> Result<Place, StoreError> {
        match Self::exists(directory)? {
            true => directory.metadata().map(|found| (found.dev(), found.ino())).map_err(unavailable(directory)),
            false => Err(StoreError::Unavailable(format!("{} is gone", directory.display()))),
        }
    }

    pub fn open(directory: &Path, access: Access, purpose: Purpose) -> Result<Self, StoreError> {
        if access == Access::CreateIfMissing {
            Self::exists(directory).map(drop)
        } else {
            Self::place(directory).map(drop)
        }?;
        let acknowledged = Acknowledged::read(directory).map_err(unavailable(directory))?;
        // RocksDB's default would drop, without a word, every commit after a damaged one.
        let open = |access, recovery| Self::recover(directory, access, purpose, recovery, acknowledged);
        let mut database = match open(access, DBRecoveryMode::TolerateCorruptedTailRecords) {
            Err(StoreError::Damaged(why)) if acknowledged.is_some() => {
                // Read-only first, so that a log with real damage stays as it is.
                open(Access::ReadOnly, DBRecoveryMode::PointInTime).map_err(|_| StoreError::Damaged(why))?;
                open(access, DBRecoveryMode::PointInTime)?
            }
            opened => opened?,
        };
        if access != Access::ReadOnly {
            let acknowledged = Acknowledged::begin(directory, database.last_synced()?);
            database.acknowledged = Some(Mutex::new(acknowledged.map_err(unavailable(directory))?));
        }
        Ok(database)
    }

    /// Replays the log, which must reach as far as the `acknowledged` write.
    fn recover(
        directory: &Path,
        access: Access,
        purpose: Purpose,
        recovery: DBRecoveryMode,
        acknowledged: Option<u64>,
    ) -> Result<Self, StoreError> {
        let mut options = purpose.options();
        options.create_if_missing(access == Access::CreateIfMissing);
        options.create_missing_column_families(access == Access::CreateIfMissing);
        options.set_wal_recovery_mode(recovery);
        let families = Family::ALL.map(|family| (family.name(), options.clone()));
        let opened = match access {
            Access::ReadOnly => DB::open_cf_with_opts_for_read_only(&options, directory, families, false),
            _ => DB::open_cf_with_opts(&options, directory, families),
        };
        let rocks = opened.map_err(|error| of_reading(directory, error))?;
        let database = Self { rocks, place: Self::place(directory)?, journal: None, acknowledged: None };
        if database.last_synced()? < acknowledged.unwrap_or(0) {
            return Err(StoreError::damaged(format!("{} has lost writes that were on disk", directory.display())));
        }
        Ok(database)
    }

    fn last_synced(&self) -> Result<u64, StoreError> {
        Ok(self.get(LAST_SYNCED)?.unwrap_or(0))
    }

    /// From now on it is the journal that makes a write durable.
    pub fn with_journal(self, journal: Arc<dyn Journal>) -> Self {
        Self { journal: Some(journal), ..self }
    }

    pub(crate) fn rocks(&self) -> &DB {
        &self.rocks
    }

    pub(crate) fn unreadable(&self, error: rocksdb::Error) -> StoreError {
        of_reading(self.rocks.path(), error)
    }

    pub(crate) fn handle(&self, family: Family) -> &ColumnFamily {
        self.rocks.cf_handle(family.name()).expect("every family is opened")
    }

    /// Reads every value, and checks it against its checksum.
    pub fn verify(&self) -> Result<(), StoreError> {
        for family in Family::ALL {
            let mut cursor = self.rocks.raw_iterator_cf(self.handle(family));
            cursor.seek_to_first();
            while let Some(value) = cursor.value() {
                codec::open_envelope(value)?;
                cursor.next();
            }
            cursor.status().map_err(|error| self.unreadable(error))?;
        }
        Ok(())
    }

    /// Makes a consistent copy in a new directory. On the same file system it is mostly hard links.
    pub fn copy_to(&self, directory: &Path) -> Result<(), StoreError> {
        Ok(rocksdb::checkpoint::Checkpoint::new(&self.rocks)?.create_checkpoint(directory)?)
    }

    /// Writes every value into another database. Unlike `copy_to`, it works beside a server that has this one open.
    pub fn pour_into(&self, other: &Self) -> Result<(), StoreError> {
        self.dump(&mut |batch| other.apply(&batch))?;
        Ok(other.rocks.flush_wal(true)?)
    }

    pub fn get<T: for<'a> BorrowDecode<'a, codec::Format>>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        self.get_encoded(None, Family::Usual, key)?.map(|bytes| codec::decode(&bytes)).transpose()
    }

    /// One batched get. The keys must be in order, and `visit` gets each one's position.
    pub fn get_many(
        &self,
        keys: &[Vec<u8>],
        mut visit: impl FnMut(usize, Option<&[u8]>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let values = self.rocks.batched_multi_get_cf(self.handle(Family::Usual), keys, true);
        let read = |(at, value): (usize, Result<Option<rocksdb::DBPinnableSlice>, _>)| {
            visit(at, value.map_err(|error| self.unreadable(error))?.as_deref())
        };
        values.into_iter().enumerate().try_for_each(read)
    }

    /// The first key from `prefix + first` on that has the prefix, without it.
    pub fn first_key(&self, prefix: &[u8], first: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let mut found = None;
        self.scan_from(None, Family::Usual, prefix, first, |key, _| {
            found = Some(key.to_vec());
            Ok(ControlFlow::Break(()))
        })?;
        Ok(found)
    }

    pub(crate) fn get_encoded(
        &self,
        as_of: Option<&Snapshot>,
        family: Family,
        key: &[u8],
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let mut options = ReadOptions::default();
        as_of.inspect(|snapshot| options.set_snapshot(snapshot));
        self.rocks.get_cf_opt(self.handle(family), key, &options).map_err(|error| self.unreadable(error))
    }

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

    /// Visits the keys that start with `prefix`, in order, each without the prefix.
    pub fn scan(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.scan_from(None, Family::Usual, prefix, &[], |key, value| visit(key, value).map(ControlFlow::Continue))
    }

    pub(crate) fn snapshot(&self) -> Snapshot<'_> {
        self.rocks.snapshot()
    }

    /// Like `scan`, from the key `prefix + first` until `visit` breaks.
    pub(crate) fn scan_from(
        &self,
        as_of: Option<&Snapshot>,
        family: Family,
        prefix: &[u8],
        first: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, StoreError>,
    ) -> Result<(), StoreError> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(after(prefix));
        options.fill_cache(false);
        as_of.inspect(|snapshot| options.set_snapshot(snapshot));
        let mut cursor = self.rocks.raw_iterator_cf_opt(self.handle(family), options);
        cursor.seek([prefix, first].concat());
        while let Some((key, value)) = cursor.item() {
            if visit(&key[prefix.len()..], value)?.is_break() {
                break;
            }
            cursor.next();
        }
        cursor.status().map_err(|error| self.unreadable(error))
    }

    /// Visits the values of the keys from `prefix + last` down to `prefix + first`, until `visit` breaks.
    pub(crate) fn scan_back(
        &self,
        prefix: &[u8],
        [first, last]: [&[u8]; 2],
        mut visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>, StoreError>,
    ) -> Result<(), StoreError> {
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound([prefix, first].concat());
        let mut cursor = self.rocks.raw_iterator_opt(options);
        cursor.seek_for_prev([prefix, last].concat());
        while let Some(value) = cursor.value()
            && visit(value)?.is_continue()
        {
            cursor.prev();
        }
        cursor.status().map_err(|error| self.unreadable(error))
    }

    /// Applies all of `writes` or none, and returns once they are on disk. After an error the outcome is unknown.
    /// `step` names the fail points around it.
    pub fn write_synced(&self, step: &str, writes: Writes) -> Result<(), StoreError> {
        match &self.journal {
            Some(journal) => durable(step, || journal.commit(self, writes.batch(), &writes.files))?,
            None => self.write_acknowledged(step, writes)?,
        }
        if fail_point(step, "") {
            return Err(StoreError::Unavailable("a fail point has lost the answer".into()));
        }
        // An open database would go on writing to files that have been deleted or moved.
        match Self::place(self.rocks.path())? == self.place {
            true => Ok(()),
            false => Err(StoreError::Unavailable(format!("{} has been replaced", self.rocks.path().display()))),
        }
    }

    fn write_acknowledged(&self, step: &str, mut writes: Writes) -> Result<(), StoreError> {
        let acknowledged = self.acknowledged.as_ref();
        let mut acknowledged = acknowledged.ok_or_else(|| StoreError::Unavailable("it is read-only".into()))?.lock();
        writes.put(LAST_SYNCED, &acknowledged.next());
        let mut options = WriteOptions::default();
        options.set_sync(true);
        durable(step, || self.rocks.write_opt(writes.batch, &options))?;
        acknowledged.advance().map_err(unavailable(self.rocks.path()))
    }

    /// For what may be lost in a power cut. The next synced write makes it durable.
    pub fn write_unsynced(&self, step: &str, writes: Writes) -> Result<(), StoreError> {
        let noted = self.journal.as_ref().map(|journal| (journal, writes.batch()));
        // In this order, so that a copy of the database has all that the journal has committed.
        durable(step, || self.rocks.write(writes.batch))?;
        noted.map_or(Ok(()), |(journal, batch)| journal.note(batch))
    }

    /// For bulk that is not worth writing twice. Only [`Self::flush`] makes it durable.
    pub fn write_unlogged(&self, step: &str, writes: Writes) -> Result<(), StoreError> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        Ok(durable(step, || self.rocks.write_opt(writes.batch, &options))?)
    }

    /// Frees the disk of what has been deleted. It rewrites the keys, but no blob.
    pub fn compact(&self) -> Result<(), StoreError> {
        self.flush()?;
        self.rocks.compact_range(None::<&[u8]>, None::<&[u8]>);
        Ok(())
    }

    /// Moves the write-ahead log into tables, so that the next start need not replay it.
    pub fn flush(&self) -> Result<(), StoreError> {
        Ok(self.rocks.flush()?)
    }
}

#[derive(Default)]
pub struct Writes {
    pub(crate) batch: WriteBatch,
    /// What a journal is to hold against the other journals of its app.
    pub(crate) files: Vec<(Digest, u64)>,
}

impl Writes {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self { batch: WriteBatch::with_capacity_bytes(bytes), files: Vec::new() }
    }

    pub fn put<T: Encode + ?Sized>(&mut self, key: &[u8], value: &T) {
        self.batch.put(key, codec::encode(value));
    }

    pub fn bytes(&self) -> usize {
        self.batch.size_in_bytes()
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.batch.delete(key);
    }

    pub fn delete_prefix(&mut self, prefix: &[u8]) {
        self.batch.delete_range(prefix, &after(prefix));
    }
}

/// The first key past all that start with `prefix`.
fn after(prefix: &[u8]) -> Vec<u8> {
    let last = prefix.iter().rposition(|byte| *byte != u8::MAX).expect("every prefix starts with a letter");
    [&prefix[..last], &[prefix[last] + 1]].concat()
}
