//! Searches the ledger.

use std::ops::ControlFlow;

use millrace_checkpoint::{AppStore, LedgerEntry};
use millrace_connectors::fault::Fault;
use millrace_formats::value::DAY_MICROS;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Selection;
use crate::ledger_row::LedgerRow;
use crate::plan::AppPlan;

/// Visits the selected units, newest first.
pub(crate) fn visit(
    store: &AppStore,
    selection: &Selection,
    mut visit: impl FnMut(LedgerEntry) -> ControlFlow<()>,
) -> Result<(), Fault> {
    // The clock may have been set back between two units, so the search goes on for one day before `since`.
    let earliest = selection.since.saturating_sub(DAY_MICROS);
    Ok(store.ledger(*selection.units.end(), |entry| match selection.has_entry(&entry) {
        true => visit(entry),
        false if entry.unit < *selection.units.start() || entry.committed_at < earliest => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    })?)
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LedgerPage {
    pub units: Vec<LedgerRow>,
    /// The value to pass as `before` to get the next page. It is null on the last page.
    #[schemars(with = "Option<u64>", extend("type" = ["integer", "string", "null"]))]
    pub next: Option<LedgerCursor>,
}

/// Where the next page of the ledger starts.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum LedgerCursor {
    /// Before this unit.
    Unit(u64),
    /// In a cluster, before one unit of each shard: `files-1:17,keys-1:40`.
    PerShard(String),
}

pub(super) fn search(app: &AppPlan, store: &AppStore, selection: &Selection) -> Result<LedgerPage, Fault> {
    let mut page = LedgerPage { units: Vec::new(), next: None };
    visit(store, selection, |entry| {
        if page.units.len() == selection.limit {
            page.next = page.units.last().map(|last| LedgerCursor::Unit(last.unit));
            return ControlFlow::Break(());
        }
        page.units.push(LedgerRow { shard: app.shard().map(|shard| shard.to_string()), ..LedgerRow::new(entry) });
        ControlFlow::Continue(())
    })?;
    Ok(page)
}
