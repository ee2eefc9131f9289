//! What one load has written, or several that were merged. It never changes.

use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::{StoreError, Writes};
use roaring::RoaringTreemap;

use crate::shelf::Shelf;
use crate::table::{Extent, ROWS, Table};

pub(crate) const LAYERS: &[u8] = b"l";

pub(crate) fn layer_prefix(id: u64) -> Vec<u8> {
    [LAYERS, &id.to_be_bytes()].concat()
}

/// What a manifest says of a layer.
#[derive(Clone, Debug, Encode, Decode)]
pub(crate) struct StoredLayer {
    pub(crate) id: u64,
    first_row: u64,
    tables: Vec<Extent>,
}

pub(crate) struct Layer {
    pub(crate) id: u64,
    /// The ids of its rows start here, above those of the layers below.
    pub(crate) first_row: u64,
    pub(crate) tables: Vec<Table>,
    /// The rows of the layers below that it deletes or overwrites.
    pub(crate) removed: RoaringTreemap,
    /// For each store, the rows that are left out of it for lack of a key.
    pub(crate) absent: Vec<RoaringTreemap>,
}

impl Layer {
    pub(crate) fn open(shelf: &Arc<Shelf>, stored: &StoredLayer) -> Result<Self, StoreError> {
        let sets: Vec<Vec<u8>> = shelf.database()?.get(&layer_prefix(stored.id))?.unwrap_or_default();
        let sets = sets.iter().map(|bytes| RoaringTreemap::deserialize_from(&bytes[..]).ok());
        let sets = sets.collect::<Option<Vec<_>>>().filter(|sets| sets.len() == stored.tables.len());
        let mut absent = sets.ok_or_else(|| StoreError::damaged("the list of a segment's deleted rows is missing"))?;
        let tables = stored.tables.iter().enumerate().map(|(at, extent)| Table::new(shelf, stored.id, at, *extent));
        Ok(Self {
            id: stored.id,
            first_row: stored.first_row,
            tables: tables.collect(),
            removed: absent.remove(0),
            absent,
        })
    }

    /// Its tables have written themselves.
    pub(crate) fn write_sets(&self, shelf: &Shelf) -> Result<(), StoreError> {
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
        shelf.database()?.write_unlogged("write_rows", writes)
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

    /// How many rows it adds or removes.
    pub(crate) fn weight(&self) -> u64 {
        self.tables[ROWS].extent.items + self.removed.len()
    }
}
