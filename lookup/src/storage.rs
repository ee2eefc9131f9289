//! Segments in RocksDB. A version's rows are written aside, and one synced write of its manifest switches to it.

use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::BooleanBufferBuilder;
use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use arrow_schema::{ArrowError, DataType};
use arrow_select::concat::concat_batches;
use bincode::{Decode, Encode};
use millrace_checkpoint::{Access, Database, Digest, StoreError, Writes, codec};

use crate::version::{Layer, base_id, delta_id};
use crate::{Conflict, Definition, Version};

/// Roughly how much one stored chunk of rows holds.
const CHUNK_BYTES: usize = 4 << 20;

#[derive(Encode, Decode)]
struct Manifest {
    version: u64,
    /// Microseconds since the epoch.
    loaded_at: i64,
    base: StoredLayer,
    delta: StoredLayer,
    removed_base_rows: Vec<u32>,
    /// The sets of columns in which no two rows agree.
    unique_keys: Vec<Vec<String>>,
    /// The file that the last full load came from, if it came from one.
    source: Option<Digest>,
}

#[derive(Clone, Copy, Encode, Decode)]
struct StoredLayer {
    id: u64,
    rows: u64,
}

/// What storage holds for a segment.
pub enum Stored {
    Nothing,
    Version(Version),
    /// Rows that were loaded under another definition, and why they do not fit this one.
    Unfit(String),
}

pub struct LookupStorage {
    database: Database,
}

fn manifest_key(segment: &str) -> Vec<u8> {
    [b"m", segment.as_bytes()].concat()
}

fn layer_prefix(segment: &str, layer: u64) -> Vec<u8> {
    [b"r", segment.as_bytes(), b"/", &layer.to_be_bytes()].concat()
}

fn damaged(error: ArrowError) -> StoreError {
    StoreError::damaged(format!("a segment's rows cannot be decoded: {error}"))
}

/// The same rows, holding on to no text but their own.
pub(crate) fn compact(rows: &RecordBatch) -> RecordBatch {
    let columns = rows.columns().iter().map(|column| match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()) as ArrayRef,
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column.clone(),
    });
    RecordBatch::try_new(rows.schema(), columns.collect()).expect("the columns keep their types")
}

impl LookupStorage {
    pub fn open(directory: &Path, access: Access) -> Result<Self, StoreError> {
        Ok(Self { database: Database::open(directory, access)? })
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    fn manifest(&self, segment: &str) -> Result<Option<Manifest>, StoreError> {
        self.database.get(&manifest_key(segment))
    }

    /// The number that the segment's next version must have.
    pub fn next_version(&self, segment: &str) -> Result<u64, StoreError> {
        Ok(self.manifest(segment)?.map_or(0, |manifest| manifest.version) + 1)
    }

    /// When the current version was written, in microseconds since the epoch.
    pub fn loaded_at(&self, segment: &str) -> Result<Option<i64>, StoreError> {
        Ok(self.manifest(segment)?.map(|manifest| manifest.loaded_at))
    }

    pub fn source(&self, segment: &str) -> Result<Option<Digest>, StoreError> {
        Ok(self.manifest(segment)?.and_then(|manifest| manifest.source))
    }

    pub fn read(&self, definition: &Arc<Definition>) -> Result<Stored, StoreError> {
        let Some(manifest) = self.manifest(&definition.name)? else { return Ok(Stored::Nothing) };
        let layers = (self.read_layer(definition, manifest.base)?, self.read_layer(definition, manifest.delta)?);
        let (base, delta) = match layers {
            (Ok(base), Ok(delta)) => (base, delta),
            (Err(why), _) | (_, Err(why)) => return Ok(Stored::Unfit(why)),
        };
        let mut kept = BooleanBufferBuilder::new(base.rows.num_rows());
        kept.append_n(base.rows.num_rows(), true);
        manifest.removed_base_rows.iter().for_each(|row| kept.set_bit(*row as usize, false));
        let version =
            Version { number: manifest.version, definition: definition.clone(), base, delta, kept: kept.finish() };
        if definition.keyings().any(|keying| !manifest.unique_keys.contains(&definition.column_names(keying)))
            && let Err(conflicts) = Version::replace(definition.clone(), version.number, &version.batches())
        {
            let (Conflict::NullKey { columns, .. } | Conflict::RepeatedKey { columns, .. }) = &conflicts[0];
            return Ok(Stored::Unfit(format!("its stored rows have no unique `{}`", columns.join(", "))));
        }
        Ok(Stored::Version(version))
    }

    /// The inner error says why the stored columns do not fit the definition.
    fn read_layer(
        &self,
        definition: &Definition,
        layer: StoredLayer,
    ) -> Result<Result<Arc<Layer>, String>, StoreError> {
        let mut chunks = Vec::new();
        self.database.scan(&layer_prefix(&definition.name, layer.id), |_, value| {
            for chunk in StreamReader::try_new(codec::decode::<&[u8]>(value)?, None).map_err(damaged)? {
                chunks.push(chunk.map_err(damaged)?);
            }
            Ok(())
        })?;
        if chunks.iter().map(|chunk| chunk.num_rows() as u64).sum::<u64>() != layer.rows {
            return Err(StoreError::damaged(format!("rows of the segment `{}` are missing", definition.name)));
        }
        let chunks = chunks.iter().map(|chunk| project(chunk, definition)).collect::<Result<Vec<_>, _>>();
        match chunks {
            Ok(chunks) => {
                let rows = concat_batches(&definition.schema, &chunks).map_err(damaged)?;
                Ok(Ok(Layer::new(layer.id, rows, definition)))
            }
            Err(why) => Ok(Err(why)),
        }
    }

    /// Removes what a load wrote before it was cut off.
    pub fn discard_unfinished(&self, segment: &str) -> Result<(), StoreError> {
        let next = self.next_version(segment)?;
        let mut writes = Writes::default();
        for layer in [base_id(next), delta_id(next)] {
            writes.delete_prefix(&layer_prefix(segment, layer));
        }
        self.database.write_unsynced("discard_rows", writes)
    }

    /// Makes `version` the segment's durable version. It must have the number that [`Self::next_version`] gives.
    pub fn write(&self, version: &Version, source: Option<Digest>, now: i64) -> Result<(), StoreError> {
        let definition = &version.definition;
        assert_eq!(version.number, self.next_version(&definition.name)?, "versions follow each other");
        self.discard_unfinished(&definition.name)?;
        let stored = |layer: &Layer| StoredLayer { id: layer.id, rows: layer.rows.num_rows() as u64 };
        let manifest = Manifest {
            version: version.number,
            loaded_at: now,
            base: stored(&version.base),
            delta: stored(&version.delta),
            removed_base_rows: (!&version.kept).set_indices().map(|row| row as u32).collect(),
            unique_keys: definition.keyings().map(|keying| definition.column_names(keying)).collect(),
            source,
        };
        if version.base.id == base_id(version.number) {
            self.write_layer(&definition.name, &version.base)?;
        }
        self.write_layer(&definition.name, &version.delta)?;

        let mut writes = Writes::default();
        if let Some(old) = self.manifest(&definition.name)? {
            for layer in [old.base, old.delta].iter().filter(|layer| layer.id != version.base.id) {
                writes.delete_prefix(&layer_prefix(&definition.name, layer.id));
            }
        }
        writes.put(&manifest_key(&definition.name), &manifest);
        self.database.write_synced("switch_version", writes)?;
        // Damage to a table is noticed. A log that is cut short just looks as if this load had never come.
        self.database.flush()
    }

    fn write_layer(&self, segment: &str, layer: &Layer) -> Result<(), StoreError> {
        let rows = layer.rows.num_rows();
        let chunk_rows = (rows / layer.rows.get_array_memory_size().div_ceil(CHUNK_BYTES).max(1)).max(1);
        for start in (0..rows).step_by(chunk_rows) {
            let chunk = compact(&layer.rows.slice(start, chunk_rows.min(rows - start)));
            let mut writer = StreamWriter::try_new(Vec::new(), chunk.schema_ref()).map_err(damaged)?;
            writer.write(&chunk).map_err(damaged)?;
            let key = [layer_prefix(segment, layer.id), (start as u64).to_be_bytes().to_vec()].concat();
            let mut writes = Writes::default();
            writes.put(&key, &writer.into_inner().map_err(damaged)?);
            self.database.write_unsynced("write_rows", writes)?;
        }
        Ok(())
    }
}

/// The definition's columns, by name, so that dropping or moving a column needs no new load.
fn project(chunk: &RecordBatch, definition: &Definition) -> Result<RecordBatch, String> {
    let columns = definition.schema.fields().iter().map(|field| {
        let column = chunk.column_by_name(field.name()).filter(|column| column.data_type() == field.data_type());
        column.cloned().ok_or_else(|| format!("its stored rows have no column `{}` of this type", field.name()))
    });
    RecordBatch::try_new(definition.schema.clone(), columns.collect::<Result<_, _>>()?)
        .map_err(|error| error.to_string())
}
