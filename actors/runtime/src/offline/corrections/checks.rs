//! Refuses corrections that would change more than the user has meant.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use millrace_checkpoint::LedgerEntry;
use millrace_config::suggestion;
use millrace_connectors::fault::Doing;

use super::old_rows::corrected_by;
use crate::errors::StartError;
use crate::offline::rerun::Versions;
use crate::plan::{AppPlan, SinkPlan};
use crate::{state, state_paths};

/// The sinks that have rows of the app's steps, and cannot be corrected. `accepted` are those that the user has named.
pub(super) fn left_sinks(app: &AppPlan, accepted: &[String], is_applied: bool) -> Result<Vec<String>, StartError> {
    let nodes = app.graph.nodes().iter().enumerate().filter(|(_, node)| node.kind == "sink");
    let has_rows =
        |(sink, (node, _)): &(&SinkPlan, (usize, _))| !sink.discards() && !app.graph.reads_only_ledger(*node);
    let sinks = app.sinks.iter().zip(nodes).filter(has_rows).map(|(sink, _)| sink);
    let left = Vec::from_iter(sinks.filter(|sink| sink.corrections.is_none()).map(|sink| sink.name.clone()));
    if let Some(unknown) = accepted.iter().find(|name| !left.contains(name)) {
        let help = suggestion(unknown, left.iter().map(String::as_str));
        return Err(StartError::Unfit(format!("--leave: `{unknown}` is not a sink without `corrections`; {help}")));
    }
    if app.sinks.iter().all(|sink| sink.corrections.is_none()) {
        return Err(StartError::Unfit(
            "no sink says how it is corrected\n    help: give a sink `corrections: { key: [...], amounts: [...] }`"
                .into(),
        ));
    }
    match left.iter().find(|name| is_applied && !accepted.contains(name)) {
        Some(name) => Err(StartError::Unfit(format!(
            "the sink `{name}` has no `corrections`, so it would keep its wrong rows\n    \
             help: give it `corrections`, or say --leave {name}"
        ))),
        None => Ok(left),
    }
}

/// The first of these units whose rows were made by other rules than the app has now.
pub(super) fn first_edited<'a>(
    app: &AppPlan,
    corrections: &[LedgerEntry],
    mut entries: impl Iterator<Item = &'a LedgerEntry>,
) -> Option<u64> {
    let rules = |entry: &LedgerEntry| *corrected_by(corrections, entry.unit).unwrap_or(entry).rules;
    entries.find(|entry| rules(entry) != app.rules).map(|entry| entry.unit)
}

pub(super) fn edited_app(unit: u64, first_unit: u64) -> StartError {
    StartError::Unfit(format!(
        "the app's sources, steps or columns have been edited since unit {unit}, or their parameters have other \
         values. That would apply to every call from unit {first_unit} on, whatever is selected\n    \
         help: give the same --set as the app has run with. If an edit is right for all of these calls, say \
         --edited-app; otherwise make it depend on the call's date"
    ))
}

pub(super) fn unchosen_segments(changed: &[String]) -> StartError {
    StartError::Unfit(format!(
        "these segments have been loaded again since the selected calls were rated: {}\n    \
         help: say --lookup SEGMENT for each one that is a correction. The others stay as they were. If none is, say \
         --old-lookups",
        changed.join(", ")
    ))
}

/// The app must be able to read and delete the files of a correction.
pub(super) fn check_owner(app: &AppPlan, state: &Path) -> Result<(), StartError> {
    let directory = state::existing(app, state)?;
    if directory.metadata().doing("look at", &directory)?.uid() == rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    Err(StartError::Unfit(format!("--apply writes to {}, so run it as that directory's owner", state.display())))
}

/// The ledger will name the versions, so the app must have them too.
pub(super) fn check_loaded(app: &AppPlan, state: &Path, versions: &Versions) -> Result<(), StartError> {
    let lookups = [state_paths::lookup_database(state)];
    let own = state::undisturbed(&lookups, || Versions::unchanged(app, state))?;
    match (0..app.segments.len()).find(|segment| versions.current[*segment] > own.current[*segment]) {
        None => Ok(()),
        Some(segment) => Err(StartError::Failed(format!(
            "the file of the segment `{}` has changed, and the server has not loaded it yet; run the command again then",
            app.segments[segment].name()
        ))),
    }
}
