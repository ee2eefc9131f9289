//! One page of the ledger or of the rejects, from one page of each shard.

use std::collections::VecDeque;

use millrace_runtime::{LedgerCursor, LedgerPage, LedgerRow, RejectList};

/// What is left of one shard's page.
struct Remainder {
    shard: String,
    units: VecDeque<LedgerRow>,
    next: Option<LedgerCursor>,
}

impl Remainder {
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
pub(in crate::api::cluster) fn ledger(pages: Vec<(String, LedgerPage)>, limit: usize) -> LedgerPage {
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

/// Takes one record from each shard in turn, so that the newest records of every shard come first. `after` is the cursor
/// that these lists were asked with.
pub(in crate::api::cluster) fn rejects(
    lists: Vec<(String, RejectList)>,
    after: Option<&str>,
    limit: usize,
) -> RejectList {
    let longest = lists.iter().map(|(_, list)| list.records.len()).max().unwrap_or(0);
    let turns = (0..longest).flat_map(|rank| (0..lists.len()).map(move |shard| (shard, rank)));
    let turns = Vec::from_iter(turns.filter(|(shard, rank)| *rank < lists[*shard].1.records.len()).take(limit));
    let mut rest =
        Vec::from_iter(lists.into_iter().map(|(shard, list)| (shard, list.more, VecDeque::from(list.records))));
    let records = Vec::from_iter(turns.into_iter().filter_map(|(shard, _)| rest[shard].2.pop_front()));
    let cursor = |shard: &String| {
        let last = records.iter().rfind(|record| record.shard.as_ref() == Some(shard)).map(|record| &*record.cursor);
        let earlier = || after?.split(',').find_map(|start| start.strip_prefix(&format!("{shard}:")));
        format!("{shard}:{}", last.or_else(earlier).unwrap_or_default())
    };
    let open = rest.iter().filter(|(_, has_more, left)| *has_more || !left.is_empty());
    let next = open.map(|(shard, ..)| cursor(shard)).reduce(|all, one| format!("{all},{one}"));
    RejectList { records, more: next.is_some(), next }
}
