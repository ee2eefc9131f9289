//! A cache of the items that a store has on disk for recently probed keys. It also caches misses.
//!
//! It has two generations. When the young one has half of the budget it becomes the old one, and the old one is dropped.
//! A key that is found among the old is copied to the young. So no key needs an allocation or a list node of its own.

use crate::{KeyTable, Keys, WARM_RUN, key_hash};

/// Each has its own generations, so that a table which grows copies only a small part of the cache.
const PARTS: usize = if cfg!(test) { 2 } else { 16 };

struct Generation {
    /// From a key to where its block starts and ends.
    table: KeyTable,
    blocks: Vec<u8>,
}

impl Default for Generation {
    fn default() -> Self {
        Self { table: KeyTable::new(size_of::<[u32; 2]>(), 0), blocks: Vec::new() }
    }
}

impl Generation {
    fn bytes(&self) -> usize {
        if self.table.count() == 0 { 0 } else { self.table.used_memory() + self.blocks.len() }
    }

    fn get(&self, hash: u64, key: &[u8]) -> Option<&[u8]> {
        let ends = self.table.payload(self.table.find(hash, key)?).as_chunks().0;
        Some(&self.blocks[u32::from_le_bytes(ends[0]) as usize..u32::from_le_bytes(ends[1]) as usize])
    }

    fn put(&mut self, hash: u64, key: &[u8], block: &[u8]) {
        if let (entry, true) = self.table.find_or_insert(hash, key) {
            let ends = [self.blocks.len(), self.blocks.len() + block.len()].map(|end| (end as u32).to_le_bytes());
            self.table.payload_mut(entry).copy_from_slice(ends.as_flattened());
            self.blocks.extend_from_slice(block);
        }
    }
}

#[derive(Default)]
struct Part {
    young: Generation,
    old: Generation,
}

impl Part {
    fn trim(&mut self, capacity: usize) {
        // The places of blocks have 32 bits.
        if self.young.bytes() > (capacity / 2).min(1 << 31) {
            self.old = std::mem::take(&mut self.young);
        }
        if self.young.bytes() + self.old.bytes() > capacity {
            self.old = Generation::default();
        }
    }
}

/// Keys of one layer, as the cache knows them. Layers never change, so no entry goes stale.
pub(crate) struct LayerKeys {
    keys: Keys,
    hashes: Vec<u64>,
}

impl LayerKeys {
    pub(crate) fn new(layer: u64, keys: &Keys) -> Self {
        let mut marked = Keys::with_capacity(keys.count(), keys.bytes() + keys.count() * size_of::<u64>());
        for key in keys.iter() {
            marked.push_with(|out| {
                out.extend_from_slice(&layer.to_le_bytes());
                out.extend_from_slice(key);
            });
        }
        Self { hashes: marked.iter().map(key_hash).collect(), keys: marked }
    }

    fn part(&self, at: usize) -> usize {
        (self.hashes[at] >> (u64::BITS - PARTS.ilog2())) as usize
    }

    /// Divides these positions into runs that are short enough to prefetch, and that each belong to one part.
    fn runs<'p>(&self, positions: &'p mut [usize]) -> impl Iterator<Item = (usize, &'p [usize], Vec<u64>)> {
        positions.sort_unstable_by_key(|at| self.part(*at));
        let runs =
            positions.chunk_by(|one, next| self.part(*one) == self.part(*next)).flat_map(|all| all.chunks(WARM_RUN));
        runs.map(|run| (self.part(run[0]), run, run.iter().map(|at| self.hashes[*at]).collect()))
    }
}

#[derive(Default)]
pub(crate) struct Cache {
    parts: [Part; PARTS],
    part_capacity: usize,
}

impl Cache {
    pub(crate) fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.young.bytes() + part.old.bytes()).sum()
    }

    pub(crate) fn resize(&mut self, capacity: usize) {
        self.part_capacity = capacity / PARTS;
        self.parts.iter_mut().for_each(|part| part.trim(self.part_capacity));
    }

    /// Passes the position and the block of each known key to `take`. Returns the positions of the other keys.
    pub(crate) fn get(&mut self, keys: &LayerKeys, mut take: impl FnMut(usize, &[u8])) -> Vec<usize> {
        let mut unknown = Vec::new();
        for (part, run, hashes) in keys.runs(&mut Vec::from_iter(0..keys.hashes.len())) {
            let part = &mut self.parts[part];
            part.young.table.warm(&hashes);
            part.old.table.warm(&hashes);
            for (at, hash) in run.iter().copied().zip(hashes) {
                let key = keys.keys.get(at);
                if let Some(block) = part.young.get(hash, key) {
                    take(at, block);
                } else if let Some(block) = part.old.get(hash, key) {
                    take(at, block);
                    part.young.put(hash, key, block);
                } else {
                    unknown.push(at);
                }
            }
            part.trim(self.part_capacity);
        }
        unknown
    }

    /// `blocks` has an entry for every key. Only those at `positions` are cached.
    pub(crate) fn put(&mut self, keys: &LayerKeys, positions: &mut [usize], blocks: &[Vec<u8>]) {
        for (part, run, hashes) in keys.runs(positions) {
            let part = &mut self.parts[part];
            part.young.table.warm(&hashes);
            for (at, hash) in run.iter().zip(hashes) {
                part.young.put(hash, keys.keys.get(*at), &blocks[*at]);
                part.trim(self.part_capacity);
            }
        }
    }
}
