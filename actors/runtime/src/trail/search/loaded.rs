//! A block that a search has read. Each of its tables is unpacked when it is first needed.

use std::cell::OnceCell;

use arrow_array::ArrayRef;
use millrace_connectors::fault::Fault;
use millrace_formats::Type;

use crate::trail::block::Block;
use crate::trail::file::TrailFile;
use crate::trail::frame::{Frame, FrameReader, Head};
use crate::trail::table::Table;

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
