//! The actor that writes the trail. The sequencer only hands it shared columns, so the packing and hashing run here.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};
use tokio::sync::oneshot;

use super::budget::Permit;
use super::sink::Sealed;
use super::unit::UnitInfo;
use crate::observe::Queued;
use crate::supervisor::SupervisorLink;
use crate::trail::{FinishedPass, TrailWriter, UnitEnd};

#[derive(Message)]
#[rtype("()")]
pub(super) struct Append {
    pub(super) info: Arc<UnitInfo>,
    pub(super) pass: FinishedPass,
    pub(super) _permit: Arc<Permit>,
    pub(super) queued: Queued,
}

/// Ends a unit, after its last `Append`.
#[derive(Message)]
#[rtype("()")]
pub(super) struct SealTrail {
    pub(super) end: UnitEnd,
    pub(super) answer: oneshot::Sender<Sealed>,
}

pub(super) struct TrailActor {
    pub(super) supervisor: SupervisorLink,
    pub(super) writer: TrailWriter,
}

impl Actor for TrailActor {
    type Context = Context<Self>;
}

impl Handler<Append> for TrailActor {
    type Result = ();

    fn handle(&mut self, append: Append, context: &mut Context<Self>) {
        let written =
            self.supervisor.work(append.info.file.as_ref(), || self.writer.add(append.info.unit, &append.pass));
        append.queued.done(append.pass.records);
        written.unwrap_or_else(|fault| self.supervisor.fail(fault, context));
    }
}

impl Handler<SealTrail> for TrailActor {
    type Result = ();

    fn handle(&mut self, SealTrail { end, answer }: SealTrail, context: &mut Context<Self>) {
        match self.supervisor.work(None, || self.writer.end_unit(end)) {
            // If the checkpointer is gone, no commit names these frames, and recovery removes them.
            Ok(end) => drop(answer.send(Sealed { trail_end: Some(end), ..Sealed::default() })),
            Err(fault) => self.supervisor.fail(fault, context),
        }
    }
}
