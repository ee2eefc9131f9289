//! Keeps other users out of the state, which has records, prices and keys.

use std::fs;
use std::path::Path;

use millrace_connectors::disk::{ensure_path, withhold};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::paths;
use rustix::fs::Mode;

use crate::state_paths;

const GROUP_AND_OTHERS: Mode = Mode::RWXG.union(Mode::RWXO);

/// Creates the directory if necessary, and lets only its owner enter it.
pub fn ensure_private(directory: &Path) -> Result<(), Fault> {
    ensure_path(directory)?;
    withhold(directory, GROUP_AND_OTHERS)
}

/// Makes the state directory private, unless it also has other things, such as the app's input. The state's own
/// subdirectories are private in either case.
pub(super) fn close(state: &Path) -> Result<(), Fault> {
    let own = [
        state_paths::lock_file,
        state_paths::app_databases,
        state_paths::lookup_database,
        state_paths::alerts,
        state_paths::cache,
        paths::scratch,
    ]
    .map(|place| place(state));
    for entry in fs::read_dir(state).doing("list", state)? {
        let path = entry.doing("list", state)?.path();
        let is_pause_flag =
            path.file_stem().is_some_and(|app| path == state_paths::pause_flag(state, &app.to_string_lossy()));
        if !own.contains(&path) && !is_pause_flag && !path.ends_with("lost+found") {
            return Ok(());
        }
    }
    withhold(state, GROUP_AND_OTHERS)
}
