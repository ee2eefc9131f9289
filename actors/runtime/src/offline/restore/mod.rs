//! Makes a state directory from a history or from a backup, together with the files that belong to it.

mod backup;
mod history;
mod later_lookups;
mod later_output;
mod surroundings;

pub use backup::{BackupChoices, Rewound, restore_backup};
pub use history::{RestoredApp, restore_history};
