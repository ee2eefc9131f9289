//! The rows of closed windows, merged from all groups' cells, by window and key.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;
use std::vec::IntoIter;

use arrow_array::{ArrayRef, BooleanArray, TimestampMicrosecondArray};
use millrace_checkpoint::{StateReader, StoreError};
use millrace_formats::value::clamp_micros;
use millrace_formats::{BATCH_ROWS, Type};
use millrace_lookup::Keys;

use super::accumulator::Held;
use super::totals::key_start;
use super::{Aggregate, records};
use crate::stateful::shelf::{Address, Stored};
use crate::stateful::{Bucket, Ended, Kind, StatefulStep};

/// One cell's totals, as records in the order of their keys: first those in memory, and then those in the store.
pub(crate) struct Sorted {
    pub(super) held: IntoIter<Vec<u8>>,
    pub(super) address: Address,
    pub(super) stored: Range<u64>,
}

/// A cell, with the record that it has come to.
struct Head {
    bucket: Bucket,
    rest: Sorted,
    chunk: Vec<u8>,
    read: usize,
    key: Vec<u8>,
    values: Vec<Held>,
}

/// Ordered so that the heap's top is the first row.
struct Ranked(u128, Box<Head>);

impl Ranked {
    /// Moves on to the next record, if there is one.
    #[inline]
    fn advance(&mut self, stored: Stored) -> Result<bool, StoreError> {
        let Head { rest, chunk, read, key, values, .. } = &mut *self.1;
        if *read == chunk.len() {
            if let Some(held) = rest.held.next() {
                *chunk = held;
            } else if let Some(number) = rest.stored.next() {
                *chunk = records::open_chunk(&stored.chunk(rest.address, number)?)?.1.to_vec();
            } else {
                return Ok(false);
            }
            *read = 0;
        }
        let mut unread = &chunk[*read..];
        records::read(&mut unread, values).ok_or_else(records::cut_short)?.clone_into(key);
        (*read, self.0) = (chunk.len() - unread.len(), key_start(key));
        Ok(true)
    }
}

impl Ord for Ranked {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        // One key of one window is in two cells only if they belong to two scopes.
        other
            .0
            .cmp(&self.0)
            .then_with(|| (&other.1.key, &other.1.bucket.scope).cmp(&(&self.1.key, &self.1.bucket.scope)))
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ranked {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ranked {}

pub struct ClosedRows<'a> {
    step: &'a StatefulStep,
    stored: Stored<'a>,
    /// The cells of the window in hand.
    heads: BinaryHeap<Ranked>,
    later: Peekable<IntoIter<(Bucket, Sorted)>>,
}

impl<'a> ClosedRows<'a> {
    /// The rows must be read before the unit commits, which deletes their windows.
    pub fn new(step: &'a StatefulStep, reader: &'a dyn StateReader, groups: impl IntoIterator<Item = Ended>) -> Self {
        let mut cells: Vec<(Bucket, Sorted)> = groups.into_iter().flat_map(|ended| ended.closed).collect();
        cells.sort_by_key(|(bucket, _)| bucket.span.start);
        let stored = Stored { reader, step: &step.name };
        Self { step, stored, heads: BinaryHeap::new(), later: cells.into_iter().peekable() }
    }

    fn begin_window(&mut self, start: i64, width: usize) -> Result<(), StoreError> {
        while let Some((bucket, rest)) = self.later.next_if(|(bucket, _)| bucket.span.start == start) {
            let head = Head { bucket, rest, chunk: Vec::new(), read: 0, key: Vec::new(), values: vec![0; width] };
            let mut ranked = Ranked(0, Box::new(head));
            if ranked.advance(self.stored)? {
                self.heads.push(ranked);
            }
        }
        Ok(())
    }

    /// The next rows' columns, and the scope of each row, or the one that all have.
    #[expect(clippy::type_complexity, reason = "a name for the pair would be used once")]
    pub fn next_batch(&mut self) -> Result<Option<(Vec<ArrayRef>, Vec<Arc<str>>)>, StoreError> {
        let Kind::Aggregate(aggregate) = &self.step.keyed.kind else { return Ok(None) };
        let (mut rows, mut scopes) = (Rows::default(), Vec::<Arc<str>>::new());
        while rows.windows.len() < BATCH_ROWS {
            if self.heads.is_empty() {
                let Some(start) = self.later.peek().map(|(bucket, _)| bucket.span.start) else { break };
                self.begin_window(start, aggregate.layout.values.len())?;
            }
            let Some(mut first) = self.heads.peek_mut() else { continue };
            let Head { bucket, key, values, .. } = &*first.1;
            if !matches!(&scopes[..], [only] if *only == bucket.scope) {
                scopes.resize(rows.windows.len(), scopes.first().cloned().unwrap_or_default());
                scopes.push(bucket.scope.clone());
            }
            rows.push(bucket, key, values.iter().copied());
            if !first.advance(self.stored)? {
                PeekMut::pop(first);
            }
        }
        if rows.windows.is_empty() { Ok(None) } else { Ok(Some((rows.columns(self.step, aggregate)?, scopes))) }
    }
}

/// An aggregate's rows, on their way to being columns.
#[derive(Default)]
pub(super) struct Rows {
    /// Start, end, and whether it is late.
    windows: Vec<(i64, i64, bool)>,
    keys: Keys,
    values: Vec<Held>,
}

impl Rows {
    #[inline]
    pub(super) fn push(&mut self, bucket: &Bucket, key: &[u8], values: impl Iterator<Item = Held>) {
        self.windows.push((clamp_micros(bucket.span.start), clamp_micros(bucket.span.end), bucket.is_late));
        self.keys.push(key);
        self.values.extend(values);
    }

    pub(super) fn columns(&self, step: &StatefulStep, aggregate: &Aggregate) -> Result<Vec<ArrayRef>, StoreError> {
        let times = |pick: fn(&(i64, i64, bool)) -> i64| -> ArrayRef {
            let times = TimestampMicrosecondArray::from_iter_values(self.windows.iter().map(pick));
            Arc::new(times.with_data_type(Type::Timestamp.arrow()))
        };
        let mut columns = vec![times(|window| window.0), times(|window| window.1)];
        let key_types: Vec<_> = step.keyed.key.iter().map(|entry| entry.ty().arrow()).collect();
        columns.extend(
            self.keys.decode(&key_types).ok_or_else(|| StoreError::damaged("an aggregate's key cannot be decoded"))?,
        );
        let values = &aggregate.layout.values;
        for (position, value) in values.iter().enumerate() {
            columns.push(value.column(self.values.iter().copied().skip(position).step_by(values.len())));
        }
        columns.push(Arc::new(BooleanArray::from_iter(self.windows.iter().map(|window| window.2))));
        Ok(columns)
    }
}
