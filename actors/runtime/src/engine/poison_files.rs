//! Files that crash an actor or the process. A file that does so each time is failed, so that it does not block the
//! files behind it.

use std::collections::HashMap;
use std::path::PathBuf;

use millrace_checkpoint::Outcome;
use millrace_connectors::disk::identity::{FileVersion, Stat};

/// This many poison files in a row point to a fault in the app or the server, and not in the files.
const MAX_POISON_FILES_IN_A_ROW: usize = 3;

/// A file that was in flight at this many crashes in a row is tried alone, so that no other file is blamed with it.
const CRASHES_TO_SUSPECT: u32 = 2;
/// After this many crashes the file fails. A kill from outside looks the same, and a few kills must not fail a good
/// file.
const CRASHES_TO_FAIL: u32 = 12;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum PoisonStatus {
    /// The file was in flight when an actor panicked or the process crashed. It is tried again, alone.
    Suspected,
    /// The file goes to `failed/` without being read, with this cause.
    MustFail(String),
}

#[derive(Default)]
pub(super) struct PoisonFiles {
    files: HashMap<PathBuf, (Stat, PoisonStatus)>,
    poison_files_in_a_row: usize,
}

impl PoisonFiles {
    /// A file that has changed since counts as another file.
    pub(super) fn status(&self, file: &FileVersion) -> Option<PoisonStatus> {
        self.files.get(&file.path).filter(|(stat, _)| *stat == file.stat).map(|(_, status)| status.clone())
    }

    pub(super) fn mark_as_failed(&mut self, file: &FileVersion, cause: String) {
        self.files.insert(file.path.clone(), (file.stat, PoisonStatus::MustFail(cause)));
    }

    /// Records that the file was in flight at the last so many crashes of the process.
    pub(super) fn record_crashes(&mut self, file: &FileVersion, crashes: u32) {
        if crashes >= CRASHES_TO_FAIL {
            let cause = format!(
                "the server was killed or has crashed {crashes} times in a row while it read this file; it may have \
                 run out of memory"
            );
            self.mark_as_failed(file, cause);
        } else if crashes >= CRASHES_TO_SUSPECT {
            self.files.insert(file.path.clone(), (file.stat, PoisonStatus::Suspected));
        }
    }

    /// Records that an actor panicked on this file. Returns why the app must stop, if it must.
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

    /// Forgets a file whose unit has committed.
    pub(super) fn forget(&mut self, file: &FileVersion, outcome: &Outcome) {
        self.files.remove(&file.path);
        if *outcome == Outcome::Committed {
            self.poison_files_in_a_row = 0;
        }
    }
}
