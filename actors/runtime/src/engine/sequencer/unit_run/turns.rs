//! Leads a unit's passes through the contexts, many at once.
//!
//! A pass needs the sequencer only for a short turn at each router, when it settles, and when its results go to the
//! sinks. Passes take each of these turns in their order, so the output does not depend on which is faster.

use std::collections::VecDeque;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use millrace_connectors::fault::Fault;
use millrace_operators::{GroupInput, MAX_OPEN_PASSES, Outlooks, Reply};

use super::UnitRun;
use super::flight::{Arrival, Departure, Flight};
use crate::engine::budget::Permit;
use crate::engine::context::{NumberedTask, run_all};
use crate::engine::sequencer::{SMALL_RECORDS, Sequencer};

/// Enough that a worker has something to do while its other passes wait for a group.
const PASSES_PER_WORKER: usize = 3;

#[derive(Default)]
pub(super) struct OpenPasses {
    /// The oldest first.
    passes: VecDeque<OpenPass>,
    /// The number of the oldest.
    first: u64,
    underway: FuturesUnordered<LocalBoxFuture<'static, (u64, Result<Arrival, Fault>)>>,
    /// Whether any pass of the unit has been too large for the sequencer to do alone.
    pub(super) has_had_large: bool,
}

struct OpenPass {
    /// The first turn that it may still need.
    next_turn: usize,
    /// `None` while it is underway.
    arrival: Option<Arrival>,
    is_small: bool,
    permit: Permit,
}

impl Arrival {
    /// The turns are numbered in the order in which a pass takes them.
    fn turn(&self) -> usize {
        match self {
            Self::Router(position, _) => *position,
            Self::End(_) => usize::MAX - 1,
            Self::Finished(_) => usize::MAX,
        }
    }
}

impl UnitRun<'_> {
    fn most_open_passes(&self) -> usize {
        let Sequencer { shared, downstream, .. } = &*self.sequencer;
        match &downstream.workers {
            _ if shared.app.graph.stateful_steps().iter().any(|step| step.closes_within_units()) => 1,
            workers => (PASSES_PER_WORKER * workers.as_ref().map_or(1, |it| it.count())).min(MAX_OPEN_PASSES as usize),
        }
    }

    /// Begins a pass. Its results reach the sinks after those of all earlier passes.
    pub(super) async fn depart(&mut self, departure: Departure, permit: Permit) -> Result<(), Fault> {
        self.finish_passes_above(self.most_open_passes() - 1).await?;
        self.sequencer.supervisor.working(self.info.file.as_ref());
        let records = departure.records();
        let is_small = records < SMALL_RECORDS && self.open.passes.is_empty();
        self.open.has_had_large |= !is_small;
        self.rows_run += records;
        let number = self.open.first + self.open.passes.len() as u64;
        self.open.passes.push_back(OpenPass { next_turn: 0, arrival: None, is_small, permit });
        let reading_unit = match &departure {
            Departure::Pass { origin, .. } => self.reading_unit(origin),
            Departure::Emitted { .. } => self.info.unit,
        };
        let outlooks = Outlooks::of(&self.sequencer.pending.routers, self.now);
        let scope = self.scope.clone();
        self.start(number, records, async move { scope.begin(departure, number, &outlooks, reading_unit) });
        if is_small { self.finish_passes_above(0).await } else { Ok(()) }
    }

    fn start(
        &mut self,
        number: u64,
        records: usize,
        stretch: impl Future<Output = Result<Arrival, Fault>> + Send + 'static,
    ) {
        let is_small = self.open.passes[(number - self.open.first) as usize].is_small;
        let numbered = move |arrival| (number, arrival);
        self.open.underway.push(match self.sequencer.downstream.workers.as_ref().filter(|_| !is_small) {
            Some(workers) => workers.run(records, stretch).map(numbered).boxed_local(),
            None => stretch.map(numbered).boxed_local(),
        });
    }

    /// Awaits `work`, and meanwhile gives the open passes their turns.
    pub(in crate::engine::sequencer) async fn meanwhile<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Fault> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                Some((number, arrival)) = self.open.underway.next() => self.arrive(number, arrival?).await,
                result = &mut work => return Ok(result),
            }
        }
    }

    /// Waits until at most so many passes are open.
    async fn finish_passes_above(&mut self, most: usize) -> Result<(), Fault> {
        while self.open.passes.len() > most {
            let (number, arrival) = self.open.underway.next().await.expect("the oldest pass never waits for its turn");
            self.arrive(number, arrival?).await;
        }
        Ok(())
    }

    /// Waits until no pass is open, and the groups know of all keys that the passes have released.
    pub(in crate::engine::sequencer) async fn finish_passes(&mut self) -> Result<(), Fault> {
        self.finish_passes_above(0).await?;
        for position in 0..self.sequencer.pending.routers.len() {
            let inputs = self.sequencer.pending.routers[position].take_releases();
            run_all(self.number_pushes(position, inputs), true).await?;
        }
        Ok(())
    }

    fn number_pushes(&mut self, position: usize, inputs: Vec<(usize, GroupInput)>) -> Vec<NumberedTask<Reply>> {
        let Sequencer { shared, downstream, .. } = &mut *self.sequencer;
        let groups = &mut downstream.contexts[shared.app.graph.stateful_steps()[position].context()];
        inputs.into_iter().map(|(group, input)| groups[group].push(position, input, &self.info)).collect()
    }

    /// Notes where a pass has arrived, and gives all passes the turns that have come.
    async fn arrive(&mut self, number: u64, arrival: Arrival) {
        let pass = &mut self.open.passes[(number - self.open.first) as usize];
        pass.next_turn = arrival.turn();
        pass.arrival = Some(arrival);
        while let Some(OpenPass { arrival: Some(Arrival::Finished(result)), permit, .. }) =
            self.open.passes.pop_front_if(|pass| matches!(pass.arrival, Some(Arrival::Finished(_))))
        {
            self.open.first += 1;
            self.take_result(*result, permit).await;
        }
        // No earlier pass needs any turn before this one.
        let mut free_until = usize::MAX;
        for at in 0..self.open.passes.len() {
            let pass = &mut self.open.passes[at];
            if let Some(arrival) = pass.arrival.take_if(|arrival| arrival.turn() < free_until) {
                pass.next_turn += 1;
                self.take_turn(at, arrival);
            }
            free_until = free_until.min(self.open.passes[at].next_turn);
        }
    }

    fn take_turn(&mut self, at: usize, arrival: Arrival) {
        let number = self.open.first + at as u64;
        let is_small = self.open.passes[at].is_small;
        let scope = self.scope.clone();
        let Sequencer { shared, pending, downstream, .. } = &mut *self.sequencer;
        match arrival {
            Arrival::Router(position, mut flight) => {
                let inputs = flight.pass.admit(&mut pending.routers);
                let tasks = self.number_pushes(position, inputs);
                self.start(number, 0, async move { scope.push(flight, tasks, is_small).await });
            }
            Arrival::End(flight) => {
                let Flight { pass, origin, emission } = *flight;
                let pass = pass.settle(&shared.app.graph, &mut pending.routers);
                shared.stats.samples.lock().observe(&pass, self.info.path.as_deref(), |row| origin.number(row));
                let encodes = !is_small && downstream.workers.is_some();
                self.start(number, 0, async move { Ok(scope.finish(Flight { pass, origin, emission }, encodes)) });
            }
            Arrival::Finished(_) => unreachable!("only the oldest pass may give its results"),
        }
    }
}
