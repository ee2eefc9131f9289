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
    for run in &input.runs {
        let earlier = refusals.len();
        let string_load = |string: usize| {
            let added = input.positions(run).filter_map(|at| added.strings(at).nth(string));
            layout.string_load(string, added.map(<[u8]>::len).sum())
        };
        let string_load = (0..layout.widths().1).map(string_load).fold(0.0, f64::max);
        let run_load = load * run.positions.len() as f64 + string_load;
        // Headroom covers any run of the records that the pane accepts. Without it, the copy needs its own check.
        let mut of_copy = None;
        if let Some(copy) = run.target.copy.as_ref().filter(|_| layout.headroom == 1) {
            cells.with(copy, run.shard, |log, storage| {
                of_copy = log.take_totals(run_load, storage)?;
                Ok(())
            })?;
        }
        cells.with(&run.target.bucket, run.shard, |log, storage| {
            log.add_load(run_load, storage)?;
            for position in input.positions(run) {
                if let Some(why) = log.add(layout, keys.get(position), &added, position, of_copy.as_mut())? {
                    refusals.push(overflow(input.rows[position], why));
                }
            }
            Ok(())
        })?;
        let Some(copy) = &run.target.copy else { continue };
        let is_taken =
            |at: &usize| refusals[earlier..].binary_search_by_key(&input.rows[*at], |refusal| refusal.row).is_err();
        cells.with(copy, run.shard, |log, _| {
            input.positions(run).filter(is_taken).for_each(|position| log.write(keys.get(position), &added, position));
            log.return_totals(run_load, of_copy);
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
    let DueWindow { panes, keys_of, unreported, .. } = &windows[0];
    let is_sliding = matches!(&step.plan.timing.retention, Retention::Panes(panes) if panes.panes > 1);
    let wanted = add_up(&folding.layout, cells, keys_of, shard, false)?;
    if wanted.is_none() && !keys_of.is_empty() {
        return Ok(());
    }
    let Some(totals) = add_up(&folding.layout, cells, panes, shard, is_sliding)? else { return Ok(()) };
    let mut entries = totals.sorted();
    if let Some(wanted) = &wanted {
        let is_wanted = |key: &[u8]| wanted.table.find(key_hash(key), key).is_some();
        entries.retain(|entry| is_wanted(totals.table.key(*entry)));
    }
    // The keys of interim rows come from the unreported records, so those may be added up already.
    let recent = if wanted.is_some() { wanted } else { add_up(&folding.layout, cells, unreported, shard, false)? };
    let mut scratch = Vec::new();
    for window in windows {
        for entry in &entries {
            let key = totals.table.key(*entry);
            let push = |order: &[u8], item: &[u8]| emitted.push(&[key, order], &[item]);
            if unreported.is_empty() {
                let strings = totals.strings(*entry).iter().map(Vec::as_slice);
                folding.items(window.bounds, totals.numbers(*entry), strings, &mut scratch, push)?;
            } else {
                let mut shown = totals.folded(*entry);
                let added =
                    recent.as_ref().and_then(|recent| Some(recent.folded(recent.table.find(key_hash(key), key)?)));
                folding.layout.keep_recent(&mut shown, added.unwrap_or_else(|| folding.layout.empty()));
                folding.items(window.bounds, shown.numbers.iter().copied(), shown.strings(), &mut scratch, push)?;
            }
        }
        emitted.end_run(Some((window.bounds, window.namespace.clone())))?;
    }
    Ok(())
}
