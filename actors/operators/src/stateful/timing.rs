//! What moves a step's time, and how long its state lasts by that time.

use std::ops::{Range, RangeInclusive};

use millrace_formats::value::clamp_micros;

use super::window::Grid;
use crate::StreamId;
use crate::expr::Expression;

pub(super) struct Timing {
    pub(super) axis: Axis,
    pub(super) retention: Retention,
    /// How far behind the step's time things close.
    pub(super) lateness: i64,
    /// After so long without a record, by the clock, everything closes.
    pub(super) idle: Option<i64>,
}

pub(super) enum Axis {
    Event(Expression),
    Clock,
    /// A count of the ends of files, and of the marks of these `punctuate` steps.
    Marks(Vec<StreamId>),
}

pub(super) enum Retention {
    /// A bucket is forgotten when both its last change and its newest time are `keep` behind.
    Keep { grid: Grid, keep: i64 },
    /// A bucket is a pane of windows that all keys share.
    Panes(Panes),
    /// One bucket has every key. A key falls due at the time of its last record, plus a session's gap. What an edit may
    /// change, such as a timeout, is `lateness` instead, and so applies to the keys that are there.
    Keys { gap: i64 },
}

/// A window has the number of its first pane.
#[derive(Clone)]
pub(super) struct Panes {
    pub(super) grid: Grid,
    /// In one window.
    pub(super) panes: i64,
    /// How long closed windows stay, so that a late row can have their whole value.
    pub(super) keep: Option<i64>,
}

/// Before any time that a record can have, and far enough from the limits to calculate with.
pub(super) const LONG_AGO: i64 = i64::MIN / 2;

impl Timing {
    /// Whether a record can come when its window has given a row, and then gives a row that has it alone. A flush
    /// makes that possible for windows that no record is late for.
    pub(super) fn gives_additions(&self) -> bool {
        match (&self.axis, &self.retention) {
            (Axis::Marks(_), Retention::Panes(panes)) => panes.panes > 1,
            (_, Retention::Panes(panes)) => panes.keep.is_none(),
            _ => !self.is_by_last_record(),
        }
    }

    /// Whether its rows show times of arrival.
    pub(super) fn is_by_arrival(&self) -> bool {
        matches!(self.axis, Axis::Clock) && self.lateness == 0
    }

    /// Whether it only measures spans of the clock, as `delay` and the `idle` of a count do.
    pub(super) fn is_by_elapsed_time(&self) -> bool {
        matches!(self.axis, Axis::Clock) && self.lateness > 0
    }

    /// Whether it matters how far each source and sender has come, and when it was last heard.
    pub(super) fn has_feeds(&self) -> bool {
        let is_by_event = matches!(self.axis, Axis::Event(_));
        self.idle.is_some() || is_by_event && !matches!(self.retention, Retention::Keep { .. })
    }

    /// Whether keys go some time after their last record, and no record is ever late.
    pub(super) fn is_by_last_record(&self) -> bool {
        matches!(self.retention, Retention::Keys { gap: 0 })
    }

    /// For keys that go when the event time is `life` past their last record.
    pub(super) fn of_keys(time: Expression, life: i64) -> Self {
        Self { axis: Axis::Event(time), retention: Retention::Keys { gap: 0 }, lateness: life, idle: None }
    }
}

impl Retention {
    /// The pane of this time, and all times that it has.
    pub(super) fn around(&self, time: i64) -> (i64, Range<i64>) {
        let (Self::Keep { grid, .. } | Self::Panes(Panes { grid, .. })) = self else { return (0, i64::MIN..i64::MAX) };
        let pane = grid.pane(time);
        (pane, grid.span(pane..pane + 1))
    }

    pub(super) fn why_too_old(&self) -> &'static str {
        match self {
            Self::Keep { .. } => "keys of its time have been forgotten, so it may be a duplicate",
            _ => "its window has been forgotten, so there is no total to add it to",
        }
    }
}

impl Panes {
    /// The last window that ends at this time or before.
    pub(super) fn last_closed(&self, until: i64) -> i64 {
        if until <= LONG_AGO { LONG_AGO } else { self.grid.pane(clamp_micros(until)) - self.panes }
    }

    pub(super) fn windows_of(&self, pane: i64) -> RangeInclusive<i64> {
        pane + 1 - self.panes..=pane
    }
}
