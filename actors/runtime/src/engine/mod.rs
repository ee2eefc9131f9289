//! One app's actors, and how they are wired.
//!
//! ```text
//! ingestion -> chains -> sequencer -> sinks
//!                 |        |  ^         |
//!                 v        v  |         v
//!                 workers <-> contexts  checkpointer -> publishers -> archiver
//! ```

mod archiver;
pub(crate) mod backlog_monitor;
mod budget;
mod chain;
mod checkpointer;
mod context;
mod control;
mod daily_snapshots;
mod dispatcher;
mod duplicates;
mod exchange;
mod ingestion;
mod input;
mod outbox;
mod poison_files;
mod publisher;
mod read_progress;
mod recovery;
mod rejects;
mod resources;
mod returned;
mod script;
mod sequencer;
mod shared;
pub(crate) mod shipping;
mod sink;
mod trail;
mod unit;
mod unit_log;
mod worker;

use crate::correction;
use millrace_connectors::clock;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use actix::Addr;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::AppStore;
use millrace_connectors::api::Heartbeat;
use millrace_connectors::disk::identity::FileVersion;
use millrace_connectors::fault::Fault;
use millrace_connectors::listener::Opening;
use millrace_connectors::publishing::staging::Syncer;
use tokio::sync::watch;

use crate::observe::alerts::Incident;
use crate::observe::{ActorTraffic, CommitStats, Traffic};
use crate::plan::{AppPlan, names};
use crate::state_paths;
use crate::supervisor::{ActorSet, Generation, Policy, RestartHistory, address};
use crate::trail::TrailWriter;
use archiver::Archiver;
use budget::Budget;
use chain::Chain;
use checkpointer::Checkpointer;
use context::{Group, GroupAddress, GroupQueue, Partition};
use dispatcher::Dispatcher;
use ingestion::Ingestion;
use input::{drain, take_input};
use publisher::Publisher;
use read_progress::ReadProgress;
use recovery::Recovery;
use sequencer::actor::{Finish, SequencerActor};

use sequencer::{Downstream, NextCommit, PendingState, Sequencer};
use shared::Shared;
use sink::Sink;
use trail::TrailActor;
use worker::{Worker, Workers};

pub(crate) use control::AppControl;
pub(crate) use exchange::waiting as waiting_exchange_files;
pub(crate) use input::{Mode, Work};
pub use recovery::finish_committed;
pub(crate) use resources::AppResources;
pub use resources::ShardLog;
pub use script::Script;
pub(crate) use script::{FilePart, PastAction, PastInput, PastUnit, PastVersions};
pub use sequencer::amending::{AmendAnswer, Amended};
pub use sequencer::correction::CorrectionError;
pub use sequencer::replay::Replayed;
pub(crate) use shared::RunningApp;

/// One app, as its supervisor sees it.
pub(crate) struct Pipeline {
    running: Arc<RunningApp>,
    mode: Mode,
    is_first_generation: bool,
    has_recovered: bool,
}

/// What recovery has prepared for the next generation.
pub(crate) struct Recovered {
    shared: Arc<Shared>,
    pending: PendingState,
}

impl Pipeline {
    pub(crate) fn new(running: Arc<RunningApp>, mode: Mode) -> Self {
        Self { running, mode, is_first_generation: true, has_recovered: false }
    }
}

fn open_listeners(app: &AppPlan, store: &AppStore, resources: &AppResources, opening: Opening) -> Result<(), Fault> {
    let listeners = resources.listeners();
    let journal = state_paths::listener_journal(app, resources.lock().path());
    for (source, records) in listeners.recover(app, store, &journal)? {
        let text = format!(
            "{records} records that the source `{source}` has read have not committed, and the app no longer has a \
             socket or `stdin` of that name. Put it back for one run, and they are read"
        );
        resources.incidents.raise(Incident::InputLost, &source, text);
    }
    listeners.adopt(app, store, &journal, opening, app.reads_on_immediate_thread()).map_err(|error| {
        match error.source {
            Some(source) => error.fault.on_behalf_of(names::ingestions(app).swap_remove(source)),
            None => error.fault,
        }
    })
}

fn start_workers(shared: &Shared, generation: &mut Generation) -> Result<Arc<Workers>, Fault> {
    let start = |(name, traffic): (String, &Arc<Traffic>)| {
        let (worker, unstarted) = address(name);
        generation.start(unstarted, |supervisor| Worker { supervisor }).map(|()| (worker, traffic.clone()))
    };
    let workers = names::workers(&shared.app).into_iter().zip(&shared.traffic.workers).map(start);
    Ok(Arc::new(Workers::new(workers.collect::<Result<_, _>>()?)))
}

/// An actor is placed with others so that the app uses fewer cores. So it does all of its work itself.
fn workers_of(app: &AppPlan, actor: &str, workers: &Arc<Workers>) -> Option<Arc<Workers>> {
    (!app.threads().contains_key(actor)).then(|| workers.clone())
}

/// Starts everything that the sequencer sends to.
fn start_downstream(
    shared: &Arc<Shared>,
    workers: &Arc<Workers>,
    generation: &mut Generation,
) -> Result<Downstream, Fault> {
    for (queue, name) in names::publishers(&shared.app).into_iter().enumerate() {
        let (publisher, unstarted) = address(name);
        let shared = shared.clone();
        generation.start(unstarted, move |supervisor| Publisher::new(supervisor, shared, queue))?;
        publisher.do_send(publisher::Run);
    }
    let (archiver, unstarted) = address(names::archiver(&shared.app));
    let actor_shared = shared.clone();
    generation.start(unstarted, |supervisor| Archiver::new(supervisor, actor_shared))?;

    let (checkpointer, unstarted) = address(names::checkpointer(&shared.app));
    let actor_shared = shared.clone();
    let syncer = Syncer::open(&shared.app.workplace)?;
    generation.start(unstarted, |supervisor| Checkpointer::new(supervisor, actor_shared, syncer, archiver))?;

    let mut sinks = Vec::new();
    for (position, name) in names::sinks(&shared.app).into_iter().enumerate() {
        let (sink, unstarted) = address(name);
        let shared = shared.clone();
        generation.start(unstarted, move |supervisor| Sink::new(supervisor, shared, position))?;
        sinks.push(sink);
    }
    let mut trail = None;
    if let Some(name) = names::trail(&shared.app) {
        let (actor, unstarted) = address(name);
        let writer = TrailWriter::new(shared.app.clone(), shared.trail_directory()?, &shared.store)?;
        generation.start(unstarted, move |supervisor| TrailActor { supervisor, writer })?;
        trail = Some(actor);
    }
    let mut contexts = Vec::new();
    for (context, group_names) in names::contexts(&shared.app).into_iter().enumerate() {
        let mut groups = Vec::new();
        let group_count = group_names.len();
        for (position, name) in group_names.into_iter().enumerate() {
            let (actor, unstarted) = address(name.clone());
            let partition = Partition::new(shared, context, position);
            let traffic = shared.traffic.contexts[context][position].clone();
            let cores = workers_of(&shared.app, &name, workers).map_or(1, |workers| workers.count() / group_count);
            groups.push(GroupQueue::new(GroupAddress { name, actor, partition: partition.clone(), traffic, cores }));
            generation.start(unstarted, |supervisor| Group { supervisor, partition })?;
        }
        contexts.push(groups);
    }
    let workers = workers_of(&shared.app, &names::sequencer(&shared.app), workers);
    Ok(Downstream { contexts, workers, sinks, trail, checkpointer })
}

fn start_chains(
    shared: &Arc<Shared>,
    workers: &Arc<Workers>,
    generation: &mut Generation,
) -> Result<Vec<Addr<Chain>>, Fault> {
    let start = |(number, name): (usize, String)| {
        let workers = workers_of(&shared.app, &name, workers);
        let (chain, unstarted) = address(name);
        let shared = shared.clone();
        generation.start(unstarted, move |supervisor| Chain::new(supervisor, shared, number, workers)).map(|()| chain)
    };
    names::chains(&shared.app).into_iter().enumerate().map(start).collect()
}

impl ActorSet for Pipeline {
    type Prepared = Recovered;

    fn actors(&self) -> Vec<(String, Policy)> {
        let app = self.running.control.app();
        names::all(&app).into_iter().map(|name| (name.clone(), app.policy(&name))).collect()
    }

    fn prepare(&mut self, heartbeat: Heartbeat) -> impl FnOnce() -> Result<Recovered, Fault> + Send + 'static {
        let running = self.running.clone();
        let is_first = std::mem::take(&mut self.is_first_generation);
        let is_start = !self.has_recovered;
        let can_lag = matches!(self.mode, Mode::Serve);
        let opening = match &self.mode {
            Mode::Serve => Opening::All,
            Mode::Once { work: Work::WhatIsThere, .. } => Opening::StandardInput,
            Mode::Once { .. } => Opening::None,
        };
        let shares_thread = running.control.versions().iter().any(|app| app.reads_on_immediate_thread());
        let started = if shares_thread { running.resources.listeners().start_shared_thread() } else { Ok(()) };
        move || {
            let RunningApp { control, resources, stats } = &*running;
            started.map_err(Fault::no_thread)?;
            let store = resources.open_store(control, is_first)?;
            resources.report_shipping_to(heartbeat.clone());
            let app = control.app();
            stats.samples.lock().follow(&app);
            // The listeners open before recovery, so that senders can connect while a destination is down.
            open_listeners(&app, &store, resources, opening)?;

            let AppResources { connectors, committers, .. } = &**resources;
            let recovery = Recovery { app: &app, store: &store, connectors, committers, is_start, can_lag };
            crate::trail::recover(&state_paths::trail(resources.lock().state()?, &app.name), &store)?;
            let outbox = Arc::new(recovery.run(&heartbeat)?);
            correction::tidy(&app, resources.lock().state()?, &store, clock::now())?;
            *resources.outbox.lock() = outbox.clone();
            stats.show(CommitStats::read(&app, &store)?, &store)?;
            outbox.cause_to_pause().map_or(Ok(()), Err)?;
            let budget = Arc::new(Budget::new(app.batch_memory()));
            *resources.budget.lock() = budget.clone();
            let pending = PendingState::load(&app, &store)?;
            *stats.meters.lock() = pending.meters.clone();
            let traffic = ActorTraffic::of(&app, &mut stats.traffic.lock());
            let shared = Shared {
                read_progress: ReadProgress::new(&app),
                app,
                store,
                control: control.clone(),
                resources: resources.clone(),
                stats: stats.clone(),
                budget,
                outbox,
                traffic,
            };
            Ok(Recovered { pending, shared: Arc::new(shared) })
        }
    }

    fn start(
        &mut self,
        Recovered { shared, pending }: Recovered,
        generation: &mut Generation,
        mut wind_down: watch::Receiver<bool>,
    ) -> Result<LocalBoxFuture<'static, Result<(), Fault>>, Fault> {
        self.has_recovered = true;
        let listeners_thread =
            shared.resources.listeners().shared_thread().filter(|_| shared.app.reads_on_immediate_thread());
        generation.place(shared.app.threads(), shared.app.immediate_thread().zip(listeners_thread));
        generation.allow_sockets(shared.app.has_clients());
        generation.prefer_throughput(!shared.app.sinks.iter().any(|sink| sink.is_immediate));
        let workers = start_workers(&shared, generation)?;
        let downstream = start_downstream(&shared, &workers, generation)?;
        let lost_until = shared.resources.waiting_until.load(Ordering::Relaxed);
        let (sequencer, unstarted) = address(names::sequencer(&shared.app));
        let actor_shared = shared.clone();
        let actor_wind_down = wind_down.clone();
        generation.start(unstarted, move |supervisor| {
            SequencerActor::new(Sequencer {
                supervisor,
                shared: actor_shared,
                downstream,
                wind_down: actor_wind_down,
                pending,
                next_commit: NextCommit::after_loss_of(lost_until),
                repeat: None,
            })
        })?;
        self.running.control.sequencer.send_replace(Some(sequencer.downgrade()));

        let dispatcher = Arc::new(Dispatcher::new(
            shared.clone(),
            start_chains(&shared, &workers, generation)?,
            sequencer.clone(),
            wind_down.clone(),
        ));
        let mut sources = Vec::new();
        for (source, name) in names::ingestions(&shared.app).into_iter().enumerate() {
            let (ingestion, unstarted) = address(name);
            let dispatcher = dispatcher.clone();
            generation.start(unstarted, move |supervisor| Ingestion::new(supervisor, dispatcher, source))?;
            sources.push(ingestion);
        }

        let mode = self.mode.clone();
        let work = async move {
            let work = async {
                let finish = tokio::select! {
                    // The sources start even if the server is ending already, since the drain waits for their records.
                    biased;
                    finish = take_input(&dispatcher, &sources, &sequencer, mode) => finish?,
                    _ = wind_down.wait_for(|is_time| *is_time) => Finish::default(),
                };
                drain(&shared).await;
                sequencer.send(finish).await??;
                shared.outbox.cause_to_pause().map_or(Ok(()), Err)
            };
            let must_pause = async {
                let fault = shared.outbox.must_pause().await;
                // The other sinks first publish what has committed.
                shared.budget.commits_done().await;
                Err(fault)
            };
            tokio::select! {
                result = work => result,
                result = must_pause => result,
            }
        };
        Ok(work.boxed_local())
    }

    fn progress(&self) -> (u64, bool) {
        let totals = self.running.stats.totals.borrow();
        (
            totals.committed_files + totals.duplicate_files + totals.failed_files + totals.records.read,
            self.running.resources.budget.lock().has_work(),
        )
    }

    fn record_panic(&mut self, file: &FileVersion, panic: &str) -> Option<String> {
        self.running.resources.poison_files.lock().record_panic(file, panic)
    }

    fn save_restart_history(&self, restart_history: RestartHistory) {
        self.running.resources.shard_log.iter().for_each(|log| log.save_restart_history(restart_history.clone()));
    }
}
