//! Keys whose state is too large to read and write whole with every batch.
//!
//! Such a key's entry lists pages, which hold a snapshot of the state and the changes since. The latest changes are in
//! the entry itself. The state stays decoded in memory while it is in use, so a record costs only its own change.

use std::any::Any;
use std::collections::HashMap;

use millrace_checkpoint::{StoreError, codec};

use super::Entry;
use super::entries::Summary;
use crate::stateful::fold::{Layout, records};
use crate::stateful::storage::{CHUNK_BYTES, CellStorage};

/// The most bytes of state or of changes that an entry holds itself.
const INLINE_BYTES: usize = if cfg!(test) { 48 } else { 8 << 10 };
/// The first byte of a large key's entry. Any other entry begins with the length of a number, which is never this high.
const IS_LARGE: u8 = 0xfe;

/// What a window or a stitch keeps for one key.
pub(in crate::stateful) trait State: Any + Send + Sized {
    /// What decoding needs to know about the step, besides the layout.
    type Plan: Copy;

    /// Decodes a state. Empty `bytes` give the state of a new key.
    fn read(layout: &Layout, plan: Self::Plan, bytes: &[u8]) -> Result<Self, StoreError>;

    fn write(&self, out: &mut Vec<u8>);

    /// Reads one change from the front of `changes`, and applies it.
    fn redo(&mut self, layout: &Layout, changes: &mut &[u8]) -> Result<(), StoreError>;

    fn is_empty(&self) -> bool;

    /// Approximately how much more memory the state takes than its stored form.
    fn overhead(&self) -> usize;
}

/// A log of the changes to a state. A small state is written whole, so nothing is logged for it.
#[derive(Default)]
pub(in crate::stateful) struct Changes(Option<Vec<u8>>);

impl Changes {
    #[inline]
    pub(in crate::stateful) fn note(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if let Some(changes) = &mut self.0 {
            write(changes);
        }
    }
}

#[derive(Default)]
pub(super) struct Large {
    pages: Vec<u64>,
    snapshot_bytes: usize,
    paged_bytes: usize,
    /// The bytes that follow the pages, and are stored in the entry.
    tail: Vec<u8>,
    /// The content of the pages, if they had to be read.
    paged: Vec<u8>,
    decoded: Option<Decoded>,
    /// The pages of an earlier snapshot, which are to be deleted.
    spent_pages: Vec<u64>,
}

struct Decoded {
    state: Box<dyn Any + Send>,
    memory: usize,
    /// The number of the last batch that had records for the key.
    used_in: u64,
}

impl Entry {
    /// Takes the key's state out of the entry. Put it back with [`Self::keep`].
    pub(in crate::stateful) fn take<S: State>(
        &mut self,
        layout: &Layout,
        plan: S::Plan,
    ) -> Result<(S, Changes), StoreError> {
        let Some(large) = &mut self.large else {
            return Ok((S::read(layout, plan, &self.value)?, Changes(None)));
        };
        let tail = std::mem::take(&mut large.tail);
        if let Some(decoded) = &mut large.decoded {
            let state = std::mem::replace(&mut decoded.state, Box::new(()));
            return Ok((*state.downcast().expect("a step has one kind of state"), Changes(Some(tail))));
        }
        let mut bytes = std::mem::take(&mut large.paged);
        bytes.extend_from_slice(&tail);
        let (snapshot, mut changes) = (bytes.split_at_checked(large.snapshot_bytes))
            .ok_or_else(|| StoreError::damaged("the stored state of a key is cut short"))?;
        let mut state = S::read(layout, plan, snapshot)?;
        while !changes.is_empty() {
            state.redo(layout, &mut changes)?;
        }
        Ok((state, Changes(Some(tail))))
    }

    /// Deletes the key's state.
    pub(in crate::stateful) fn clear(&mut self) {
        self.value.clear();
        if let Some(large) = &mut self.large {
            large.spent_pages = std::mem::take(&mut large.pages);
            large.decoded = None;
        }
    }

    /// Puts a state into the entry. With `Changes::default()`, it replaces everything that the key had.
    pub(in crate::stateful) fn keep<S: State>(&mut self, state: S, Changes(changes): Changes) {
        self.value.clear();
        // Write a new snapshot only when the changes are as large as the old one, so that the total cost stays linear.
        let is_short = |tail: &Vec<u8>| {
            self.large.as_ref().is_some_and(|large| large.paged_bytes + tail.len() <= 2 * large.snapshot_bytes)
        };
        let tail = changes.filter(is_short).filter(|_| !state.is_empty());
        if tail.is_none() {
            state.write(&mut self.value);
            if self.large.is_none() && self.value.len() <= INLINE_BYTES {
                return;
            }
        }
        let large = self.large.get_or_insert_default();
        let used_in = large.decoded.take().map_or(0, |decoded| decoded.used_in);
        large.tail = match tail {
            Some(tail) => tail,
            None => {
                large.spent_pages = std::mem::take(&mut large.pages);
                large.paged_bytes = 0;
                large.snapshot_bytes = self.value.len();
                if self.value.len() <= INLINE_BYTES {
                    return;
                }
                std::mem::take(&mut self.value)
            }
        };
        let memory = large.paged_bytes + large.tail.len() + state.overhead();
        large.decoded = Some(Decoded { state: Box::new(state), memory, used_in });
    }
}

/// The decoded states of one group's large keys.
pub(in crate::stateful) struct LargeKeys {
    /// By the number of the bucket, and the key.
    states: HashMap<(u64, Vec<u8>), Decoded>,
    memory: usize,
    budget: usize,
    batch: u64,
}

impl LargeKeys {
    pub(in crate::stateful) fn new(budget: usize) -> Self {
        Self { states: HashMap::new(), memory: 0, budget, batch: 0 }
    }

    pub(in crate::stateful) fn memory(&self) -> usize {
        self.memory
    }

    /// How much of the cells' budget the large keys take.
    pub(super) fn claim(&self) -> usize {
        self.memory.min(self.budget)
    }

    pub(super) fn begin_batch(&mut self) {
        self.batch += 1;
    }

    /// If the key is large, loads its pages or its cached state into the entry.
    #[inline]
    pub(super) fn load(
        &mut self,
        key: &[u8],
        entry: &mut Entry,
        storage: &CellStorage<Summary>,
    ) -> Result<(), StoreError> {
        let Some((&IS_LARGE, mut rest)) = entry.value.split_first() else { return Ok(()) };
        let [snapshot_bytes, paged_bytes, count] = records::read_ints(&mut rest)?.map(|number| number as usize);
        let pages = (0..count).map(|_| records::read_ints(&mut rest).map(|[page]| page as u64));
        let pages = pages.collect::<Result<Vec<_>, _>>()?;
        let decoded = self.states.remove(&(storage.address.bucket, key.to_vec()));
        self.memory -= decoded.as_ref().map_or(0, |decoded| decoded.memory);
        let mut paged = Vec::new();
        for page in pages.iter().filter(|_| decoded.is_none()) {
            paged.extend_from_slice(codec::decode(&storage.page(*page)?)?);
        }
        let tail = rest.to_vec();
        let large = Large { pages, snapshot_bytes, paged_bytes, tail, paged, decoded, spent_pages: Vec::new() };
        entry.large = Some(Box::new(large));
        Ok(())
    }

    /// Writes the pages of a large key, and lists them in its entry.
    #[inline]
    pub(super) fn save(
        &mut self,
        key: &[u8],
        entry: &mut Entry,
        has_records: bool,
        storage: &mut CellStorage<Summary>,
    ) -> Result<(), StoreError> {
        let Some(mut large) = entry.large.take() else { return Ok(()) };
        large.spent_pages.iter().for_each(|page| storage.delete_pages(*page..page + 1));
        let Some(mut decoded) = large.decoded.take() else { return Ok(()) };
        if large.tail.len() > INLINE_BYTES {
            for bytes in std::mem::take(&mut large.tail).chunks(CHUNK_BYTES) {
                let page = storage.header.summary.next_page;
                storage.header.summary.next_page += 1;
                storage.put_page(page, codec::encode(bytes))?;
                large.pages.push(page);
                large.paged_bytes += bytes.len();
            }
        }
        entry.value.push(IS_LARGE);
        let sizes = [large.snapshot_bytes, large.paged_bytes, large.pages.len()];
        records::write_ints(&mut entry.value, sizes.map(|number| number as i64));
        records::write_numbers(&mut entry.value, large.pages.iter().map(|page| (*page).into()));
        entry.value.extend_from_slice(&large.tail);
        if has_records {
            decoded.used_in = self.batch;
        }
        self.memory += decoded.memory;
        self.states.insert((storage.address.bucket, key.to_vec()), decoded);
        Ok(())
    }

    /// Evicts the least recently used states. Those of the last batch stay, because a key that exceeds the budget would
    /// otherwise be read again for every batch.
    pub(super) fn trim(&mut self) {
        if self.memory <= self.budget {
            return;
        }
        let idle = self.states.iter().filter(|(_, decoded)| decoded.used_in < self.batch.max(1));
        let mut idle = Vec::from_iter(idle.map(|(owner, decoded)| (decoded.used_in, owner.clone())));
        idle.sort_unstable();
        for (_, owner) in idle {
            if self.memory > self.budget {
                self.memory -= self.states.remove(&owner).map_or(0, |decoded| decoded.memory);
            }
        }
    }
}
