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
mod names;
mod rejects;
mod sequencer;
mod sink;
mod unit;
mod unit_run;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use actix::Addr;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::{AppStore, Totals};
use millrace_operators::Router;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::fault::Fault;
use crate::files::identity::Stat;
use crate::lookup_manager::Catalog;
use crate::supervisor::{Generation, Policy, Team, address};
use crate::{App, Mode, state};
use budget::Budget;
use chain::Chain;
use checkpointer::Checkpointer;
use context::Group;
use ingestion::{Dispatcher, Ingestion, TakeWhatIsThere, Watch};
use sequencer::{Finish, Sequencer};
use sink::Sink;
use unit_run::Downstream;

/// What an app keeps through its restarts.
pub(crate) struct Shared {
    pub(crate) app: App,
    pub(crate) catalog: Arc<Catalog>,
    /// Of the units that are committed and published.
    pub(crate) totals: Mutex<Totals>,
    /// Files found unreadable after part of them had reached the state, and why. They are not read again.
    condemned: Mutex<HashMap<PathBuf, (Stat, String)>>,
}

pub(crate) struct Pipeline {
    shared: Arc<Shared>,
    state: PathBuf,
    mode: Mode,
    /// Opened when the server started, for the first generation.
    store: Option<AppStore>,
    budget: Arc<Budget>,
}

pub(crate) struct Recovered {
    store: Arc<AppStore>,
    routers: Vec<Router>,
}

impl Pipeline {
    pub(crate) fn new(
        app: App,
        store: AppStore,
        catalog: Arc<Catalog>,
        state: PathBuf,
        mode: Mode,
    ) -> Result<Self, Fault> {
        let shared = Shared { app, catalog, totals: Mutex::new(store.totals()?), condemned: Mutex::default() };
        Ok(Self { shared: Arc::new(shared), state, mode, store: Some(store), budget: Arc::default() })
    }

    pub(crate) fn shared(&self) -> Arc<Shared> {
        self.shared.clone()
    }

    /// Starts everything that the sequencer sends to.
    fn start_downstream(&self, store: &Arc<AppStore>, generation: &mut Generation) -> Result<Downstream, Fault> {
        let app = &self.shared.app;
        let (checkpointer, unstarted) = address(names::checkpointer(app));
        let (shared, its_store) = (self.shared(), store.clone());
        generation.start(unstarted, |life| Checkpointer::new(life, shared, its_store))?;

        let mut sinks = Vec::new();
        for (position, name) in names::sinks(app).into_iter().enumerate() {
            let ((sink, unstarted), shared) = (address(name), self.shared());
            generation.start(unstarted, move |life| Sink::new(life, &shared.app, position))?;
            sinks.push(sink);
        }
        let mut contexts = Vec::new();
        for (context, group_names) in names::contexts(app).into_iter().enumerate() {
            let mut groups = Vec::new();
            for (position, name) in group_names.into_iter().enumerate() {
                let ((group, unstarted), shared, store) = (address(name), self.shared(), store.clone());
                generation.start(unstarted, move |life| Group::new(life, &shared.app, (context, position), store))?;
                groups.push(group);
            }
            contexts.push(groups);
        }
        Ok(Downstream { contexts, sinks, checkpointer })
    }

    fn start_chains(&self, generation: &mut Generation) -> Result<Vec<Addr<Chain>>, Fault> {
        let start = |name| {
            let ((chain, unstarted), shared, budget) = (address(name), self.shared(), self.budget.clone());
            generation.start(unstarted, |_| Chain::new(shared, budget)).map(|()| chain)
        };
        names::chains(&self.shared.app).into_iter().map(start).collect()
    }
}

impl Team for Pipeline {
    type Prepared = Recovered;

    fn actor_names(&self) -> Vec<String> {
        names::all(&self.shared.app)
    }

    fn policy(&self) -> Policy {
        self.shared.app.policy
    }

    fn prepare(&mut self) -> impl FnOnce() -> Result<Recovered, Fault> + Send + 'static {
        let (store, shared, state) = (self.store.take(), self.shared(), self.state.clone());
        move || {
            // Opening it anew is what settles a commit whose outcome was unknown.
            let store = store.map_or_else(|| state::open(&shared.app, &state), Ok)?;
            state::recover(&shared.app, &store)?;
            *shared.totals.lock() = store.totals()?;
            let steps = shared.app.graph.stateful_steps().iter();
            let routers = steps.map(|step| Router::open(step.clone(), &store)).collect::<Result<_, _>>()?;
            Ok(Recovered { store: Arc::new(store), routers })
        }
    }

    fn start(
        &mut self,
        Recovered { store, routers }: Recovered,
        generation: &mut Generation,
        mut wind_down: watch::Receiver<bool>,
    ) -> Result<LocalBoxFuture<'static, Result<(), Fault>>, Fault> {
        self.budget = Arc::default();
        let downstream = self.start_downstream(&store, generation)?;
        let (sequencer, unstarted) = address(names::sequencer(&self.shared.app));
        let order =
            sequencer::Order::new(self.shared(), store, routers, downstream, self.budget.clone(), wind_down.clone())?;
        generation.start(unstarted, |life| Sequencer::new(life, order))?;

        let chains = self.start_chains(generation)?;
        let dispatcher = Arc::new(Dispatcher::new(self.shared(), self.budget.clone(), chains, sequencer.clone()));
        let mut sources = Vec::new();
        for (source, name) in names::ingestions(&self.shared.app).into_iter().enumerate() {
            let ((ingestion, unstarted), dispatcher) = (address(name), dispatcher.clone());
            generation.start(unstarted, move |life| Ingestion::new(life, dispatcher, source))?;
            sources.push(ingestion);
        }

        let mode = self.mode;
        let work = async move {
            let flush = tokio::select! {
                flush = take_input(&sources, mode) => flush?,
                _ = wind_down.wait_for(|is_time| *is_time) => false,
            };
            sequencer.send(Finish { flush }).await?
        };
        Ok(work.boxed_local())
    }

    fn progress(&self) -> (u64, bool) {
        let totals = self.shared.totals.lock();
        (totals.committed_files + totals.duplicate_files + totals.failed_files, self.budget.units_in_flight() > 0)
    }
}

/// Ends when all input has been handed to the sequencer, with whether to flush after it.
async fn take_input(sources: &[Addr<Ingestion>], mode: Mode) -> Result<bool, Fault> {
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
