//! One version of a segment: an immutable stack of layers. The layers stay on disk while the version is in use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use millrace_checkpoint::StoreError;
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use crate::cache::Cache;
use crate::definition::Layout;
use crate::handle::DatabaseHandle;
use crate::item::{Item, items};
use crate::layer::Layer;
use crate::lazy::Lazy;
use crate::resident::Resident;
use crate::sort::{SORT_BYTES, Sorter, merge};
use crate::table::{ROWS, Table};
use crate::{Definition, Keys};

/// In a store that exceeds its budget, a layer still stays in memory if it takes at most 1/16 of the budget.
const SMALL_LAYER_SHARE: usize = 16;
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;

/// What the versions of a segment have in common.
pub(crate) struct OpenSegment {
    pub(crate) definition: Arc<Definition>,
    pub(crate) handle: Arc<DatabaseHandle>,
    pub(crate) usage: Vec<Usage>,
}

#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) hits: AtomicU64,
    pub(crate) misses: AtomicU64,
    pub(crate) disk_reads: AtomicU64,
    pub(crate) cache: Mutex<Cache>,
}

/// How a store spends its budget.
pub(crate) struct Residents {
    /// For each layer, the store's table if that is in memory.
    pub(crate) tables: Vec<Option<Arc<Resident>>>,
    pub(crate) cache_bytes: usize,
}

pub struct Version {
    pub(crate) segment: Arc<OpenSegment>,
    number: u64,
    pub(crate) layout: Layout,
    /// The oldest first.
    pub(crate) layers: Vec<Arc<Layer>>,
    /// The id that the next row gets.
    pub(crate) next_row: u64,
    pub(crate) removed: RoaringTreemap,
    store_rows: Vec<u64>,
    /// One for each store. They are loaded on first use, so a store that no step reads costs no memory.
    residents: Vec<Lazy<Residents>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct StoreStatus {
    pub rows: u64,
    /// The size on disk.
    pub bytes: u64,
    /// Whether the whole store fits its memory budget.
    pub is_resident: bool,
    pub memory_bytes: u64,
    /// `hits`, `misses` and `disk_reads` count from the server's start.
    pub hits: u64,
    pub misses: u64,
    /// Keys that the cache did not have.
    pub disk_reads: u64,
}

impl Version {
    pub(crate) fn new(
        segment: Arc<OpenSegment>,
        number: u64,
        layout: Layout,
        layers: Vec<Arc<Layer>>,
        next_row: u64,
    ) -> Self {
        let removed = layers.iter().fold(RoaringTreemap::new(), |all, layer| all | &layer.removed);
        let residents = Vec::from_iter(layers[0].absent.iter().map(|_| Lazy::default()));
        let version = Self { segment, number, layout, layers, next_row, removed, store_rows: Vec::new(), residents };
        let absent = |store: usize| {
            version.layers.iter().map(|layer| layer.absent[store].difference_len(&version.removed)).sum::<u64>()
        };
        Self {
            store_rows: (0..version.residents.len()).map(|store| version.rows() - absent(store)).collect(),
            ..version
        }
    }

    /// The same rows under another number.
    #[must_use]
    pub fn renumbered(&self, number: u64) -> Self {
        Self::new(self.segment.clone(), number, self.layout.clone(), self.layers.clone(), self.next_row)
    }

    /// Whether the two versions consist of the same layers.
    pub fn has_layers_of(&self, other: &Self) -> bool {
        self.layers.iter().map(|layer| layer.id).eq(other.layers.iter().map(|layer| layer.id))
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn rows(&self) -> u64 {
        self.layers.iter().map(|layer| layer.tables[ROWS].extent.items).sum::<u64>() - self.removed.len()
    }

    /// The size on disk, including all stores.
    pub fn bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.bytes()).sum()
    }

    /// The columns as they were when the version was loaded.
    pub fn columns(&self) -> &[(String, String)] {
        &self.layout.columns
    }

    /// Whether the version was loaded under the current definition. If not, its rows can be read, but its stores cannot
    /// be probed.
    pub fn fits(&self) -> bool {
        self.layout == self.definition().layout()
    }

    pub(crate) fn definition(&self) -> &Definition {
        &self.segment.definition
    }

    pub(crate) fn usage(&self, store: usize) -> &Usage {
        &self.segment.usage[store]
    }

    /// For each layer, whether the store's table belongs in memory, and how much memory the table or its fences take.
    fn plan(&self, store: usize) -> Vec<(bool, usize)> {
        let definition = &self.definition().stores[store];
        let tables = self.layers.iter().map(|layer| layer.store(store));
        let sizes = Vec::from_iter(tables.clone().map(|table| Resident::memory(definition, &table.extent)));
        let fits = sizes.iter().sum::<usize>() <= definition.memory;
        let place = |(size, table): (usize, &Table)| match fits || size <= definition.memory / SMALL_LAYER_SHARE {
            true => (true, size),
            false => (false, table.fence_memory()),
        };
        sizes.into_iter().zip(tables).map(place).collect()
    }

    pub(crate) fn residents(&self, store: usize, earlier: Option<&Self>) -> Result<&Residents, StoreError> {
        self.residents[store].get_or_make(|| {
            let definition = &self.definition().stores[store];
            let plan = self.plan(store);
            let inherited = |layer: &Layer| {
                let at = earlier?.layers.iter().position(|known| known.id == layer.id)?;
                earlier?.residents[store].get()?.tables[at].clone()
            };
            let resident = |(layer, (is_resident, _)): (&Arc<Layer>, &(bool, usize))| match inherited(layer) {
                _ if !is_resident => layer.store(store).fences().map(|_| None),
                None => Resident::read(definition, layer.store(store)).map(|resident| Some(Arc::new(resident))),
                known => Ok(known),
            };
            let tables = self.layers.iter().zip(&plan).map(resident).collect::<Result<Vec<_>, _>>()?;
            let spare = definition.memory.saturating_sub(plan.iter().map(|(_, memory)| memory).sum());
            Ok(Residents { cache_bytes: if tables.iter().all(Option::is_some) { 0 } else { spare }, tables })
        })
    }

    /// Loads the stores that are in use in the previous version, so that no record waits for them after the switch.
    pub fn warm_like(&self, earlier: &Self) -> Result<(), StoreError> {
        let mut in_use = (0..earlier.residents.len()).filter(|store| earlier.residents[*store].get().is_some());
        in_use.try_for_each(|store| self.residents(store, Some(earlier)).map(drop))
    }

    pub fn store_status(&self, store: usize) -> StoreStatus {
        let plan = self.plan(store);
        let usage = self.usage(store);
        let indexes = self.residents[store].get().map_or(0, |_| plan.iter().map(|(_, memory)| memory).sum());
        StoreStatus {
            rows: self.store_rows[store],
            bytes: self.layers.iter().map(|layer| layer.store(store).extent.bytes).sum(),
            is_resident: plan.iter().all(|(is_resident, _)| *is_resident),
            memory_bytes: (indexes + usage.cache.lock().bytes()) as u64,
            hits: usage.hits.load(Relaxed),
            misses: usage.misses.load(Relaxed),
            disk_reads: usage.disk_reads.load(Relaxed),
        }
    }

    /// The identities of the rows with these ids, as keys. It scans every layer that has one of the rows.
    pub fn identities(&self, ids: &[u64]) -> Result<BTreeMap<u64, Vec<u8>>, StoreError> {
        let wanted = RoaringTreemap::from_iter(ids);
        let mut found = BTreeMap::new();
        let owners = ids.iter().map(|id| self.layers.partition_point(|layer| layer.first_row <= *id) - 1);
        for layer in BTreeSet::from_iter(owners) {
            for block in self.layers[layer].tables[ROWS].blocks() {
                found.extend(
                    items(&block?).filter(|item| wanted.contains(item.id)).map(|item| (item.id, item.low.to_vec())),
                );
            }
        }
        Ok(found)
    }

    /// Visits the rows in batches, in the order in which they were loaded. Each row is encoded as a key of all its
    /// columns.
    pub fn scan<E: From<StoreError>>(&self, mut visit: impl FnMut(&Keys) -> Result<(), E>) -> Result<(), E> {
        let mut by_id = Sorter::new(self.segment.handle.scratch(), SORT_BYTES);
        let mut rows = Keys::default();
        for layer in &self.layers {
            merge(vec![layer.tables[ROWS].blocks()], |item| match self.removed.contains(item.id) {
                true => Ok(()),
                false => by_id.push(&Item::of_key(&item.id.to_be_bytes(), 0, item.values)),
            })?;
        }
        let mut bytes = 0;
        merge(by_id.finish(), |item| {
            rows.push(item.values);
            bytes += item.values.len();
            if rows.count() < BATCH_ROWS && bytes < BATCH_BYTES {
                return Ok(());
            }
            bytes = 0;
            visit(&std::mem::take(&mut rows))
        })?;
        visit(&rows)
    }
}
