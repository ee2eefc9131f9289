//! The functions that keep bytes for a key. No bytes stand for no records.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use millrace_checkpoint::StoreError;
use millrace_lookup::Keys;
use xxhash_rust::xxh3::xxh3_128;

use super::records;
use crate::stateful::Share;

/// A time that sorts as bytes.
const STAMP_BYTES: usize = size_of::<i64>();
pub(super) const HASH_BYTES: usize = size_of::<u128>();

/// Stands for a value that its step did not have yet when some of the records came, and shows as NULL.
pub(crate) const UNKNOWN_STRING: &[u8] = &[u8::MAX];

/// Each has its argument's position among those of the step.
pub(crate) enum Gatherer {
    /// The time of a record, and its value. Of two with one time, the earlier arrival is the first.
    First(usize),
    Last(usize),
    /// For values that are no numbers.
    Min(usize),
    Max(usize),
    /// A block that counts the hashes that were left when repeats were last removed, and then a hash of each value.
    /// Without hashes, the block is the result.
    Distinct(usize),
    Records(Kept),
}

/// Whole records, each behind the bytes that it sorts by.
pub(crate) struct Kept {
    pub(crate) fields: Range<usize>,
    /// Each with whether it is descending.
    pub(crate) order: Vec<(usize, bool)>,
    /// For one side of a join: a condition, and what it is for the records of that side.
    pub(crate) side: Option<(usize, bool)>,
}

/// What stands in for the order of a join's record whose key has a NULL, and so equals no other.
pub(crate) const MATCHES_NOTHING: &[u8] = &[1];

fn encode(columns: &[ArrayRef], share: &Share) -> Keys {
    Keys::encode(columns, share.rows.iter().copied())
}

impl Kept {
    /// For each of the share's rows. NULLs come last either way.
    pub(crate) fn ranks(&self, share: &Share) -> Keys {
        let columns = Vec::from_iter(self.order.iter().map(|(at, _)| encode(&share.arguments[*at..=*at], share)));
        let mut ranks = Keys::default();
        let mut rank = Vec::new();
        for (position, row) in share.rows.iter().enumerate() {
            rank.clear();
            for (column, (_, is_descending)) in columns.iter().zip(&self.order) {
                let (tag, value) = column.get(position).split_at(1);
                rank.extend(
                    tag.iter().copied().chain(value.iter().map(|byte| if *is_descending { !byte } else { *byte })),
                );
            }
            let matches_nothing = self.side.is_some() && share.key.iter().any(|column| column.is_null(*row));
            ranks.push(if matches_nothing { MATCHES_NOTHING } else { &rank });
        }
        ranks
    }

    /// The rank and the fields of each record in these bytes, as places in them.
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

impl Gatherer {
    /// What each of the share's rows brings.
    pub(super) fn contribute(&self, share: &Share) -> Keys {
        let mut all = Keys::default();
        let mut bytes = Vec::new();
        let mut each = |write: &mut dyn FnMut(usize, usize, &mut Vec<u8>)| {
            for (position, row) in share.rows.iter().enumerate() {
                bytes.clear();
                write(position, *row, &mut bytes);
                all.push(&bytes);
            }
        };
        match self {
            Self::Records(kept) => {
                let ranks = kept.ranks(share);
                let fields = encode(&share.arguments[kept.fields.clone()], share);
                let side = kept.side.map(|(at, wanted)| (share.arguments[at].as_boolean(), wanted));
                each(&mut |position, row, out| {
                    if side.is_none_or(|(sides, wanted)| sides.value(row) == wanted) {
                        records::write_bytes(out, ranks.get(position));
                        records::write_bytes(out, fields.get(position));
                    }
                });
            }
            Self::First(at) | Self::Last(at) | Self::Min(at) | Self::Max(at) | Self::Distinct(at) => {
                let nulls = share.arguments[*at].nulls();
                let values = encode(&share.arguments[*at..=*at], share);
                each(&mut |position, row, out| match self {
                    _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => {}
                    Self::Distinct(_) => {
                        out.extend([1, xxh3_128(values.get(position))].map(u128::to_le_bytes).as_flattened())
                    }
                    Self::Min(_) | Self::Max(_) => out.extend_from_slice(values.get(position)),
                    _ => {
                        out.extend_from_slice(&(share.event_time(row).unwrap_or(0) ^ i64::MIN).to_be_bytes());
                        out.extend_from_slice(values.get(position));
                    }
                });
            }
        }
        all
    }

    /// Whether it takes more room with more records.
    pub(super) fn grows(&self) -> bool {
        matches!(self, Self::Distinct(_) | Self::Records(_))
    }

    pub(super) fn combine(&self, held: &mut Vec<u8>, added: &[u8]) {
        let replaces = match self {
            _ if held.is_empty() || added.is_empty() => held.is_empty(),
            _ if held == UNKNOWN_STRING || added == UNKNOWN_STRING => added == UNKNOWN_STRING,
            Self::First(_) => added.get(..STAMP_BYTES) < held.get(..STAMP_BYTES),
            Self::Last(_) => added.get(..STAMP_BYTES) >= held.get(..STAMP_BYTES),
            Self::Min(_) => *added < **held,
            Self::Max(_) => *added > **held,
            Self::Records(_) => return held.extend_from_slice(added),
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

    /// Adds its result, encoded like a key of one column.
    pub(super) fn finish(&self, held: &[u8], out: &mut Keys) {
        match self {
            _ if held == UNKNOWN_STRING => out.push(&[Keys::NULL]),
            Self::Distinct(_) => {
                let count = held.try_into().map_or_else(|_| distinct(held).len() as u128, u128::from_le_bytes);
                out.push(&Keys::int(count as i64));
            }
            _ if held.is_empty() => out.push(&[Keys::NULL]),
            Self::First(_) | Self::Last(_) => out.push(held.get(STAMP_BYTES..).unwrap_or_default()),
            _ => out.push(held),
        }
    }
}

/// Those in the string of a `count(DISTINCT)`, perhaps with repeats.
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
