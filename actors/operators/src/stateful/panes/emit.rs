//! Emits the rows of the windows that are due, one shard at a time.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::thread;

use millrace_checkpoint::StoreError;

use super::added_up::ShardLogs;
use super::slider::{PaneReader, Purpose};
use super::{PaneLog, PaneState};
use crate::stateful::ClosePlan;
use crate::stateful::closing::{DueWindow, RowKind};
use crate::stateful::emit::EmitBuffer;
use crate::stateful::folding::Folding;
use crate::stateful::storage::CellReader;
use crate::stateful::timeline::Bucket;

/// Smaller logs are added up in about the time that a thread takes to start.
const LEAST_BYTES_FOR_A_THREAD: u64 = if cfg!(test) { 1000 } else { 256 << 10 };

impl PaneState {
    /// `shards_of` gives a bit for each shard of a namespace that belongs to this group. It may keep `cores` busy.
    pub(in crate::stateful) fn emit(
        &mut self,
        folding: &Folding,
        plan: &ClosePlan,
        shards_of: impl Fn(&str) -> u64,
        cores: usize,
        emitted: &mut EmitBuffer,
    ) -> Result<(), StoreError> {
        for window in &plan.windows {
            let shards = window.shards & shards_of(&window.namespace);
            let shards = (0..u64::BITS as u8).filter(|shard| shards >> shard & 1 == 1);
            // Rows that have all records of their panes take as long to write as those take to read.
            if window.slides() && !folding.layout.keeps_every_record() {
                for shard in shards {
                    self.emit_sliding(folding, window, shard, emitted)?;
                    emitted.end_run(Some((window.bounds, window.namespace.clone())))?;
                }
            } else {
                self.emit_added_up(folding, window, shards, cores, emitted)?;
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

    fn copy_logs(&mut self, window: &DueWindow, shard: u8) -> Result<ShardLogs, StoreError> {
        let mut copies = |panes: &[Bucket], compacts: bool| {
            let copy = |pane| {
                if compacts {
                    self.cells.with(pane, shard, PaneLog::compact_once)?;
                }
                self.cells.with(pane, shard, |log, storage| Ok(log.copy(storage)))
            };
            panes.iter().filter(|pane| pane.shards >> shard & 1 == 1).map(copy).collect::<Result<Vec<_>, _>>()
        };
        Ok(ShardLogs {
            bounds: window.bounds,
            keys_of: copies(&window.keys_of, false)?,
            // Other windows will read the panes too, and a sum of floats must not depend on when the last compaction was.
            panes: copies(&window.panes, window.slides())?,
            unreported: (!window.unreported.is_empty()).then(|| copies(&window.unreported, false)).transpose()?,
        })
    }

    /// With cores to spare, other threads add up the next shards while this one emits.
    fn emit_added_up(
        &mut self,
        folding: &Folding,
        window: &DueWindow,
        shards: impl Iterator<Item = u8>,
        cores: usize,
        emitted: &mut EmitBuffer,
    ) -> Result<(), StoreError> {
        let (store, step) = self.cells.store();
        let stored = CellReader { reader: &*store, step: &step };
        thread::scope(|scope| {
            let mut ahead = VecDeque::<Box<dyn FnOnce() -> _>>::new();
            let mut shards = shards.peekable();
            while let Some(shard) = shards.next() {
                let logs = self.copy_logs(window, shard)?;
                let is_shared = cores > 1 && logs.bytes() >= LEAST_BYTES_FOR_A_THREAD;
                let add_up = move || logs.add_up(folding, stored);
                if is_shared {
                    let helper = thread::Builder::new().name("window-adder".into()).spawn_scoped(scope, add_up);
                    let helper =
                        helper.map_err(|error| StoreError::Unavailable(format!("cannot start a thread: {error}")))?;
                    ahead.push_back(Box::new(|| helper.join().unwrap_or_else(|panic| resume_unwind(panic))));
                } else {
                    ahead.push_back(Box::new(add_up));
                }
                let kept = if is_shared && shards.peek().is_some() { cores } else { 0 };
                for added_up in ahead.drain(..ahead.len().saturating_sub(kept)) {
                    added_up()?.emit(folding, emitted)?;
                    emitted.end_run(Some((window.bounds, window.namespace.clone())))?;
                }
            }
            Ok(())
        })
    }
}
