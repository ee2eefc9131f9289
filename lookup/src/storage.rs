//! Stores segments in RocksDB. New layers are written first, and one synced write of manifests then switches to the
//! versions that use them.
//!
//! Any thread may read. Only one thread at a time may build, switch or collect.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Weak};

use millrace_checkpoint::codec::Added;
use millrace_checkpoint::{Access, Batch, Database, StoreError, Writes, codec};
use parking_lot::Mutex;

use crate::handle::DatabaseHandle;
use crate::layer::{LAYERS, Layer, StoredLayer, layer_prefix};
use crate::manifest::{Content, Manifest, stored_layers};
use crate::replaced::{Keeping, REPLACED, ReplacedVersions, Turnover};
use crate::version::{OpenSegment, Usage};
use crate::{Changes, Definition, Provenance, Undone, Version, VersionRecord};

/// How many versions of a segment are remembered.
pub const MAX_HISTORY: usize = 100;
/// Smaller amounts of garbage are left to RocksDB's own compactions, because a manual one delays the next load.
const MAX_GARBAGE_BYTES: u64 = 16 << 20;
const MANIFESTS: &[u8] = b"m";

/// A version that is to become its segment's current one.
pub struct Switch<'a> {
    pub version: &'a Version,
    pub loaded_at: i64,
    pub action: String,
    pub origin: String,
    pub changes: Changes,
    pub provenance: Provenance,
    pub undone: Undone,
}

/// A function that passes batches of writes, one by one, to its argument.
pub type Dump<'a> = &'a dyn Fn(&mut dyn FnMut(Batch) -> Result<(), StoreError>) -> Result<(), StoreError>;

#[derive(Default)]
struct Catalog {
    manifests: BTreeMap<String, Manifest>,
    replaced: ReplacedVersions,
    keeping: Keeping,
    segments: BTreeMap<String, Arc<OpenSegment>>,
    /// Every layer that may have data on disk.
    layers: BTreeMap<u64, LayerOnDisk>,
    next_layer: u64,
    /// The size of deleted layers that still take disk space.
    garbage_bytes: u64,
}

impl Catalog {
    /// The layers of every version that is kept. A layer may come more than once.
    fn stored_layers(&self) -> impl Iterator<Item = &StoredLayer> {
        stored_layers(&self.manifests).chain(self.replaced.layers())
    }

    fn content(&self, segment: &str, number: u64) -> Option<&Content> {
        let record = self.manifests.get(segment)?.records.iter().find(|record| record.version == number);
        record?.content.as_ref()
    }
}

#[derive(Default)]
struct LayerOnDisk {
    holders: Weak<Layer>,
    /// `None` unless the complete layer has been opened or written since the server started.
    bytes: Option<u64>,
}

impl LayerOnDisk {
    fn of(layer: &Arc<Layer>) -> Self {
        Self { holders: Arc::downgrade(layer), bytes: Some(layer.bytes()) }
    }
}

pub struct LookupStorage {
    handle: Arc<DatabaseHandle>,
    catalog: Mutex<Catalog>,
    /// Whether this storage receives layers from other nodes. Layer ids are then random, so that they do not collide.
    is_shared: bool,
}

impl LookupStorage {
    pub fn open(directory: &Path, access: Access) -> Result<Self, StoreError> {
        let handle = Arc::new(DatabaseHandle::open(directory, access)?);
        let storage = Self { handle, catalog: Mutex::default(), is_shared: false };
        storage.read_back().map(|()| storage)
    }

    /// Makes this one of several storages that [`Self::take_in`] each other's switches.
    #[must_use]
    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    /// Sets for how long later switches keep the versions that they replace. Without this call, they keep none.
    pub fn keep_replaced(&self, keeping: Keeping) {
        self.catalog.lock().keeping = keeping;
    }

    pub fn directory(&self) -> &Path {
        self.handle.scratch()
    }

    /// Dumps every kept version, for another storage to take in.
    pub fn dump(&self, take: &mut dyn FnMut(Batch) -> Result<(), StoreError>) -> Result<(), StoreError> {
        let layers = self.named_layers();
        let database = self.handle.database()?;
        layers.into_iter().try_for_each(|id| database.dump_prefix(&layer_prefix(id), take))?;
        database.dump_prefix(REPLACED, take)?;
        database.dump_prefix(MANIFESTS, take)
    }

    fn named_layers(&self) -> BTreeSet<u64> {
        self.catalog.lock().stored_layers().map(|layer| layer.id).collect()
    }

    /// Applies another storage's dump, or a switch that it has shared. After an error, call [`Self::reopen`].
    pub fn take_in(&self, dump: Dump) -> Result<(), StoreError> {
        dump(&mut |batch| self.handle.database()?.apply(&batch))?;
        self.read_back()
    }

    /// Reopens the database after an error, and finds out what was written. Versions that are in use stay usable.
    pub fn reopen(&self) -> Result<(), StoreError> {
        self.handle.reopen().and_then(|()| self.read_back())
    }

    /// Closes the database. Versions that are still in use can no longer read from disk.
    pub fn close(&self) {
        self.handle.close();
    }

    fn read_back(&self) -> Result<(), StoreError> {
        let mut manifests = BTreeMap::new();
        let mut layers = Vec::new();
        let database = self.handle.database()?;
        database.scan(MANIFESTS, |name, value| {
            codec::decode(value)
                .map(|manifest| drop(manifests.insert(String::from_utf8_lossy(name).into_owned(), manifest)))
        })?;
        while let Some(key) = database.first_key(LAYERS, &layers.last().map_or(0, |id: &u64| id + 1).to_be_bytes())? {
            layers
                .push(u64::from_be_bytes(*key.first_chunk().ok_or_else(|| StoreError::damaged("a key is too short"))?));
        }
        let replaced = ReplacedVersions::read(&database)?;
        drop(database);
        let mut catalog = self.catalog.lock();
        catalog.replaced = replaced;
        catalog.manifests = manifests;
        for id in layers {
            catalog.layers.entry(id).or_default();
            catalog.next_layer = catalog.next_layer.max(id + 1);
        }
        Ok(())
    }

    /// For a history, which records there what it has shipped. Its keys start with `~`.
    pub fn database(&self) -> Result<impl Deref<Target = Database>, StoreError> {
        self.handle.database()
    }

    pub fn copy_to(&self, directory: &Path) -> Result<(), StoreError> {
        self.handle.database()?.copy_to(directory)
    }

    /// Reads every stored value, and checks that each version has all its pages.
    pub fn verify(&self) -> Result<(), StoreError> {
        self.handle.database()?.verify()?;
        let layers = BTreeMap::from_iter(self.catalog.lock().stored_layers().map(|layer| (layer.id, layer.clone())));
        for stored in layers.values() {
            for table in Layer::open(&self.handle, stored)?.tables {
                table.fences()?;
                table.blocks().try_for_each(|block| block.map(drop))?;
            }
        }
        Ok(())
    }

    /// The segment's versions, the newest first.
    pub fn history(&self, segment: &str) -> Vec<VersionRecord> {
        self.catalog.lock().manifests.get(segment).map(|manifest| manifest.records.clone()).unwrap_or_default()
    }

    /// The number of the current version, or 0.
    pub fn current(&self, segment: &str) -> u64 {
        self.catalog.lock().manifests.get(segment).map_or(0, |manifest| manifest.records[0].version)
    }

    pub fn provenance(&self, segment: &str) -> Provenance {
        self.catalog.lock().manifests.get(segment).map(|manifest| manifest.provenance).unwrap_or_default()
    }

    pub(crate) fn open_segment(&self, definition: &Arc<Definition>) -> Arc<OpenSegment> {
        let new = || {
            let usage = definition.stores.iter().map(|_| Usage::default()).collect();
            Arc::new(OpenSegment { definition: definition.clone(), handle: self.handle.clone(), usage })
        };
        self.catalog.lock().segments.entry(definition.name.clone()).or_insert_with(new).clone()
    }

    /// Opens a version, or returns `None` if its rows are no longer kept. A segment's definition must not change while
    /// the storage is open.
    pub fn version(&self, definition: &Arc<Definition>, number: u64) -> Result<Option<Version>, StoreError> {
        self.open_content(definition, number, |catalog| catalog.content(&definition.name, number))
    }

    /// Like [`Self::version`], and also finds a version that is only kept for a rerun.
    pub fn past_version(&self, definition: &Arc<Definition>, number: u64) -> Result<Option<Version>, StoreError> {
        self.open_content(definition, number, |catalog| {
            catalog.content(&definition.name, number).or_else(|| catalog.replaced.content(&definition.name, number))
        })
    }

    /// The rows that the segment's own file or query last gave, as a version without a number.
    pub fn sourced(&self, definition: &Arc<Definition>) -> Result<Option<Version>, StoreError> {
        self.open_content(definition, 0, |catalog| catalog.manifests.get(&definition.name)?.sourced())
    }

    fn open_content(
        &self,
        definition: &Arc<Definition>,
        number: u64,
        find: impl FnOnce(&Catalog) -> Option<&Content>,
    ) -> Result<Option<Version>, StoreError> {
        let segment = self.open_segment(definition);
        let catalog = &mut *self.catalog.lock();
        let Some(content) = find(catalog).cloned() else { return Ok(None) };
        let mut layers = Vec::new();
        for stored in &content.layers {
            let open = catalog.layers.entry(stored.id).or_default();
            let layer = open.holders.upgrade().map_or_else(|| Layer::open(&self.handle, stored).map(Arc::new), Ok)?;
            *open = LayerOnDisk::of(&layer);
            layers.push(layer);
        }
        Ok(Some(Version::new(segment, number, content.layout, layers, content.next_row)))
    }

    pub(crate) fn new_layer_id(&self) -> u64 {
        let catalog = &mut *self.catalog.lock();
        let id = if self.is_shared { fastrand::u64(..1 << 63) } else { catalog.next_layer };
        catalog.layers.insert(id, LayerOnDisk::default());
        catalog.next_layer += 1;
        id
    }

    pub(crate) fn add_layer(&self, layer: Layer) -> Result<Arc<Layer>, StoreError> {
        layer.write_sets(&self.handle)?;
        let layer = Arc::new(layer);
        self.catalog.lock().layers.insert(layer.id, LayerOnDisk::of(&layer));
        Ok(layer)
    }

    /// Makes all of the switches durable, or none. After an error the outcome is unknown until [`Self::reopen`].
    /// `share` first receives the new layers and manifests, and may refuse the switch.
    pub fn switch(
        &self,
        switches: &[Switch],
        share: impl FnOnce(Dump) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut writes = Writes::default();
        let mut manifests = Vec::new();
        let mut turnover = Turnover::default();
        for Switch { version, loaded_at, action, origin, changes, provenance, undone } in switches {
            let Definition { name, history, .. } = version.definition();
            assert_eq!(version.number(), self.current(name) + 1, "versions follow each other");
            let mut manifest = self.catalog.lock().manifests.get(name).cloned().unwrap_or_default();
            let layers = version.layers.iter().map(|layer| layer.stored()).collect();
            let record = VersionRecord {
                version: version.number(),
                loaded_at: *loaded_at,
                action: action.clone(),
                origin: origin.clone(),
                rows: version.rows(),
                changes: *changes,
                content: Some(Content { layout: version.layout.clone(), next_row: version.next_row, layers }),
                undone: Added(undone.clone()),
            };
            let sourced = if provenance.source.is_some() { record.content.as_ref() } else { manifest.sourced() };
            manifest.sourced = Added(sourced.cloned());
            if let Some(VersionRecord { version, content: Some(content), .. }) = manifest.records.first() {
                turnover.replace(name, *version, content, *loaded_at);
            }
            manifest.records.insert(0, record);
            manifest.records.truncate(MAX_HISTORY);
            manifest.records.iter_mut().skip(1 + history).for_each(|record| record.content = None);
            manifest.provenance = provenance.after(manifest.provenance);
            writes.put(&[MANIFESTS, name.as_bytes()].concat(), &manifest);
            manifests.push((name.clone(), manifest));
        }
        self.expire_replaced(&mut turnover, &manifests, switches.first().map_or(0, |switch| switch.loaded_at));
        turnover.stage(&mut writes);
        let named = self.named_layers();
        let database = self.handle.database()?;
        share(&|take| {
            let layers = switches.iter().flat_map(|switch| &switch.version.layers);
            let mut new = layers.filter(|layer| !named.contains(&layer.id));
            new.try_for_each(|layer| database.dump_prefix(&layer_prefix(layer.id), take))?;
            take(writes.batch())
        })?;
        // Pages bypass the log, so this is what makes them durable.
        database.flush()?;
        database.write_synced("switch_version", writes)?;
        // Flush the manifests too. Damage to a table file is noticed, but a truncated log would look as if this load
        // had never happened.
        database.flush()?;
        drop(database);
        let mut catalog = self.catalog.lock();
        catalog.manifests.extend(manifests);
        catalog.replaced.apply(turnover);
        Ok(())
    }

    fn expire_replaced(&self, turnover: &mut Turnover, switched: &[(String, Manifest)], now: i64) {
        let catalog = self.catalog.lock();
        let mut manifests = catalog.manifests.clone();
        manifests.extend(switched.iter().cloned());
        let kept = stored_layers(&manifests).map(|layer| layer.id).collect();
        catalog.replaced.expire(turnover, catalog.keeping, kept, now);
    }

    /// Deletes the layers that belong to no kept version and are not in use: old layers, and those of a load that was
    /// refused or interrupted.
    pub fn collect(&self) -> Result<(), StoreError> {
        let mut writes = Writes::default();
        let mut catalog = self.catalog.lock();
        let named = BTreeSet::from_iter(catalog.stored_layers().map(|layer| layer.id));
        let Catalog { layers, garbage_bytes, .. } = &mut *catalog;
        let before = layers.len();
        for (id, layer) in layers.extract_if(.., |id, layer| !named.contains(id) && layer.holders.strong_count() == 0) {
            writes.delete_prefix(&layer_prefix(id));
            *garbage_bytes += layer.bytes.unwrap_or(MAX_GARBAGE_BYTES);
        }
        if layers.len() == before {
            return Ok(());
        }
        let is_worth_it = *garbage_bytes >= MAX_GARBAGE_BYTES;
        *garbage_bytes *= u64::from(!is_worth_it);
        drop(catalog);
        let database = self.handle.database()?;
        database.write_unsynced("discard_rows", writes)?;
        if is_worth_it { database.compact() } else { Ok(()) }
    }
}
