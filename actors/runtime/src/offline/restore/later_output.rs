//! Finds the output files that were written after a backup.

use std::collections::HashSet;
use std::ffi::OsString;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::AppStore;
use millrace_connectors::api::REJECTED;
use millrace_connectors::disk::relocation::changed_since;
use millrace_connectors::fault::Fault;
use millrace_connectors::paths;

/// A unit that was in flight at the backup may have written its file this much earlier, in seconds.
const LONGEST_UNIT: i64 = 86_400;

/// The files of one sink's directory that the backup does not know, by their paths within that directory. `taken_at` is
/// in seconds since the epoch.
pub(super) fn find(sink: &str, table: &Path, store: &AppStore, taken_at: i64) -> Result<Vec<PathBuf>, Fault> {
    // Only names are compared, because a consumer may have moved its files into a folder of its own.
    let mut known = HashSet::<OsString>::new();
    store.ledger(u64::MAX, |entry| {
        let files = entry.outputs.iter().filter_map(|output| Path::new(output.file.as_ref()?).file_name());
        known.extend(files.map(OsString::from));
        ControlFlow::Continue(())
    })?;
    let next_unit = store.next_unit()?;
    let mut later = Vec::new();
    for (path, metadata) in changed_since(table, taken_at)? {
        let name = path.file_name().unwrap_or_default();
        // The ledger does not name the files of refused rows.
        let is_of_known_unit = sink == REJECTED && paths::prefixed_unit(name).is_some_and(|(unit, _)| unit < next_unit);
        if !known.contains(name) && !is_of_known_unit && metadata.mtime() >= taken_at - LONGEST_UNIT {
            later.push(path);
        }
    }
    Ok(later)
}
