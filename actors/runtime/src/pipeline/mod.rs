//! One app's actors, and how they are wired.
//!
//! ```text
//! ingestion -> chains -> sequencer -> sinks
//!                          |  ^         |
//!                          v  |         v
//!                       contexts   checkpointer
//! ```

mod backlog;
mod budget;
mod chain;
mod checkpointer;
mod context;
mod dispatcher;
mod duplicates;
mod expiry;
mod handover;
mod ingestion;
mod order;
mod outputs;
mod rejects;
mod replay;
mod revisions;
mod sequencer;
mod sink;
mod standing;
mod suspects;
mod tailing;
mod taps;
mod timekeeper;
mod unit;
mod unit_run;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all, try_join_all};
use millrace_checkpoint::AppStore;
use tokio::sync::watch;

use crate::app::{Inlet, names};
use crate::fault::Fault;
use crate::files::identity::Sighted;
use crate::files::staging::Syncer;
use crate::inlets::Opening;
use crate::server::{Mode, Work};
use crate::supervisor::{Generation, Memory, Policy, Pulse, Team, address};
use crate::watch::Traffics;
use crate::{App, state};
use backlog::Backlog;
use budget::Budget;
use chain::Chain;
use checkpointer::Checkpointer;
use context::Group;
use dispatcher::Dispatcher;
use ingestion::{Ingest, Ingestion};
use order::{Ahead, Order};
use sequencer::{Finish, Replay, Sequencer, Tick};
use sink::Sink;
use unit_run::Downstream;

pub(crate) use budget::Queues;
pub(crate) use handover::waiting as waiting_handovers;
pub use replay::Replayed;
pub(crate) use standing::Standing;
pub(crate) use taps::Post;

/// How often steps are asked whether time alone has made anything due; more often where one goes by arrival.
const TICK: Duration = Duration::from_millis(250);
const CLOCK_TICK: Duration = Duration::from_millis(20);
const DRAIN_PATIENCE: Duration = Duration::from_secs(10);

/// What the actors of one generation have in common.
struct Shared {
    app: Arc<App>,
    store: Arc<AppStore>,
    budget: Arc<Budget>,
    standing: Arc<Standing>,
    traffic: Traffics,
    backlog: Backlog,
}

pub(crate) struct Pipeline {
    standing: Arc<Standing>,
    mode: Mode,
    is_first_generation: bool,
    has_recovered: bool,
}

pub(crate) struct Recovered {
    shared: Arc<Shared>,
    ahead: Ahead,
}

impl Pipeline {
    pub(crate) fn new(standing: Arc<Standing>, mode: Mode) -> Self {
        Self { standing, mode, is_first_generation: true, has_recovered: false }
    }
}

/// Starts everything that the sequencer sends to.
fn start_downstream(shared: &Arc<Shared>, generation: &mut Generation) -> Result<Downstream, Fault> {
    let (checkpointer, unstarted) = address(names::checkpointer(&shared.app));
    let its_shared = shared.clone();
    let syncer = Syncer::open(&shared.app.workplace)?;
    generation.start(unstarted, |life| Checkpointer::new(life, its_shared, syncer))?;

    let mut sinks = Vec::new();
    for (position, name) in names::sinks(&shared.app).into_iter().enumerate() {
        let (sink, unstarted) = address(name);
        let shared = shared.clone();
        generation.start(unstarted, move |life| Sink::new(life, shared, position))?;
        sinks.push(sink);
    }
    let mut contexts = Vec::new();
    for (context, group_names) in names::contexts(&shared.app).into_iter().enumerate() {
        let mut groups = Vec::new();
        for (position, name) in group_names.into_iter().enumerate() {
            let (group, unstarted) = address(name);
            let shared = shared.clone();
            generation.start(unstarted, move |life| Group::new(life, &shared, (context, position)))?;
            groups.push(group);
        }
        contexts.push(groups);
    }
    Ok(Downstream { contexts, sinks, checkpointer })
}

fn start_chains(shared: &Arc<Shared>, generation: &mut Generation) -> Result<Vec<Addr<Chain>>, Fault> {
    let start = |(number, name)| {
        let (chain, unstarted) = address(name);
        let shared = shared.clone();
        generation.start(unstarted, move |life| Chain::new(life, shared, number)).map(|()| chain)
    };
    names::chains(&shared.app).into_iter().enumerate().map(start).collect()
}

impl Team for Pipeline {
    type Prepared = Recovered;

    fn members(&self) -> Vec<(String, Policy)> {
        let app = self.standing.app();
        names::all(&app).into_iter().map(|name| (name.clone(), app.policy(&name))).collect()
    }

    fn prepare(&mut self, pulse: Pulse) -> impl FnOnce() -> Result<Recovered, Fault> + Send + 'static {
        let standing = self.standing.clone();
        let is_first = std::mem::take(&mut self.is_first_generation);
        let is_start = !self.has_recovered;
        let opening = match &self.mode {
            Mode::Serve => Opening::All,
            Mode::Once { work: Work::WhatIsThere, .. } => Opening::StandardInput,
            Mode::Once { .. } => Opening::None,
        };
        let shares_thread = standing.versions().iter().any(|app| app.reads_on_immediate_thread());
        let started = if shares_thread { standing.inlets.start_shared_thread() } else { Ok(()) };
        move || {
            started.map_err(Fault::no_thread)?;
            let store = standing.open_store(is_first)?;
            let app = standing.app();
            let budget = Arc::<Budget>::default();
            standing.samples.lock().follow(&app);
            // First, so that senders are heard while a destination is down.
            standing.inlets.recover(&app, &store, standing.state(), &standing.incidents)?;
            standing.inlets.adopt(&app, &store, standing.state(), opening)?;
            standing.outlets.report_to(pulse);
            let recovered = state::recover(&app, &store, &standing.outlets, is_start);
            standing.streams.recover(&app)?;
            recovered?;
            standing.count(&app, &store)?;
            *standing.budget.lock() = budget.clone();
            standing.caught_up.lock().clear();
            let ahead = Ahead::load(&app, &store)?;
            *standing.meters.lock() = ahead.meters.clone();
            let traffic = Traffics::of(&app, &mut standing.traffic.lock());
            let backlog = Backlog::new(&app);
            Ok(Recovered { ahead, shared: Arc::new(Shared { app, store, budget, standing, traffic, backlog }) })
        }
    }

    fn start(
        &mut self,
        Recovered { shared, ahead }: Recovered,
        generation: &mut Generation,
        mut wind_down: watch::Receiver<bool>,
    ) -> Result<LocalBoxFuture<'static, Result<(), Fault>>, Fault> {
        self.has_recovered = true;
        let inlets_thread = self.standing.inlets.shared_thread(&shared.app);
        generation.place(shared.app.threads(), shared.app.immediate_thread().zip(inlets_thread));
        generation.allow_sockets(shared.app.has_clients());
        let downstream = start_downstream(&shared, generation)?;
        let (sequencer, unstarted) = address(names::sequencer(&shared.app));
        let its_shared = shared.clone();
        let its_wind_down = wind_down.clone();
        generation.start(unstarted, move |life| {
            Sequencer::new(Order { life, shared: its_shared, downstream, wind_down: its_wind_down, ahead })
        })?;
        self.standing.sequencer.send_replace(Some(sequencer.downgrade()));

        let dispatcher = Arc::new(Dispatcher::new(
            shared.clone(),
            start_chains(&shared, generation)?,
            sequencer.clone(),
            wind_down.clone(),
        ));
        let mut sources = Vec::new();
        for (source, name) in names::ingestions(&shared.app).into_iter().enumerate() {
            let (ingestion, unstarted) = address(name);
            let dispatcher = dispatcher.clone();
            generation.start(unstarted, move |life| Ingestion::new(life, dispatcher, source))?;
            sources.push(ingestion);
        }

        let mode = self.mode.clone();
        let work = async move {
            let finish = tokio::select! {
                // The sources start even if the server is ending already, since the drain waits for their records.
                biased;
                finish = take_input(&dispatcher, &sources, &sequencer, mode) => finish?,
                _ = wind_down.wait_for(|is_time| *is_time) => Finish::default(),
            };
            drain(&shared).await;
            sequencer.send(finish).await?
        };
        Ok(work.boxed_local())
    }

    fn progress(&self) -> (u64, bool) {
        let totals = self.standing.totals.lock();
        (
            totals.committed_files + totals.duplicate_files + totals.failed_files + totals.records.read,
            self.standing.has_work(),
        )
    }

    fn blame(&mut self, file: &Sighted, panic: &str) -> Option<String> {
        self.standing.suspects.lock().blame(file, panic)
    }

    fn remember(&self, memory: Memory) {
        self.standing.replica.iter().for_each(|replica| replica.remember(memory.clone()));
    }
}

/// Where the server ends, this waits for what the sockets have brought to commit. What cannot is parked later.
async fn drain(Shared { app, standing, .. }: &Shared) {
    if standing.is_ending() && standing.may_take_input(app) {
        let standing = standing.clone();
        let emptied = async {
            // Aside, since a reader may share its thread with a sink that is stalled, and other apps have this one.
            let basins = tokio::task::spawn_blocking(move || standing.inlets.close()).await.unwrap_or_default();
            join_all(basins.iter().map(|basin| basin.emptied())).await
        };
        let _ = tokio::time::timeout(DRAIN_PATIENCE, emptied).await;
    }
}

/// Ends when all input has been handed to the sequencer, with what is to follow it.
async fn take_input(
    dispatcher: &Dispatcher,
    sources: &[Addr<Ingestion>],
    sequencer: &Addr<Sequencer>,
    mode: Mode,
) -> Result<Finish, Fault> {
    let Mode::Once { work, flush } = mode else {
        // Until a source has looked, one with a lower priority must assume that it has files.
        (0..sources.len()).for_each(|source| dispatcher.set_waiting(source, true));
        sources.iter().for_each(|source| source.do_send(Ingest::Always));
        return tokio::select! {
            ended = keep_time(&dispatcher.shared, sequencer) => ended,
            fault = expiry::watch(&dispatcher.shared, sequencer) => Err(fault),
        };
    };
    let is_caught_up = matches!(work, Work::WhatIsThere);
    match work {
        Work::WhatIsThere => {
            // One source after the other, so that the same files always give the same units.
            let mut sources = Vec::from_iter(sources.iter().zip(&dispatcher.shared.app.sources));
            sources.sort_by_key(|(_, source)| Reverse(source.intake.priority));
            let take = async |(ingestion, _): (&Addr<Ingestion>, _)| ingestion.send(Ingest::WhatIsThere).await?;
            // But for imports: one ends only with its exporter, which may be waiting for room in another.
            let (imports, others): (Vec<_>, Vec<_>) =
                sources.into_iter().partition(|(_, source)| matches!(source.inlet, Some(Inlet::Import { .. })));
            for source in others {
                take(source).await?;
            }
            try_join_all(imports.into_iter().map(take)).await?;
        }
        Work::Files(files) => {
            for alike in files.chunk_by(|one, next| one.source == next.source) {
                sources[alike[0].source].send(Ingest::Only(alike.to_vec())).await??;
            }
        }
        Work::Replay(selection) => _ = sequencer.send(Replay(selection)).await??,
    }
    Ok(Finish { flush, is_caught_up })
}

/// Ends only with a fault.
async fn keep_time(Shared { app, backlog, .. }: &Shared, sequencer: &Addr<Sequencer>) -> Result<Finish, Fault> {
    let steps = app.graph.stateful_steps();
    if steps.is_empty() && app.sinks.iter().all(|sink| sink.gather.is_none()) && app.exports().next().is_none() {
        return std::future::pending().await;
    }
    let period = if steps.iter().any(|step| step.reads_the_clock()) { CLOCK_TICK } else { TICK };
    loop {
        tokio::time::sleep(period).await;
        backlog.behind(async || sequencer.send(Tick).await).await??;
    }
}
