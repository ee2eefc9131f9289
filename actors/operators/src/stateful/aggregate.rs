//! `aggregate`.

use std::hint::black_box;
use std::sync::Arc;

use millrace_checkpoint::{StoreError, codec};
use millrace_config::{Node, all};
use millrace_formats::{Field, Type};
use millrace_lookup::{Entry, KeyTable, Keys, WARM_RUN, key_hash};

use super::accumulator::{Accumulator, Held};
use super::cells::{CHUNK_ENTRIES, Cell, Cells};
use super::timeline::Retention;
use super::window::Tumbling;
use super::{Keyed, Kind, Share};
use crate::Refusal;
use crate::expr::{Expression, Scope};
use crate::pass::Reason;
use crate::stream::Stream;

const HELD_BYTES: usize = size_of::<Held>();

pub(super) struct Aggregate {
    pub(super) values: Vec<Accumulator>,
}

/// For each value, the hash of its signature, and what it is over no records. Chunks name their values by these hashes,
/// so values can be added and reordered.
type Layout = Arc<[(u64, Held)]>;

impl Aggregate {
    /// Rows have `window_start`, `window_end`, the key, the values and `late`.
    pub(super) fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Keyed> {
        *output = Stream::of(None);
        let options = node.fields(&["by", "window", "values"])?;
        let by = options.or("by", Vec::new(), |by| scope.stream.read_fields(by));
        let window = options.required("window").and_then(|window| read_window(window, scope));
        let entries = options.required("values").and_then(Node::entries)?;
        let values = all(entries.iter().map(|(name, value)| Accumulator::read(name.text()?, value, scope)));
        let (by, values) = (by?, values?);

        let mut fields = vec![Field::new("window_start", Type::Timestamp), Field::new("window_end", Type::Timestamp)];
        fields.extend(scope.stream.schema.project(&by).fields);
        fields.extend(values.iter().map(|value| Field::new(&value.name, value.ty)));
        fields.push(Field::new("late", Type::Bool));
        if let Some(at) = (1..fields.len()).find(|at| fields[..*at].iter().any(|field| field.name == fields[*at].name))
        {
            let help = "a row has window_start, window_end, the fields of `by`, the values and late";
            return node.refuse(format!("this step's rows would have `{}` twice", fields[at].name), help);
        }
        *output = Stream::of(Some(millrace_formats::Schema { fields }));

        let key = by.into_iter().map(|position| Expression::field(position, scope.stream)).collect();
        let (buckets, time, retention) = window?;
        Some(Keyed { key, time, buckets, retention, kind: Kind::Aggregate(Self { values }) })
    }

    pub(super) fn layout(&self) -> Layout {
        self.values.iter().map(|value| (key_hash(value.signature().as_bytes()), value.empty())).collect()
    }

    pub(super) fn arguments(&self) -> impl Iterator<Item = Option<&Expression>> {
        self.values.iter().map(|value| value.argument.as_ref())
    }

    pub(super) fn signatures(&self) -> Vec<String> {
        let mut signatures: Vec<String> = self.values.iter().map(Accumulator::signature).collect();
        signatures.sort();
        signatures
    }

    pub(super) fn push(&self, cells: &mut Cells<Totals>, share: &Share) -> Result<Vec<Refusal>, StoreError> {
        let keys = Keys::encode(&share.key, share.rows.iter().copied());
        let hashes: Vec<u64> = keys.iter().map(key_hash).collect();
        let inputs: Vec<(&Accumulator, Vec<Held>)> = (self.values.iter().zip(&share.arguments))
            .map(|(value, argument)| (value, value.contributions(argument.as_ref(), &share.rows)))
            .collect();
        let (mut refusals, mut updated) = (Vec::new(), vec![0; inputs.len()]);
        for run in &share.runs {
            let totals = cells.get(&run.bucket, run.shard)?;
            for start in run.positions.clone().step_by(WARM_RUN) {
                let positions = start..run.positions.end.min(start + WARM_RUN);
                totals.table.warm(&hashes[positions.clone()]);
                for position in positions {
                    let (entry, is_new) = totals.table.find_or_insert(hashes[position], keys.get(position));
                    // Nothing is stored until every value is known to fit, so that a reject leaves no trace.
                    let overflowed = inputs.iter().zip(totals.values(entry)).zip(&mut updated).find_map(|input| {
                        let (((value, added), held), updated) = input;
                        let combined =
                            if is_new { Some(added[position]) } else { value.combine(held, added[position]) };
                        *updated = combined.unwrap_or_default();
                        combined.is_none().then_some(&value.name)
                    });
                    match overflowed {
                        None => totals.change(entry, &updated),
                        Some(name) => {
                            let detail = format!("overflow, in the aggregate `{name}`");
                            refusals.push(Refusal { row: share.rows[position], reason: Reason::Expression, detail });
                        }
                    }
                }
            }
        }
        Ok(refusals)
    }
}

fn read_window(node: &Node, scope: Scope) -> Option<(Tumbling, Expression, Retention)> {
    let options = node.fields(&["tumbling", "time", "lateness"])?;
    let length = options.required("tumbling").and_then(|length| match length.duration()? {
        duration if duration.is_zero() => length.refuse("a window cannot be of length zero", ""),
        duration => Some(duration.as_micros() as i64),
    });
    let time = options.required("time").and_then(|time| Expression::read_as(time, scope, Type::Timestamp));
    let lateness = options.or("lateness", Default::default(), Node::duration);
    Some((Tumbling::new(length?, scope.zone), time?, Retention::Lateness(lateness?.as_micros() as i64)))
}

/// Each key's values in one shard of one window. A payload is the values, and a byte that is set while they are unlogged.
pub(super) struct Totals {
    pub(super) table: KeyTable,
    layout: Layout,
    unlogged: Vec<Entry>,
}

impl Totals {
    #[inline]
    pub(super) fn values(&self, entry: Entry) -> impl Iterator<Item = Held> {
        self.table.payload(entry).as_chunks().0.iter().map(|bytes| Held::from_le_bytes(*bytes))
    }

    /// Returns the mark that says whether the entry is unlogged.
    #[inline]
    fn store(&mut self, entry: Entry, values: &[Held]) -> &mut u8 {
        let (held, mark) = self.table.payload_mut(entry).as_chunks_mut::<HELD_BYTES>();
        held.iter_mut().zip(values).for_each(|(held, value)| *held = value.to_le_bytes());
        &mut mark[0]
    }

    #[inline]
    fn change(&mut self, entry: Entry, values: &[Held]) {
        if std::mem::replace(self.store(entry, values), 1) == 0 {
            self.unlogged.push(entry);
        }
    }
}

impl Cell for Totals {
    type Layout = Layout;

    fn new(layout: &Layout) -> Self {
        Self { table: KeyTable::new(layout.len() * HELD_BYTES + 1, 0), layout: layout.clone(), unlogged: Vec::new() }
    }

    fn restore(&mut self, chunk: &[u8]) -> Result<usize, StoreError> {
        let (ids, keys, values): (Vec<u64>, Vec<&[u8]>, Vec<Held>) = codec::decode(chunk)?;
        let positions: Option<Vec<usize>> =
            ids.iter().map(|id| self.layout.iter().position(|(known, _)| known == id)).collect();
        let Some(positions) = positions.filter(|_| values.len() == keys.len() * ids.len()) else {
            return Err(StoreError::damaged("an aggregate's state has other values than its step"));
        };
        let (mut row, mut values): (Vec<Held>, _) =
            (self.layout.iter().map(|(_, empty)| *empty).collect(), values.into_iter());
        for key in &keys {
            positions.iter().zip(values.by_ref()).for_each(|(position, value)| row[*position] = value);
            let (entry, _) = self.table.find_or_insert(key_hash(key), key);
            self.store(entry, &row);
        }
        Ok(keys.len())
    }

    fn entries(&self) -> usize {
        self.table.count()
    }

    fn changed(&self) -> usize {
        self.unlogged.len()
    }

    fn encode(&mut self, is_snapshot: bool) -> Vec<Vec<u8>> {
        let unlogged = std::mem::take(&mut self.unlogged);
        let entries = if is_snapshot { self.table.entries().collect() } else { unlogged };
        let ids: Vec<u64> = self.layout.iter().map(|(id, _)| *id).collect();
        let encode = |chunk: &[Entry]| {
            let mut values = Vec::with_capacity(chunk.len() * self.layout.len());
            for run in chunk.chunks(WARM_RUN) {
                black_box(run.iter().fold(0, |all, entry| all ^ self.table.warm_entry(*entry)));
                for entry in run {
                    values.extend(self.values(*entry));
                    self.table.payload_mut(*entry)[self.layout.len() * HELD_BYTES] = 0;
                }
            }
            let keys: Vec<&[u8]> = chunk.iter().map(|entry| self.table.key(*entry)).collect();
            codec::encode(&(&ids, keys, values))
        };
        entries.chunks(CHUNK_ENTRIES).map(encode).collect()
    }
}
