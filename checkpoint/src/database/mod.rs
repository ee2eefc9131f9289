//! Opens a RocksDB database, recovers it, and makes copies of it.

mod acknowledged;
mod error;
mod purpose;
mod queue;
mod read;
mod write;

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rocksdb::{ColumnFamily, DB, DBRecoveryMode, DEFAULT_COLUMN_FAMILY_NAME};

use crate::{Journal, codec};
use acknowledged::Acknowledged;
use error::{read_error, unavailable};

pub(crate) use acknowledged::LAST_SYNCED;
pub use error::StoreError;
pub use purpose::Purpose;
pub use queue::Shipper;
pub use write::Writes;

/// A column family. A blob file is never rewritten, and is deleted with its last value. So long-lived values are kept
/// apart from short-lived ones, whose files they would keep alive.
#[derive(Clone, Copy)]
pub(crate) enum Family {
    Default,
    Lasting,
    Held,
}

impl Family {
    /// The order must not change: a journal's batches refer to a family by its position.
    pub(crate) const ALL: [Self; 3] = [Self::Default, Self::Lasting, Self::Held];

    fn name(self) -> &'static str {
        match self {
            Self::Default => DEFAULT_COLUMN_FAMILY_NAME,
            Self::Lasting => "lasting",
            Self::Held => "held",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    CreateIfMissing,
    /// The database must exist. A missing directory is an error, not a fresh start.
    Existing,
    /// Works while a server has the database open.
    ReadOnly,
}

pub struct Database {
    rocks: DB,
    directory_id: DirectoryId,
    journal: Option<Arc<dyn Journal>>,
    /// `None` in a read-only database.
    acknowledged: Option<Mutex<Acknowledged>>,
    /// The numbers of the writes that wait for the history, if there is one.
    queue: Option<Mutex<Range<u64>>>,
    shipper: OnceLock<Arc<dyn Shipper>>,
}

/// A directory's device and inode.
type DirectoryId = (u64, u64);

/// RocksDB's pointer to the rest of its files.
const ROOT_FILE: &str = "CURRENT";

impl Database {
    /// Whether the directory has a database. Data files without the root file are an error, because RocksDB would start
    /// a new database over them.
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

    fn directory_id(directory: &Path) -> Result<DirectoryId, StoreError> {
        match Self::exists(directory)? {
            true => directory.metadata().map(|found| (found.dev(), found.ino())).map_err(unavailable(directory)),
            false => Err(StoreError::Unavailable(format!("{} is gone", directory.display()))),
        }
    }

    pub fn open(directory: &Path, access: Access, purpose: Purpose) -> Result<Self, StoreError> {
        if access == Access::CreateIfMissing {
            Self::exists(directory).map(drop)
        } else {
            Self::directory_id(directory).map(drop)
        }?;
        let acknowledged = Acknowledged::read(directory).map_err(unavailable(directory))?;
        // RocksDB's default mode would silently drop every commit after a damaged one.
        let open = |access, recovery| Self::recover(directory, access, purpose, recovery, acknowledged);
        let mut database = match open(access, DBRecoveryMode::TolerateCorruptedTailRecords) {
            Err(StoreError::Damaged(why)) if acknowledged.is_some() => {
                // Try read-only first, so that a log with real damage is left unchanged.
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
        let queue = (access != Access::ReadOnly && queue::exists(&options, directory)).then_some(queue::FAMILY);
        let families = Family::ALL.map(Family::name).into_iter().chain(queue).map(|name| (name, options.clone()));
        let opened = match access {
            Access::ReadOnly => DB::open_cf_with_opts_for_read_only(&options, directory, families, false),
            _ => DB::open_cf_with_opts(&options, directory, families),
        };
        let rocks = opened.map_err(|error| read_error(directory, error))?;
        let directory_id = Self::directory_id(directory)?;
        let mut database =
            Self { rocks, directory_id, journal: None, acknowledged: None, queue: None, shipper: OnceLock::new() };
        database.queue = database.read_queue()?;
        if database.last_synced()? < acknowledged.unwrap_or(0) {
            return Err(StoreError::damaged(format!("{} has lost writes that were on disk", directory.display())));
        }
        Ok(database)
    }

    fn last_synced(&self) -> Result<u64, StoreError> {
        Ok(self.get(LAST_SYNCED)?.unwrap_or(0))
    }

    /// Makes the journal responsible for durability, in place of RocksDB's log.
    pub fn with_journal(self, journal: Arc<dyn Journal>) -> Self {
        Self { journal: Some(journal), ..self }
    }

    pub(crate) fn rocks(&self) -> &DB {
        &self.rocks
    }

    pub(crate) fn unreadable(&self, error: rocksdb::Error) -> StoreError {
        read_error(self.rocks.path(), error)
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

    /// Copies every value into another database. Unlike `copy_to`, this works while a server has this database open.
    pub fn pour_into(&self, other: &Self) -> Result<(), StoreError> {
        self.dump(&mut |batch| other.apply(&batch))?;
        other.sync()
    }

    /// Makes the writes so far durable, except those that bypass the log.
    pub fn sync(&self) -> Result<(), StoreError> {
        Ok(self.rocks.flush_wal(true)?)
    }

    /// Frees the disk space of deleted values. It rewrites the keys, but no blob file.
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

/// The first key past all that start with `prefix`.
fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    let last = prefix.iter().rposition(|byte| *byte != u8::MAX).expect("every prefix starts with a letter");
    [&prefix[..last], &[prefix[last] + 1]].concat()
}
