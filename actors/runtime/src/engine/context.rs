//! The actor that holds one group's partition of a context's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};
use millrace_checkpoint::fail_point;
use millrace_connectors::fault::Fault;
use millrace_operators::{ClosePlan, GroupInput, GroupOutput, GroupState, Reply};

use super::budget::Budget;
use super::shared::Shared;
use super::unit::UnitInfo;
use crate::observe::Queued;
use crate::supervisor::SupervisorLink;

/// Rows for one stateful step. `step` is its position among the app's stateful steps.
#[derive(Message)]
#[rtype("Result<Reply, Fault>")]
pub(super) struct Push {
    pub(super) step: usize,
    pub(super) group_input: GroupInput,
    pub(super) info: Arc<UnitInfo>,
    pub(super) queued: Queued,
}

#[derive(Message)]
#[rtype("Result<GroupOutput, Fault>")]
pub(super) struct EndUnit {
    pub(super) step: usize,
    pub(super) close_plan: Arc<ClosePlan>,
    pub(super) info: Arc<UnitInfo>,
}

pub(super) struct Group {
    supervisor: SupervisorLink,
    steps: BTreeMap<usize, GroupState>,
    budget: Arc<Budget>,
}

impl Group {
    pub(super) fn new(
        supervisor: SupervisorLink,
        Shared { app, store, budget, .. }: &Shared,
        context: usize,
        group: usize,
    ) -> Self {
        let steps = app.graph.stateful_steps().iter().enumerate().filter(|(_, step)| step.context() == context);
        let steps =
            steps.map(|(step, _)| (step, GroupState::new(&app.graph, step, group, store.clone(), app.state_memory)));
        Self { supervisor, steps: steps.collect(), budget: budget.clone() }
    }

    fn work<T>(&mut self, step: usize, info: &UnitInfo, work: impl FnOnce(&mut GroupState) -> T) -> T {
        let state = self.steps.get_mut(&step).expect("a group is sent only the steps of its context");
        self.supervisor.work(info.file.as_ref(), || {
            fail_point("context", &info.stem);
            let before = state.memory();
            let result = work(state);
            self.budget.record_state_memory(before, state.memory());
            result
        })
    }
}

impl Actor for Group {
    type Context = Context<Self>;
}

impl Handler<Push> for Group {
    type Result = Result<Reply, Fault>;

    fn handle(&mut self, Push { step, group_input, info, queued }: Push, context: &mut Context<Self>) -> Self::Result {
        let reply = self.work(step, &info, |state| state.push(&group_input));
        queued.done(group_input.row_count());
        self.supervisor.check(reply.map_err(Fault::from), context)
    }
}

impl Handler<EndUnit> for Group {
    type Result = Result<GroupOutput, Fault>;

    fn handle(&mut self, EndUnit { step, close_plan, info }: EndUnit, context: &mut Context<Self>) -> Self::Result {
        let ended = self.work(step, &info, |state| state.end_unit(&close_plan));
        self.supervisor.check(ended.map_err(Fault::from), context)
    }
}
