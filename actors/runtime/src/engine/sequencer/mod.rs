//! Numbers the units, and decides what becomes of each.

pub(super) mod actor;
pub(super) mod expiry;
mod outputs;
pub(super) mod replay;
mod revisions;
mod timekeeper;
pub(super) mod unit_run;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use millrace_checkpoint::{AppStore, FileIdentity, KnownBy, Outcome};
use millrace_connectors::api::Content;
use millrace_connectors::clock;
use millrace_connectors::disk::fingerprint;
use millrace_connectors::fault::{Doing, Fault};
use millrace_operators::{CloseTrigger, Router};
use tokio::sync::{mpsc, watch};

use super::budget::HOLD_BYTES;
use super::duplicates::{Recent, RecentFiles};
use super::exchange;
use super::shared::Shared;
use super::unit::{Claim, Counts, Facts, Label, Piece, Reading};
use crate::meters::Meters;
use crate::numbering::{self, Numbering};
use crate::plan::{AppPlan, SinkPlan, names};
use crate::senders::{self, Senders};
use crate::spool::{self, Gathered};
use crate::supervisor::Life;
use actor::{Finish, Take};
use revisions::Revisions;
use timekeeper::Timekeeper;
use unit_run::{Cause, Downstream, UnitRun};

/// The other shards run on other machines, so nothing can wake this one when they have made room.
const ROOM_POLL: Duration = Duration::from_millis(20);

pub(in crate::engine) struct Sequencer {
    pub(in crate::engine) life: Life,
    pub(in crate::engine) shared: Arc<Shared>,
    pub(in crate::engine) downstream: Downstream,
    pub(in crate::engine) wind_down: watch::Receiver<bool>,
    pub(in crate::engine) ahead: Ahead,
}

/// The state as the units that are on their way to the commit will leave it.
pub(in crate::engine) struct Ahead {
    next_unit: u64,
    pub(in crate::engine) routers: Vec<Router>,
    pub(in crate::engine) timekeeper: Timekeeper,
    /// Of each sink.
    pub(in crate::engine) numberings: Vec<Numbering>,
    pub(in crate::engine) gathered: Vec<Option<Gathered>>,
    pub(in crate::engine) totals: Vec<spool::Totals>,
    pub(in crate::engine) senders: Senders,
    pub(in crate::engine) meters: Meters,
    pub(in crate::engine) revisions: Revisions,
    pub(in crate::engine) handovers: exchange::Counts,
    recent: RecentFiles,
}

impl Ahead {
    pub(in crate::engine) fn load(app: &AppPlan, store: &AppStore) -> Result<Self, Fault> {
        let steps = app.graph.stateful_steps().iter();
        let expected = exchange::expected_senders(app);
        let gathered = |sink: &SinkPlan| spool::kept(store, &sink.name).map(|kept| Some(kept?.gathered));
        let mut timekeeper = Timekeeper::new(app);
        let routers = steps.map(|step| Router::open(step.clone(), &expected, store, timekeeper.began_at));
        let mut routers = routers.collect::<Result<Vec<_>, _>>()?;
        timekeeper.tell(&mut routers, None, true);
        Ok(Self {
            next_unit: store.next_unit()?,
            routers,
            timekeeper,
            numberings: numbering::load(&app.sinks, store)?,
            gathered: app.sinks.iter().map(gathered).collect::<Result<_, _>>()?,
            totals: app.sinks.iter().map(|sink| spool::totals(app, store, sink)).collect::<Result<_, _>>()?,
            senders: senders::load(store)?,
            meters: Meters::load(store)?,
            revisions: Revisions::load(store)?,
            handovers: exchange::Counts::load(app, store)?,
            recent: RecentFiles::default(),
        })
    }
}

impl Sequencer {
    pub(in crate::engine) async fn take(
        &mut self,
        Take { mut claim, reserve, mut pieces, queued: _queued }: Take,
    ) -> Result<(), Fault> {
        self.await_room().await?;
        // A later unit of its stream would commit a position past this one's records.
        if *self.wind_down.borrow() && !claim.content.is_stream() {
            return Ok(());
        }
        reserve.open();
        let version = claim.file.version.clone();
        self.life.working(Some(&version));
        if matches!(claim.content, Content::Stream { .. } | Content::Exchange(_)) {
            return match pieces.recv().await {
                Some(Piece::Begin(facts)) => self.run_or_condemn(claim, None, facts, VecDeque::new(), pieces).await,
                Some(Piece::End(Err(fault))) => Err(fault),
                _ => Err(Fault::PeerGone),
            };
        }
        let mut held = hold(&mut pieces).await?;
        let source = &self.shared.app.sources[claim.file.source];
        let found = match (held.back(), &claim.content) {
            (Some(Piece::End(Err(fault))), _) => return Err(fault.clone()),
            (Some(Piece::End(Ok(Reading::Disturbed))), _) => None,
            (Some(Piece::End(Ok(Reading::Unreadable { identity, cause }))), _) => {
                return self.set_aside(claim, *identity, Outcome::Failed { cause: cause.clone() }).await;
            }
            (Some(Piece::End(Ok(Reading::Whole { identity, findings, .. }))), _) => {
                claim.findings = findings.clone();
                Some((*identity, findings.content))
            }
            (_, Content::Slice(slice)) => Some((slice.identity, None)),
            // Too large to hold, so it is hashed ahead of its chain: no context may see a duplicate.
            (_, whole) => fingerprint::of_file(claim.path(), whole.compression(&claim.file), source.decoding.format())
                .doing("read", claim.path())?
                .map(|(identity, content)| (identity, Some(content))),
        };
        let (Some((identity, content)), Some(Piece::Begin(mut facts))) = (found, held.pop_front()) else {
            tracing::warn!("{:?} changed or went away as it was taken, so none of it counts yet", version.name());
            return Ok(());
        };
        claim.findings.content = content;
        if let Some(grown) = facts.grown.take() {
            claim.continue_after(grown, &self.shared);
        }
        let known_by = claim.content.known_by();
        let has_records = matches!(held.front(), Some(Piece::Batch(_)));
        let is_comparable = known_by != KnownBy::Nothing && has_records;
        if (is_comparable || known_by == KnownBy::Key)
            && let Some(outcome) = self.ahead.recent.original_of(&self.shared, &claim, &identity.digest)?
        {
            return self.set_aside(claim, identity, outcome).await;
        }
        if let Some(cause) = senders::refusal(&self.ahead.senders, source, &facts.sequence_tag, has_records) {
            return self.set_aside(claim, identity, Outcome::Failed { cause }).await;
        }
        let recent = Recent::of(&claim, source, self.ahead.next_unit);
        self.run_or_condemn(claim, Some(identity), facts, held, pieces).await?;
        if is_comparable {
            self.ahead.recent.add(recent);
        }
        Ok(())
    }

    /// Ends when every sink has room for one more unit, and every shard that this one sends to; or the app winds down.
    async fn await_room(&mut self) -> Result<(), Fault> {
        let room = async {
            while !self.ahead.handovers.have_room(&self.shared.app) {
                tokio::time::sleep(ROOM_POLL).await;
            }
            let Shared { app, resources, outbox, .. } = &*self.shared;
            outbox.room().await;
            for sink in &app.sinks {
                let room = sink.config.wait_for_room(&resources.connectors).await;
                room.map_err(|fault| fault.on_behalf_of(names::sink(app, &sink.name)))?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            _ = self.wind_down.wait_for(|is_time| *is_time) => Ok(()),
            room = room => room,
        }
    }

    /// The `identity` of a flow is known only at its end.
    async fn run_or_condemn(
        &mut self,
        claim: Claim,
        identity: Option<FileIdentity>,
        facts: Facts,
        held: VecDeque<Piece>,
        pieces: mpsc::UnboundedReceiver<Piece>,
    ) -> Result<(), Fault> {
        let version = claim.file.version.clone();
        self.run_file(claim, identity, facts, held, pieces).await?.map_err(|cause| {
            self.shared.resources.suspects.lock().condemn(&version, cause);
            Fault::Rollback
        })
    }

    /// The inner error says why the file must fail after all, when it may have reached the state.
    async fn run_file(
        &mut self,
        mut claim: Claim,
        identity: Option<FileIdentity>,
        Facts { texts, sequence_tag, lookups, cover, .. }: Facts,
        mut held: VecDeque<Piece>,
        mut pieces: mpsc::UnboundedReceiver<Piece>,
    ) -> Result<Result<(), String>, Fault> {
        self.tell_time();
        let app = self.shared.app.clone();
        let source = &app.sources[claim.file.source];
        let label = Label {
            file: Some(claim.file.version.clone()),
            ..Label::of_file(self.number(), source, &claim.file.name, texts)
        };
        let life = self.life.clone();
        let mut run = UnitRun::new(self, label, lookups);
        match cover {
            Some(cover) => {
                run.outbound.provenance = cover.provenance;
                run.received = Some(cover.from);
            }
            None => {
                run.outbound.provenance.sender = app.shard().map(|shard| exchange::sender(shard, &sequence_tag.sender))
            }
        }
        let (identity, counts) = loop {
            if claim.content.is_stream() {
                life.idle();
            }
            let piece = if held.is_empty() { pieces.recv().await } else { held.pop_front() };
            match piece.ok_or(Fault::PeerGone)? {
                Piece::Batch(batch) => run.take_batch(*batch).await?,
                Piece::End(Ok(Reading::Whole { identity: read, counts, findings }))
                    if identity.is_none_or(|known| known == read) =>
                {
                    claim.findings = findings;
                    break (read, counts);
                }
                Piece::End(Ok(Reading::Unreadable { cause, .. })) => return Ok(Err(cause)),
                Piece::End(Err(fault)) => return Err(fault),
                _ => return Err(Fault::Rollback),
            }
        };
        life.working(Some(&claim.file.version));
        if !matches!(claim.content, Content::Exchange(_)) {
            if let Err(cause) = run.check_rejects(source, counts.records) {
                return Ok(Err(cause));
            }
            run.hear(source, sequence_tag);
        }
        run.close_windows(CloseTrigger { is_input: true, ..CloseTrigger::default() }, &[]).await?;
        run.commit(Cause::File(Box::new(claim), identity, Outcome::Committed), counts).await
    }

    /// Commits a unit that leaves nothing but its entry in the ledger.
    async fn set_aside(&mut self, claim: Claim, identity: FileIdentity, outcome: Outcome) -> Result<(), Fault> {
        let label =
            Label::of_file(self.number(), &self.shared.app.sources[claim.file.source], &claim.file.name, Vec::new());
        let run = UnitRun::new(self, label, Vec::new());
        run.commit(Cause::File(Box::new(claim), identity, outcome), Counts::default()).await?.map_err(Fault::Retryable)
    }

    pub(in crate::engine) async fn finish(&mut self, Finish { flush, is_caught_up }: &Finish) -> Result<(), Fault> {
        self.look_at_the_rest(*is_caught_up).await;
        self.tell_time();
        self.give_out_what_is_due(*is_caught_up, flush).await?;
        self.shared.budget.commits_done().await;
        Ok(())
    }

    pub(in crate::engine) async fn flush(&mut self, steps: &[String]) -> Result<(), Fault> {
        self.tell_time();
        self.give_out_what_is_due(false, steps).await?;
        // While it winds down, it gives nothing out.
        if *self.wind_down.borrow() { Err(Fault::PeerGone) } else { self.all_committed().await.map(drop) }
    }

    pub(in crate::engine) async fn tick(&mut self) -> Result<(), Fault> {
        self.tell_time();
        self.publish_progress().await?;
        let budget = &self.shared.budget;
        if !self.shared.may_take_input() || !self.shared.outbox.has_room() {
            return Ok(());
        }
        // The end of a unit does the same, and until then its sender is not known to be idle.
        if budget.queues().units > 0 { Ok(()) } else { self.give_out_what_is_due(false, &[]).await }
    }

    /// Makes a unit without input, if any step has work for one.
    async fn give_out_what_is_due(&mut self, is_caught_up: bool, flush: &[String]) -> Result<(), Fault> {
        let ending = CloseTrigger { now: clock::now(), is_caught_up, ..CloseTrigger::default() };
        let mut steps = self.shared.app.graph.stateful_steps().iter().zip(&self.ahead.routers);
        let is_due = steps.any(|(step, router)| {
            router.is_due(CloseTrigger { is_flush: flush.iter().any(|name| name == step.name()), ..ending })
        });
        let mut sinks = self.shared.app.sinks.iter().zip(&self.ahead.gathered);
        let is_due = is_due
            || sinks.any(|(sink, gathered)| gathered.is_some_and(|gathered| gathered.is_due(sink, ending.now, flush)));
        if !is_due || *self.wind_down.borrow() {
            return Ok(());
        }
        self.life.working(None);
        let lookups = self.shared.resources.catalog.pin(&self.shared.app).map_err(Fault::Retryable)?;
        let label = Label::of_flush(self.number());
        let mut run = UnitRun::new(self, label, lookups);
        run.close_windows(ending, flush).await?;
        run.commit(Cause::Flush, Counts::default()).await?.map_err(Fault::Retryable)
    }

    /// Ends with the number of the next unit, once the store has all that came before it.
    pub(in crate::engine) async fn all_committed(&self) -> Result<u64, Fault> {
        self.shared.budget.commits_done().await;
        Some(self.shared.store.next_unit()?).filter(|next| *next == self.ahead.next_unit).ok_or(Fault::PeerGone)
    }

    /// Like [`Self::all_committed`], and refuses while a sink is behind.
    async fn all_published(&self) -> Result<u64, Fault> {
        let next_unit = self.all_committed().await?;
        match self.shared.outbox.lags().into_iter().next() {
            Some((sink, lag)) => Err(Fault::Retryable(lag.describe(&sink))),
            None => Ok(next_unit),
        }
    }

    /// Gives the next unit its number. If that unit does not commit, the generation ends, so numbers have no gaps.
    pub(in crate::engine) fn number(&mut self) -> u64 {
        self.ahead.next_unit += 1;
        self.ahead.next_unit - 1
    }
}

/// A unit's pieces up to its end, or as many as may be held.
async fn hold(pieces: &mut mpsc::UnboundedReceiver<Piece>) -> Result<VecDeque<Piece>, Fault> {
    let mut held = VecDeque::new();
    let mut bytes = 0;
    while bytes < HOLD_BYTES && !matches!(held.back(), Some(Piece::End(_))) {
        let piece = pieces.recv().await.ok_or(Fault::PeerGone)?;
        if let Piece::Batch(batch) = &piece {
            bytes += batch.permit.num_permits();
        }
        held.push_back(piece);
    }
    Ok(held)
}
