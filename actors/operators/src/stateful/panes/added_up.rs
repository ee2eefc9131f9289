//! Adds up one shard of a window. It works on copies of the logs, so any thread can do it.

use millrace_checkpoint::StoreError;
use millrace_lookup::{Entry, key_hash};

use super::log::LogCopy;
use super::totals::Totals;
use crate::stateful::closing::RowKind;
use crate::stateful::emit::{Bounds, EmitBuffer};
use crate::stateful::folding::{Folding, OutputRows};
use crate::stateful::storage::CellReader;

/// One shard's logs of the panes that a [window](crate::stateful::closing::DueWindow) lists under the same names.
pub(super) struct ShardLogs {
    pub(super) bounds: Bounds,
    pub(super) panes: Vec<LogCopy>,
    pub(super) keys_of: Vec<LogCopy>,
    /// `None` if the window has had no interim rows.
    pub(super) unreported: Option<Vec<LogCopy>>,
}

pub(super) struct AddedUp {
    bounds: Bounds,
    totals: Totals,
    /// The keys that may give rows, in order.
    entries: Vec<Entry>,
    unreported: Option<Totals>,
}

impl ShardLogs {
    pub(super) fn bytes(&self) -> u64 {
        self.panes.iter().map(LogCopy::bytes).sum()
    }

    pub(super) fn add_up(self, folding: &Folding, stored: CellReader) -> Result<AddedUp, StoreError> {
        let Self { bounds, panes, keys_of, unreported } = self;
        let add_up = |logs: &[LogCopy]| LogCopy::add_up(logs, &folding.layout, stored);
        let wanted = (!keys_of.is_empty()).then(|| add_up(&keys_of)).transpose()?;
        let totals = add_up(&panes)?;
        let entries = totals.sorted(|entry| {
            let key = totals.table.key(*entry);
            let may_give_rows = match &folding.output_rows {
                OutputRows::Pairs(join) => {
                    join.may_give_rows(totals.strings(*entry), bounds.flag != RowKind::OnTime as i64)
                }
                OutputRows::Totals(_) | OutputRows::Records(_) | OutputRows::Ranked { .. } => true,
            };
            may_give_rows && wanted.as_ref().is_none_or(|wanted| wanted.table.find(key_hash(key), key).is_some())
        });
        // The keys of interim rows come from the unreported records, so those may be added up already.
        let unreported = unreported.map(|logs| wanted.map_or_else(|| add_up(&logs), Ok)).transpose()?;
        Ok(AddedUp { bounds, totals, entries, unreported })
    }
}

impl AddedUp {
    pub(super) fn emit(self, folding: &Folding, emitted: &mut EmitBuffer) -> Result<(), StoreError> {
        let Self { bounds, totals, entries, unreported } = self;
        let layout = &folding.layout;
        let mut scratch = Vec::new();
        for entry in entries {
            let key = totals.table.key(entry);
            let push = |order: &[u8], item: &[u8]| emitted.push(&[key, order], &[item]);
            if let Some(recent) = &unreported {
                let mut shown = totals.folded(entry);
                let added = recent.table.find(key_hash(key), key).map(|entry| recent.folded(entry));
                layout.keep_recent(&mut shown, added.unwrap_or_else(|| layout.empty()));
                folding.items(bounds, shown.numbers.iter().copied(), shown.strings(), &mut scratch, push)?;
            } else {
                let strings = totals.strings(entry).iter().map(Vec::as_slice);
                folding.items(bounds, totals.numbers(entry), strings, &mut scratch, push)?;
            }
        }
        Ok(())
    }
}
