//! Loads each segment from its own `file` or query, when that is due and has something new.

use std::fs::File;
use std::io::{self, ErrorKind, Seek};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use millrace_checkpoint::{Digest, StoreError};
use millrace_connectors::clock;
use millrace_connectors::disk::identity::{Stat, identify};
use millrace_connectors::files::inbox::SettleTimer;
use millrace_formats::Compression;
use millrace_lookup::{LookupStorage, SourceLoad};

use super::catalog::SegmentSlot;
use super::loader::{SegmentLoader, refuse};
use super::query::QueryRun;
use super::{KeepGoing, Load, LoadKind, LoadPart, LookupError, Rows, SegmentChange};
use crate::plan::{SegmentPlan, SegmentQuery};

/// The wait before a file or query that could not be read is tried again. A query's `every` is used if it is shorter.
pub(super) const RETRY: Duration = Duration::from_secs(10);

/// Watches one segment's own file or query.
#[derive(Default)]
pub(super) struct SourcePoller {
    /// The file as it was last seen, and whether that content has been tried.
    timer: Option<(SettleTimer, bool)>,
    /// The running query, and the source's last load at the time that the query started.
    query_run: Option<(QueryRun, Option<SourceLoad>)>,
    /// When the query last succeeded, in microseconds since the epoch. The storage knows only of runs that made a
    /// version.
    queried_at: Option<i64>,
    retry_at: Option<Instant>,
    /// Why the last attempt to load has failed.
    pub(super) failure: Option<String>,
}

/// Copies the file, so that the bytes that are loaded are those that were hashed, even if the file changes meanwhile.
pub(super) fn read_file(path: &Path, scratch: &Path) -> Result<Rows, LookupError> {
    let unusable = |error: io::Error| match (format!("{}: {error}", path.display()), error.kind()) {
        (cause, ErrorKind::NotFound | ErrorKind::IsADirectory) => LookupError::bad_file(cause),
        (cause, _) => LookupError::Unavailable(cause),
    };
    let copy = || {
        let mut file = File::open(path)?;
        let mut copy = tempfile::tempfile_in(scratch)?;
        let before = Stat::of(&file.metadata()?);
        io::copy(&mut file, &mut copy)?;
        if Stat::of(&file.metadata()?) != before {
            return Err(io::Error::other("it changed while it was read"));
        }
        copy.rewind()?;
        Ok((blake3::Hasher::new().update_reader(&copy)?.finalize().into(), copy))
    };
    let (digest, file) = copy().map_err(unusable)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(Rows {
        origin: Some(name.to_string()),
        source: Some(digest),
        ..Rows::uploaded(file, Compression::of_name(&name), false)
    })
}

/// The last load from the segment's own source, unless the app has since changed how the source is read.
fn last_source_load(loader: &SegmentLoader, slot: &SegmentSlot) -> Option<SourceLoad> {
    slot.version()?;
    loader.catalog.storage.provenance(slot.plan.name()).source.filter(|source| source.recipe == slot.plan.recipe)
}

fn has_had(loader: &SegmentLoader, slot: &SegmentSlot, content: Option<Digest>) -> bool {
    last_source_load(loader, slot).is_some_and(|source| Some(source.content) == content)
}

impl SourcePoller {
    /// Whether the file has new content that has not been tried yet.
    pub(super) fn is_pending(&self) -> bool {
        self.timer.is_some_and(|(_, is_done)| !is_done) && self.retry_at.is_none()
    }

    /// Checks the file at the start, and loads nothing. A file that was loaded before need not settle again.
    pub(super) fn open(loader: &SegmentLoader, slot: &SegmentSlot) -> Self {
        let check = |path: &PathBuf| {
            let stat = Stat::of(&path.metadata().ok()?);
            let known = last_source_load(loader, slot)
                .and_then(|_| identify(path).ok()?)
                .filter(|identity| stat.is_of(identity));
            Some((
                SettleTimer::new(stat, None, slot.plan.settle),
                has_had(loader, slot, known.map(|identity| identity.digest)),
            ))
        };
        Self { timer: slot.plan.file.as_ref().and_then(check), ..Self::default() }
    }

    fn take(
        &mut self,
        loader: &SegmentLoader,
        slot: &SegmentSlot,
        rows: Result<Rows, LookupError>,
        keep_going: KeepGoing,
    ) -> Result<(), StoreError> {
        let outcome = match rows {
            Ok(rows) if has_had(loader, slot, rows.source) => Ok(()),
            Ok(rows) => {
                let segment = slot.plan.name().to_owned();
                let change = SegmentChange::Rows(LoadKind::Replace, rows);
                let parts = vec![LoadPart { segment, if_version: Vec::new(), change }];
                loader.load(&Load { parts, ..Load::default() }, keep_going).map(drop)
            }
            Err(error) => Err(error).inspect_err(|error| refuse(slot, error.to_string())),
        };
        match outcome {
            Err(LookupError::Storage(error)) => return Err(error),
            Err(error) => self.failure = Some(error.to_string()),
            Ok(()) => {
                let mended = self.failure.take();
                slot.state.lock().last_error.take_if(|error| mended.as_ref() == Some(error));
            }
        }
        Ok(())
    }

    pub(super) fn poll_file(
        &mut self,
        loader: &SegmentLoader,
        slot: &SegmentSlot,
        keep_going: KeepGoing,
    ) -> Result<(), StoreError> {
        let Some(path) = &slot.plan.file else { return Ok(()) };
        let earlier = self.timer.take();
        let stat = match path.metadata() {
            Ok(metadata) => Stat::of(&metadata),
            Err(error) => {
                let failure = format!("{}: {error}", path.display());
                if self.failure.replace(failure.clone()).as_ref() != Some(&failure) {
                    refuse(slot, failure);
                }
                return Ok(());
            }
        };
        let timer = SettleTimer::new(stat, earlier.map(|(timer, _)| timer), slot.plan.settle);
        self.retry_at.take_if(|_| earlier.is_none_or(|(earlier, _)| earlier.stat != stat));
        let mut is_done = earlier.is_some_and(|(earlier, is_done)| is_done && earlier.stat == stat);
        if !is_done && timer.time_left().is_zero() && self.retry_at.is_none_or(|at| at <= Instant::now()) {
            // Bad rows stay bad, but a file that cannot be read now may be readable later.
            let rows = read_file(path, &loader.scratch);
            is_done = rows.is_ok();
            self.retry_at = rows.is_err().then(|| Instant::now() + RETRY);
            self.take(loader, slot, rows, keep_going)?;
        }
        self.timer = Some((timer, is_done));
        Ok(())
    }

    fn is_due(&self, query: &SegmentQuery, last_load: Option<SourceLoad>) -> bool {
        let age = last_load.map(|last_load| clock::since(last_load.at.max(self.queried_at.unwrap_or(last_load.at))));
        self.retry_at.is_none_or(|at| at <= Instant::now())
            && age.is_none_or(|age| query.config.period().is_some_and(|every| age >= every))
    }

    /// Starts the query if it is due, and loads its rows once it has ended. With `waits`, it waits for that end.
    pub(super) fn poll_query(
        &mut self,
        loader: &SegmentLoader,
        slot: &SegmentSlot,
        waits: bool,
        keep_going: KeepGoing,
    ) -> Result<(), StoreError> {
        let Some(query) = &slot.plan.query else { return Ok(()) };
        let last_load = last_source_load(loader, slot);
        let mut query_run = match self.query_run.take() {
            // If the source has been loaded on request meanwhile, that load may have later data, so this run is
            // dropped.
            Some((query_run, before)) if before == last_load => query_run,
            _ if self.is_due(query, last_load) => QueryRun::start(query, &loader.scratch),
            _ => return Ok(()),
        };
        let rows = match query_run.poll() {
            Some(rows) => rows,
            None if waits => query_run.wait(keep_going),
            None => {
                self.query_run = Some((query_run, last_load));
                return Ok(());
            }
        };
        self.take(loader, slot, rows, keep_going)?;
        match self.failure {
            None => {
                self.queried_at = Some(clock::now());
                slot.state.lock().fresh_at = self.queried_at;
            }
            Some(_) => {
                self.retry_at = Some(Instant::now() + query.config.period().map_or(RETRY, |every| every.min(RETRY)))
            }
        }
        Ok(())
    }
}

/// Whether the segment's own file or query would now replace the rows that this storage has.
pub(crate) fn has_other_content(
    plan: &SegmentPlan,
    storage: &LookupStorage,
    scratch: &Path,
) -> Result<bool, LookupError> {
    let loaded = storage.provenance(plan.name()).source.map(|load| load.content);
    let rows = match (&plan.file, &plan.query) {
        (Some(path), _) if path.exists() => read_file(path, scratch)?,
        (_, Some(query)) if loaded.is_none() || query.config.period().is_some() => {
            QueryRun::start(query, scratch).wait(&|| true)?
        }
        _ => return Ok(false),
    };
    Ok(rows.source != loaded)
}
