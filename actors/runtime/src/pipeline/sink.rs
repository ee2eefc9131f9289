//! The actor that writes one table's rows to staging.

use std::path::PathBuf;
use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};
use arrow_array::ArrayRef;
use millrace_checkpoint::fail_point;
use millrace_formats::FileEncoder;
use millrace_operators::Batch;
use tokio::sync::oneshot;

use super::Shared;
use super::budget::Permit;
use super::rejects::Rejects;
use super::unit::Label;
use crate::app::REJECTED;
use crate::fault::Fault;
use crate::files::staging::StagedFile;
use crate::supervisor::Life;

#[derive(Message)]
#[rtype("()")]
pub(super) struct Write {
    pub(super) label: Arc<Label>,
    pub(super) rows: Rows,
    /// Shared by all that came of one batch.
    pub(super) _permit: Arc<Permit>,
}

pub(super) enum Rows {
    Table(Batch),
    Rejects(Box<Rejects>),
}

/// Ends the file that the writes before it began.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Seal {
    pub(super) trailer: Option<Vec<ArrayRef>>,
    pub(super) answer: oneshot::Sender<Unsynced>,
}

/// A file's path, if it is not on disk yet.
pub(super) type Unsynced = Option<PathBuf>;

pub(super) struct Sink {
    life: Life,
    shared: Arc<Shared>,
    /// The one after the app's last sink is for rejects.
    position: usize,
    open: Option<Open>,
    buffer: Vec<u8>,
}

struct Open {
    file: StagedFile,
    /// The sink for rejects has none.
    encoder: Option<FileEncoder>,
    batches: u64,
}

impl Sink {
    pub(super) fn new(life: Life, shared: Arc<Shared>, position: usize) -> Self {
        Self { life, shared, position, open: None, buffer: Vec::new() }
    }

    fn write(&mut self, label: &Label, rows: &Rows) -> Result<(), Fault> {
        fail_point("sink", &label.stem);
        let (Shared { app, store, .. }, plan) = (&*self.shared, self.shared.app.sinks.get(self.position));
        let open = match &mut self.open {
            Some(open) => open,
            None => self.open.insert(Open {
                file: StagedFile::create(&app.output, label.unit, plan.map_or(REJECTED, |plan| &plan.name))?,
                encoder: plan.map(|plan| FileEncoder::new(&plan.format, &plan.schema)),
                batches: 0,
            }),
        };
        match (rows, &mut open.encoder) {
            (Rows::Table(batch), Some(encoder)) => {
                encoder.encode(&batch.columns, &Vec::from_iter(batch.live.set_indices()), &mut self.buffer);
            }
            (Rows::Rejects(rejects), None) => {
                self.buffer.clear();
                rejects.encode(label, &mut self.buffer);
                if !app.keep_rejects.is_zero()
                    && let Some(held) = rejects.held(label, &self.shared)
                {
                    store.hold((label.unit, open.batches), &held)?;
                }
            }
            _ => unreachable!("rejects go to their own sink, and nothing else does"),
        }
        open.batches += 1;
        open.file.write(&self.buffer)
    }

    fn seal(&mut self, row: Option<&[ArrayRef]>) -> Result<Unsynced, Fault> {
        let Open { mut file, encoder, .. } = self.open.take().expect("only a sink that has written is asked to seal");
        if let Some(encoder) = encoder {
            let trailer = self.shared.app.sinks[self.position].trailer.as_ref();
            encoder.finish(trailer.map(|trailer| &trailer.schema).zip(row), &mut self.buffer);
            file.write(&self.buffer)?;
        }
        file.seal()
    }
}

impl Actor for Sink {
    type Context = Context<Self>;
}

impl Handler<Write> for Sink {
    type Result = ();

    fn handle(&mut self, write: Write, context: &mut Context<Self>) {
        let written = self.life.clone().work(write.label.file.as_ref(), || self.write(&write.label, &write.rows));
        written.unwrap_or_else(|fault| self.life.end(fault, context));
    }
}

impl Handler<Seal> for Sink {
    type Result = ();

    fn handle(&mut self, Seal { trailer, answer }: Seal, context: &mut Context<Self>) {
        match self.life.clone().work(None, || self.seal(trailer.as_deref())) {
            // Without a checkpointer to hear of it, the file is never named by a commit.
            Ok(unsynced) => drop(answer.send(unsynced)),
            Err(fault) => self.life.end(fault, context),
        }
    }
}
