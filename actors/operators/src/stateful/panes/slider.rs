//! Adds up sliding windows at a cost that does not depend on how many panes a window has.
//!
//! Time is cut into spans as long as a window, so each window is the end of one span and the start of the next. The
//! start grows by a pane with each window. The end is added up once, backwards, and each step of that is undone in turn.
//! So nothing is ever subtracted, and the order in which floats are added depends only on the window.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_lookup::{Entry, KeyTable, key_hash};

use super::PaneLog;
use super::totals::Totals;
use crate::stateful::cells::Cells;
use crate::stateful::emit::rank_start;
use crate::stateful::fold::{Folded, Layout, records};
use crate::stateful::timeline::Bucket;

/// The keys of one shard, as of one window.
pub(super) struct Slider {
    layout: Arc<Layout>,
    /// The panes that it has added up.
    window: Range<i64>,
    /// The first pane of the later span.
    boundary: i64,
    /// The last window that `undo` can reach.
    reach: i64,
    /// Gives each key its position in `folds`.
    table: KeyTable,
    folds: Vec<Halves>,
    /// The keys that the window has, in order.
    order: Vec<(u128, Entry)>,
    /// For each pane of the earlier span, the earliest last: the folds that its keys would have without it.
    undo: VecDeque<(i64, Vec<u8>)>,
    undo_bytes: usize,
    fold_bytes: usize,
}

/// A key's fold of the panes before the boundary, and of those from there on.
#[derive(Default)]
struct Halves {
    earlier: Option<Folded>,
    later: Option<Folded>,
}

/// Where a slider reads its panes.
pub(super) struct PaneReader<'a> {
    pub(super) cells: &'a mut Cells<PaneLog>,
    /// The window's panes, in order.
    pub(super) panes: &'a [Bucket],
    pub(super) shard: u8,
}

impl<'a> PaneReader<'a> {
    fn within(&self, wanted: Range<i64>) -> impl DoubleEndedIterator<Item = &'a Bucket> + use<'a> {
        let shard = self.shard;
        let place = |pane: i64| self.panes.partition_point(|known| known.pane < pane);
        self.panes[place(wanted.start)..place(wanted.end)].iter().filter(move |pane| pane.shards >> shard & 1 == 1)
    }

    fn read(&mut self, pane: &Bucket) -> Result<Totals, StoreError> {
        // The pane is read at least once more.
        self.cells.with(pane, self.shard, PaneLog::compact_once)?;
        self.cells.with(pane, self.shard, |log, storage| log.added_up(storage))
    }
}

impl Slider {
    /// `undo_limit` is how much memory it may take to be able to slide on.
    fn of(
        layout: &Arc<Layout>,
        window: Range<i64>,
        panes: &mut PaneReader,
        undo_limit: usize,
    ) -> Result<Self, StoreError> {
        let boundary = window.start + (-window.start).rem_euclid(window.end - window.start);
        let mut slider = Self {
            layout: layout.clone(),
            window: window.start..boundary,
            boundary,
            reach: boundary,
            table: KeyTable::new(size_of::<usize>(), 0),
            folds: Vec::new(),
            order: Vec::new(),
            undo: VecDeque::new(),
            undo_bytes: 0,
            fold_bytes: 0,
        };
        for pane in panes.within(window.start..boundary).rev() {
            slider.prepend(pane.pane, &panes.read(pane)?)?;
            while slider.undo_bytes > undo_limit
                && let Some((pane, undo)) = slider.undo.pop_front()
            {
                slider.undo_bytes -= undo.len();
                slider.reach = pane;
            }
        }
        slider.slide_to(window, panes)?;
        Ok(slider)
    }

    fn memory(&self) -> usize {
        self.table.memory()
            + size_of_val(&self.folds[..])
            + size_of_val(&self.order[..])
            + self.undo_bytes
            + self.fold_bytes
    }

    fn position(table: &KeyTable, entry: Entry) -> usize {
        table.payload(entry).first_chunk().map_or(0, |position| usize::from_le_bytes(*position))
    }

    /// The key's position in `folds`. The caller must give the key a fold.
    fn enter(&mut self, key: &[u8]) -> usize {
        let (entry, is_new) = self.table.find_or_insert(key_hash(key), key);
        if is_new {
            self.table.payload_mut(entry).copy_from_slice(&self.folds.len().to_le_bytes());
            self.folds.push(Halves::default());
        }
        let position = Self::position(&self.table, entry);
        if self.folds[position].is_empty() {
            self.order.push((rank_start(key), entry));
        }
        position
    }

    fn prepend(&mut self, pane: i64, totals: &Totals) -> Result<(), StoreError> {
        let mut undo = Vec::new();
        for entry in totals.table.entries() {
            let position = self.enter(totals.table.key(entry));
            let mut folded = totals.folded(entry);
            let after = self.folds[position].earlier.take();
            records::write_ints(&mut undo, [position as i64, after.is_some().into()]);
            if let Some(after) = after {
                after.write(&mut undo);
                self.layout.add(&mut folded, &after.numbers, after.strings())?;
                self.fold_bytes -= after.memory();
            }
            self.fold_bytes += folded.memory();
            self.folds[position].earlier = Some(folded);
        }
        self.undo_bytes += undo.len();
        self.undo.push_back((pane, undo));
        Ok(())
    }

    fn append(&mut self, totals: &Totals) -> Result<(), StoreError> {
        for entry in totals.table.entries() {
            let position = self.enter(totals.table.key(entry));
            let mut folded = totals.folded(entry);
            if let Some(mut before) = self.folds[position].later.take() {
                self.fold_bytes -= before.memory();
                self.layout.add(&mut before, &folded.numbers, folded.strings())?;
                folded = before;
            }
            self.fold_bytes += folded.memory();
            self.folds[position].later = Some(folded);
        }
        Ok(())
    }

    fn slide_to(&mut self, window: Range<i64>, panes: &mut PaneReader) -> Result<(), StoreError> {
        while let Some((_, undo)) = self.undo.pop_back_if(|(pane, _)| *pane < window.start) {
            self.undo_bytes -= undo.len();
            let mut rest = &undo[..];
            while !rest.is_empty() {
                let [position, has_fold] = records::read_ints(&mut rest)?;
                let folded = (has_fold != 0).then(|| self.layout.read(&mut rest)).transpose()?;
                self.fold_bytes += folded.as_ref().map_or(0, Folded::memory);
                let dropped = std::mem::replace(&mut self.folds[position as usize].earlier, folded);
                self.fold_bytes -= dropped.as_ref().map_or(0, Folded::memory);
            }
        }
        self.order.retain(|(_, entry)| !self.folds[Self::position(&self.table, *entry)].is_empty());
        for pane in panes.within(self.window.end.max(self.boundary)..window.end) {
            self.append(&panes.read(pane)?)?;
        }
        self.window = window;
        // The stable sort is the one that profits from a sorted start.
        let table = &self.table;
        self.order.sort_by(|one, other| one.0.cmp(&other.0).then_with(|| table.key(one.1).cmp(table.key(other.1))));
        Ok(())
    }

    pub(super) fn has(&self, key: &[u8]) -> bool {
        let entry = self.table.find(key_hash(key), key);
        entry.is_some_and(|entry| !self.folds[Self::position(&self.table, entry)].is_empty())
    }

    /// Visits the keys of the window in order, each with its fold.
    pub(super) fn each(
        &self,
        mut visit: impl FnMut(&[u8], &Folded) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut whole = self.layout.empty();
        for (_, entry) in &self.order {
            let key = self.table.key(*entry);
            match &self.folds[Self::position(&self.table, *entry)] {
                Halves { earlier: Some(earlier), later: Some(later) } => {
                    whole.numbers.clone_from(&earlier.numbers);
                    whole.strings.clone_from(&earlier.strings);
                    self.layout.add(&mut whole, &later.numbers, later.strings())?;
                    visit(key, &whole)?;
                }
                Halves { earlier, later } => earlier.iter().chain(later).try_for_each(|only| visit(key, only))?,
            }
        }
        Ok(())
    }
}

impl Halves {
    fn is_empty(&self) -> bool {
        self.earlier.is_none() && self.later.is_none()
    }
}

/// What a slider adds up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    OnTime,
    Late,
    /// The late records, for their keys alone.
    LateKeys,
}

pub(super) type SliderId = (Arc<str>, u8, Purpose);

/// One group's sliders, by namespace and shard. They are only a cache.
pub(in crate::stateful) struct Sliders {
    kept: BTreeMap<SliderId, Slider>,
    memory: usize,
    budget: usize,
    /// Among how many shards the budget is divided.
    shards: usize,
}

impl Sliders {
    pub(in crate::stateful) fn new(budget: usize, shards: usize) -> Self {
        Self { kept: BTreeMap::new(), memory: 0, budget, shards }
    }

    pub(in crate::stateful) fn memory(&self) -> usize {
        self.memory
    }

    fn remove(&mut self, id: &SliderId) -> Option<Slider> {
        self.kept.remove(id).inspect(|slider| self.memory -= slider.memory())
    }

    /// A slider that is at this window. Give it back to be [kept](Self::keep).
    pub(super) fn take(
        &mut self,
        id: &SliderId,
        layout: &Arc<Layout>,
        window: Range<i64>,
        mut panes: PaneReader,
    ) -> Result<Slider, StoreError> {
        match self.remove(id).filter(|slider| (slider.window.start..=slider.reach).contains(&window.start)) {
            Some(mut slider) => slider.slide_to(window, &mut panes).map(|()| slider),
            None => Slider::of(layout, window, &mut panes, self.budget / self.shards / 2),
        }
    }

    pub(super) fn keep(&mut self, id: SliderId, slider: Slider) {
        if self.memory + slider.memory() <= self.budget {
            self.memory += slider.memory();
            self.kept.insert(id, slider);
        }
    }

    /// Call it when a cell gets records.
    pub(super) fn note_change(&mut self, bucket: &Bucket, shard: u8) {
        if !self.kept.is_empty() {
            let id = (bucket.namespace.clone(), shard, Purpose::OnTime);
            if self
                .kept
                .get(&id)
                .is_some_and(|slider| (slider.window.start + 1..slider.window.end).contains(&bucket.pane))
            {
                self.remove(&id);
            }
        }
    }

    /// Call it after each close, with the buckets that are deleted. It drops the sliders of late rows, and those that
    /// have no further window or have lost a pane of it.
    pub(super) fn tidy<'b>(&mut self, dropped: impl Iterator<Item = &'b Bucket>) {
        let mut last_dropped = BTreeMap::<&str, i64>::new();
        for Bucket { namespace, pane, .. } in dropped {
            last_dropped.entry(namespace).and_modify(|last| *last = *pane.max(last)).or_insert(*pane);
        }
        let is_spent = |(namespace, _, purpose): &SliderId, slider: &mut Slider| {
            let has_lost_a_pane = last_dropped.get(&**namespace).is_some_and(|pane| *pane > slider.window.start);
            let has_later_records = slider.folds.iter().any(|halves| halves.later.is_some());
            let is_used_up =
                slider.undo.front().is_none_or(|(pane, _)| *pane <= slider.window.start) && !has_later_records;
            *purpose != Purpose::OnTime || has_lost_a_pane || is_used_up
        };
        self.memory -= self.kept.extract_if(.., is_spent).map(|(_, slider)| slider.memory()).sum::<usize>();
    }
}
