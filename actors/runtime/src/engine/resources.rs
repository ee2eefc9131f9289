//! What an app holds through its restarts and reloads: its database, its lookups and its connections.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use millrace_checkpoint::{Access, AppStore, Database, Digest, Outcome, StoreError};
use millrace_connectors::api::{Heartbeat, Resources, StoreAccess};
use millrace_connectors::fault::Fault;
use millrace_connectors::listener::Listeners;
use millrace_connectors::publishing::Committers;
use millrace_history::AppShipper;
use parking_lot::{Mutex, RwLock};

use super::AppControl;
use super::budget::Budget;
use super::control::PendingReload;
use super::outbox::Outbox;
use super::poison_files::PoisonFiles;
use crate::errors::StartError;
use crate::lookup_manager::Catalog;
use crate::observe::alerts::Incidents;
use crate::observe::{Queues, SinkLag};
use crate::plan::AppPlan;
use crate::state::{self, Lock};
use crate::supervisor::RestartHistory;

/// What the engine needs of a cluster, for an app that runs as a shard.
pub trait ShardLog: Send + Sync {
    /// Applies any commit whose outcome was unknown to a database that has just been opened. From then on, each write
    /// to the database also goes to the log.
    fn settle(self: Arc<Self>, database: Database) -> Result<Database, StoreError>;

    /// How many units one commit may have.
    fn max_units_per_commit(&self) -> usize;

    /// The outcome `Duplicate`, if any shard has committed a file with this hash.
    fn original_of(&self, digest: &Digest) -> Result<Option<Outcome>, StoreError>;

    /// Saves what the shard's next supervisor must know. It must not block.
    fn save_restart_history(&self, restart_history: RestartHistory);
}

pub(crate) struct AppResources {
    lock: Arc<Lock>,
    pub(super) shard_log: Option<Arc<dyn ShardLog>>,
    /// This is set for a single server with a history.
    pub(crate) shipper: Option<Arc<AppShipper>>,
    /// This is `None` while the database cannot be opened.
    store: RwLock<Option<Arc<AppStore>>>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) incidents: Incidents,
    pub(crate) connectors: Resources,
    pub(crate) committers: Committers,
    pub(super) poison_files: Mutex<PoisonFiles>,
    /// The last unit that waits to share its commit with a later one, or 0.
    pub(super) waiting_until: AtomicU64,
    /// Each commit holds this for reading until its input is archived. Whoever holds it for writing, such as a backup,
    /// sees no unit that is half done.
    pub(crate) commit_gate: Arc<tokio::sync::RwLock<()>>,
    /// The queues of the latest generation.
    pub(super) budget: Mutex<Arc<Budget>>,
    pub(super) outbox: Mutex<Arc<Outbox>>,
}

impl AppResources {
    pub(super) fn max_units_per_commit(&self) -> usize {
        self.shard_log.as_ref().map_or(usize::MAX, |log| log.max_units_per_commit())
    }

    pub(crate) fn new(
        lock: Arc<Lock>,
        store: AppStore,
        shard_log: Option<Arc<dyn ShardLog>>,
        catalog: Arc<Catalog>,
        incidents: Incidents,
        connectors: Resources,
    ) -> Self {
        let mut poison_files = PoisonFiles::default();
        incidents
            .run_marker
            .interrupted()
            .iter()
            .for_each(|found| poison_files.record_crashes(&found.file, found.crashes));
        Self {
            lock,
            shard_log,
            shipper: None,
            store: RwLock::new(Some(Arc::new(store))),
            catalog,
            incidents,
            connectors,
            committers: Committers::default(),
            poison_files: Mutex::new(poison_files),
            waiting_until: AtomicU64::new(0),
            commit_gate: Arc::default(),
            budget: Mutex::default(),
            outbox: Mutex::default(),
        }
    }

    pub(crate) fn with_shipper(self, shipper: Option<Arc<AppShipper>>) -> Self {
        Self { shipper, ..self }
    }

    /// Lets a long upload count as the progress of the actor that waits for it.
    pub(super) fn report_shipping_to(&self, heartbeat: Heartbeat) {
        if let Some(shipper) = &self.shipper {
            shipper.report_to(heartbeat);
        }
    }

    pub(crate) fn lock(&self) -> &Lock {
        &self.lock
    }

    pub(crate) fn listeners(&self) -> Arc<Listeners> {
        self.connectors.of_app()
    }

    pub(crate) fn queues(&self) -> Queues {
        self.budget.lock().queues()
    }

    pub(crate) fn lagging_sinks(&self) -> BTreeMap<String, SinkLag> {
        self.outbox.lock().lags()
    }

    /// Until `read` returns, no generation can begin, and so the app cannot be replaced.
    pub(crate) fn with_store<T, E: From<Fault>>(&self, read: impl FnOnce(&AppStore) -> Result<T, E>) -> Result<T, E> {
        read(self.store.read().as_ref().ok_or_else(|| Fault::Retryable(self.why_store_is_closed()))?)
    }

    pub(crate) fn why_store_is_closed(&self) -> String {
        match self.shard_log {
            None => "the app's state cannot be opened".into(),
            Some(_) => "the shard is leaving its node, or waits for etcd or the store".into(),
        }
    }

    fn reopen(&self, app: &AppPlan) -> Result<AppStore, Fault> {
        let database = state::reopen(app, &self.lock)?;
        let database = match self.shard_log.clone() {
            Some(log) => log.settle(database)?,
            None => database,
        };
        Ok(AppStore::of(database, Access::Existing)?)
    }

    /// Stores the records that sockets have received and that have not committed. No actor may be running.
    pub(crate) fn persist_received_records(&self, app: &AppPlan) -> Result<(), Fault> {
        let listeners = self.listeners();
        if listeners.close().iter().all(|buffer| buffer.is_empty()) {
            return Ok(());
        }
        // Reopening settles a commit whose outcome was unknown, and makes the database writable again after a full
        // disk.
        let mut slot = self.store.write();
        *slot = None;
        listeners.persist(slot.insert(Arc::new(self.reopen(app)?)))
    }

    /// No actor may be running.
    pub(crate) fn close_store(&self) {
        self.connectors.release();
        *self.store.write() = None;
    }

    /// Opens the store for the next generation. If a reload is pending and fits the state, it takes effect here. No
    /// actor may be running.
    pub(super) fn open_store(&self, control: &AppControl, is_first: bool) -> Result<Arc<AppStore>, Fault> {
        let mut slot = self.store.write();
        // Reopening settles a commit whose outcome was unknown.
        let kept = slot.take().and_then(Arc::into_inner).filter(|_| is_first);
        let mut store = kept.map_or_else(|| self.reopen(&control.app()), Ok)?;
        let mut pending_reload = control.pending_reload.lock();
        if let Some(PendingReload { app, answer }) = pending_reload.take() {
            let adopted = state::adopt(&app, Some(&control.app()), &mut store, &[]).map(|()| *control.app.lock() = app);
            let has_failed = matches!(adopted, Err(StartError::Failed(_)));
            let _ = answer.send(adopted);
            if has_failed {
                // The edit may have been stored in spite of the error. Reopening lets the check below find that out.
                drop(store);
                store = self.reopen(&control.app())?;
            }
        }
        drop(pending_reload);
        if !is_first {
            state::check_declared(&control.app(), &store)?;
        }
        if let Some(shipper) = self.shipper.clone() {
            store.database().set_shipper(shipper);
        }
        Ok(slot.insert(Arc::new(store)).clone())
    }
}

impl StoreAccess for AppResources {
    fn ask(&self, question: &dyn Fn(&AppStore) -> Result<bool, Fault>) -> Result<bool, Fault> {
        self.with_store(question)
    }
}
