//! Counts a fold's distinct values incrementally. A stitch needs the count after every record.

use std::borrow::Cow;
use std::collections::HashSet;

use super::bytes_accumulator::{HASH_BYTES, hashes};
use super::{BytesAccumulator, Folded, Layout};

/// Up to this many hashes, counting them again each time is just as quick.
const FEW_HASHES: usize = if cfg!(test) { 3 } else { 16 };

struct Counted {
    /// The position among the layout's strings.
    position: usize,
    hashes: HashSet<u128>,
    /// The number of hashes, encoded as a string that has a count and no hashes.
    count: [u8; HASH_BYTES],
}

/// A cache. The fold has all the hashes too.
#[derive(Default)]
pub(crate) struct DistinctCounts(Vec<Counted>);

impl DistinctCounts {
    /// Updates the counts after the strings `added` were added to the fold.
    pub(in crate::stateful) fn follow<'s>(
        &mut self,
        layout: &Layout,
        folded: &Folded,
        added: impl Iterator<Item = &'s [u8]>,
    ) {
        for (position, (((_, accumulator), held), added)) in
            layout.strings.iter().zip(&folded.strings).zip(added).enumerate()
        {
            if let Some(counted) = self.0.iter_mut().find(|counted| counted.position == position) {
                counted.hashes.extend(hashes(added));
            } else if matches!(accumulator, BytesAccumulator::Distinct(_)) && held.len() > FEW_HASHES * HASH_BYTES {
                self.0.push(Counted { position, hashes: hashes(held).collect(), count: [0; HASH_BYTES] });
            }
        }
        self.0.iter_mut().for_each(|counted| counted.count = (counted.hashes.len() as u128).to_le_bytes());
    }

    /// The fold's strings, with a count in place of many hashes. They give the same values, but cannot be added to.
    pub(in crate::stateful) fn strings<'a>(&'a self, folded: &'a Folded) -> impl Iterator<Item = &'a [u8]> {
        folded.strings().enumerate().map(|(position, held)| {
            self.0.iter().find(|counted| counted.position == position).map_or(held, |counted| &counted.count)
        })
    }

    /// The fold with those strings.
    pub(in crate::stateful) fn shown<'a>(&self, folded: &'a Folded) -> Cow<'a, Folded> {
        if self.0.is_empty() {
            return Cow::Borrowed(folded);
        }
        Cow::Owned(Folded {
            numbers: folded.numbers.clone(),
            strings: self.strings(folded).map(<[u8]>::to_vec).collect(),
        })
    }

    pub(in crate::stateful) fn memory(&self) -> usize {
        self.0.iter().map(|counted| counted.hashes.capacity() * HASH_BYTES).sum()
    }
}
