//! One page of the ledger or of the rejects, from one page of each shard.

use std::collections::VecDeque;

use millrace_runtime::{LedgerCursor, LedgerPage, LedgerRow, RejectList};

/// What is left of one shard's page.
struct Remainder<'a> {
    shard: &'a str,
    units: VecDeque<LedgerRow>,
    next: Option<LedgerCursor>,
}

impl Remainder<'_> {
    /// Where this shard's next page starts, such as `files-1:17`. A shard that has no more units gives none.
    fn cursor(&self) -> Option<String> {
        let before = match (self.units.front(), &self.next) {
            (Some(row), _) => row.unit.saturating_add(1),
            (None, Some(LedgerCursor::Unit(unit))) => *unit,
            (None, Some(LedgerCursor::PerShard(_)) | None) => return None,
        };
        Some(format!("{}:{before}", self.shard))
    }
}

/// The newest `limit` units. `pages` has the name and the page of each shard.
pub(in crate::api::cluster) fn ledger(pages: Vec<(&str, LedgerPage)>, limit: usize) -> LedgerPage {
    let mut remainders = Vec::from_iter(pages.into_iter().map(|(shard, LedgerPage { units, next })| Remainder {
        shard,
        units: units.into(),
        next,
    }));
    let mut units = Vec::new();
    while units.len() < limit {
        let times =
            remainders.iter().enumerate().filter_map(|(at, rest)| Some((&rest.units.front()?.committed_at, at)));
        let Some((_, newest)) = times.max() else { break };
        units.extend(remainders[newest].units.pop_front());
    }
    let cursor = remainders.iter().filter_map(Remainder::cursor).reduce(|all, one| format!("{all},{one}"));
    LedgerPage { units, next: cursor.map(LedgerCursor::PerShard) }
}

/// Takes one record from each shard in turn, so that the newest records of every shard come first.
pub(in crate::api::cluster) fn rejects(lists: Vec<RejectList>, limit: usize) -> RejectList {
    let mut ranked = Vec::new();
    let mut any_has_more = false;
    for RejectList { records, more } in lists {
        ranked.extend(records.into_iter().enumerate());
        any_has_more |= more;
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    let more = any_has_more || ranked.len() > limit;
    RejectList { records: ranked.into_iter().take(limit).map(|(_, record)| record).collect(), more }
}
