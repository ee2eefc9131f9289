//! The actor that ends a unit: it moves the input away, and tells the source of the commit.
//!
//! It first waits for the publishers. So an input file in the archive means that its rows are at every destination
//! that is up.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ::metrics::Histogram;
use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};
use millrace_checkpoint::{AppStore, LedgerEntry, fail_point};
use millrace_connectors::connector_state;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::publishing::superseded;
use tokio::sync::OwnedRwLockReadGuard;

use super::budget::Permit;
use super::outbox::Outbox;
use super::shared::Shared;
use super::unit::UnitInput;
use crate::observe::{CommitStats, Queued, metrics};
use crate::plan::AppPlan;
use crate::supervisor::SupervisorLink;
use crate::trail;

/// The least time between two looks for expired files of the trail.
const TRAIL_EXPIRY_PERIOD: Duration = Duration::from_secs(3600);

/// Units that have shared one commit.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Committed {
    pub(super) entries: Vec<Arc<LedgerEntry>>,
    /// One for each entry. While it exists, the source does not take the same file again.
    pub(super) inputs: Vec<Option<UnitInput>>,
    /// The spools that these units have written out, and that can now be deleted.
    pub(super) spent_spools: Vec<PathBuf>,
    pub(super) commit_stats: CommitStats,
    pub(super) started: Instant,
    pub(super) queued: Queued,
    pub(super) _gate: OwnedRwLockReadGuard<()>,
    /// This is the last field, so that all the others are dropped before anyone who waits for these permits wakes up.
    pub(super) _permits: Vec<Permit>,
}

/// The archiver sends this to itself, so it is handled after the commits that are already in the mailbox.
#[derive(Message)]
#[rtype("()")]
struct ArchiveWaiting;

pub(super) struct Archiver {
    supervisor: SupervisorLink,
    shared: Arc<Shared>,
    commit_seconds: Histogram,
    waiting: Vec<Committed>,
    trail_expired_at: Option<Instant>,
}

/// Has each source move away the input of its units. Then finishes the units that every sink has published.
pub(super) fn archive(
    app: &AppPlan,
    store: &AppStore,
    outbox: &Outbox,
    entries: &[Arc<LedgerEntry>],
    archived_until: u64,
) -> Result<(), Fault> {
    // A source that was removed from the app file is skipped. It cannot read its files a second time anyway.
    for source in &app.sources {
        let is_its = |entry: &&LedgerEntry| {
            entry.unit > archived_until && entry.input.as_ref().is_some_and(|input| input.source == source.name)
        };
        source.config.archive(app, &Vec::from_iter(entries.iter().map(|entry| &**entry).filter(is_its)))?;
    }
    fail_point("task_done", "");
    let finished = outbox.archived(entries);
    if let Some(last) = entries.last().filter(|last| finished.len() < entries.len() && last.unit > archived_until) {
        // Otherwise each recovery would move these files again, even one that an operator has put back since.
        store.change_notes(&[connector_state::put(connector_state::ARCHIVED_UNTIL.to_vec(), &last.unit)])?;
    }
    Ok(store.finish(&finished)?)
}

impl Actor for Archiver {
    type Context = Context<Self>;
}

impl Handler<Committed> for Archiver {
    type Result = ();

    fn handle(&mut self, commit: Committed, context: &mut Context<Self>) {
        if self.waiting.is_empty() {
            context.notify(ArchiveWaiting);
        }
        self.waiting.push(commit);
    }
}

impl Handler<ArchiveWaiting> for Archiver {
    type Result = ();

    fn handle(&mut self, _: ArchiveWaiting, context: &mut Context<Self>) {
        let commits = std::mem::take(&mut self.waiting);
        let last = commits.iter().flat_map(|commit| &commit.entries).last().map_or(0, |entry| entry.unit);
        let outbox = self.shared.outbox.clone();
        let published = async move { outbox.published_or_behind(last).await };
        context.wait(published.into_actor(self).map(|(), archiver, context| {
            let result = archiver.supervisor.clone().work(None, || archiver.finish(commits));
            result.unwrap_or_else(|fault| archiver.supervisor.fail(fault, context));
        }));
    }
}

impl Archiver {
    pub(super) fn new(supervisor: SupervisorLink, shared: Arc<Shared>) -> Self {
        Self {
            supervisor,
            commit_seconds: metrics::commit_seconds(&shared.app.name),
            shared,
            waiting: Vec::new(),
            trail_expired_at: None,
        }
    }

    fn finish(&mut self, mut commits: Vec<Committed>) -> Result<(), Fault> {
        let archived = self.archive_and_count(&commits);
        // The sources are told even if archiving failed, because the units have committed.
        for commit in &mut commits {
            for (entry, input) in commit.entries.iter().zip(&mut commit.inputs) {
                if let Some(on_commit) = input.as_mut().and_then(|input| input.ack.on_commit.take()) {
                    on_commit(entry);
                }
            }
        }
        archived?;
        self.expire_trail()?;
        for commit in commits {
            self.commit_seconds.record(commit.started.elapsed());
            commit.queued.done(commit.entries.iter().map(|entry| entry.books.read as usize).sum());
        }
        Ok(())
    }

    fn expire_trail(&mut self) -> Result<(), Fault> {
        if self.trail_expired_at.is_some_and(|last| last.elapsed() < TRAIL_EXPIRY_PERIOD) {
            return Ok(());
        }
        self.trail_expired_at = Some(Instant::now());
        trail::expire(&self.shared.app, &self.shared.trail_directory()?, &self.shared.store)
    }

    fn archive_and_count(&self, commits: &[Committed]) -> Result<(), Fault> {
        let Shared { app, store, outbox, stats, .. } = &*self.shared;
        let entries = Vec::from_iter(commits.iter().flat_map(|commit| commit.entries.iter().cloned()));
        archive(app, store, outbox, &entries, 0)?;
        for spool in commits.iter().flat_map(|commit| &commit.spent_spools) {
            std::fs::remove_file(spool).doing("delete", spool)?;
        }
        if entries.iter().any(|entry| !entry.given_up.is_empty()) {
            superseded::forget_expired(store)?;
        }
        commits.last().map_or(Ok(()), |last| Ok(stats.show(last.commit_stats.clone(), store)?))
    }
}
