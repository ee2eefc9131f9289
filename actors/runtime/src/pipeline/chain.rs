//! The actor that parses one unit at a time and runs the stateless steps.

use std::sync::Arc;

use actix::{Actor, AtomicResponse, Context, Handler, Message, WrapFuture};
use millrace_checkpoint::fail_point;
use millrace_formats::{BatchReader, Compression, DecodeError, Decoded};
use tokio::sync::mpsc;

use super::Shared;
use super::budget::Reserve;
use super::suspects::Charge;
use super::unit::{ChainBatch, InputFile, Piece, Pinned, Reading};
use crate::fault::{Doing, Fault};
use crate::files::identity::{HashedFile, Sighted};
use crate::supervisor::Life;

#[derive(Message)]
#[rtype("()")]
pub(super) struct Read {
    pub(super) file: InputFile,
    /// The value captured from its name, or why there is none.
    pub(super) scope: Result<Arc<str>, String>,
    pub(super) reserve: Reserve,
    pub(super) pieces: mpsc::UnboundedSender<Piece>,
}

#[derive(Clone)]
pub(super) struct Chain {
    life: Life,
    shared: Arc<Shared>,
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
    pub(super) fn new(life: Life, shared: Arc<Shared>) -> Self {
        Self { life, shared }
    }

    async fn read(&self, order: &Read) -> Result<Reading, Fault> {
        let (app, InputFile { source, sighted }) = (&self.shared.app, &order.file);
        let Sighted { path, stat } = &**sighted;
        self.life.working(Some(sighted));
        let Some(file) = HashedFile::open(path).doing("read", path)?.filter(|file| file.stat() == *stat) else {
            return Ok(Reading::Disturbed);
        };
        let charge = self.shared.standing.suspects.lock().charge(sighted);
        let lookups: Pinned = self.shared.standing.catalog.pin(app).map_err(Fault::Surroundings)?.into();
        let (file, records) = match (charge, &order.scope) {
            (Some(Charge::Condemned(cause)), _) => (file, Err(cause)),
            (_, Err(cause)) => (file, Err(cause.clone())),
            (_, Ok(scope)) => {
                let (source, compression) = (&app.sources[*source], Compression::of_name(&path.to_string_lossy()));
                let mut reader = BatchReader::new(file, compression, &source.format, &source.schema, &app.zone);
                let records = match self.send_batches(order, &mut reader, scope, &lookups).await {
                    Ok(records) => Ok(records),
                    Err(DecodeError::Unreadable(cause)) => Err(cause),
                    Err(DecodeError::Io(error)) => return Err(error).doing("read", path),
                };
                (reader.into_inner(), records)
            }
        };
        Ok(match (file.identity().doing("read", path)?, records) {
            (None, _) => Reading::Disturbed,
            (Some(identity), Ok(records)) => Reading::Whole { identity, records, lookups },
            (Some(identity), Err(cause)) => Reading::Unreadable { identity, cause },
        })
    }

    /// Returns how many records the file has.
    async fn send_batches(
        &self,
        order: &Read,
        reader: &mut BatchReader<HashedFile>,
        scope: &Arc<str>,
        lookups: &Pinned,
    ) -> Result<u64, DecodeError> {
        let (app, mut records) = (&self.shared.app, 0);
        while let Some(Decoded { columns, malformed, raw }) = reader.next_batch()? {
            records += raw.rows() as u64;
            let pass =
                app.graph.run_chain(app.sources[order.file.source].stream, columns, malformed, scope.clone(), lookups);
            fail_point("chain", &order.file.sighted.name().to_string_lossy());
            // Waiting for those downstream is no stall of its own.
            self.life.idle();
            let permit = self.shared.budget.for_batch(pass.memory() + raw.memory(), &order.reserve).await;
            // If the sequencer has let go of the unit, the caller notices at the next yield.
            let _ =
                order.pieces.send(Piece::Batch(Box::new(ChainBatch { pass, raw, lookups: lookups.clone(), permit })));
            tokio::task::yield_now().await;
            self.life.working(Some(&order.file.sighted));
        }
        Ok(records)
    }
}
