//! The actor that takes units strictly in order, and does what operators ask between two of them.

use std::sync::Arc;

use actix::{Actor, ActorFutureExt, AtomicResponse, Context, Handler, Message, WrapFuture};
use millrace_checkpoint::Change;
use millrace_connectors::connector_state;
use millrace_connectors::fault::Fault;
use tokio::sync::{mpsc, oneshot};

use super::Sequencer;
use super::amending::Amended;
use super::correction::CorrectionError;
use super::replay::Replayed;
use crate::audit::{Amendment, Selection};
use crate::engine::budget::Reserve;
use crate::engine::script::Repeat;
use crate::engine::unit::{ChainMessage, UnitInput};
use crate::errors::RequestError;
use crate::observe::Queued;
use crate::supervisor::SupervisorLink;

/// The next unit, and the channel on which its chain sends its batches.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(in crate::engine) struct Take {
    pub(in crate::engine) input: UnitInput,
    pub(in crate::engine) repeat: Option<Arc<Repeat>>,
    pub(in crate::engine) reserve: Reserve,
    pub(in crate::engine) messages: mpsc::UnboundedReceiver<ChainMessage>,
    pub(in crate::engine) queued: Queued,
}

/// The last message of a generation. It is answered when every earlier unit has committed.
#[derive(Default, Message)]
#[rtype("Result<(), Fault>")]
pub(in crate::engine) struct Finish {
    /// The steps and sinks that must first emit all that they hold.
    pub(in crate::engine) flush: Vec<String>,
    /// Whether all the available input has been taken.
    pub(in crate::engine) is_caught_up: bool,
    /// Nothing falls due at the end of a rerun, whose time is not the present.
    pub(in crate::engine) ends_rerun: bool,
}

/// The next unit of a rerun, if that has no file to read.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(in crate::engine) struct RepeatUnit(pub(in crate::engine) Arc<Repeat>);

/// Commits the correction that has been prepared for this unit. It has an answer of its own, because it ends the
/// generation.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(in crate::engine) struct Correct {
    pub(in crate::engine) unit: u64,
    pub(in crate::engine) answer: oneshot::Sender<Result<(), CorrectionError>>,
}

/// Makes these steps and sinks emit all that they hold. It is answered after the commit.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(in crate::engine) struct Flush(pub(in crate::engine) Vec<String>);

/// Closes the windows and writes the gathered files that are due by now.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(in crate::engine) struct Tick;

/// Gives up the held rejects that have become too old.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(in crate::engine) struct ExpireRejects;

/// Replays these rejects. It is answered after the commit.
#[derive(Message)]
#[rtype("Result<Replayed, Fault>")]
pub(in crate::engine) struct Replay(pub(in crate::engine) Selection);

/// Edits or writes off rejects. It is answered after the commit.
#[derive(Message)]
#[rtype("Result<Result<Amended, RequestError>, Fault>")]
pub(in crate::engine) struct Amend(pub(in crate::engine) Amendment);

/// Answers whether there was such a sender.
#[derive(Message)]
#[rtype("Result<bool, Fault>")]
pub(in crate::engine) struct ForgetSender {
    pub(in crate::engine) source: String,
    pub(in crate::engine) sender: String,
}

pub(in crate::engine) struct SequencerActor {
    supervisor: SupervisorLink,
    /// The running handler takes it out, and puts it back when it is done.
    sequencer: Option<Sequencer>,
}

impl SequencerActor {
    pub(in crate::engine) fn new(sequencer: Sequencer) -> Self {
        Self { supervisor: sequencer.supervisor.clone(), sequencer: Some(sequencer) }
    }

    /// Does anything but take a unit. The earlier units do not wait for it.
    fn work<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(&mut Sequencer) -> Result<T, Fault> + 'static,
    ) -> AtomicResponse<Self, Result<T, Fault>> {
        self.handle_with(async |sequencer| {
            sequencer.end_commit()?;
            work(sequencer).await
        })
    }

    fn handle_with<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(&mut Sequencer) -> Result<T, Fault> + 'static,
    ) -> AtomicResponse<Self, Result<T, Fault>> {
        let mut sequencer = self.sequencer.take().expect("handlers run one at a time");
        let work = async move {
            let supervisor = sequencer.supervisor.clone();
            let result = supervisor.waiting_for_peers(work(&mut sequencer)).await;
            let result = sequencer.after_message(result);
            if matches!(result, Err(Fault::Retryable(_) | Fault::Fatal(_) | Fault::OnBehalf { .. } | Fault::Rollback)) {
                // The earlier units are not affected by the fault, so they commit first.
                supervisor.waiting_for_peers(sequencer.shared.budget.commits_done()).await;
            }
            (result, sequencer)
        };
        AtomicResponse::new(Box::pin(work.into_actor(self).map(|(result, sequencer), actor, context| {
            actor.sequencer = Some(sequencer);
            actor.supervisor.idle();
            actor.supervisor.check(result, context)
        })))
    }
}

impl Actor for SequencerActor {
    type Context = Context<Self>;
}

impl Handler<Take> for SequencerActor {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, unit: Take, _: &mut Context<Self>) -> Self::Result {
        self.handle_with(async |sequencer| sequencer.take(unit).await)
    }
}

impl Handler<RepeatUnit> for SequencerActor {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, RepeatUnit(repeat): RepeatUnit, _: &mut Context<Self>) -> Self::Result {
        self.work(async |sequencer| sequencer.repeat_unit(repeat).await)
    }
}

impl Handler<Correct> for SequencerActor {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, Correct { unit, answer }: Correct, _: &mut Context<Self>) -> Self::Result {
        self.work(async move |sequencer| sequencer.correct(unit, answer).await)
    }
}

impl Handler<Finish> for SequencerActor {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, finish: Finish, _: &mut Context<Self>) -> Self::Result {
        self.work(async move |sequencer| {
            if finish.is_caught_up {
                sequencer.expire_rejects().await?;
            }
            sequencer.finish(&finish).await
        })
    }
}

impl Handler<Flush> for SequencerActor {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, Flush(steps): Flush, _: &mut Context<Self>) -> Self::Result {
        self.work(async move |sequencer| sequencer.flush(&steps).await)
    }
}

impl Handler<Tick> for SequencerActor {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, _: Tick, _: &mut Context<Self>) -> Self::Result {
        self.work(async |sequencer| sequencer.tick().await)
    }
}

impl Handler<ExpireRejects> for SequencerActor {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, _: ExpireRejects, _: &mut Context<Self>) -> Self::Result {
        self.work(async |sequencer| sequencer.expire_rejects().await)
    }
}

impl Handler<Replay> for SequencerActor {
    type Result = AtomicResponse<Self, Result<Replayed, Fault>>;

    fn handle(&mut self, Replay(selection): Replay, _: &mut Context<Self>) -> Self::Result {
        self.work(async move |sequencer| sequencer.replay(&selection).await)
    }
}

impl Handler<Amend> for SequencerActor {
    type Result = AtomicResponse<Self, Result<Result<Amended, RequestError>, Fault>>;

    fn handle(&mut self, Amend(amendment): Amend, _: &mut Context<Self>) -> Self::Result {
        self.work(async move |sequencer| sequencer.amend(&amendment).await)
    }
}

impl Handler<ForgetSender> for SequencerActor {
    type Result = AtomicResponse<Self, Result<bool, Fault>>;

    fn handle(&mut self, ForgetSender { source, sender }: ForgetSender, _: &mut Context<Self>) -> Self::Result {
        self.work(async move |sequencer| {
            sequencer.all_committed().await?;
            let key = connector_state::sender(&source, &sender);
            sequencer.shared.store.change_notes(&[Change::Delete { key }])?;
            Ok(sequencer.pending.senders.remove(&(source, sender)).is_some())
        })
    }
}
