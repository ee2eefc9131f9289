//! The actor that commits an app's units and publishes them. Units that wait together share one synced write.

use std::sync::Arc;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};
use futures_util::future::try_join_all;
use millrace_checkpoint::{AppStore, Commit, LedgerEntry, Outcome, Output};
use tokio::sync::oneshot;

use super::Shared;
use super::budget::Permit;
use super::unit::Claim;
use crate::fault::Fault;
use crate::files::publish::{Attempt, publish};
use crate::files::{paths, sync_directory};
use crate::supervisor::Life;

/// A unit that lacks only its sinks' word that its outputs are on disk.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Prepared {
    pub(super) commit: Commit,
    pub(super) outputs: Vec<oneshot::Receiver<Output>>,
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
    store: Arc<AppStore>,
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
        let waiting = std::mem::take(&mut self.waiting);
        let sealed = async move {
            let (mut commits, mut held) = (Vec::new(), Vec::new());
            for Prepared { mut commit, outputs, claim, permit } in waiting {
                commit.entry.outputs = try_join_all(outputs).await.map_err(|_| Fault::PeerGone)?;
                commits.push(commit);
                held.push((claim, permit));
            }
            Ok((commits, held))
        };
        context.wait(sealed.into_actor(self).map(|sealed, checkpointer, context| {
            // The claims are held until the files have been moved.
            let result = sealed.and_then(|(commits, _held)| checkpointer.commit(commits));
            result.unwrap_or_else(|fault| checkpointer.life.end(fault, context));
        }));
    }
}

impl Checkpointer {
    pub(super) fn new(life: Life, shared: Arc<Shared>, store: Arc<AppStore>) -> Self {
        Self { life, shared, store, waiting: Vec::new() }
    }

    fn commit(&self, commits: Vec<Commit>) -> Result<(), Fault> {
        let app = &self.shared.app;
        if commits.iter().any(|commit| !commit.entry.outputs.is_empty()) {
            sync_directory(&paths::staging(&app.output))?;
        }
        self.store.commit(&commits)?;
        let entries: Vec<LedgerEntry> = commits.into_iter().map(|commit| commit.entry).collect();
        entries.iter().for_each(|entry| log(&app.name, entry));
        publish(app, &entries, Attempt::First)?;
        self.store.finish(&entries)?;
        let mut totals = self.shared.totals.lock();
        entries.iter().for_each(|entry| totals.add(entry));
        Ok(())
    }
}

fn log(app: &str, LedgerEntry { unit, input, outcome, books, .. }: &LedgerEntry) {
    let Some(input) = input else { return tracing::info!(app, unit, "closed all windows") };
    let file = String::from_utf8_lossy(&input.name);
    match outcome {
        Outcome::Committed => {
            let millrace_checkpoint::Books { read, passed, filtered, rejected, duplicate } = books;
            tracing::info!(app, unit, read, passed, filtered, rejected, duplicate, "committed {file:?}");
        }
        Outcome::Duplicate { of_unit } => tracing::warn!(app, unit, "{file:?} has the same bytes as unit {of_unit}"),
        Outcome::Failed { cause } => tracing::error!(app, unit, "{file:?} failed: {cause}"),
    }
}
