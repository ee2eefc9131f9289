//! One app's actors, and how they are wired.
//!
//! ```text
//! ingestion -> chains -> sequencer -> sinks
//!                          |  ^         |
//!                          v  |         v
//!                       contexts   checkpointer
//! ```

mod budget;
mod chain;
mod checkpointer;
mod context;
mod ingestion;
mod rejects;
mod sequencer;
mod sink;
mod standing;
mod suspects;
mod unit;
mod unit_run;

use std::sync::Arc;

use actix::Addr;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::AppStore;
use millrace_operators::Router;
use tokio::sync::watch;

use crate::app::names;
use crate::fault::Fault;
use crate::files::identity::Sighted;
use crate::files::staging::Syncer;
use crate::server::Mode;
use crate::supervisor::{Generation, Policy, Team, address};
use crate::{App, state};
use budget::Budget;
use chain::Chain;
use checkpointer::Checkpointer;
use context::Group;
use ingestion::{Dispatcher, Ingestion, TakeWhatIsThere, Watch};
use sequencer::{Finish, Sequencer};
use sink::Sink;
use unit_run::Downstream;

pub(crate) use budget::Queues;
pub(crate) use standing::Standing;

/// What the actors of one generation have in common.
struct Shared {
    app: Arc<App>,
    store: Arc<AppStore>,
    budget: Arc<Budget>,
    standing: Arc<Standing>,
}

pub(crate) struct Pipeline {
    standing: Arc<Standing>,
    mode: Mode,
    is_first_generation: bool,
    has_recovered: bool,
}

pub(crate) struct Recovered {
    shared: Arc<Shared>,
    routers: Vec<Router>,
}

impl Pipeline {
    pub(crate) fn new(standing: Arc<Standing>, mode: Mode) -> Self {
        Self { standing, mode, is_first_generation: true, has_recovered: false }
    }
}

/// Starts everything that the sequencer sends to.
fn start_downstream(shared: &Arc<Shared>, generation: &mut Generation) -> Result<Downstream, Fault> {
    let ((checkpointer, unstarted), its_shared) = (address(names::checkpointer(&shared.app)), shared.clone());
    let syncer = Syncer::open(&shared.app.output)?;
    generation.start(unstarted, |life| Checkpointer::new(life, its_shared, syncer))?;

    let mut sinks = Vec::new();
    for (position, name) in names::sinks(&shared.app).into_iter().enumerate() {
        let ((sink, unstarted), app) = (address(name), shared.app.clone());
        generation.start(unstarted, move |life| Sink::new(life, &app, position))?;
        sinks.push(sink);
    }
    let mut contexts = Vec::new();
    for (context, group_names) in names::contexts(&shared.app).into_iter().enumerate() {
        let mut groups = Vec::new();
        for (position, name) in group_names.into_iter().enumerate() {
            let ((group, unstarted), shared) = (address(name), shared.clone());
            generation.start(unstarted, move |life| Group::new(life, &shared, (context, position)))?;
            groups.push(group);
        }
        contexts.push(groups);
    }
    Ok(Downstream { contexts, sinks, checkpointer })
}

fn start_chains(shared: &Arc<Shared>, generation: &mut Generation) -> Result<Vec<Addr<Chain>>, Fault> {
    let start = |name| {
        let ((chain, unstarted), shared) = (address(name), shared.clone());
        generation.start(unstarted, |life| Chain::new(life, shared)).map(|()| chain)
    };
    names::chains(&shared.app).into_iter().map(start).collect()
}

impl Team for Pipeline {
    type Prepared = Recovered;

    fn members(&self) -> Vec<(String, Policy)> {
        let app = self.standing.app();
        names::all(&app).into_iter().map(|name| (name.clone(), app.policy(&name))).collect()
    }

    fn prepare(&mut self) -> impl FnOnce() -> Result<Recovered, Fault> + Send + 'static {
        let (standing, is_first) = (self.standing.clone(), std::mem::take(&mut self.is_first_generation));
        let is_start = !self.has_recovered;
        move || {
            let (store, app, budget) = (standing.open_store(is_first)?, standing.app(), Arc::<Budget>::default());
            state::recover(&app, &store, is_start)?;
            *standing.totals.lock() = store.totals()?;
            *standing.budget.lock() = budget.clone();
            let steps = app.graph.stateful_steps().iter();
            let routers = steps.map(|step| Router::open(step.clone(), &*store)).collect::<Result<_, _>>()?;
            Ok(Recovered { shared: Arc::new(Shared { app, store, budget, standing }), routers })
        }
    }

    fn start(
        &mut self,
        Recovered { shared, routers }: Recovered,
        generation: &mut Generation,
        mut wind_down: watch::Receiver<bool>,
    ) -> Result<LocalBoxFuture<'static, Result<(), Fault>>, Fault> {
        self.has_recovered = true;
        let downstream = start_downstream(&shared, generation)?;
        let (sequencer, unstarted) = address(names::sequencer(&shared.app));
        let (its_shared, its_wind_down, next_unit) = (shared.clone(), wind_down.clone(), shared.store.next_unit()?);
        generation.start(unstarted, move |life| {
            Sequencer::new(life, its_shared, routers, downstream, its_wind_down, next_unit)
        })?;

        let dispatcher =
            Arc::new(Dispatcher::new(shared.clone(), start_chains(&shared, generation)?, sequencer.clone()));
        let mut sources = Vec::new();
        for (source, name) in names::ingestions(&shared.app).into_iter().enumerate() {
            let ((ingestion, unstarted), dispatcher) = (address(name), dispatcher.clone());
            generation.start(unstarted, move |life| Ingestion::new(life, dispatcher, source))?;
            sources.push(ingestion);
        }

        let mode = self.mode.clone();
        let work = async move {
            let flush = tokio::select! {
                flush = take_input(&sources, mode) => flush?,
                _ = wind_down.wait_for(|is_time| *is_time) => Vec::new(),
            };
            sequencer.send(Finish { flush }).await?
        };
        Ok(work.boxed_local())
    }

    fn progress(&self) -> (u64, bool) {
        let totals = self.standing.totals.lock();
        (totals.committed_files + totals.duplicate_files + totals.failed_files, self.standing.queues().units > 0)
    }

    fn blame(&mut self, file: &Sighted, panic: &str) -> Option<String> {
        self.standing.suspects.lock().blame(file, panic)
    }
}

/// Ends when all input has been handed to the sequencer, with the steps to flush after it.
async fn take_input(sources: &[Addr<Ingestion>], mode: Mode) -> Result<Vec<String>, Fault> {
    let Mode::Once { flush } = mode else {
        sources.iter().for_each(|source| source.do_send(Watch));
        return std::future::pending().await;
    };
    // One source after the other, so that the same files always give the same units.
    for source in sources {
        source.send(TakeWhatIsThere).await??;
    }
    Ok(flush)
}
