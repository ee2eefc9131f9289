//! The actor that holds one group's partition of a context's state.
//!
//! The sequencer numbers a group's tasks. They may arrive from any thread and in any order, and the group does them in
//! the order of their numbers.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message};
use millrace_checkpoint::{StepChanges, StoreError, fail_point};
use millrace_connectors::fault::Fault;
use millrace_operators::{ClosePlan, GroupInput, GroupOutput, GroupState, Reply};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::shared::Shared;
use super::unit::UnitInfo;
use crate::observe::Traffic;
use crate::supervisor::{SupervisorLink, on_behalf_of};

/// The state of each of the context's steps, by its position among the app's stateful steps.
struct Steps {
    states: BTreeMap<usize, GroupState>,
    shared: Arc<Shared>,
}

impl Steps {
    fn with<T>(&mut self, step: usize, work: impl FnOnce(&mut GroupState) -> T) -> T {
        let state = self.states.get_mut(&step).expect("a group is sent only the steps of its context");
        let before = state.memory();
        let result = work(state);
        self.shared.budget.record_state_memory(before, state.memory());
        result
    }

    fn save(&mut self) -> Result<Vec<StepChanges>, StoreError> {
        let positions = Vec::from_iter(self.states.keys().copied());
        let save = |position: usize| {
            let step = self.shared.app.graph.stateful_steps()[position].name().to_owned();
            Ok(StepChanges { step, changes: self.with(position, GroupState::save)? })
        };
        positions.into_iter().map(save).collect()
    }
}

type Work = Box<dyn FnOnce(&mut Steps) -> Result<(), StoreError> + Send>;

#[derive(Message)]
#[rtype("()")]
struct Task {
    number: u64,
    /// A save is for several units, and has none.
    info: Option<Arc<UnitInfo>>,
    work: Work,
}

pub(super) struct Partition {
    steps: Steps,
    next_number: u64,
    /// The tasks that have come before their turn.
    early: BTreeMap<u64, Task>,
}

impl Partition {
    pub(super) fn new(shared: &Arc<Shared>, context: usize, group: usize) -> Arc<Mutex<Self>> {
        let Shared { app, store, .. } = &**shared;
        let steps = app.graph.stateful_steps().iter().enumerate().filter(|(_, step)| step.context() == context);
        let state = |step| GroupState::new(&app.graph, step, group, store.clone(), app.state_memory);
        let steps = Steps { states: steps.map(|(step, _)| (step, state(step))).collect(), shared: shared.clone() };
        Arc::new(Mutex::new(Self { steps, next_number: 0, early: BTreeMap::new() }))
    }

    /// After a failure the number stays, so no further task runs on a state that is half changed.
    fn run(&mut self, Task { info, work, .. }: Task) -> Result<(), StoreError> {
        if let Some(info) = info {
            fail_point("context", &info.stem);
        }
        work(&mut self.steps)?;
        self.next_number += 1;
        Ok(())
    }
}

pub(super) struct Group {
    pub(super) supervisor: SupervisorLink,
    pub(super) partition: Arc<Mutex<Partition>>,
}

impl Actor for Group {
    type Context = Context<Self>;
}

impl Handler<Task> for Group {
    type Result = ();

    fn handle(&mut self, task: Task, context: &mut Context<Self>) {
        let partition = &mut *self.partition.lock();
        partition.early.insert(task.number, task);
        while let Some(task) = partition.early.remove(&partition.next_number) {
            let file = task.info.as_ref().and_then(|info| info.file.clone());
            if let Err(error) = self.supervisor.work(file.as_ref(), || partition.run(task)) {
                return self.supervisor.fail(error.into(), context);
            }
        }
    }
}

pub(super) struct GroupAddress {
    pub(super) name: String,
    pub(super) actor: Addr<Group>,
    pub(super) partition: Arc<Mutex<Partition>>,
    pub(super) traffic: Arc<Traffic>,
    /// Its share of the cores, for closing windows.
    pub(super) cores: usize,
}

/// The sequencer's end of a group's queue. Every task that it makes must be [started](NumberedTask::start).
pub(super) struct GroupQueue {
    group: Arc<GroupAddress>,
    next_number: u64,
}

/// A task that has its place in a group's queue.
pub(super) struct NumberedTask<T> {
    group: Arc<GroupAddress>,
    task: Task,
    answer: oneshot::Receiver<T>,
}

impl GroupQueue {
    pub(super) fn new(group: GroupAddress) -> Self {
        Self { group: Arc::new(group), next_number: 0 }
    }

    fn number<T: Send + 'static>(
        &mut self,
        info: Option<&Arc<UnitInfo>>,
        work: impl FnOnce(&mut Steps) -> Result<T, StoreError> + Send + 'static,
    ) -> NumberedTask<T> {
        let (sender, answer) = oneshot::channel();
        let work: Work = Box::new(|steps| work(steps).map(|result| drop(sender.send(result))));
        let task = Task { number: self.next_number, info: info.cloned(), work };
        self.next_number += 1;
        NumberedTask { group: self.group.clone(), task, answer }
    }

    /// `step` is a position among the app's stateful steps.
    pub(super) fn push(&mut self, step: usize, input: GroupInput, info: &Arc<UnitInfo>) -> NumberedTask<Reply> {
        let queued = self.group.traffic.enqueue();
        self.number(Some(info), move |steps| {
            steps.with(step, |state| state.push(&input)).inspect(|_| queued.done(input.row_count()))
        })
    }

    pub(super) fn close(
        &mut self,
        step: usize,
        plan: Arc<ClosePlan>,
        info: &Arc<UnitInfo>,
    ) -> NumberedTask<GroupOutput> {
        let cores = self.group.cores;
        self.number(Some(info), move |steps| steps.with(step, |state| state.close(&plan, cores)))
    }

    pub(super) fn save(&mut self) -> NumberedTask<Vec<StepChanges>> {
        self.number(None, Steps::save)
    }
}

impl<T> NumberedTask<T> {
    /// Waking a thread takes longer than a task that `is_small`. So that runs on this thread, if its turn has come.
    pub(super) fn start(self, is_small: bool) -> Result<oneshot::Receiver<T>, Fault> {
        let Self { group, task, answer } = self;
        let partition = is_small.then(|| group.partition.try_lock()).flatten();
        match partition.filter(|partition| partition.next_number == task.number) {
            Some(mut partition) => on_behalf_of(&group.name, || Ok(partition.run(task)?))?,
            None => group.actor.do_send(task),
        }
        Ok(answer)
    }
}

/// Starts the tasks, and returns their results in the same order.
pub(super) async fn run_all<T>(tasks: Vec<NumberedTask<T>>, is_small: bool) -> Result<Vec<T>, Fault> {
    let answers = tasks.into_iter().map(|task| task.start(is_small)).collect::<Result<Vec<_>, _>>()?;
    let mut results = Vec::with_capacity(answers.len());
    // The last to start is likely the last to end, so this thread is seldom woken more than once.
    for answer in answers.into_iter().rev() {
        results.push(answer.await.map_err(|_| Fault::PeerGone)?);
    }
    results.reverse();
    Ok(results)
}
