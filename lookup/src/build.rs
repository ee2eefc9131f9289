//! Builds a segment's next version from a stream of rows. No probe sees it until the storage switches to it.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, TimestampMicrosecondArray};
use millrace_checkpoint::StoreError;
use roaring::RoaringTreemap;

use crate::compact::merge_if_due;
use crate::flaws::Flaws;
use crate::item::{ALWAYS, Item};
use crate::layer::Layer;
use crate::layer_writer::LayerWriter;
use crate::progress::ProgressMeter;
use crate::sort::{SORT_BYTES, Sorter};
use crate::table::ROWS;
use crate::version::OpenSegment;
use crate::{Changes, Definition, Flaw, FlawedRow, Keys, LookupStorage, MAX_FLAWS, Matching, Progress, Version};

/// Sorts after every byte that an encoded text can have.
const PAST_ANY_TEXT: u8 = u8::MAX;

/// Given the start and the end of a gap in a key's validity, says whether the gap must fail the load.
pub type GapTest<'a> = Box<dyn Fn(i64, i64) -> bool + 'a>;

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Replace,
    /// Adds or overwrites rows.
    Update(&'a Version),
    Delete(&'a Version),
}

/// The keys and values that one store computes from a batch of rows.
pub struct StoreRows {
    /// The key columns. For a range, the last one is the range's lowest value.
    pub key: Vec<ArrayRef>,
    pub highest: Option<ArrayRef>,
    /// The start and the end of validity. NULL means unbounded.
    pub period: [Option<TimestampMicrosecondArray>; 2],
    pub values: Vec<ArrayRef>,
}

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("some rows are invalid")]
    Flawed(Vec<FlawedRow>),
    #[error("the load was interrupted")]
    Interrupted,
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Builder<'a> {
    storage: &'a LookupStorage,
    segment: Arc<OpenSegment>,
    action: Action<'a>,
    /// One sorter for each table.
    sorters: Vec<Sorter>,
    absent: Vec<RoaringTreemap>,
    next_row: u64,
    flaws: Flaws,
    /// Each test comes with the position of its store.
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
        let segment = storage.open_segment(definition);
        let tables = 1 + definition.stores.len();
        let first_row = action.earlier().map_or(0, |version| version.next_row);
        Self {
            storage,
            action,
            sorters: (0..tables).map(|_| Sorter::new(segment.handle.scratch(), SORT_BYTES / tables)).collect(),
            segment,
            absent: vec![RoaringTreemap::new(); tables - 1],
            next_row: first_row,
            flaws: Flaws::new(first_row),
            gap_tests: Vec::new(),
        }
    }

    pub fn refuse_gaps(&mut self, store: usize, test: GapTest<'a>) {
        self.gap_tests.push((store, test));
    }

    /// Adds the identities of the rows to delete.
    pub fn add_identities(&mut self, columns: &[ArrayRef]) -> Result<(), BuildError> {
        for key in Keys::encode(columns, 0..columns[0].len()).iter() {
            self.sorters[ROWS].push(&Item::of_key(key, self.next_row, &[]))?;
            self.next_row += 1;
        }
        Ok(())
    }

    pub fn add_rows(&mut self, columns: &[ArrayRef], stores: &[StoreRows]) -> Result<(), BuildError> {
        let definition = self.segment.definition.clone();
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
                // NULL encodes as one byte that sorts last. So a NULL as the highest value already leaves the range
                // open at the top.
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
        let Self { storage, segment, action, sorters, mut absent, next_row, flaws, gap_tests } = self;
        flaws.allow(0)?;
        let first_row = flaws.first_row;
        let earlier = action.earlier();
        let mut writer = LayerWriter {
            segment: &segment,
            layer: storage.new_layer_id(),
            action,
            dropped: RoaringTreemap::new(),
            removed: RoaringTreemap::new(),
            flaws,
            meter: ProgressMeter { progress, done: 0, total: (next_row - first_row) * sorters.len() as u64 },
        };
        let write = |(table, sorter)| if table == ROWS { writer.rows(sorter) } else { writer.store(table - 1, sorter) };
        let tables = sorters.into_iter().enumerate().map(write).collect::<Result<Vec<_>, _>>()?;
        for (store, test) in &gap_tests {
            writer.check_gaps(*store, &tables[ROWS + 1 + store], test)?;
        }
        let LayerWriter { layer: id, dropped, removed, flaws, .. } = writer;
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
        merge_if_due(storage, &segment, &mut layers, progress)?;
        let layout = segment.definition.layout();
        Ok((Version::new(segment, number, layout, layers, next_row), changes))
    }
}
