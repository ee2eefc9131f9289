//! Describes what a step emits at the end of a unit, and lists the windows that close.

use std::collections::BTreeMap;
use std::ops::{Deref, Range, RangeInclusive};
use std::sync::Arc;

use super::emit::Bounds;
use super::range_set::RangeSet;
use super::timeline::{Bucket, BucketId};
use super::timing::Panes;

/// What the groups must do at the end of a unit.
#[derive(Default)]
pub struct ClosePlan {
    pub(super) windows: Vec<DueWindow>,
    /// Whether more windows follow. The groups then do not end the unit yet.
    pub(super) is_partial: bool,
    /// Buckets whose keys may have fallen due by `until`.
    pub(super) sweeps: Vec<Bucket>,
    pub(super) until: i64,
    /// The buckets to delete afterwards, by number.
    pub(super) dropped: BTreeMap<u64, Bucket>,
}

/// Why a window gives rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RowKind {
    OnTime = 0,
    Late = 1,
    Interim = 2,
}

/// A window whose rows are to be emitted.
pub(super) struct DueWindow {
    pub(super) namespace: Arc<str>,
    pub(super) bounds: Bounds,
    /// The window's panes, in the order of time.
    pub(super) panes: PaneSlice,
    /// If this is not empty, only the keys that occur in these panes are emitted.
    pub(super) keys_of: PaneSlice,
    /// If this is not empty, counts and sums cover only its records, because interim rows have had the others.
    pub(super) unreported: PaneSlice,
    /// A bit for each shard that has had a record in any of the window's panes.
    pub(super) shards: u64,
}

/// A range of one namespace's panes. The list is shared, because sliding windows have most panes in common.
#[derive(Default)]
pub(super) struct PaneSlice(Arc<[Bucket]>, Range<usize>);

impl PaneSlice {
    fn is_same(&self, other: &Self) -> bool {
        self.1 == other.1 && (self.is_empty() || Arc::ptr_eq(&self.0, &other.0))
    }
}

impl DueWindow {
    pub(super) fn has_rows_of(&self, other: &Self) -> bool {
        self.namespace == other.namespace && self.panes.is_same(&other.panes) && self.keys_of.is_same(&other.keys_of)
    }
}

impl Deref for PaneSlice {
    type Target = [Bucket];

    fn deref(&self) -> &[Bucket] {
        &self.0[self.1.clone()]
    }
}

/// The numbers of some panes, sorted, and their buckets.
type PaneList = (Vec<i64>, Arc<[Bucket]>);

pub(super) struct PanesByNamespace(BTreeMap<Arc<str>, PaneList>);

impl PanesByNamespace {
    pub(super) fn of<'a>(buckets: impl Iterator<Item = (&'a BucketId, &'a Bucket)>) -> Self {
        let mut namespaces = BTreeMap::<Arc<str>, (Vec<i64>, Vec<Bucket>)>::new();
        buckets.for_each(|((pane, namespace), bucket)| {
            namespaces.entry(namespace.clone()).or_default().extend([(*pane, bucket.clone())])
        });
        Self(namespaces.into_iter().map(|(namespace, (panes, buckets))| (namespace, (panes, buckets.into()))).collect())
    }

    fn slice(&self, namespace: &str, wanted: Range<i64>) -> PaneSlice {
        let Some((panes, buckets)) = self.0.get(namespace) else { return PaneSlice::default() };
        let place = |pane: i64| panes.partition_point(|known| *known < pane);
        PaneSlice(buckets.clone(), place(wanted.start)..place(wanted.end))
    }
}

/// Consecutive windows of one namespace.
pub(super) struct Series {
    pub(super) namespace: Arc<str>,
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
        ids.filter_map(move |(pane, namespace)| {
            let uncovered = next.insert(namespace, pane + 1).unwrap_or(i64::MIN);
            let first = uncovered.max(*wanted.start()).max(*panes.windows_of(*pane).start());
            let last = *wanted.end().min(pane);
            (first <= last).then(|| Self { namespace: namespace.clone(), first, last })
        })
    }
}

/// Iterates over windows by start and namespace. They are made one at a time, because one record can be in very many.
pub(super) struct Windows {
    pub(super) panes: Panes,
    /// Maps each series' next window, namespace and kind to its last window.
    pub(super) series: BTreeMap<(i64, Arc<str>, RowKind), i64>,
    /// The last window that had closed before this unit. A late series gives only windows that had closed or been
    /// flushed, and any other series only the rest.
    pub(super) last_closed: i64,
    pub(super) flushed: RangeSet,
    pub(super) kept: PanesByNamespace,
    pub(super) late: PanesByNamespace,
    pub(super) recent: PanesByNamespace,
}

impl Windows {
    fn due(&self, window: i64, namespace: Arc<str>, kind: RowKind) -> DueWindow {
        let its_panes = window..window + self.panes.panes;
        let of = |buckets: &PanesByNamespace| buckets.slice(&namespace, its_panes.clone());
        let (panes, keys_of) = match (kind, self.panes.keep) {
            (RowKind::OnTime, _) => (of(&self.kept), PaneSlice::default()),
            (RowKind::Interim, _) => (of(&self.kept), of(&self.recent)),
            (RowKind::Late, None) => (of(&self.late), PaneSlice::default()),
            (RowKind::Late, Some(_)) => (of(&self.kept), of(&self.late)),
        };
        let gives_additions = kind != RowKind::Late && self.panes.keep.is_none();
        let unreported = if gives_additions { of(&self.recent) } else { PaneSlice::default() };
        let span = self.panes.grid.span(its_panes);
        let bounds = Bounds { start: span.start, end: span.end, flag: kind as i64 };
        let shards = panes.iter().fold(0, |all, pane| all | pane.shards);
        DueWindow { namespace, bounds, panes, keys_of, unreported, shards }
    }
}

impl Iterator for Windows {
    type Item = DueWindow;

    fn next(&mut self) -> Option<DueWindow> {
        loop {
            let ((window, namespace, kind), last) = self.series.pop_first()?;
            if window < last {
                self.series.insert((window + 1, namespace.clone(), kind), last);
            }
            if (kind == RowKind::Late) == (window <= self.last_closed || self.flushed.has(&namespace, window)) {
                return Some(self.due(window, namespace, kind));
            }
        }
    }
}
