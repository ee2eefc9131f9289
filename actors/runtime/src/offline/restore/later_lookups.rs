//! Finds the segments whose rows would not be those that the records have met since a backup.

use std::collections::BTreeSet;
use std::path::Path;

use millrace_lookup::LookupStorage;

use crate::lookup_manager::has_other_content;
use crate::plan::SegmentPlan;

const BY_CHOICE: &str = "add --pause, give the segment the rows with which all those records are to be rated, and \
                         resume the app";

/// `met` has the versions that later records have met, and `backup` is the backup's storage.
pub(super) fn refusal(
    plan: &SegmentPlan,
    met: Option<&BTreeSet<u64>>,
    backup: &LookupStorage,
    scratch: &Path,
    is_said_unchanged: bool,
) -> Option<String> {
    let name = plan.name();
    let own = backup.current(name);
    let is_loaded_by_hand = plan.file.is_none() && plan.query.is_none() || plan.commands.is_some();
    if let Some(other) = met.into_iter().flatten().find(|version| **version != own) {
        return Some(format!(
            "the segment `{name}` has changed since the backup, which has version {own}. Later records have met \
             version {other}, so they may get other values now. To go on, {BY_CHOICE}"
        ));
    } else if is_loaded_by_hand && !is_said_unchanged {
        return Some(format!(
            "the segment `{name}` lacks the loads that were sent after the backup. If there were none, add \
             --lookups-unchanged. Otherwise add --pause, send them again, and resume the app"
        ));
    }
    match met.map(|_| has_other_content(plan, backup, scratch))? {
        Ok(false) => None,
        Ok(true) => Some(format!(
            "the file or query of the segment `{name}` has changed since the backup, so the later records would get \
             other values than they had. Put its earlier content back until they have been read again; or {BY_CHOICE}"
        )),
        Err(error) => Some(format!(
            "it is not known whether the segment `{name}` has changed since the backup: {error}. Remove that cause; \
             or {BY_CHOICE}"
        )),
    }
}
