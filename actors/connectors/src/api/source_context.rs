//! What a running source can ask of the engine.

use std::any::Any;
use std::collections::HashSet;
use std::path::PathBuf;

use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::AppStore;
use tokio::sync::OwnedSemaphorePermit;

use super::{AppView, Resources, SourceSpec, Split};

/// Allows a source to submit one split. It is held until the split's unit has committed.
pub type Permit = OwnedSemaphorePermit;

#[derive(Clone, Copy)]
pub struct SourceContext<'a> {
    pub app: &'a dyn AppView,
    pub store: &'a AppStore,
    pub resources: &'a Resources,
    pub source: &'a SourceSpec,
    /// The source's position in the app.
    pub position: usize,
    /// Whether to wait for more input. If false, the source ends after the input that exists now.
    pub is_endless: bool,
    pub engine: &'a dyn Engine,
}

impl SourceContext<'_> {
    /// Waits for a permit, and submits the split. Returns the unit's ticket.
    pub async fn submit(self, split: Split) -> u64 {
        self.engine.dispatch(split, self.engine.acquire_permit().await).await
    }

    /// Runs blocking work. The watchdog reports the actor as stalled if the work takes too long.
    pub fn work<T>(self, work: impl FnOnce() -> T) -> T {
        self.engine.working();
        let result = work();
        self.engine.idle();
        result
    }
}

/// The engine, as one source sees it.
pub trait Engine {
    /// Waits until the source may have one more unit in flight.
    fn acquire_permit(&self) -> LocalBoxFuture<'_, Permit>;

    /// Like `acquire_permit`, but does not wait for sources with a higher priority. The permit must not be used for a
    /// split.
    fn acquire_permit_ignoring_priority(&self) -> LocalBoxFuture<'_, Permit>;

    /// Makes a unit of the split. Returns its ticket, a number that increases with each unit of the app.
    fn dispatch(&self, split: Split, permit: Permit) -> LocalBoxFuture<'_, u64>;

    /// Waits until a later unit is blocked by the unit with this ticket.
    fn contended(&self, ticket: u64) -> LocalBoxFuture<'_, ()>;

    /// The paths of the files that have become units, and have not been archived yet.
    fn files_in_flight(&self) -> HashSet<PathBuf>;

    /// Tells the engine whether the source has input that waits for a permit. While it has, sources with a lower
    /// priority wait.
    fn set_waiting(&self, has_input: bool);

    /// Reports that all input which was waiting before this time has been submitted.
    fn report_progress(&self, until: i64);

    /// Whether a step or another app needs `report_progress`.
    fn wants_progress(&self) -> bool;

    /// Whether the app is neither paused nor waiting for a lookup.
    fn may_take_input(&self) -> bool;

    /// Waits until the app begins to wind down, for a pause, a reload or a shutdown.
    fn wind_down(&self) -> LocalBoxFuture<'_, ()>;

    fn is_winding_down(&self) -> bool;

    fn is_server_ending(&self) -> bool;

    /// How many chains the app has.
    fn chains(&self) -> usize;

    /// Marks a request to another system as running. The app counts as busy until the result is dropped, so a paused
    /// app does not look recovered before the answer has come.
    fn begin_request(&self) -> Box<dyn Any>;

    /// Alerts the operator that the source can no longer get some records.
    fn report_loss(&self, text: String);

    /// Tells the watchdog that the source holds work, and has just made progress.
    fn working(&self);

    fn idle(&self);
}
