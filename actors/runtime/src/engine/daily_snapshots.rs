//! Takes a snapshot before the first commit of each day, and deletes what a rerun can no longer use.

use std::ops::ControlFlow;

use jiff::civil::Date;
use millrace_checkpoint::Commit;
use millrace_connectors::fault::Fault;
use millrace_formats::value::instant;

use super::shared::Shared;
use crate::plan::AppPlan;
use crate::{correction, snapshots, state_paths};

#[derive(Default)]
pub(super) struct DailySnapshots {
    /// The day of the last commit, once that is known.
    last_day: Option<Date>,
}

pub(super) fn day_of(app: &AppPlan, time: i64) -> Date {
    app.zone.to_datetime(instant(time)).date()
}

fn begin_day(Shared { app, store, resources, .. }: &Shared, now: i64) -> Result<(), Fault> {
    let state = resources.lock().state()?;
    let directory = state_paths::snapshots(state, &app.name);
    if app.rerun.takes_snapshots && !app.graph.stateful_steps().is_empty() {
        snapshots::take(&directory, store)?;
    }
    snapshots::expire(app, &directory, &state_paths::app_database(state, &app.name), store, now)?;
    correction::tidy(app, state, store, now)
}

impl DailySnapshots {
    pub(super) fn before(&mut self, commits: &[Commit], shared: &Shared) -> Result<(), Fault> {
        let Shared { app, store, .. } = shared;
        let Some(last) = commits.last().filter(|_| app.shard().is_none()) else { return Ok(()) };

        if self.last_day.is_none() {
            store.ledger(u64::MAX, |entry| {
                self.last_day = Some(day_of(app, entry.committed_at));
                ControlFlow::Break(())
            })?;
        }
        let now = last.entry.committed_at;
        let today = day_of(app, now);
        if self.last_day.replace(today).is_some_and(|earlier| earlier != today)
            && let Err(fault) = begin_day(shared, now)
        {
            // A rerun then starts from the day before, which is no reason to stop billing.
            tracing::warn!("{}: cannot take the daily snapshot: {fault}", app.name);
        }
        Ok(())
    }
}
