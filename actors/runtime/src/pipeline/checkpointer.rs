//! The actor that commits an app's units and publishes them. Units that wait together share one synced write.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};
use futures_util::future::try_join_all;
use metrics::Histogram;
use millrace_checkpoint::{Books, Commit, LedgerEntry, Outcome};
use tokio::sync::oneshot;

use super::Shared;
use super::budget::Permit;
use super::sink::Sealed;
use super::unit::Claim;
use crate::App;
use crate::cluster::MAX_UNITS_PER_COMMIT;
use crate::fault::{Doing, Fault};
use crate::files::publish::{Attempt, publish};
use crate::files::staging::{self, Syncer};
use crate::meters::Sample;
use crate::supervisor::Life;
use crate::watch::Queued;

/// A unit that lacks only its sinks' word that its outputs are written.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Prepared {
    pub(super) commit: Commit,
    pub(super) samples: Vec<Sample>,
    pub(super) seals: Vec<oneshot::Receiver<Sealed>>,
    pub(super) claim: Option<Claim>,
    pub(super) permit: Permit,
    pub(super) queued: Queued,
}

/// Sent to itself, and so handled after the units that are in its mailbox already.
#[derive(Message)]
#[rtype("()")]
struct CommitWaiting;

/// Units whose outputs are written.
#[derive(Default)]
struct Ready {
    commits: Vec<Commit>,
    samples: Vec<Sample>,
    /// The claims are held until the files have been moved.
    held: Vec<(Option<Claim>, Permit)>,
    queued: Vec<Queued>,
    has_staged: bool,
    unsynced: Vec<PathBuf>,
    spent: Vec<PathBuf>,
}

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
        let most = self.shared.app.shard().map_or(usize::MAX, |_| MAX_UNITS_PER_COMMIT).min(self.waiting.len());
        let waiting = Vec::from_iter(self.waiting.drain(..most));
        let app = self.shared.app.clone();
        if !self.waiting.is_empty() {
            context.notify(CommitWaiting);
        }
        let sealed = async move {
            let mut ready = Ready::default();
            for Prepared { mut commit, samples, seals, claim, permit, queued } in waiting {
                for Sealed { outputs, note, unsynced, spent } in
                    try_join_all(seals).await.map_err(|_| Fault::PeerGone)?
                {
                    commit.entry.outputs.extend(outputs);
                    commit.notes.extend(note);
                    ready.has_staged = true;
                    ready.unsynced.extend(unsynced);
                    ready.spent.extend(spent);
                }
                let position = |name: &str| app.sinks.iter().position(|sink| sink.name == name).unwrap_or(usize::MAX);
                commit.entry.outputs.sort_by_key(|output| position(&output.sink));
                ready.commits.push(commit);
                ready.samples.extend(samples);
                ready.held.push((claim, permit));
                ready.queued.push(queued);
            }
            // A spool is named by each unit that adds to it.
            ready.unsynced.sort();
            ready.unsynced.dedup();
            Ok(ready)
        };
        context.wait(sealed.into_actor(self).map(|ready, checkpointer, context| {
            let result = ready.and_then(|ready| checkpointer.life.work(None, || checkpointer.commit(ready)));
            result.unwrap_or_else(|fault| checkpointer.life.end(fault, context));
        }));
    }
}

impl Checkpointer {
    pub(super) fn new(life: Life, shared: Arc<Shared>, syncer: Syncer) -> Self {
        shared.standing.outlets.report_to(life.pulse());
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
        Ready { commits, samples, mut held, queued, has_staged, unsynced, spent }: Ready,
    ) -> Result<(), Fault> {
        let Shared { app, store, standing, .. } = &*self.shared;
        let _committing = standing.committing.lock();
        let started = Instant::now();
        if has_staged {
            self.syncer.sync(&unsynced)?;
        }
        store.commit(&commits)?;
        let entries: Vec<LedgerEntry> = commits.into_iter().map(|commit| commit.entry).collect();
        for (entry, (claim, _)) in entries.iter().zip(&held) {
            log(app, entry);
            let Some(file) = claim.as_ref().map(|claim| &claim.file.sighted) else { continue };
            standing.suspects.lock().dismiss(file, &entry.outcome);
            if let Outcome::Failed { cause } = &entry.outcome {
                *standing.last_failure.lock() = Some(format!("{:?} failed: {cause}", file.name()));
            }
        }
        standing.meters.lock().extend(samples);
        let published = self.publish(&entries, &spent);
        // Also where a destination is down, since the units have committed.
        for (entry, (claim, _)) in entries.iter().zip(&mut held) {
            claim
                .as_mut()
                .and_then(|claim| claim.receipt.listener.take())
                .into_iter()
                .for_each(|listener| listener(entry));
        }
        queued.into_iter().zip(&entries).for_each(|(queued, entry)| queued.done(entry.books.read as usize));
        published.inspect(|()| self.commit_seconds.record(started.elapsed()))
    }

    fn publish(&self, entries: &[LedgerEntry], spent: &[PathBuf]) -> Result<(), Fault> {
        let Shared { app, store, standing, .. } = &*self.shared;
        staging::move_mark(&app.workplace, Some(entries[0].unit - 1), entries[entries.len() - 1].unit)?;
        publish(app, entries, Attempt::First)?;
        spent.iter().try_for_each(|spool| std::fs::remove_file(spool).doing("delete", spool))?;
        standing.streams.announce(app, entries)?;
        standing.outlets.send(app, store, entries, Attempt::First)?;
        store.finish(entries)?;
        standing.count(app, store)
    }
}

fn log(app: &App, entry: &LedgerEntry) {
    let LedgerEntry { unit, outcome, books, .. } = entry;
    let handed_on = Some(entry.handed_on).filter(|count| *count > 0);
    let (app, shard) = (app.name.as_str(), app.shard().map(tracing::field::display));
    for (step, books) in entry.steps.iter() {
        let Books { read: rows, passed, filtered, rejected, duplicate } = books.rows;
        let [partial, incomplete] = [books.partial, books.incomplete].map(|count| (count > 0).then_some(count));
        tracing::info!(
            app,
            shard,
            unit,
            rows,
            passed,
            partial,
            filtered,
            rejected,
            duplicate,
            incomplete,
            "`{step}` gave out rows"
        );
    }
    if let Some(origin) = entry.replay.as_ref().filter(|_| !entry.given_up.is_empty()) {
        let count = entry.given_up.values().sum::<u64>();
        let of_unit = origin.of_unit;
        return tracing::warn!(
            app,
            shard,
            unit,
            "gave up the held rejects of unit {of_unit}, past `rejects.keep`: {count}"
        );
    }
    let Some((_, name)) = entry.file() else {
        let done = if entry.replay.is_some() { "replayed rejected rows" } else { "gave out what was due" };
        return tracing::info!(app, shard, unit, "{done}");
    };
    let file = String::from_utf8_lossy(name);
    match outcome {
        Outcome::Committed => {
            let Books { read, passed, filtered, rejected, duplicate } = books;
            let partial = Some(*entry.partial).filter(|count| *count > 0);
            let done = match (&entry.received, &entry.replay) {
                (Some(_), _) => "committed its part of",
                (_, Some(_)) => "replayed rejects of",
                _ => "committed",
            };
            tracing::info!(
                app,
                shard,
                unit,
                read,
                passed,
                partial,
                filtered,
                rejected,
                duplicate,
                handed_on,
                "{done} {file:?}"
            );
        }
        Outcome::Duplicate { of_unit, of_shard } => {
            let place = of_shard.as_ref().map(|shard| format!(" of {shard}")).unwrap_or_default();
            tracing::warn!(app, shard, unit, "{file:?} is a duplicate of unit {of_unit}{place}");
        }
        Outcome::Failed { cause } => tracing::error!(app, shard, unit, "{file:?} failed: {cause}"),
    }
}
