//! A step's buckets and its time, across all groups: what is open, what is late, what is forgotten.

mod close;
mod interim;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::{Change, StateReader, StoreError, codec};

use super::range_set::RangeSet;
use super::storage::{Address, deletion};
use super::timing::{LONG_AGO, Panes, Retention};
use crate::grouping::SHARDS;

pub(super) use close::Limit;

// The first byte of a key says what it holds.
const PROGRESS: &[u8] = b"p";
const RETIRED: &[u8] = b"g";
pub(super) const BUCKETS: &[u8] = b"b";
/// Ends the key of a bucket of late records. No namespace contains this byte.
const IS_LATE: u8 = u8::MAX;
/// Ends the key of a bucket of recent records. No namespace contains this byte either.
const IS_RECENT: u8 = u8::MAX - 1;

/// The state of one namespace for one pane, or for all keys if the step has no panes.
#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    pub(super) pane: i64,
    pub(super) namespace: Arc<str>,
    /// Identifies the bucket's cells in the store. A pane that is opened again gets a new number.
    pub(super) number: u64,
    /// Whether an earlier unit has stored the bucket.
    pub(super) is_logged: bool,
    /// For a pane, a bit for each shard that has had a record.
    pub(super) shards: u64,
}

/// The pane and the namespace. A window is identified by its first pane.
pub(super) type BucketId = (i64, Arc<str>);

impl Bucket {
    pub(super) fn address(&self, shard: u8) -> Address {
        Address { bucket: self.number, shard }
    }
}

fn key((pane, namespace): &BucketId) -> Vec<u8> {
    [BUCKETS, &(pane ^ i64::MIN).to_be_bytes(), namespace.as_bytes()].concat()
}

fn late_key(id: &BucketId) -> Vec<u8> {
    [key(id), vec![IS_LATE]].concat()
}

fn recent_key(id: &BucketId) -> Vec<u8> {
    [key(id), vec![IS_RECENT]].concat()
}

#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(super) struct Progress {
    /// The newest event time, or the number of marks so far.
    pub(super) newest: i64,
    /// Everything that ends at or before this time has closed. It moves back only with the clock, not when `lateness`
    /// is raised.
    pub(super) closed_until: i64,
    /// The number of the next record, where records are kept in the order of their arrival.
    pub(super) serial: u64,
    /// How many records wait in a stitch.
    pub(super) held: u64,
    next_bucket: u64,
}

#[derive(Clone, Copy, Encode, Decode)]
struct Extent {
    /// The earliest and the latest time of the bucket's records. In a bucket for all keys, the bounds of their due
    /// times.
    first: i64,
    last: i64,
    /// The wall-clock time of the last change. In a late bucket, when its first record arrived.
    changed_at: i64,
}

#[derive(Clone, Default, PartialEq, Encode, Decode)]
struct Retired {
    /// Times whose keys are forgotten.
    forgotten: RangeSet,
    /// Windows that were closed before their time.
    flushed: RangeSet,
}

type Buckets = BTreeMap<BucketId, (Bucket, Extent)>;

pub(super) struct Timeline {
    pub(super) progress: Progress,
    logged_progress: Progress,
    retired: Retired,
    logged_retired: Retired,
    open: Buckets,
    /// Records for windows that have closed. Only a join keeps them beyond their unit.
    late: Buckets,
    /// For each open window that has given interim rows, its records since then.
    recent: Buckets,
    touched: BTreeSet<BucketId>,
}

impl Timeline {
    pub(super) fn read(step: &str, reader: &dyn StateReader) -> Result<Self, StoreError> {
        let start = Progress { newest: LONG_AGO, closed_until: LONG_AGO, serial: 0, held: 0, next_bucket: 0 };
        let progress = reader.get(step, PROGRESS)?.map_or(Ok(start), |value| codec::decode(&value))?;
        let retired = reader.get(step, RETIRED)?.map_or(Ok(Retired::default()), |value| codec::decode(&value))?;
        let mut timeline = Self {
            progress,
            logged_progress: progress,
            logged_retired: Retired::clone(&retired),
            retired,
            open: Buckets::new(),
            late: Buckets::new(),
            recent: Buckets::new(),
            touched: BTreeSet::new(),
        };
        for (key, value) in reader.list(step, BUCKETS)? {
            let (pane, namespace, number, shards, extent): (i64, &str, u64, u64, Extent) = codec::decode(&value)?;
            let bucket = Bucket { pane, namespace: namespace.into(), number, is_logged: true, shards };
            let buckets = match key.get(size_of::<i64>() + namespace.len()) {
                None => &mut timeline.open,
                Some(&IS_RECENT) => &mut timeline.recent,
                Some(_) => &mut timeline.late,
            };
            buckets.insert((pane, bucket.namespace.clone()), (bucket, extent));
        }
        Ok(timeline)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The wall-clock time of the last change to any open bucket.
    pub(super) fn changed_at(&self) -> Option<i64> {
        self.open.values().map(|(_, extent)| extent.changed_at).max()
    }

    /// When the last key is due, for a step whose bucket has all keys.
    pub(super) fn last_due(&self) -> Option<i64> {
        self.open.values().map(|(_, extent)| extent.last).max()
    }

    /// The changes that delete the cells of buckets that were never committed.
    pub(super) fn leftovers(&self) -> [Change; 2] {
        deletion(self.progress.next_bucket..u64::MAX)
    }

    /// The changes that delete the cells that `keeps` refuses, by namespace and shard, and the buckets that have no
    /// cell left.
    pub(super) fn deletions_outside(&self, keeps: impl Fn(&str, usize) -> bool) -> Vec<Change> {
        let mut changes = Vec::new();
        let late = self.late.iter().map(|(id, (bucket, _))| (late_key(id), bucket));
        let recent = self.recent.iter().map(|(id, (bucket, _))| (recent_key(id), bucket));
        for (key, bucket) in self.open.iter().map(|(id, (bucket, _))| (key(id), bucket)).chain(late).chain(recent) {
            let others = Vec::from_iter((0..SHARDS).filter(|shard| !keeps(&bucket.namespace, *shard)));
            changes.extend((others.len() == SHARDS).then_some(Change::Delete { key }));
            changes.extend(others.into_iter().flat_map(|shard| bucket.address(shard as u8).deletion()));
        }
        changes
    }

    /// The times whose state has been forgotten, so that a record with such a time cannot be processed.
    pub(super) fn forgotten(&self) -> &RangeSet {
        &self.retired.forgotten
    }

    pub(super) fn has_pane(&self, pane: i64) -> bool {
        self.open.keys().any(|(known, _)| *known == pane)
    }

    fn is_closed(&self, window: i64, namespace: &str, last_closed: i64) -> bool {
        window <= last_closed || self.retired.flushed.has(namespace, window)
    }

    /// Whether a window has yet to emit the records of this pane.
    pub(super) fn is_waiting(&self, panes: &Panes, id: &BucketId) -> bool {
        let last_closed = panes.last_closed(self.progress.closed_until);
        self.late.contains_key(id) || self.open.contains_key(id) && !self.is_closed(id.0, &id.1, last_closed)
    }

    pub(super) fn waiting_panes(&self, panes: &Panes) -> impl Iterator<Item = &BucketId> {
        self.open.keys().chain(self.late.keys()).filter(|id| self.is_waiting(panes, id))
    }

    fn new_bucket(progress: &mut Progress, (pane, namespace): &BucketId) -> Bucket {
        progress.next_bucket += 1;
        Bucket {
            pane: *pane,
            namespace: namespace.clone(),
            number: progress.next_bucket - 1,
            is_logged: false,
            shards: 0,
        }
    }

    /// Opens a pane for records with times from `first` to `last`. Returns the bucket that they go to. A second
    /// bucket may get a copy: a late one, if some of the pane's windows have closed and the pane is still needed, or a
    /// recent one, if its window has given interim rows.
    pub(super) fn touch(
        &mut self,
        retention: &Retention,
        id: BucketId,
        first: i64,
        last: i64,
    ) -> (Bucket, Option<Bucket>) {
        let mut copy = self.recent.get(&id).map(|(bucket, _)| bucket.clone());
        self.touched.insert(id.clone());
        if let Retention::Panes(panes) = retention {
            let last_closed = panes.last_closed(self.progress.closed_until);
            let first_window = *panes.windows_of(id.0).start();
            let flushed = &self.retired.flushed;
            let are_all_closed = id.0 <= last_closed || flushed.covers(&id.1, first_window.max(last_closed + 1), id.0);
            if first_window <= last_closed || flushed.overlaps(&id.1, first_window, id.0) {
                let (bucket, _) = self.late.entry(id.clone()).or_insert_with(|| {
                    (Self::new_bucket(&mut self.progress, &id), Extent { first, last, changed_at: i64::MAX })
                });
                if are_all_closed && panes.keep.is_none() {
                    return (bucket.clone(), None);
                }
                copy = Some(bucket.clone());
            }
        }
        let (bucket, extent) = (self.open.entry(id))
            .or_insert_with_key(|id| (Self::new_bucket(&mut self.progress, id), Extent { first, last, changed_at: 0 }));
        extent.first = extent.first.min(first);
        extent.last = extent.last.max(last);
        (bucket.clone(), copy)
    }

    /// Notes which shards have had records. Call it after `touch`.
    pub(super) fn note_shards(&mut self, id: &BucketId, shards: u64) {
        let buckets = self.open.get_mut(id).into_iter().chain(self.late.get_mut(id)).chain(self.recent.get_mut(id));
        buckets.for_each(|(bucket, _)| bucket.shards |= shards);
    }

    /// Returns the remaining changes to commit. `dues` has, for each bucket that was swept, when its next key is due.
    pub(super) fn end_unit(&mut self, dues: &BTreeMap<u64, i64>) -> Vec<Change> {
        for (id, (bucket, extent)) in self.open.iter_mut().take_while(|_| !dues.is_empty()) {
            if let Some(due) = dues.get(&bucket.number) {
                extent.first = extent.last.min(*due);
                self.touched.insert(id.clone());
            }
        }
        let mut changes = Vec::new();
        for id in std::mem::take(&mut self.touched) {
            let late = self.late.get_mut(&id).map(|late| (late_key(&id), late));
            let recent = self.recent.get_mut(&id).map(|recent| (recent_key(&id), recent));
            let open = self.open.get_mut(&id).map(|open| (key(&id), open));
            for (key, (bucket, extent)) in [open, late, recent].into_iter().flatten() {
                let value = codec::encode(&(id.0, &*id.1, bucket.number, bucket.shards, *extent));
                changes.push(Change::Put { key, value });
                bucket.is_logged = true;
            }
        }
        if std::mem::replace(&mut self.logged_progress, self.progress) != self.progress {
            changes.push(Change::Put { key: PROGRESS.to_vec(), value: codec::encode(&self.progress) });
        }
        changes
    }
}
