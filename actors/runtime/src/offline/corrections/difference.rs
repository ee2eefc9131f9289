//! Finds the rows of one sink that a rerun gives differently.
//!
//! Nearly all rows are the same, and come in the same unit. Those cancel out by their hashes, a few units at a time.
//! The rest go into a database, which sorts them by the sink's key.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

use arrow_array::ArrayRef;
use millrace_checkpoint::{Access, Database, Purpose, StoreError, Writes, codec};
use millrace_connectors::disk::ensure_path;
use millrace_formats::{Field, Schema};
use millrace_lookup::{Keys, key_hash};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::rows::{Change, RowWriter};
use crate::errors::StartError;
use crate::plan::{Corrections, SinkPlan};
use crate::trail::Trail;

/// About this many hashes are in memory at a time.
pub(super) const MAX_HASHES: u64 = 2 << 20;
const WRITE_BYTES: usize = 4 << 20;
const ROWS: &[u8] = b"r";

/// Units whose old rows are all in one trail.
#[derive(Clone)]
pub(super) struct Span<'a> {
    pub(super) old: &'a Trail,
    pub(super) units: RangeInclusive<u64>,
    /// An estimate of how many rows each sink has in them.
    pub(super) rows: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Old,
    New,
}

pub(super) struct Difference<'a> {
    pub(super) sink: &'a SinkPlan,
    pub(super) options: &'a Corrections,
    sorted: Database,
    writes: Writes,
    /// Makes the keys of equal rows differ.
    serial: u64,
    /// For a sink that replaces rows: the hashes of the keys that have a row which differs.
    doubtful_keys: HashSet<u64>,
}

fn first_difference(old: &Schema, new: &Schema) -> String {
    let at = old.fields.iter().zip(&new.fields).take_while(|(old, new)| old == new).count();
    let [old, new] = [old, new].map(|schema| {
        let shown = |Field { name, ty, not_null, .. }: &Field| {
            format!("`{name}: {ty}{}`", if *not_null { " not null" } else { "" })
        };
        schema.fields.get(at).map_or_else(|| "missing".to_owned(), shown)
    });
    let now = if old == new { "has other options".to_owned() } else { format!("is {new}") };
    format!("column {} was {old}, and now {now}", at + 1)
}

/// Passes each row of the sink in these units to `visit`: its unit, its key and its values, both encoded.
fn visit_rows(
    (sink, options): (&SinkPlan, &Corrections),
    trail: &Trail,
    units: RangeInclusive<u64>,
    mut visit: impl FnMut(u64, &[u8], &[u8]) -> Result<(), StoreError>,
) -> Result<(), StartError> {
    let mut batches = trail.rows(&sink.name, units)?;
    while let Some(batch) = batches.next_batch()? {
        if *batch.schema != sink.schema {
            return Err(StartError::Unfit(format!(
                "the sink `{}` had other columns in unit {}, so its rows cannot be reversed: {}\n    \
                 help: select later units, or put the columns back as they were. A CAST keeps the type of a column \
                 whose formula has changed",
                sink.name,
                batch.unit,
                first_difference(&batch.schema, &sink.schema)
            )));
        }
        let count = batch.columns[0].len();
        let key = Vec::<ArrayRef>::from_iter(options.key.iter().map(|column| batch.columns[*column].clone()));
        let keys = Keys::encode(&key, 0..count);
        let rows = Keys::encode(&batch.columns, 0..count);
        keys.iter().zip(rows.iter()).try_for_each(|(key, row)| visit(batch.unit, key, row))?;
    }
    Ok(())
}

impl<'a> Difference<'a> {
    pub(super) fn new(sink: &'a SinkPlan, options: &'a Corrections, directory: &Path) -> Result<Self, StartError> {
        ensure_path(directory)?;
        let sorted = Database::open(directory, Access::CreateIfMissing, Purpose::App)?;
        Ok(Self { sink, options, sorted, writes: Writes::default(), serial: 0, doubtful_keys: HashSet::new() })
    }

    fn put(&mut self, key: &[u8], order: &[u8], side: Side, row: &[u8]) -> Result<(), StoreError> {
        self.writes.put(&[ROWS, key, order].concat(), &(key.len(), side == Side::New, row));
        if self.writes.bytes() < WRITE_BYTES { Ok(()) } else { self.write() }
    }

    fn write(&mut self) -> Result<(), StoreError> {
        self.sorted.write_unlogged("sort_corrections", std::mem::take(&mut self.writes))
    }

    fn differs(&mut self, key: &[u8], row: &[u8], side: Side) -> Result<(), StoreError> {
        if self.options.replaces {
            self.doubtful_keys.insert(key_hash(key));
            return Ok(());
        }
        // Equal rows come together, since one may have moved to another unit.
        self.serial += 1;
        let order = [&xxh3_128_with_seed(row, 0).to_be_bytes()[..], &self.serial.to_be_bytes()].concat();
        self.put(key, &order, side, row)
    }

    pub(super) fn compare(&mut self, span: &Span, new: &Trail) -> Result<(), StartError> {
        let sink = (self.sink, self.options);
        // Where the last row of a key counts, a row that has moved to another unit is a difference.
        let hash = |unit: u64, row: &[u8]| xxh3_128_with_seed(row, if sink.1.replaces { unit } else { 0 });
        let passes = u128::from(span.rows.div_ceil(MAX_HASHES).max(1));
        for pass in 0..passes {
            let hash = |unit, row: &[u8]| Some(hash(unit, row)).filter(|hash| hash % passes == pass);
            let mut unmatched = HashMap::<u128, u64>::new();
            let take_one = |unmatched: &mut HashMap<u128, u64>, hash: u128| match unmatched.remove(&hash) {
                Some(count) => {
                    unmatched.extend((count > 1).then_some((hash, count - 1)));
                    true
                }
                None => false,
            };
            visit_rows(sink, span.old, span.units.clone(), |unit, _, row| {
                hash(unit, row).into_iter().for_each(|hash| *unmatched.entry(hash).or_default() += 1);
                Ok(())
            })?;
            visit_rows(sink, new, span.units.clone(), |unit, key, row| match hash(unit, row) {
                Some(hash) if !take_one(&mut unmatched, hash) => self.differs(key, row, Side::New),
                _ => Ok(()),
            })?;
            if unmatched.is_empty() {
                continue;
            }
            visit_rows(sink, span.old, span.units.clone(), |unit, key, row| match hash(unit, row) {
                Some(hash) if take_one(&mut unmatched, hash) => self.differs(key, row, Side::Old),
                _ => Ok(()),
            })?;
        }
        Ok(())
    }

    pub(super) fn needs_last_rows(&self) -> bool {
        !self.doubtful_keys.is_empty()
    }

    /// For a sink that replaces rows, notes the last old and the last new row of each key that may differ. Give it the
    /// spans in order. `new` is `None` for units before the rerun, whose rows stay as they are.
    pub(super) fn note_last_rows(&mut self, span: &Span, new: Option<&Trail>) -> Result<(), StartError> {
        for (side, trail) in [(Side::Old, span.old), (Side::New, new.unwrap_or(span.old))] {
            visit_rows((self.sink, self.options), trail, span.units.clone(), |_, key, row| {
                if self.doubtful_keys.contains(&key_hash(key)) {
                    self.put(key, &[side as u8], side, row)
                } else {
                    Ok(())
                }
            })?;
        }
        Ok(())
    }

    /// Gives `writer` the rows that put each key right, in the order of the keys.
    pub(super) fn finish(mut self, writer: &mut RowWriter) -> Result<(), StartError> {
        self.write()?;
        let mut key = Vec::new();
        let mut rows = KeyRows::default();
        let mut failure = None;
        let scanned = self.sorted.scan(ROWS, |stored, value| {
            let (key_length, is_new, row): (usize, bool, &[u8]) = codec::decode(value)?;
            let mut add = || {
                if stored[..key_length] != key {
                    rows.end_key(self.options, writer)?;
                    key = stored[..key_length].to_vec();
                }
                rows.add(row, is_new, self.options, writer)
            };
            add().map_err(|error| {
                failure = Some(error);
                StoreError::Preempted
            })
        });
        failure.map_or(Ok(()), Err)?;
        scanned?;
        rows.end_key(self.options, writer)
    }
}

/// The differing rows of one key.
#[derive(Default)]
struct KeyRows {
    /// Each row, and how many times more the rerun has it than the destination.
    rows: Vec<(Vec<u8>, i64)>,
    old: u64,
    new: u64,
}

impl KeyRows {
    /// A key with more different rows than this has its reversals and new rows written in several rounds.
    const MAX_ROWS: usize = 4096;

    fn add(
        &mut self,
        row: &[u8],
        is_new: bool,
        options: &Corrections,
        writer: &mut RowWriter,
    ) -> Result<(), StartError> {
        let sign = if is_new { 1 } else { -1 };
        match self.rows.last_mut().filter(|(last, _)| last == row) {
            Some((_, surplus)) => *surplus += sign,
            None => {
                if self.rows.len() == Self::MAX_ROWS {
                    self.write(options, writer)?;
                }
                self.rows.push((row.to_vec(), sign));
            }
        }
        Ok(())
    }

    fn write(&mut self, options: &Corrections, writer: &mut RowWriter) -> Result<(), StartError> {
        let has_new_row = self.rows.iter().any(|(_, surplus)| *surplus > 0);
        self.rows.sort_by_key(|(_, surplus)| *surplus > 0);
        for (row, surplus) in self.rows.drain(..) {
            let change = match (surplus > 0, options.replaces) {
                (true, _) => Change::New,
                (false, false) => Change::Reversed,
                (false, true) if has_new_row => Change::Replaced,
                (false, true) => Change::Zeroed,
            };
            *if surplus > 0 { &mut self.new } else { &mut self.old } += surplus.unsigned_abs();
            (0..surplus.unsigned_abs()).try_for_each(|_| writer.add(&row, change))?;
        }
        Ok(())
    }

    fn end_key(&mut self, options: &Corrections, writer: &mut RowWriter) -> Result<(), StartError> {
        self.write(options, writer)?;
        writer.count_key(std::mem::take(&mut self.old), std::mem::take(&mut self.new));
        Ok(())
    }
}
