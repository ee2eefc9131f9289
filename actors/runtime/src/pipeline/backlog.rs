//! Up to when each source's files have been read, for the steps that must not close while a file waits.
//!
//! All times are readings of the clock: every file that was waiting before that reading has been read.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use millrace_operators::ALL_READ;
use parking_lot::Mutex;

use super::Shared;
use crate::App;
use crate::app::{Handling, Inlet, Shard, Source};
use crate::fault::{Doing, Fault};
use crate::files::listing::{self, Listed};
use crate::files::paths;

pub(super) const NOTHING_READ: i64 = i64::MIN;

/// For so long steps wait for a file that is still being written, lacks its marker or is held back.
const PATIENCE_MICROS: i64 = 3_600_000_000;
/// By so much the clock of a file server may be ahead.
const SKEW_MICROS: i64 = 300_000_000;

/// Whether anything tells that input of this source waits.
fn has_files(app: &App, source: &Source) -> bool {
    matches!(app.shard(), Some(Shard::Keys(_)))
        || app.reads(source) && matches!(source.inlet, None | Some(Inlet::S3 { .. } | Inlet::Import { .. }))
}

pub(super) struct Backlog {
    /// For each source, as far as its files have been sent to the sequencer.
    sent: Mutex<Vec<i64>>,
    /// The same, as far as the sequencer has taken them.
    read: Mutex<Vec<i64>>,
}

impl Backlog {
    pub(super) fn new(app: &App) -> Self {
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
    pub(super) fn look_at_the_rest(
        &self,
        Shared { app, store, standing, .. }: &Shared,
        began: i64,
        is_caught_up: bool,
    ) {
        for (position, source) in app.sources.iter().enumerate().filter(|(_, source)| has_files(app, source)) {
            let mut unread = Unread::new(source, began);
            let listed = listing::list(app, position, standing.state(), |file| {
                if !standing.has_taken(source, file.directory, file.name, file.stat(), store)? {
                    unread.note(&file, false);
                }
                Ok(())
            });
            let is_known = listed.is_ok() && (is_caught_up || unread.has_whole_files);
            self.read.lock()[position] = if is_known { unread.oldest(is_caught_up) } else { NOTHING_READ };
        }
    }
}

/// What one listing has found of a source's files that are yet to be read.
pub(super) struct Unread {
    began: i64,
    settle: Duration,
    /// A growing file is always there, and is read as far as it goes after each listing.
    has_whole_files: bool,
    /// Since when the oldest has been waiting.
    oldest: i64,
    /// The same, without those that should have been ready long ago.
    oldest_recent: i64,
}

impl Unread {
    pub(super) fn new(Source { intake, .. }: &Source, began: i64) -> Self {
        let has_whole_files = matches!(intake.handling, Handling::Move | Handling::ReadOnly);
        Self { began, settle: intake.settle, has_whole_files, oldest: ALL_READ, oldest_recent: ALL_READ }
    }

    pub(super) fn note(&mut self, file: &Listed, is_in_flight: bool) {
        if !self.has_whole_files {
            return;
        }
        let changed_at = (file.stat().changed_at / 1000) as i64;
        let born_at = file.metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        // An upload counts from its beginning, but a file that is written to for ever only from its last change.
        let upload = born_at.map(|at| at.as_micros() as i64).filter(|at| *at > self.began - PATIENCE_MICROS);
        let since = upload.map_or(changed_at, |at| at.min(changed_at)) - if file.is_remote { SKEW_MICROS } else { 0 };
        self.oldest = self.oldest.min(since);
        if is_in_flight || changed_at.saturating_add(self.settle.as_micros() as i64) > self.began - PATIENCE_MICROS {
            self.oldest_recent = self.oldest_recent.min(since);
        }
    }

    /// Once all ready files have been taken, any other old one is stuck, and nothing waits for it.
    fn oldest(&self, has_taken_all_ready: bool) -> i64 {
        if has_taken_all_ready { self.oldest_recent } else { self.oldest }
    }

    /// Up to when the source's files have been sent, once ingestion has gone through this listing.
    pub(super) fn sent_until(&self, has_taken_all_ready: bool) -> i64 {
        self.oldest(has_taken_all_ready).min(self.began)
    }
}

/// Tells the keys shards up to when this files shard has handed its input on, in a file beside their directories.
/// A crash may lose it, which only makes them wait for the next.
pub(super) fn publish(app: &App, shard: Shard, until: i64) -> Result<(), Fault> {
    let path = paths::handovers(&app.output, shard);
    let draft = path.with_added_extension("new");
    fs::write(&draft, until.to_string()).and_then(|()| fs::rename(&draft, &path)).doing("write", &path)
}

/// Up to when all files shards have handed their input on.
pub(super) fn published(app: &App) -> i64 {
    let of_shard = |number| {
        let text = fs::read_to_string(paths::handovers(&app.output, Shard::Files(number)));
        text.ok().and_then(|text| text.parse().ok()).unwrap_or(NOTHING_READ)
    };
    (0..app.shard_count()).map(of_shard).min().unwrap_or(NOTHING_READ)
}
