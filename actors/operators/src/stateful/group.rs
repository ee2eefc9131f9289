//! One group's share of one step's state.

use std::sync::Arc;

use millrace_checkpoint::{Change, StateStore, StoreError};

use super::aggregate::{Aggregate, Journal, Sorted};
use super::cells::Cells;
use super::dedup::{Filters, SeenKeys};
use super::{Bucket, Kind, Share, StatefulStep};
use crate::grouping::SHARDS;
use crate::{Graph, Refusal};

pub struct GroupState {
    step: Arc<StatefulStep>,
    group: usize,
    held: Held,
}

enum Held {
    Keys(Cells<SeenKeys>),
    Filters(Cells<Filters>),
    Journals(Cells<Journal>),
}

/// Runs the same code on the cells, whatever their kind.
macro_rules! on_cells {
    ($held:expr, $cells:ident => $work:expr) => {
        match $held {
            Held::Keys($cells) => $work,
            Held::Filters($cells) => $work,
            Held::Journals($cells) => $work,
        }
    };
}

/// What a group has for one step when a unit ends.
pub struct Ended {
    pub changes: Vec<Change>,
    pub(crate) closed: Vec<(Bucket, Sorted)>,
}

/// A step's claim on the app's memory. An aggregate needs little, since it adds its records up late.
fn weight(step: &StatefulStep) -> usize {
    match &step.keyed.kind {
        Kind::Dedup(dedup) if dedup.bloom.is_some() => 0,
        Kind::Dedup(_) => 7,
        Kind::Aggregate(_) => 1,
    }
}

impl GroupState {
    /// For the graph's stateful step at `position`. `memory` is the budget of all steps and groups together. It reads
    /// nothing yet: a cell is read when a record first needs it.
    pub fn new(graph: &Graph, position: usize, group: usize, store: Arc<dyn StateStore>, memory: usize) -> Self {
        let (steps, step) = (graph.stateful_steps(), graph.stateful_steps()[position].clone());
        let (name, all) = (step.name.clone(), steps.iter().map(|step| weight(step)).sum::<usize>());
        let budget = memory / all.max(1) * weight(&step) / step.grouping.group_names().len();
        let held = match &step.keyed.kind {
            Kind::Dedup(dedup) => match dedup.bloom {
                None => Held::Keys(Cells::new(name, store, (), budget)),
                // Every record needs its whole filter, and the user has chosen their size.
                Some(sizing) => Held::Filters(Cells::new(name, store, sizing, usize::MAX)),
            },
            Kind::Aggregate(aggregate) => Held::Journals(Cells::new(name, store, aggregate.layout.clone(), budget)),
        };
        Self { step, group, held }
    }

    /// Takes the rows into state, and returns those that it will not take.
    pub fn push(&mut self, share: &Share) -> Result<Vec<Refusal>, StoreError> {
        match (&self.step.keyed.kind, &mut self.held) {
            (Kind::Dedup(dedup), Held::Keys(cells)) => dedup.push(cells, share),
            (Kind::Dedup(dedup), Held::Filters(cells)) => dedup.push(cells, share),
            (Kind::Aggregate(aggregate), Held::Journals(cells)) => aggregate.push(cells, share),
            _ => unreachable!("the cells were made for this step"),
        }
    }

    /// Gives up the buckets that the router has closed, and logs what the unit changed in the others.
    pub fn end_unit(&mut self, closing: &[Bucket]) -> Result<Ended, StoreError> {
        let cells = closing.iter().flat_map(|bucket| (0..SHARDS as u8).map(move |shard| (bucket, shard)));
        let mine = cells.filter(|(bucket, shard)| self.step.grouping.group_of(&bucket.scope, *shard) == self.group);
        let closed = match &mut self.held {
            Held::Journals(cells) => Aggregate::close(cells, mine)?,
            _ => Vec::new(),
        };
        Ok(Ended { changes: on_cells!(&mut self.held, cells => cells.end_unit(closing)?), closed })
    }

    /// How many bytes of its budget it uses.
    pub fn memory(&self) -> usize {
        on_cells!(&self.held, cells => cells.memory())
    }
}
