//! A string whose items are appended as they come, and compacted whenever it has grown by half. So a record costs
//! little, and the string stays near the size of what must be kept.
//!
//! The string begins with the size that its items had after the last compaction.

use super::records;

/// A string is not compacted for less growth than this.
const LEAST_GROWTH_BYTES: usize = if cfg!(test) { 16 } else { 256 };

/// Begins the string of one record.
pub(super) fn begin(out: &mut Vec<u8>) {
    records::write_ints(out, [0]);
}

/// The size after the last compaction, and the items.
fn open(mut held: &[u8]) -> (usize, &[u8]) {
    records::read_ints(&mut held).map_or((0, &[]), |[compacted]| (compacted as usize, held))
}

pub(super) fn items(held: &[u8]) -> &[u8] {
    open(held).1
}

/// `compact` reads items, and writes those that must be kept.
pub(super) fn combine(held: &mut Vec<u8>, added: &[u8], compact: impl FnOnce(&[u8], &mut Vec<u8>)) {
    held.extend_from_slice(items(added));
    let (compacted, all) = open(held);
    if all.len() > compacted + compacted / 2 + LEAST_GROWTH_BYTES {
        let mut kept = Vec::new();
        compact(all, &mut kept);
        held.clear();
        records::write_ints(held, [kept.len() as i64]);
        held.extend_from_slice(&kept);
    }
}
