//! The actor that parses one unit at a time and runs the stateless steps.

use std::sync::Arc;

use actix::{Actor, AtomicResponse, Context, Handler, Message, WrapFuture};
use millrace_checkpoint::{StoreError, fail_point};
use millrace_formats::{BatchReader, Compression, DecodeError, Decoded, Envelope};
use millrace_operators::{SourceBatch, Takers};
use tokio::sync::mpsc;

use super::Shared;
use super::budget::Reserve;
use super::dispatcher::Shift;
use super::suspects::Charge;
use super::unit::{ChainBatch, Counts, Facts, Piece, Pinned, Reading, texts};
use crate::fault::{Doing, Fault};
use crate::files::cut::Cut;
use crate::files::identity::{HashedFile, Sighted};
use crate::files::inbox::InputFile;
use crate::supervisor::Life;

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

#[derive(Message)]
#[rtype("()")]
pub(super) struct Read {
    pub(super) file: InputFile,
    pub(super) cut: Option<Arc<Cut>>,
    pub(super) scope: Scope,
    pub(super) reserve: Reserve,
    pub(super) pieces: mpsc::UnboundedSender<Piece>,
    pub(super) _shift: Option<Shift>,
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
        let (counts, identity) = match &order.cut {
            Some(cut) => (self.read_cut(order, cut, scope, lookups).await, Some(cut.identity)),
            None => {
                let Some(mut file) = HashedFile::open(path).doing("read", path)?.filter(|file| file.stat() == *stat)
                else {
                    return Ok(Reading::Disturbed);
                };
                (self.read_file(order, &mut file, scope, lookups).await, file.identity().doing("read", path)?)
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
        file: &mut HashedFile,
        scope: Scope,
        lookups: Pinned,
    ) -> Result<Counts, Halt> {
        let (scope, feed) = (scope.map_err(DecodeError::Unreadable)?, &self.shared.app.sources[order.file.source].feed);
        let compression = Compression::of_name(&order.file.name.to_string_lossy());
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

    async fn send_batches(
        &self,
        order: &Read,
        mut reader: BatchReader<'_>,
        envelope: Envelope,
        scope: Arc<str>,
        lookups: Pinned,
    ) -> Result<Counts, Halt> {
        let (app, InputFile { source, name, sighted, .. }) = (&self.shared.app, &order.file);
        let source = &app.sources[*source];
        let mut values = source.file_values(name, envelope.values);
        let postmark = source.sequence.as_ref().map(|sequence| sequence.postmark(&values)).transpose();
        let postmark = postmark.map_err(DecodeError::Unreadable)?.unwrap_or_default();
        let (channel, sender) = (Some(self.number), Some(Arc::from(&*postmark.sender)));
        // If the sequencer has let go of the unit, the caller notices at the next yield.
        let send = |piece| drop(order.pieces.send(piece));
        send(Piece::Begin(Facts { texts: texts(source, &values, &scope), postmark, lookups: lookups.clone() }));

        let (mut records, mut tallies) = (0, vec![Some(0); source.totals.len()]);
        while let Some(decoded) = reader.next_batch()? {
            source.totals.iter().zip(&mut tallies).for_each(|(total, tally)| total.add(tally, &decoded));
            let Decoded { types, malformed, raw } = decoded;
            let (rows, takers) = (raw.rows(), Takers::default());
            records += rows as u64;
            let batch = SourceBatch {
                rows,
                types,
                malformed,
                file: &mut values,
                scope: &scope,
                channel,
                sender: sender.clone(),
                takers,
            };
            let pass = app.graph.run_chain(&source.streams, batch, &lookups)?;
            fail_point("chain", &sighted.name().to_string_lossy());
            // Waiting for those downstream is no stall of its own.
            self.life.idle();
            let permit = self.shared.budget.for_batch(pass.memory() + raw.memory(), &order.reserve).await;
            send(Piece::Batch(Box::new(ChainBatch { pass, raw, permit })));
            tokio::task::yield_now().await;
            self.life.working(Some(sighted));
        }
        for (total, tally) in source.totals.iter().zip(tallies) {
            total.check(tally, values.row()).map_err(DecodeError::Unreadable)?;
        }
        Ok(Counts { records, unknown_tags: reader.unknown_tags() })
    }
}
