//! Finds the gaps between the periods of one key.

use millrace_checkpoint::StoreError;

use crate::item::items;
use crate::table::Table;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Period {
    pub(crate) from: i64,
    pub(crate) to: i64,
    pub(crate) id: u64,
}

/// For each key in `block`, visits the periods before and after each gap. It considers the rows of all `tables`, except
/// those for which `is_gone` is true.
pub(crate) fn visit_gaps(
    block: &[u8],
    tables: &[&Table],
    is_gone: impl Fn(u64) -> bool,
    mut visit: impl FnMut(Period, Period),
) -> Result<(), StoreError> {
    let mut spans = Vec::from_iter(items(block).map(|item| [item.low, item.high]));
    spans.dedup();
    let mut periods = Vec::new();
    for table in tables {
        table.overlapping(&spans, |span, item| {
            if [item.low, item.high] == spans[span] && !is_gone(item.id) {
                periods.push((span, Period { from: item.period[0], to: item.period[1], id: item.id }));
            }
        })?;
    }
    periods.sort_unstable();
    for of_key in periods.chunk_by(|one, next| one.0 == next.0) {
        let mut furthest = of_key[0].1;
        for (_, next) in &of_key[1..] {
            if furthest.to < next.from {
                visit(furthest, *next);
            }
            if furthest.to < next.to {
                furthest = *next;
            }
        }
    }
    Ok(())
}
