//! Segments in RocksDB. Layers are written aside, and one synced write of manifests switches to the versions that have
//! them. Any thread may read; only one at a time may build, switch or collect.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Weak};

use bincode::{Decode, Encode};
use millrace_checkpoint::codec::{Added, Format};
use millrace_checkpoint::{Access, Batch, Digest, StoreError, Writes, codec};
use parking_lot::Mutex;

use crate::definition::Layout;
use crate::layer::{LAYERS, Layer, StoredLayer, layer_prefix};
use crate::shelf::Shelf;
use crate::version::{Served, Usage};
use crate::{Definition, Version};

/// How many versions of a segment are remembered.
pub const MAX_HISTORY: usize = 100;
/// Less garbage is left to RocksDB's own compactions, since one of ours holds up the next load.
const MAX_GARBAGE_BYTES: u64 = 16 << 20;
const MANIFESTS: &[u8] = b"m";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Changes {
    pub added: u64,
    pub replaced: u64,
    pub removed: u64,
    /// Keys that a delete has named in vain.
    pub not_found: u64,
}

/// The rows that a load from the segment's own file or query has overwritten, after other loads had changed them.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Undone {
    pub rows: u64,
    /// Of the first ones, for people to read.
    pub keys: Vec<String>,
}

/// What is remembered of a version.
#[derive(Clone, Debug, Encode, Decode)]
#[bincode(decode_context = "Format")]
pub struct Record {
    pub version: u64,
    /// Microseconds since the epoch.
    pub loaded_at: i64,
    /// What made it, and from where, for people to read.
    pub action: String,
    pub origin: String,
    pub rows: u64,
    pub changes: Changes,
    content: Option<Content>,
    pub undone: Added<Undone>,
}

impl Record {
    pub fn has_rows(&self) -> bool {
        self.content.is_some()
    }
}

#[derive(Clone, Debug, Encode, Decode)]
struct Content {
    layout: Layout,
    next_row: u64,
    layers: Vec<StoredLayer>,
}

#[derive(Clone, Default, Encode, Decode)]
#[bincode(decode_context = "Format")]
struct Manifest {
    /// The newest first.
    records: Vec<Record>,
    provenance: Provenance,
    /// The rows that its file or query last gave, which stay to tell what has been changed since.
    sourced: Added<Option<Content>>,
}

impl Manifest {
    fn sourced(&self) -> Option<&Content> {
        // Format 1 has them only among the kept versions.
        self.sourced.as_ref().or_else(|| {
            let at = self.provenance.source?.at;
            self.records.iter().rfind(|record| record.loaded_at >= at)?.content.as_ref()
        })
    }
}

/// What has been loaded into a segment unasked, so that it is not loaded twice.
#[derive(Clone, Copy, Default, Encode, Decode)]
pub struct Provenance {
    pub source: Option<Sourced>,
    /// The last command file.
    pub command: Option<Digest>,
}

/// The last full load from the segment's own file or query.
#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub struct Sourced {
    pub content: Digest,
    /// How it was read.
    pub recipe: Digest,
    /// Microseconds since the epoch.
    pub at: i64,
}

impl Provenance {
    /// What this one leaves open stays as it was.
    #[must_use]
    pub fn after(self, earlier: Self) -> Self {
        Self { source: self.source.or(earlier.source), command: self.command.or(earlier.command) }
    }
}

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

/// Gives batches of writes, one by one, to whoever calls it.
pub type Dump<'a> = &'a dyn Fn(&mut dyn FnMut(Batch) -> Result<(), StoreError>) -> Result<(), StoreError>;

#[derive(Default)]
struct Known {
    manifests: BTreeMap<String, Manifest>,
    served: BTreeMap<String, Arc<Served>>,
    /// Every layer of which anything may be on disk.
    layers: BTreeMap<u64, OnDisk>,
    next_layer: u64,
    /// What has been deleted and still takes room.
    garbage_bytes: u64,
}

#[derive(Default)]
struct OnDisk {
    holders: Weak<Layer>,
    /// Absent unless it has been whole since the server started.
    bytes: Option<u64>,
}

impl OnDisk {
    fn of(layer: &Arc<Layer>) -> Self {
        Self { holders: Arc::downgrade(layer), bytes: Some(layer.bytes()) }
    }
}

pub struct LookupStorage {
    shelf: Arc<Shelf>,
    known: Mutex<Known>,
    /// Whether layers that other storages have made come into this one.
    is_shared: bool,
}

impl LookupStorage {
    pub fn open(directory: &Path, access: Access) -> Result<Self, StoreError> {
        let shelf = Arc::new(Shelf::open(directory, access)?);
        let storage = Self { shelf, known: Mutex::default(), is_shared: false };
        storage.read_back().map(|()| storage)
    }

    /// One of several that [`Self::take_in`] each other's switches.
    #[must_use]
    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    pub fn directory(&self) -> &Path {
        self.shelf.scratch()
    }

    /// Gives every kept version, for another storage to take in.
    pub fn dump(&self, take: &mut dyn FnMut(Batch) -> Result<(), StoreError>) -> Result<(), StoreError> {
        let layers = self.named_layers();
        let database = self.shelf.database()?;
        layers.into_iter().try_for_each(|id| database.dump_prefix(&layer_prefix(id), take))?;
        database.dump_prefix(MANIFESTS, take)
    }

    fn named_layers(&self) -> BTreeSet<u64> {
        stored_layers(&self.known.lock().manifests).map(|layer| layer.id).collect()
    }

    /// Takes what another storage has dumped, or has shared of its switches. After an error, [`Self::reopen`] it.
    pub fn take_in(&self, dump: Dump) -> Result<(), StoreError> {
        dump(&mut |batch| self.shelf.database()?.apply(&batch))?;
        self.read_back()
    }

    /// After an error: finds out what has been written. Versions that are in use stay so.
    pub fn reopen(&self) -> Result<(), StoreError> {
        self.shelf.reopen().and_then(|()| self.read_back())
    }

    /// Whatever is still in use fails from then on.
    pub fn close(&self) {
        self.shelf.close();
    }

    fn read_back(&self) -> Result<(), StoreError> {
        let mut manifests = BTreeMap::new();
        let mut layers = Vec::new();
        let database = self.shelf.database()?;
        database.scan(MANIFESTS, |name, value| {
            codec::decode(value)
                .map(|manifest| drop(manifests.insert(String::from_utf8_lossy(name).into_owned(), manifest)))
        })?;
        while let Some(key) = database.first_key(LAYERS, &layers.last().map_or(0, |id: &u64| id + 1).to_be_bytes())? {
            layers
                .push(u64::from_be_bytes(*key.first_chunk().ok_or_else(|| StoreError::damaged("a key is too short"))?));
        }
        drop(database);
        let mut known = self.known.lock();
        known.manifests = manifests;
        for id in layers {
            known.layers.entry(id).or_default();
            known.next_layer = known.next_layer.max(id + 1);
        }
        Ok(())
    }

    pub fn copy_to(&self, directory: &Path) -> Result<(), StoreError> {
        self.shelf.database()?.copy_to(directory)
    }

    /// Reads every stored value, and checks that each version has all its pages.
    pub fn verify(&self) -> Result<(), StoreError> {
        self.shelf.database()?.verify()?;
        let manifests = self.known.lock().manifests.clone();
        let layers = BTreeMap::from_iter(stored_layers(&manifests).map(|layer| (layer.id, layer)));
        for stored in layers.into_values() {
            for table in Layer::open(&self.shelf, stored)?.tables {
                table.fences()?;
                table.blocks().try_for_each(|block| block.map(drop))?;
            }
        }
        Ok(())
    }

    /// The newest first.
    pub fn history(&self, segment: &str) -> Vec<Record> {
        self.known.lock().manifests.get(segment).map(|manifest| manifest.records.clone()).unwrap_or_default()
    }

    /// The number of the current version, or 0.
    pub fn current(&self, segment: &str) -> u64 {
        self.known.lock().manifests.get(segment).map_or(0, |manifest| manifest.records[0].version)
    }

    pub fn provenance(&self, segment: &str) -> Provenance {
        self.known.lock().manifests.get(segment).map(|manifest| manifest.provenance).unwrap_or_default()
    }

    pub(crate) fn served(&self, definition: &Arc<Definition>) -> Arc<Served> {
        let new = || {
            let usage = definition.stores.iter().map(|_| Usage::default()).collect();
            Arc::new(Served { definition: definition.clone(), shelf: self.shelf.clone(), usage })
        };
        self.known.lock().served.entry(definition.name.clone()).or_insert_with(new).clone()
    }

    /// Absent unless its rows are kept. A segment must have one definition for as long as the storage is open.
    pub fn version(&self, definition: &Arc<Definition>, number: u64) -> Result<Option<Version>, StoreError> {
        self.open_content(definition, number, |manifest| {
            manifest.records.iter().find(|record| record.version == number)?.content.as_ref()
        })
    }

    /// The rows that the segment's own file or query last gave, as a version without a number.
    pub fn sourced(&self, definition: &Arc<Definition>) -> Result<Option<Version>, StoreError> {
        self.open_content(definition, 0, Manifest::sourced)
    }

    fn open_content(
        &self,
        definition: &Arc<Definition>,
        number: u64,
        find: impl FnOnce(&Manifest) -> Option<&Content>,
    ) -> Result<Option<Version>, StoreError> {
        let served = self.served(definition);
        let known = &mut *self.known.lock();
        let Some(content) = known.manifests.get(&definition.name).and_then(find) else { return Ok(None) };
        let mut layers = Vec::new();
        for stored in &content.layers {
            let open = known.layers.entry(stored.id).or_default();
            let layer = open.holders.upgrade().map_or_else(|| Layer::open(&self.shelf, stored).map(Arc::new), Ok)?;
            *open = OnDisk::of(&layer);
            layers.push(layer);
        }
        Ok(Some(Version::new(served, number, content.layout.clone(), layers, content.next_row)))
    }

    pub(crate) fn new_layer_id(&self) -> u64 {
        let known = &mut *self.known.lock();
        let id = if self.is_shared { fastrand::u64(..1 << 63) } else { known.next_layer };
        known.layers.insert(id, OnDisk::default());
        known.next_layer += 1;
        id
    }

    pub(crate) fn add_layer(&self, layer: Layer) -> Result<Arc<Layer>, StoreError> {
        layer.write_sets(&self.shelf)?;
        let layer = Arc::new(layer);
        self.known.lock().layers.insert(layer.id, OnDisk::of(&layer));
        Ok(layer)
    }

    /// Makes all of them durable, or none. After an error the outcome is unknown until [`Self::reopen`]. First `share`
    /// is offered the new layers and manifests, and may refuse the switch.
    pub fn switch(
        &self,
        switches: &[Switch],
        share: impl FnOnce(Dump) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut writes = Writes::default();
        let mut manifests = Vec::new();
        for Switch { version, loaded_at, action, origin, changes, provenance, undone } in switches {
            let Definition { name, history, .. } = version.definition();
            assert_eq!(version.number(), self.current(name) + 1, "versions follow each other");
            let mut manifest = self.known.lock().manifests.get(name).cloned().unwrap_or_default();
            let layers = version.layers.iter().map(|layer| layer.stored()).collect();
            let record = Record {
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
            manifest.records.insert(0, record);
            manifest.records.truncate(MAX_HISTORY);
            manifest.records.iter_mut().skip(1 + history).for_each(|record| record.content = None);
            manifest.provenance = provenance.after(manifest.provenance);
            writes.put(&[MANIFESTS, name.as_bytes()].concat(), &manifest);
            manifests.push((name.clone(), manifest));
        }
        let known = self.named_layers();
        let database = self.shelf.database()?;
        share(&|take| {
            let layers = switches.iter().flat_map(|switch| &switch.version.layers);
            let mut new = layers.filter(|layer| !known.contains(&layer.id));
            new.try_for_each(|layer| database.dump_prefix(&layer_prefix(layer.id), take))?;
            take(writes.batch())
        })?;
        // Pages bypass the log, so this is what makes them durable.
        database.flush()?;
        database.write_synced("switch_version", writes)?;
        // Damage to a table is noticed. A log that is cut short just looks as if this load had never come.
        database.flush()?;
        drop(database);
        self.known.lock().manifests.extend(manifests);
        Ok(())
    }

    /// Frees the disk of the layers that no kept version has and nobody holds: old ones, and those of a load that was
    /// refused or cut off.
    pub fn collect(&self) -> Result<(), StoreError> {
        let mut writes = Writes::default();
        let mut known = self.known.lock();
        let Known { manifests, layers, garbage_bytes, .. } = &mut *known;
        let named = BTreeSet::from_iter(stored_layers(manifests).map(|layer| layer.id));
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
        drop(known);
        let database = self.shelf.database()?;
        database.write_unsynced("discard_rows", writes)?;
        if is_worth_it { database.compact() } else { Ok(()) }
    }
}

fn stored_layers(manifests: &BTreeMap<String, Manifest>) -> impl Iterator<Item = &StoredLayer> {
    let records = manifests.values().flat_map(|manifest| &manifest.records);
    let sourced = manifests.values().filter_map(Manifest::sourced);
    records.filter_map(|record| record.content.as_ref()).chain(sourced).flat_map(|content| &content.layers)
}
