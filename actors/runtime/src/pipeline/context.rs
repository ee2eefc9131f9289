//! The actor that holds one group's share of a context's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};
use millrace_checkpoint::AppStore;
use millrace_operators::{Bucket, Ended, GroupState, Refusal, Share};

use crate::App;
use crate::fault::Fault;
use crate::supervisor::Life;

/// Steps are named by their position among the app's stateful steps.
#[derive(Message)]
#[rtype("Result<Vec<Refusal>, Fault>")]
pub(super) struct Push {
    pub(super) step: usize,
    pub(super) share: Share,
}

#[derive(Message)]
#[rtype("Result<Ended, Fault>")]
pub(super) struct EndUnit {
    pub(super) step: usize,
    pub(super) closing: Arc<[Bucket]>,
}

pub(super) struct Group {
    life: Life,
    steps: BTreeMap<usize, GroupState>,
}

impl Group {
    pub(super) fn new(life: Life, app: &App, (context, group): (usize, usize), store: Arc<AppStore>) -> Self {
        let steps = app.graph.stateful_steps().iter().enumerate().filter(|(_, step)| step.context() == context);
        let steps = steps.map(|(position, step)| (position, GroupState::new(step.clone(), group, store.clone())));
        Self { life, steps: steps.collect() }
    }

    fn step(&mut self, position: usize) -> &mut GroupState {
        self.steps.get_mut(&position).expect("a group is sent only the steps of its context")
    }
}

impl Actor for Group {
    type Context = Context<Self>;
}

impl Handler<Push> for Group {
    type Result = Result<Vec<Refusal>, Fault>;

    fn handle(&mut self, Push { step, share }: Push, context: &mut Context<Self>) -> Self::Result {
        let refusals = self.step(step).push(&share);
        self.life.check(refusals.map_err(Fault::from), context)
    }
}

impl Handler<EndUnit> for Group {
    type Result = Result<Ended, Fault>;

    fn handle(&mut self, EndUnit { step, closing }: EndUnit, context: &mut Context<Self>) -> Self::Result {
        let ended = self.step(step).end_unit(&closing);
        self.life.check(ended.map_err(Fault::from), context)
    }
}
