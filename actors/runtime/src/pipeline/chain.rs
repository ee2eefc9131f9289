//! The actor that parses one unit at a time and runs the stateless steps.

use std::sync::Arc;

use actix::{Actor, AtomicResponse, Context, Handler, Message, WrapFuture};
use millrace_checkpoint::{FileIdentity, StoreError, fail_point};
use millrace_formats::{BATCH_ROWS, BatchReader, Compression, DecodeError, Decoded, Envelope, Framed, RawRecords};
use millrace_operators::{FileValues, Pass, SourceBatch, Takers};
use tokio::sync::mpsc;

use super::Shared;
use super::budget::Reserve;
use super::dispatcher::Shift;
use super::handover::{self, Handover, Packed, Reader};
use super::suspects::Charge;
use super::unit::{ChainBatch, Content, Counts, Facts, Flowing, Piece, Pinned, Reading, recalled_values, texts};
use crate::fault::{Doing, Fault};
use crate::files::cut::Cut;
use crate::files::identity::{HashedFile, Sighted};
use crate::files::inbox::InputFile;
use crate::supervisor::Life;
use crate::watch::Queued;

/// The value captured from a file's name, or why the file is not to be read.
type Scope = Result<Arc<str>, String>;

/// Why a unit was not read to its end.
#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error(transparent)]
    File(#[from] DecodeError),
    #[error(transparent)]
    Lookup(#[from] StoreError),
}

/// What all batches of a unit have in common.
struct Setting {
    values: FileValues,
    scope: Arc<str>,
    sender: Arc<str>,
    lookups: Pinned,
}

#[derive(Message)]
#[rtype("()")]
pub(super) struct Read {
    pub(super) file: InputFile,
    pub(super) content: Content,
    pub(super) scope: Scope,
    pub(super) reserve: Reserve,
    pub(super) pieces: mpsc::UnboundedSender<Piece>,
    pub(super) _shift: Option<Shift>,
    pub(super) _queued: Queued,
}

#[derive(Clone)]
pub(super) struct Chain {
    life: Life,
    shared: Arc<Shared>,
    number: usize,
}

impl Actor for Chain {
    type Context = Context<Self>;
}

impl Handler<Read> for Chain {
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, order: Read, _: &mut Context<Self>) -> Self::Result {
        let chain = self.clone();
        let work = async move {
            tokio::select! {
                biased;
                // The sequencer has seen enough: the file is a duplicate, or the app is winding down.
                () = order.pieces.closed() => {}
                // A fault waits its turn, so that the units before this one still commit.
                reading = chain.read(&order) => drop(order.pieces.send(Piece::End(reading))),
            }
            chain.life.idle();
        };
        AtomicResponse::new(Box::pin(work.into_actor(self)))
    }
}

impl Chain {
    pub(super) fn new(life: Life, shared: Arc<Shared>, number: usize) -> Self {
        Self { life, shared, number }
    }

    async fn read(&self, order: &Read) -> Result<Reading, Fault> {
        let (Shared { app, standing, .. }, sighted) = (&*self.shared, &order.file.sighted);
        let Sighted { path, stat } = &**sighted;
        self.life.working(Some(sighted));
        let lookups = standing.catalog.pin(app).map_err(Fault::Surroundings)?;
        let scope = match standing.suspects.lock().charge(sighted) {
            Some(Charge::Condemned(cause)) => Err(cause),
            _ => order.scope.clone(),
        };
        let (counts, identity) = match &order.content {
            Content::Cut(cut) => (self.read_cut(order, cut, scope, lookups).await, Some(cut.identity)),
            Content::Flow { records_before, parts } => {
                return self.read_flow(order, (&mut *parts.lock().await, *records_before), scope, lookups).await;
            }
            Content::Handover(handover) => return self.read_handover(order, handover, scope, lookups).await,
            whole => {
                let (path, compression, stat) = match whole {
                    Content::Held { path, compression, .. } => ((**path).as_ref(), *compression, None),
                    _ => (path.as_path(), Compression::of_name(&order.file.name.to_string_lossy()), Some(*stat)),
                };
                let is_it = |file: &HashedFile| stat.is_none_or(|stat| file.stat() == stat);
                let Some(mut file) = HashedFile::open(path).doing("read", path)?.filter(is_it) else {
                    return Ok(Reading::Disturbed);
                };
                (
                    self.read_file(order, (&mut file, compression), scope, lookups).await,
                    file.identity().doing("read", path)?,
                )
            }
        };
        Ok(match (identity, counts) {
            (None, _) => Reading::Disturbed,
            (_, Err(Halt::Lookup(error))) => return Err(error.into()),
            (_, Err(Halt::File(DecodeError::Io(error)))) => return Err(error).doing("read", path),
            (Some(identity), Err(Halt::File(DecodeError::Unreadable(cause)))) => {
                Reading::Unreadable { identity, cause }
            }
            (Some(identity), Ok(counts)) => Reading::Whole { identity, counts },
        })
    }

    async fn read_cut(&self, order: &Read, cut: &Cut, scope: Scope, lookups: Pinned) -> Result<Counts, Halt> {
        let (scope, envelope) = (scope.map_err(DecodeError::Unreadable)?, Envelope::default());
        let reader =
            BatchReader::new(&cut.bytes[..], Compression::None, &self.shared.app.sources[order.file.source].feed)?;
        self.send_batches(order, reader.within(&envelope, cut.records_before), envelope, scope, lookups).await
    }

    async fn read_file(
        &self,
        order: &Read,
        (file, compression): (&mut HashedFile, Compression),
        scope: Scope,
        lookups: Pinned,
    ) -> Result<Counts, Halt> {
        let (scope, feed) = (scope.map_err(DecodeError::Unreadable)?, &self.shared.app.sources[order.file.source].feed);
        let envelope = match feed.header().or(feed.trailer()) {
            None => Envelope::default(),
            Some(_) => {
                let progress = || self.life.working(Some(&order.file.sighted));
                let survey = file.look_ahead(|file| BatchReader::new(file, compression, feed)?.survey(progress));
                survey.map_err(DecodeError::Io)??
            }
        };
        let reader = BatchReader::new(file, compression, feed)?.within(&envelope, 0);
        self.send_batches(order, reader, envelope, scope, lookups).await
    }

    /// Nobody would send its records again, so a flow never fails: where a file would, they are all rejected.
    async fn read_flow(
        &self,
        order: &Read,
        (parts, records_before): (&mut mpsc::UnboundedReceiver<Flowing>, u64),
        scope: Scope,
        lookups: Pinned,
    ) -> Result<Reading, Fault> {
        let (feed, refusal) = (&self.shared.app.sources[order.file.source].feed, scope.as_ref().err().cloned());
        let mut setting =
            self.begin(order, Envelope::default(), scope.unwrap_or_default(), lookups).map_err(Fault::Fatal)?;
        let (mut hasher, mut records, mut next) = (blake3::Hasher::new(), 0, None);
        loop {
            self.life.idle();
            let flowing = if next.is_some() { next } else { parts.recv().await };
            let Flowing::Part(first) = flowing.ok_or(Fault::PeerGone)? else {
                let identity =
                    FileIdentity { inode: 0, size: hasher.count(), changed_at: 0, digest: hasher.finalize().into() };
                return Ok(Reading::Whole { identity, counts: Counts { records, unknown_tags: 0 } });
            };
            self.life.working(Some(&order.file.sighted));
            let (mut rows, mut batch) = (first.ends.len(), vec![first]);
            next = loop {
                match parts.try_recv() {
                    Ok(Flowing::Part(part)) if part.is_like(&batch[0]) && rows + part.ends.len() <= BATCH_ROWS => {
                        rows += part.ends.len();
                        batch.push(part);
                    }
                    other => break other.ok(),
                }
            };
            let batch: Vec<&Framed> = batch.iter().map(|part| &**part).collect();
            self.send(order, &mut setting, feed.decode_framed(&batch, records_before + records, refusal.as_deref()))
                .await?;
            batch.iter().for_each(|part| _ = hasher.update(&part.bytes));
            records += rows as u64;
        }
    }

    async fn read_handover(
        &self,
        order: &Read,
        handover: &Handover,
        scope: Scope,
        lookups: Pinned,
    ) -> Result<Reading, Fault> {
        let (app, Handover { path, cover }) = (&self.shared.app, handover);
        let (source, border) = (&app.sources[order.file.source], app.border().expect("only a shard has handovers"));
        let sender = cover.provenance.sender.as_deref().map(Arc::<str>::from);
        let (mut reader, mut records, fits) = (Reader::open(path)?.0, 0, cover.signature == border.signature);
        drop(order.pieces.send(Piece::Begin(Facts {
            texts: cover.texts.clone(),
            lookups: lookups.clone(),
            ..Facts::default()
        })));
        while let Some((portion, raw)) = reader.next()? {
            records += raw.rows() as u64;
            if fits && scope.is_ok() {
                let pass =
                    border.resume(portion, sender.clone().map(|sender| (source.name.as_str().into(), sender)))?;
                self.pass_on(order, pass, raw, None).await;
                continue;
            }
            let (types, malformed) = match &scope {
                // The app has been edited since, so they go through its chain once more, like rejects in a replay.
                Ok(_) => {
                    let bytes = Vec::from_iter((0..raw.rows()).map(|row| raw.bytes(row)));
                    let decoded = source.feed.decode_again(raw.preamble(), bytes.iter().map(|bytes| &**bytes));
                    (decoded.types, decoded.malformed)
                }
                // There is no `failed/` for a part of a file, so where a file would fail they are all rejected.
                Err(cause) => (Vec::new(), raw.all_malformed(cause)),
            };
            let ((takers, passed), file) =
                (portion.into_replay(), &mut recalled_values(source, &order.file.name, &cover.texts));
            let batch = SourceBatch {
                rows: raw.rows(),
                types,
                malformed,
                file,
                scope: "",
                channel: None,
                sender: None,
                takers,
            };
            let mut pass = app.graph.run_chain(&source.streams, batch, &lookups)?;
            pass.count_as_passed(passed);
            self.cut_and_pass_on(order, pass, raw).await;
        }
        let identity = FileIdentity { inode: 0, size: 0, changed_at: 0, digest: Default::default() };
        Ok(Reading::Whole { identity, counts: Counts { records, unknown_tags: 0 } })
    }

    async fn send_batches(
        &self,
        order: &Read,
        mut reader: BatchReader<'_>,
        envelope: Envelope,
        scope: Arc<str>,
        lookups: Pinned,
    ) -> Result<Counts, Halt> {
        let source = &self.shared.app.sources[order.file.source];
        let mut setting = self.begin(order, envelope, scope, lookups).map_err(DecodeError::Unreadable)?;
        let (mut records, mut tallies) = (0, vec![Some(0); source.totals.len()]);
        while let Some(decoded) = reader.next_batch()? {
            source.totals.iter().zip(&mut tallies).for_each(|(total, tally)| total.add(tally, &decoded));
            records += decoded.raw.rows() as u64;
            self.send(order, &mut setting, decoded).await?;
        }
        for (total, tally) in source.totals.iter().zip(tallies) {
            total.check(tally, setting.values.row()).map_err(DecodeError::Unreadable)?;
        }
        Ok(Counts { records, unknown_tags: reader.unknown_tags() })
    }

    /// Tells the sequencer what is known before the first record, or says why the file cannot be read.
    fn begin(&self, order: &Read, envelope: Envelope, scope: Arc<str>, lookups: Pinned) -> Result<Setting, String> {
        let source = &self.shared.app.sources[order.file.source];
        let values = source.file_values(&order.file.name, envelope.values);
        let postmark =
            source.sequence.as_ref().map(|sequence| sequence.postmark(&values)).transpose()?.unwrap_or_default();
        let sender = Arc::from(&*postmark.sender);
        // If the sequencer has let go of the unit, the caller notices at the next yield.
        drop(order.pieces.send(Piece::Begin(Facts {
            texts: texts(source, &values, &scope),
            postmark,
            lookups: lookups.clone(),
        })));
        Ok(Setting { values, scope, sender, lookups })
    }

    async fn send(&self, order: &Read, setting: &mut Setting, decoded: Decoded) -> Result<(), StoreError> {
        let (app, InputFile { source, .. }) = (&self.shared.app, &order.file);
        let (Decoded { types, malformed, raw }, Setting { values, scope, sender, lookups }) = (decoded, setting);
        let (channel, sender, takers) = (Some(self.number), Some(sender.clone()), Takers::default());
        let batch = SourceBatch { rows: raw.rows(), types, malformed, file: values, scope, channel, sender, takers };
        let pass = app.graph.run_chain(&app.sources[*source].streams, batch, lookups)?;
        self.cut_and_pass_on(order, pass, raw).await;
        Ok(())
    }

    async fn cut_and_pass_on(&self, order: &Read, mut pass: Pass, raw: RawRecords) {
        let record = |row| (raw.record_number(row), raw.bytes(row));
        let handed_on = handover::pack(&self.shared.app, &mut pass, raw.preamble(), record);
        self.pass_on(order, pass, raw, handed_on).await;
    }

    async fn pass_on(&self, order: &Read, pass: Pass, raw: RawRecords, handed_on: Option<Vec<Packed>>) {
        let InputFile { source, sighted, .. } = &order.file;
        self.shared.traffic.ingestions[*source].count(raw.rows());
        self.shared.traffic.chains[self.number].count(raw.rows());
        fail_point("chain", &sighted.name().to_string_lossy());
        // Waiting for those downstream is no stall of its own.
        self.life.idle();
        let frames: usize = handed_on.iter().flatten().map(|packed| packed.frame.len()).sum();
        let permit = self.shared.budget.for_batch(pass.memory() + raw.memory() + frames, &order.reserve).await;
        drop(order.pieces.send(Piece::Batch(Box::new(ChainBatch { pass, raw, handed_on, permit }))));
        tokio::task::yield_now().await;
        self.life.working(Some(sighted));
    }
}
