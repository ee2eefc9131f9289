//! The actor that commits an app's units. Units that wait together share one synced write.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use millrace_checkpoint::{Commit, Outcome, Output, StepChanges};
use millrace_connectors::fault::Fault;
use millrace_connectors::logbook;
use millrace_connectors::publishing::staging::{self, Syncer};
use tokio::sync::{OwnedRwLockReadGuard, oneshot};

use super::archiver::{Archiver, Committed};
use super::budget::Permit;
use super::daily_snapshots::{DailySnapshots, day_of};
use super::shared::Shared;
use super::sink::Sealed;
use super::unit::UnitInput;
use super::unit_log::log_unit;
use crate::meters::SeriesValue;
use crate::observe::{CommitStats, Queued};
use crate::plan::AppPlan;
use crate::supervisor::SupervisorLink;
use crate::trail::TrailEnd;

/// A unit that has ended. Its sinks may still be sealing their files.
pub(super) struct PreparedUnit {
    pub(super) commit: Commit,
    pub(super) meter_values: Vec<SeriesValue>,
    pub(super) seals: Vec<oneshot::Receiver<Sealed>>,
    pub(super) input: Option<UnitInput>,
}

/// Units of one day that must commit together, because the groups have saved their state only after the last of them.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Prepared {
    pub(super) units: Vec<PreparedUnit>,
    pub(super) saves: Vec<oneshot::Receiver<Vec<StepChanges>>>,
    pub(super) permits: Vec<Permit>,
    /// One for each unit.
    pub(super) queued: Vec<Queued>,
}

/// The checkpointer sends this to itself, so it is handled after the units that are already in the mailbox.
#[derive(Message)]
#[rtype("()")]
struct CommitWaiting;

/// Units whose files are sealed, for one commit.
#[derive(Default)]
struct Ready {
    commits: Vec<Commit>,
    meter_values: Vec<SeriesValue>,
    inputs: Vec<Option<UnitInput>>,
    permits: Vec<Permit>,
    queued: Vec<Queued>,
    has_staged: bool,
    unsynced: Vec<PathBuf>,
    spent_spools: Vec<PathBuf>,
    trail_end: Option<TrailEnd>,
}

impl Ready {
    async fn add(&mut self, app: &AppPlan, Prepared { units, saves, permits, queued }: Prepared) -> Result<(), Fault> {
        for PreparedUnit { mut commit, meter_values, seals, input } in units {
            for seal in seals {
                self.add_sealed(&mut commit, seal.await.map_err(|_| Fault::PeerGone)?);
            }
            let position = |name: &str| app.sinks.iter().position(|sink| sink.name == name).unwrap_or(usize::MAX);
            commit.entry.outputs.sort_by_key(|output| position(&output.sink));
            self.commits.push(commit);
            self.meter_values.extend(meter_values);
            self.inputs.push(input);
        }
        let last = self.commits.last_mut().expect("a commit has a unit");
        for save in saves {
            last.state.extend(save.await.map_err(|_| Fault::PeerGone)?);
        }
        self.permits.extend(permits);
        self.queued.extend(queued);
        Ok(())
    }

    fn add_sealed(
        &mut self,
        commit: &mut Commit,
        Sealed { outputs, state_change, unsynced, spent_spool, trail_end }: Sealed,
    ) {
        let is_staged = |output: &Output| output.file.is_some() || output.sent_as.is_some();
        self.has_staged |= state_change.is_some() || outputs.iter().any(is_staged);
        commit.entry.outputs.extend(outputs);
        commit.notes.extend(state_change);
        commit.notes.extend(trail_end.map(TrailEnd::to_change));
        self.trail_end = trail_end.or(self.trail_end);
        self.unsynced.extend(unsynced);
        self.spent_spools.extend(spent_spool);
    }
}

pub(super) struct Checkpointer {
    supervisor: SupervisorLink,
    shared: Arc<Shared>,
    archiver: Addr<Archiver>,
    syncer: Syncer,
    waiting: Vec<Prepared>,
    snapshots: DailySnapshots,
}

impl Actor for Checkpointer {
    type Context = Context<Self>;
}

impl Handler<Prepared> for Checkpointer {
    type Result = ();

    fn handle(&mut self, units: Prepared, context: &mut Context<Self>) {
        if self.waiting.is_empty() {
            context.notify(CommitWaiting);
        }
        self.waiting.push(units);
    }
}

impl Handler<CommitWaiting> for Checkpointer {
    type Result = ();

    fn handle(&mut self, _: CommitWaiting, context: &mut Context<Self>) {
        let waiting = Vec::from_iter(self.waiting.drain(..self.fitting()));
        let app = self.shared.app.clone();
        if !self.waiting.is_empty() {
            context.notify(CommitWaiting);
        }
        let gate = self.shared.resources.commit_gate.clone();
        let sealed = async move {
            let mut ready = Ready::default();
            for units in waiting {
                ready.add(&app, units).await?;
            }
            // Each unit that appends to a spool lists it, but one sync is enough.
            ready.unsynced.sort();
            ready.unsynced.dedup();
            Ok((ready, gate.read_owned().await))
        };
        context.wait(sealed.into_actor(self).map(|ready, checkpointer, context| {
            let result = ready.and_then(|(ready, gate)| {
                checkpointer.supervisor.clone().work(None, || checkpointer.commit(ready, gate))
            });
            result.unwrap_or_else(|fault| checkpointer.supervisor.fail(fault, context));
        }));
    }
}

impl Checkpointer {
    pub(super) fn new(
        supervisor: SupervisorLink,
        shared: Arc<Shared>,
        syncer: Syncer,
        archiver: Addr<Archiver>,
    ) -> Self {
        shared.resources.report_shipping_to(supervisor.heartbeat());
        Self { supervisor, shared, syncer, archiver, waiting: Vec::new(), snapshots: DailySnapshots::default() }
    }

    /// How many of the waiting messages one commit may have.
    fn fitting(&self) -> usize {
        // A snapshot is taken between two days, so no commit spans them.
        let day = |prepared: &Prepared| day_of(&self.shared.app, prepared.units[0].commit.entry.committed_at);
        let of_one_day = self.waiting.chunk_by(|one, next| day(one) == day(next)).next().unwrap_or_default();
        let mut units = 0;
        let fits = |prepared: &&Prepared| {
            units += prepared.units.len();
            units <= self.shared.resources.max_units_per_commit()
        };
        of_one_day.iter().take_while(fits).count()
    }

    fn commit(&mut self, ready: Ready, gate: OwnedRwLockReadGuard<()>) -> Result<(), Fault> {
        let Ready { commits, meter_values, inputs, permits, queued, has_staged, unsynced, spent_spools, trail_end } =
            ready;
        let Shared { app, store, resources, stats, outbox, traffic, .. } = &*self.shared;
        let started = Instant::now();
        if has_staged {
            self.syncer.sync(&unsynced)?;
        }
        if let Some(end) = trail_end {
            end.sync(&self.shared.trail_directory()?)?;
        }
        self.snapshots.before(&commits, &self.shared)?;
        store.commit(&commits)?;
        let entries = Vec::from_iter(commits.into_iter().map(|commit| Arc::new(commit.entry)));
        for ((entry, input), queued) in entries.iter().zip(&inputs).zip(queued) {
            log_unit(app, entry);
            queued.done(entry.books.read as usize);
            let Some(input) = input else { continue };
            input.alert_if_grown(entry, &self.shared);
            let file = &input.file.version;
            resources.poison_files.lock().forget(file, &entry.outcome);
            if let Outcome::Failed { cause } = &entry.outcome {
                *stats.last_failure.lock() = Some(format!("{:?} failed: {cause}", file.name()));
            }
        }
        stats.meters.lock().extend(meter_values);
        if app.shard().is_none() {
            logbook::add(&app.workplace, entries[0].unit - 1, entries.iter().map(|entry| &**entry));
        }
        staging::move_mark(&app.workplace, Some(entries[0].unit - 1), entries[entries.len() - 1].unit)?;
        let commit_stats = CommitStats::read(app, store)?;
        outbox.add(app, &entries);
        let queued = traffic.archiver.enqueue();
        self.archiver.do_send(Committed {
            entries,
            inputs,
            spent_spools,
            commit_stats,
            started,
            queued,
            _gate: gate,
            _permits: permits,
        });
        Ok(())
    }
}
