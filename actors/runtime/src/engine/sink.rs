//! The actor that writes one table's rows to staging, or sends them at once.

use std::path::PathBuf;
use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};
use arrow_array::ArrayRef;
use millrace_checkpoint::{Change, HeldKey, Output, fail_point};
use millrace_connectors::api::REJECTED;
use millrace_connectors::fault::Fault;
use millrace_connectors::net::cannot;
use millrace_connectors::publishing::staging::StagedFile;
use millrace_connectors::{connector_state, paths};
use millrace_formats::FileEncoder;
use millrace_operators::Batch;
use tokio::sync::oneshot;

use super::budget::Permit;
use super::rejects::Rejects;
use super::shared::Shared;
use super::unit::UnitInfo;
use crate::observe::Queued;
use crate::plan::SinkPlan;
use crate::spool;
use crate::spool::{Gathered, OutputFile, Spool};
use crate::supervisor::SupervisorLink;
use crate::trail::TrailEnd;

#[derive(Message)]
#[rtype("()")]
pub(super) struct Write {
    pub(super) info: Arc<UnitInfo>,
    pub(super) rows: Rows,
    /// All messages that came from one batch share its permit.
    pub(super) _permit: Arc<Permit>,
    pub(super) queued: Queued,
}

pub(super) enum Rows {
    Table(Batch),
    Rejects(Box<Rejects>),
    /// Rows that are [already encoded](SinkPlan::encode_apart).
    Encoded {
        bytes: Vec<u8>,
        rows: usize,
    },
}

/// Ends the sink's part in a unit, after the unit's last `Write`.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Seal {
    pub(super) unit: u64,
    pub(super) sealing: Sealing,
    pub(super) answer: oneshot::Sender<Sealed>,
}

pub(super) enum Sealing {
    /// These files are complete. Only a sink that spools can have more than one.
    Files(Vec<OutputFile>),
    /// The rows have been sent at once, so there is nothing to end. The answer tells the commit that they are out.
    Sent(Output),
    /// The rows stay in the spool.
    Keep(Gathered),
}

/// What a sink adds to its unit's commit.
#[derive(Default)]
pub(super) struct Sealed {
    pub(super) outputs: Vec<Output>,
    pub(super) state_change: Option<Change>,
    /// The files that are not on disk yet.
    pub(super) unsynced: Vec<PathBuf>,
    /// The file to delete after the commit.
    pub(super) spent_spool: Option<PathBuf>,
    /// Only the trail sets this.
    pub(super) trail_end: Option<TrailEnd>,
}

pub(super) struct Sink {
    supervisor: SupervisorLink,
    shared: Arc<Shared>,
    /// The position after the app's last sink is for rejects.
    position: usize,
    open: Option<Open>,
    spool: Option<Spool>,
    /// Whether the sink has looked for a spool of an earlier generation. It must look only once, because afterwards the
    /// store can be behind the sink.
    has_resumed: bool,
    buffer: Vec<u8>,
    /// The key of the last batch of rejects.
    last_rejects: Option<HeldKey>,
}

struct Open {
    file: StagedFile,
    /// Only a sink that writes files has an encoder.
    encoder: Option<FileEncoder>,
}

impl Sink {
    pub(super) fn new(supervisor: SupervisorLink, shared: Arc<Shared>, position: usize) -> Self {
        Self {
            supervisor,
            shared,
            position,
            open: None,
            spool: None,
            has_resumed: false,
            buffer: Vec::new(),
            last_rejects: None,
        }
    }

    fn take_spool(&mut self, plan: &SinkPlan, unit: u64) -> Result<Spool, Fault> {
        let Shared { app, store, .. } = &*self.shared;
        let kept = match std::mem::replace(&mut self.has_resumed, true) {
            true => None,
            false => spool::committed(store, &plan.name)?,
        };
        self.spool.take().map_or_else(|| Spool::open(&app.workplace, &plan.name, kept, unit), Ok)
    }

    fn open(
        open: &mut Option<Open>,
        Shared { app, .. }: &Shared,
        plan: Option<&SinkPlan>,
        unit: u64,
    ) -> Result<Open, Fault> {
        let create = || {
            let file =
                StagedFile::create(paths::staged(&app.workplace, unit, plan.map_or(REJECTED, |plan| &plan.name), 0))?;
            let encoder =
                plan.filter(|plan| plan.file_name.is_some()).map(|plan| FileEncoder::new(&plan.format, &plan.schema));
            Ok(Open { file, encoder })
        };
        open.take().map_or_else(create, Ok)
    }

    fn write(&mut self, info: &UnitInfo, rows: &mut Rows) -> Result<(), Fault> {
        fail_point("sink", &info.stem);
        let shared = self.shared.clone();
        match (rows, shared.app.sinks.get(self.position)) {
            (Rows::Table(batch), Some(plan)) => {
                self.write_rows(plan, info.unit, &batch.columns, &Vec::from_iter(batch.live.set_indices()))
            }
            (Rows::Encoded { bytes, .. }, plan @ Some(_)) => {
                let open = Self::open(&mut self.open, &self.shared, plan, info.unit)?;
                let open = self.open.insert(open);
                open.encoder.iter_mut().for_each(|encoder| encoder.append(bytes));
                open.file.write(bytes)
            }
            (Rows::Rejects(rejects), None) => self.write_rejects(info, rejects),
            _ => unreachable!("rejects go to their own sink, and nothing else does"),
        }
    }

    fn write_rows(&mut self, plan: &SinkPlan, unit: u64, columns: &[ArrayRef], rows: &[usize]) -> Result<(), Fault> {
        if plan.is_immediate {
            plan.encode_rows(columns, rows, &mut self.buffer);
            let sent = self.shared.resources.committers.of(&plan.name).lock().send_now(plan, &self.buffer);
            return sent.map_err(|error| cannot("send to", &plan.config.destination().unwrap_or_default(), &error));
        } else if plan.spools() {
            millrace_formats::spool::write(&plan.schema, columns, rows, &mut self.buffer);
            let spool = self.take_spool(plan, unit)?;
            return self.spool.insert(spool).append(&self.buffer, rows.len());
        }
        let open = Self::open(&mut self.open, &self.shared, Some(plan), unit)?;
        let open = self.open.insert(open);
        match &mut open.encoder {
            Some(encoder) => encoder.encode(columns, rows, &mut self.buffer),
            None => plan.encode_rows(columns, rows, &mut self.buffer),
        }
        open.file.write(&self.buffer)
    }

    fn write_rejects(&mut self, info: &UnitInfo, rejects: &mut Rejects) -> Result<(), Fault> {
        let Shared { app, store, .. } = &*self.shared;
        let batch = self.last_rejects.filter(|(unit, _)| *unit == info.unit).map_or(0, |(_, batch)| batch + 1);
        self.last_rejects = Some((info.unit, batch));
        if !app.keep_rejects.is_zero()
            && let Some(held) = rejects.held(info, &self.shared)
        {
            store.hold((info.unit, batch), &held)?;
        }
        let lines = rejects.encoded.take().unwrap_or_else(|| rejects.encode(info));
        if lines.is_empty() {
            return Ok(());
        }
        let open = Self::open(&mut self.open, &self.shared, None, info.unit)?;
        self.open.insert(open).file.write(&lines)
    }

    fn seal(&mut self, unit: u64, sealing: Sealing) -> Result<Sealed, Fault> {
        let shared = self.shared.clone();
        let plan = shared.app.sinks.get(self.position);
        let spooling = plan.filter(|plan| plan.spools());
        match (sealing, spooling) {
            (Sealing::Sent(output), _) => Ok(Sealed { outputs: vec![output], ..Sealed::default() }),
            (Sealing::Keep(gathered), Some(plan)) => {
                let spool = self.spool.as_ref().expect("only a sink that has written is asked to keep");
                Ok(Sealed {
                    state_change: Some(spool.to_change(plan, gathered)),
                    unsynced: vec![spool.path.clone()],
                    ..Sealed::default()
                })
            }
            (Sealing::Files(files), Some(plan)) => {
                let spool = self.take_spool(plan, unit)?;
                let unsynced = spool.write_out(&shared.app, plan, unit, &files, || self.supervisor.working(None))?;
                let outputs = Vec::from_iter(files.into_iter().map(|file| file.output));
                self.spool =
                    spool.remainder(&shared.app, plan, unit, outputs.iter().map(|output| output.rows).sum())?;
                let state_change = plan.gather.map(|_| Change::Delete { key: connector_state::spool(&plan.name) });
                Ok(Sealed { outputs, state_change, unsynced, spent_spool: Some(spool.path), trail_end: None })
            }
            (Sealing::Files(mut files), None) => {
                let OutputFile { output, ends, .. } = files.remove(0);
                let Open { mut file, encoder, .. } =
                    self.open.take().expect("only a sink that has written is asked to seal");
                if let Some(encoder) = encoder {
                    file.write_with(|file| encoder.finish(ends.trailer.as_ref(), file))?;
                }
                Ok(Sealed { outputs: vec![output], unsynced: Vec::from_iter(file.seal()?), ..Sealed::default() })
            }
            (Sealing::Keep(_), None) => unreachable!("only a sink that gathers keeps rows"),
        }
    }
}

impl Actor for Sink {
    type Context = Context<Self>;
}

impl Handler<Write> for Sink {
    type Result = ();

    fn handle(&mut self, mut write: Write, context: &mut Context<Self>) {
        let written =
            self.supervisor.clone().work(write.info.file.as_ref(), || self.write(&write.info, &mut write.rows));
        write.queued.done(match &write.rows {
            Rows::Table(batch) => batch.live.count_set_bits(),
            Rows::Rejects(rejects) => rejects.lines.len(),
            Rows::Encoded { rows, .. } => *rows,
        });
        written.unwrap_or_else(|fault| self.supervisor.fail(fault, context));
    }
}

impl Handler<Seal> for Sink {
    type Result = ();

    fn handle(&mut self, Seal { unit, sealing, answer }: Seal, context: &mut Context<Self>) {
        match self.supervisor.clone().work(None, || self.seal(unit, sealing)) {
            // If the checkpointer is gone, no commit names the file, and recovery deletes it.
            Ok(sealed) => drop(answer.send(sealed)),
            Err(fault) => self.supervisor.fail(fault, context),
        }
    }
}
