//! How the stored segments stand to an app that does not run yet.

use millrace_checkpoint::StoreError;
use millrace_lookup::LookupStorage;

use super::reading::column_positions;
use super::undone::Changed;
use crate::plan::{AppPlan, SegmentPlan};

fn is_changed(plan: &SegmentPlan, storage: &LookupStorage) -> Result<bool, StoreError> {
    Ok((plan.file.is_some() || plan.query.is_some()) && Changed::of(storage, &plan.segment.definition)?.is_some())
}

/// The segments that have been changed since their own file or query was last loaded.
pub(crate) fn changed_segments(app: &AppPlan, storage: &LookupStorage) -> Result<Vec<String>, StoreError> {
    let changed = |plan: &SegmentPlan| is_changed(plan, storage).map(|is| is.then(|| plan.name().to_owned()));
    app.segments.iter().filter_map(|plan| changed(plan).transpose()).collect()
}

/// What the edits of the app's segments mean for their stored rows.
pub(crate) fn outdated_segments(app: &AppPlan, storage: &LookupStorage) -> Result<Vec<String>, StoreError> {
    let mut messages = Vec::new();
    for plan in &app.segments {
        let name = plan.name();
        let Some(version) = storage.version(&plan.segment.definition, storage.current(name))? else { continue };
        if let Err(why) = column_positions(&version, &plan.segment.schema) {
            messages.push(format!("the app takes no input until the segment `{name}` is loaded again: {why}"));
        }
        let is_read_anew = storage.provenance(name).source.is_some_and(|last| last.recipe != plan.recipe);
        if is_read_anew && is_changed(plan, storage)? {
            messages.push(format!(
                "the segment `{name}` has changes that did not come from its file or query. Until that has new \
                 content, it is not loaded over them"
            ));
        }
        if !version.fits() && app.sinks.iter().any(|sink| sink.corrections.is_some()) {
            messages.push(format!(
                "a rerun can no longer use the earlier versions of the segment `{name}`, so make any corrections first"
            ));
        }
    }
    Ok(messages)
}
