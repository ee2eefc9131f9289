//! An LRU cache of the items that a store has on disk for recently probed keys. It also caches misses.

use lru::LruCache;

/// The memory that an entry needs for its list node, its slot in the map, and the allocator's rounding.
const OVERHEAD_BYTES: usize = 112;

pub(crate) struct Cache {
    /// From a layer's id and a key to a block of items. Layers never change, so no entry goes stale.
    blocks: LruCache<Box<[u8]>, Box<[u8]>>,
    bytes: usize,
    capacity: usize,
    scratch: Vec<u8>,
}

impl Default for Cache {
    fn default() -> Self {
        Self { blocks: LruCache::unbounded(), bytes: 0, capacity: 0, scratch: Vec::new() }
    }
}

impl Cache {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn resize(&mut self, capacity: usize) {
        self.capacity = capacity;
        while self.bytes > capacity
            && let Some((key, block)) = self.blocks.pop_lru()
        {
            self.bytes -= key.len() + block.len() + OVERHEAD_BYTES;
        }
    }

    fn set_scratch_key(&mut self, layer: u64, key: &[u8]) {
        self.scratch.clear();
        self.scratch.extend_from_slice(&layer.to_le_bytes());
        self.scratch.extend_from_slice(key);
    }

    pub(crate) fn get(&mut self, layer: u64, key: &[u8]) -> Option<&[u8]> {
        self.set_scratch_key(layer, key);
        self.blocks.get(&self.scratch[..]).map(|block| &**block)
    }

    pub(crate) fn put(&mut self, layer: u64, key: &[u8], block: &[u8]) {
        self.set_scratch_key(layer, key);
        if self.blocks.put(self.scratch[..].into(), block.into()).is_none() {
            self.bytes += self.scratch.len() + block.len() + OVERHEAD_BYTES;
            self.resize(self.capacity);
        }
    }
}
