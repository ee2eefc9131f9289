//! A step's buckets and its newest event time, across all groups: what is open, what is late, what is forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::{Change, StateReader, StoreError, codec};

use super::shelf::{Address, deletion};

// The first byte of a key says what it holds.
const PROGRESS: &[u8] = b"p";
const GONE: &[u8] = b"g";
pub(super) const BUCKETS: &[u8] = b"b";

/// Forgotten stretches this close count as one, so that a steady feed leaves a single stretch behind.
const JOINED_GAP_MICROS: i64 = 60_000_000;

#[derive(Clone, Copy)]
pub(super) enum Retention {
    /// A bucket is forgotten when both its last change and its newest time are this far behind.
    Keep(i64),
    /// A bucket is a window, which closes when the newest time is this far past its end.
    Lateness(i64),
}

/// A stretch of event time, in the state that belongs to one value captured from file names.
#[derive(Clone, Debug)]
pub struct Bucket {
    pub(super) scope: Arc<str>,
    pub(super) span: Range<i64>,
    /// What the store knows its cells by. A stretch that is opened again gets a new one.
    pub(super) number: u64,
    /// Whether an earlier unit has had it open.
    pub(super) is_logged: bool,
    /// Whether it is a window that has closed before.
    pub(super) is_late: bool,
}

pub(super) type BucketId = (i64, Arc<str>);

impl Bucket {
    pub(super) fn id(&self) -> BucketId {
        (self.span.start, self.scope.clone())
    }

    pub(super) fn address(&self, shard: u8) -> Address {
        Address { bucket: self.number, shard }
    }
}

fn key((start, scope): &BucketId) -> Vec<u8> {
    [BUCKETS, &(start ^ i64::MIN).to_be_bytes(), scope.as_bytes()].concat()
}

#[derive(Clone, Copy, PartialEq, Encode, Decode)]
struct Progress {
    newest: i64,
    /// Windows that end here or earlier have closed. It never moves back, whatever becomes of `lateness`.
    closed_until: i64,
    next_bucket: u64,
}

#[derive(Encode, Decode)]
struct Extent {
    number: u64,
    scope: String,
    span: Range<i64>,
    /// The earliest and the latest time of its records.
    first: i64,
    last: i64,
    /// By the clock.
    changed_at: i64,
}

struct Open {
    bucket: Bucket,
    first: i64,
    last: i64,
    changed_at: i64,
}

/// For each scope, sorted and apart: stretches of forgotten keys, or windows that were flushed before their time.
type Gone = BTreeMap<String, Vec<(i64, i64)>>;

pub(super) struct Timeline {
    retention: Retention,
    progress: Progress,
    logged_progress: Progress,
    gone: Gone,
    open: BTreeMap<BucketId, Open>,
    touched: BTreeSet<BucketId>,
}

impl Timeline {
    pub(super) fn read(step: &str, retention: Retention, reader: &dyn StateReader) -> Result<Self, StoreError> {
        let start = Progress { newest: i64::MIN, closed_until: i64::MIN, next_bucket: 0 };
        let progress = reader.get(step, PROGRESS)?.map_or(Ok(start), |value| codec::decode(&value))?;
        let gone = reader.get(step, GONE)?.map_or(Ok(Gone::new()), |value| codec::decode(&value))?;
        let mut open = BTreeMap::new();
        for (_, value) in reader.list(step, BUCKETS)? {
            let Extent { number, scope, span, first, last, changed_at } = codec::decode(&value)?;
            let bucket = Bucket { scope: scope.into(), span, number, is_logged: true, is_late: false };
            open.insert(bucket.id(), Open { bucket, first, last, changed_at });
        }
        Ok(Self { retention, progress, logged_progress: progress, gone, open, touched: BTreeSet::new() })
    }

    /// What deletes the cells of buckets that no commit has named.
    pub(super) fn leftovers(&self) -> [Change; 2] {
        deletion(self.progress.next_bucket..u64::MAX)
    }

    fn is_gone(&self, scope: &str, time: i64) -> bool {
        self.gone.get(scope).is_some_and(|stretches| {
            let next = stretches.partition_point(|(_, last)| *last < time);
            stretches.get(next).is_some_and(|(first, _)| *first <= time)
        })
    }

    /// Whether keys of this time have been forgotten, so that a record of it cannot be judged.
    #[inline]
    pub(super) fn is_too_old(&self, scope: &str, time: i64) -> bool {
        matches!(self.retention, Retention::Keep(_)) && !self.gone.is_empty() && self.is_gone(scope, time)
    }

    /// Times ahead of the clock do not count: one bad record must not close every window.
    #[inline]
    pub(super) fn witness(&mut self, time: i64, now: i64) {
        if time <= now {
            self.progress.newest = self.progress.newest.max(time);
        }
    }

    /// Notes that the bucket gets records from the time `first` to the time `last`.
    pub(super) fn touch(&mut self, scope: &Arc<str>, span: Range<i64>, first: i64, last: i64) -> Bucket {
        let is_late = matches!(self.retention, Retention::Lateness(_))
            && (span.end <= self.progress.closed_until || self.is_gone(scope, span.start));
        let id = (span.start, scope.clone());
        self.touched.insert(id.clone());
        let open = self.open.entry(id).or_insert_with(|| {
            let bucket =
                Bucket { scope: scope.clone(), span, number: self.progress.next_bucket, is_logged: false, is_late };
            self.progress.next_bucket += 1;
            Open { bucket, first, last, changed_at: 0 }
        });
        (open.first, open.last) = (open.first.min(first), open.last.max(last));
        open.bucket.clone()
    }

    /// The buckets that close with this unit, in order, and the changes to commit.
    pub(super) fn end_unit(&mut self, now: i64, flush: bool) -> (Vec<Bucket>, Vec<Change>) {
        let mut changes = Vec::new();
        for id in &self.touched {
            self.open.entry(id.clone()).and_modify(|open| open.changed_at = now);
        }
        let gone_before = self.gone.clone();
        let closing = match self.retention {
            Retention::Keep(keep) => self.forget(self.progress.newest.saturating_sub(keep), now - keep),
            Retention::Lateness(lateness) => self.close(self.progress.newest.saturating_sub(lateness), flush),
        };
        for Open { bucket, .. } in closing.iter().filter(|open| open.bucket.is_logged) {
            changes.push(Change::Delete { key: key(&bucket.id()) });
            changes.extend(deletion(bucket.number..bucket.number + 1));
        }
        for id in std::mem::take(&mut self.touched) {
            let Some(Open { bucket, first, last, changed_at }) = self.open.get_mut(&id) else { continue };
            let (scope, span) = (bucket.scope.to_string(), bucket.span.clone());
            let extent =
                Extent { number: bucket.number, scope, span, first: *first, last: *last, changed_at: *changed_at };
            changes.push(Change::Put { key: key(&id), value: codec::encode(&extent) });
            bucket.is_logged = true;
        }
        if self.gone != gone_before {
            changes.push(Change::Put { key: GONE.to_vec(), value: codec::encode(&self.gone) });
        }
        if std::mem::replace(&mut self.logged_progress, self.progress) != self.progress {
            changes.push(Change::Put { key: PROGRESS.to_vec(), value: codec::encode(&self.progress) });
        }
        (closing.into_iter().map(|open| open.bucket).collect(), changes)
    }

    fn forget(&mut self, time_limit: i64, clock_limit: i64) -> Vec<Open> {
        let candidates = ..(time_limit.saturating_add(1), Arc::from(""));
        let is_due = |_: &BucketId, open: &mut Open| open.last <= time_limit && open.changed_at <= clock_limit;
        let forgotten: Vec<Open> = self.open.extract_if(candidates, is_due).map(|(_, open)| open).collect();
        for open in &forgotten {
            self.add_gone(&open.bucket.scope, (open.first, open.last), JOINED_GAP_MICROS);
        }
        forgotten
    }

    fn close(&mut self, until: i64, flush: bool) -> Vec<Open> {
        let until = until.max(self.progress.closed_until);
        self.progress.closed_until = until;
        let is_due = |_: &BucketId, open: &mut Open| flush || open.bucket.is_late || open.bucket.span.end <= until;
        let closed: Vec<Open> = self.open.extract_if(.., is_due).map(|(_, open)| open).collect();
        for Open { bucket, .. } in closed.iter().filter(|open| open.bucket.span.end > until) {
            self.add_gone(&bucket.scope, (bucket.span.start, bucket.span.end - 1), 1);
        }
        self.gone.retain(|_, stretches| {
            stretches.retain(|(_, last)| *last >= until);
            !stretches.is_empty()
        });
        closed
    }

    fn add_gone(&mut self, scope: &str, stretch: (i64, i64), joined_gap: i64) {
        let stretches = self.gone.entry(scope.to_owned()).or_default();
        stretches.insert(stretches.partition_point(|earlier| *earlier < stretch), stretch);
        stretches.dedup_by(|next, kept| {
            let joins = next.0 - kept.1 <= joined_gap;
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
    }

    /// The open ones, by start and scope.
    pub(super) fn buckets(&self) -> impl Iterator<Item = &Bucket> {
        self.open.values().map(|open| &open.bucket)
    }

    pub(super) fn has_open_windows(&self) -> bool {
        matches!(self.retention, Retention::Lateness(_)) && !self.open.is_empty()
    }
}
