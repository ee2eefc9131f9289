//! Loads each segment from its own `file` or `postgres` query, when that is due and has something new.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use millrace_checkpoint::{Digest, StoreError};
use millrace_formats::Compression;

use super::catalog::Slot;
use super::keeper::{Keeper, refuse};
use super::postgres::{Fetch, PostgresQuery};
use super::{Load, LoadKind, LoadPart, LookupError, Pulse, Rows, SegmentChange};
use crate::clock;
use crate::files::identity::{Stat, identify};
use crate::files::inbox::Sighting;

/// How long a file must stay unchanged before it is loaded.
pub(super) const SETTLE: Duration = Duration::from_secs(2);
/// How soon a source that could not be read is tried again, unless its `every` is shorter.
const RETRY: Duration = Duration::from_secs(30);

/// What is known of one segment's source.
#[derive(Default)]
pub(super) struct Source {
    /// Its file as last seen, and whether it has been dealt with in that form.
    sighting: Option<(Sighting, bool)>,
    /// With the version that the segment had when it began.
    fetch: Option<(Fetch, u64)>,
    retry_at: Option<Instant>,
}

/// A copy, so that what is loaded is what was hashed, whatever happens to the file meanwhile.
pub(super) fn read_file(path: &Path, scratch: &Path) -> Result<Rows, LookupError> {
    let copy = || {
        let (mut file, mut copy) = (File::open(path)?, tempfile::tempfile_in(scratch)?);
        let before = Stat::of(&file.metadata()?);
        std::io::copy(&mut file, &mut copy)?;
        if Stat::of(&file.metadata()?) != before {
            return Err(std::io::Error::other("it changed while it was read"));
        }
        std::io::Seek::rewind(&mut copy)?;
        Ok((blake3::Hasher::new().update_reader(&copy)?.finalize().into(), copy))
    };
    let (digest, file) = copy().map_err(|error| LookupError::Unavailable(format!("{}: {error}", path.display())))?;
    let (compression, name) = (Compression::of_name(&path.to_string_lossy()), path.file_name().unwrap_or_default());
    Ok(Rows {
        file,
        compression,
        is_plain: false,
        origin: Some(name.to_string_lossy().into_owned()),
        source: Some(digest),
    })
}

fn has_had(keeper: &Keeper, slot: &Slot, content: Option<Digest>) -> bool {
    slot.version().is_some() && content.is_some() && content == keeper.catalog.storage.source(slot.plan.name())
}

/// `rows` is `None` where there is nothing new. Returns whether all is well.
fn take(
    keeper: &Keeper,
    slot: &Slot,
    rows: Result<Option<Rows>, LookupError>,
    pulse: Pulse,
) -> Result<bool, StoreError> {
    let segment = slot.plan.name().to_owned();
    let outcome = match rows {
        Ok(None) => Ok(()),
        Ok(Some(rows)) => {
            let parts = vec![LoadPart {
                segment,
                if_version: Vec::new(),
                change: SegmentChange::Rows(LoadKind::Replace, rows),
            }];
            keeper.load(&Load { parts, ..Load::default() }, pulse).map(drop)
        }
        Err(error) => Err(error).inspect_err(|error| refuse(slot, error.to_string())),
    };
    match outcome {
        Err(LookupError::Storage(error)) => Err(error),
        Err(LookupError::Interrupted) => Ok(false),
        outcome => {
            let mut content = slot.content.lock();
            (content.problem, content.refusal) = (outcome.as_ref().err().map(ToString::to_string), None);
            Ok(outcome.is_ok())
        }
    }
}

impl Source {
    /// `is_start` takes a file as it is, without waiting for it to settle.
    pub(super) fn look_at_file(
        &mut self,
        keeper: &Keeper,
        slot: &Slot,
        is_start: bool,
        pulse: Pulse,
    ) -> Result<(), StoreError> {
        let Some(path) = &slot.plan.file else { return Ok(()) };
        let earlier = self.sighting.take();
        let stat = match path.metadata() {
            Ok(metadata) => Stat::of(&metadata),
            Err(error) => {
                let problem = format!("{}: {error}", path.display());
                if slot.content.lock().problem.replace(problem.clone()).as_ref() != Some(&problem) {
                    tracing::warn!("the segment `{}` cannot use its file {problem}", slot.plan.name());
                }
                return Ok(());
            }
        };
        let sighting =
            Sighting::new(stat, earlier.map(|(sighting, _)| sighting), if is_start { Duration::ZERO } else { SETTLE });
        self.retry_at.take_if(|_| earlier.is_none_or(|(earlier, _)| earlier.stat != stat));
        let mut is_done = earlier.is_some_and(|(earlier, is_done)| is_done && earlier.stat == stat);
        if !is_done && sighting.time_left().is_zero() && self.retry_at.is_none_or(|at| at <= Instant::now()) {
            let digest = identify(path).ok().flatten().map(|identity| identity.digest);
            let rows = (!has_had(keeper, slot, digest)).then(|| read_file(path, &keeper.scratch)).transpose();
            // Bad rows stay bad, but a file that cannot be read now may be readable later.
            (is_done, self.retry_at) = (rows.is_ok(), rows.is_err().then(|| Instant::now() + RETRY));
            take(keeper, slot, rows, pulse)?;
        }
        self.sighting = Some((sighting, is_done));
        Ok(())
    }

    fn is_due(&self, slot: &Slot, query: &PostgresQuery) -> bool {
        let age = slot.version().and(slot.content.lock().fresh_at).map(clock::since);
        self.retry_at.is_none_or(|at| at <= Instant::now())
            && age.is_none_or(|age| query.every.is_some_and(|every| age >= every))
    }

    /// With `waits`, a query that is due is also seen to its end.
    pub(super) fn look_at_query(
        &mut self,
        keeper: &Keeper,
        slot: &Slot,
        waits: bool,
        pulse: Pulse,
    ) -> Result<(), StoreError> {
        let Some(query) = &slot.plan.postgres else { return Ok(()) };
        let current = keeper.catalog.storage.current(slot.plan.name());
        let (mut fetch, version) = match self.fetch.take() {
            Some(running) => running,
            None if self.is_due(slot, query) => (query.start(&keeper.scratch), current),
            None => return Ok(()),
        };
        let rows = match fetch.poll() {
            // Another load has come between, which may have later data.
            _ if version != current => return Ok(()),
            Some(rows) => rows,
            None if waits => fetch.wait(pulse),
            None => {
                self.fetch = Some((fetch, version));
                return Ok(());
            }
        };
        let rows = rows.map(|rows| Some(rows).filter(|rows| !has_had(keeper, slot, rows.source)));
        match take(keeper, slot, rows, pulse)? {
            true => slot.content.lock().fresh_at = Some(clock::now()),
            false => self.retry_at = Some(Instant::now() + query.every.map_or(RETRY, |every| every.min(RETRY))),
        }
        Ok(())
    }
}
