//! Gives a file's batches in order, each after the chain's steps. In a long file the chain only cuts the batches, and
//! the workers parse them and run the steps. So one file uses all cores.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use millrace_connectors::fault::Fault;
use millrace_formats::{BatchReader, DetachedBatch, Findings};

use super::batch::{RunBatch, UnitConstants};
use super::file::ReadError;
use crate::engine::worker::Workers;

/// The chain does so many batches of a file itself. Shorter files keep the cores busy by their number, and a batch is
/// parsed fastest on the core that has just read it.
const OWN_BATCHES: usize = 16;
const BATCHES_PER_WORKER: usize = 2;

pub(super) struct Batches<'a> {
    pub(super) reader: BatchReader<'a>,
    pub(super) constants: UnitConstants,
    workers: Option<Arc<Workers>>,
    own_batches: usize,
    handed_out: VecDeque<LocalBoxFuture<'static, Result<(RunBatch, Findings), Fault>>>,
    is_at_end: bool,
}

impl<'a> Batches<'a> {
    pub(super) fn new(reader: BatchReader<'a>, constants: UnitConstants, workers: Option<Arc<Workers>>) -> Self {
        Self { reader, constants, workers, own_batches: 0, handed_out: VecDeque::new(), is_at_end: false }
    }

    pub(super) async fn next(&mut self) -> Result<Option<RunBatch>, ReadError> {
        let workers = self.workers.clone().filter(|_| self.own_batches >= OWN_BATCHES);
        let most = workers.as_ref().map_or(1, |workers| BATCHES_PER_WORKER * workers.count());
        while !self.is_at_end && self.handed_out.len() < most {
            let Some(mut batch) = self.reader.next_framed()? else {
                self.is_at_end = true;
                break;
            };
            if let Some(workers) = &workers {
                match self.reader.detach(batch) {
                    Ok(detached) => {
                        self.hand_out(workers, detached);
                        continue;
                    }
                    Err(refused) => batch = *refused,
                }
            }
            self.own_batches += 1;
            return Ok(Some(self.constants.run(self.reader.parse(batch))?));
        }
        let Some(oldest) = self.handed_out.pop_front() else { return Ok(self.reader.finish().map(|()| None)?) };
        let (batch, findings) = oldest.await?;
        self.reader.note(findings);
        Ok(Some(batch))
    }

    fn hand_out(&mut self, workers: &Workers, batch: DetachedBatch) {
        let mut constants = self.constants.clone();
        let records = batch.rows();
        let job = async move {
            let (decoded, findings) = batch.parse(&constants.source().decoding);
            Ok((constants.run(decoded)?, findings))
        };
        self.handed_out.push_back(workers.run(records, job).boxed_local());
    }
}
