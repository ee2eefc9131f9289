//! The rows of closed windows, from all groups, sorted by window and key.

use std::hint::black_box;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, TimestampMicrosecondArray};
use millrace_checkpoint::StoreError;
use millrace_formats::value::clamp_micros;
use millrace_formats::{BATCH_ROWS, Type};
use millrace_lookup::{Entry, Keys, WARM_RUN};

use super::aggregate::{Aggregate, Totals};
use super::{Bucket, Ended, Kind, StatefulStep};

/// A row's place in the order. Most comparisons end at the start of the key, and never fetch the rest.
struct Row {
    key_start: u128,
    window: u32,
    cell: u32,
    entry: Entry,
}

pub struct ClosedRows {
    step: Arc<StatefulStep>,
    cells: Vec<(Bucket, Totals)>,
    rows: Vec<Row>,
    given: usize,
}

impl ClosedRows {
    pub fn new(step: Arc<StatefulStep>, groups: impl IntoIterator<Item = Ended>) -> Self {
        let mut cells: Vec<(Bucket, Totals)> = groups.into_iter().flat_map(|ended| ended.closed).collect();
        cells.sort_by_key(|(bucket, _)| bucket.id());
        let mut rows = Vec::with_capacity(cells.iter().map(|(_, totals)| totals.table.count()).sum());
        for (cell, (bucket, totals)) in (0..).zip(&cells) {
            let window = cells.partition_point(|(earlier, _)| earlier.span.start < bucket.span.start) as u32;
            rows.extend(totals.table.entries().map(|entry| {
                let (key, mut start) = (totals.table.key(entry), [0; 16]);
                start[..key.len().min(16)].copy_from_slice(&key[..key.len().min(16)]);
                Row { key_start: u128::from_be_bytes(start), window, cell, entry }
            }));
        }
        // One key of one window is in two cells only if they belong to two scopes, by which the cells are sorted.
        let rest = |row: &Row| (cells[row.cell as usize].1.table.key(row.entry), row.cell);
        rows.sort_unstable_by(|a, b| {
            (a.window, a.key_start).cmp(&(b.window, b.key_start)).then_with(|| rest(a).cmp(&rest(b)))
        });
        Self { step, cells, rows, given: 0 }
    }

    /// The next rows' columns, and the scope of each row.
    #[expect(clippy::type_complexity, reason = "a name for the pair would be used once")]
    pub fn next_batch(&mut self) -> Result<Option<(Vec<ArrayRef>, Vec<Arc<str>>)>, StoreError> {
        let rows = &self.rows[self.given..self.rows.len().min(self.given + BATCH_ROWS)];
        self.given += rows.len();
        let (Kind::Aggregate(aggregate), [_, ..]) = (&self.step.keyed.kind, rows) else { return Ok(None) };
        let place = |row: &Row| (&self.cells[row.cell as usize].0, &self.cells[row.cell as usize].1, row.entry);
        let places: Vec<Place> = rows.iter().map(place).collect();
        let is_one_scope = places.iter().all(|(bucket, ..)| bucket.scope == places[0].0.scope);
        let scopes =
            places.iter().take(if is_one_scope { 1 } else { rows.len() }).map(|(bucket, ..)| bucket.scope.clone());
        Ok(Some((columns_of(&self.step, aggregate, &places)?, scopes.collect())))
    }
}

/// Where one key's values for one window are.
pub(super) type Place<'a> = (&'a Bucket, &'a Totals, Entry);

pub(super) fn columns_of(
    step: &StatefulStep,
    aggregate: &Aggregate,
    places: &[Place],
) -> Result<Vec<ArrayRef>, StoreError> {
    let width = aggregate.values.len();
    let (mut keys, mut values) = (Keys::default(), Vec::with_capacity(places.len() * width));
    for run in places.chunks(WARM_RUN) {
        black_box(run.iter().fold(0, |all, (_, totals, entry)| all ^ totals.table.warm_entry(*entry)));
        for (_, totals, entry) in run {
            keys.push(totals.table.key(*entry));
            values.extend(totals.values(*entry));
        }
    }
    let times = |pick: fn(&Bucket) -> i64| -> ArrayRef {
        let times = TimestampMicrosecondArray::from_iter_values(places.iter().map(|place| clamp_micros(pick(place.0))));
        Arc::new(times.with_data_type(Type::Timestamp.arrow()))
    };
    let mut columns = vec![times(|bucket| bucket.span.start), times(|bucket| bucket.span.end)];
    let key_types: Vec<_> = step.keyed.key.iter().map(|entry| entry.ty().arrow()).collect();
    columns.extend(keys.decode(&key_types).ok_or_else(|| StoreError::damaged("an aggregate's key cannot be decoded"))?);
    for (position, value) in aggregate.values.iter().enumerate() {
        columns.push(value.column(values.iter().copied().skip(position).step_by(width)));
    }
    columns.push(Arc::new(BooleanArray::from_iter(places.iter().map(|(bucket, ..)| bucket.is_late))));
    Ok(columns)
}
