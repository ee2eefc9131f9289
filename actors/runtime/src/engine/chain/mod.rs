//! The actor that parses one unit at a time and runs the stateless steps.

mod batch;
mod batches;
mod exchange_file;
mod file;
mod stream;

use std::sync::Arc;

use actix::{Actor, AtomicResponse, Context, Handler, Message, WrapFuture};
use millrace_checkpoint::fail_point;
use millrace_connectors::api::{Content, InputFile};
use millrace_connectors::fault::Fault;
use millrace_connectors::file_store::earlier::GrownFile;
use millrace_formats::Envelope;
use tokio::sync::mpsc;

use super::budget::Reserve;
use super::dispatcher::BusyChain;
use super::poison_files::PoisonStatus;
use super::script::Repeat;
use super::shared::Shared;
use super::unit::{ChainBatch, ChainMessage, PinnedLookups, ReadOutcome, UnitMetadata, texts};
use super::worker::Workers;
use crate::observe::Queued;
use crate::plan::{NoGroup, SequenceError, SequenceTag};
use crate::supervisor::SupervisorLink;
use batch::{RunBatch, UnitConstants};

/// The unit that a chain is reading.
struct UnitRead<'a> {
    request: &'a Read,
    lookups: PinnedLookups,
    /// Why its records must not be run, if that is known before they are read.
    failure: Option<String>,
}

#[derive(Message)]
#[rtype("()")]
pub(super) struct Read {
    pub(super) file: InputFile,
    pub(super) content: Content,
    pub(super) waiting_senders: Vec<String>,
    /// The value that `by_file_name` captures from the file's name. It is empty in the other variants.
    pub(super) scope: Result<Arc<str>, NoGroup>,
    pub(super) reserve: Reserve,
    pub(super) messages: mpsc::UnboundedSender<ChainMessage>,
    pub(super) repeat: Option<Arc<Repeat>>,
    pub(super) _busy_chain: Option<BusyChain>,
    pub(super) _queued: Queued,
}

#[derive(Clone)]
pub(super) struct Chain {
    supervisor: SupervisorLink,
    shared: Arc<Shared>,
    number: usize,
    /// `None` if the chain shares its thread.
    workers: Option<Arc<Workers>>,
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
                // The sequencer has dropped the unit: the file is a duplicate, or the app is winding down.
                () = request.messages.closed() => {}
                // A fault goes to the sequencer in the unit's order, so that the earlier units still commit.
                outcome = chain.read(&request) => drop(request.messages.send(ChainMessage::End(outcome))),
            }
            chain.supervisor.idle();
        };
        AtomicResponse::new(Box::pin(work.into_actor(self)))
    }
}

impl Chain {
    pub(super) fn new(
        supervisor: SupervisorLink,
        shared: Arc<Shared>,
        number: usize,
        workers: Option<Arc<Workers>>,
    ) -> Self {
        Self { supervisor, shared, number, workers }
    }

    async fn read(&self, request: &Read) -> Result<ReadOutcome, Fault> {
        let Shared { app, resources, .. } = &*self.shared;
        let version = &request.file.version;
        self.supervisor.working(Some(version));
        let lookups =
            request.repeat.as_ref().map_or_else(|| resources.catalog.pin(app), |repeat| Ok(repeat.lookups.clone()))?;
        let failure = match resources.poison_files.lock().status(version) {
            Some(PoisonStatus::MustFail(cause)) => Some(cause),
            Some(PoisonStatus::Suspected) | None => request.scope.as_ref().err().map(NoGroup::to_string),
        };
        let unit = UnitRead { request, lookups, failure };
        match &request.content {
            Content::Stream { records_before, parts } => {
                self.read_stream(&unit, &mut *parts.lock().await, *records_before).await
            }
            Content::Exchange(path) => self.read_exchange_file(&unit, path).await,
            Content::Slice(slice) => self.read_slice(&unit, slice).await,
            Content::InternalFile { path, .. } | Content::Member(path) => {
                self.read_file(&unit, (**path).as_ref(), None).await
            }
            Content::Archive(books) => file::identify_archive(books),
            Content::File => self.read_file(&unit, &version.path, Some(version.stat)).await,
        }
    }

    /// Tells the sequencer what is known before the first record.
    fn begin(
        &self,
        unit: &UnitRead,
        envelope: Envelope,
        grown: Option<GrownFile>,
    ) -> Result<UnitConstants, SequenceError> {
        let Read { file, scope, messages, waiting_senders, .. } = unit.request;
        let source = &self.shared.app.sources[file.source];
        let scope = scope.as_ref().cloned().unwrap_or_default();
        let values = source.file_values(&file.name, envelope.values);
        let mut sequence_tag = match &source.sequence {
            Some(sequence) => sequence.sequence_tag(&values)?,
            None => SequenceTag::default(),
        };
        if let Some(host) = source.rules.host_of(&file.name).filter(|_| !source.sending_hosts().is_empty()) {
            host.clone_into(&mut sequence_tag.sender);
        }
        let sender = Arc::from(&*sequence_tag.sender);
        // If the sequencer has dropped the unit, the chain notices at its next yield.
        drop(messages.send(ChainMessage::Begin(Box::new(UnitMetadata {
            texts: texts(source, &values, &scope),
            sequence_tag,
            expected_senders: [source.sending_hosts(), waiting_senders].concat(),
            lookups: unit.lookups.clone(),
            exchange_header: None,
            grown: grown.map(Box::new),
        }))));
        Ok(UnitConstants {
            shared: self.shared.clone(),
            source: file.source,
            channel: self.number,
            lookups: unit.lookups.clone(),
            repeat: unit.request.repeat.clone(),
            values,
            scope,
            sender,
        })
    }

    async fn send(&self, request: &Read, RunBatch { pass, raw, outgoing, .. }: RunBatch) {
        let InputFile { source, version, .. } = &request.file;
        self.shared.traffic.ingestions[*source].count(raw.rows());
        self.shared.traffic.chains[self.number].count(raw.rows());
        fail_point("chain", &version.name().to_string_lossy());
        // Waiting for the actors downstream does not count as a stall of the chain.
        self.supervisor.idle();
        let frames: usize = outgoing.iter().flatten().map(|encoded| encoded.frame.len()).sum();
        let permit = self.shared.budget.for_batch(pass.memory() + raw.memory() + frames, &request.reserve).await;
        drop(request.messages.send(ChainMessage::Batch(Box::new(ChainBatch { pass, raw, outgoing, permit }))));
        tokio::task::yield_now().await;
        self.supervisor.working(Some(version));
    }
}
