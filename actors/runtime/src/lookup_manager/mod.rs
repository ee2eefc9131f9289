//! The actor that loads segments, one load at a time, for all apps of a server.

mod catalog;
mod keeper;
mod load;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::Access;
use millrace_formats::Compression;
use serde::Serialize;
use tokio::sync::watch;

use crate::fault::Fault;
use crate::state::Lock;
use crate::supervisor::{Generation, Life, Policy, Team, address};

pub use catalog::Entry;
pub(crate) use catalog::{Catalog, SegmentStatus};
pub(crate) use keeper::Keeper;
pub use load::{BadLine, LoadKind};

pub(crate) const NAME: &str = "lookup-manager";
const FILE_POLL: Duration = Duration::from_millis(500);
/// How long a load waits for a lookup manager that is restarting.
const RESTART_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Message)]
#[rtype("Result<Loaded, LookupError>")]
pub struct Load {
    pub segment: String,
    pub kind: LoadKind,
    /// The rows, in the segment's format, read from where the file stands.
    pub rows: File,
    pub compression: Compression,
}

#[derive(Debug, Serialize)]
pub struct Loaded {
    pub version: u64,
    /// How many rows the segment has now.
    pub rows: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    BadKey(String),
    #[error("{cause}")]
    BadData { cause: String, lines: Vec<BadLine> },
    #[error("the segment has not been loaded as a whole yet")]
    NeverLoaded,
    #[error("{0}")]
    Unavailable(String),
}

fn outcome_unknown(cause: impl std::fmt::Display) -> LookupError {
    LookupError::Unavailable(format!("the load may or may not have been made; send it again: {cause}"))
}

struct LookupManager {
    life: Life,
    keeper: Keeper,
}

impl Actor for LookupManager {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(FILE_POLL, |manager, context| {
            manager
                .life
                .work(None, || manager.keeper.poll_files())
                .unwrap_or_else(|fault| manager.life.end(fault, context));
        });
    }
}

impl Handler<Load> for LookupManager {
    type Result = Result<Loaded, LookupError>;

    fn handle(&mut self, load: Load, context: &mut Context<Self>) -> Self::Result {
        let loaded = self.life.work(None, || self.keeper.load(&load.segment, load.kind, (load.rows, load.compression)));
        loaded.unwrap_or_else(|fault| {
            let error = outcome_unknown(&fault);
            self.life.end(fault, context);
            Err(error)
        })
    }
}

#[derive(Message)]
#[rtype("Result<(), Fault>")]
struct CopyTo(PathBuf);

impl Handler<CopyTo> for LookupManager {
    type Result = Result<(), Fault>;

    fn handle(&mut self, CopyTo(directory): CopyTo, _: &mut Context<Self>) -> Self::Result {
        self.life.work(None, || self.keeper.copy_to(&directory))
    }
}

/// Reaches whichever lookup manager is running.
#[derive(Clone)]
pub(crate) struct Loader(watch::Receiver<Option<Addr<LookupManager>>>);

impl Loader {
    async fn address(mut self) -> Result<Addr<LookupManager>, String> {
        let running = self.0.wait_for(|address| address.as_ref().is_some_and(Addr::connected));
        let address = tokio::time::timeout(RESTART_PATIENCE, running).await.ok().and_then(|found| found.ok()?.clone());
        address.ok_or_else(|| format!("{NAME} is not running; see /v1/actors"))
    }

    pub(crate) async fn load(self, load: Load) -> Result<Loaded, LookupError> {
        let address = self.address().await.map_err(LookupError::Unavailable)?;
        address.send(load).await.unwrap_or_else(|_| Err(outcome_unknown(format!("{NAME} has ended"))))
    }

    /// Copies the lookups' database between two loads.
    pub(crate) async fn copy_to(self, directory: PathBuf) -> Result<(), String> {
        let copied = self.address().await?.send(CopyTo(directory)).await;
        copied.map_err(|_| format!("{NAME} has ended"))?.map_err(|fault| fault.to_string())
    }
}

pub(crate) struct LookupTeam {
    lock: Arc<Lock>,
    catalog: Arc<Catalog>,
    policy: Policy,
    /// Opened when the server started, for the first generation.
    keeper: Option<Keeper>,
    running: watch::Sender<Option<Addr<LookupManager>>>,
}

impl LookupTeam {
    pub(crate) fn open(lock: Arc<Lock>, catalog: Arc<Catalog>, policy: Policy) -> Result<(Self, Loader), Fault> {
        let keeper = Some(Keeper::open(lock.state()?, Access::CreateIfMissing, catalog.clone())?);
        let (running, loader) = watch::channel(None);
        Ok((Self { lock, catalog, policy, keeper, running }, Loader(loader)))
    }
}

impl Team for LookupTeam {
    type Prepared = Keeper;

    fn members(&self) -> Vec<(String, Policy)> {
        vec![(NAME.to_owned(), self.policy)]
    }

    fn prepare(&mut self) -> impl FnOnce() -> Result<Keeper, Fault> + Send + 'static {
        let (keeper, lock, catalog) = (self.keeper.take(), self.lock.clone(), self.catalog.clone());
        move || keeper.map_or_else(|| Keeper::open(lock.state()?, Access::Existing, catalog), Ok)
    }

    fn start(
        &mut self,
        keeper: Keeper,
        generation: &mut Generation,
        mut wind_down: watch::Receiver<bool>,
    ) -> Result<LocalBoxFuture<'static, Result<(), Fault>>, Fault> {
        let (manager, unstarted) = address(NAME.to_owned());
        generation.start(unstarted, |life| LookupManager { life, keeper })?;
        self.running.send_replace(Some(manager));
        Ok(async move { wind_down.wait_for(|is_time| *is_time).await.map(drop).map_err(|_| Fault::PeerGone) }
            .boxed_local())
    }

    fn progress(&self) -> (u64, bool) {
        (self.catalog.statuses().map(|segment| segment.version).sum(), false)
    }
}
