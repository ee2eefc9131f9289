//! Describes what a step emits at the end of a unit, and lists the windows that close.

use std::collections::BTreeMap;
use std::ops::{Deref, Range, RangeInclusive};
use std::sync::Arc;

use super::released::Bounds;
use super::stretches::Stretches;
use super::timeline::{Bucket, BucketId};
use super::timing::Panes;

/// What the groups must do at the end of a unit.
#[derive(Default)]
pub struct Closing {
    pub(super) windows: Vec<Due>,
    /// Whether more windows follow. The groups then do not end the unit yet.
    pub(super) is_partial: bool,
    /// Buckets whose keys may have fallen due by `until`.
    pub(super) sweeps: Vec<Bucket>,
    pub(super) until: i64,
    /// The buckets to delete afterwards, by number.
    pub(super) dropped: BTreeMap<u64, Bucket>,
}

/// A window whose rows are to be emitted.
pub(super) struct Due {
    pub(super) scope: Arc<str>,
    pub(super) bounds: Bounds,
    /// The window's panes, in the order of time.
    pub(super) parts: Parts,
    /// If this is not empty, only the keys that occur in these panes are emitted.
    pub(super) keys_of: Parts,
    /// A bit for each shard that has had a record in any of the window's panes.
    pub(super) shards: u64,
}

/// A range of one namespace's panes. The list is shared, because sliding windows have most panes in common.
#[derive(Default)]
pub(super) struct Parts(Arc<[Bucket]>, Range<usize>);

impl Parts {
    fn is_same(&self, other: &Self) -> bool {
        self.1 == other.1 && (self.is_empty() || Arc::ptr_eq(&self.0, &other.0))
    }
}

impl Due {
    pub(super) fn has_rows_of(&self, other: &Self) -> bool {
        self.scope == other.scope && self.parts.is_same(&other.parts) && self.keys_of.is_same(&other.keys_of)
    }
}

impl Deref for Parts {
    type Target = [Bucket];

    fn deref(&self) -> &[Bucket] {
        &self.0[self.1.clone()]
    }
}

/// The numbers of some panes, sorted, and their buckets.
type Run = (Vec<i64>, Arc<[Bucket]>);

pub(super) struct ByScope(BTreeMap<Arc<str>, Run>);

impl ByScope {
    pub(super) fn of<'a>(buckets: impl Iterator<Item = (&'a BucketId, &'a Bucket)>) -> Self {
        let mut scopes = BTreeMap::<Arc<str>, (Vec<i64>, Vec<Bucket>)>::new();
        buckets.for_each(|((pane, scope), bucket)| {
            scopes.entry(scope.clone()).or_default().extend([(*pane, bucket.clone())])
        });
        Self(scopes.into_iter().map(|(scope, (panes, buckets))| (scope, (panes, buckets.into()))).collect())
    }

    fn parts(&self, scope: &str, wanted: Range<i64>) -> Parts {
        let Some((panes, buckets)) = self.0.get(scope) else { return Parts::default() };
        let place = |pane: i64| panes.partition_point(|known| *known < pane);
        Parts(buckets.clone(), place(wanted.start)..place(wanted.end))
    }
}

/// Consecutive windows of one namespace.
pub(super) struct Series {
    pub(super) scope: Arc<str>,
    pub(super) first: i64,
    pub(super) last: i64,
}

impl Series {
    /// The `wanted` windows that contain any of these panes, each window once. The panes must be sorted.
    pub(super) fn covering<'a>(
        panes: &Panes,
        ids: impl Iterator<Item = &'a BucketId>,
        wanted: RangeInclusive<i64>,
    ) -> impl Iterator<Item = Self> {
        let mut next = BTreeMap::<&str, i64>::new();
        ids.filter_map(move |(pane, scope)| {
            let uncovered = next.insert(scope, pane + 1).unwrap_or(i64::MIN);
            let first = uncovered.max(*wanted.start()).max(*panes.windows_of(*pane).start());
            let last = *wanted.end().min(pane);
            (first <= last).then(|| Self { scope: scope.clone(), first, last })
        })
    }
}

/// Iterates over windows by start and namespace. They are made one at a time, because one record can be in very many.
pub(super) struct Windows {
    pub(super) panes: Panes,
    /// Maps each series' next window, namespace and lateness to its last window.
    pub(super) series: BTreeMap<(i64, Arc<str>, bool), i64>,
    /// The last window that had closed before this unit. A late series gives only windows that had closed or been
    /// flushed, and any other series only the rest.
    pub(super) last_closed: i64,
    pub(super) flushed: Stretches,
    pub(super) kept: ByScope,
    pub(super) late: ByScope,
}

impl Windows {
    fn due(&self, window: i64, scope: Arc<str>, is_late: bool) -> Due {
        let its_panes = window..window + self.panes.panes;
        let of = |buckets: &ByScope| buckets.parts(&scope, its_panes.clone());
        let (parts, keys_of) = match (is_late, self.panes.keep) {
            (false, _) => (of(&self.kept), Parts::default()),
            (true, None) => (of(&self.late), Parts::default()),
            (true, Some(_)) => (of(&self.kept), of(&self.late)),
        };
        let span = self.panes.grid.span(its_panes);
        let bounds = Bounds { start: span.start, end: span.end, mark: is_late.into() };
        let shards = parts.iter().fold(0, |all, pane| all | pane.shards);
        Due { scope, bounds, parts, keys_of, shards }
    }
}

impl Iterator for Windows {
    type Item = Due;

    fn next(&mut self) -> Option<Due> {
        loop {
            let ((window, scope, is_late), last) = self.series.pop_first()?;
            if window < last {
                self.series.insert((window + 1, scope.clone(), is_late), last);
            }
            if is_late == (window <= self.last_closed || self.flushed.has(&scope, window)) {
                return Some(self.due(window, scope, is_late));
            }
        }
    }
}
