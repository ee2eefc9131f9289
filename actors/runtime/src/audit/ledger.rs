//! The ledger as users see it: as JSON, and as the stream `ledger`.

use std::ops::ControlFlow;

use millrace_checkpoint::{AppStore, LedgerEntry};
use millrace_connectors::fault::Fault;
use millrace_formats::value::DAY_MICROS;
use schemars::JsonSchema;
use serde::Serialize;

use super::Selection;
use crate::ledger_row::LedgerRow;
use crate::plan::AppPlan;

/// Visits the selected units, newest first.
pub(crate) fn visit(
    store: &AppStore,
    selection: &Selection,
    mut visit: impl FnMut(LedgerEntry) -> ControlFlow<()>,
) -> Result<(), Fault> {
    // The clock may have been set back between two units, though hardly by a day.
    let earliest = selection.since.saturating_sub(DAY_MICROS);
    Ok(store.ledger(*selection.units.end(), |entry| match selection.has_entry(&entry) {
        true => visit(entry),
        false if entry.unit < *selection.units.start() || entry.committed_at < earliest => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    })?)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct LedgerPage {
    units: Vec<LedgerRow>,
    /// What to give as `before` for the next page.
    #[schemars(extend("type" = ["integer", "string", "null"]))]
    next: Option<u64>,
}

pub(super) fn search(app: &AppPlan, store: &AppStore, selection: &Selection) -> Result<LedgerPage, Fault> {
    let mut page = LedgerPage { units: Vec::new(), next: None };
    visit(store, selection, |entry| {
        if page.units.len() == selection.limit {
            page.next = page.units.last().map(|last| last.unit);
            return ControlFlow::Break(());
        }
        page.units.push(LedgerRow { shard: app.shard().map(|shard| shard.to_string()), ..LedgerRow::new(entry) });
        ControlFlow::Continue(())
    })?;
    Ok(page)
}
