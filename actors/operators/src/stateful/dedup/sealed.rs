//! The keys of evicted cells: sorted runs in pages, with Bloom filters that save the page read for most new keys.
//!
//! Each page of a run covers an equal part of the range of hashes, so a run needs no index. Stored state depends on
//! that, and on the filter's bits.

use std::collections::VecDeque;
use std::ops::Range;

use bincode::{Decode, Encode};
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use millrace_checkpoint::{StoreError, codec};

use super::Fingerprint;
use crate::stateful::storage::CellStorage;

/// The average number of keys in a page.
pub(super) const PAGE_KEYS: usize = 384;
/// A filter page is as large as a page of keys, so it has 16 bits for each key. One new key in 400 passes it.
const PAGES_PER_FILTER: u64 = 8;

#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Run {
    /// The pages of keys. The filter pages follow them.
    pages: Range<u64>,
    keys: u64,
}

/// Each run has more than twice as many keys as the next.
pub(super) type Runs = Vec<Run>;

#[inline]
fn number(key: &Fingerprint) -> u128 {
    u128::from_be_bytes(*key)
}

impl Run {
    #[inline]
    fn page_of(&self, key: &Fingerprint) -> u64 {
        self.pages.start + (((number(key) >> 64) * u128::from(self.pages.end - self.pages.start)) >> 64) as u64
    }

    #[inline]
    fn filter_of(&self, page: u64) -> u64 {
        self.pages.end + (page - self.pages.start) / PAGES_PER_FILTER
    }

    fn all_pages(&self) -> Range<u64> {
        self.pages.start..self.filter_of(self.pages.end - 1) + 1
    }
}

/// A key's block in its filter page, and its six bits there.
#[inline]
fn filter_bits(key: &Fingerprint) -> (usize, u128) {
    let low = number(key) as u64;
    (((low >> 42) as usize * PAGE_KEYS) >> 22, (0..6).fold(0, |bits, probe| bits | 1 << ((low >> (7 * probe)) & 127)))
}

fn keys_in(value: &[u8]) -> Result<&[Fingerprint], StoreError> {
    Ok(codec::decode::<&[u8]>(value)?.as_chunks().0)
}

/// The pages of one cell that have been read.
#[derive(Default)]
pub(super) struct PageCache {
    pages: HashTable<(u64, Box<[Fingerprint]>)>,
    bytes: usize,
}

impl PageCache {
    pub(super) fn memory(&self) -> usize {
        self.pages.allocation_size() + self.bytes
    }

    #[inline]
    fn page(&mut self, page: u64, storage: &CellStorage<Runs>) -> Result<&[Fingerprint], StoreError> {
        let hash = |page: u64| page.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Ok(match self.pages.entry(hash(page), |known| known.0 == page, |known| hash(known.0)) {
            Entry::Occupied(known) => &known.into_mut().1,
            Entry::Vacant(absent) => {
                let keys = Box::from(keys_in(&storage.page(page)?)?);
                self.bytes += size_of_val(&*keys);
                &absent.insert((page, keys)).into_mut().1
            }
        })
    }

    pub(super) fn contains(&mut self, key: &Fingerprint, storage: &CellStorage<Runs>) -> Result<bool, StoreError> {
        let (block, bits) = filter_bits(key);
        for run in &storage.header.summary {
            let page = run.page_of(key);
            if self.page(run.filter_of(page), storage)?.get(block).is_none_or(|block| number(block) & bits == bits)
                && self.page(page, storage)?.binary_search_by_key(&number(key), number).is_ok()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Merges `latest`, which must fill at least a page, with the smaller runs into a new run. It works a page at a time.
pub(super) fn seal(mut latest: Vec<Fingerprint>, storage: &mut CellStorage<Runs>) -> Result<(), StoreError> {
    latest.sort_unstable_by_key(number);
    let runs = &mut storage.header.summary;
    let mut keys = latest.len() as u64;
    let first = runs.last().map_or(0, |run| run.all_pages().end);
    // For each input of the merge: the keys that are read but not yet written, and the unread pages.
    let mut inputs = vec![(VecDeque::from(latest), 0..0)];
    let mut merged = Vec::new();
    while let Some(run) = runs.pop_if(|run| run.keys <= 2 * keys) {
        keys += run.keys;
        merged.push(run.all_pages());
        inputs.push((VecDeque::new(), run.pages));
    }
    let run = Run { pages: first..first + keys / PAGE_KEYS as u64, keys };
    runs.push(run.clone());
    merged.into_iter().for_each(|pages| storage.delete_pages(pages));

    let mut content = Vec::new();
    let mut filter = [0; PAGE_KEYS];
    for page in run.pages.clone() {
        content.clear();
        for (pending, unread) in &mut inputs {
            while pending.back().is_none_or(|key| run.page_of(key) <= page)
                && let Some(next) = unread.next()
            {
                pending.extend(keys_in(&storage.page(next)?)?);
            }
            content.extend(pending.drain(..pending.partition_point(|key| run.page_of(key) <= page)));
        }
        content.sort_by_key(number);
        storage.put_page(page, codec::encode(content.as_flattened()))?;
        content.iter().map(filter_bits).for_each(|(block, bits)| filter[block] |= bits);
        if page + 1 == run.pages.end || run.filter_of(page + 1) != run.filter_of(page) {
            let blocks = std::mem::replace(&mut filter, [0; PAGE_KEYS]).map(u128::to_be_bytes);
            storage.put_page(run.filter_of(page), codec::encode(blocks.as_flattened()))?;
        }
    }
    Ok(())
}
