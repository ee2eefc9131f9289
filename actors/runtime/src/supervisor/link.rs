//! How an actor tells its supervisor of its progress and of its faults.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use actix::ActorContext;
use millrace_connectors::api::Heartbeat;
use millrace_connectors::disk::identity::FileVersion;
use millrace_connectors::fault::Fault;

use super::actor_table::{ActorEntry, CurrentWork};

/// Each actor has one.
#[derive(Clone)]
pub(crate) struct SupervisorLink {
    pub(super) fault: Rc<RefCell<Option<Fault>>>,
    entry: Arc<ActorEntry>,
}

impl SupervisorLink {
    pub(super) fn new(entry: Arc<ActorEntry>) -> Self {
        Self { fault: Rc::default(), entry }
    }

    /// Tells the watchdog that the actor has work and has just made progress. A panic is blamed on `file`.
    pub(crate) fn working(&self, file: Option<&Arc<FileVersion>>) {
        *self.entry.work.lock() =
            Some(CurrentWork { last_progress: Instant::now(), is_waiting: false, file: file.cloned() });
    }

    pub(crate) fn idle(&self) {
        *self.entry.work.lock() = None;
    }

    /// Runs one piece of work between `working` and `idle`.
    pub(crate) fn work<T>(&self, file: Option<&Arc<FileVersion>>, work: impl FnOnce() -> T) -> T {
        self.working(file);
        let result = work();
        self.idle();
        result
    }

    /// Runs work that waits only for other actors of the same set. While it waits, their progress counts as its own.
    pub(crate) async fn waiting_for_peers<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        let set_waiting = |is_waiting| self.entry.work.lock().iter_mut().for_each(|work| work.is_waiting = is_waiting);
        std::future::poll_fn(|context| {
            self.entry.record_progress();
            set_waiting(false);
            let polled = work.as_mut().poll(context);
            set_waiting(polled.is_pending());
            polled
        })
        .await
    }

    /// Lets any thread tell the watchdog that the actor's long piece of work makes progress.
    pub(crate) fn heartbeat(&self) -> Heartbeat {
        let entry = self.entry.clone();
        Arc::new(move || entry.record_progress())
    }

    /// Ends the actor if `result` is a fault, so that it handles no further message. Only the supervisor gets the
    /// fault. Whoever waits for the result learns only that the actor is gone.
    pub(crate) fn check<T>(&self, result: Result<T, Fault>, context: &mut impl ActorContext) -> Result<T, Fault> {
        result.map_err(|fault| {
            self.fail(fault, context);
            Fault::PeerGone
        })
    }

    pub(crate) fn fail(&self, fault: Fault, context: &mut impl ActorContext) {
        self.fault.borrow_mut().get_or_insert(fault);
        context.stop();
    }
}
