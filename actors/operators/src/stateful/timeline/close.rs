//! Which buckets and windows close, or are forgotten, when a step's time moves on.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::{Change, codec};

use super::{BucketId, Buckets, Extent, RETIRED, Timeline, key, late_key, recent_key};
use crate::stateful::clock::{Clock, TOLERANCE_MICROS};
use crate::stateful::closing::{ClosePlan, PanesByNamespace, RowKind, Series, Windows};
use crate::stateful::storage::deletion;
use crate::stateful::timing::{LONG_AGO, Panes, Retention, Timing};

/// Forgotten ranges of time that are this close are merged, so that steady input leaves a single range.
const JOINED_GAP_MICROS: i64 = 60_000_000;

/// How far a step closes at the end of a unit.
#[derive(Clone, Copy, Encode, Decode)]
pub(in crate::stateful) struct Limit {
    pub(in crate::stateful) until: i64,
    /// Whether to emit everything that the step holds.
    pub(in crate::stateful) is_flush: bool,
    /// Late records are emitted if they arrived before this wall-clock time.
    pub(in crate::stateful) late_until: i64,
    pub(in crate::stateful) now: i64,
}

impl Timeline {
    /// The `wanted` windows that have records, and that the step's time has not closed. Some of them may have been
    /// flushed.
    pub(super) fn unclosed(&self, panes: &Panes, wanted: RangeInclusive<i64>) -> impl Iterator<Item = Series> {
        let first = (panes.last_closed(self.progress.closed_until) + 1).max(*wanted.start());
        let last = *wanted.end();
        let ids = self.open.range((first, Arc::from(""))..).map(|(id, _)| id);
        let ids = ids.take_while(move |(pane, _)| first <= last && *pane < last.saturating_add(panes.panes));
        Series::covering(panes, ids, first..=last)
            .filter(|series| !self.retired.flushed.covers(&series.namespace, series.first, series.last))
    }

    fn windows(&self, panes: &Panes, on_time: &[Series], interim: &[Series], late: &Buckets) -> Windows {
        let of_late = Vec::from_iter(Series::covering(panes, late.keys(), i64::MIN..=i64::MAX));
        let kinds = [(on_time, RowKind::OnTime), (&of_late, RowKind::Late), (interim, RowKind::Interim)];
        let all = kinds.into_iter().flat_map(|(all, kind)| all.iter().map(move |series| (series, kind)));
        let series = BTreeMap::from_iter(all.map(|(its, kind)| ((its.first, its.namespace.clone(), kind), its.last)));
        let first = series.keys().next().map_or(0, |(first, ..)| *first);
        let beyond = series.values().max().map_or(0, |last| last + panes.panes);
        let open = self.open.range((first, Arc::from(""))..(beyond, Arc::from("")));
        Windows {
            panes: panes.clone(),
            series,
            last_closed: panes.last_closed(self.progress.closed_until),
            flushed: self.retired.flushed.clone(),
            kept: PanesByNamespace::of(open.map(|(_, (bucket, _))| bucket)),
            late: PanesByNamespace::of(late.values().map(|(bucket, _)| bucket)),
            recent: PanesByNamespace::of(self.recent.values().map(|(bucket, _)| bucket)),
        }
    }

    pub(in crate::stateful) fn open_windows(&self, panes: &Panes) -> Windows {
        self.windows(panes, &Vec::from_iter(self.unclosed(panes, i64::MIN..=i64::MAX)), &[], &Buckets::new())
    }

    /// Moves the time back. Windows that have emitted the records of a pane that is still open stay closed.
    pub(in crate::stateful) fn reopen(&mut self, retention: &Retention, until: i64) {
        if let Retention::Panes(panes) = retention {
            let reopened = panes.last_closed(until) + 1..=panes.last_closed(self.progress.closed_until);
            for Series { namespace, first, last } in Series::covering(panes, self.open.keys(), reopened) {
                self.retired.flushed.add(&namespace, first, last, 1);
            }
        }
        self.progress.closed_until = until;
    }

    /// The first window that must close early. In a flush all windows do. Otherwise only those do whose records arrived
    /// while the clock was ahead.
    fn first_early(&self, timing: &Timing, panes: &Panes, limit: Limit) -> Option<i64> {
        if limit.is_flush {
            return Some(i64::MIN);
        }
        let ((last, _), _) = self.open.last_key_value().filter(|_| timing.is_by_arrival())?;
        let ahead = panes.grid.pane(limit.now + TOLERANCE_MICROS) + 1;
        (*panes.windows_of(*last).start() >= ahead).then_some(ahead)
    }

    /// The windows that close now, not counting late ones.
    fn closing(&self, panes: &Panes, until: i64, first_early: Option<i64>) -> impl Iterator<Item = Series> {
        let last = panes.last_closed(until);
        let early = first_early.into_iter().flat_map(move |first| self.unclosed(panes, first.max(last + 1)..=i64::MAX));
        self.unclosed(panes, i64::MIN..=last).chain(early)
    }

    /// Whether anything closes by this limit.
    pub(in crate::stateful) fn is_due(&self, timing: &Timing, limit: Limit) -> bool {
        let Limit { until, is_flush, late_until, .. } = limit;
        match &timing.retention {
            Retention::Keep { .. } => false,
            Retention::Keys { .. } => self.open.values().any(|(_, extent)| is_flush || extent.first <= until),
            Retention::Panes(panes) => {
                let first_early = self.first_early(timing, panes, limit);
                self.late.values().any(|(_, extent)| is_flush || extent.changed_at < late_until)
                    || self.closing(panes, until, first_early).next().is_some()
                    || !self.interim(panes, timing.lateness, until, first_early).is_empty()
            }
        }
    }

    /// Advances the time. Returns the windows to emit, what the groups must do afterwards, and the first of the changes
    /// to commit.
    pub(in crate::stateful) fn close(
        &mut self,
        timing: &Timing,
        limit: Limit,
        clock: &Clock,
    ) -> (Option<Windows>, ClosePlan, Vec<Change>) {
        for id in &self.touched {
            self.open.entry(id.clone()).and_modify(|(_, extent)| extent.changed_at = extent.changed_at.max(limit.now));
        }
        let until = if timing.is_by_last_record() { limit.until } else { limit.until.max(self.progress.closed_until) };
        let mut closing = ClosePlan { until: if limit.is_flush { i64::MAX } else { until }, ..ClosePlan::default() };
        let mut windows = None;
        let mut late = Buckets::new();
        let mut recent = Buckets::new();
        let dropped: Buckets = match &timing.retention {
            Retention::Keep { grid, keep } => {
                let last = until - keep;
                let is_due = |_: &BucketId, (_, extent): &mut (_, Extent)| {
                    extent.last <= last && extent.changed_at <= clock.before(*keep)
                };
                let old = ..(grid.pane(last.max(LONG_AGO)) + 1, Arc::from(""));
                let dropped = Buckets::from_iter(self.open.extract_if(old, is_due));
                for ((_, namespace), (_, extent)) in &dropped {
                    self.retired.forgotten.add(namespace, extent.first, extent.last, JOINED_GAP_MICROS);
                }
                dropped
            }
            Retention::Keys { .. } => {
                let due = self.open.values().filter(|(_, extent)| extent.first <= closing.until);
                closing.sweeps = due.map(|(bucket, _)| bucket.clone()).collect();
                self.open.extract_if(.., |_, (_, extent)| extent.last <= closing.until).collect()
            }
            Retention::Panes(panes) => {
                let first_early = self.first_early(timing, panes, limit);
                let on_time = Vec::from_iter(self.closing(panes, until, first_early));
                late = self.take_late(panes, Limit { until, ..limit });
                let interim = self.interim(panes, timing.lateness, until, first_early);
                windows = Some(self.windows(panes, &on_time, &interim, &late));
                recent = self.renew_recent(&on_time, &interim);
                // If the clock returns from its jump, these windows must still count as closed.
                let may_rewind = clock.is_doubted() && !timing.is_by_elapsed_time();
                let last_sure = panes.last_closed(if may_rewind { until.min(clock.believed()) } else { until });
                for Series { namespace, first, last } in on_time.iter().filter(|series| series.last > last_sure) {
                    self.retired.flushed.add(namespace, *first.max(&(last_sure + 1)), *last, 1);
                }
                self.retired.flushed.drop_until(last_sure);
                self.drop_panes(panes, until, first_early, clock)
            }
        };
        self.progress.closed_until = until;
        let mut changes = Vec::new();
        let late = late.into_iter().map(|(id, (bucket, _))| (late_key(&id), bucket));
        let recent = recent.into_iter().map(|(id, (bucket, _))| (recent_key(&id), bucket));
        for (key, bucket) in dropped.into_iter().map(|(id, (bucket, _))| (key(&id), bucket)).chain(late).chain(recent) {
            if bucket.is_logged {
                changes.push(Change::Delete { key });
                changes.extend(deletion(bucket.number..bucket.number + 1));
            }
            closing.dropped.insert(bucket.number, bucket);
        }
        if self.retired != self.logged_retired {
            self.logged_retired.clone_from(&self.retired);
            changes.push(Change::Put { key: RETIRED.to_vec(), value: codec::encode(&self.retired) });
        }
        (windows, closing, changes)
    }

    /// Removes and returns the late buckets that are emitted now.
    fn take_late(&mut self, panes: &Panes, limit: Limit) -> Buckets {
        self.late.values_mut().for_each(|(_, extent)| extent.changed_at = extent.changed_at.min(limit.now));
        let has_waited = |extent: &Extent| extent.changed_at < limit.late_until;
        // Sliding windows share panes, so all late buckets go together. A window that closes now already includes its
        // late records.
        let goes_together = panes.panes > 1
            && (self.late.values().any(|(_, extent)| has_waited(extent))
                || panes.last_closed(limit.until) > panes.last_closed(self.progress.closed_until));
        self.late.extract_if(.., |_, (_, extent)| limit.is_flush || goes_together || has_waited(extent)).collect()
    }

    fn drop_panes(&mut self, panes: &Panes, until: i64, first_early: Option<i64>, clock: &Clock) -> Buckets {
        let Some(keep) = panes.keep else {
            let closed = ..(panes.last_closed(until) + 1, Arc::from(""));
            let mut dropped = Buckets::from_iter(self.open.extract_if(closed, |_, _| true));
            if let Some(first) = first_early {
                dropped.append(&mut self.open.split_off(&(first + (panes.panes - 1), Arc::from(""))));
            }
            return dropped;
        };
        let old = ..(panes.last_closed(until - keep) + 1, Arc::from(""));
        let is_unchanged = |_: &BucketId, (_, extent): &mut (_, Extent)| extent.changed_at <= clock.before(keep);
        let dropped = Buckets::from_iter(self.open.extract_if(old, is_unchanged));
        for (pane, namespace) in dropped.keys() {
            // No window that contains this pane can be emitted whole any more.
            let span = panes.grid.span(pane + 1 - panes.panes..pane + panes.panes);
            self.retired.forgotten.add(namespace, span.start, span.end - 1, 1);
        }
        dropped
    }
}
