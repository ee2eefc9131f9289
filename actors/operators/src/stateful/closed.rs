//! The rows of closed windows, from all groups, sorted by window and key.

use std::hint::black_box;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, TimestampMicrosecondArray};
use millrace_checkpoint::StoreError;
use millrace_formats::value::clamp_micros;
use millrace_formats::{BATCH_ROWS, Type};
use millrace_lookup::{Entry, Keys, WARM_RUN};

use super::aggregate::Totals;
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
        let cell = |row: &Row| &self.cells[row.cell as usize];

        let (mut keys, mut values) = (Keys::default(), Vec::with_capacity(rows.len() * aggregate.width()));
        for run in rows.chunks(WARM_RUN) {
            black_box(run.iter().fold(0, |all, row| all ^ cell(row).1.table.warm_entry(row.entry)));
            for row in run {
                keys.push(cell(row).1.table.key(row.entry));
                values.extend(cell(row).1.values(row.entry));
            }
        }
        let times = |pick: fn(&Bucket) -> i64| -> ArrayRef {
            let times =
                TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| clamp_micros(pick(&cell(row).0))));
            Arc::new(times.with_data_type(Type::Timestamp.arrow()))
        };
        let mut columns = vec![times(|bucket| bucket.span.start), times(|bucket| bucket.span.end)];
        let key_types: Vec<_> = self.step.keyed.key.iter().map(|entry| entry.ty().arrow()).collect();
        columns.extend(
            keys.decode(&key_types).ok_or_else(|| StoreError::damaged("an aggregate's key cannot be decoded"))?,
        );
        for (at, value) in aggregate.values.iter().enumerate() {
            let stored_at = aggregate.stored_order.iter().take_while(|other| **other != at).count();
            columns.push(value.column(values.iter().copied().skip(stored_at).step_by(aggregate.width())));
        }
        columns.push(Arc::new(BooleanArray::from_iter(rows.iter().map(|row| cell(row).0.is_late))));
        let is_one_scope = rows.iter().all(|row| cell(row).0.scope == cell(&rows[0]).0.scope);
        let scopes = rows.iter().take(if is_one_scope { 1 } else { rows.len() }).map(|row| cell(row).0.scope.clone());
        Ok(Some((columns, scopes.collect())))
    }
}
