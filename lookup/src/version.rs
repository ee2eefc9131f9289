//! One version of a segment: a base, the rows changed since, and the base rows that they replace. It never changes.

use std::sync::{Arc, OnceLock};

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, NullBuffer};
use arrow_select::{concat::concat_batches, filter::filter_record_batch, interleave::interleave, take::take};

use crate::index::{Index, Repeat, key_columns, without_nulls};
use crate::{Definition, Keying, Keys, Matching, WARM_RUN, key_hash};

/// Rows are numbered in 32 bits.
pub const MAX_ROWS: usize = u32::MAX as usize;
/// Every update rewrites the delta, so it is folded into the base once it holds this share of it.
const DELTA_SHARE: usize = 8;
const MAX_CONFLICTS: usize = 100;

const SAME_SCHEMA: &str = "all rows of a segment have its schema";

/// Why a row of a load cannot be taken. Rows count from 0 within the load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Conflict {
    NullKey {
        row: usize,
        columns: Vec<String>,
    },
    /// `earlier` is absent where the other row is already in the segment.
    RepeatedKey {
        row: usize,
        earlier: Option<usize>,
        columns: Vec<String>,
    },
}

pub(crate) struct Layer {
    /// Its place in storage.
    pub(crate) id: u64,
    pub(crate) rows: RecordBatch,
    /// One for each keying. Built on first use, so that a store which no step reads costs nothing at start-up.
    indexes: Vec<OnceLock<Index>>,
}

impl Layer {
    pub(crate) fn new(id: u64, rows: RecordBatch, definition: &Definition) -> Arc<Self> {
        Arc::new(Self { id, rows, indexes: definition.keyings().map(|_| OnceLock::new()).collect() })
    }

    /// Equal keyings share one index.
    fn index_cell(&self, definition: &Definition, keying: &Keying) -> &OnceLock<Index> {
        &self.indexes[definition.keyings().position(|known| known == keying).expect("a keying of this segment")]
    }

    fn index(&self, definition: &Definition, keying: &Keying) -> &Index {
        self.index_cell(definition, keying).get_or_init(|| Index::build(&self.rows, keying, |_| {}))
    }
}

pub(crate) fn base_id(version: u64) -> u64 {
    2 * version
}

pub(crate) fn delta_id(version: u64) -> u64 {
    2 * version + 1
}

pub struct Version {
    pub(crate) number: u64,
    pub(crate) definition: Arc<Definition>,
    pub(crate) base: Arc<Layer>,
    pub(crate) delta: Arc<Layer>,
    /// Which base rows still count.
    pub(crate) kept: BooleanBuffer,
}

/// The answer to a batch of probes.
pub struct Found {
    pub hits: BooleanBuffer,
    /// The store's value columns, NULL where there is no hit.
    pub values: Vec<ArrayRef>,
}

#[derive(Clone, Copy)]
enum Place {
    Base(usize),
    Delta(usize),
}

impl Version {
    /// A version that holds these rows and no others.
    pub fn replace(definition: Arc<Definition>, number: u64, batches: &[RecordBatch]) -> Result<Self, Vec<Conflict>> {
        let rows = concat_batches(&definition.schema, batches).expect(SAME_SCHEMA);
        let version = Self::of_base(definition, number, rows);
        version.check(&version.base, 0)?;
        Ok(version)
    }

    fn of_base(definition: Arc<Definition>, number: u64, rows: RecordBatch) -> Self {
        Self {
            number,
            kept: BooleanBuffer::new_set(rows.num_rows()),
            delta: Layer::new(delta_id(number), RecordBatch::new_empty(rows.schema()), &definition),
            base: Layer::new(base_id(number), rows, &definition),
            definition,
        }
    }

    /// The next version, with these rows added or overwritten.
    pub fn update(&self, batches: &[RecordBatch]) -> Result<Self, Vec<Conflict>> {
        let rows = concat_batches(&self.definition.schema, batches).expect(SAME_SCHEMA);
        let next = self.changed([&key_columns(&rows, &self.definition.identity)[..]], &rows);
        next.check(&next.delta, next.delta.rows.num_rows() - rows.num_rows())?;
        Ok(next.folded_if_due())
    }

    /// The next version, without the rows that these batches of identity columns name.
    pub fn delete(&self, identities: &[RecordBatch]) -> Self {
        let added = RecordBatch::new_empty(self.definition.schema.clone());
        self.changed(identities.iter().map(RecordBatch::columns), &added).folded_if_due()
    }

    fn changed<'a>(&self, removed: impl IntoIterator<Item = &'a [ArrayRef]>, added: &RecordBatch) -> Self {
        let mut base_kept = BooleanBufferBuilder::new(self.kept.len());
        base_kept.append_buffer(&self.kept);
        let mut delta_kept = vec![true; self.delta.rows.num_rows()];
        for identities in removed {
            self.locate(&self.definition.identity, identities, 0..identities[0].len(), |_, place| match place {
                Place::Base(row) => base_kept.set_bit(row, false),
                Place::Delta(row) => delta_kept[row] = false,
            });
        }
        let earlier = filter_record_batch(&self.delta.rows, &delta_kept.into()).expect(SAME_SCHEMA);
        let rows = concat_batches(&self.definition.schema, [&earlier, added]).expect(SAME_SCHEMA);
        let number = self.number + 1;
        let delta = Layer::new(delta_id(number), crate::storage::compact(&rows), &self.definition);
        Self { number, definition: self.definition.clone(), base: self.base.clone(), delta, kept: base_kept.finish() }
    }

    fn folded_if_due(self) -> Self {
        let changed = self.delta.rows.num_rows() + self.kept.len() - self.kept.count_set_bits();
        if changed <= self.kept.len() / DELTA_SHARE {
            return self;
        }
        let rows = concat_batches(&self.definition.schema, &self.batches()).expect(SAME_SCHEMA);
        Self::of_base(self.definition, self.number, crate::storage::compact(&rows))
    }

    pub(crate) fn batches(&self) -> [RecordBatch; 2] {
        let kept = BooleanArray::new(self.kept.clone(), None);
        [filter_record_batch(&self.base.rows, &kept).expect(SAME_SCHEMA), self.delta.rows.clone()]
    }

    /// Indexes a new layer, whose rows from `first` on are the load, and finds the keys that they repeat.
    fn check(&self, layer: &Arc<Layer>, first: usize) -> Result<(), Vec<Conflict>> {
        let definition = &*self.definition;
        let mut conflicts = Vec::new();
        let mut note = |conflict| conflicts.extend((conflicts.len() < MAX_CONFLICTS).then_some(conflict));
        let identities = key_columns(&layer.rows, &definition.identity);
        for row in (first..layer.rows.num_rows()).filter(|row| identities.iter().any(|column| column.is_null(*row))) {
            note(Conflict::NullKey { row: row - first, columns: definition.column_names(&definition.identity) });
        }
        for keying in definition.keyings() {
            let columns = definition.column_names(keying);
            let mut repeated = |row: usize, earlier| {
                note(Conflict::RepeatedKey { row: row - first, earlier, columns: columns.clone() });
            };
            layer.index_cell(definition, keying).get_or_init(|| {
                if !Arc::ptr_eq(layer, &self.base) {
                    self.rows_also_in_base(layer, first, keying).for_each(|row| repeated(row, None));
                }
                Index::build(&layer.rows, keying, |Repeat { row, earlier }| repeated(row, earlier.checked_sub(first)))
            });
        }
        if conflicts.is_empty() { Ok(()) } else { Err(conflicts) }
    }

    fn rows_also_in_base(&self, layer: &Layer, first: usize, keying: &Keying) -> impl Iterator<Item = usize> {
        let columns = key_columns(&layer.rows, keying);
        let mut rows = without_nulls(&columns, first..layer.rows.num_rows());
        let base = self.base.index(&self.definition, keying);
        let keys = Keys::encode(&columns, rows.iter().copied());
        let mut keys = keys.iter().map(|key| keying.matching.indexed_part(key));
        rows.retain(|_| {
            keys.next().and_then(|key| base.row(key_hash(key), key)).is_some_and(|row| self.kept.value(row))
        });
        rows.into_iter()
    }

    /// Calls `found` for each of `rows` whose key matches.
    fn locate(
        &self,
        keying: &Keying,
        columns: &[ArrayRef],
        rows: impl Iterator<Item = usize>,
        mut found: impl FnMut(usize, Place),
    ) {
        let (base, delta) = (self.base.index(&self.definition, keying), self.delta.index(&self.definition, keying));
        let unchanged = self.is_unchanged();
        let place = |hash, key: &[u8]| {
            if unchanged {
                return base.row(hash, key).map(Place::Base);
            }
            let in_base = || base.row(hash, key).filter(|row| self.kept.value(*row)).map(Place::Base);
            delta.row(hash, key).map(Place::Delta).or_else(in_base)
        };
        let mut lengths = [&base.lengths[..], &delta.lengths].concat();
        lengths.sort_by(|a, b| b.cmp(a));
        lengths.dedup();
        for run in without_nulls(columns, rows).chunks(WARM_RUN) {
            let keys = Keys::encode(columns, run.iter().copied());
            if keying.matching == Matching::Exact {
                let hashes: Vec<u64> = keys.iter().map(key_hash).collect();
                base.warm(&hashes);
                for ((row, key), hash) in run.iter().zip(keys.iter()).zip(hashes) {
                    place(hash, key).into_iter().for_each(|place| found(*row, place));
                }
                continue;
            }
            // A length at a time, so that the probes' cache misses overlap.
            let (mut is_found, mut candidates, mut hashes) = ([false; WARM_RUN], [0; WARM_RUN], [0; WARM_RUN]);
            for length in &lengths {
                let mut count = 0;
                for (at, key) in keys.iter().enumerate() {
                    let Some(hash) = key.get(..*length).map(key_hash) else { continue };
                    (candidates[count], hashes[count]) = (at, hash);
                    count += usize::from(!is_found[at] & (base.may_have(hash) | delta.may_have(hash)));
                }
                base.warm(&hashes[..count]);
                for (at, hash) in candidates[..count].iter().zip(hashes) {
                    if let Some(place) = place(hash, &keys.get(*at)[..*length]) {
                        is_found[*at] = true;
                        found(run[*at], place);
                    }
                }
            }
        }
    }

    fn is_unchanged(&self) -> bool {
        self.base.id == base_id(self.number)
    }

    /// Looks the `wanted` rows of `keys` up in a store. The key columns must have the store's types.
    pub fn probe(&self, store: usize, keys: &[ArrayRef], wanted: &BooleanBuffer) -> Found {
        let store = &self.definition.stores[store];
        let mut hits = BooleanBufferBuilder::new(wanted.len());
        hits.append_n(wanted.len(), false);
        let (mut base_rows, mut delta_rows) = (vec![0; wanted.len()], Vec::new());
        self.locate(&store.keying, keys, wanted.set_indices(), |row, place| {
            hits.set_bit(row, true);
            match place {
                Place::Base(found) => base_rows[row] = found as u32,
                Place::Delta(found) => delta_rows.push((row, found)),
            }
        });
        let hits = hits.finish();
        let columns = store.values.iter().map(|at| (self.base.rows.column(*at), self.delta.rows.column(*at)));
        let values: Result<_, _> = if delta_rows.is_empty() {
            let rows = UInt32Array::new(base_rows.into(), Some(NullBuffer::new(hits.clone())));
            columns.map(|(base, _)| take(base, &rows, None)).collect()
        } else {
            let mut picks: Vec<_> = hits.iter().zip(base_rows).map(|(hit, row)| (hit.into(), row as usize)).collect();
            delta_rows.iter().for_each(|(row, found)| picks[*row] = (2, *found));
            columns
                .map(|(base, delta)| interleave(&[&new_null_array(base.data_type(), 1), base, delta], &picks))
                .collect()
        };
        Found { hits, values: values.expect("an index holds only rows that exist") }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn rows(&self) -> usize {
        self.kept.count_set_bits() + self.delta.rows.num_rows()
    }
}
