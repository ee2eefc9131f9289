//! What a store's tables on disk have for the keys that were asked for lately. Having nothing is an answer too.

use lru::LruCache;

/// The list node, the slot in the map, and what the allocator rounds up to.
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

    fn spell(&mut self, layer: u64, key: &[u8]) {
        self.scratch.clear();
        self.scratch.extend_from_slice(&layer.to_le_bytes());
        self.scratch.extend_from_slice(key);
    }

    pub(crate) fn get(&mut self, layer: u64, key: &[u8]) -> Option<&[u8]> {
        self.spell(layer, key);
        self.blocks.get(&self.scratch[..]).map(|block| &**block)
    }

    pub(crate) fn put(&mut self, layer: u64, key: &[u8], block: &[u8]) {
        self.spell(layer, key);
        if self.blocks.put(self.scratch[..].into(), block.into()).is_none() {
            self.bytes += self.scratch.len() + block.len() + OVERHEAD_BYTES;
            self.resize(self.capacity);
        }
    }
}
