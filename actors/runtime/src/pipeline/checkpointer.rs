//! The actor that commits an app's units and publishes them. Units that wait together share one synced write.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};
use futures_util::future::try_join_all;
use metrics::Histogram;
use millrace_checkpoint::{Commit, LedgerEntry, Outcome};
use tokio::sync::oneshot;

use super::Shared;
use super::budget::Permit;
use super::sink::Unsynced;
use super::unit::Claim;
use crate::fault::Fault;
use crate::files::publish::{Attempt, publish};
use crate::files::staging::{self, Syncer};
use crate::meters::Sample;
use crate::supervisor::Life;

/// A unit that lacks only its sinks' word that its outputs are written.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Prepared {
    pub(super) commit: Commit,
    pub(super) samples: Vec<Sample>,
    pub(super) seals: Vec<oneshot::Receiver<Unsynced>>,
    pub(super) claim: Option<Claim>,
    pub(super) permit: Permit,
}

/// Sent to itself, and so handled after the units that are in its mailbox already.
#[derive(Message)]
#[rtype("()")]
struct CommitWaiting;

pub(super) struct Checkpointer {
    life: Life,
    shared: Arc<Shared>,
    commit_seconds: Histogram,
    syncer: Syncer,
    waiting: Vec<Prepared>,
}

impl Actor for Checkpointer {
    type Context = Context<Self>;
}

impl Handler<Prepared> for Checkpointer {
    type Result = ();

    fn handle(&mut self, unit: Prepared, context: &mut Context<Self>) {
        if self.waiting.is_empty() {
            context.notify(CommitWaiting);
        }
        self.waiting.push(unit);
    }
}

impl Handler<CommitWaiting> for Checkpointer {
    type Result = ();

    fn handle(&mut self, _: CommitWaiting, context: &mut Context<Self>) {
        let mut waiting = std::mem::take(&mut self.waiting);
        let samples = Vec::from_iter(waiting.iter_mut().flat_map(|unit| unit.samples.drain(..)));
        let sealed = async move {
            let (mut commits, mut held, mut unsynced) = (Vec::new(), Vec::new(), Vec::new());
            for Prepared { commit, seals, claim, permit, .. } in waiting {
                unsynced.extend(try_join_all(seals).await.map_err(|_| Fault::PeerGone)?.into_iter().flatten());
                commits.push(commit);
                held.push((claim, permit));
            }
            Ok((commits, held, unsynced))
        };
        context.wait(sealed.into_actor(self).map(|sealed, checkpointer, context| {
            // The claims are held until the files have been moved.
            let result = sealed.and_then(|(commits, held, unsynced)| {
                checkpointer.life.work(None, || checkpointer.commit(commits, samples, &held, &unsynced))
            });
            result.unwrap_or_else(|fault| checkpointer.life.end(fault, context));
        }));
    }
}

impl Checkpointer {
    pub(super) fn new(life: Life, shared: Arc<Shared>, syncer: Syncer) -> Self {
        Self {
            life,
            commit_seconds: crate::metrics::commit_seconds(&shared.app.name),
            shared,
            syncer,
            waiting: Vec::new(),
        }
    }

    fn commit(
        &self,
        commits: Vec<Commit>,
        samples: Vec<Sample>,
        held: &[(Option<Claim>, Permit)],
        unsynced: &[PathBuf],
    ) -> Result<(), Fault> {
        let Shared { app, store, standing, .. } = &*self.shared;
        let (_committing, started) = (standing.committing.lock(), Instant::now());
        if commits.iter().any(|commit| !commit.entry.outputs.is_empty()) {
            self.syncer.sync(unsynced)?;
        }
        store.commit(&commits, app.keep_rejects)?;
        let entries: Vec<LedgerEntry> = commits.into_iter().map(|commit| commit.entry).collect();
        for (entry, (claim, _)) in entries.iter().zip(held) {
            log(&app.name, entry);
            let Some(file) = claim.as_ref().map(|claim| &claim.file.sighted) else { continue };
            standing.suspects.lock().dismiss(file, &entry.outcome);
            if let Outcome::Failed { cause } = &entry.outcome {
                *standing.last_failure.lock() = Some(format!("{:?} failed: {cause}", file.name()));
            }
        }
        staging::move_mark(&app.output, Some(entries[0].unit - 1), entries[entries.len() - 1].unit)?;
        publish(app, &entries, Attempt::First)?;
        store.finish(&entries)?;
        self.commit_seconds.record(started.elapsed());
        standing.meters.lock().extend(samples);
        let mut totals = standing.totals.lock();
        entries.iter().for_each(|entry| totals.add(entry));
        Ok(())
    }
}

fn log(app: &str, entry: &LedgerEntry) {
    let LedgerEntry { unit, outcome, books, .. } = entry;
    let Some((_, name)) = entry.file() else { return tracing::info!(app, unit, "gave out what was due") };
    let file = String::from_utf8_lossy(name);
    match outcome {
        Outcome::Committed => {
            let millrace_checkpoint::Books { read, passed, filtered, rejected, duplicate } = books;
            let done = if entry.replay.is_some() { "replayed rejects of" } else { "committed" };
            tracing::info!(app, unit, read, passed, filtered, rejected, duplicate, "{done} {file:?}");
        }
        Outcome::Duplicate { of_unit } => tracing::warn!(app, unit, "{file:?} is a duplicate of unit {of_unit}"),
        Outcome::Failed { cause } => tracing::error!(app, unit, "{file:?} failed: {cause}"),
    }
}
