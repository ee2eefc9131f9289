//! Up to when each source's files have been read, for the steps that must not close while a file waits.
//!
//! All times are readings of the clock: every file that was waiting before that reading has been read.

use std::fs;

use millrace_connectors::api::{AppContext, NOTHING_READ};
use millrace_connectors::fault::{Doing, Fault};
use millrace_operators::ALL_READ;
use parking_lot::Mutex;

use super::shared::Shared;
use crate::plan::{AppPlan, Shard, SourcePlan};
use crate::state_paths;

/// Whether anything tells that input of this source waits.
fn has_files(app: &AppPlan, source: &SourcePlan) -> bool {
    matches!(app.shard(), Some(Shard::Keys(_))) || app.reads_source(source) && source.capabilities().reports_progress
}

pub(super) struct ReadProgress {
    /// For each source, as far as its files have been sent to the sequencer.
    sent: Mutex<Vec<i64>>,
    /// The same, as far as the sequencer has taken them.
    read: Mutex<Vec<i64>>,
}

impl ReadProgress {
    pub(super) fn new(app: &AppPlan) -> Self {
        let start = |source| if has_files(app, source) { NOTHING_READ } else { ALL_READ };
        let start = Vec::from_iter(app.sources.iter().map(start));
        Self { sent: Mutex::new(start.clone()), read: Mutex::new(start) }
    }

    pub(super) fn note_sent(&self, source: usize, until: i64) {
        self.sent.lock()[source] = until;
    }

    /// The sequencer takes its messages in order. So once it has answered this one, it has had all that was sent before.
    pub(super) async fn behind<T>(&self, answer: impl AsyncFnOnce() -> T) -> T {
        let sent = self.sent.lock().clone();
        let answer = answer().await;
        *self.read.lock() = sent;
        answer
    }

    pub(super) fn read_until(&self, sources: &[usize]) -> i64 {
        let read = self.read.lock();
        sources.iter().map(|source| read[*source]).min().unwrap_or(ALL_READ)
    }

    /// Looks at what a single run leaves behind. Every unit must have committed. If it `is_caught_up`, it has taken
    /// all that was ready when it `began`.
    pub(super) fn check_unread_files(
        &self,
        Shared { app, store, resources, .. }: &Shared,
        began: i64,
        is_caught_up: bool,
    ) {
        for (position, source) in app.sources.iter().enumerate().filter(|(_, source)| has_files(app, source)) {
            let context = AppContext { app: &**app, store, resources: &resources.connectors };
            self.read.lock()[position] = source.config.read_until(context, began, is_caught_up);
        }
    }
}

/// Tells the keys shards up to when this files shard has handed its input on, in a file beside their directories.
/// A crash may lose it, which only makes them wait for the next.
pub(super) fn publish(app: &AppPlan, shard: Shard, until: i64) -> Result<(), Fault> {
    let path = state_paths::exchange_directory(&app.output, shard);
    let draft = path.with_added_extension("new");
    fs::write(&draft, until.to_string()).and_then(|()| fs::rename(&draft, &path)).doing("write", &path)
}

/// Up to when all files shards have handed their input on.
pub(super) fn published(app: &AppPlan) -> i64 {
    let of_shard = |number| {
        let text = fs::read_to_string(state_paths::exchange_directory(&app.output, Shard::Files(number)));
        text.ok().and_then(|text| text.parse().ok()).unwrap_or(NOTHING_READ)
    };
    (0..app.shard_count()).map(of_shard).min().unwrap_or(NOTHING_READ)
}
