//! Windows that all keys share. Each pane is a bucket, and a window is added up from its panes when it closes.

mod live;
mod log;
mod totals;

use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_lookup::key_hash;

use super::cells::Cells;
use super::closing::DueWindow;
use super::emit::EmitBuffer;
use super::fold::{Layout, overflow};
use super::folding::Folding;
use super::timeline::Bucket;
use super::timing::Retention;
use super::{GroupInput, StatefulStep};
use crate::Refusal;
use totals::Totals;

pub use live::{Cursor, Page};
pub(super) use log::PaneLog;

pub(super) fn push(
    layout: &Layout,
    cells: &mut Cells<PaneLog>,
    input: &GroupInput,
) -> Result<Vec<Refusal>, StoreError> {
    let keys = input.keys();
    let added = layout.contributions(input);
    let mut refusals = Vec::new();
    let load = layout.load_of(&added);
    let has_strings = layout.widths().1 > 0;
    for run in &input.runs {
        let earlier = refusals.len();
        let bytes =
            input.positions(run).take_while(|_| has_strings).flat_map(|at| added.strings(at)).map(<[u8]>::len).sum();
        cells.with(&run.target.bucket, run.shard, |log, storage| {
            log.add_load(load * run.positions.len() as f64 + layout.string_load(bytes), storage)?;
            for position in input.positions(run) {
                if let Some(name) = log.add(layout, keys.get(position), &added, position)? {
                    refusals.push(overflow(input.rows[position], name));
                }
            }
            Ok(())
        })?;
        // No check for overflow is needed: the layout's headroom covers any subset of the records that the pane has
        // accepted.
        let Some(late) = &run.target.late else { continue };
        let is_taken =
            |at: &usize| refusals[earlier..].binary_search_by_key(&input.rows[*at], |refusal| refusal.row).is_err();
        cells.with(late, run.shard, |log, _| {
            input.positions(run).filter(is_taken).for_each(|position| log.write(keys.get(position), &added, position));
            Ok(())
        })?;
    }
    Ok(refusals)
}

/// Adds up one shard of these panes. `None` if that shard is empty in all of them.
fn add_up(
    layout: &Arc<Layout>,
    cells: &mut Cells<PaneLog>,
    panes: &[Bucket],
    shard: u8,
    is_sliding: bool,
) -> Result<Option<Totals>, StoreError> {
    let mut totals = None;
    for pane in panes.iter().filter(|pane| pane.shards >> shard & 1 == 1) {
        // Compact first, because other windows will read the pane too, and because a sum of floats must not depend on
        // when the last compaction was.
        if is_sliding {
            cells.with(pane, shard, PaneLog::compact_once)?;
        }
        cells.with(pane, shard, |log, storage| {
            log.add_to(totals.get_or_insert_with(|| Totals::new(layout, storage.header.summary.keys as usize)), storage)
        })?;
    }
    Ok(totals)
}

/// Emits one shard of windows that have the same panes, and so the same rows.
pub(super) fn emit(
    step: &StatefulStep,
    folding: &Folding,
    cells: &mut Cells<PaneLog>,
    windows: &[DueWindow],
    shard: u8,
    emitted: &mut EmitBuffer,
) -> Result<(), StoreError> {
    let DueWindow { panes, keys_of, .. } = &windows[0];
    let is_sliding = matches!(&step.plan.timing.retention, Retention::Panes(panes) if panes.panes > 1);
    let wanted = add_up(&folding.layout, cells, keys_of, shard, false)?;
    if wanted.is_none() && !keys_of.is_empty() {
        return Ok(());
    }
    let Some(totals) = add_up(&folding.layout, cells, panes, shard, is_sliding)? else { return Ok(()) };
    let mut entries = totals.sorted();
    if let Some(wanted) = wanted {
        let is_wanted = |key: &[u8]| wanted.table.find(key_hash(key), key).is_some();
        entries.retain(|entry| is_wanted(totals.table.key(*entry)));
    }
    let mut scratch = Vec::new();
    for window in windows {
        for entry in &entries {
            let key = totals.table.key(*entry);
            let strings = totals.strings(*entry).iter().map(Vec::as_slice);
            folding.items(totals.numbers(*entry), strings, &mut scratch, |order, item| {
                emitted.push(&[key, order], &[item])
            })?;
        }
        emitted.end_run(Some((window.bounds, window.namespace.clone())))?;
    }
    Ok(())
}
