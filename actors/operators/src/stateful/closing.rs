//! Describes what a step emits at the end of a unit, and lists the windows that close.

use std::collections::BTreeMap;
use std::ops::{Deref, Range, RangeInclusive};
use std::sync::Arc;

use super::emit::Bounds;
use super::range_set::RangeSet;
use super::timeline::{Bucket, BucketId};
use super::timing::Panes;
use super::{Logic, StatefulStep};

/// What the groups must do at the end of a unit.
#[derive(Default)]
pub struct ClosePlan {
    pub(super) windows: Vec<DueWindow>,
    /// Buckets whose keys may have fallen due by `until`.
    pub(super) sweeps: Vec<Bucket>,
    pub(super) until: i64,
    /// The buckets to delete afterwards, by number.
    pub(super) dropped: BTreeMap<u64, Bucket>,
}

impl ClosePlan {
    /// Whether the groups of this step have anything to do. A step with an entry for each key emits as records arrive.
    pub fn concerns_groups_of(&self, step: &StatefulStep) -> bool {
        let emits_on_arrival = matches!(&step.plan.logic, Logic::Folding(folding) if !folding.has_panes());
        emits_on_arrival || !self.windows.is_empty() || !self.sweeps.is_empty() || !self.dropped.is_empty()
    }

    /// Whether whole windows or buckets close, which can be much work however small the unit is.
    pub fn is_large(&self) -> bool {
        !self.windows.is_empty() || !self.dropped.is_empty()
    }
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
    /// The numbers of its panes.
    pub(super) span: Range<i64>,
    /// The window's panes, in the order of time.
    pub(super) panes: PaneSlice,
    /// If this is not empty, only the keys that occur in these panes are emitted.
    pub(super) keys_of: PaneSlice,
    /// If this is not empty, counts and sums cover only its records, because interim rows have had the others.
    pub(super) unreported: PaneSlice,
    /// A bit for each shard that may have rows.
    pub(super) shards: u64,
}

impl DueWindow {
    pub(super) fn slides(&self) -> bool {
        self.span.end - self.span.start > 1
    }
}

/// A range of one namespace's panes. The list is shared, because sliding windows have most panes in common.
#[derive(Default)]
pub(super) struct PaneSlice {
    list: Arc<[Bucket]>,
    range: Range<usize>,
    shards_of_list: u64,
}

impl PaneSlice {
    /// A few panes mostly have all shards that there are, so this seldom looks at the rest.
    fn shards(&self) -> u64 {
        let more = |all: u64, pane: &Bucket| Some(all | pane.shards).filter(|all| *all != self.shards_of_list);
        self.iter().try_fold(0, more).unwrap_or(self.shards_of_list)
    }
}

impl Deref for PaneSlice {
    type Target = [Bucket];

    fn deref(&self) -> &[Bucket] {
        &self.list[self.range.clone()]
    }
}

/// For each namespace, its panes in order, and a bit for each shard that any of them has.
pub(super) struct PanesByNamespace(BTreeMap<Arc<str>, (Arc<[Bucket]>, u64)>);

impl PanesByNamespace {
    pub(super) fn of<'a>(buckets: impl Iterator<Item = &'a Bucket>) -> Self {
        let mut namespaces = BTreeMap::<Arc<str>, Vec<Bucket>>::new();
        buckets.for_each(|bucket| namespaces.entry(bucket.namespace.clone()).or_default().push(bucket.clone()));
        let with_shards = |(namespace, panes): (_, Vec<Bucket>)| {
            let shards = panes.iter().fold(0, |all, pane| all | pane.shards);
            (namespace, (panes.into(), shards))
        };
        Self(namespaces.into_iter().map(with_shards).collect())
    }

    fn slice(&self, namespace: &str, wanted: Range<i64>) -> PaneSlice {
        let Some((panes, shards)) = self.0.get(namespace) else { return PaneSlice::default() };
        let place = |pane: i64| panes.partition_point(|known| known.pane < pane);
        PaneSlice { list: panes.clone(), range: place(wanted.start)..place(wanted.end), shards_of_list: *shards }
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
        let span = self.panes.grid.span(its_panes.clone());
        let bounds = Bounds { start: span.start, end: span.end, flag: kind as i64 };
        let shards = if keys_of.is_empty() { panes.shards() } else { keys_of.shards() };
        DueWindow { namespace, bounds, span: its_panes, panes, keys_of, unreported, shards }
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
