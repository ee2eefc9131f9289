//! Keeps storage and the catalog in step: a version is durable before anyone sees it.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_checkpoint::{Access, Digest};
use millrace_formats::Compression;
use millrace_lookup::{LookupStorage, Stored};

use super::catalog::{Catalog, Slot};
use super::{LoadKind, Loaded, LookupError, load};
use crate::clock;
use crate::fault::Fault;
use crate::files::identity::{Stat, identify};
use crate::files::inbox::Sighting;
use crate::files::paths;

/// How long a `file:` must stay unchanged before it is loaded.
const SETTLE: Duration = Duration::from_secs(2);

pub(crate) struct Keeper {
    storage: LookupStorage,
    catalog: Arc<Catalog>,
    /// Each segment's file as last seen, and whether it has been dealt with in that form.
    watched: HashMap<String, (Sighting, bool)>,
}

impl Keeper {
    /// Fills the catalog from storage, and from each `file:` whose content has changed.
    pub(crate) fn open(state: &Path, access: Access, catalog: Arc<Catalog>) -> Result<Self, Fault> {
        let storage = LookupStorage::open(&paths::lookup_database(state), access)?;
        for slot in &catalog.segments {
            storage.discard_unfinished(slot.plan.name())?;
            let (stored, loaded_at) =
                (storage.read(&slot.plan.segment.definition)?, storage.loaded_at(slot.plan.name())?);
            let mut content = slot.content.lock();
            content.loaded_at = loaded_at;
            match stored {
                Stored::Nothing => {}
                Stored::Version(version) => content.version = Some(Arc::new(version)),
                Stored::Unfit(why) => content.problem = Some(format!("{why}; load it again")),
            }
        }
        let mut keeper = Self { storage, catalog, watched: HashMap::new() };
        keeper.look_at_files(Duration::ZERO)?;
        Ok(keeper)
    }

    /// The outer error is storage's, and leaves the outcome unknown. After the inner one nothing has changed.
    pub(super) fn load(
        &self,
        segment: &str,
        kind: LoadKind,
        input: (impl Read, Compression),
    ) -> Result<Result<Loaded, LookupError>, Fault> {
        match self.catalog.slot(segment) {
            // The file stays the one last loaded, so that it does not undo this load at the next start.
            Ok(slot) => self.load_into(slot, kind, input, self.storage.source(segment)?),
            Err(error) => Ok(Err(error)),
        }
    }

    fn load_into(
        &self,
        slot: &Slot,
        kind: LoadKind,
        input: (impl Read, Compression),
        source: Option<Digest>,
    ) -> Result<Result<Loaded, LookupError>, Fault> {
        let (name, current) = (slot.plan.name(), slot.content.lock().version.clone());
        let version =
            match load::next_version(&slot.plan, current.as_deref(), self.storage.next_version(name)?, kind, input) {
                Ok(version) => version,
                Err(error) => {
                    tracing::warn!("a load of the segment `{name}` was refused: {error}");
                    slot.content.lock().refused_loads += 1;
                    return Ok(Err(error));
                }
            };
        let now = clock::now();
        self.storage.write(&version, source, now)?;
        let loaded = Loaded { version: version.number(), rows: version.rows() };
        let mut content = slot.content.lock();
        (content.version, content.loaded_at, content.problem) = (Some(Arc::new(version)), Some(now), None);
        tracing::info!("the segment `{name}` is at version {}, with {} rows", loaded.version, loaded.rows);
        Ok(Ok(loaded))
    }

    pub(super) fn copy_to(&self, directory: &Path) -> Result<(), Fault> {
        Ok(self.storage.database().copy_to(directory)?)
    }

    pub(super) fn poll_files(&mut self) -> Result<(), Fault> {
        self.look_at_files(SETTLE)
    }

    fn look_at_files(&mut self, settle: Duration) -> Result<(), Fault> {
        for slot in &self.catalog.clone().segments {
            let (name, Some(path)) = (slot.plan.name(), &slot.plan.file) else { continue };
            let earlier = self.watched.remove(name);
            let problem = match path.metadata() {
                Err(error) => Some(error.to_string()),
                Ok(metadata) => {
                    let sighting = Sighting::new(Stat::of(&metadata), earlier.map(|(sighting, _)| sighting), settle);
                    let is_done = earlier.is_some_and(|(earlier, is_done)| is_done && earlier.stat == sighting.stat);
                    let is_due = !is_done && sighting.time_left().is_zero();
                    self.watched.insert(name.to_owned(), (sighting, is_done || is_due));
                    if !is_due {
                        continue;
                    }
                    self.load_file(slot, path)?.err()
                }
            };
            let problem = problem.map(|problem| format!("{}: {problem}", path.display()));
            let mut content = slot.content.lock();
            if let Some(problem) = problem.as_ref().filter(|_| problem != content.problem) {
                tracing::warn!("the segment `{name}` cannot use its file {problem}");
            }
            content.problem = problem;
        }
        Ok(())
    }

    /// The inner error says what is wrong with the file.
    fn load_file(&self, slot: &Slot, path: &Path) -> Result<Result<(), String>, Fault> {
        let (digest, file) = match identify(path).and_then(|identity| Ok((identity, File::open(path)?))) {
            Ok((Some(identity), file)) => (identity.digest, file),
            Ok((None, _)) => return Ok(Err("it changed while it was read".into())),
            Err(error) => return Ok(Err(error.to_string())),
        };
        if slot.content.lock().version.is_some() && self.storage.source(slot.plan.name())? == Some(digest) {
            return Ok(Ok(()));
        }
        let input = (file, Compression::of_name(&path.to_string_lossy()));
        Ok(self.load_into(slot, LoadKind::Replace, input, Some(digest))?.map(drop).map_err(|error| error.to_string()))
    }
}
