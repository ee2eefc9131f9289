//! The actor that parses one unit at a time and runs the stateless steps.

use millrace_connectors::file_store::earlier::RecordSample;
use std::path::Path;
use std::sync::Arc;

use actix::{Actor, AtomicResponse, Context, Handler, Message, WrapFuture};
use millrace_checkpoint::{FileIdentity, KnownBy, StoreError, fail_point};
use millrace_connectors::api::{Content, InputFile, Slice, SliceDefect, StreamItem};
use millrace_connectors::disk::fingerprint::{self, Unpacked};
use millrace_connectors::disk::identity::{FileVersion, HashedFile};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::file_store::earlier::{self, Comparison, GrownFile};
use millrace_formats::{BATCH_ROWS, BatchReader, Compression, DecodeError, Decoded, Envelope, Framed, RawRecords};
use millrace_operators::{ConsumerLog, FileValues, Pass, SourceBatch};
use tokio::sync::mpsc;

use super::budget::Reserve;
use super::dispatcher::BusyChain;
use super::duplicates::ContentSummary;
use super::exchange::{self, EncodedFrame, ExchangeReader};
use super::poison_files::PoisonStatus;
use super::shared::Shared;
use super::unit::{
    ChainBatch, ChainMessage, PinnedLookups, ReadCounts, ReadOutcome, UnitMetadata, recalled_values, texts,
};
use crate::observe::Queued;
use crate::supervisor::SupervisorLink;

/// The value captured from a file's name, or why the file is not to be read.
type Scope = Result<Arc<str>, String>;

/// Why a unit was not read to its end.
#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error(transparent)]
    File(#[from] DecodeError),
    #[error(transparent)]
    Lookup(#[from] StoreError),
}

/// What all batches of a unit have in common.
struct UnitConstants {
    values: FileValues,
    scope: Arc<str>,
    sender: Arc<str>,
    lookups: PinnedLookups,
}

#[derive(Message)]
#[rtype("()")]
pub(super) struct Read {
    pub(super) file: InputFile,
    pub(super) content: Content,
    pub(super) scope: Scope,
    pub(super) reserve: Reserve,
    pub(super) messages: mpsc::UnboundedSender<ChainMessage>,
    pub(super) _busy_chain: Option<BusyChain>,
    pub(super) _queued: Queued,
}

#[derive(Clone)]
pub(super) struct Chain {
    supervisor: SupervisorLink,
    shared: Arc<Shared>,
    number: usize,
}

impl Actor for Chain {
    type Context = Context<Self>;
}

impl Handler<Read> for Chain {
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, request: Read, _: &mut Context<Self>) -> Self::Result {
        let chain = self.clone();
        let work = async move {
            tokio::select! {
                biased;
                // The sequencer has seen enough: the file is a duplicate, or the app is winding down.
                () = request.messages.closed() => {}
                // A fault waits its turn, so that the units before this one still commit.
                outcome = chain.read(&request) => drop(request.messages.send(ChainMessage::End(outcome))),
            }
            chain.supervisor.idle();
        };
        AtomicResponse::new(Box::pin(work.into_actor(self)))
    }
}

impl Chain {
    pub(super) fn new(supervisor: SupervisorLink, shared: Arc<Shared>, number: usize) -> Self {
        Self { supervisor, shared, number }
    }

    async fn read(&self, request: &Read) -> Result<ReadOutcome, Fault> {
        let Shared { app, resources, .. } = &*self.shared;
        let version = &request.file.version;
        let FileVersion { path, stat } = &**version;
        self.supervisor.working(Some(version));
        let lookups = resources.catalog.pin(app).map_err(Fault::Retryable)?;
        let scope = match resources.poison_files.lock().status(version) {
            Some(PoisonStatus::MustFail(cause)) => Err(cause),
            _ => request.scope.clone(),
        };
        let (counts, identity) = match &request.content {
            Content::Slice(slice) => {
                let counts = self.read_slice(request, slice, scope, lookups).await;
                (counts.map(|counts| (counts, ContentSummary::default())), Some(slice.identity))
            }
            Content::Stream { records_before, parts } => {
                return self.read_flow(request, (&mut *parts.lock().await, *records_before), scope, lookups).await;
            }
            Content::Exchange(path) => return self.read_exchange_file(request, path, scope, lookups).await,
            whole => {
                let (path, stat) = match whole {
                    Content::InternalFile { path, .. } => ((**path).as_ref(), None),
                    _ => (path.as_path(), Some(*stat)),
                };
                let compression = whole.compression(&request.file);
                let opened = fingerprint::open(path, compression, app.sources[request.file.source].decoding.format());
                let is_it = |file: &HashedFile| stat.is_none_or(|stat| file.stat() == stat);
                let Some(mut file) = opened.doing("read", path)?.filter(is_it) else {
                    return Ok(ReadOutcome::Changed);
                };
                (
                    self.read_file(request, (&mut file, path, compression), scope, lookups).await,
                    file.identity().doing("read", path)?,
                )
            }
        };
        Ok(match (identity, counts) {
            (None, _) => ReadOutcome::Changed,
            (_, Err(ReadError::Lookup(error))) => return Err(error.into()),
            (_, Err(ReadError::File(DecodeError::Io(error)))) => return Err(error).doing("read", path),
            (Some(identity), Err(ReadError::File(DecodeError::Unreadable(cause)))) => {
                ReadOutcome::Unreadable { identity, cause }
            }
            (Some(identity), Ok((counts, content_summary))) => ReadOutcome::Whole { identity, counts, content_summary },
        })
    }

    async fn read_slice(
        &self,
        request: &Read,
        slice: &Slice,
        scope: Scope,
        lookups: PinnedLookups,
    ) -> Result<ReadCounts, ReadError> {
        let scope = scope.map_err(DecodeError::Unreadable)?;
        let envelope = Envelope::default();
        let decoding = &self.shared.app.sources[request.file.source].decoding;
        let reader = BatchReader::new(&slice.bytes[..], Compression::None, decoding)?
            .with_envelope(&envelope, slice.records_before);
        let reader = match &slice.defect {
            None => reader,
            Some(SliceDefect::HeldBack(cause)) => return Err(DecodeError::Unreadable(cause.clone()).into()),
            Some(SliceDefect::Unfinished) => {
                reader.rejecting_as_partial("its file was packed before its line had ended".into())
            }
        };
        let constants = self.begin(request, envelope, scope, lookups, None).map_err(DecodeError::Unreadable)?;
        self.send_batches(request, reader, constants, None).await
    }

    async fn read_file(
        &self,
        request: &Read,
        (file, path, compression): (&mut HashedFile, &Path, Compression),
        scope: Scope,
        lookups: PinnedLookups,
    ) -> Result<(ReadCounts, ContentSummary), ReadError> {
        let scope = scope.map_err(DecodeError::Unreadable)?;
        let source = &self.shared.app.sources[request.file.source];
        let decoding = &source.decoding;
        let progress = || self.supervisor.working(Some(&request.file.version));
        let candidates = match request.content.known_by() {
            KnownBy::Content => earlier::candidates(source, &request.file, &self.shared.store)?,
            _ => Vec::new(),
        };
        let mut grown = None;
        if !candidates.is_empty() {
            let size = file.stat().size;
            let compare =
                |file: &_| Comparison { source, path, file, size, compression, progress: &progress }.with(candidates);
            grown = file.look_ahead(compare).map_err(DecodeError::Io)??;
        }
        let envelope = match decoding.header().or(decoding.trailer()) {
            None => Envelope::default(),
            Some(_) => {
                let survey =
                    file.look_ahead(|file| BatchReader::new(file, compression, decoding)?.read_envelope(progress));
                survey.map_err(DecodeError::Io)??
            }
        };
        let mut input = Unpacked::new(file, compression, decoding.format()).map_err(DecodeError::Io)?;
        let mut reader = BatchReader::new(&mut input, Compression::None, decoding)?.with_envelope(&envelope, 0);
        let mut sample = RecordSample::default();
        if let Some(GrownFile { earlier, overlap }) = &grown {
            let detail = format!("unit {} has read a part of it as a record, before the file grew", earlier.unit);
            reader = reader.skipping(*overlap, detail);
            sample = earlier.sample.clone();
        }
        let constants = self.begin(request, envelope, scope, lookups, grown).map_err(DecodeError::Unreadable)?;
        let is_sampled = earlier::files_stay(source);
        let counts = self.send_batches(request, reader, constants, is_sampled.then_some(&mut sample)).await?;
        let content = input.content().map_err(DecodeError::from)?;
        Ok((counts, ContentSummary { content: Some(content), sample }))
    }

    /// Nobody would send its records again, so a flow never fails: where a file would, they are all rejected.
    async fn read_flow(
        &self,
        request: &Read,
        (parts, records_before): (&mut mpsc::UnboundedReceiver<StreamItem>, u64),
        scope: Scope,
        lookups: PinnedLookups,
    ) -> Result<ReadOutcome, Fault> {
        let decoding = &self.shared.app.sources[request.file.source].decoding;
        let refusal = scope.as_ref().err().cloned();
        let mut constants =
            self.begin(request, Envelope::default(), scope.unwrap_or_default(), lookups, None).map_err(Fault::Fatal)?;
        let mut hasher = blake3::Hasher::new();
        let mut records = 0;
        let mut next = None;
        loop {
            self.supervisor.idle();
            let flowing = if next.is_some() { next } else { parts.recv().await };
            let StreamItem::Records(first) = flowing.ok_or(Fault::PeerGone)? else {
                let identity =
                    FileIdentity { inode: 0, size: hasher.count(), changed_at: 0, digest: hasher.finalize().into() };
                let counts = ReadCounts { records, unknown_tags: 0 };
                return Ok(ReadOutcome::Whole { identity, counts, content_summary: ContentSummary::default() });
            };
            self.supervisor.working(Some(&request.file.version));
            let mut rows = first.ends.len();
            let mut batch = vec![first];
            next = loop {
                match parts.try_recv() {
                    Ok(StreamItem::Records(part))
                        if part.is_like(&batch[0]) && rows + part.ends.len() <= BATCH_ROWS =>
                    {
                        rows += part.ends.len();
                        batch.push(part);
                    }
                    other => break other.ok(),
                }
            };
            let batch: Vec<&Framed> = batch.iter().map(|part| &**part).collect();
            self.send(
                request,
                &mut constants,
                decoding.decode_framed(&batch, records_before + records, refusal.as_deref()),
            )
            .await?;
            batch.iter().for_each(|part| _ = hasher.update(&part.bytes));
            records += rows as u64;
        }
    }

    async fn read_exchange_file(
        &self,
        request: &Read,
        path: &Path,
        scope: Scope,
        lookups: PinnedLookups,
    ) -> Result<ReadOutcome, Fault> {
        let app = &self.shared.app;
        let (mut reader, exchange_header) = ExchangeReader::open(path)?;
        let source = &app.sources[request.file.source];
        let exchange_point = app.exchange_point().expect("only a shard has handovers");
        let sender = exchange_header.provenance.sender.as_deref().map(Arc::<str>::from);

        let mut records = 0;
        let fits = exchange_header.signature == exchange_point.signature;
        drop(request.messages.send(ChainMessage::Begin(UnitMetadata {
            texts: exchange_header.texts.clone(),
            exchange_header: Some(exchange_header.clone()),
            lookups: lookups.clone(),
            ..UnitMetadata::default()
        })));
        while let Some((rows, raw)) = reader.next()? {
            records += raw.rows() as u64;
            if fits && scope.is_ok() {
                let pass =
                    exchange_point.resume(rows, sender.clone().map(|sender| (source.name.as_str().into(), sender)))?;
                self.pass_on(request, pass, raw, None).await;
                continue;
            }
            let (types, malformed) = match &scope {
                // The app has been edited since, so they go through its chain once more, like rejects in a replay.
                Ok(_) => {
                    let bytes = Vec::from_iter((0..raw.rows()).map(|row| raw.bytes(row)));
                    let decoded = source.decoding.decode_again(raw.preamble(), bytes.iter().map(|bytes| &**bytes));
                    (decoded.types, decoded.malformed)
                }
                // There is no `failed/` for a part of a file, so where a file would fail they are all rejected.
                Err(cause) => (Vec::new(), raw.all_malformed(cause)),
            };
            let (consumers, passed) = rows.into_replay();
            let file = &mut recalled_values(source, &request.file.name, &exchange_header.texts);
            let batch = SourceBatch {
                rows: raw.rows(),
                types,
                malformed,
                file,
                scope: "",
                channel: None,
                sender: None,
                consumers,
            };
            let mut pass = app.graph.run_chain(&source.streams, batch, &lookups)?;
            pass.count_as_passed(passed);
            self.cut_and_pass_on(request, pass, raw).await;
        }
        let identity = FileIdentity { inode: 0, size: 0, changed_at: 0, digest: Default::default() };
        Ok(ReadOutcome::Whole {
            identity,
            counts: ReadCounts { records, unknown_tags: 0 },
            content_summary: ContentSummary::default(),
        })
    }

    async fn send_batches(
        &self,
        request: &Read,
        mut reader: BatchReader<'_>,
        mut constants: UnitConstants,
        mut sample: Option<&mut RecordSample>,
    ) -> Result<ReadCounts, ReadError> {
        let source = &self.shared.app.sources[request.file.source];
        let mut records = 0;
        let mut running_totals = vec![Some(0); source.totals.len()];
        while let Some(decoded) = reader.next_batch()? {
            source
                .totals
                .iter()
                .zip(&mut running_totals)
                .for_each(|(total, running_total)| total.add(running_total, &decoded));
            records += decoded.raw.rows() as u64;
            sample.iter_mut().for_each(|sample| sample.add(&decoded.raw));
            self.send(request, &mut constants, decoded).await?;
        }
        for (total, running_total) in source.totals.iter().zip(running_totals) {
            total
                .check(running_total, constants.values.row())
                .map_err(|error| DecodeError::Unreadable(error.to_string()))?;
        }
        Ok(ReadCounts { records, unknown_tags: reader.unknown_tags() })
    }

    /// Tells the sequencer what is known before the first record, or says why the file cannot be read.
    fn begin(
        &self,
        request: &Read,
        envelope: Envelope,
        scope: Arc<str>,
        lookups: PinnedLookups,
        grown: Option<GrownFile>,
    ) -> Result<UnitConstants, String> {
        let source = &self.shared.app.sources[request.file.source];
        let values = source.file_values(&request.file.name, envelope.values);
        let sequence_tag =
            source.sequence.as_ref().map(|sequence| sequence.sequence_tag(&values)).transpose()?.unwrap_or_default();
        let sender = Arc::from(&*sequence_tag.sender);
        // If the sequencer has let go of the unit, the caller notices at the next yield.
        drop(request.messages.send(ChainMessage::Begin(UnitMetadata {
            texts: texts(source, &values, &scope),
            sequence_tag,
            lookups: lookups.clone(),
            exchange_header: None,
            grown: grown.map(Box::new),
        })));
        Ok(UnitConstants { values, scope, sender, lookups })
    }

    async fn send(&self, request: &Read, constants: &mut UnitConstants, decoded: Decoded) -> Result<(), StoreError> {
        let app = &self.shared.app;
        let InputFile { source, .. } = &request.file;
        let Decoded { types, malformed, raw } = decoded;
        let UnitConstants { values, scope, sender, lookups } = constants;
        let channel = Some(self.number);
        let sender = Some(sender.clone());
        let consumers = ConsumerLog::default();
        let batch = SourceBatch { rows: raw.rows(), types, malformed, file: values, scope, channel, sender, consumers };
        let pass = app.graph.run_chain(&app.sources[*source].streams, batch, lookups)?;
        self.cut_and_pass_on(request, pass, raw).await;
        Ok(())
    }

    async fn cut_and_pass_on(&self, request: &Read, mut pass: Pass, raw: RawRecords) {
        let record = |row| (raw.record_number(row), raw.bytes(row));
        let outgoing = exchange::pack(&self.shared.app, &mut pass, raw.preamble(), record);
        self.pass_on(request, pass, raw, outgoing).await;
    }

    async fn pass_on(&self, request: &Read, pass: Pass, raw: RawRecords, outgoing: Option<Vec<EncodedFrame>>) {
        let InputFile { source, version, .. } = &request.file;
        self.shared.traffic.ingestions[*source].count(raw.rows());
        self.shared.traffic.chains[self.number].count(raw.rows());
        fail_point("chain", &version.name().to_string_lossy());
        // Waiting for those downstream is no stall of its own.
        self.supervisor.idle();
        let frames: usize = outgoing.iter().flatten().map(|packed| packed.frame.len()).sum();
        let permit = self.shared.budget.for_batch(pass.memory() + raw.memory() + frames, &request.reserve).await;
        drop(request.messages.send(ChainMessage::Batch(Box::new(ChainBatch { pass, raw, outgoing, permit }))));
        tokio::task::yield_now().await;
        self.supervisor.working(Some(version));
    }
}
