//! One group's part of one step's state.

use std::sync::Arc;

use millrace_checkpoint::{Change, StateStore, StoreError};
use millrace_lookup::Keys;

use super::cells::Cells;
use super::closing::Due;
use super::dedup::{Filters, SeenKeys};
use super::folding::Keeping;
use super::keyed::{self, Entries, Entry, LargeKeys, Visit};
use super::panes::{self, Journal};
use super::released::{Releases, Sorted};
use super::timeline::Bucket;
use super::{Closing, Logic, Share, StatefulStep};
use crate::grouping::SHARDS;
use crate::{Graph, Refusal};

/// However small the budget is, this much output of closing windows stays in memory. Otherwise every window would cost
/// a write.
const LEAST_ALLOWANCE_BYTES: usize = if cfg!(test) { 1 } else { 256 << 10 };

pub struct GroupState {
    step: Arc<StatefulStep>,
    group: usize,
    held: Held,
    /// Set for a step that folds each key's records into the key's entry.
    large: Option<LargeKeys>,
    releases: Releases,
}

enum Held {
    Keys(Cells<SeenKeys>),
    Filters(Cells<Filters>),
    Journals(Cells<Journal>),
    Entries(Cells<Entries>),
}

/// Runs the same code on the cells, whatever their kind.
macro_rules! on_cells {
    ($held:expr, $cells:ident => $work:expr) => {
        match $held {
            Held::Keys($cells) => $work,
            Held::Filters($cells) => $work,
            Held::Journals($cells) => $work,
            Held::Entries($cells) => $work,
        }
    };
}

/// A group's answer to its rows of a batch.
#[derive(Default)]
pub struct Reply {
    pub(super) refusals: Vec<Refusal>,
    /// The rows to which the step adds values. `added` has those values.
    pub(super) rows: Vec<usize>,
    pub(super) added: Keys,
}

/// What a group returns for one step when a unit ends.
pub struct Ended {
    pub(super) changes: Vec<Change>,
    pub(crate) released: Vec<Sorted>,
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
        _ => 7,
    }
}

impl GroupState {
    /// The state of the graph's stateful step at `position`. `memory` is the budget of all steps and groups together.
    /// Nothing is read yet: a cell is loaded when a record first needs it.
    pub fn new(graph: &Graph, position: usize, group: usize, store: Arc<dyn StateStore>, memory: usize) -> Self {
        let steps = graph.stateful_steps();
        let step = graph.stateful_steps()[position].clone();
        let name = step.name.clone();
        let all = steps.iter().map(|step| weight(step)).sum::<usize>();
        let budget = memory / all.max(1) * weight(&step) / step.grouping.group_names().len();
        let releases = Releases::new(name.clone(), store.clone(), group, budget);
        let held = match &step.plan.logic {
            Logic::Dedup(dedup) => match dedup.bloom {
                None => Held::Keys(Cells::new(name, store, (), budget)),
                // Every record needs its whole filter, and the user has chosen their size.
                Some(sizing) => Held::Filters(Cells::new(name, store, sizing, usize::MAX)),
            },
            Logic::Folding(folding) if folding.has_panes() => {
                Held::Journals(Cells::new(name, store, folding.layout.clone(), budget))
            }
            _ => Held::Entries(Cells::new(name, store, (), budget)),
        };
        let has_folds = matches!(&step.plan.logic, Logic::Folding(folding) if !folding.has_panes());
        Self { step, group, held, large: has_folds.then(|| LargeKeys::new(budget / 2)), releases }
    }

    /// Adds the rows to the state.
    pub fn push(&mut self, share: &Share) -> Result<Reply, StoreError> {
        let plan = &self.step.plan;
        let releases = &mut self.releases;
        let refusals = match (&plan.logic, &mut self.held) {
            (Logic::Dedup(dedup), Held::Keys(cells)) => dedup.push(cells, share)?,
            (Logic::Dedup(dedup), Held::Filters(cells)) => dedup.push(cells, share)?,
            (Logic::Folding(folding), Held::Journals(cells)) => panes::push(&folding.layout, cells, share)?,
            (Logic::Running(running), Held::Entries(cells)) => {
                return Visit::with(cells, None, share, |visit| running.push(visit, plan.timing.lateness));
            }
            (Logic::Folding(folding), Held::Entries(cells)) => {
                Visit::with(cells, self.large.as_mut(), share, |visit| match &folding.keeping {
                    Keeping::Own(own) => own.push(folding, visit, releases),
                    Keeping::Stitch(stitch) => stitch.push(folding, visit, releases),
                    Keeping::Panes => unreachable!("panes have journals"),
                })?
            }
            _ => unreachable!("the cells were made for this step"),
        };
        Ok(Reply { refusals, ..Reply::default() })
    }

    /// Emits what the router has found due, and logs what the unit has changed.
    pub fn end_unit(&mut self, closing: &Closing) -> Result<Ended, StoreError> {
        let step = &*self.step;
        let releases = &mut self.releases;
        let mut dues = Vec::new();
        let is_mine = |scope: &str, shard: u8| step.grouping.group_of(scope, shard) == self.group;
        match (&step.plan.logic, &mut self.held) {
            (Logic::Folding(folding), Held::Journals(cells)) => {
                releases.allow(cells.room().max(LEAST_ALLOWANCE_BYTES));
                for windows in closing.windows.chunk_by(Due::has_rows_of) {
                    let Due { scope, shards, .. } = &windows[0];
                    for shard in (0..SHARDS as u8).filter(|shard| shards >> shard & 1 == 1 && is_mine(scope, *shard)) {
                        panes::release(step, folding, cells, (windows, shard), releases)?;
                    }
                }
            }
            (logic, Held::Entries(cells)) => {
                let mut expire = |Bucket { scope, .. }: &Bucket, key: &[u8], entry: &mut Entry| {
                    let Logic::Folding(folding) = logic else {
                        entry.value.clear();
                        return Ok(());
                    };
                    match &folding.keeping {
                        Keeping::Own(own) => own.expire(folding, (scope, key), entry, closing.until, releases),
                        Keeping::Stitch(stitch) => stitch.expire(folding, (scope, key), entry, releases),
                        Keeping::Panes => unreachable!("panes have journals"),
                    }
                };
                for bucket in &closing.sweeps {
                    for shard in (0..SHARDS as u8).filter(|shard| is_mine(&bucket.scope, *shard)) {
                        let expire = |key: &[u8], entry: &mut Entry| expire(bucket, key, entry);
                        let next = keyed::sweep(cells, self.large.as_mut(), (bucket, shard), closing.until, expire)?;
                        dues.push((bucket.number, next));
                    }
                }
            }
            _ => {}
        }
        let changes = match closing.is_partial {
            true => Vec::new(),
            false => on_cells!(&mut self.held, cells => cells.end_unit(closing.dropped.values())?),
        };
        Ok(Ended { changes, released: releases.take()?, dues, held: std::mem::take(&mut releases.held) })
    }

    /// How many bytes of its budget it uses.
    pub fn memory(&self) -> usize {
        on_cells!(&self.held, cells => cells.memory()) + self.large.as_ref().map_or(0, LargeKeys::memory)
    }
}
