//! The records that `top` keeps for one key.

use super::{compacting, records};

/// The first `count` records, each as its rank and its fields. The fields decide between equal ranks, so the order of
/// arrival does not matter.
fn first_of(mut items: &[u8], count: usize) -> Vec<[&[u8]; 2]> {
    let next = || Some([records::take_bytes(&mut items)?, records::take_bytes(&mut items)?]);
    let mut all = Vec::from_iter(std::iter::from_fn(next));
    // The stable sort is the one that profits from a sorted start.
    all.sort();
    all.truncate(count);
    all
}

pub(super) fn combine(held: &mut Vec<u8>, added: &[u8], count: usize) {
    compacting::combine(held, added, |items, kept| {
        first_of(items, count).into_iter().flatten().for_each(|bytes| records::write_bytes(kept, bytes));
    });
}

/// The fields of the first `count` records, in order.
pub(in crate::stateful) fn best_records(held: &[u8], count: usize) -> impl Iterator<Item = &[u8]> {
    first_of(compacting::items(held), count).into_iter().map(|[_, fields]| fields)
}
