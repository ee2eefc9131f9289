//! The actor that takes units strictly in order, and does what operators ask between two of them.

use actix::{Actor, ActorFutureExt, AtomicResponse, Context, Handler, Message, WrapFuture};
use millrace_checkpoint::Change;
use tokio::sync::mpsc;

use super::budget::Reserve;
use super::order::Order;
use super::replay::Replayed;
use super::unit::{Claim, Piece};
use crate::audit::Selection;
use crate::fault::Fault;
use crate::notes;
use crate::supervisor::Life;
use crate::watch::Queued;

/// The next unit, and what its chain is making of it.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(super) struct Take {
    pub(super) claim: Claim,
    pub(super) reserve: Reserve,
    pub(super) pieces: mpsc::UnboundedReceiver<Piece>,
    pub(super) queued: Queued,
}

/// Answered when every unit before it has committed.
#[derive(Default, Message)]
#[rtype("Result<(), Fault>")]
pub(super) struct Finish {
    /// The steps that must first give out all that they hold.
    pub(super) flush: Vec<String>,
    /// Whether all input that there is has been taken.
    pub(super) is_caught_up: bool,
}

/// Answered when all that these steps and sinks hold has been given out, and has committed.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(super) struct Flush(pub(super) Vec<String>);

/// Time has passed.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(super) struct Tick;

/// Time has passed, and held rejects may have become too old.
#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(super) struct ExpireRejects;

/// Answered when what came of these rejects has committed.
#[derive(Message)]
#[rtype("Result<Replayed, Fault>")]
pub(super) struct Replay(pub(super) Selection);

/// By source and name. Answers whether there was such a sender.
#[derive(Message)]
#[rtype("Result<bool, Fault>")]
pub(super) struct ForgetSender(pub(super) (String, String));

pub(super) struct Sequencer {
    life: Life,
    /// Lent to the handler that is running.
    order: Option<Order>,
}

impl Sequencer {
    pub(super) fn new(order: Order) -> Self {
        Self { life: order.life.clone(), order: Some(order) }
    }

    fn work<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(&mut Order) -> Result<T, Fault> + 'static,
    ) -> AtomicResponse<Self, Result<T, Fault>> {
        let mut order = self.order.take().expect("handlers run one at a time");
        let work = async move {
            let life = order.life.clone();
            let result = life.among_others(work(&mut order)).await;
            if matches!(result, Err(Fault::Surroundings(_) | Fault::Fatal(_) | Fault::Rollback)) {
                // The units before this one are sound.
                life.among_others(order.shared.budget.commits_done()).await;
            }
            (result, order)
        };
        AtomicResponse::new(Box::pin(work.into_actor(self).map(|(result, order), sequencer, context| {
            sequencer.order = Some(order);
            sequencer.life.idle();
            sequencer.life.check(result, context)
        })))
    }
}

impl Actor for Sequencer {
    type Context = Context<Self>;
}

impl Handler<Take> for Sequencer {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, unit: Take, _: &mut Context<Self>) -> Self::Result {
        self.work(async |order| order.take(unit).await)
    }
}

impl Handler<Finish> for Sequencer {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, finish: Finish, _: &mut Context<Self>) -> Self::Result {
        self.work(async move |order| {
            if finish.is_caught_up {
                order.expire_rejects().await?;
            }
            order.finish(&finish).await
        })
    }
}

impl Handler<Flush> for Sequencer {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, Flush(steps): Flush, _: &mut Context<Self>) -> Self::Result {
        self.work(async move |order| order.flush(&steps).await)
    }
}

impl Handler<Tick> for Sequencer {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, _: Tick, _: &mut Context<Self>) -> Self::Result {
        self.work(async |order| order.tick().await)
    }
}

impl Handler<ExpireRejects> for Sequencer {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, _: ExpireRejects, _: &mut Context<Self>) -> Self::Result {
        self.work(async |order| order.expire_rejects().await)
    }
}

impl Handler<Replay> for Sequencer {
    type Result = AtomicResponse<Self, Result<Replayed, Fault>>;

    fn handle(&mut self, Replay(selection): Replay, _: &mut Context<Self>) -> Self::Result {
        self.work(async move |order| order.replay(&selection).await)
    }
}

impl Handler<ForgetSender> for Sequencer {
    type Result = AtomicResponse<Self, Result<bool, Fault>>;

    fn handle(&mut self, ForgetSender(sender): ForgetSender, _: &mut Context<Self>) -> Self::Result {
        self.work(async move |order| {
            order.all_committed().await?;
            order.shared.store.change_notes(&[Change::Delete { key: notes::sender(&sender.0, &sender.1) }])?;
            Ok(order.ahead.senders.remove(&sender).is_some())
        })
    }
}
