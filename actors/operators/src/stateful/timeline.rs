//! A step's buckets and its time, across all groups: what is open, what is late, what is forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, Range};
use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::{Change, StateReader, StoreError, codec};

use super::released::Bounds;
use super::shelf::{Address, deletion};
use super::stretches::Stretches;
use super::timing::{LONG_AGO, Panes, Retention, Timing};
use crate::grouping::SHARDS;

// The first byte of a key says what it holds.
const PROGRESS: &[u8] = b"p";
const GONE: &[u8] = b"g";
pub(super) const BUCKETS: &[u8] = b"b";

/// Forgotten stretches this close count as one, so that a steady feed leaves a single stretch behind.
const JOINED_GAP_MICROS: i64 = 60_000_000;

/// One pane, or all keys, in the state that belongs to one named group.
#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    pub(super) scope: Arc<str>,
    /// What the store knows its cells by. A pane that is opened again gets a new one.
    pub(super) number: u64,
    /// Whether an earlier unit has had it open.
    pub(super) is_logged: bool,
    /// For a pane, a bit for each that has had a record.
    pub(super) shards: u64,
}

/// The pane and the scope. A window goes by its first pane.
pub(super) type BucketId = (i64, Arc<str>);

impl Bucket {
    pub(super) fn address(&self, shard: u8) -> Address {
        Address { bucket: self.number, shard }
    }
}

fn key((pane, scope): &BucketId) -> Vec<u8> {
    [BUCKETS, &(pane ^ i64::MIN).to_be_bytes(), scope.as_bytes()].concat()
}

#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(super) struct Progress {
    /// The newest time of all, or how many marks there have been.
    pub(super) newest: i64,
    /// What ends here or earlier has closed. It never moves back, whatever becomes of `lateness`.
    pub(super) closed_until: i64,
    /// The number of the next record, where records are kept in the order of their arrival.
    pub(super) serial: u64,
    /// How many records wait in a stitch.
    pub(super) held: u64,
    next_bucket: u64,
}

#[derive(Clone, Copy, Encode, Decode)]
struct Extent {
    /// The earliest and the latest time of its records; or, if it has all keys, at which any may fall due.
    first: i64,
    last: i64,
    /// By the clock.
    changed_at: i64,
}

#[derive(Clone, Default, PartialEq, Encode, Decode)]
struct Gone {
    /// Times whose keys are forgotten.
    forgotten: Stretches,
    /// Windows that were closed before their time.
    flushed: Stretches,
}

/// A window whose rows are to be given out.
pub(super) struct Due {
    pub(super) scope: Arc<str>,
    pub(super) bounds: Bounds,
    /// In the order of time.
    pub(super) parts: Parts,
    /// If there are any, only the keys that these have are wanted.
    pub(super) keys_of: Parts,
}

/// Some of a scope's panes. Windows that slide have most of theirs in common.
#[derive(Default)]
pub(super) struct Parts(Arc<[Bucket]>, Range<usize>);

impl Deref for Parts {
    type Target = [Bucket];

    fn deref(&self) -> &[Bucket] {
        &self.0[self.1.clone()]
    }
}

/// Panes, in order, and their buckets.
type Run = (Vec<i64>, Arc<[Bucket]>);

struct ByScope(BTreeMap<Arc<str>, Run>);

impl ByScope {
    fn of<'a>(buckets: impl Iterator<Item = (&'a BucketId, &'a Bucket)>) -> Self {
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

/// What the groups must do at the end of a unit.
#[derive(Default)]
pub struct Closing {
    pub(super) windows: Vec<Due>,
    /// Buckets whose keys may have fallen due by `until`.
    pub(super) sweeps: Vec<Bucket>,
    pub(super) until: i64,
    /// What to give up after that, by number.
    pub(super) dropped: BTreeMap<u64, Bucket>,
}

pub(super) struct Timeline {
    pub(super) progress: Progress,
    logged_progress: Progress,
    gone: Gone,
    open: BTreeMap<BucketId, (Bucket, Extent)>,
    /// What the unit in hand has brought for windows that have closed.
    late: BTreeMap<BucketId, Bucket>,
    touched: BTreeSet<BucketId>,
}

impl Timeline {
    pub(super) fn read(step: &str, reader: &dyn StateReader) -> Result<Self, StoreError> {
        let start = Progress { newest: LONG_AGO, closed_until: LONG_AGO, serial: 0, held: 0, next_bucket: 0 };
        let progress = reader.get(step, PROGRESS)?.map_or(Ok(start), |value| codec::decode(&value))?;
        let gone = reader.get(step, GONE)?.map_or(Ok(Gone::default()), |value| codec::decode(&value))?;
        let mut open = BTreeMap::new();
        for (_, value) in reader.list(step, BUCKETS)? {
            let (pane, scope, number, shards, extent): (i64, &str, u64, u64, Extent) = codec::decode(&value)?;
            let bucket = Bucket { scope: scope.into(), number, is_logged: true, shards };
            open.insert((pane, bucket.scope.clone()), (bucket, extent));
        }
        Ok(Self { progress, logged_progress: progress, gone, open, late: BTreeMap::new(), touched: BTreeSet::new() })
    }

    /// What deletes the cells of buckets that no commit has named.
    pub(super) fn leftovers(&self) -> [Change; 2] {
        deletion(self.progress.next_bucket..u64::MAX)
    }

    /// What deletes the cells that are not kept, by scope and shard, and the buckets that are left with none.
    pub(super) fn narrowing(&self, keeps: impl Fn(&str, usize) -> bool) -> Vec<Change> {
        let mut changes = Vec::new();
        for (id, (bucket, _)) in &self.open {
            let others = Vec::from_iter((0..SHARDS).filter(|shard| !keeps(&bucket.scope, *shard)));
            changes.extend((others.len() == SHARDS).then(|| Change::Delete { key: key(id) }));
            changes.extend(others.into_iter().flat_map(|shard| bucket.address(shard as u8).deletion()));
        }
        changes
    }

    /// Whether keys of this time have been forgotten, so that a record of it cannot be judged.
    #[inline]
    pub(super) fn is_too_old(&self, scope: &str, time: i64) -> bool {
        self.gone.forgotten.has(scope, time)
    }

    pub(super) fn has_pane(&self, pane: i64) -> bool {
        self.open.keys().any(|(known, _)| *known == pane)
    }

    fn is_closed(&self, window: i64, scope: &str, last_closed: i64) -> bool {
        window <= last_closed || self.gone.flushed.has(scope, window)
    }

    fn new_bucket(progress: &mut Progress, scope: &Arc<str>) -> Bucket {
        progress.next_bucket += 1;
        Bucket { scope: scope.clone(), number: progress.next_bucket - 1, is_logged: false, shards: 0 }
    }

    /// Notes that records come for this pane, from the time `first` to the time `last`. They go to the first bucket,
    /// and to the second as well where some of the pane's windows have closed and the pane is still needed.
    pub(super) fn touch(
        &mut self,
        retention: &Retention,
        id: BucketId,
        first: i64,
        last: i64,
    ) -> (Bucket, Option<Bucket>) {
        let mut late = None;
        if let Retention::Panes(panes) = retention {
            let last_closed = panes.last_closed(self.progress.closed_until);
            let closed = panes.windows_of(id.0).filter(|window| self.is_closed(*window, &id.1, last_closed)).count();
            if closed > 0 {
                let bucket = self.late.entry(id.clone()).or_insert_with(|| Self::new_bucket(&mut self.progress, &id.1));
                if closed as i64 == panes.panes && panes.keep.is_none() {
                    return (bucket.clone(), None);
                }
                late = Some(bucket.clone());
            }
        }
        self.touched.insert(id.clone());
        let (bucket, extent) = (self.open.entry(id)).or_insert_with_key(|id| {
            (Self::new_bucket(&mut self.progress, &id.1), Extent { first, last, changed_at: 0 })
        });
        (extent.first, extent.last) = (extent.first.min(first), extent.last.max(last));
        (bucket.clone(), late)
    }

    /// Follows `touch`.
    pub(super) fn note_shards(&mut self, id: BucketId, shards: u64) {
        let buckets = self.open.get_mut(&id).map(|(bucket, _)| bucket).into_iter().chain(self.late.get_mut(&id));
        buckets.for_each(|bucket| bucket.shards |= shards);
    }

    /// The windows up to the one numbered `last` that have records and have not closed, by scope within each pane.
    fn unclosed(&self, panes: &Panes, last: i64) -> impl Iterator<Item = BucketId> {
        let last_closed = panes.last_closed(self.progress.closed_until);
        let (mut next, beyond) = (BTreeMap::<&str, i64>::new(), last.saturating_add(panes.panes));
        let ids = self.open.range((last_closed + 1, Arc::from(""))..).map(|(id, _)| id);
        let windows =
            ids.take_while(move |(pane, _)| last > last_closed && *pane < beyond).flat_map(move |(pane, scope)| {
                let first =
                    next.insert(scope, pane + 1).unwrap_or(last_closed + 1).max(*panes.windows_of(*pane).start());
                (first..=last.min(*pane)).map(move |window| (window, scope.clone()))
            });
        windows.filter(|(window, scope)| !self.gone.flushed.has(scope, *window))
    }

    /// Each window comes with whether it is late.
    fn dues(&self, panes: &Panes, windows: BTreeMap<BucketId, bool>) -> Vec<Due> {
        let Some((((first, _), _), ((last, _), _))) = windows.first_key_value().zip(windows.last_key_value()) else {
            return Vec::new();
        };
        let open = self.open.range((*first, Arc::from(""))..(last + panes.panes, Arc::from("")));
        let (kept, late) = (ByScope::of(open.map(|(id, (bucket, _))| (id, bucket))), ByScope::of(self.late.iter()));
        let due = |((window, scope), is_late): (BucketId, bool)| {
            let of = |buckets: &ByScope| buckets.parts(&scope, window..window + panes.panes);
            let (parts, keys_of) = match (is_late, panes.keep) {
                (false, _) => (of(&kept), Parts::default()),
                (true, None) => (of(&late), Parts::default()),
                (true, Some(_)) => (of(&kept), of(&late)),
            };
            let span = panes.grid.span(window..window + panes.panes);
            Due { scope, bounds: Bounds { start: span.start, end: span.end, mark: is_late.into() }, parts, keys_of }
        };
        windows.into_iter().map(due).collect()
    }

    /// By start and scope.
    pub(super) fn open_windows(&self, panes: &Panes) -> Vec<Due> {
        self.dues(panes, self.unclosed(panes, i64::MAX).map(|id| (id, false)).collect())
    }

    /// Whether anything closes if the time is `until`; or anything at all, in a flush.
    pub(super) fn is_due(&self, retention: &Retention, until: i64, is_flush: bool) -> bool {
        match retention {
            Retention::Keep { .. } => false,
            Retention::Keys { .. } => self.open.values().any(|(_, extent)| is_flush || extent.first <= until),
            Retention::Panes(panes) => {
                self.unclosed(panes, if is_flush { i64::MAX } else { panes.last_closed(until) }).next().is_some()
            }
        }
    }

    /// Moves the time on. Returns what the groups must do, and the first of the changes to commit.
    pub(super) fn close(&mut self, timing: &Timing, until: i64, is_flush: bool, now: i64) -> (Closing, Vec<Change>) {
        for id in &self.touched {
            self.open.entry(id.clone()).and_modify(|(_, extent)| extent.changed_at = now);
        }
        let until = if timing.is_by_last_record() { until } else { until.max(self.progress.closed_until) };
        let gone_before = self.gone.clone();
        let mut closing = Closing { until: if is_flush { i64::MAX } else { until }, ..Closing::default() };
        let dropped = match &timing.retention {
            Retention::Keep { grid, keep } => {
                let limit = until - keep;
                let is_due = |_: &BucketId, (_, extent): &mut (_, Extent)| {
                    extent.last <= limit && extent.changed_at <= now - keep
                };
                let dropped =
                    Vec::from_iter(self.open.extract_if(..(grid.pane(limit.max(LONG_AGO)) + 1, Arc::from("")), is_due));
                for ((_, scope), (_, extent)) in &dropped {
                    self.gone.forgotten.add(scope, (extent.first, extent.last), JOINED_GAP_MICROS);
                }
                dropped
            }
            Retention::Keys { .. } => {
                let due = self.open.values().filter(|(_, extent)| extent.first <= closing.until);
                closing.sweeps = due.map(|(bucket, _)| bucket.clone()).collect();
                self.open.extract_if(.., |_, (_, extent)| extent.last <= closing.until).collect()
            }
            Retention::Panes(panes) => {
                closing.windows = self.close_windows(panes, until, is_flush);
                self.drop_panes(panes, until, is_flush, now)
            }
        };
        self.progress.closed_until = until;
        let mut changes = Vec::new();
        for (id, (bucket, _)) in dropped.iter().filter(|(_, (bucket, _))| bucket.is_logged) {
            changes.push(Change::Delete { key: key(id) });
            changes.extend(deletion(bucket.number..bucket.number + 1));
        }
        if self.gone != gone_before {
            changes.push(Change::Put { key: GONE.to_vec(), value: codec::encode(&self.gone) });
        }
        let buckets =
            dropped.into_iter().map(|(_, (bucket, _))| bucket).chain(std::mem::take(&mut self.late).into_values());
        closing.dropped = buckets.map(|bucket| (bucket.number, bucket)).collect();
        (closing, changes)
    }

    fn close_windows(&mut self, panes: &Panes, until: i64, is_flush: bool) -> Vec<Due> {
        let (before, after) = (panes.last_closed(self.progress.closed_until), panes.last_closed(until));
        let mut windows =
            BTreeMap::from_iter(self.unclosed(panes, if is_flush { i64::MAX } else { after }).map(|id| (id, false)));
        for (pane, scope) in self.late.keys() {
            let closed = panes.windows_of(*pane).filter(|window| self.is_closed(*window, scope, before));
            windows.extend(closed.map(|window| ((window, scope.clone()), true)));
        }
        for (window, scope) in windows.keys().filter(|(window, _)| *window > after) {
            self.gone.flushed.add(scope, (*window, *window), 1);
        }
        self.gone.flushed.drop_until(after);
        self.dues(panes, windows)
    }

    fn drop_panes(&mut self, panes: &Panes, until: i64, is_flush: bool, now: i64) -> Vec<(BucketId, (Bucket, Extent))> {
        let Some(keep) = panes.keep else {
            let beyond = if is_flush { i64::MAX } else { panes.last_closed(until) + 1 };
            return self.open.extract_if(..(beyond, Arc::from("")), |_, _| true).collect();
        };
        let old = ..(panes.last_closed(until - keep) + 1, Arc::from(""));
        let dropped = Vec::from_iter(self.open.extract_if(old, |_, (_, extent)| extent.changed_at <= now - keep));
        for ((pane, scope), _) in &dropped {
            // No window that had a part in it can be given whole any more.
            let span = panes.grid.span(pane + 1 - panes.panes..pane + panes.panes);
            self.gone.forgotten.add(scope, (span.start, span.end - 1), 1);
        }
        dropped
    }

    /// `dues` has, for each bucket that was swept, when its next key falls due. Returns the rest of the changes.
    pub(super) fn end_unit(&mut self, dues: &BTreeMap<u64, i64>) -> Vec<Change> {
        for (id, (bucket, extent)) in self.open.iter_mut().take_while(|_| !dues.is_empty()) {
            if let Some(due) = dues.get(&bucket.number) {
                extent.first = extent.last.min(*due);
                self.touched.insert(id.clone());
            }
        }
        let mut changes = Vec::new();
        for id in std::mem::take(&mut self.touched) {
            let Some((bucket, extent)) = self.open.get_mut(&id) else { continue };
            changes.push(Change::Put {
                key: key(&id),
                value: codec::encode(&(id.0, &*id.1, bucket.number, bucket.shards, *extent)),
            });
            bucket.is_logged = true;
        }
        if std::mem::replace(&mut self.logged_progress, self.progress) != self.progress {
            changes.push(Change::Put { key: PROGRESS.to_vec(), value: codec::encode(&self.progress) });
        }
        changes
    }
}
