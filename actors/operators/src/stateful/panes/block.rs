//! How a pane's log stores records, or the totals of many. Stored state depends on this layout.
//!
//! A chunk has blocks. A block begins with its number of rows, and whether its keys are numbered anew. Then come:
//!
//! 1. a [packed](super::packing) column with the number of each row's key, which is 0 for a key that is spelled out;
//! 2. a packed column for each number of the layout;
//! 3. for each row its key, if that is spelled out, and its strings.
//!
//! The keys that are spelled out are numbered from 1, across chunks. So a key that comes again costs a few bits.

use millrace_checkpoint::{StoreError, codec};
use millrace_lookup::KeyTable;

use super::packing::pack;
use crate::stateful::fold::{Number, records};

/// Bounds the memory that reading a block takes.
pub(super) const MAX_BLOCK_ROWS: usize = 1024;
/// Stands before the ids of a chunk that has blocks. A chunk of format version 1 has one record after the other.
const HAS_BLOCKS: u64 = u64::MAX;

/// Encodes a chunk. It identifies its values by `ids`, so that an edit can add values to a step, or reorder them.
pub(super) fn chunk(ids: &[u64], blocks: &[u8]) -> Vec<u8> {
    codec::encode(&([&[HAS_BLOCKS], ids].concat(), blocks))
}

pub(super) struct Chunk<'a> {
    pub(super) ids: Vec<u64>,
    pub(super) has_blocks: bool,
    pub(super) content: &'a [u8],
}

impl<'a> Chunk<'a> {
    pub(super) fn open(chunk: &'a [u8]) -> Result<Self, StoreError> {
        let (mut ids, content): (Vec<u64>, &[u8]) = codec::decode(chunk)?;
        let has_blocks = ids.first() == Some(&HAS_BLOCKS);
        ids.drain(..usize::from(has_blocks));
        Ok(Self { ids, has_blocks, content })
    }
}

/// The rows of a block, by their positions in it.
pub(super) trait BlockRows {
    fn count(&self) -> usize;

    fn key(&self, row: usize) -> &[u8];

    fn hash(&self, row: usize) -> u64;

    /// Appends each row's number at this position of the layout.
    fn column(&self, position: usize, out: &mut Vec<Number>);

    fn strings(&self, row: usize) -> impl Iterator<Item = &[u8]>;
}

/// Writes the blocks of one log. A new writer may continue any log.
pub(super) struct BlockWriter {
    /// The number of each key that is remembered.
    numbers: KeyTable,
    /// How many keys have been spelled out.
    spelled: u32,
    key_bytes: usize,
}

impl Default for BlockWriter {
    fn default() -> Self {
        Self { numbers: KeyTable::new(size_of::<u32>(), 0), spelled: 0, key_bytes: 0 }
    }
}

impl BlockWriter {
    pub(super) fn memory(&self) -> usize {
        self.numbers.memory()
    }

    /// How many keys it remembers, and their size.
    pub(super) fn remembered(&self) -> (usize, usize) {
        (self.numbers.count(), self.key_bytes)
    }

    /// The key's number, or 0 if it must be spelled out.
    #[inline]
    fn number(&mut self, hash: u64, key: &[u8], may_remember: bool) -> u32 {
        if let Some(known) = self.numbers.find(hash, key) {
            return self.numbers.payload(known).first_chunk().map_or(0, |number| u32::from_le_bytes(*number));
        }
        self.spelled += 1;
        if may_remember {
            let (new, _) = self.numbers.find_or_insert(hash, key);
            self.numbers.payload_mut(new).copy_from_slice(&self.spelled.to_le_bytes());
            self.key_bytes += key.len();
        }
        0
    }

    /// `width` is how many numbers a row has. Unless it `may_remember` new keys, the writer takes no more memory.
    pub(super) fn write(&mut self, rows: &impl BlockRows, width: usize, may_remember: bool, out: &mut Vec<u8>) {
        let count = rows.count();
        if self.spelled > u32::MAX - MAX_BLOCK_ROWS as u32 {
            *self = Self::default();
        }
        records::write_ints(out, [count as i64, (self.spelled == 0).into()]);
        let mut values = Vec::with_capacity(2 * count);
        if may_remember || self.numbers.count() > 0 {
            let hashes = Vec::from_iter((0..count).map(|row| rows.hash(row)));
            self.numbers.warm(&hashes);
            values.extend((0..count).map(|row| Number::from(self.number(hashes[row], rows.key(row), may_remember))));
        } else {
            self.spelled += count as u32;
            values.resize(count, 0);
        }
        pack(out, &values);
        for position in 0..width {
            rows.column(position, &mut values);
            pack(out, &values[count..]);
            values.truncate(count);
        }
        for (row, number) in values.into_iter().enumerate() {
            if number == 0 {
                records::write_bytes(out, rows.key(row));
            }
            rows.strings(row).for_each(|bytes| records::write_bytes(out, bytes));
        }
    }
}
