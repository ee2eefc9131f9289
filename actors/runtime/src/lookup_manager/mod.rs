//! The actor that loads segments, one load at a time, for all apps of a server.

mod catalog;
mod commands;
mod difference;
mod loader;
mod query;
mod reading;
mod request;
mod row_reader;
mod scheduler;
mod shared;
mod sources;
mod standing;
mod status;
mod undone;
mod version_builder;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use millrace_connectors::api::Heartbeat;
use millrace_connectors::fault::Fault;
use tokio::sync::watch;

use crate::plan::names::LOOKUP_MANAGER;
use crate::state::Lock;
use crate::supervisor::{ActorSet, Generation, Policy, SupervisorLink, address};
use query::QueryRun;
use scheduler::LoadScheduler;

pub(crate) use catalog::Catalog;
pub use reading::{Entry, Export};
pub use request::{BadLine, Load, LoadKind, LoadPart, Loaded, LookupError, Rows, SegmentChange};
pub use shared::SharedLookups;
pub(crate) use sources::has_other_content;
pub(crate) use standing::{changed_segments, outdated_segments};
pub use status::SegmentStatus;
pub(crate) use status::StoreStatus;

/// How often files, queries and command files are checked. Only the file system and the clock can tell when one is due.
const POLL: Duration = Duration::from_millis(500);
/// How long a load waits for a lookup manager that is restarting.
const RESTART_TIMEOUT: Duration = Duration::from_secs(10);

/// Long work calls this now and then. It tells the watchdog of progress, and returns whether to continue.
type KeepGoing<'a> = &'a dyn Fn() -> bool;

fn outcome_unknown(cause: impl std::fmt::Display) -> LookupError {
    LookupError::Unavailable(format!("the load may or may not have been made; look at the segment's version: {cause}"))
}

struct LookupManager {
    supervisor: SupervisorLink,
    scheduler: LoadScheduler,
    wind_down: watch::Receiver<bool>,
}

impl LookupManager {
    fn work<T>(&mut self, work: impl FnOnce(&mut LoadScheduler, KeepGoing) -> T) -> T {
        let keep_going = || {
            self.supervisor.working(None);
            !*self.wind_down.borrow()
        };
        self.supervisor.work(None, || work(&mut self.scheduler, &keep_going))
    }
}

impl Actor for LookupManager {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let polled = self.work(|scheduler, keep_going| scheduler.poll(false, keep_going));
        polled.unwrap_or_else(|fault| self.supervisor.fail(fault, context));
        context.run_later(POLL, Self::started);
    }
}

#[derive(Message)]
#[rtype("Result<Vec<Loaded>, LookupError>")]
struct Apply {
    load: Load,
    /// The caller holds the strong reference. When it stops waiting, the load is abandoned.
    caller: Weak<()>,
}

impl Handler<Apply> for LookupManager {
    type Result = Result<Vec<Loaded>, LookupError>;

    fn handle(&mut self, Apply { load, caller }: Apply, context: &mut Context<Self>) -> Self::Result {
        match self.work(|scheduler, keep_going| scheduler.load(&load, &|| keep_going() && caller.strong_count() > 0)) {
            Err(LookupError::Storage(cause)) => {
                let error = outcome_unknown(&cause);
                self.supervisor.fail(cause.into(), context);
                Err(error)
            }
            answer => answer,
        }
    }
}

#[derive(Message)]
#[rtype("Result<(), Fault>")]
struct CopyTo(PathBuf);

impl Handler<CopyTo> for LookupManager {
    type Result = Result<(), Fault>;

    fn handle(&mut self, CopyTo(directory): CopyTo, _: &mut Context<Self>) -> Self::Result {
        Ok(self.work(|scheduler, _| scheduler.loader.copy_to(&directory))?)
    }
}

impl Catalog {
    /// Reads what a segment's own file or query has now.
    pub(crate) async fn read_source(&self, segment: &str, scratch: &Path) -> Result<Rows, LookupError> {
        let slot = self.slot(segment)?;
        let rows = match (slot.plan.file.clone(), &slot.plan.query, scratch.to_owned()) {
            (Some(file), _, scratch) => {
                let rows = tokio::task::spawn_blocking(move || sources::read_file(&file, &scratch)).await;
                rows.map_err(|error| LookupError::Unavailable(error.to_string()))?
            }
            (_, Some(query), scratch) => QueryRun::start(query, &scratch).finished().await,
            _ => return Err(LookupError::Conflict(format!("the segment `{segment}` has no `file` and no query"))),
        };
        rows.inspect_err(|error| loader::refuse(slot, error.to_string()))
    }
}

/// Reaches whichever lookup manager is running.
#[derive(Clone)]
pub(crate) struct LookupClient(watch::Receiver<Option<Addr<LookupManager>>>);

impl LookupClient {
    async fn address(mut self) -> Result<Addr<LookupManager>, LookupError> {
        let running = self.0.wait_for(|address| address.as_ref().is_some_and(Addr::connected));
        let address = tokio::time::timeout(RESTART_TIMEOUT, running).await.ok().and_then(|found| found.ok()?.clone());
        address.ok_or_else(|| LookupError::Unavailable(format!("{LOOKUP_MANAGER} is not running; see /v1/actors")))
    }

    pub(crate) async fn load(self, load: Load) -> Result<Vec<Loaded>, LookupError> {
        let address = self.address().await?;
        let waiting = Arc::new(());
        address
            .send(Apply { load, caller: Arc::downgrade(&waiting) })
            .await
            .unwrap_or_else(|_| Err(outcome_unknown(format!("{LOOKUP_MANAGER} has ended"))))
    }

    /// Copies the lookups' database between two loads.
    pub(crate) async fn copy_to(self, directory: PathBuf) -> Result<(), LookupError> {
        let copied = self.address().await?.send(CopyTo(directory)).await;
        let copied = copied.map_err(|_| LookupError::Unavailable(format!("{LOOKUP_MANAGER} has ended")))?;
        copied.map_err(|fault| LookupError::Unavailable(fault.to_string()))
    }
}

pub struct LookupActorSet {
    lock: Arc<Lock>,
    catalog: Arc<Catalog>,
    policy: Policy,
    /// This is opened at the server's start, and used by the first generation.
    scheduler: Option<LoadScheduler>,
    running: watch::Sender<Option<Addr<LookupManager>>>,
}

impl LookupActorSet {
    /// With `keeps_running`, the loads that are due happen later, and the apps wait for them. Otherwise they happen
    /// here.
    pub(crate) fn open(
        lock: Arc<Lock>,
        catalog: Arc<Catalog>,
        policy: Policy,
        keeps_running: bool,
    ) -> Result<(Self, LookupClient), Fault> {
        let mut scheduler = LoadScheduler::open(lock.state()?, catalog.clone())?;
        match keeps_running {
            true => scheduler.hold_back(),
            false => scheduler.finish_loading()?,
        }
        let (running, loader) = watch::channel(None);
        Ok((Self { lock, catalog, policy, scheduler: Some(scheduler), running }, LookupClient(loader)))
    }
}

impl ActorSet for LookupActorSet {
    type Prepared = LoadScheduler;

    fn actors(&self) -> Vec<(String, Policy)> {
        vec![(LOOKUP_MANAGER.to_owned(), self.policy)]
    }

    fn prepare(&mut self, _: Heartbeat) -> impl FnOnce() -> Result<LoadScheduler, Fault> + Send + 'static {
        let scheduler = self.scheduler.take();
        let lock = self.lock.clone();
        let catalog = self.catalog.clone();
        let reopen = move || {
            let state = lock.state()?;
            catalog.storage.reopen()?;
            LoadScheduler::open(state, catalog)
        };
        move || scheduler.map_or_else(reopen, Ok)
    }

    fn start(
        &mut self,
        scheduler: LoadScheduler,
        generation: &mut Generation,
        mut wind_down: watch::Receiver<bool>,
    ) -> Result<LocalBoxFuture<'static, Result<(), Fault>>, Fault> {
        let (manager, unstarted) = address(LOOKUP_MANAGER.to_owned());
        let actor_wind_down = wind_down.clone();
        generation.start(unstarted, |supervisor| LookupManager {
            supervisor,
            scheduler,
            wind_down: actor_wind_down,
        })?;
        self.running.send_replace(Some(manager));
        Ok(async move { wind_down.wait_for(|is_time| *is_time).await.map(drop).map_err(|_| Fault::PeerGone) }
            .boxed_local())
    }

    fn progress(&self) -> (u64, bool) {
        let current = |slot: &catalog::SegmentSlot| self.catalog.storage.current(slot.plan.name());
        (self.catalog.segments.iter().map(current).sum(), false)
    }
}
