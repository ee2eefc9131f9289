//! The sequencer gives each unit its number, runs its records through the contexts, and decides its outcome.

pub(super) mod actor;
pub(super) mod amending;
pub(super) mod correction;
mod error;
pub(super) mod expiry;
mod handling;
mod input_unit;
mod next_commit;
mod outputs;
mod pending;
mod repeat;
pub(super) mod replay;
mod revisions;
mod sink_accounts;
mod timekeeper;
mod unit_run;

use std::sync::Arc;

use actix::Addr;
use millrace_connectors::clock;
use millrace_connectors::fault::Fault;
use millrace_operators::CloseTrigger;
use tokio::sync::watch;

use super::checkpointer::Checkpointer;
use super::context::GroupQueue;
use super::script::Repeat;
use super::shared::Shared;
use super::sink::Sink;
use super::trail::TrailActor;
use super::unit::{ReadCounts, UnitInfo};
use super::worker::Workers;
use crate::supervisor::SupervisorLink;
use actor::Finish;
use error::UnitError;
use unit_run::{UnitCause, UnitRun};

pub(super) use next_commit::NextCommit;
pub(super) use pending::PendingState;

/// The sequencer does the work on fewer records than this itself, because handing it to other threads would cost more.
const SMALL_RECORDS: usize = 2048;

/// The actors that the sequencer sends to.
pub(super) struct Downstream {
    /// The groups of each context.
    pub(super) contexts: Vec<Vec<GroupQueue>>,
    /// `None` if the sequencer shares its thread.
    pub(super) workers: Option<Arc<Workers>>,
    /// The sink for rejects comes last.
    pub(super) sinks: Vec<Addr<Sink>>,
    pub(super) trail: Option<Addr<TrailActor>>,
    pub(super) checkpointer: Addr<Checkpointer>,
}

pub(super) struct Sequencer {
    pub(super) supervisor: SupervisorLink,
    pub(super) shared: Arc<Shared>,
    pub(super) downstream: Downstream,
    pub(super) wind_down: watch::Receiver<bool>,
    pub(super) pending: PendingState,
    pub(super) next_commit: NextCommit,
    /// In a rerun, the unit that is being done again.
    pub(super) repeat: Option<Arc<Repeat>>,
}

impl Sequencer {
    async fn finish(&mut self, Finish { flush, is_caught_up, ends_rerun }: &Finish) -> Result<(), Fault> {
        if !ends_rerun {
            self.check_unread_files(*is_caught_up).await;
            self.advance_time();
            self.emit_due_rows(*is_caught_up, flush).await?;
        }
        self.shared.budget.commits_done().await;
        Ok(())
    }

    async fn flush(&mut self, steps: &[String]) -> Result<(), Fault> {
        self.advance_time();
        self.emit_due_rows(false, steps).await?;
        // Nothing is emitted while the app winds down, so the flush has not happened.
        if *self.wind_down.borrow() { Err(Fault::PeerGone) } else { self.all_committed().await.map(drop) }
    }

    async fn tick(&mut self) -> Result<(), Fault> {
        self.advance_time();
        self.publish_progress().await?;
        let budget = &self.shared.budget;
        if !self.shared.may_take_input() || !self.shared.outbox.has_room() {
            return Ok(());
        }
        // A unit in flight emits what is due at its own end. Until then, its sender is not known to be idle.
        if budget.queues().units > 0 { Ok(()) } else { self.emit_due_rows(false, &[]).await }
    }

    /// Makes a unit without input, if any step or sink has rows that are due.
    async fn emit_due_rows(&mut self, is_caught_up: bool, flush: &[String]) -> Result<(), Fault> {
        let trigger = CloseTrigger { now: clock::now(), is_caught_up, ..CloseTrigger::default() };
        let mut steps = self.shared.app.graph.stateful_steps().iter().zip(&self.pending.routers);
        let is_due = steps.any(|(step, router)| {
            router.is_due(CloseTrigger { is_flush: flush.iter().any(|name| name == step.name()), ..trigger })
        });
        let mut sinks = self.shared.app.sinks.iter().zip(&self.pending.gathered);
        let is_due = is_due
            || sinks.any(|(sink, gathered)| gathered.is_some_and(|gathered| gathered.is_due(sink, trigger.now, flush)));
        if !is_due || *self.wind_down.borrow() {
            return Ok(());
        }
        self.supervisor.working(None);
        let lookups = self.shared.resources.catalog.pin(&self.shared.app)?;
        let info = UnitInfo::of_flush(self.number());
        let mut run = UnitRun::new(self, info, lookups)?;
        run.close_windows(trigger, flush).await?;
        run.commit(UnitCause::Flush, ReadCounts::default()).await.map_err(Fault::from)
    }

    /// Waits until every unit so far has committed. Returns the number of the next unit.
    async fn all_committed(&mut self) -> Result<u64, Fault> {
        self.end_commit()?;
        self.shared.budget.commits_done().await;
        Some(self.shared.store.next_unit()?).filter(|next| *next == self.pending.next_unit).ok_or(Fault::PeerGone)
    }

    /// Gives the next unit its number. If that unit does not commit, the generation ends, so numbers have no gaps.
    fn number(&mut self) -> u64 {
        self.pending.next_unit += 1;
        self.pending.next_unit - 1
    }
}
