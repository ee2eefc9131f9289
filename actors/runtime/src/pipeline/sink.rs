//! The actor that writes one table's rows to staging.

use std::path::PathBuf;
use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};
use millrace_checkpoint::{Output, fail_point};
use millrace_formats::Encoder;
use millrace_operators::{Batch, Reject};
use tokio::sync::oneshot;

use super::budget::Permit;
use super::rejects::{self, Origin};
use crate::App;
use crate::app::REJECTED;
use crate::fault::Fault;
use crate::files::identity::Sighted;
use crate::files::paths;
use crate::files::staging::StagedFile;
use crate::supervisor::Life;

/// What a unit's outputs are named after.
pub(super) struct Label {
    pub(super) unit: u64,
    pub(super) stem: String,
    pub(super) file: Option<Arc<Sighted>>,
}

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
    Rejects(Vec<Reject>, Origin),
}

/// Ends the file that the writes before it began. The answer has its path if it is not on disk yet.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Seal(pub(super) oneshot::Sender<Sealed>);

pub(super) type Sealed = (Output, Option<PathBuf>);

pub(super) struct Sink {
    life: Life,
    directory: PathBuf,
    name: String,
    extension: &'static str,
    /// The sink for rejects has none.
    encoder: Option<Box<dyn Encoder>>,
    open: Option<(StagedFile, Output)>,
    buffer: Vec<u8>,
}

impl Sink {
    /// The position after the app's last sink is the one for rejects.
    pub(super) fn new(life: Life, app: &App, position: usize) -> Self {
        let plan = app.sinks.get(position);
        Self {
            life,
            directory: app.output.clone(),
            name: plan.map_or(REJECTED, |plan| &plan.name).to_owned(),
            extension: plan.map_or("jsonl", |plan| plan.format.extension()),
            encoder: plan.map(|plan| plan.format.encoder(&plan.schema)),
            open: None,
            buffer: Vec::new(),
        }
    }

    fn write(&mut self, label: &Label, rows: &Rows) -> Result<(), Fault> {
        fail_point("sink", &label.stem);
        self.buffer.clear();
        let (file, output) = match &mut self.open {
            Some(open) => open,
            None => {
                self.encoder.iter().for_each(|encoder| encoder.begin(&mut self.buffer));
                let file = paths::output_name(label.unit, &label.stem, self.extension);
                let output = Output { sink: self.name.clone(), file, rows: 0 };
                self.open.insert((StagedFile::create(&self.directory, label.unit, &self.name)?, output))
            }
        };
        output.rows += match (rows, &self.encoder) {
            (Rows::Table(batch), Some(encoder)) => {
                encoder.encode(&batch.columns, &mut batch.live.set_indices(), &mut self.buffer);
                batch.live.count_set_bits()
            }
            (Rows::Rejects(rejects, origin), None) => {
                let file = label.file.as_ref().map(|file| file.name().to_string_lossy());
                rejects::encode(rejects, origin, file.as_deref(), &mut self.buffer);
                rejects.len()
            }
            _ => unreachable!("rejects go to their own sink, and nothing else does"),
        } as u64;
        file.write(&self.buffer)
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

    fn handle(&mut self, Seal(answer): Seal, context: &mut Context<Self>) {
        let (file, output) = self.open.take().expect("only a sink that has written is asked to seal");
        match self.life.work(None, || file.seal()) {
            // Without a checkpointer to hear of it, the file is never named by a commit.
            Ok(unsynced) => drop(answer.send((output, unsynced))),
            Err(fault) => self.life.end(fault, context),
        }
    }
}
