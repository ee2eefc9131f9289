//! Turns what a step emits into batches of columns.

use std::sync::Arc;

use arrow_array::builder::StringViewBuilder;
use arrow_array::{ArrayRef, BooleanArray, Int64Array, StringViewArray, TimestampMicrosecondArray};
use millrace_checkpoint::{StateStore, StoreError};
use millrace_formats::value::clamp_micros;
use millrace_formats::{BATCH_ROWS, Type};
use millrace_lookup::Keys;

use super::fold::Table;
use super::folding::{Extra, Folding, Shows};
use super::join::Pairs;
use super::released::{Bounds, Merge, Part};
use super::stitch::STATUSES;
use super::{Ended, Logic, StatefulStep, decode};
use crate::expr::Expression;

/// A batch ends early once it has this many bytes.
const BATCH_BYTES: usize = 8 << 20;

pub(super) struct Rows<'a> {
    step: &'a StatefulStep,
    folding: &'a Folding,
    bounds: Vec<Bounds>,
    scopes: StringViewBuilder,
    /// Each row's key, or the whole record for a sort.
    keys: Keys,
    pub(super) table: Table,
    sides: [Keys; 2],
}

impl<'a> Rows<'a> {
    pub(super) fn new(step: &'a StatefulStep, folding: &'a Folding) -> Self {
        let (bounds, scopes, keys, table, sides) = Default::default();
        Self { step, folding, bounds, scopes, keys, table, sides }
    }

    #[inline]
    pub(super) fn begin_row(&mut self, bounds: Bounds, scope: &str, key: &[u8]) {
        self.bounds.push(bounds);
        self.keys.push(key);
        if self.step.namespace.is_some() {
            self.scopes.append_value(scope);
        }
    }

    pub(super) fn columns(mut self) -> Result<Vec<ArrayRef>, StoreError> {
        let key = || decode(&self.keys, &Vec::from_iter(self.step.plan.key.iter().map(Expression::ty)));
        let mut columns = match &self.folding.shows {
            Shows::Totals(values) => [key()?, values.columns(&self.folding.layout, &self.table)?].concat(),
            Shows::Records(types) => decode(&self.keys, types)?,
            Shows::Pairs(join) => {
                [key()?, decode(&self.sides[0], &join.types[0])?, decode(&self.sides[1], &join.types[1])?].concat()
            }
        };
        for (position, extra) in &self.folding.extras {
            let bounds = self.bounds.iter();
            let edge = |bounds: &Bounds| if matches!(extra, Extra::Start) { bounds.start } else { bounds.end };
            let column: ArrayRef = match (extra, self.step.output_schema.fields[*position].ty) {
                (Extra::Group, _) => Arc::new(self.scopes.finish()),
                (Extra::Late, _) => Arc::new(BooleanArray::from_iter(bounds.map(|bounds| bounds.mark != 0))),
                (Extra::Status, _) => {
                    Arc::new(StringViewArray::from_iter_values(bounds.map(|bounds| STATUSES[bounds.mark as usize])))
                }
                (_, Type::Int) => Arc::new(Int64Array::from_iter_values(bounds.map(edge))),
                (_, ty) => Arc::new(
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
pub struct ReleasedRows<'a> {
    step: &'a StatefulStep,
    merge: Merge<'a>,
    /// For a join: the pairs of the current key. `owner` has that key's window, namespace and bytes.
    pairs: Pairs,
    owner: (Bounds, String, Vec<u8>),
    /// For a stitch: how many rows have had each status.
    statuses: [u64; STATUSES.len()],
}

impl<'a> ReleasedRows<'a> {
    /// The rows must be read before the unit commits.
    pub fn new(step: &'a StatefulStep, store: &'a dyn StateStore, groups: Vec<Ended>) -> Self {
        let merge = Merge::new(&step.name, store, groups.into_iter().flat_map(|ended| ended.released).collect());
        Self { step, merge, pairs: Pairs::default(), owner: Default::default(), statuses: Default::default() }
    }

    /// How many of a stitch's rows so far were complete, and how many incomplete.
    pub fn ended_stitches(&self) -> (u64, u64) {
        let [_interim, complete, incomplete] = self.statuses;
        (complete, incomplete)
    }

    pub fn next_batch(&mut self) -> Result<Option<Vec<ArrayRef>>, StoreError> {
        let Logic::Folding(folding) = &self.step.plan.logic else { return Ok(None) };
        let mut rows = Rows::new(self.step, folding);
        let mut bytes = 0;
        let widths = if let Shows::Pairs(join) = &folding.shows { join.types.each_ref().map(Vec::len) } else { [0; 2] };
        let absent = widths.map(|width| vec![Keys::NULL; width]);
        while rows.bounds.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            if let Some(pair) = self.pairs.next_pair() {
                rows.begin_row(self.owner.0, &self.owner.1, &self.owner.2);
                for ((side, fields), absent) in rows.sides.iter_mut().zip(pair).zip(&absent) {
                    side.push(fields.unwrap_or(absent));
                    bytes += self.owner.2.len() + fields.map_or(0, <[u8]>::len);
                }
                continue;
            }
            let take = |Part { bounds, scope, key, content }: Part| {
                match &folding.shows {
                    Shows::Totals(_) => {
                        rows.begin_row(bounds, scope, key);
                        rows.table.push_stored(&folding.layout, content)?;
                    }
                    Shows::Records(_) => rows.begin_row(bounds, scope, content),
                    Shows::Pairs(join) => {
                        self.owner.0 = bounds;
                        scope.clone_into(&mut self.owner.1);
                        key.clone_into(&mut self.owner.2);
                        return self.pairs.begin(join, content, bounds.mark != 0);
                    }
                }
                bytes += key.len() + content.len();
                Ok(())
            };
            if !self.merge.with_next(take)? {
                break;
            }
        }
        if folding.extras.iter().any(|(_, extra)| matches!(extra, Extra::Status)) {
            rows.bounds.iter().for_each(|bounds| self.statuses[bounds.mark as usize] += 1);
        }
        if rows.bounds.is_empty() { Ok(None) } else { rows.columns().map(Some) }
    }
}
