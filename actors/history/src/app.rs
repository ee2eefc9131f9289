//! Ships an app's database and its files.
//!
//! The database queues each write together with the write itself, so no crash leaves a gap. A synced write returns only
//! when it is shipped. So nothing that follows a commit, such as publishing, can happen before the history has it.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use millrace_checkpoint::{Database, Shipper, StoreError};
use millrace_connectors::api::Heartbeat;
use millrace_connectors::clock;
use millrace_connectors::disk::ensure_directory;
use parking_lot::Mutex;

use crate::files::{self, FilePlaces, FileShipper, Occasion, Round};
use crate::heads::Heads;
use crate::retention::KeptSnapshot;
use crate::settings::HistoryConfig;
use crate::tail::Tail;
use crate::task::Task;

/// How long a snapshot that has failed waits for its next attempt.
const RETRY_PERIOD: Duration = Duration::from_secs(60);
/// The least time between two searches for the objects of files that have gone.
const SWEEP_PERIOD: Duration = Duration::from_secs(600);

type ShipLookups = Box<dyn Fn(&dyn Fn()) -> Result<(), StoreError> + Send + Sync>;

pub struct AppShipper {
    heads: Heads,
    places: FilePlaces,
    ship_lookups: ShipLookups,
    shipping: Mutex<Shipping>,
    heartbeat: Mutex<Option<Heartbeat>>,
    /// The writes that wait, and a snapshot that has failed.
    commit_lag: Mutex<Option<Lag>>,
    snapshot_lag: Mutex<Option<Lag>>,
}

/// Work that the history still lacks.
#[derive(Clone)]
pub struct Lag {
    pub since: Instant,
    /// Why the last attempt has failed. It is `None` during the first attempt.
    pub cause: Option<String>,
}

#[derive(Default)]
struct Shipping {
    /// `None` before the first entry, and after an error.
    open: Option<OpenLog>,
    /// A run's first entry is shipped even if it is empty, because it takes the log over from any other server.
    has_shipped: bool,
    is_closed: bool,
    task_failed_at: Option<Instant>,
    swept_at: Option<Instant>,
}

struct OpenLog {
    tail: Tail,
    files: FileShipper,
    task: Option<Task<KeptSnapshot>>,
    /// Whether the log has objects that its snapshot has replaced.
    has_garbage: bool,
}

fn note_failure(lag: &Mutex<Option<Lag>>, error: &StoreError) {
    lag.lock().get_or_insert(Lag { since: Instant::now(), cause: None }).cause = Some(error.to_string());
}

impl Shipper for AppShipper {
    fn ship(&self, database: &Database) -> Result<(), StoreError> {
        self.attempt(&mut self.shipping.lock(), database, Occasion::Write)
    }
}

impl AppShipper {
    /// `ship_lookups` returns once the history has every lookup version that a unit can have used. It calls its
    /// argument to tell of progress.
    pub fn new(config: &HistoryConfig, places: FilePlaces, ship_lookups: ShipLookups) -> Self {
        Self {
            heads: Heads::of_app(config, places.app.name(), &places.scratch),
            places,
            ship_lookups,
            shipping: Mutex::default(),
            heartbeat: Mutex::default(),
            commit_lag: Mutex::default(),
            snapshot_lag: Mutex::default(),
        }
    }

    /// Sets whose watchdog is told of the progress of a long upload.
    pub fn report_to(&self, heartbeat: Heartbeat) {
        *self.heartbeat.lock() = Some(heartbeat);
    }

    pub fn lag(&self) -> Option<Lag> {
        let lags = [self.commit_lag.lock().clone(), self.snapshot_lag.lock().clone()];
        lags.into_iter().flatten().min_by_key(|lag| lag.since)
    }

    pub fn written_bytes(&self) -> u64 {
        self.heads.objects().written_bytes.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// Ships what no synced write waits for: that units are finished, and that files have gone. Call it now and then.
    pub fn tick(&self, database: &Database) -> Result<(), StoreError> {
        let shipping = &mut *self.shipping.lock();
        if shipping.is_closed { Ok(()) } else { self.attempt(shipping, database, Occasion::Tick) }
    }

    /// Ships the rest, when no actor runs any more. With `is_patient` it waits for a snapshot, since a series of short
    /// runs would otherwise never finish one.
    pub fn close(&self, database: &Database, is_patient: bool) -> Result<(), StoreError> {
        let shipping = &mut *self.shipping.lock();
        shipping.is_closed = !is_patient;
        let mut finish = || loop {
            if let Some(OpenLog { task: Some(task), .. }) = shipping.open.as_ref().filter(|_| !is_patient) {
                task.cancel();
            }
            self.finish_task(shipping);
            self.attempt(shipping, database, Occasion::End)?;
            if shipping.open.as_ref().is_none_or(|open| open.task.is_none()) {
                return Ok(());
            }
        };
        let finished = finish();
        shipping.is_closed = true;
        shipping.open = None;
        finished
    }

    fn attempt(&self, shipping: &mut Shipping, database: &Database, occasion: Occasion) -> Result<(), StoreError> {
        self.commit_lag.lock().get_or_insert(Lag { since: Instant::now(), cause: None });
        if shipping.open.as_ref().and_then(|open| open.task.as_ref()).is_some_and(Task::is_finished) {
            self.finish_task(shipping);
        }
        let mut ship = || {
            let mut open = shipping.open.take().map_or_else(|| self.open(database), Ok)?;
            self.append(&mut open, database, occasion, !shipping.has_shipped)?;
            shipping.has_shipped = true;
            let may_retry = shipping.task_failed_at.is_none_or(|time| time.elapsed() > RETRY_PERIOD);
            if open.task.is_none() && may_retry && !shipping.is_closed {
                open.task = self.next_task(shipping, &mut open, database, occasion)?;
            }
            shipping.open = Some(open);
            Ok(())
        };
        ship().inspect(|()| *self.commit_lag.lock() = None).inspect_err(|error| note_failure(&self.commit_lag, error))
    }

    fn beat(&self) {
        self.heartbeat.lock().iter().for_each(|heartbeat| heartbeat());
    }

    fn open(&self, database: &Database) -> Result<OpenLog, StoreError> {
        let mut tail = Tail::open(&self.heads, database)?;
        let mut files = FileShipper::anew();
        if tail.must_begin {
            // The lookups' log is claimed first, so that a place which another server has gets no second app.
            (self.ship_lookups)(&|| self.beat())?;
            let next_unit = Cell::new(0);
            let copy = self.copy()?;
            let snapshot = tail.begin(&|take| {
                next_unit.set(database.dump_copy(&copy, &mut |batch| take(batch).inspect(|()| self.beat()))?);
                Ok(())
            })?;
            let taken_at = tail.stored.retention.advance(clock::now()).latest();
            let kept = KeptSnapshot { snapshot, next_unit: next_unit.get(), taken_at };
            tail.stored.retention.offer(kept, self.heads.config.keep);
        } else {
            files = FileShipper::load(database)?;
        }
        Ok(OpenLog { tail, files, task: None, has_garbage: false })
    }

    /// Where the database is copied to for a snapshot.
    fn copy(&self) -> Result<PathBuf, StoreError> {
        let scratch = &self.places.scratch;
        ensure_directory(scratch).map_err(files::unavailable)?;
        Ok(scratch.join(format!("snapshot.{}", self.places.app.name())))
    }

    fn append(
        &self,
        OpenLog { tail, files, has_garbage, .. }: &mut OpenLog,
        database: &Database,
        occasion: Occasion,
        is_forced: bool,
    ) -> Result<(), StoreError> {
        let (queued, next_unit) = database.queued_with(|| database.next_unit())?;
        (self.ship_lookups)(&|| self.beat())?;
        let round = Round {
            database,
            places: &self.places,
            objects: self.heads.objects(),
            entry: (tail.stored.head.last + 1, tail.writer),
            next_unit,
            occasion,
            clock: tail.stored.retention.advance(clock::now()),
            keep: self.heads.config.keep,
            beat: &|| self.beat(),
        };
        let changes = files.upload(round)?;
        if queued.is_empty() && changes.is_empty() && tail.snapshot.is_none() && !is_forced {
            return Ok(());
        }
        *has_garbage |= tail.snapshot.is_some();
        let entry = |take: &mut dyn FnMut(_) -> Result<(), StoreError>| {
            queued.clone().try_for_each(|number| {
                self.beat();
                database.queued_batch(number)?.map_or(Ok(()), &mut *take)
            })
        };
        tail.append(database, &entry, changes, queued.end)?.apply(database)
    }

    fn finish_task(&self, Shipping { open, task_failed_at, .. }: &mut Shipping) {
        let Some(OpenLog { tail, task, .. }) = open else { return };
        match task.take().map(|mut task| task.join()) {
            None => {}
            Some(Ok(kept)) => {
                if let Some(kept) = kept {
                    tail.snapshot = Some(kept.snapshot);
                    tail.stored.retention.offer(kept, self.heads.config.keep);
                }
                *self.snapshot_lag.lock() = None;
            }
            Some(Err(error)) => {
                *task_failed_at = Some(Instant::now());
                note_failure(&self.snapshot_lag, &error);
            }
        }
    }

    /// Call it only when the tail is as the store has it.
    fn next_task(
        &self,
        shipping: &mut Shipping,
        OpenLog { tail, files, has_garbage, .. }: &mut OpenLog,
        database: &Database,
        occasion: Occasion,
    ) -> Result<Option<Task<KeptSnapshot>>, StoreError> {
        let log = self.heads.log.clone();
        let head = tail.stored.head.clone();
        let retention = &mut tail.stored.retention;
        let taken_at = retention.advance(clock::now()).latest();
        let may_sweep = occasion == Occasion::End || shipping.swept_at.is_none_or(|time| time.elapsed() > SWEEP_PERIOD);
        let has_failed = self.snapshot_lag.lock().is_some();
        if !*has_garbage && (log.wants_snapshot(&head) || retention.wants(taken_at, database.next_unit()?)) {
            let describe =
                move |snapshot, copy: &Database| Ok(KeptSnapshot { snapshot, next_unit: copy.next_unit()?, taken_at });
            return Ok(Some(Task::snapshot(&log, &head, database, &self.copy()?, describe)));
        } else if !(*has_garbage || has_failed || may_sweep && files.has_garbage) {
            return Ok(None);
        }
        *has_garbage = false;
        let kept = Vec::from_iter(retention.snapshots.iter().map(|kept| kept.snapshot));
        let in_use = may_sweep.then(|| files.objects_in_use(database)).transpose()?;
        if may_sweep {
            shipping.swept_at = Some(Instant::now());
        }
        Ok(Some(Task::cleaning(move || {
            log.collect_garbage(&head, &kept)?;
            in_use.map_or(Ok(()), |in_use| files::collect_garbage(&log.objects, head.last, &in_use))
        })))
    }
}
