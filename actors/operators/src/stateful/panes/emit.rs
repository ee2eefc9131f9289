//! Emits the rows of the windows that are due, one shard at a time.

use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_lookup::key_hash;

use super::PaneState;
use super::slider::{PaneReader, Purpose};
use super::totals::Totals;
use crate::stateful::ClosePlan;
use crate::stateful::closing::{DueWindow, RowKind};
use crate::stateful::emit::EmitBuffer;
use crate::stateful::fold::Layout;
use crate::stateful::folding::{Folding, OutputRows};
use crate::stateful::timeline::Bucket;

impl PaneState {
    /// `shards_of` gives a bit for each shard of a namespace that belongs to this group.
    pub(in crate::stateful) fn emit(
        &mut self,
        folding: &Folding,
        plan: &ClosePlan,
        shards_of: impl Fn(&str) -> u64,
        emitted: &mut EmitBuffer,
    ) -> Result<(), StoreError> {
        for window in &plan.windows {
            // Rows that have all records of their panes take as long to write as those take to read.
            let slides = window.span.end - window.span.start > 1 && !folding.layout.keeps_every_record();
            let shards = window.shards & shards_of(&window.namespace);
            for shard in (0..u64::BITS as u8).filter(|shard| shards >> shard & 1 == 1) {
                match slides {
                    true => self.emit_sliding(folding, window, shard, emitted)?,
                    false => self.emit_added_up(folding, window, shard, emitted)?,
                }
                emitted.end_run(Some((window.bounds, window.namespace.clone())))?;
            }
        }
        self.sliders.tidy(plan.dropped.values());
        self.cells.leave_free(self.sliders.memory());
        Ok(())
    }

    fn emit_sliding(
        &mut self,
        folding: &Folding,
        window: &DueWindow,
        shard: u8,
        emitted: &mut EmitBuffer,
    ) -> Result<(), StoreError> {
        let Self { cells, sliders } = self;
        let mut take = |purpose, panes: &[Bucket]| {
            let id = (window.namespace.clone(), shard, purpose);
            let slider = sliders.take(&id, &folding.layout, window.span.clone(), PaneReader { cells, panes, shard })?;
            Ok::<_, StoreError>((id, slider))
        };
        let wanted = (!window.keys_of.is_empty()).then(|| take(Purpose::LateKeys, &window.keys_of)).transpose()?;
        let is_late = window.bounds.flag == RowKind::Late as i64;
        let (id, slider) = take(if is_late { Purpose::Late } else { Purpose::OnTime }, &window.panes)?;
        let mut scratch = Vec::new();
        slider.each(|key, folded| {
            if wanted.as_ref().is_some_and(|(_, wanted)| !wanted.has(key)) {
                return Ok(());
            }
            let push = |order: &[u8], item: &[u8]| emitted.push(&[key, order], &[item]);
            folding.items(window.bounds, folded.numbers.iter().copied(), folded.strings(), &mut scratch, push)
        })?;
        wanted.into_iter().chain([(id, slider)]).for_each(|(id, slider)| sliders.keep(id, slider));
        Ok(())
    }

    /// Adds up one shard of these panes. `None` if that shard is empty in all of them.
    fn add_up(
        &mut self,
        layout: &Arc<Layout>,
        panes: &[Bucket],
        shard: u8,
        is_sliding: bool,
    ) -> Result<Option<Totals>, StoreError> {
        let mut totals = None;
        for pane in panes.iter().filter(|pane| pane.shards >> shard & 1 == 1) {
            // Compact first, because other windows will read the pane too, and because a sum of floats must not depend on
            // when the last compaction was.
            if is_sliding {
                self.cells.with(pane, shard, super::PaneLog::compact_once)?;
            }
            self.cells.with(pane, shard, |log, storage| {
                let new = || Totals::new(layout, log.known_keys(&storage.header.summary));
                log.add_to(totals.get_or_insert_with(new), storage)
            })?;
        }
        Ok(totals)
    }

    fn emit_added_up(
        &mut self,
        folding: &Folding,
        window: &DueWindow,
        shard: u8,
        emitted: &mut EmitBuffer,
    ) -> Result<(), StoreError> {
        let DueWindow { span, bounds, panes, keys_of, unreported, .. } = window;
        let layout = &folding.layout;
        let wanted = self.add_up(layout, keys_of, shard, false)?;
        if wanted.is_none() && !keys_of.is_empty() {
            return Ok(());
        }
        let Some(totals) = self.add_up(layout, panes, shard, span.end - span.start > 1)? else { return Ok(()) };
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
        let recent = if wanted.is_some() { wanted } else { self.add_up(layout, unreported, shard, false)? };
        let mut scratch = Vec::new();
        for entry in entries {
            let key = totals.table.key(entry);
            let push = |order: &[u8], item: &[u8]| emitted.push(&[key, order], &[item]);
            if unreported.is_empty() {
                let strings = totals.strings(entry).iter().map(Vec::as_slice);
                folding.items(*bounds, totals.numbers(entry), strings, &mut scratch, push)?;
            } else {
                let mut shown = totals.folded(entry);
                let added =
                    recent.as_ref().and_then(|recent| Some(recent.folded(recent.table.find(key_hash(key), key)?)));
                layout.keep_recent(&mut shown, added.unwrap_or_else(|| layout.empty()));
                folding.items(*bounds, shown.numbers.iter().copied(), shown.strings(), &mut scratch, push)?;
            }
        }
        Ok(())
    }
}
