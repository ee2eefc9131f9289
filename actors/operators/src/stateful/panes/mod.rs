//! Windows that all keys share. Each pane is a bucket, and a window is added up from its panes when it closes.

mod journal;
mod live;
mod totals;

use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_lookup::key_hash;

use super::cells::Cells;
use super::closing::Due;
use super::fold::{Layout, overflow};
use super::folding::Folding;
use super::released::Releases;
use super::timeline::Bucket;
use super::timing::Retention;
use super::{Share, StatefulStep};
use crate::Refusal;
use totals::Totals;

pub(super) use journal::Journal;
pub use live::{Cursor, Page};

pub(super) fn push(layout: &Layout, cells: &mut Cells<Journal>, share: &Share) -> Result<Vec<Refusal>, StoreError> {
    let keys = share.keys();
    let added = layout.contributions(share);
    let mut refusals = Vec::new();
    let load = layout.load_of(&added);
    let has_strings = layout.widths().1 > 0;
    for run in &share.runs {
        let earlier = refusals.len();
        let bytes =
            share.positions(run).take_while(|_| has_strings).flat_map(|at| added.strings(at)).map(<[u8]>::len).sum();
        cells.with((&run.target.bucket, run.shard), |journal, shelf| {
            journal.expect(load * run.positions.len() as f64 + layout.string_load(bytes), shelf)?;
            for position in share.positions(run) {
                if let Some(name) = journal.add(layout, keys.get(position), &added, position)? {
                    refusals.push(overflow(share.rows[position], name));
                }
            }
            Ok(())
        })?;
        // No check for overflow is needed: the layout's headroom covers any subset of the records that the pane has
        // accepted.
        let Some(late) = &run.target.late else { continue };
        let is_taken =
            |at: &usize| refusals[earlier..].binary_search_by_key(&share.rows[*at], |refusal| refusal.row).is_err();
        cells.with((late, run.shard), |journal, _| {
            share
                .positions(run)
                .filter(is_taken)
                .for_each(|position| journal.write(keys.get(position), &added, position));
            Ok(())
        })?;
    }
    Ok(refusals)
}

/// Adds up one shard of these panes. `None` if that shard is empty in all of them.
fn add_up(
    layout: &Arc<Layout>,
    cells: &mut Cells<Journal>,
    (panes, shard): (&[Bucket], u8),
    is_sliding: bool,
) -> Result<Option<Totals>, StoreError> {
    let mut totals = None;
    for place in panes.iter().filter(|pane| pane.shards >> shard & 1 == 1).map(|pane| (pane, shard)) {
        // Compact first, because other windows will read the pane too, and because a sum of floats must not depend on
        // when the last compaction was.
        if is_sliding {
            cells.with(place, Journal::fold_once)?;
        }
        cells.with(place, |journal, shelf| {
            journal.add_to(totals.get_or_insert_with(|| Totals::new(layout, shelf.header.summary.keys as usize)), shelf)
        })?;
    }
    Ok(totals)
}

/// Emits one shard of windows that have the same panes, and so the same rows.
pub(super) fn release(
    step: &StatefulStep,
    folding: &Folding,
    cells: &mut Cells<Journal>,
    (windows, shard): (&[Due], u8),
    releases: &mut Releases,
) -> Result<(), StoreError> {
    let Due { parts, keys_of, .. } = &windows[0];
    let is_sliding = matches!(&step.plan.timing.retention, Retention::Panes(panes) if panes.panes > 1);
    let wanted = add_up(&folding.layout, cells, (keys_of, shard), false)?;
    if wanted.is_none() && !keys_of.is_empty() {
        return Ok(());
    }
    let Some(totals) = add_up(&folding.layout, cells, (parts, shard), is_sliding)? else { return Ok(()) };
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
            folding.parts(totals.numbers(*entry), strings, &mut scratch, |order, part| {
                releases.push(&[key, order], &[part])
            })?;
        }
        releases.end_run(Some((window.bounds, window.scope.clone())))?;
    }
    Ok(())
}
