//! The aggregate functions that keep a string of bytes for each key. An empty string stands for no records.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use millrace_checkpoint::StoreError;
use millrace_lookup::Keys;
use xxhash_rust::xxh3::xxh3_128;

use super::percentile::{self, Percentile};
use super::{best, compacting, records};
use crate::stateful::GroupInput;

/// The size of a time, encoded so that its bytes sort like it.
const STAMP_BYTES: usize = size_of::<i64>();
pub(super) const HASH_BYTES: usize = size_of::<u128>();

/// The most that one `collect` may keep for a key. The whole list becomes one field of one row.
const MAX_COLLECT_BYTES: usize = if cfg!(test) { 1 << 20 } else { 64 << 20 };
/// The most that one percentile may keep for a key. That is room for 8 million distinct numbers.
const MAX_PERCENTILE_BYTES: usize = if cfg!(test) { 1 << 20 } else { 256 << 20 };

/// Stands for a value that was added to the step after some of the key's records had arrived. It is emitted as NULL.
pub(crate) const UNKNOWN_STRING: &[u8] = &[u8::MAX];

/// The number in a variant is the argument's position among the step's arguments.
pub(crate) enum BytesAccumulator {
    /// Keeps a record's time and its value. Of two records with the same time, the one that arrived earlier is first.
    First(usize),
    Last(usize),
    /// `Min` and `Max` are for the types that are neither numbers nor times.
    Min(usize),
    Max(usize),
    /// Keeps a count and then a hash of each value. The count is the number of hashes after repeats were last removed.
    /// If no hashes follow, the count is the result.
    Distinct(usize),
    /// Keeps each record's time and value, after their length, in the order of arrival. An empty item marks that an
    /// interim row has had the values before it.
    Collect(usize),
    Percentile(usize, Percentile),
    Records(RecordList),
    /// Keeps only so many records, those that sort first.
    Best(RecordList, usize),
}

/// Keeps whole records, each preceded by its rank: the bytes that it sorts by.
pub(crate) struct RecordList {
    pub(crate) fields: Range<usize>,
    /// The positions of the arguments to sort by, each with whether it is descending.
    pub(crate) order: Vec<(usize, bool)>,
    /// For one side of a join: the position of the `side()` argument, and its value in that side's records.
    pub(crate) side: Option<(usize, bool)>,
}

/// The rank of a join's record whose key has a NULL, and so matches no other record.
pub(crate) const MATCHES_NOTHING: &[u8] = &[1];

impl RecordList {
    /// Each row's rank and fields, or nothing for a row of the other side. NULLs come last in both directions.
    fn contribute(&self, input: &GroupInput, begin: impl Fn(&mut Vec<u8>)) -> Keys {
        let side = self.side.map(|(at, wanted)| (input.arguments[at].as_boolean(), wanted));
        let is_own = |row: &usize| side.is_none_or(|(sides, wanted)| sides.value(*row) == wanted);
        let own = Vec::from_iter(input.rows.iter().copied().filter(is_own));
        let encode = |columns: &[ArrayRef]| Keys::encode(columns, own.iter().copied());
        let order = Vec::from_iter(self.order.iter().map(|(at, _)| encode(&input.arguments[*at..=*at])));
        let fields = encode(&input.arguments[self.fields.clone()]);
        let key_nulls = input.key.iter().filter(|_| side.is_some()).filter_map(|column| column.nulls());
        let key_nulls = Vec::from_iter(key_nulls);
        let mut all = Keys::with_capacity(input.rows.len(), fields.bytes() + 2 * own.len());
        let mut rank = Vec::new();
        let mut own = own.iter().enumerate().peekable();
        for row in &input.rows {
            all.push_with(|out| {
                begin(out);
                let Some((position, _)) = own.next_if(|(_, next)| *next == row) else { return };
                rank.clear();
                for (column, (_, is_descending)) in order.iter().zip(&self.order) {
                    let (tag, value) = column.get(position).split_at(1);
                    rank.extend(
                        tag.iter().copied().chain(value.iter().map(|byte| if *is_descending { !byte } else { *byte })),
                    );
                }
                let matches_nothing = key_nulls.iter().any(|nulls| nulls.is_null(*row));
                records::write_bytes(out, if matches_nothing { MATCHES_NOTHING } else { &rank });
                records::write_bytes(out, fields.get(position));
            });
        }
        all
    }

    /// Appends the byte ranges of each record's rank and fields to `out`.
    pub(crate) fn split(bytes: &[u8], out: &mut Vec<[Range<usize>; 2]>) -> Result<(), StoreError> {
        let mut rest = bytes;
        while !rest.is_empty() {
            let mut next = || {
                let length = records::read_bytes(&mut rest)?.len();
                Ok::<_, StoreError>(bytes.len() - rest.len() - length..bytes.len() - rest.len())
            };
            out.push([next()?, next()?]);
        }
        Ok(())
    }
}

impl BytesAccumulator {
    /// The contribution of each row.
    pub(super) fn contribute(&self, input: &GroupInput) -> Keys {
        let argument = match self {
            Self::Records(kept) => return kept.contribute(input, |_| {}),
            Self::Best(kept, _) => return kept.contribute(input, compacting::begin),
            Self::First(at)
            | Self::Last(at)
            | Self::Min(at)
            | Self::Max(at)
            | Self::Distinct(at)
            | Self::Collect(at)
            | Self::Percentile(at, _) => &input.arguments[*at..=*at],
        };
        let nulls = argument[0].nulls();
        let stamp = |row| (input.event_time(row).unwrap_or(0) ^ i64::MIN).to_be_bytes();
        let values = Keys::encode(argument, input.rows.iter().copied());
        let mut all = Keys::with_capacity(values.count(), values.bytes() + values.count() * STAMP_BYTES);
        for (row, value) in input.rows.iter().copied().zip(values.iter()) {
            all.push_with(|out| match self {
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => {}
                Self::Distinct(_) => out.extend([1, xxh3_128(value)].map(u128::to_le_bytes).as_flattened()),
                Self::Min(_) | Self::Max(_) => out.extend_from_slice(value),
                Self::Percentile(..) => percentile::contribute(out, value),
                _ => {
                    if matches!(self, Self::Collect(_)) {
                        records::write_length(out, STAMP_BYTES + value.len());
                    }
                    out.extend_from_slice(&stamp(row));
                    out.extend_from_slice(value);
                }
            });
        }
        all
    }

    /// Whether the string grows with the number of records, and has no limit of its own.
    pub(super) fn shares_limit(&self) -> bool {
        matches!(self, Self::Distinct(_) | Self::Records(_) | Self::Best(..))
    }

    pub(super) fn own_limit(&self) -> Option<usize> {
        match self {
            Self::Collect(_) => Some(MAX_COLLECT_BYTES),
            Self::Percentile(..) => Some(MAX_PERCENTILE_BYTES),
            _ => None,
        }
    }

    pub(super) fn combine(&self, held: &mut Vec<u8>, added: &[u8]) {
        let replaces = match self {
            _ if held.is_empty() || added.is_empty() => !added.is_empty(),
            _ if held == UNKNOWN_STRING || added == UNKNOWN_STRING => added == UNKNOWN_STRING,
            Self::First(_) => added.get(..STAMP_BYTES) < held.get(..STAMP_BYTES),
            Self::Last(_) => added.get(..STAMP_BYTES) >= held.get(..STAMP_BYTES),
            Self::Min(_) => *added < **held,
            Self::Max(_) => *added > **held,
            Self::Collect(_) | Self::Records(_) => return held.extend_from_slice(added),
            Self::Percentile(..) => return percentile::combine(held, added),
            Self::Best(_, count) => return best::combine(held, added, *count),
            Self::Distinct(_) => {
                held.extend_from_slice(added.get(HASH_BYTES..).unwrap_or_default());
                let counted = held.first_chunk().map_or(0, |count| u128::from_le_bytes(*count)) as usize;
                if held.len() / HASH_BYTES > counted + counted / 2 + 4 {
                    let hashes = distinct(held);
                    *held = [hashes.len() as u128].into_iter().chain(hashes).flat_map(u128::to_le_bytes).collect();
                }
                return;
            }
        };
        if replaces {
            added.clone_into(held);
        }
    }

    /// Notes that an interim row has had the values so far.
    pub(super) fn mark_reported(&self, held: &mut Vec<u8>) {
        if matches!(self, Self::Collect(_)) && held != UNKNOWN_STRING {
            records::write_bytes(held, &[]);
        }
    }

    /// Drops the values that an interim row has had.
    pub(super) fn keep_unreported(&self, held: &mut Vec<u8>) {
        if matches!(self, Self::Collect(_)) && held != UNKNOWN_STRING {
            let items = Vec::from_iter(collected(held));
            let mut unreported = Vec::new();
            let after_last_mark = items.rsplit(|item| item.is_empty()).next().unwrap_or_default();
            after_last_mark.iter().for_each(|item| records::write_bytes(&mut unreported, item));
            *held = unreported;
        }
    }

    /// Appends the result, encoded like a key of one column.
    pub(super) fn finish(&self, held: &[u8], out: &mut Keys) {
        match self {
            Self::Percentile(_, percentile) => percentile.finish(if held == UNKNOWN_STRING { &[] } else { held }, out),
            _ if held == UNKNOWN_STRING => out.push(&[Keys::NULL]),
            Self::Distinct(_) => {
                let count = held.try_into().map_or_else(|_| distinct(held).len() as u128, u128::from_le_bytes);
                out.push(&Keys::int(count as i64));
            }
            Self::Collect(_) => {
                let mut items = Vec::from_iter(collected(held).filter_map(|item| item.split_at_checked(STAMP_BYTES)));
                // The sort is stable, so records with the same time stay in the order of their arrival.
                items.sort_by_key(|(stamp, _)| *stamp);
                out.push_list(items.into_iter().map(|(_, value)| value));
            }
            _ if held.is_empty() => out.push(&[Keys::NULL]),
            Self::First(_) | Self::Last(_) => out.push(held.get(STAMP_BYTES..).unwrap_or_default()),
            Self::Min(_) | Self::Max(_) | Self::Records(_) | Self::Best(..) => out.push(held),
        }
    }
}

/// The items in the string of a `collect`.
fn collected(mut held: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || if held.is_empty() { None } else { records::read_bytes(&mut held).ok() })
}

/// The hashes in the string of a `count(DISTINCT)`, possibly with repeats.
pub(super) fn hashes(held: &[u8]) -> impl Iterator<Item = u128> {
    held.as_chunks().0.iter().skip(1).map(|hash| u128::from_le_bytes(*hash))
}

fn distinct(held: &[u8]) -> Vec<u128> {
    let mut hashes = Vec::from_iter(hashes(held));
    // The stable sort is the one that profits from a sorted start.
    hashes.sort();
    hashes.dedup();
    hashes
}
