//! A handle to the lookups' database, which can be reopened while versions are in use.

use std::path::{Path, PathBuf};

use millrace_checkpoint::{Access, Database, Purpose, StoreError};
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};

pub(crate) struct DatabaseHandle {
    directory: PathBuf,
    database: RwLock<Option<Database>>,
}

impl DatabaseHandle {
    pub(crate) fn open(directory: &Path, access: Access) -> Result<Self, StoreError> {
        let database = Database::open(directory, access, Purpose::Lookups)?;
        Ok(Self { directory: directory.to_owned(), database: RwLock::new(Some(database)) })
    }

    /// Falls back to read-only if the database cannot be written, as on a full disk, so that probes keep working.
    pub(crate) fn reopen(&self) -> Result<(), StoreError> {
        let mut database = self.database.write();
        let open = |access| Database::open(&self.directory, access, Purpose::Lookups);
        *database = None;
        let opened = open(Access::Existing).map(|opened| *database = Some(opened));
        opened.inspect_err(|_| *database = open(Access::ReadOnly).ok())
    }

    pub(crate) fn close(&self) {
        *self.database.write() = None;
    }

    pub(crate) fn database(&self) -> Result<MappedRwLockReadGuard<'_, Database>, StoreError> {
        RwLockReadGuard::try_map(self.database.read(), Option::as_ref)
            .map_err(|_| StoreError::Unavailable(format!("{} cannot be opened", self.directory.display())))
    }

    /// The directory for anonymous temporary files.
    pub(crate) fn scratch(&self) -> &Path {
        &self.directory
    }
}
