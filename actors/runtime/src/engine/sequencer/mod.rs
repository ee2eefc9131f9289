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
use super::duplicates::{RecentFile, RecentFiles};
use super::exchange;
use super::shared::Shared;
use super::unit::{ChainMessage, ReadCounts, ReadOutcome, UnitInfo, UnitInput, UnitMetadata};
use crate::meters::Meters;
use crate::numbering::{self, Numbering};
use crate::plan::{AppPlan, SinkPlan, names};
use crate::senders::{self, Senders};
use crate::spool::{self, Gathered};
use crate::supervisor::SupervisorLink;
use actor::{Finish, Take};
use revisions::Revisions;
use timekeeper::Timekeeper;
use unit_run::{Downstream, UnitCause, UnitRun};

/// The other shards run on other machines, so nothing can wake this one when they have made room.
const ROOM_POLL: Duration = Duration::from_millis(20);

pub(in crate::engine) struct Sequencer {
    pub(in crate::engine) supervisor: SupervisorLink,
    pub(in crate::engine) shared: Arc<Shared>,
    pub(in crate::engine) downstream: Downstream,
    pub(in crate::engine) wind_down: watch::Receiver<bool>,
    pub(in crate::engine) pending: PendingState,
}

/// The state as the units that are on their way to the commit will leave it.
pub(in crate::engine) struct PendingState {
    next_unit: u64,
    pub(in crate::engine) routers: Vec<Router>,
    pub(in crate::engine) timekeeper: Timekeeper,
    /// Of each sink.
    pub(in crate::engine) numberings: Vec<Numbering>,
    pub(in crate::engine) gathered: Vec<Option<Gathered>>,
    pub(in crate::engine) totals: Vec<spool::FolderTotals>,
    pub(in crate::engine) senders: Senders,
    pub(in crate::engine) meters: Meters,
    pub(in crate::engine) revisions: Revisions,
    pub(in crate::engine) exchange_files: exchange::SentFiles,
    recent: RecentFiles,
}

impl PendingState {
    pub(in crate::engine) fn load(app: &AppPlan, store: &AppStore) -> Result<Self, Fault> {
        let steps = app.graph.stateful_steps().iter();
        let expected = exchange::expected_senders(app);
        let gathered = |sink: &SinkPlan| spool::committed(store, &sink.name).map(|kept| Some(kept?.gathered));
        let mut timekeeper = Timekeeper::new(app);
        let routers = steps.map(|step| Router::open(step.clone(), &expected, store, timekeeper.began_at));
        let mut routers = routers.collect::<Result<Vec<_>, _>>()?;
        timekeeper.advance(&mut routers, None, true);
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
            exchange_files: exchange::SentFiles::load(app, store)?,
            recent: RecentFiles::default(),
        })
    }
}

impl Sequencer {
    pub(in crate::engine) async fn take(
        &mut self,
        Take { mut input, reserve, mut messages, queued: _queued }: Take,
    ) -> Result<(), Fault> {
        self.await_room().await?;
        // A later unit of its stream would commit a position past this one's records.
        if *self.wind_down.borrow() && !input.content.is_stream() {
            return Ok(());
        }
        reserve.open();
        let version = input.file.version.clone();
        self.supervisor.working(Some(&version));
        if matches!(input.content, Content::Stream { .. } | Content::Exchange(_)) {
            return match messages.recv().await {
                Some(ChainMessage::Begin(metadata)) => {
                    self.run_or_roll_back(input, None, metadata, VecDeque::new(), messages).await
                }
                Some(ChainMessage::End(Err(fault))) => Err(fault),
                _ => Err(Fault::PeerGone),
            };
        }
        let mut held = hold(&mut messages).await?;
        let source = &self.shared.app.sources[input.file.source];
        let found = match (held.back(), &input.content) {
            (Some(ChainMessage::End(Err(fault))), _) => return Err(fault.clone()),
            (Some(ChainMessage::End(Ok(ReadOutcome::Changed))), _) => None,
            (Some(ChainMessage::End(Ok(ReadOutcome::Unreadable { identity, cause }))), _) => {
                return self.commit_without_records(input, *identity, Outcome::Failed { cause: cause.clone() }).await;
            }
            (Some(ChainMessage::End(Ok(ReadOutcome::Whole { identity, content_summary, .. }))), _) => {
                input.content_summary = content_summary.clone();
                Some((*identity, content_summary.content))
            }
            (_, Content::Slice(slice)) => Some((slice.identity, None)),
            // Too large to hold, so it is hashed ahead of its chain: no context may see a duplicate.
            (_, whole) => fingerprint::of_file(input.path(), whole.compression(&input.file), source.decoding.format())
                .doing("read", input.path())?
                .map(|(identity, content)| (identity, Some(content))),
        };
        let (Some((identity, content)), Some(ChainMessage::Begin(mut metadata))) = (found, held.pop_front()) else {
            tracing::warn!("{:?} changed or went away as it was taken, so none of it counts yet", version.name());
            return Ok(());
        };
        input.content_summary.content = content;
        input.grown = metadata.grown.take();
        let known_by = input.content.known_by();
        let has_records = matches!(held.front(), Some(ChainMessage::Batch(_)));
        let is_comparable = known_by != KnownBy::Nothing && has_records;
        if (is_comparable || known_by == KnownBy::Key)
            && let Some(outcome) = self.pending.recent.original_of(&self.shared, &input, &identity.digest)?
        {
            return self.commit_without_records(input, identity, outcome).await;
        }
        if let Some(cause) = senders::refusal(&self.pending.senders, source, &metadata.sequence_tag, has_records) {
            return self.commit_without_records(input, identity, Outcome::Failed { cause }).await;
        }
        let recent = RecentFile::of(&input, source, self.pending.next_unit);
        self.run_or_roll_back(input, Some(identity), metadata, held, messages).await?;
        if is_comparable {
            self.pending.recent.add(recent);
        }
        Ok(())
    }

    /// Ends when every sink has room for one more unit, and every shard that this one sends to; or the app winds down.
    async fn await_room(&mut self) -> Result<(), Fault> {
        let room = async {
            while !self.pending.exchange_files.have_room(&self.shared.app) {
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
    async fn run_or_roll_back(
        &mut self,
        input: UnitInput,
        identity: Option<FileIdentity>,
        metadata: UnitMetadata,
        held: VecDeque<ChainMessage>,
        messages: mpsc::UnboundedReceiver<ChainMessage>,
    ) -> Result<(), Fault> {
        let version = input.file.version.clone();
        self.run_file(input, identity, metadata, held, messages).await?.map_err(|cause| {
            self.shared.resources.poison_files.lock().mark_as_failed(&version, cause);
            Fault::Rollback
        })
    }

    /// The inner error says why the file must fail after all, when it may have reached the state.
    async fn run_file(
        &mut self,
        mut input: UnitInput,
        identity: Option<FileIdentity>,
        UnitMetadata { texts, sequence_tag, lookups, exchange_header, .. }: UnitMetadata,
        mut held: VecDeque<ChainMessage>,
        mut messages: mpsc::UnboundedReceiver<ChainMessage>,
    ) -> Result<Result<(), String>, Fault> {
        self.advance_time();
        let app = self.shared.app.clone();
        let source = &app.sources[input.file.source];
        let info = UnitInfo {
            file: Some(input.file.version.clone()),
            ..UnitInfo::of_file(self.number(), source, &input.file.name, texts)
        };
        let supervisor = self.supervisor.clone();
        let mut run = UnitRun::new(self, info, lookups);
        match exchange_header {
            Some(exchange_header) => {
                run.exchange_writer.provenance = exchange_header.provenance;
                run.received = Some(exchange_header.from);
            }
            None => {
                run.exchange_writer.provenance.sender =
                    app.shard().map(|shard| exchange::sender(shard, &sequence_tag.sender))
            }
        }
        let (identity, counts) = loop {
            if input.content.is_stream() {
                supervisor.idle();
            }
            let message = if held.is_empty() { messages.recv().await } else { held.pop_front() };
            match message.ok_or(Fault::PeerGone)? {
                ChainMessage::Batch(batch) => run.take_batch(*batch).await?,
                ChainMessage::End(Ok(ReadOutcome::Whole { identity: read, counts, content_summary }))
                    if identity.is_none_or(|known| known == read) =>
                {
                    input.content_summary = content_summary;
                    break (read, counts);
                }
                ChainMessage::End(Ok(ReadOutcome::Unreadable { cause, .. })) => return Ok(Err(cause)),
                ChainMessage::End(Err(fault)) => return Err(fault),
                _ => return Err(Fault::Rollback),
            }
        };
        supervisor.working(Some(&input.file.version));
        if !matches!(input.content, Content::Exchange(_)) {
            if let Err(cause) = run.check_rejects(source, counts.records) {
                return Ok(Err(cause));
            }
            run.record_sender(source, sequence_tag);
        }
        run.close_windows(CloseTrigger { is_input: true, ..CloseTrigger::default() }, &[]).await?;
        run.commit(UnitCause::File(Box::new(input), identity, Outcome::Committed), counts).await
    }

    /// Commits a unit that leaves nothing but its entry in the ledger.
    async fn commit_without_records(
        &mut self,
        input: UnitInput,
        identity: FileIdentity,
        outcome: Outcome,
    ) -> Result<(), Fault> {
        let info =
            UnitInfo::of_file(self.number(), &self.shared.app.sources[input.file.source], &input.file.name, Vec::new());
        let run = UnitRun::new(self, info, Vec::new());
        run.commit(UnitCause::File(Box::new(input), identity, outcome), ReadCounts::default())
            .await?
            .map_err(Fault::Retryable)
    }

    pub(in crate::engine) async fn finish(&mut self, Finish { flush, is_caught_up }: &Finish) -> Result<(), Fault> {
        self.check_unread_files(*is_caught_up).await;
        self.advance_time();
        self.emit_due_rows(*is_caught_up, flush).await?;
        self.shared.budget.commits_done().await;
        Ok(())
    }

    pub(in crate::engine) async fn flush(&mut self, steps: &[String]) -> Result<(), Fault> {
        self.advance_time();
        self.emit_due_rows(false, steps).await?;
        // While it winds down, it gives nothing out.
        if *self.wind_down.borrow() { Err(Fault::PeerGone) } else { self.all_committed().await.map(drop) }
    }

    pub(in crate::engine) async fn tick(&mut self) -> Result<(), Fault> {
        self.advance_time();
        self.publish_progress().await?;
        let budget = &self.shared.budget;
        if !self.shared.may_take_input() || !self.shared.outbox.has_room() {
            return Ok(());
        }
        // The end of a unit does the same, and until then its sender is not known to be idle.
        if budget.queues().units > 0 { Ok(()) } else { self.emit_due_rows(false, &[]).await }
    }

    /// Makes a unit without input, if any step has work for one.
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
        let lookups = self.shared.resources.catalog.pin(&self.shared.app).map_err(Fault::Retryable)?;
        let info = UnitInfo::of_flush(self.number());
        let mut run = UnitRun::new(self, info, lookups);
        run.close_windows(trigger, flush).await?;
        run.commit(UnitCause::Flush, ReadCounts::default()).await?.map_err(Fault::Retryable)
    }

    /// Ends with the number of the next unit, once the store has all that came before it.
    pub(in crate::engine) async fn all_committed(&self) -> Result<u64, Fault> {
        self.shared.budget.commits_done().await;
        Some(self.shared.store.next_unit()?).filter(|next| *next == self.pending.next_unit).ok_or(Fault::PeerGone)
    }

    /// Gives the next unit its number. If that unit does not commit, the generation ends, so numbers have no gaps.
    pub(in crate::engine) fn number(&mut self) -> u64 {
        self.pending.next_unit += 1;
        self.pending.next_unit - 1
    }
}

/// A unit's pieces up to its end, or as many as may be held.
async fn hold(messages: &mut mpsc::UnboundedReceiver<ChainMessage>) -> Result<VecDeque<ChainMessage>, Fault> {
    let mut held = VecDeque::new();
    let mut bytes = 0;
    while bytes < HOLD_BYTES && !matches!(held.back(), Some(ChainMessage::End(_))) {
        let message = messages.recv().await.ok_or(Fault::PeerGone)?;
        if let ChainMessage::Batch(batch) = &message {
            bytes += batch.permit.num_permits();
        }
        held.push_back(message);
    }
    Ok(held)
}
