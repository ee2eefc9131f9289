//! A cache of one group's cells of one step, within a memory budget. The least recently used cell is evicted first.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use millrace_checkpoint::{Change, StateStore, StoreError, codec};

use super::storage::{Address, CHUNK_BYTES, CellReader, CellStorage, Header, Summary, WriteBuffer, deletion};
use super::timeline::Bucket;

/// The memory for a cell's header and its entries in the cache's lists.
const BOOKKEEPING_BYTES: usize = 256;

/// The part of a cell that is in memory.
pub(super) trait Cell: Sized {
    /// What all cells of a step have in common.
    type Plan;
    type Summary: Summary;

    fn open(plan: &Self::Plan, storage: &CellStorage<Self::Summary>) -> Result<Self, StoreError>;

    fn memory(&self) -> usize;

    /// How many bytes `save` has to log.
    fn unsaved(&self) -> usize;

    fn save(&mut self, storage: &mut CellStorage<Self::Summary>) -> Result<(), StoreError>;

    /// Saves the cell for the last time before it is evicted.
    fn retire(mut self, storage: &mut CellStorage<Self::Summary>) -> Result<(), StoreError> {
        if self.unsaved() > 0 { self.save(storage) } else { Ok(()) }
    }
}

struct Slot<C, S> {
    /// `None` once the cell is evicted. The header stays until it has been committed.
    cell: Option<C>,
    header: Header<S>,
    is_changed: bool,
    is_touched: bool,
    used_at: u64,
}

impl<C: Cell> Slot<C, C::Summary> {
    /// The memory that evicting the slot would free.
    fn memory(&self) -> usize {
        self.cell.as_ref().map_or(0, C::memory) + if self.is_changed { 0 } else { BOOKKEEPING_BYTES }
    }
}

pub(super) struct Cells<C: Cell> {
    step: Arc<str>,
    store: Arc<dyn StateStore>,
    plan: C::Plan,
    slots: BTreeMap<Address, Slot<C, C::Summary>>,
    touched: Vec<Address>,
    buffer: WriteBuffer,
    budget: usize,
    /// The part of the budget that something else uses.
    left_free: usize,
    memory: usize,
    clock: u64,
    /// Candidates for eviction with the time of their last use, the oldest last. The list is rebuilt when it is empty.
    victims: Vec<(u64, Address)>,
}

impl<C: Cell> Cells<C> {
    pub(super) fn new(step: Arc<str>, store: Arc<dyn StateStore>, plan: C::Plan, budget: usize) -> Self {
        Self {
            step,
            store,
            plan,
            slots: BTreeMap::new(),
            touched: Vec::new(),
            buffer: WriteBuffer::default(),
            budget,
            left_free: 0,
            memory: 0,
            clock: 0,
            victims: Vec::new(),
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.memory
    }

    /// How much of the budget is free.
    pub(super) fn room(&self) -> usize {
        self.budget.saturating_sub(self.memory)
    }

    pub(super) fn is_half_empty(&self) -> bool {
        self.memory + self.left_free < self.budget / 2
    }

    pub(super) fn leave_free(&mut self, bytes: usize) {
        self.left_free = bytes;
    }

    /// The store, and the name of the step.
    pub(super) fn store(&self) -> (Arc<dyn StateStore>, Arc<str>) {
        (self.store.clone(), self.step.clone())
    }

    fn stored(&self) -> CellReader<'_> {
        CellReader { reader: &*self.store, step: &self.step }
    }

    fn send(&mut self) -> Result<(), StoreError> {
        self.buffer.send(&*self.store, &self.step)
    }

    /// Creates the cell's slot, if it has none.
    fn ensure(&mut self, bucket: &Bucket, shard: u8) -> Result<Address, StoreError> {
        let address = bucket.address(shard);
        let stored = CellReader { reader: &*self.store, step: &self.step };
        if let Entry::Vacant(absent) = self.slots.entry(address) {
            let header = if bucket.is_logged { stored.header(address)? } else { Header::default() };
            self.memory += BOOKKEEPING_BYTES;
            absent.insert(Slot { cell: None, header, is_changed: false, is_touched: false, used_at: 0 });
        }
        Ok(address)
    }

    /// Runs `work` on a slot, and accounts for the change in its memory.
    fn in_slot<T>(
        &mut self,
        address: Address,
        work: impl FnOnce(&mut Option<C>, &mut CellStorage<C::Summary>, &C::Plan) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let store = &*self.store;
        let step = &*self.step;
        let slot = self.slots.get_mut(&address).expect("the slot has been made");
        self.memory -= slot.memory();
        let header = &mut slot.header;
        let is_changed = &mut slot.is_changed;
        let buffer = &mut self.buffer;
        let result =
            work(&mut slot.cell, &mut CellStorage { store, step, address, header, is_changed, buffer }, &self.plan);
        self.memory += slot.memory();
        self.clock += 1;
        slot.used_at = self.clock;
        let has_news = slot.is_changed || slot.cell.as_ref().is_some_and(|cell| cell.unsaved() > 0);
        if has_news && !std::mem::replace(&mut slot.is_touched, true) {
            self.touched.push(address);
        }
        result
    }

    /// Runs `work` on a cell, and then evicts cells if the budget is exceeded.
    pub(super) fn with<T>(
        &mut self,
        bucket: &Bucket,
        shard: u8,
        work: impl FnOnce(&mut C, &mut CellStorage<C::Summary>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let address = self.ensure(bucket, shard)?;
        let result = self.in_slot(address, |cell, storage, plan| {
            let cell = match cell {
                Some(cell) => cell,
                None => cell.insert(C::open(plan, storage)?),
            };
            let result = work(cell, storage)?;
            if cell.unsaved() < CHUNK_BYTES { Ok(result) } else { cell.save(storage).map(|()| result) }
        })?;
        self.send()?;
        self.make_room().map(|()| result)
    }

    /// Evicts cells until the rest fit the budget.
    fn make_room(&mut self) -> Result<(), StoreError> {
        let mut has_looked = false;
        while self.memory + self.left_free > self.budget {
            match self.victims.pop() {
                Some((used_at, address)) if self.slots.get(&address).is_some_and(|slot| slot.used_at == used_at) => {
                    self.evict(address)?;
                }
                Some(_) => {}
                // The remaining slots cannot be evicted before their commit.
                None if std::mem::replace(&mut has_looked, true) => break,
                None => {
                    let evictable = self.slots.iter().filter(|(_, slot)| slot.memory() > 0);
                    self.victims = evictable.map(|(address, slot)| (slot.used_at, *address)).collect();
                    self.victims.sort_unstable_by(|one, other| other.cmp(one));
                }
            }
        }
        self.send()
    }

    fn evict(&mut self, address: Address) -> Result<(), StoreError> {
        self.in_slot(address, |cell, storage, _| cell.take().map_or(Ok(()), |cell| cell.retire(storage)))?;
        let slot = &self.slots[&address];
        if !slot.is_changed && self.stored().header(address)? == slot.header {
            self.remove(address);
        }
        Ok(())
    }

    fn remove(&mut self, address: Address) {
        self.memory -= self.slots.remove(&address).as_ref().map_or(0, Slot::memory);
    }

    /// Reads a cell's header without loading the cell. `None` if the cell has never had data.
    pub(super) fn peek<T>(
        &self,
        bucket: &Bucket,
        shard: u8,
        look: impl FnOnce(&C::Summary) -> T,
    ) -> Result<Option<T>, StoreError> {
        Ok(match self.slots.get(&bucket.address(shard)) {
            Some(slot) => Some(look(&slot.header.summary)),
            None if bucket.is_logged => {
                let header = self.stored().header(bucket.address(shard))?;
                (header != Header::default()).then(|| look(&header.summary))
            }
            None => None,
        })
    }

    /// Drops a bucket from memory. If an earlier unit committed the bucket, the router deletes it from the store.
    pub(super) fn forget(&mut self, bucket: &Bucket) {
        let cells = self.slots.extract_if(bucket.address(0)..=bucket.address(u8::MAX), |_, _| true);
        let mut has_written = false;
        for (_, slot) in cells {
            self.memory -= slot.memory();
            has_written |= slot.is_changed;
        }
        if has_written && !bucket.is_logged {
            self.buffer.for_commit.extend(deletion(bucket.number..bucket.number + 1));
        }
    }

    /// Saves every changed cell, and returns the changes to commit.
    pub(super) fn save(&mut self) -> Result<Vec<Change>, StoreError> {
        for address in std::mem::take(&mut self.touched) {
            let Some(used_at) = self.slots.get(&address).map(|slot| slot.used_at) else { continue };
            let header = self.in_slot(address, |cell, storage, _| {
                cell.iter_mut().filter(|cell| cell.unsaved() > 0).try_for_each(|cell| cell.save(storage))?;
                Ok(std::mem::take(storage.is_changed).then(|| codec::encode(storage.header)))
            })?;
            self.buffer.for_commit.extend(header.map(|value| Change::Put { key: address.header_key(), value }));
            self.slots.entry(address).and_modify(|slot| {
                slot.is_touched = false;
                slot.used_at = used_at;
            });
        }
        self.send()?;
        Ok(std::mem::take(&mut self.buffer.for_commit))
    }
}
