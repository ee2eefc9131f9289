//! Turns what a step emits into batches of columns.

use std::sync::Arc;

use arrow_array::builder::StringViewBuilder;
use arrow_array::{ArrayRef, BooleanArray, Int64Array, StringViewArray, TimestampMicrosecondArray};
use millrace_checkpoint::{StateStore, StoreError};
use millrace_formats::value::clamp_micros;
use millrace_formats::{BATCH_ROWS, Type};
use millrace_lookup::Keys;

use super::closing::RowKind;
use super::emit::{Bounds, Item, Merge};
use super::fold::Table;
use super::folding::{MetaColumn, OutputRows};
use super::join::Pairs;
use super::stitch::STATUSES;
use super::{GroupOutput, Logic, StatefulStep, decode};
use crate::expr::Expression;

/// A batch ends early once it has this many bytes.
const BATCH_BYTES: usize = 8 << 20;

/// Rows that a step has emitted, still in their stored encoding.
#[derive(Default)]
pub struct EmittedBatch {
    bounds: Vec<Bounds>,
    /// Empty unless the step has namespaces.
    namespaces: StringViewBuilder,
    /// Each row's key, or the whole record for a sort.
    keys: Keys,
    /// Each row's fold, if the step gives totals.
    pub(super) folds: Keys,
    sides: [Keys; 2],
}

impl EmittedBatch {
    pub fn rows(&self) -> usize {
        self.bounds.len()
    }

    /// The approximate memory of the rows, once they are columns.
    pub fn memory(&self) -> usize {
        let encoded = [&self.keys, &self.folds, &self.sides[0], &self.sides[1]].map(Keys::bytes);
        2 * encoded.iter().sum::<usize>() + size_of_val(&self.bounds[..])
    }

    #[inline]
    pub(super) fn begin_row(&mut self, step: &StatefulStep, bounds: Bounds, namespace: &str, key: &[u8]) {
        self.bounds.push(bounds);
        self.keys.push(key);
        if step.namespace.is_some() {
            self.namespaces.append_value(namespace);
        }
    }

    fn rows_of(&self, kind: RowKind) -> ArrayRef {
        Arc::new(BooleanArray::from_iter(self.bounds.iter().map(|bounds| bounds.flag == kind as i64)))
    }

    pub fn columns(mut self, step: &StatefulStep) -> Result<Vec<ArrayRef>, StoreError> {
        let Logic::Folding(folding) = &step.plan.logic else { unreachable!("no other step emits rows") };
        let key = || decode(&self.keys, &Vec::from_iter(step.plan.key.iter().map(Expression::ty)));
        let mut columns = match &folding.output_rows {
            OutputRows::Totals(values) => {
                let mut table = Table::with_capacity(&folding.layout, self.rows());
                self.folds.iter().try_for_each(|fold| table.push_stored(&folding.layout, fold))?;
                [key()?, values.columns(&folding.layout, &table)?].concat()
            }
            OutputRows::Records(types) | OutputRows::Ranked { types, .. } => decode(&self.keys, types)?,
            OutputRows::Pairs(join) => {
                [key()?, decode(&self.sides[0], &join.types[0])?, decode(&self.sides[1], &join.types[1])?].concat()
            }
        };
        for (position, meta) in &folding.meta_columns {
            let bounds = self.bounds.iter();
            let edge = |bounds: &Bounds| if matches!(meta, MetaColumn::Start) { bounds.start } else { bounds.end };
            let column: ArrayRef = match (meta, step.output_schema.fields[*position].ty) {
                (MetaColumn::Group, _) => Arc::new(self.namespaces.finish()),
                (MetaColumn::Late, _) => self.rows_of(RowKind::Late),
                (MetaColumn::Interim, _) => self.rows_of(RowKind::Interim),
                (MetaColumn::Status, _) => {
                    Arc::new(StringViewArray::from_iter_values(bounds.map(|bounds| STATUSES[bounds.flag as usize])))
                }
                (MetaColumn::Start | MetaColumn::End, Type::Int) => {
                    Arc::new(Int64Array::from_iter_values(bounds.map(edge)))
                }
                (MetaColumn::Start | MetaColumn::End, ty) => Arc::new(
                    TimestampMicrosecondArray::from_iter_values(bounds.map(edge).map(clamp_micros))
                        .with_data_type(ty.arrow()),
                ),
            };
            columns.insert(*position, column);
        }
        Ok(columns)
    }
}

/// The rows that all groups have emitted for one step, ordered by window and key.
pub struct EmittedRows<'a> {
    step: &'a StatefulStep,
    merge: Merge<'a>,
    /// For a join: the pairs of the current key. The next three fields have that key's window, namespace and bytes.
    pairs: Pairs,
    pair_bounds: Bounds,
    pair_namespace: String,
    pair_key: Vec<u8>,
    /// For a stitch: how many rows have had each status.
    statuses: [u64; STATUSES.len()],
}

impl<'a> EmittedRows<'a> {
    /// The rows must be read before the unit commits.
    pub fn new(step: &'a StatefulStep, store: &'a dyn StateStore, groups: Vec<GroupOutput>) -> Self {
        let merge = Merge::new(&step.name, store, groups.into_iter().flat_map(|ended| ended.runs).collect());
        Self {
            step,
            merge,
            pairs: Pairs::default(),
            pair_bounds: Bounds::default(),
            pair_namespace: String::new(),
            pair_key: Vec::new(),
            statuses: Default::default(),
        }
    }

    /// How many of a stitch's rows so far were complete, and how many incomplete.
    pub fn ended_stitches(&self) -> (u64, u64) {
        let [_interim, complete, incomplete] = self.statuses;
        (complete, incomplete)
    }

    pub fn next_batch(&mut self) -> Result<Option<EmittedBatch>, StoreError> {
        let Logic::Folding(folding) = &self.step.plan.logic else { return Ok(None) };
        let mut rows = EmittedBatch::default();
        let mut bytes = 0;
        let widths = if let OutputRows::Pairs(join) = &folding.output_rows {
            join.types.each_ref().map(Vec::len)
        } else {
            [0; 2]
        };
        let absent = widths.map(|width| vec![Keys::NULL; width]);
        while rows.bounds.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            if let Some(pair) = self.pairs.next_pair() {
                rows.begin_row(self.step, self.pair_bounds, &self.pair_namespace, &self.pair_key);
                for ((side, fields), absent) in rows.sides.iter_mut().zip(pair).zip(&absent) {
                    side.push(fields.unwrap_or(absent));
                    bytes += self.pair_key.len() + fields.map_or(0, <[u8]>::len);
                }
                continue;
            }
            let take = |Item { bounds, namespace, key, content }: Item| {
                match &folding.output_rows {
                    OutputRows::Totals(_) => {
                        rows.begin_row(self.step, bounds, namespace, key);
                        rows.folds.push(content);
                    }
                    OutputRows::Records(_) | OutputRows::Ranked { .. } => {
                        rows.begin_row(self.step, bounds, namespace, content)
                    }
                    OutputRows::Pairs(join) => {
                        self.pair_bounds = bounds;
                        namespace.clone_into(&mut self.pair_namespace);
                        key.clone_into(&mut self.pair_key);
                        return self.pairs.begin(join, content, bounds.flag != 0);
                    }
                }
                bytes += key.len() + content.len();
                Ok(())
            };
            if !self.merge.with_next(take)? {
                break;
            }
        }
        if folding.meta_columns.iter().any(|(_, meta)| matches!(meta, MetaColumn::Status)) {
            rows.bounds.iter().for_each(|bounds| self.statuses[bounds.flag as usize] += 1);
        }
        Ok(Some(rows).filter(|rows| rows.rows() > 0))
    }
}
