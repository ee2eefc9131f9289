//! Files that made a generation, or the process, end. One that does so for good must not hold up those behind it.

use std::collections::HashMap;
use std::path::PathBuf;

use millrace_checkpoint::Outcome;
use millrace_connectors::disk::identity::{FileVersion, Stat};

/// So many poisonous files in a row point to a fault in the app or the server, not in the files.
const MAX_POISON_FILES_IN_A_ROW: usize = 3;

/// A file that was in hand at so many unclean ends in a row is tried alone, so that no other shares the blame.
const CRASHES_TO_SUSPECT: u32 = 2;
/// After so many it fails. A kill from outside looks the same, and a few of those must not fail a sound file.
const CRASHES_TO_FAIL: u32 = 12;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum PoisonStatus {
    /// An actor panicked with it in hand, or the process ended. It is tried again, alone.
    Suspected,
    /// It goes to `failed/` unread, for this cause.
    MustFail(String),
}

#[derive(Default)]
pub(super) struct PoisonFiles {
    files: HashMap<PathBuf, (Stat, PoisonStatus)>,
    poison_files_in_a_row: usize,
}

impl PoisonFiles {
    /// A file that has changed is another file.
    pub(super) fn status(&self, file: &FileVersion) -> Option<PoisonStatus> {
        self.files.get(&file.path).filter(|(stat, _)| *stat == file.stat).map(|(_, status)| status.clone())
    }

    pub(super) fn mark_as_failed(&mut self, file: &FileVersion, cause: String) {
        self.files.insert(file.path.clone(), (file.stat, PoisonStatus::MustFail(cause)));
    }

    /// For a file that was in hand at the last so many ends of the process, none of which was in good order.
    pub(super) fn record_crashes(&mut self, file: &FileVersion, crashes: u32) {
        if crashes >= CRASHES_TO_FAIL {
            let cause = format!(
                "the server was killed or has crashed {crashes} times in a row while it read this file; it may have run \
                 out of memory"
            );
            self.mark_as_failed(file, cause);
        } else if crashes >= CRASHES_TO_SUSPECT {
            self.files.insert(file.path.clone(), (file.stat, PoisonStatus::Suspected));
        }
    }

    /// Returns why the app must stop, if it must.
    pub(super) fn record_panic(&mut self, file: &FileVersion, panic: &str) -> Option<String> {
        match self.status(file) {
            None => drop(self.files.insert(file.path.clone(), (file.stat, PoisonStatus::Suspected))),
            Some(PoisonStatus::MustFail(_)) => {}
            Some(PoisonStatus::Suspected) => {
                self.mark_as_failed(file, format!("it was tried again alone, and again {panic}"));
                self.poison_files_in_a_row += 1;
            }
        }
        (self.poison_files_in_a_row >= MAX_POISON_FILES_IN_A_ROW).then(|| {
            let count = std::mem::take(&mut self.poison_files_in_a_row);
            format!("{count} files in a row have each caused two panics; with {:?}, {panic}", file.name())
        })
    }

    /// Notes that the file's unit has committed.
    pub(super) fn forget(&mut self, file: &FileVersion, outcome: &Outcome) {
        self.files.remove(&file.path);
        if *outcome == Outcome::Committed {
            self.poison_files_in_a_row = 0;
        }
    }
}
