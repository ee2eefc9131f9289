//! What a running source can ask of the engine.

use std::any::Any;
use std::collections::HashSet;
use std::path::PathBuf;

use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::AppStore;
use tokio::sync::OwnedSemaphorePermit;

use super::{AppView, Resources, SourceSpec, Split};

/// The right to hand in one more split. It is held until the split's unit has committed.
pub type Permit = OwnedSemaphorePermit;

#[derive(Clone, Copy)]
pub struct SourceContext<'a> {
    pub app: &'a dyn AppView,
    pub store: &'a AppStore,
    pub resources: &'a Resources,
    pub source: &'a SourceSpec,
    /// The source's position in the app.
    pub position: usize,
    /// Whether to wait for more input. Otherwise the source ends with what is there.
    pub is_endless: bool,
    pub engine: &'a dyn Engine,
}

impl SourceContext<'_> {
    /// Waits for the source's turn, and hands the split in. Returns the unit's ticket.
    pub async fn submit(self, split: Split) -> u64 {
        self.engine.dispatch(split, self.engine.acquire_permit().await).await
    }

    /// Does work that blocks. The watchdog reports the actor as stalled if that takes too long.
    pub fn work<T>(self, work: impl FnOnce() -> T) -> T {
        self.engine.working();
        let result = work();
        self.engine.idle();
        result
    }
}

/// The engine, as one source sees it.
pub trait Engine {
    /// Ends when the source may have one more unit.
    fn acquire_permit(&self) -> LocalBoxFuture<'_, Permit>;

    /// Like `turn`, but does not wait for sources with a higher priority. The result must not be used for a split.
    fn acquire_permit_ignoring_priority(&self) -> LocalBoxFuture<'_, Permit>;

    /// Makes a unit of the split. Returns its ticket, which rises with each unit of the app.
    fn dispatch(&self, split: Split, permit: Permit) -> LocalBoxFuture<'_, u64>;

    /// Ends when a later unit than the one with this ticket waits for its place.
    fn contended(&self, ticket: u64) -> LocalBoxFuture<'_, ()>;

    /// The paths of the files that have become units, and have not been archived yet.
    fn files_in_flight(&self) -> HashSet<PathBuf>;

    /// Says whether the source has input that waits for its turn. Sources with a lower priority wait while it has.
    fn set_waiting(&self, has_input: bool);

    /// Says that all input which was waiting before this time has been handed in.
    fn report_progress(&self, until: i64);

    /// Whether a step or another app has a use for `note_progress`.
    fn wants_progress(&self) -> bool;

    /// Whether the app is neither paused nor waiting for a lookup.
    fn may_take_input(&self) -> bool;

    /// Ends when the app begins to wind down, for a pause, a reload or the end of the server.
    fn wind_down(&self) -> LocalBoxFuture<'_, ()>;

    fn is_winding_down(&self) -> bool;

    fn is_server_ending(&self) -> bool;

    /// How many chains the app has.
    fn chains(&self) -> usize;

    /// Says that the source waits for another system. Until the result is dropped, a paused app stays paused.
    fn begin_request(&self) -> Box<dyn Any>;

    /// Alerts the operator that the source can no longer get some records.
    fn report_loss(&self, text: String);

    /// Tells the watchdog that the source holds work, and has just made progress.
    fn working(&self);

    fn idle(&self);
}
