//! What drives a step's time, and how long the step keeps its state.

use std::ops::{Range, RangeInclusive};

use millrace_formats::value::clamp_micros;

use super::window::Grid;
use crate::StreamId;
use crate::expr::Expression;

pub(super) struct Timing {
    pub(super) domain: TimeDomain,
    pub(super) retention: Retention,
    /// How long after its end a window or key closes, by the step's time.
    pub(super) lateness: i64,
    /// Everything closes after this long without a record, by the wall clock.
    pub(super) idle: Option<i64>,
}

pub(super) enum TimeDomain {
    Event(Expression),
    Clock,
    /// Time is a count of the ends of files, and of the marks of these `punctuate` steps.
    Marks(Vec<StreamId>),
}

pub(super) enum Retention {
    /// A bucket is forgotten when both its last change and its newest event time are more than `keep` ago.
    Keep { grid: Grid, keep: i64 },
    /// A bucket is a pane of windows that all keys share.
    Panes(Panes),
    /// One bucket has all keys. A key is due at the time of its last record, plus the gap of a session. Durations that
    /// an edit may change, such as a timeout, go into `lateness` instead, so that they also apply to existing keys.
    Keys { gap: i64 },
}

/// Windows that consist of panes. A window has the number of its first pane.
#[derive(Clone)]
pub(super) struct Panes {
    pub(super) grid: Grid,
    /// The number of panes in one window.
    pub(super) panes: i64,
    /// How long closed windows are kept, so that a late row can have the whole total.
    pub(super) keep: Option<i64>,
    /// The intervals at which open windows give interim rows.
    pub(super) interim: Option<Grid>,
}

/// Earlier than any record's time, but far enough from `i64::MIN` for arithmetic not to overflow.
pub(super) const LONG_AGO: i64 = i64::MIN / 2;

impl Timing {
    /// Whether a record can arrive after its window has emitted a row, and then gives a row with only its own values.
    /// After a flush that can happen even in windows for which no record is late.
    pub(super) fn gives_additions(&self) -> bool {
        match (&self.domain, &self.retention) {
            (TimeDomain::Marks(_), Retention::Panes(panes)) => panes.panes > 1,
            (_, Retention::Panes(panes)) => panes.keep.is_none(),
            (_, Retention::Keep { .. } | Retention::Keys { .. }) => !self.is_by_last_record(),
        }
    }

    /// Whether the step's windows are in arrival time.
    pub(super) fn is_by_arrival(&self) -> bool {
        matches!(self.domain, TimeDomain::Clock) && self.lateness == 0
    }

    /// Whether the step only measures elapsed time, as `delay` and the `idle` of a count window do.
    pub(super) fn is_by_elapsed_time(&self) -> bool {
        matches!(self.domain, TimeDomain::Clock) && self.lateness > 0
    }

    /// Whether the step needs a watermark for each source and sender.
    pub(super) fn has_watermarks(&self) -> bool {
        let is_by_event = matches!(self.domain, TimeDomain::Event(_));
        self.idle.is_some() || is_by_event && !matches!(self.retention, Retention::Keep { .. })
    }

    /// Whether keys expire some time after their last record. No record is ever late then.
    pub(super) fn is_by_last_record(&self) -> bool {
        matches!(self.retention, Retention::Keys { gap: 0 })
    }

    /// The timing of keys that expire when the event time is `life` past their last record.
    pub(super) fn of_keys(time: Expression, life: i64) -> Self {
        Self { domain: TimeDomain::Event(time), retention: Retention::Keys { gap: 0 }, lateness: life, idle: None }
    }
}

impl Retention {
    /// The pane that contains this time, and the range of times that it covers.
    pub(super) fn around(&self, time: i64) -> (i64, Range<i64>) {
        let (Self::Keep { grid, .. } | Self::Panes(Panes { grid, .. })) = self else { return (0, i64::MIN..i64::MAX) };
        let pane = grid.pane(time);
        (pane, grid.span(pane..pane + 1))
    }

    pub(super) fn why_too_old(&self) -> &'static str {
        match self {
            Self::Keep { .. } => "the keys for this record's time have been forgotten, so it may be a duplicate",
            Self::Panes(_) | Self::Keys { .. } => {
                "this record's window has been forgotten, so there is no total to add it to"
            }
        }
    }
}

impl Panes {
    pub(super) fn new(grid: Grid, panes: i64) -> Self {
        Self { grid, panes, keep: None, interim: None }
    }

    /// The last window that ends at this time or before.
    pub(super) fn last_closed(&self, until: i64) -> i64 {
        if until <= LONG_AGO { LONG_AGO } else { self.grid.pane(clamp_micros(until)) - self.panes }
    }

    pub(super) fn windows_of(&self, pane: i64) -> RangeInclusive<i64> {
        pane + 1 - self.panes..=pane
    }
}
