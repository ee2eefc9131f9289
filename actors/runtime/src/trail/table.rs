//! Rows in a block: their packed columns, and the record that each has come from.

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use arrow_buffer::bit_iterator::BitIndexIterator;
use bincode::{Decode, Encode};
use millrace_connectors::fault::Fault;
use millrace_formats::Type;
use millrace_operators::Batch;

use super::columns::{Packer, unpack};
use super::frame::{FrameReader, Span};

/// A list is smaller than a bitmap if it has fewer than one of so many records.
const SPARSE: usize = 24;

/// Records of a block, by their positions in it. They never decrease, and only a list can have one twice.
#[derive(Encode, Decode)]
pub(super) enum RecordList {
    /// All records before this one.
    Below(u32),
    Bits(Vec<u8>),
    Listed(Vec<u32>),
}

impl RecordList {
    pub(super) fn of_bits(bits: &BooleanBuffer) -> Self {
        match bits.count_set_bits() {
            all if all == bits.len() => Self::Below(all as u32),
            few if few * SPARSE < bits.len() => Self::Listed(bits.set_indices_u32().collect()),
            _ => {
                // The chunks have no bit set past the end, which the buffer's own bytes may have.
                let chunks = bits.bit_chunks();
                Self::Bits(chunks.iter_padded().flat_map(u64::to_le_bytes).collect())
            }
        }
    }

    /// The record of each live row.
    fn of_rows(batch: &Batch, rows: &[u32]) -> Self {
        match batch.has_one_row_per_record() {
            true => Self::of_bits(&batch.live),
            false => Self::Listed(rows.iter().map(|row| batch.origin(*row as usize) as u32).collect()),
        }
    }

    pub(super) fn to_vec(&self) -> Vec<u32> {
        match self {
            Self::Below(end) => (0..*end).collect(),
            Self::Bits(bits) => BitIndexIterator::new(bits, 0, bits.len() * 8).map(|record| record as u32).collect(),
            Self::Listed(records) => records.clone(),
        }
    }

    /// The places in the list that have this record. The range is empty if there are none.
    pub(super) fn places_of(&self, record: u32) -> Range<usize> {
        let at = record as usize;
        match self {
            Self::Below(end) => at..at + usize::from(record < *end),
            Self::Bits(bits) => {
                let Some(byte) = bits.get(at / 8) else { return 0..0 };
                let in_earlier_bytes: u32 = bits[..at / 8].iter().map(|byte| byte.count_ones()).sum();
                let before = (in_earlier_bytes + (byte & ((1 << (at % 8)) - 1)).count_ones()) as usize;
                before..before + usize::from(byte >> (at % 8) & 1)
            }
            Self::Listed(records) => {
                records.partition_point(|known| *known < record)..records.partition_point(|known| *known <= record)
            }
        }
    }

    pub(super) fn contains(&self, record: u32) -> bool {
        !self.places_of(record).is_empty()
    }
}

#[derive(Encode, Decode)]
pub(super) struct Table {
    rows: u64,
    pub(super) records: RecordList,
    columns: Span,
}

/// The data of the frame that is being written.
#[derive(Default)]
pub(super) struct FrameData {
    pub(super) bytes: Vec<u8>,
    packer: Packer,
}

pub(super) fn live_rows(batch: &Batch) -> Vec<u32> {
    let mut rows = Vec::with_capacity(batch.live.count_set_bits());
    for (mut bits, first) in batch.live.bit_chunks().iter_padded().zip((0..).step_by(64)) {
        // A range has a known length, so the list checks its room once for each word.
        rows.extend((0..bits.count_ones()).map(|_| {
            let row: u32 = first + bits.trailing_zeros();
            bits &= bits - 1;
            row
        }));
    }
    rows
}

impl FrameData {
    /// Packs the `rows` of a batch, which must be its live ones.
    pub(super) fn add(&mut self, batch: &Batch, rows: &[u32], types: impl Iterator<Item = Type>) -> Table {
        let start = self.bytes.len();
        types.zip(&batch.columns).for_each(|(ty, column)| self.packer.pack(ty, column, rows, &mut self.bytes));
        self.table(start, batch, rows)
    }

    /// Packs one number for each of the `rows`, in place of the batch's columns.
    pub(super) fn add_numbers(&mut self, batch: &Batch, rows: &[u32], numbers: impl Iterator<Item = u64>) -> Table {
        let start = self.bytes.len();
        self.bytes.resize(start + rows.len() * size_of::<u64>(), 0);
        self.bytes[start..]
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(numbers)
            .for_each(|(room, number)| *room = number.to_le_bytes());
        self.table(start, batch, rows)
    }

    fn table(&self, start: usize, batch: &Batch, rows: &[u32]) -> Table {
        let columns = Span::since(start, &self.bytes);
        Table { rows: rows.len() as u64, records: RecordList::of_rows(batch, rows), columns }
    }
}

impl Table {
    /// `data` is the offset of the frame's data.
    pub(super) fn columns(
        &self,
        reader: &FrameReader,
        data: u64,
        types: impl Iterator<Item = Type>,
    ) -> Result<Vec<ArrayRef>, Fault> {
        let bytes = reader.span(data, self.columns)?;
        let mut input = &bytes[..];
        types.map(|ty| unpack(ty, &mut input, self.rows as usize).ok_or_else(|| reader.damaged())).collect()
    }

    /// The inverse of [`FrameData::add_numbers`].
    pub(super) fn numbers(&self, reader: &FrameReader, data: u64) -> Result<Vec<u64>, Fault> {
        Ok(reader.span(data, self.columns)?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }
}
