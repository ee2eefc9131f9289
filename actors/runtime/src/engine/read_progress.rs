//! Tracks how far each source's input has been read, for the steps that must not close a window while a file waits.
//!
//! Each value is a time of the wall clock. It means that every file which was waiting before that time has been read.

use std::fs;

use millrace_connectors::api::{AppContext, NOTHING_READ};
use millrace_connectors::fault::{Doing, Fault};
use millrace_operators::ALL_READ;
use parking_lot::Mutex;

use super::shared::Shared;
use crate::plan::{AppPlan, Shard, SourcePlan};
use crate::state_paths;

/// Whether this source reports its progress. Any other source always counts as fully read.
fn reports_progress(app: &AppPlan, source: &SourcePlan) -> bool {
    matches!(app.shard(), Some(Shard::Keys(_))) || app.reads_source(source) && source.capabilities().reports_progress
}

pub(super) struct ReadProgress {
    /// For each source, how far its input has been sent to the sequencer.
    sent: Mutex<Vec<i64>>,
    /// For each source, how far the sequencer has taken its input.
    read: Mutex<Vec<i64>>,
}

impl ReadProgress {
    pub(super) fn new(app: &AppPlan) -> Self {
        let start = |source| if reports_progress(app, source) { NOTHING_READ } else { ALL_READ };
        let start = Vec::from_iter(app.sources.iter().map(start));
        Self { sent: Mutex::new(start.clone()), read: Mutex::new(start) }
    }

    pub(super) fn record_sent(&self, source: usize, until: i64) {
        self.sent.lock()[source] = until;
    }

    /// Advances `read` once the sequencer has answered. It takes its messages in order, so it has then had all earlier
    /// ones.
    pub(super) async fn advance_after<T>(&self, answer: impl AsyncFnOnce() -> T) -> T {
        let sent = self.sent.lock().clone();
        let answer = answer().await;
        *self.read.lock() = sent;
        answer
    }

    pub(super) fn read_until(&self, sources: &[usize]) -> i64 {
        let read = self.read.lock();
        sources.iter().map(|source| read[*source]).min().unwrap_or(ALL_READ)
    }

    /// At the end of a run with `--once`, asks each source which input is still unread. Every unit must have committed.
    /// `is_caught_up` means that the run has taken all that was ready when it `began`.
    pub(super) fn check_unread_files(
        &self,
        Shared { app, store, resources, .. }: &Shared,
        began: i64,
        is_caught_up: bool,
    ) {
        for (position, source) in app.sources.iter().enumerate().filter(|(_, source)| reports_progress(app, source)) {
            let context = AppContext { app: &**app, store, resources: &resources.connectors };
            self.read.lock()[position] = source.config.read_until(context, began, is_caught_up);
        }
    }
}

/// Writes this files shard's progress to a file that the keys shards read. A crash may lose it, and then they only wait
/// for the next.
pub(super) fn publish(app: &AppPlan, shard: Shard, until: i64) -> Result<(), Fault> {
    let path = state_paths::exchange_directory(&app.output, shard);
    let draft = path.with_added_extension("new");
    fs::write(&draft, until.to_string()).and_then(|()| fs::rename(&draft, &path)).doing("write", &path)
}

/// The progress of the slowest files shard.
pub(super) fn published(app: &AppPlan) -> i64 {
    let of_shard = |number| {
        let text = fs::read_to_string(state_paths::exchange_directory(&app.output, Shard::Files(number)));
        text.ok().and_then(|text| text.parse().ok()).unwrap_or(NOTHING_READ)
    };
    (0..app.shard_count()).map(of_shard).min().unwrap_or(NOTHING_READ)
}
