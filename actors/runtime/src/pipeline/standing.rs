//! What an app keeps through its restarts and reloads, and what other threads may see of it.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use actix::{Addr, WeakAddr};
use millrace_checkpoint::{Access, AppStore, Totals};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{oneshot, watch};

use super::budget::{Budget, Queues};
use super::replay::Replayed;
use super::sequencer::{Flush, ForgetSender, Replay, Sequencer};
use super::suspects::Suspects;
use super::taps::Posts;
use crate::alerts::Incidents;
use crate::app::{Directory, Handling, SinkPlan, Source};
use crate::audit::Selection;
use crate::census::Census;
use crate::cluster::Replica;
use crate::exports::Streams;
use crate::fault::Fault;
use crate::files::directory_lock::DirectoryLocks;
use crate::files::identity::Stat;
use crate::files::spool;
use crate::inlets::Inlets;
use crate::lookup_manager::Catalog;
use crate::meters::Meters;
use crate::notes::{self, Seen};
use crate::outlets::Outlets;
use crate::state::Lock;
use crate::watch::{History, Samples, Traffic};
use crate::{App, Sampling, StartError, state};

/// How long a request waits for a pipeline that is starting.
const RESTART_PATIENCE: Duration = Duration::from_secs(10);

/// An edited app that waits for the next generation, and who wants to know how that went.
type Successor = (Arc<App>, oneshot::Sender<Result<(), StartError>>);

pub(crate) struct Standing {
    app: Mutex<Arc<App>>,
    successor: Mutex<Option<Successor>>,
    lock: Arc<Lock>,
    /// Of a shard.
    pub(crate) replica: Option<Arc<Replica>>,
    /// Absent while it cannot be opened.
    store: RwLock<Option<Arc<AppStore>>>,
    is_paused: AtomicBool,
    /// Whether the server is shutting down.
    is_ending: AtomicBool,
    /// How many sources wait for another system to answer.
    reaching: AtomicUsize,
    pub(crate) incidents: Incidents,
    pub(crate) inlets: Inlets,
    pub(crate) outlets: Outlets,
    pub(crate) posts: Posts,
    pub(crate) streams: Arc<Streams>,
    pub(super) budget: Mutex<Arc<Budget>>,
    pub(super) suspects: Mutex<Suspects>,
    pub(super) sequencer: watch::Sender<Option<WeakAddr<Sequencer>>>,
    /// Growing files that have nothing more to give for as long as they stay as they are.
    pub(super) caught_up: Mutex<HashMap<PathBuf, Stat>>,
    pub(super) directory_locks: DirectoryLocks,
    pub(crate) catalog: Arc<Catalog>,
    /// Held from a commit until its files are published, so that a backup has no unit that is half done.
    pub(crate) committing: Mutex<()>,
    /// Of the units that are committed and published.
    pub(crate) totals: Mutex<Totals>,
    /// The rows of each sink that gathers, as of the same units.
    pub(crate) gathered: Mutex<BTreeMap<String, u64>>,
    pub(crate) meters: Mutex<Meters>,
    /// What it has written for other shards, since it came to this node.
    pub(crate) handed_bytes: AtomicU64,
    /// The last file that went to `failed/`, and why.
    pub(crate) last_failure: Mutex<Option<String>>,
    pub(crate) census: Mutex<Census>,
    pub(crate) samples: Mutex<Samples>,
    /// By actor.
    pub(crate) traffic: Mutex<BTreeMap<String, Arc<Traffic>>>,
    pub(crate) history: Mutex<History>,
}

impl Standing {
    pub(crate) fn new(
        app: App,
        (store, replica): (AppStore, Option<Arc<Replica>>),
        (catalog, streams): (Arc<Catalog>, Arc<Streams>),
        lock: Arc<Lock>,
        incidents: Incidents,
        sampling: Sampling,
    ) -> Result<Self, Fault> {
        let app = Arc::new(app);
        let mut suspects = Suspects::default();
        incidents.in_hand.left().iter().for_each(|left| suspects.recall(&left.file, left.ends));
        Ok(Self {
            directory_locks: DirectoryLocks::take(&app, lock.path(), replica.as_deref().map(Replica::cluster_id))?,
            samples: Mutex::new(Samples::new(app.clone(), sampling)),
            traffic: Mutex::default(),
            history: Mutex::default(),
            is_paused: state::is_paused(&app, lock.state()?)?.into(),
            is_ending: false.into(),
            reaching: 0.into(),
            gathered: Mutex::default(),
            incidents,
            inlets: Inlets::default(),
            outlets: Outlets::default(),
            posts: Posts::default(),
            streams,
            totals: Mutex::new(store.totals()?),
            meters: Mutex::new(Meters::load(&store)?),
            app: Mutex::new(app),
            successor: Mutex::default(),
            lock,
            replica,
            handed_bytes: 0.into(),
            store: RwLock::new(Some(Arc::new(store))),
            budget: Mutex::default(),
            suspects: Mutex::new(suspects),
            sequencer: watch::Sender::new(None),
            caught_up: Mutex::default(),
            catalog,
            committing: Mutex::default(),
            last_failure: Mutex::default(),
            census: Mutex::default(),
        })
    }

    pub(crate) fn app(&self) -> Arc<App> {
        self.app.lock().clone()
    }

    /// The app that runs, and any that is about to.
    pub(crate) fn versions(&self) -> Vec<Arc<App>> {
        self.successor.lock().iter().map(|(app, _)| app.clone()).chain([self.app()]).collect()
    }

    pub(crate) fn state(&self) -> &Path {
        self.lock.path()
    }

    /// Whether a file that stays in its directory has nothing new.
    pub(crate) fn has_taken(
        &self,
        source: &Source,
        directory: &Directory,
        name: &Path,
        stat: Stat,
        store: &AppStore,
    ) -> Result<bool, Fault> {
        Ok(match source.intake.handling {
            Handling::Move | Handling::NoFiles => false,
            Handling::Growing => self.caught_up.lock().get(&directory.path.join(name)) == Some(&stat),
            Handling::ReadOnly => {
                let seen: Option<Seen> = store.note(&notes::read_only_file(&source.name, &directory.spelled, name))?;
                seen.is_some_and(|seen| stat.is_of(&seen.identity))
            }
        })
    }

    async fn running_sequencer(&self) -> Result<Addr<Sequencer>, Fault> {
        let running = |address: &Option<WeakAddr<Sequencer>>| address.as_ref()?.upgrade().filter(Addr::connected);
        let mut addresses = self.sequencer.subscribe();
        let found =
            tokio::time::timeout(RESTART_PATIENCE, addresses.wait_for(|address| running(address).is_some())).await;
        found.ok().and_then(|found| running(&*found.ok()?)).ok_or(Fault::PeerGone)
    }

    pub(crate) async fn replay(&self, selection: Selection) -> Result<Replayed, Fault> {
        self.running_sequencer().await?.send(Replay(selection)).await?
    }

    pub(crate) async fn flush(&self, steps: Vec<String>) -> Result<(), Fault> {
        self.running_sequencer().await?.send(Flush(steps)).await?
    }

    /// Returns whether there was such a sender.
    pub(crate) async fn forget_sender(&self, source_and_name: (String, String)) -> Result<bool, Fault> {
        self.running_sequencer().await?.send(ForgetSender(source_and_name)).await?
    }

    /// Brings what operators see up to the last commit.
    pub(super) fn count(&self, app: &App, store: &AppStore) -> Result<(), Fault> {
        let rows = |sink: &SinkPlan| {
            Ok((sink.name.clone(), spool::kept(store, &sink.name)?.map_or(0, |kept| kept.gathered.rows)))
        };
        *self.gathered.lock() =
            app.sinks.iter().filter(|sink| sink.gather.is_some()).map(rows).collect::<Result<_, Fault>>()?;
        *self.totals.lock() = store.totals()?;
        Ok(())
    }

    pub(crate) fn queues(&self) -> Queues {
        self.budget.lock().queues()
    }

    /// Until the result is dropped, a paused app does not count as well again for having nothing to do.
    pub(super) fn reaching(&self) -> impl Drop {
        struct Reaching<'a>(&'a AtomicUsize);
        impl Drop for Reaching<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::SeqCst);
            }
        }
        self.reaching.fetch_add(1, Ordering::SeqCst);
        Reaching(&self.reaching)
    }

    pub(super) fn has_work(&self) -> bool {
        self.queues().units > 0 || self.reaching.load(Ordering::SeqCst) > 0
    }

    /// From now on, winding down is for good.
    pub(crate) fn end(&self) {
        self.is_ending.store(true, Ordering::SeqCst);
        self.outlets.end();
    }

    pub(super) fn is_ending(&self) -> bool {
        self.is_ending.load(Ordering::SeqCst)
    }

    /// By an operator.
    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::SeqCst)
    }

    /// Whether it is neither paused nor waiting for a segment.
    pub(super) fn may_take_input(&self, app: &App) -> bool {
        !self.is_paused() && self.catalog.pin(app).is_ok()
    }

    pub(crate) fn set_paused(&self, is_paused: bool) -> Result<(), Fault> {
        state::set_paused(&self.app().name, self.lock.state()?, is_paused)?;
        self.note_paused(is_paused);
        Ok(())
    }

    pub(crate) fn note_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::SeqCst);
    }

    /// Lends the store and the app that it is declared for. Until they come back, no generation can begin.
    pub(crate) fn with_store<T>(&self, read: impl FnOnce(&App, &AppStore) -> Result<T, Fault>) -> Result<T, Fault> {
        let store = self.store.read();
        let store = store.as_ref().ok_or_else(|| Fault::Surroundings(self.why_closed()))?;
        read(&self.app(), store)
    }

    pub(crate) fn why_closed(&self) -> String {
        match self.app().shard() {
            None => "the app's state cannot be opened".into(),
            Some(_) => "the shard is leaving its node, or waits for etcd or the store".into(),
        }
    }

    /// The answer comes when the next generation is prepared, and never if the offer is withdrawn before.
    pub(crate) fn offer(&self, app: Arc<App>) -> oneshot::Receiver<Result<(), StartError>> {
        let (answer, answered) = oneshot::channel();
        *self.successor.lock() = Some((app, answer));
        answered
    }

    pub(crate) fn withdraw_offer(&self) {
        self.successor.lock().take();
    }

    fn reopen(&self) -> Result<AppStore, Fault> {
        let database = state::reopen(&self.app(), &self.lock)?;
        let database = match &self.replica {
            Some(replica) => replica.settle(database)?,
            None => database,
        };
        Ok(AppStore::of(database, Access::Existing)?)
    }

    /// Stores what sockets have brought and has not committed. No actor may be running.
    pub(crate) fn park(&self) -> Result<(), Fault> {
        if self.inlets.close().iter().all(|basin| basin.is_empty()) {
            return Ok(());
        }
        // Opening it anew settles a commit whose outcome was unknown, and lets it be written after a full disk.
        let mut slot = self.store.write();
        *slot = None;
        self.inlets.park(slot.insert(Arc::new(self.reopen()?)))
    }

    /// No actor may be running.
    pub(crate) fn close_store(&self) {
        self.directory_locks.release();
        *self.store.write() = None;
    }

    /// Opens the store for the next generation, and hands it to an edited app that fits. No actor may be running.
    pub(super) fn open_store(&self, is_first: bool) -> Result<Arc<AppStore>, Fault> {
        let mut slot = self.store.write();
        // Opening it anew is what settles a commit whose outcome was unknown.
        let kept = slot.take().and_then(Arc::into_inner).filter(|_| is_first);
        let mut store = kept.map_or_else(|| self.reopen(), Ok)?;
        let mut successor = self.successor.lock();
        if let Some((app, answer)) = successor.take() {
            let adopted = state::adopt(&app, Some(&self.app()), &mut store, &[]).map(|()| *self.app.lock() = app);
            let has_failed = matches!(adopted, Err(StartError::Failed(_)));
            let _ = answer.send(adopted);
            if has_failed {
                // The edit may have been stored all the same, and then the app that stays must fit that.
                drop(store);
                store = self.reopen()?;
            }
        }
        drop(successor);
        if !is_first {
            state::check_declared(&self.app(), &store)?;
        }
        Ok(slot.insert(Arc::new(store)).clone())
    }
}
