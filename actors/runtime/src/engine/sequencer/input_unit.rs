//! Takes one unit from its chain, and decides whether it commits, is a duplicate or fails.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use millrace_checkpoint::{FileIdentity, KnownBy, Outcome};
use millrace_connectors::api::Content;
use millrace_connectors::disk::fingerprint;
use millrace_connectors::fault::{Doing, Fault};
use millrace_operators::CloseTrigger;
use tokio::sync::mpsc;

use super::actor::Take;
use super::unit_run::{UnitCause, UnitRun};
use super::{Sequencer, UnitError};
use crate::engine::budget::BUFFERED_BYTES;
use crate::engine::duplicates::RecentFile;
use crate::engine::exchange::{self, SentFiles};
use crate::engine::shared::Shared;
use crate::engine::unit::{ChainMessage, PinnedLookups, ReadCounts, ReadOutcome, UnitInfo, UnitInput, UnitMetadata};
use crate::plan::names;
use crate::senders;

/// This polls, because the shards that make room run on other machines.
const ROOM_POLL: Duration = Duration::from_millis(20);

impl Sequencer {
    pub(super) async fn take(
        &mut self,
        Take { mut input, repeat, reserve, mut messages, queued: _queued }: Take,
    ) -> Result<(), Fault> {
        let room = has_room(&self.shared, &mut self.pending.exchange_files).now_or_never();
        if room.transpose()?.is_none() {
            // The room may come only with these units' commit.
            self.end_commit()?;
            self.await_room().await?;
        }
        // A file can be left for the next generation. A stream's unit cannot, because a later unit would commit a
        // position past its records.
        if *self.wind_down.borrow() && !input.content.is_stream() {
            return Ok(());
        }
        if let Some(repeat) = repeat.clone() {
            self.begin_repeat(repeat).await?;
        }
        reserve.open();
        let version = input.file.version.clone();
        self.supervisor.working(Some(&version));
        if input.content.is_stream() {
            self.end_commit()?;
        }
        if matches!(input.content, Content::Stream { .. } | Content::Exchange(_)) {
            return match self.before_unit(messages.recv()).await? {
                Some(ChainMessage::Begin(metadata)) => {
                    self.run_or_roll_back(input, None, *metadata, VecDeque::new(), messages).await
                }
                Some(ChainMessage::End(Err(fault))) => Err(fault),
                _ => Err(Fault::PeerGone),
            };
        }
        let mut buffered = self.before_unit(buffer_messages(&mut messages)).await??;
        if !matches!(buffered.back(), Some(ChainMessage::End(_))) {
            // This file takes long, and may still fail.
            self.end_commit()?;
        }
        let source = &self.shared.app.sources[input.file.source];
        let found = match (buffered.back(), &input.content) {
            (Some(ChainMessage::End(Err(fault))), _) => return Err(fault.clone()),
            (Some(ChainMessage::End(Ok(ReadOutcome::Changed))), _) => None,
            (Some(ChainMessage::End(Ok(ReadOutcome::Unreadable { identity, cause }))), _) => {
                return self.commit_without_records(input, *identity, Outcome::Failed { cause: cause.clone() }).await;
            }
            (Some(ChainMessage::End(Ok(ReadOutcome::Whole { identity, .. }))), Content::Archive(books)) => {
                match books.outcome() {
                    Some(outcome) => return self.commit_without_records(input, *identity, outcome).await,
                    None => None,
                }
            }
            (Some(ChainMessage::End(Ok(ReadOutcome::Whole { identity, content_summary, .. }))), _) => {
                input.content_summary = content_summary.clone();
                Some((*identity, content_summary.content))
            }
            (_, Content::Slice(slice)) => Some((slice.identity, None)),
            // The file is too large to buffer, so it is hashed ahead of its chain: no context may see a duplicate.
            (_, whole) => fingerprint::of_file(input.path(), whole.compression(&input.file), source.decoding.format())
                .doing("read", input.path())?
                .map(|(identity, content)| (identity, Some(content))),
        };
        if let Some(repeat) = &repeat
            && found.map(|(identity, _)| identity.digest)
                != repeat.past.entry.input.as_ref().map(|it| it.identity.digest)
        {
            return Err(repeat.changed_file());
        }
        let (Some((identity, content)), Some(ChainMessage::Begin(mut metadata))) = (found, buffered.pop_front()) else {
            let result = match input.content {
                Content::Archive(_) => "only the members that have committed count",
                _ => "none of its records count yet",
            };
            tracing::warn!("{:?} changed or disappeared while it was read, so {result}", version.name());
            return Ok(());
        };
        input.content_summary.content = content;
        input.grown = metadata.grown.take();
        if repeat.is_some() {
            // It has been neither a duplicate nor out of sequence.
            return self.run_or_roll_back(input, Some(identity), *metadata, buffered, messages).await;
        }
        let known_by = input.content.known_by();
        let has_records = matches!(buffered.front(), Some(ChainMessage::Batch(_)));
        let is_comparable = known_by != KnownBy::Nothing && has_records;
        if (is_comparable || known_by == KnownBy::Key)
            && let Some(outcome) = self.pending.recent.original_of(&self.shared, &input, &identity.digest)?
        {
            return self.commit_without_records(input, identity, outcome).await;
        }
        if let Some(cause) = senders::cause_to_fail(&self.pending.senders, source, &metadata.sequence_tag, has_records)
        {
            return self.commit_without_records(input, identity, Outcome::Failed { cause }).await;
        }
        let recent = RecentFile::of(&input, source, self.pending.next_unit);
        self.run_or_roll_back(input, Some(identity), *metadata, buffered, messages).await?;
        if is_comparable {
            self.pending.recent.add(recent);
        }
        Ok(())
    }

    /// Waits until every sink and every receiving shard has room for one more unit, or the app winds down.
    async fn await_room(&mut self) -> Result<(), Fault> {
        let room = has_room(&self.shared, &mut self.pending.exchange_files);
        tokio::select! {
            biased;
            _ = self.wind_down.wait_for(|is_time| *is_time) => Ok(()),
            room = room => room,
        }
    }

    /// `identity` is `None` for a stream, whose identity is known only at its end.
    async fn run_or_roll_back(
        &mut self,
        input: UnitInput,
        identity: Option<FileIdentity>,
        metadata: UnitMetadata,
        buffered: VecDeque<ChainMessage>,
        messages: mpsc::UnboundedReceiver<ChainMessage>,
    ) -> Result<(), Fault> {
        let version = input.file.version.clone();
        self.run_file(input, identity, metadata, buffered, messages).await.map_err(|error| match error {
            UnitError::BadInput(cause) => {
                // Its records may be in the state by now. After the rollback, the file is failed without being read.
                self.shared.resources.poison_files.lock().mark_as_failed(&version, cause);
                Fault::Rollback
            }
            UnitError::Fault(fault) => fault,
        })
    }

    /// Runs the unit's batches through the contexts and sinks, and commits it.
    async fn run_file(
        &mut self,
        mut input: UnitInput,
        identity: Option<FileIdentity>,
        UnitMetadata { texts, sequence_tag, expected_senders, lookups, exchange_header, .. }: UnitMetadata,
        mut buffered: VecDeque<ChainMessage>,
        mut messages: mpsc::UnboundedReceiver<ChainMessage>,
    ) -> Result<(), UnitError> {
        self.advance_time();
        let app = self.shared.app.clone();
        let source = &app.sources[input.file.source];
        let info = UnitInfo {
            file: Some(input.file.version.clone()),
            ..UnitInfo::of_file(self.number(), source, &input.file.name, texts)
        };
        let supervisor = self.supervisor.clone();
        self.pending.routers.iter_mut().for_each(|router| router.expect(&source.name, &expected_senders));
        let mut run = UnitRun::new(self, info, lookups)?;
        match exchange_header {
            Some(exchange_header) => {
                run.exchange_writer.provenance = exchange_header.provenance;
                run.received = Some(exchange_header.from);
            }
            None => {
                run.exchange_writer.provenance.sender =
                    app.shard().map(|shard| exchange::sender(shard, &sequence_tag.sender));
                *run.exchange_writer.provenance.expected_senders = expected_senders;
            }
        }
        let (identity, counts) = loop {
            if input.content.is_stream() && messages.is_empty() {
                run.finish_passes().await?;
                supervisor.idle();
            }
            let message =
                if buffered.is_empty() { run.meanwhile(messages.recv()).await? } else { buffered.pop_front() };
            match message.ok_or(Fault::PeerGone)? {
                ChainMessage::Batch(batch) => run.take_batch(*batch).await?,
                ChainMessage::End(Ok(ReadOutcome::Whole { identity: read, counts, content_summary }))
                    if identity.is_none_or(|known| known == read) =>
                {
                    input.content_summary = content_summary;
                    break (read, counts);
                }
                ChainMessage::End(Ok(ReadOutcome::Unreadable { cause, .. })) => return Err(UnitError::BadInput(cause)),
                ChainMessage::End(Err(fault)) => return Err(fault.into()),
                // The file has changed while it was read.
                ChainMessage::End(Ok(ReadOutcome::Whole { .. } | ReadOutcome::Changed)) | ChainMessage::Begin(_) => {
                    return Err(Fault::Rollback.into());
                }
            }
        };
        run.finish_passes().await?;
        supervisor.working(Some(&input.file.version));
        if !matches!(input.content, Content::Exchange(_)) {
            run.check_rejects(source, counts.records)?;
            run.record_sender(source, sequence_tag);
        }
        run.close_windows(CloseTrigger { is_input: true, ..CloseTrigger::default() }, &[]).await?;
        run.commit(UnitCause::File(Box::new(input), identity, Outcome::Committed), counts).await
    }

    /// Commits a duplicate, a failed file or an archive, which leaves only its entry in the ledger.
    async fn commit_without_records(
        &mut self,
        input: UnitInput,
        identity: FileIdentity,
        outcome: Outcome,
    ) -> Result<(), Fault> {
        let info =
            UnitInfo::of_file(self.number(), &self.shared.app.sources[input.file.source], &input.file.name, Vec::new());
        let run = UnitRun::new(self, info, PinnedLookups::default())?;
        run.commit(UnitCause::File(Box::new(input), identity, outcome), ReadCounts::default())
            .await
            .map_err(Fault::from)
    }
}

async fn has_room(Shared { app, resources, outbox, .. }: &Shared, exchange_files: &mut SentFiles) -> Result<(), Fault> {
    while !exchange_files.have_room(app) {
        tokio::time::sleep(ROOM_POLL).await;
    }
    outbox.room().await;
    for sink in &app.sinks {
        let room = sink.config.wait_for_room(&resources.connectors).await;
        room.map_err(|fault| fault.on_behalf_of(names::sink(app, &sink.name)))?;
    }
    Ok(())
}

/// Receives a unit's messages until its end, or until the buffer's limit.
async fn buffer_messages(
    messages: &mut mpsc::UnboundedReceiver<ChainMessage>,
) -> Result<VecDeque<ChainMessage>, Fault> {
    let mut buffered = VecDeque::new();
    let mut bytes = 0;
    while bytes < BUFFERED_BYTES && !matches!(buffered.back(), Some(ChainMessage::End(_))) {
        let message = messages.recv().await.ok_or(Fault::PeerGone)?;
        if let ChainMessage::Batch(batch) = &message {
            bytes += batch.permit.num_permits();
        }
        buffered.push_back(message);
    }
    Ok(buffered)
}
