//! Makes units of what is added to a source's growing files.

pub(super) mod followed;
pub(super) mod keys;
mod log_file;
pub(super) mod position;
mod recognition;
mod rotation;
mod tail;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::DirectorySource;
use crate::api::{Ack, Content, InputFile, SourceContext, Split};
use crate::disk::identity::{FileVersion, Stat};
use crate::fault::Fault;
use followed::GrowingSource;
use rotation::Rotations;
use tail::{Next, NextSlice, Tail};

/// How often an unchanged file that is held back is checked again. The cause may be in another file, so only a poll can
/// tell.
const HELD_BACK_POLL: Duration = Duration::from_secs(10);

struct HeldBack {
    stat: Stat,
    looked_at: Instant,
    cause: String,
}

/// Growing files that have been read to their end, each with its status at that time.
#[derive(Default)]
pub(super) struct CaughtUp(Mutex<HashMap<PathBuf, Stat>>);

impl CaughtUp {
    pub(super) fn lock(&self) -> MutexGuard<'_, HashMap<PathBuf, Stat>> {
        self.0.lock()
    }
}

pub(super) struct Tailing<'a> {
    source: &'a DirectorySource,
    context: SourceContext<'a>,
    caught_up: Arc<CaughtUp>,
    held_back: Mutex<HashMap<PathBuf, HeldBack>>,
}

impl<'a> Tailing<'a> {
    pub(super) fn new(source: &'a DirectorySource, context: SourceContext<'a>) -> Self {
        Self { source, context, caught_up: context.resources.of_app(), held_back: Mutex::default() }
    }

    fn growing(&self) -> GrowingSource<'a> {
        let SourceContext { app, store, resources, .. } = self.context;
        GrowingSource { app, source: self.source, store, state: &resources.state }
    }

    /// Finds the files that have been rotated. Call it before each scan.
    pub(super) async fn follow_rotations(&self) -> Result<Rotations, Fault> {
        let growing = self.growing();
        let _last_slice_has_committed = self.context.engine.acquire_permit_ignoring_priority().await;
        self.context.work(|| {
            let mut rotations = rotation::follow(growing)?;
            for loss in rotations.losses.drain(..) {
                self.context.engine.report_loss(loss);
            }
            growing.store.change_notes(&rotations.changes)?;
            let mut caught_up = self.caught_up.lock();
            caught_up.retain(|path, _| !rotations.successors.contains(path));
            self.held_back.lock().retain(|path, _| path.exists());
            caught_up.extend(rotations.finished.drain(..));
            Ok(rotations)
        })
    }

    /// Returns whether it has made a unit. A file that is still being written is read only up to its current end, so
    /// that other files are not starved.
    pub(super) async fn take_slices(&self, file: &InputFile, is_settled: bool) -> Result<bool, Fault> {
        let FileVersion { path, stat } = &*file.version;
        let is_fresh = |held: &HeldBack| held.stat == *stat && held.looked_at.elapsed() < HELD_BACK_POLL;
        if self.held_back.lock().get(path).is_some_and(is_fresh) {
            return Ok(false);
        }
        let mut tail = Tail::new(self.growing(), file, is_settled);
        let mut found_any = false;
        loop {
            let permit = self.context.engine.acquire_permit().await;
            let NextSlice { slice, name, has_more, state_changes } = match self.context.work(|| tail.next())? {
                Next::Slice(slice) => slice,
                Next::Done if is_settled => {
                    self.caught_up.lock().insert(path.clone(), *stat);
                    return Ok(found_any);
                }
                Next::Done | Next::Pending => return Ok(found_any),
                Next::HeldBack(cause) => {
                    self.hold_back(file, cause);
                    return Ok(found_any);
                }
            };
            self.held_back.lock().remove(path);
            let version = Arc::new(FileVersion { path: path.clone(), stat: slice.stat() });
            let ack = Ack::with_state(move |entry| Ok(state_changes(entry.failed_in())));
            let split = Split::new(InputFile { version, name, ..file.clone() }, Content::Slice(slice), ack);
            self.context.engine.dispatch(split, permit).await;
            found_any = true;
            if !has_more {
                return Ok(true);
            }
        }
    }

    /// Reads the file to its end, for `--once`, and warns if that is not possible.
    pub(super) async fn take_all(&self, file: &InputFile, is_settled: bool) -> Result<(), Fault> {
        // The second call finds out whether anything is left.
        if self.take_slices(file, is_settled).await? && is_settled {
            self.take_slices(file, is_settled).await?;
        }
        let path = &file.version.path;
        let is_read = self.caught_up.lock().contains_key(path);
        if is_settled && !is_read && !self.held_back.lock().contains_key(path) {
            tracing::warn!(
                "{:?} is not read to its end: its last record is unfinished, or a part has failed",
                file.name
            );
        }
        Ok(())
    }

    fn hold_back(&self, file: &InputFile, cause: String) {
        let FileVersion { path, stat } = &*file.version;
        let mut held_back = self.held_back.lock();
        if held_back.get(path).is_none_or(|held| held.cause != cause) {
            tracing::warn!("{:?} is held back: {cause}", file.name);
        }
        held_back.insert(path.clone(), HeldBack { stat: *stat, looked_at: Instant::now(), cause });
    }
}
