//! Lets units that wait together share one commit, and so one save of the contexts' state.
//!
//! Saving costs about the same for a hundred records as for a hundred thousand. So while a further file waits, a unit
//! leaves its changes in the groups' memory, and commits with the first later unit that has them saved.

use std::sync::atomic::Ordering;
use std::time::Duration;

use millrace_checkpoint::fail_point;
use millrace_connectors::fault::Fault;
use tokio::time::Instant;

use super::{SMALL_RECORDS, Sequencer};
use crate::engine::budget::{MAX_UNITS_IN_FLIGHT, Permit};
use crate::engine::checkpointer::{Prepared, PreparedUnit};
use crate::engine::daily_snapshots::day_of;

/// Leaves most of the units in flight to the chains, and to the commit before.
const MAX_UNITS: usize = MAX_UNITS_IN_FLIGHT / 4;
/// No further unit begins once the first has waited this long.
const MAX_WAIT: Duration = Duration::from_millis(250);

/// The units that have ended, and that the checkpointer does not have yet.
#[derive(Default)]
pub(in crate::engine) struct NextCommit {
    units: Vec<PreparedUnit>,
    permits: Vec<Permit>,
    rows: usize,
    deadline: Option<Instant>,
    /// An earlier generation has lost the units up to this one, because a later unit of their commit has failed. So now
    /// they do not wait for later units.
    lost_until: u64,
}

impl NextCommit {
    pub(in crate::engine) fn after_loss_of(lost_until: u64) -> Self {
        Self { lost_until, ..Self::default() }
    }
}

impl Sequencer {
    /// `rows` is how many records and rows the unit has run through the contexts.
    pub(super) async fn add_to_commit(&mut self, unit: PreparedUnit, rows: usize) -> Result<(), Fault> {
        let shared = self.shared.clone();
        let number = unit.commit.entry.unit;
        let bytes = unit.commit.bytes();
        // The sender of a stream may be waiting for the commit.
        let is_file = unit.input.as_ref().is_some_and(|input| !input.content.is_stream());
        let has_state = !self.pending.routers.is_empty();
        self.next_commit.units.push(unit);
        self.next_commit.rows += rows;
        let Some(permit) = shared.budget.try_for_commit(bytes) else {
            // The permits that these units hold may be the ones that are missing.
            self.next_commit.permits.clear();
            let bytes = self.next_commit.units.iter().map(|unit| unit.commit.bytes()).sum();
            self.next_commit.permits.push(shared.budget.for_commit(bytes).await);
            return self.end_commit();
        };
        let next = &mut self.next_commit;
        next.permits.push(permit);
        let deadline = *next.deadline.get_or_insert_with(|| Instant::now() + MAX_WAIT);
        let most = shared.resources.max_units_per_commit().min(MAX_UNITS);
        let has_room = next.units.len() < most && Instant::now() < deadline;
        if is_file && has_state && has_room && number > next.lost_until && !fail_point("share_commit", "") {
            shared.resources.waiting_until.store(number, Ordering::Relaxed);
            return Ok(());
        }
        self.end_commit()
    }

    /// Has the groups save their state, and sends the waiting units to the checkpointer. Call it only between two units.
    pub(super) fn end_commit(&mut self) -> Result<(), Fault> {
        if self.next_commit.units.is_empty() {
            return Ok(());
        }
        let fresh = NextCommit::after_loss_of(self.next_commit.lost_until);
        let NextCommit { units, permits, rows, .. } = std::mem::replace(&mut self.next_commit, fresh);
        let groups = self.downstream.contexts.iter_mut().flatten();
        let saves = groups.map(|group| group.save().start(rows < SMALL_RECORDS)).collect::<Result<_, _>>()?;
        let queued = Vec::from_iter(units.iter().map(|_| self.shared.traffic.checkpointer.enqueue()));
        self.downstream.checkpointer.do_send(Prepared { units, saves, permits, queued });
        self.shared.resources.waiting_until.store(0, Ordering::Relaxed);
        Ok(())
    }

    /// A snapshot is taken between two days, so no commit spans them.
    pub(super) fn end_commit_of_earlier_day(&mut self, now: i64) -> Result<(), Fault> {
        let app = &self.shared.app;
        match self.next_commit.units.last() {
            Some(last) if day_of(app, last.commit.entry.committed_at) != day_of(app, now) => self.end_commit(),
            _ => Ok(()),
        }
    }

    /// Awaits what the next unit needs before it can begin. The earlier units wait with it only until their deadline.
    pub(super) async fn before_unit<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Fault> {
        let mut work = std::pin::pin!(work);
        if let Some(deadline) = self.next_commit.deadline {
            match tokio::time::timeout_at(deadline, &mut work).await {
                Ok(result) => return Ok(result),
                Err(_) => self.end_commit()?,
            }
        }
        Ok(work.await)
    }

    /// Call it with the result of each message. The waiting units go on waiting only if a further unit is queued.
    pub(super) fn after_message<T>(&mut self, result: Result<T, Fault>) -> Result<T, Fault> {
        let Some(last) = self.next_commit.units.last() else { return result };
        let has_begun_another = self.pending.next_unit > last.commit.entry.unit + 1;
        match result {
            Ok(_) if self.shared.traffic.sequencer.queue() > 0 => result,
            // The failed unit has changed the state, so the earlier ones must be done again. They then commit without
            // it, and it meets its fault again.
            Err(_) if has_begun_another => {
                self.next_commit = NextCommit::default();
                Err(Fault::Rollback)
            }
            _ => self.end_commit().and(result),
        }
    }
}
