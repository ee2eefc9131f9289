//! One group's part of one step's state.

use std::sync::Arc;

use millrace_checkpoint::{Change, StateStore, StoreError};
use millrace_lookup::Keys;

use super::cells::Cells;
use super::dedup::{Filters, SeenKeys};
use super::emit::{EmitBuffer, SortedRun};
use super::folding::Windowing;
use super::keyed::{self, Entries, Entry, LargeKeys, LoadedEntries, StateKey};
use super::panes::{PaneState, Sliders};
use super::timeline::Bucket;
use super::{ClosePlan, GroupInput, Logic, StatefulStep};
use crate::grouping::SHARDS;
use crate::{Graph, Refusal};

/// However small the budget is, this much output of closing windows stays in memory. Otherwise every window would cost
/// a write.
const LEAST_ALLOWANCE_BYTES: usize = if cfg!(test) { 1 } else { 256 << 10 };

pub struct GroupState {
    step: Arc<StatefulStep>,
    group: usize,
    cache: CellCache,
    /// Set for a step that folds each key's records into the key's entry.
    large: Option<LargeKeys>,
    emitted: EmitBuffer,
}

enum CellCache {
    Keys(Cells<SeenKeys>),
    Filters(Cells<Filters>),
    Panes(PaneState),
    Entries(Cells<Entries>),
}

/// Runs the same code on the cells, whatever their kind.
macro_rules! on_cells {
    ($cache:expr, $cells:ident => $work:expr) => {
        match $cache {
            CellCache::Keys($cells) => $work,
            CellCache::Filters($cells) => $work,
            CellCache::Panes(PaneState { cells: $cells, .. }) => $work,
            CellCache::Entries($cells) => $work,
        }
    };
}

/// A group's answer to its rows of a batch.
#[derive(Default)]
pub struct Reply {
    pub(super) refusals: Vec<Refusal>,
    /// The rows to which the step adds values. `added` has those values. For a `dedup`, the rows that have claimed a
    /// released key.
    pub(super) rows: Vec<usize>,
    pub(super) added: Keys,
    /// If the pass is traced, a `dedup` gives each row with the hash of its key.
    pub(super) key_hashes: Vec<(usize, u64)>,
}

impl Reply {
    fn refusing(refusals: Vec<Refusal>) -> Self {
        Self { refusals, ..Self::default() }
    }

    pub(super) fn append(&mut self, Self { refusals, rows, added, key_hashes }: Self) {
        self.refusals.extend(refusals);
        self.rows.extend(rows);
        added.iter().for_each(|values| self.added.push(values));
        self.key_hashes.extend(key_hashes);
    }
}

/// What a group returns for one step when it closes.
pub struct GroupOutput {
    pub(crate) runs: Vec<SortedRun>,
    /// For each bucket that was swept, when its next key falls due.
    pub(super) dues: Vec<(u64, i64)>,
    /// The change in the number of records that wait in stitches.
    pub(super) held: i64,
}

/// A step's weight when the app's memory is divided. Panes need little, because their records are added up late. Bloom
/// filters are outside the budget.
fn weight(step: &StatefulStep) -> usize {
    match &step.plan.logic {
        Logic::Dedup(dedup) if dedup.bloom.is_some() => 0,
        Logic::Folding(folding) if folding.has_panes() => 1,
        Logic::Dedup(_) | Logic::Folding(_) | Logic::Running(_) => 7,
    }
}

impl GroupState {
    /// The state of the graph's stateful step at `position`. `memory` is the budget of all steps and groups together.
    /// Nothing is read yet: a cell is loaded when a record first needs it.
    pub fn new(graph: &Graph, position: usize, group: usize, store: Arc<dyn StateStore>, memory: usize) -> Self {
        let steps = graph.stateful_steps();
        let step = steps[position].clone();
        let name = step.name.clone();
        let all = steps.iter().map(|step| weight(step)).sum::<usize>();
        let budget = memory / all.max(1) * weight(&step) / step.grouping.group_names().len();
        let emitted = EmitBuffer::new(name.clone(), store.clone(), group, budget);
        let cache = match &step.plan.logic {
            Logic::Dedup(dedup) => match dedup.bloom {
                None => CellCache::Keys(Cells::new(name, store, (), budget)),
                // Every record needs its whole filter, and the user has chosen their size.
                Some(sizing) => CellCache::Filters(Cells::new(name, store, sizing, usize::MAX)),
            },
            Logic::Folding(folding) if folding.has_panes() => {
                let sliders = Sliders::new(budget / 2, step.grouping.shards_per_group());
                CellCache::Panes(PaneState { cells: Cells::new(name, store, folding.layout.clone(), budget), sliders })
            }
            Logic::Folding(_) | Logic::Running(_) => CellCache::Entries(Cells::new(name, store, (), budget)),
        };
        let has_folds = matches!(&step.plan.logic, Logic::Folding(folding) if !folding.has_panes());
        Self { step, group, cache, large: has_folds.then(|| LargeKeys::new(budget / 2)), emitted }
    }

    /// Adds the rows to the state.
    pub fn push(&mut self, input: &GroupInput) -> Result<Reply, StoreError> {
        let plan = &self.step.plan;
        let emitted = &mut self.emitted;
        input.warm();
        match (&plan.logic, &mut self.cache) {
            (Logic::Dedup(dedup), CellCache::Keys(cells)) => dedup.push(cells, input),
            (Logic::Dedup(dedup), CellCache::Filters(cells)) => dedup.push(cells, input),
            (Logic::Folding(folding), CellCache::Panes(panes)) => {
                panes.push(&folding.layout, input).map(Reply::refusing)
            }
            (Logic::Running(running), CellCache::Entries(cells)) => {
                LoadedEntries::with(cells, None, input, |loaded| running.push(loaded, plan.timing.lateness))
            }
            (Logic::Folding(folding), CellCache::Entries(cells)) => {
                LoadedEntries::with(cells, self.large.as_mut(), input, |loaded| {
                    let refusals = match &folding.windowing {
                        Windowing::PerKey(window) => window.push(folding, loaded, emitted),
                        Windowing::Stitch(stitch) => stitch.push(folding, loaded, emitted),
                        Windowing::Panes => unreachable!("panes have logs"),
                    };
                    refusals.map(Reply::refusing)
                })
            }
            (Logic::Dedup(_) | Logic::Folding(_) | Logic::Running(_), _) => {
                unreachable!("the cells were made for this step")
            }
        }
    }

    /// Emits what the router has found due. It may keep so many cores busy.
    pub fn close(&mut self, closing: &ClosePlan, cores: usize) -> Result<GroupOutput, StoreError> {
        let step = &*self.step;
        let emitted = &mut self.emitted;
        let mut dues = Vec::new();
        let is_mine = |namespace: &str, shard: u8| step.grouping.group_of(namespace, shard) == self.group;
        match (&step.plan.logic, &mut self.cache) {
            (Logic::Folding(folding), CellCache::Panes(panes)) => {
                emitted.allow(panes.cells.room().max(LEAST_ALLOWANCE_BYTES));
                let shards_of = |namespace: &str| {
                    (0..SHARDS as u8).filter(|shard| is_mine(namespace, *shard)).fold(0, |all, shard| all | 1 << shard)
                };
                panes.emit(folding, closing, shards_of, cores, emitted)?;
            }
            (logic, CellCache::Entries(cells)) => {
                let mut expire = |Bucket { namespace, .. }: &Bucket, key: &[u8], entry: &mut Entry| match logic {
                    Logic::Folding(folding) => match &folding.windowing {
                        Windowing::PerKey(window) => {
                            window.expire(folding, StateKey { namespace, key }, entry, closing.until, emitted)
                        }
                        Windowing::Stitch(stitch) => {
                            stitch.expire(folding, StateKey { namespace, key }, entry, emitted)
                        }
                        Windowing::Panes => unreachable!("panes have logs"),
                    },
                    Logic::Running(_) => {
                        entry.value.clear();
                        Ok(())
                    }
                    Logic::Dedup(_) => unreachable!("`dedup` has sets of keys"),
                };
                for bucket in &closing.sweeps {
                    for shard in (0..SHARDS as u8).filter(|shard| is_mine(&bucket.namespace, *shard)) {
                        let expire = |key: &[u8], entry: &mut Entry| expire(bucket, key, entry);
                        let next = keyed::sweep(cells, self.large.as_mut(), bucket, shard, closing.until, expire)?;
                        dues.push((bucket.number, next));
                    }
                }
            }
            // `dedup` emits nothing. Its keys expire when the router drops their bucket.
            (_, CellCache::Keys(_) | CellCache::Filters(_)) => {}
            (Logic::Dedup(_) | Logic::Running(_), CellCache::Panes(_)) => unreachable!("only windows have panes"),
        }
        on_cells!(&mut self.cache, cells => closing.dropped.values().for_each(|bucket| cells.forget(bucket)));
        Ok(GroupOutput { runs: emitted.take()?, dues, held: std::mem::take(&mut emitted.held) })
    }

    /// Logs what has changed since the last call, and returns the changes that must commit with those units.
    pub fn save(&mut self) -> Result<Vec<Change>, StoreError> {
        on_cells!(&mut self.cache, cells => cells.save())
    }

    /// How many bytes of its budget it uses.
    pub fn memory(&self) -> usize {
        let sliders = if let CellCache::Panes(panes) = &self.cache { panes.sliders.memory() } else { 0 };
        on_cells!(&self.cache, cells => cells.memory()) + sliders + self.large.as_ref().map_or(0, LargeKeys::memory)
    }
}
