//! A layer holds the rows of one load, or of several merged loads. It is immutable.

use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::{StoreError, Writes};
use roaring::RoaringTreemap;

use crate::handle::DatabaseHandle;
use crate::table::{Extent, ROWS, Table};

pub(crate) const LAYERS: &[u8] = b"l";

pub(crate) fn layer_prefix(id: u64) -> Vec<u8> {
    [LAYERS, &id.to_be_bytes()].concat()
}

/// A layer's entry in a manifest.
#[derive(Clone, Debug, Encode, Decode)]
pub(crate) struct StoredLayer {
    pub(crate) id: u64,
    first_row: u64,
    tables: Vec<Extent>,
}

impl StoredLayer {
    pub(crate) fn bytes(&self) -> u64 {
        self.tables.iter().map(|extent| extent.bytes).sum()
    }
}

pub(crate) struct Layer {
    pub(crate) id: u64,
    /// The id of the layer's first row. All rows of the layers below have lower ids.
    pub(crate) first_row: u64,
    pub(crate) tables: Vec<Table>,
    /// The rows of lower layers that this layer deletes or overwrites.
    pub(crate) removed: RoaringTreemap,
    /// For each store, the rows that it omits because their key is NULL.
    pub(crate) absent: Vec<RoaringTreemap>,
}

impl Layer {
    pub(crate) fn open(handle: &Arc<DatabaseHandle>, stored: &StoredLayer) -> Result<Self, StoreError> {
        let sets: Vec<Vec<u8>> = handle.database()?.get(&layer_prefix(stored.id))?.unwrap_or_default();
        let sets = sets.iter().map(|bytes| RoaringTreemap::deserialize_from(&bytes[..]).ok());
        let sets = sets.collect::<Option<Vec<_>>>().filter(|sets| sets.len() == stored.tables.len());
        let mut absent = sets.ok_or_else(|| StoreError::damaged("the list of a segment's deleted rows is missing"))?;
        let tables = stored.tables.iter().enumerate().map(|(at, extent)| Table::new(handle, stored.id, at, *extent));
        Ok(Self {
            id: stored.id,
            first_row: stored.first_row,
            tables: tables.collect(),
            removed: absent.remove(0),
            absent,
        })
    }

    /// Writes the sets of removed and absent rows. `TableWriter` has already written the tables.
    pub(crate) fn write_sets(&self, handle: &DatabaseHandle) -> Result<(), StoreError> {
        let serialised = |set: &RoaringTreemap| {
            let mut bytes = Vec::new();
            set.serialize_into(&mut bytes).expect("memory takes any write");
            bytes
        };
        let mut writes = Writes::default();
        writes.put(
            &layer_prefix(self.id),
            &Vec::from_iter([&self.removed].into_iter().chain(&self.absent).map(serialised)),
        );
        handle.database()?.write_unlogged("write_rows", writes)
    }

    pub(crate) fn stored(&self) -> StoredLayer {
        StoredLayer {
            id: self.id,
            first_row: self.first_row,
            tables: self.tables.iter().map(|table| table.extent).collect(),
        }
    }

    pub(crate) fn store(&self, store: usize) -> &Table {
        &self.tables[ROWS + 1 + store]
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.tables.iter().map(|table| table.extent.bytes).sum()
    }

    /// How many rows the layer adds or removes.
    pub(crate) fn weight(&self) -> u64 {
        self.tables[ROWS].extent.items + self.removed.len()
    }
}
