//! Files that made a generation, or the process, end. One that does so for good must not hold up those behind it.

use std::collections::HashMap;
use std::path::PathBuf;

use millrace_checkpoint::Outcome;
use millrace_connectors::disk::identity::{FileVersion, Stat};

/// So many poisonous files in a row point to a fault in the app or the server, not in the files.
const MAX_POISONOUS_IN_A_ROW: usize = 3;

/// A file that was in hand at so many unclean ends in a row is tried alone, so that no other shares the blame.
const ENDS_TO_SUSPECT: u32 = 2;
/// After so many it fails. A kill from outside looks the same, and a few of those must not fail a sound file.
const ENDS_TO_CONDEMN: u32 = 12;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Charge {
    /// An actor panicked with it in hand, or the process ended. It is tried again, alone.
    Suspected,
    /// It goes to `failed/` unread, for this cause.
    Condemned(String),
}

#[derive(Default)]
pub(super) struct Suspects {
    files: HashMap<PathBuf, (Stat, Charge)>,
    poisonous_in_a_row: usize,
}

impl Suspects {
    /// A file that has changed is another file.
    pub(super) fn charge(&self, file: &FileVersion) -> Option<Charge> {
        self.files.get(&file.path).filter(|(stat, _)| *stat == file.stat).map(|(_, charge)| charge.clone())
    }

    pub(super) fn condemn(&mut self, file: &FileVersion, cause: String) {
        self.files.insert(file.path.clone(), (file.stat, Charge::Condemned(cause)));
    }

    /// For a file that was in hand at the last so many ends of the process, none of which was in good order.
    pub(super) fn recall(&mut self, file: &FileVersion, ends: u32) {
        if ends >= ENDS_TO_CONDEMN {
            let cause = format!(
                "the server was killed or has crashed {ends} times in a row while it read this file; it may have run \
                 out of memory"
            );
            self.condemn(file, cause);
        } else if ends >= ENDS_TO_SUSPECT {
            self.files.insert(file.path.clone(), (file.stat, Charge::Suspected));
        }
    }

    /// Returns why the app must stop, if it must.
    pub(super) fn blame(&mut self, file: &FileVersion, panic: &str) -> Option<String> {
        match self.charge(file) {
            None => drop(self.files.insert(file.path.clone(), (file.stat, Charge::Suspected))),
            Some(Charge::Condemned(_)) => {}
            Some(Charge::Suspected) => {
                self.condemn(file, format!("it was tried again alone, and again {panic}"));
                self.poisonous_in_a_row += 1;
            }
        }
        (self.poisonous_in_a_row >= MAX_POISONOUS_IN_A_ROW).then(|| {
            let count = std::mem::take(&mut self.poisonous_in_a_row);
            format!("{count} files in a row have each caused two panics; with {:?}, {panic}", file.name())
        })
    }

    /// Notes that the file's unit has committed.
    pub(super) fn dismiss(&mut self, file: &FileVersion, outcome: &Outcome) {
        self.files.remove(&file.path);
        if *outcome == Outcome::Committed {
            self.poisonous_in_a_row = 0;
        }
    }
}
