//! Retries failed files. They become input again, and are read like any other file.

use std::ops::ControlFlow;
use std::path::PathBuf;

use millrace_checkpoint::AppStore;
use millrace_connectors::api::{AppContext, FailedUnit, InputFile, Resources, Retry};
use millrace_connectors::fault::Fault;

use super::{Selection, visit_ledger};
use crate::plan::AppPlan;

#[derive(Default)]
pub(crate) struct Retried {
    /// The files that are input again, in the order in which they failed.
    pub(crate) files: Vec<InputFile>,
    /// The objects in a bucket that the source's next listing will find.
    pub(crate) objects: Vec<PathBuf>,
    /// The files that stay in `failed/`, because a file of the same name waits in the input directory.
    pub(crate) blocked: Vec<PathBuf>,
}

/// No commit may be in progress. A file that has been retried or removed since it failed is skipped.
pub(crate) fn retry_failed(
    app: &AppPlan,
    store: &AppStore,
    resources: &Resources,
    selection: Selection,
) -> Result<Retried, Fault> {
    let mut all_failed = Vec::new();
    visit_ledger(store, &Selection::all().with_outcome("failed"), |entry| {
        all_failed.push(entry);
        ControlFlow::Continue(())
    })?;
    let mut retried = Retried::default();
    for entry in all_failed.iter().rev().filter(|entry| selection.has_entry(entry)) {
        let Some(input) = &entry.input else { continue };
        let Some(source) = app.source_named(&input.source) else { continue };
        let unit = FailedUnit { entry, input, source, all_failed: &all_failed };
        match app.sources[source].config.retry(AppContext { app, store, resources }, unit)? {
            Retry::File(file) if retried.files.iter().all(|known| known.version.path != file.version.path) => {
                retried.files.push(file);
            }
            Retry::File(_) | Retry::Nothing => {}
            Retry::AtNextListing(name) => retried.objects.push(name),
            Retry::Blocked(file) => retried.blocked.push(file),
        }
    }
    retried.blocked.dedup();
    Ok(retried)
}
