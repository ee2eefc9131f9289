//! A block that a search has read. Each of its tables is unpacked when it is first needed.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_connectors::fault::Fault;
use millrace_formats::{Field, Type};

use crate::trail::Trail;
use crate::trail::block::Block;
use crate::trail::file::TrailFile;
use crate::trail::frame::{Frame, FrameReader, Head};
use crate::trail::table::Table;

/// Names a record, or an emitted row, in all blocks that have it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RecordId {
    pub(super) unit: u64,
    pub(super) emitted_by: Option<Arc<str>>,
    pub(super) number: u64,
}

pub(super) struct LoadedBlock<'a> {
    pub(super) file: &'a TrailFile,
    pub(super) offset: u64,
    pub(super) block: Block,
    reader: FrameReader,
    data: u64,
    /// In the order of the block's own lists.
    values: Vec<OnceCell<Vec<ArrayRef>>>,
    rows: Vec<OnceCell<Vec<ArrayRef>>>,
}

fn cached(
    cell: &OnceCell<Vec<ArrayRef>>,
    unpack: impl FnOnce() -> Result<Vec<ArrayRef>, Fault>,
) -> Result<&[ArrayRef], Fault> {
    match cell.get() {
        Some(columns) => Ok(columns),
        None => unpack().map(|columns| &cell.get_or_init(|| columns)[..]),
    }
}

impl<'a> LoadedBlock<'a> {
    /// Returns `None` if the frame is the end of a unit.
    pub(super) fn read(file: &'a TrailFile, offset: u64) -> Result<Option<Self>, Fault> {
        let reader = file.reader()?;
        let Frame { head: Head::Block(block), data, .. } = reader.frame(offset)? else { return Ok(None) };
        let values = vec![OnceCell::new(); block.values.len()];
        let rows = vec![OnceCell::new(); block.rows.len()];
        Ok(Some(Self { file, offset, block, reader, data, values, rows }))
    }

    /// The block of this unit that has the record, and the record's position in it.
    pub(super) fn find(trail: &'a Trail, unit: u64, id: &RecordId) -> Result<Option<(Self, u32)>, Fault> {
        for file in trail.files(&(unit..=unit))?.into_iter().filter(|file| file.layout.traced.is_some()) {
            let frames = file.frames(&file.reader()?)?;
            for frame in frames.iter().filter(|frame| frame.unit == unit && frame.may_have_number(id.number)) {
                let Some(loaded) = Self::read(file, frame.offset)? else { continue };
                if let Some(record) = loaded.position_of(id) {
                    return Ok(Some((loaded, record)));
                }
            }
        }
        Ok(None)
    }

    /// A row of the ledger has none.
    pub(super) fn id_of(&self, record: u32) -> Option<RecordId> {
        let number = self.block.numbers.get(record as usize)?;
        Some(RecordId { unit: self.block.reading_unit, emitted_by: self.block.emitted_by.clone(), number })
    }

    pub(super) fn position_of(&self, id: &RecordId) -> Option<u32> {
        let record = self.block.numbers.position(id.number, self.block.records as usize)? as u32;
        (self.id_of(record).as_ref() == Some(id)).then_some(record)
    }

    /// The record's values in the traced fields, each as a column of one row. A later value of a field comes later.
    pub(super) fn values_of(&self, record: u32) -> Result<Vec<(&'a Field, ArrayRef)>, Fault> {
        let mut found = Vec::new();
        for (at, values) in self.block.values.iter().enumerate() {
            let Some(row) = values.table.records.places_of(record).next() else { continue };
            let columns = values.fields.iter().zip(self.values(at)?);
            found.extend(columns.map(|(field, column)| (&self.file.traced.fields[*field], column.slice(row, 1))));
        }
        Ok(found)
    }

    pub(super) fn values(&self, at: usize) -> Result<&[ArrayRef], Fault> {
        cached(&self.values[at], || self.block.values[at].columns(&self.reader, self.data, &self.file.traced))
    }

    /// The sink's columns, and then the position of each row's partition if the sink has partitions.
    pub(super) fn rows(&self, at: usize) -> Result<&[ArrayRef], Fault> {
        let rows = &self.block.rows[at];
        let types = self.file.sinks[rows.sink].fields.iter().map(|field| field.ty);
        let partition = (!rows.partitions.is_empty()).then_some(Type::Int);
        cached(&self.rows[at], || rows.table.columns(&self.reader, self.data, types.chain(partition)))
    }

    pub(super) fn hashes(&self, table: &Table) -> Result<Vec<u64>, Fault> {
        table.numbers(&self.reader, self.data)
    }
}
