//! Which open windows give interim rows, and the buckets that say what has changed since the last of those rows.
//!
//! A window that has given interim rows has a second, recent bucket, which also gets the window's new records. The next
//! interim rows replace it with an empty one. The bucket stays in use if an edit removes `interim`, so the window's
//! last row still has only what no earlier row had.

use millrace_formats::value::clamp_micros;

use super::{BucketId, Buckets, Extent, Timeline};
use crate::stateful::closing::Series;
use crate::stateful::timing::{LONG_AGO, Panes};

/// Only tumbling windows have interim rows, so a series is one window, and that is one pane.
fn pane_of(series: &Series) -> BucketId {
    (series.first, series.namespace.clone())
}

impl Timeline {
    /// The windows that give interim rows if the step closes up to `until`. They do so when the step's time has entered
    /// another interval. `first_early` is the first window that closes before its time.
    pub(super) fn interim(&self, panes: &Panes, lateness: i64, until: i64, first_early: Option<i64>) -> Vec<Series> {
        let Some(grid) = &panes.interim else { return Vec::new() };
        let interval = |until: i64| (until > LONG_AGO).then(|| grid.pane(clamp_micros(until + lateness)));
        if interval(until) <= interval(self.progress.closed_until) {
            return Vec::new();
        }
        let still_open = panes.last_closed(until) + 1..=first_early.map_or(i64::MAX, |first| first.saturating_sub(1));
        let has_changed =
            |series: &Series| self.recent.get(&pane_of(series)).is_none_or(|(recent, _)| recent.shards != 0);
        self.unclosed(panes, still_open).filter(has_changed).collect()
    }

    /// Removes and returns the recent buckets of the windows that give rows now. Those that stay open get a new one.
    pub(super) fn renew_recent(&mut self, closing: &[Series], interim: &[Series]) -> Buckets {
        let ids = closing.iter().chain(interim).map(pane_of);
        let spent = ids.filter_map(|id| self.recent.remove_entry(&id)).collect();
        for id in interim.iter().map(pane_of) {
            let bucket = Self::new_bucket(&mut self.progress, &id);
            self.recent.insert(id.clone(), (bucket, Extent { first: 0, last: 0, changed_at: 0 }));
            self.touched.insert(id);
        }
        spent
    }
}
