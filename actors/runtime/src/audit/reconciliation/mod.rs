//! Reconciles a range of the ledger: adds up each account, and checks it against what the state really holds.

mod held;
mod report;
mod sums;

use millrace_checkpoint::AppStore;
use millrace_connectors::fault::Fault;

use super::Selection;
use crate::errors::RequestError;
use crate::plan::AppPlan;

pub use report::{AccountReport, Discrepancy, Reconciliation, ReportLine, Side};

/// A reconciliation starts again if a unit changes the held rejects while they are counted.
const MAX_ATTEMPTS: usize = 5;

pub(super) fn reconcile(
    app: &AppPlan,
    store: &AppStore,
    selection: &Selection,
) -> Result<Reconciliation, RequestError> {
    super::require_single_server(app, "a reconciliation")?;
    if selection.since >= selection.until {
        return Err(RequestError::BadQuery("`since` must be before `until`".into()));
    }
    for _ in 0..MAX_ATTEMPTS {
        let sums = sums::LedgerSums::read(store, selection.since..selection.until)?;
        if store.has_unfinished_correction().map_err(Fault::from)? {
            return Err(RequestError::Unavailable(
                "a correction is not finished yet; ask again once the app has run".into(),
            ));
        } else if let Some(held) = held::Held::count(app, store, &sums)? {
            return report::write(app, selection, &sums, &held);
        }
    }
    Err(RequestError::Unavailable("held rejects are being replayed or written off; ask again when that is done".into()))
}
