//! Reads a history. It changes nothing there, so the server that writes the history may be running.

use std::path::Path;

use millrace_checkpoint::{AppStore, Database, StoreError};
use millrace_connectors::fault::Fault;

use crate::abandoned;
use crate::files::{self, FilePlaces, RestoredFiles};
use crate::heads::Heads;
use crate::objects::Objects;
use crate::retention::KeptSnapshot;
use crate::settings::HistoryConfig;
use crate::tail::Tail;

/// The history of one app, or of a server's lookups.
pub struct History(Heads);

impl History {
    /// `scratch` is a directory for downloads.
    pub fn of_app(config: &HistoryConfig, app: &str, scratch: &Path) -> Self {
        Self(Heads::of_app(config, app, scratch))
    }

    pub fn of_lookups(config: &HistoryConfig, scratch: &Path) -> Self {
        Self(Heads::of_lookups(config, scratch))
    }

    /// The names of the apps that have a history in this store.
    pub fn apps(config: &HistoryConfig, scratch: &Path) -> Result<Vec<String>, StoreError> {
        let mut apps = Vec::new();
        for app in Objects::new(config.store.clone(), "apps".into(), scratch).folders()? {
            if Self::of_app(config, &app, scratch).exists()? {
                apps.push(app);
            }
        }
        apps.sort();
        Ok(apps)
    }

    /// If the app has gone on without this history, the address of the object that says so.
    pub fn abandonment(&self) -> Result<Option<String>, StoreError> {
        abandoned::mark(&self.0)
    }

    pub fn exists(&self) -> Result<bool, StoreError> {
        Ok(self.0.latest()?.is_some())
    }

    /// Fails with [`StoreError::Superseded`] if this database may not append to the history.
    pub fn check(&self, database: &Database) -> Result<(), StoreError> {
        Tail::open(&self.0, database).map(drop)
    }

    /// The daily snapshots of an app, the oldest first.
    pub fn snapshots(&self) -> Result<Vec<KeptSnapshot>, StoreError> {
        Ok(self.0.latest()?.map(|stored| stored.retention.snapshots).unwrap_or_default())
    }

    /// Fills an empty database with the state as it was before the snapshot's `next_unit`. Like a state after a crash,
    /// it may have writes of later units that no commit names.
    pub fn fill_from(&self, kept: &KeptSnapshot, database: &Database) -> Result<(), StoreError> {
        self.0.objects().get(&self.0.log.folder, &kept.snapshot.name(), &mut |batch| database.apply(&batch))?;
        database.sync()
    }

    /// Fills an empty database with everything that has been shipped. Returns the time of the last entry, in
    /// microseconds since the epoch, or `None` if there is no such history.
    pub fn fill(&self, database: &Database) -> Result<Option<i64>, StoreError> {
        let Some(stored) = self.0.latest()? else { return Ok(None) };
        self.0.log.read(&stored.head, 0, &mut |batch| database.apply(&batch))?;
        database.sync()?;
        Ok(Some(stored.shipped_at))
    }

    /// Brings back the lost files of an app whose database has been filled. This can be repeated.
    pub fn restore_files(&self, places: &FilePlaces, store: &AppStore) -> Result<RestoredFiles, Fault> {
        files::restore(self.0.objects(), places, store)
    }
}

impl std::fmt::Display for History {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.objects().fmt(f)
    }
}
