//! Ships the files that belong to an app's state, each byte once.
//!
//! The bytes go into objects of their own, before the entry that needs them. An `index` in the database says which
//! object has which file, and changes only through receipts. A file leaves the index when it has gone locally, and an
//! object is deleted when the index no longer names it.

mod growing;
mod index;
mod outputs;
mod restore;
mod transfer;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use millrace_checkpoint::{Database, RetentionClock, StoreError, Writes};
use millrace_connectors::api::AppView;
use millrace_connectors::fault::Fault;
use millrace_connectors::publishing::staging::Stamp;

use crate::head::{Writer, number_in};
use crate::objects::Objects;
use growing::GrowingFiles;
use outputs::OutputFiles;
use transfer::{FOLDER, Uploader};

pub(crate) use index::forget_all;
pub use index::has_output_files;
pub use restore::RestoredFiles;
pub(crate) use restore::restore;

/// Lists the folders below the database's directory that the units below a number need. A file in them may grow or be
/// deleted, and only recovery may cut it. What a commit names must be written before the commit, and deleted only after
/// a later one. Names that start with a dot are left out.
type Folders = dyn Fn(u64) -> Result<Vec<PathBuf>, Fault> + Send + Sync;

/// Where an app has its files.
pub struct FilePlaces {
    pub app: Arc<dyn AppView>,
    /// The directory of the app's database.
    pub database: PathBuf,
    pub folders: Box<Folders>,
    pub scratch: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occasion {
    /// A synced write waits, so only what it needs is done.
    Write,
    Tick,
    /// The app has ended, so a file that is missing now has really gone.
    End,
}

/// One look at the files, for one entry.
#[derive(Clone, Copy)]
pub(crate) struct Round<'a> {
    pub(crate) database: &'a Database,
    pub(crate) places: &'a FilePlaces,
    pub(crate) objects: &'a Objects,
    /// The entry's number and writer.
    pub(crate) entry: (u64, Writer),
    /// The entry has the units below this one.
    pub(crate) next_unit: u64,
    pub(crate) occasion: Occasion,
    pub(crate) clock: RetentionClock,
    pub(crate) keep: Duration,
    pub(crate) beat: &'a dyn Fn(),
}

impl Round<'_> {
    /// Whether the app's output directory is in place. If it is not, a missing file may not have gone.
    fn has_output(&self) -> Result<bool, StoreError> {
        let app = &self.places.app;
        Ok(Stamp::new(app.name(), self.database.state_id()?).is_on(app.workplace()).unwrap_or(false))
    }
}

pub(crate) fn unavailable(fault: Fault) -> StoreError {
    StoreError::Unavailable(fault.to_string())
}

/// What the index has, as far as it is needed in memory. After an error it must be loaded again.
pub(crate) struct FileShipper {
    outputs: OutputFiles,
    growing: GrowingFiles,
    /// Whether the database's index is for an earlier log.
    is_new: bool,
    /// Whether files have left the index since [`Self::objects_in_use`].
    pub(crate) has_garbage: bool,
}

impl FileShipper {
    pub(crate) fn anew() -> Self {
        Self { outputs: OutputFiles::default(), growing: GrowingFiles::default(), is_new: true, has_garbage: false }
    }

    pub(crate) fn load(database: &Database) -> Result<Self, StoreError> {
        let outputs = OutputFiles::load(database)?;
        // The last run may have ended before its sweep.
        Ok(Self { outputs, growing: GrowingFiles::load(database)?, is_new: false, has_garbage: true })
    }

    /// Uploads what is new, and returns the changes to the index.
    pub(crate) fn upload(&mut self, round: Round) -> Result<Writes, StoreError> {
        let mut changes = Writes::default();
        let mut uploader = Uploader::new(round);
        if self.is_new {
            forget_all(&mut changes);
        } else if round.occasion != Occasion::Write {
            self.has_garbage |= self.outputs.forget_gone(round, &mut changes)?;
        }
        self.outputs.upload(round, std::mem::take(&mut self.is_new), &mut uploader, &mut changes)?;
        self.has_garbage |= self.growing.upload(round, &mut uploader, &mut changes)?;
        // While the state directory is being deleted, its files look as if they had expired.
        round.database.check_directory()?;
        Ok(changes)
    }

    pub(crate) fn objects_in_use(&mut self, database: &Database) -> Result<BTreeSet<String>, StoreError> {
        let mut in_use = BTreeSet::new();
        index::each_output(database, |_, output| _ = in_use.insert(output.object))?;
        index::each_piece(database, |_, piece| _ = in_use.insert(piece.object))?;
        self.has_garbage = false;
        Ok(in_use)
    }
}

/// Deletes the objects of the entries up to `last_entry` that are not `in_use`.
pub(crate) fn collect_garbage(objects: &Objects, last_entry: u64, in_use: &BTreeSet<String>) -> Result<(), StoreError> {
    objects.sweep(FOLDER, |name| number_in(name).is_some_and(|entry| entry <= last_entry) && !in_use.contains(name))
}
