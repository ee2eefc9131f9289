//! Since when the oldest unread file of a source has been waiting. Windows that end after that time stay open.

use std::time::{Duration, UNIX_EPOCH};

use millrace_operators::ALL_READ;

use super::DirectorySource;
use super::listing::Listed;
use super::options::Handling;

/// Steps wait this long for a file that is still being written, lacks its marker or is held back.
const MAX_WAIT_MICROS: i64 = 3_600_000_000;

/// How far the clock of a file server may be ahead.
const SKEW_MICROS: i64 = 300_000_000;

/// What one listing has found of a source's files that are yet to be read.
pub(super) struct Unread {
    began: i64,
    settle: Duration,
    /// False for growing files. They always exist, and are read to their current end after each listing.
    pub(super) has_whole_files: bool,
    /// Since when the oldest unread file has been waiting.
    oldest: i64,
    /// Like `oldest`, without the files that should have been ready long ago.
    oldest_recent: i64,
}

impl Unread {
    pub(super) fn new(DirectorySource { options, .. }: &DirectorySource, began: i64) -> Self {
        let has_whole_files = matches!(options.handling, Handling::Move | Handling::ReadOnly);
        Self { began, settle: options.settle, has_whole_files, oldest: ALL_READ, oldest_recent: ALL_READ }
    }

    pub(super) fn add(&mut self, file: &Listed, is_in_flight: bool) {
        if !self.has_whole_files {
            return;
        }
        let changed_at = (file.stat().changed_at / 1000) as i64;
        let born_at = file.metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        // An upload waits from its creation. A file that was created long ago waits only from its last change.
        let upload = born_at.map(|at| at.as_micros() as i64).filter(|at| *at > self.began - MAX_WAIT_MICROS);
        let since = upload.map_or(changed_at, |at| at.min(changed_at)) - if file.is_remote { SKEW_MICROS } else { 0 };
        self.oldest = self.oldest.min(since);
        if is_in_flight || changed_at.saturating_add(self.settle.as_micros() as i64) > self.began - MAX_WAIT_MICROS {
            self.oldest_recent = self.oldest_recent.min(since);
        }
    }

    /// After all ready files have been submitted, any remaining old file is stuck, and steps do not wait for it.
    pub(super) fn oldest(&self, has_taken_all_ready: bool) -> i64 {
        if has_taken_all_ready { self.oldest_recent } else { self.oldest }
    }

    /// The time up to which the source's files have been submitted, after this listing has been processed.
    pub(super) fn sent_until(&self, has_taken_all_ready: bool) -> i64 {
        self.oldest(has_taken_all_ready).min(self.began)
    }
}
