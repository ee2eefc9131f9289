//! From a stream of rows to a segment's next version, which nobody sees until storage switches to it.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, TimestampMicrosecondArray};
use millrace_checkpoint::StoreError;
use roaring::RoaringTreemap;

use crate::compact::merge_if_due;
use crate::gaps::visit_gaps;
use crate::item::{ALWAYS, Item, items};
use crate::layer::Layer;
use crate::overlaps::{Against, Sweep, clash};
use crate::sort::{SORT_BYTES, Sorter, merge};
use crate::table::{ROWS, Table, TableWriter};
use crate::version::Served;
use crate::{Changes, Definition, Keys, LookupStorage, Matching, Repeats, Version};

pub const MAX_FLAWS: usize = 100;
const ITEMS_PER_REPORT: u64 = 16 << 10;
/// Above every byte of a text's key.
const PAST_ANY_TEXT: u8 = u8::MAX;

/// Hears what part of the work is done, and returns whether to go on.
pub type Progress<'a> = &'a dyn Fn(f64) -> bool;

/// Whether a gap in a key's validity, from one time to another, must fail the load.
pub type GapTest<'a> = Box<dyn Fn(i64, i64) -> bool + 'a>;

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Replace,
    /// Adds or overwrites rows.
    Update(&'a Version),
    Delete(&'a Version),
}

/// What one store makes of a batch of rows.
pub struct StoreRows {
    /// For a range, its last column is the lowest value.
    pub key: Vec<ArrayRef>,
    pub highest: Option<ArrayRef>,
    /// Where an end is NULL, there is none.
    pub period: [Option<TimestampMicrosecondArray>; 2],
    pub values: Vec<ArrayRef>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlawedRow {
    /// From 0 within the load.
    pub row: u64,
    /// Absent for the segment's own key.
    pub store: Option<usize>,
    pub flaw: Flaw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    EmptyKey,
    BackwardRange,
    BackwardPeriod,
    /// With this earlier row of the load.
    Clash(u64),
    /// With the row of this id, which is already in the segment.
    ClashWithStored(u64),
    /// Next to it, no row of its key is valid from this time to that.
    Gap(i64, i64),
}

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("rows are flawed")]
    Flawed(Vec<FlawedRow>),
    #[error("the load was interrupted")]
    Interrupted,
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(crate) struct Meter<'a> {
    pub(crate) progress: Progress<'a>,
    pub(crate) done: u64,
    pub(crate) total: u64,
}

impl Meter<'_> {
    #[inline]
    pub(crate) fn tick(&mut self) -> Result<(), BuildError> {
        self.done += 1;
        let goes_on =
            !self.done.is_multiple_of(ITEMS_PER_REPORT) || (self.progress)(self.done as f64 / self.total as f64);
        if goes_on { Ok(()) } else { Err(BuildError::Interrupted) }
    }
}

struct Flaws {
    first_row: u64,
    found: Vec<FlawedRow>,
}

impl Flaws {
    fn note(&mut self, id: u64, store: Option<usize>, flaw: Flaw) {
        let row = id - self.first_row;
        // A row that repeats another is mostly reported by several tables.
        if self.found.len() < MAX_FLAWS && self.found.iter().all(|known| known.row != row) {
            self.found.push(FlawedRow { row, store, flaw });
        }
    }

    /// The later of the two is at fault.
    fn note_clash(&mut self, ids: [u64; 2], store: Option<usize>) {
        let other = ids[0].min(ids[1]);
        self.note(
            ids[0].max(ids[1]),
            store,
            other.checked_sub(self.first_row).map_or(Flaw::ClashWithStored(other), Flaw::Clash),
        );
    }

    fn allow(&self, count: usize) -> Result<(), BuildError> {
        if self.found.len() <= count { Ok(()) } else { Err(BuildError::Flawed(self.found.clone())) }
    }
}

pub struct Builder<'a> {
    storage: &'a LookupStorage,
    served: Arc<Served>,
    action: Action<'a>,
    /// One for each table.
    sorters: Vec<Sorter>,
    absent: Vec<RoaringTreemap>,
    next_row: u64,
    flaws: Flaws,
    /// By store.
    gap_tests: Vec<(usize, GapTest<'a>)>,
}

impl<'a> Action<'a> {
    pub fn earlier(self) -> Option<&'a Version> {
        match self {
            Self::Replace => None,
            Self::Update(version) | Self::Delete(version) => Some(version),
        }
    }
}

impl<'a> Builder<'a> {
    pub fn new(storage: &'a LookupStorage, definition: &Arc<Definition>, action: Action<'a>) -> Self {
        let served = storage.served(definition);
        let tables = 1 + definition.stores.len();
        let first_row = action.earlier().map_or(0, |version| version.next_row);
        Self {
            storage,
            action,
            sorters: (0..tables).map(|_| Sorter::new(served.shelf.scratch(), SORT_BYTES / tables)).collect(),
            served,
            absent: vec![RoaringTreemap::new(); tables - 1],
            next_row: first_row,
            flaws: Flaws { first_row, found: Vec::new() },
            gap_tests: Vec::new(),
        }
    }

    pub fn refuse_gaps(&mut self, store: usize, test: GapTest<'a>) {
        self.gap_tests.push((store, test));
    }

    /// For a delete: columns of identities.
    pub fn add_identities(&mut self, columns: &[ArrayRef]) -> Result<(), BuildError> {
        for key in Keys::encode(columns, 0..columns[0].len()).iter() {
            self.sorters[ROWS].push(&Item::of_key(key, self.next_row, &[]))?;
            self.next_row += 1;
        }
        Ok(())
    }

    pub fn add_rows(&mut self, columns: &[ArrayRef], stores: &[StoreRows]) -> Result<(), BuildError> {
        let definition = self.served.definition.clone();
        let count = columns[0].len();
        let identity = Vec::from_iter(definition.identity.iter().map(|at| columns[*at].clone()));
        let required = definition.identity.iter().filter(|at| !definition.may_be_empty.contains(at));
        for nulls in required.filter_map(|at| columns[*at].nulls()) {
            (!nulls.inner())
                .set_indices()
                .for_each(|row| self.flaws.note(self.next_row + row as u64, None, Flaw::EmptyKey));
        }
        let keys = Keys::encode(&identity, 0..count);
        let rows = Keys::encode(columns, 0..count);
        for (id, (key, row)) in (self.next_row..).zip(keys.iter().zip(rows.iter())) {
            self.sorters[ROWS].push(&Item::of_key(key, id, row))?;
        }
        for (store, rows) in stores.iter().enumerate() {
            self.add_to_store(store, definition.stores[store].matching, rows)?;
        }
        self.next_row += count as u64;
        self.flaws.allow(MAX_FLAWS - 1)
    }

    fn add_to_store(&mut self, store: usize, matching: Matching, rows: &StoreRows) -> Result<(), StoreError> {
        let (last, exact) = rows.key.split_last().expect("a key has a column");
        let count = rows.key[0].len();
        let lows = Keys::encode(&rows.key, 0..count);
        let values = Keys::encode(&rows.values, 0..count);
        let highs = rows
            .highest
            .as_ref()
            .map(|highest| Keys::encode(&[exact, std::slice::from_ref(highest)].concat(), 0..count));
        let mut past_prefix = Vec::new();
        for (row, id) in (0..count).zip(self.next_row..) {
            let has_no_end = last.is_null(row) && rows.highest.as_ref().is_none_or(|highest| highest.is_null(row));
            if has_no_end || exact.iter().any(|column| column.is_null(row)) {
                self.absent[store].insert(id);
                continue;
            }
            let key = lows.get(row);
            let unended = &key[..key.len() - 1];
            let (low, high) = match &highs {
                // NULL is one byte and sorts last, so as it stands it leaves a range open at the top.
                Some(highs) => (if last.is_null(row) { unended } else { key }, highs.get(row)),
                None if matching == Matching::Prefix => {
                    unended.clone_into(&mut past_prefix);
                    past_prefix.push(PAST_ANY_TEXT);
                    (unended, &past_prefix[..])
                }
                None => (key, key),
            };
            let end = |at: usize| {
                rows.period[at].as_ref().filter(|ends| ends.is_valid(row)).map_or(ALWAYS[at], |ends| ends.value(row))
            };
            let period = [end(0), end(1)];
            if highs.is_some() && low > high {
                self.flaws.note(id, Some(store), Flaw::BackwardRange);
            } else if period[0] >= period[1] {
                self.flaws.note(id, Some(store), Flaw::BackwardPeriod);
            } else {
                self.sorters[ROWS + 1 + store].push(&Item { low, high, period, id, values: values.get(row) })?;
            }
        }
        Ok(())
    }

    pub fn finish(self, number: u64, progress: Progress) -> Result<(Version, Changes), BuildError> {
        let Self { storage, served, action, sorters, mut absent, next_row, flaws, gap_tests } = self;
        flaws.allow(0)?;
        let first_row = flaws.first_row;
        let earlier = action.earlier();
        let mut writing = Writing {
            served: &served,
            layer: storage.new_layer_id(),
            action,
            dropped: RoaringTreemap::new(),
            removed: RoaringTreemap::new(),
            flaws,
            meter: Meter { progress, done: 0, total: (next_row - first_row) * sorters.len() as u64 },
        };
        let write =
            |(table, sorter)| if table == ROWS { writing.rows(sorter) } else { writing.store(table - 1, sorter) };
        let tables = sorters.into_iter().enumerate().map(write).collect::<Result<Vec<_>, _>>()?;
        for (store, test) in &gap_tests {
            writing.check_gaps(*store, &tables[ROWS + 1 + store], test)?;
        }
        let Writing { layer: id, dropped, removed, flaws, .. } = writing;
        flaws.allow(0)?;

        let written = tables[ROWS].extent.items;
        let changes = match action {
            Action::Delete(_) => {
                let not_found = next_row - first_row - dropped.len() - removed.len();
                Changes { removed: removed.len(), not_found, ..Changes::default() }
            }
            _ => Changes { added: written - removed.len(), replaced: removed.len(), ..Changes::default() },
        };
        absent.iter_mut().for_each(|absent| *absent -= &dropped);
        let mut layers = earlier.map(|version| version.layers.clone()).unwrap_or_default();
        layers.push(storage.add_layer(Layer { id, first_row, tables, removed, absent })?);
        merge_if_due(storage, &served, &mut layers, progress)?;
        let layout = served.definition.layout();
        Ok((Version::new(served, number, layout, layers, next_row), changes))
    }
}

/// Writes the tables of one layer. That of the rows comes first, and settles which rows count.
struct Writing<'a> {
    served: &'a Served,
    layer: u64,
    action: Action<'a>,
    /// Rows of this load that another of the same identity has beaten.
    dropped: RoaringTreemap,
    removed: RoaringTreemap,
    flaws: Flaws,
    meter: Meter<'a>,
}

impl Writing<'_> {
    fn rows(&mut self, sorter: Sorter) -> Result<Table, BuildError> {
        let earlier = self.action.earlier();
        let is_delete = matches!(self.action, Action::Delete(_));
        let repeats = if is_delete { Repeats::First } else { self.served.definition.repeats };
        let mut table = TableWriter::new(&self.served.shelf, self.layer, ROWS);
        let mut against = Against::new(earlier, ROWS);
        let mut remove = |_: &Item, stored: &Item| {
            if earlier.is_some_and(|version| !version.removed.contains(stored.id)) {
                self.removed.insert(stored.id);
            }
        };
        let mut take = |item: &Item| {
            against.push(item, &mut remove)?;
            if is_delete { Ok(()) } else { table.push(item) }
        };
        // The best row so far of the identity that the merge is at.
        let mut held = Vec::new();
        merge(sorter.finish(), |item| {
            self.meter.tick()?;
            match items(&held).next() {
                Some(best) if best.low == item.low && repeats == Repeats::Last => drop(self.dropped.insert(best.id)),
                Some(best) if best.low == item.low => {
                    self.dropped.insert(item.id);
                    if repeats == Repeats::Fail {
                        self.flaws.note_clash([best.id, item.id], None);
                    }
                    return self.flaws.allow(MAX_FLAWS - 1);
                }
                Some(best) => take(&best)?,
                None => {}
            }
            held.clear();
            item.write(&mut held);
            Ok(())
        })?;
        items(&held).try_for_each(|best| take(&best))?;
        against.flush(&mut remove)?;
        Ok(table.finish()?)
    }

    fn store(&mut self, store: usize, sorter: Sorter) -> Result<Table, BuildError> {
        let definition = &self.served.definition.stores[store];
        let earlier = self.action.earlier();
        let mut table = TableWriter::new(&self.served.shelf, self.layer, ROWS + 1 + store);
        let is_checked = definition.repeats == Repeats::Fail;
        let mut sweep = Sweep::default();
        let mut against = Against::new(earlier.filter(|_| is_checked), ROWS + 1 + store);
        let is_gone = |id| self.removed.contains(id) || earlier.is_some_and(|version| version.removed.contains(id));
        let meet = |flaws: &mut Flaws, new: &Item, stored: &Item| {
            if clash(definition, new, stored) && !is_gone(stored.id) {
                flaws.note_clash([new.id, stored.id], Some(store));
            }
        };
        merge(sorter.finish(), |item| {
            self.meter.tick()?;
            if !self.dropped.is_empty() && self.dropped.contains(item.id) {
                return Ok(());
            }
            if is_checked && let Some(other) = sweep.see(definition, item) {
                self.flaws.note_clash([item.id, other], Some(store));
            }
            against.push(item, |new, stored| meet(&mut self.flaws, new, stored))?;
            table.push(item)?;
            self.flaws.allow(MAX_FLAWS - 1)
        })?;
        against.flush(|new, stored| meet(&mut self.flaws, new, stored))?;
        Ok(table.finish()?)
    }

    /// A gap between two rows that were there before is none of this load's fault.
    fn check_gaps(&mut self, store: usize, written: &Table, is_flaw: &GapTest) -> Result<(), BuildError> {
        let earlier = self.action.earlier();
        let below = earlier.iter().flat_map(|version| &version.layers).map(|layer| layer.store(store));
        let tables = Vec::from_iter(below.chain([written]));
        let is_gone = |id| self.removed.contains(id) || earlier.is_some_and(|version| version.removed.contains(id));
        for block in written.blocks() {
            visit_gaps(&block?, &tables, is_gone, |before, after| {
                let new = [before.id, after.id].into_iter().find(|id| *id >= self.flaws.first_row);
                if let Some(id) = new.filter(|_| is_flaw(before.to, after.from)) {
                    self.flaws.note(id, Some(store), Flaw::Gap(before.to, after.from));
                }
            })?;
            self.flaws.allow(MAX_FLAWS - 1)?;
            (self.meter.progress)(1.0).then_some(()).ok_or(BuildError::Interrupted)?;
        }
        Ok(())
    }
}
