//! What operators have asked of an app: which version runs, and whether it is paused or shutting down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::sync::watch;

use actix::{Addr, WeakAddr};
use millrace_connectors::fault::Fault;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::sequencer::actor::{Amend, Correct, Flush, ForgetSender, Replay, SequencerActor};
use super::{Amended, CorrectionError, Replayed};
use crate::audit::{Amendment, Selection};
use crate::errors::{RequestError, StartError};
use crate::plan::AppPlan;

/// How long a request waits for actors that are restarting.
const RESTART_TIMEOUT: Duration = Duration::from_secs(10);

/// An edited app that waits for the next generation.
pub(super) struct PendingReload {
    pub(super) app: Arc<AppPlan>,
    pub(super) answer: oneshot::Sender<Result<(), StartError>>,
}

pub(crate) struct AppControl {
    pub(super) app: Mutex<Arc<AppPlan>>,
    pub(super) pending_reload: Mutex<Option<PendingReload>>,
    pub(super) is_paused: watch::Sender<bool>,
    is_shutting_down: AtomicBool,
    pub(super) sequencer: watch::Sender<Option<WeakAddr<SequencerActor>>>,
}

impl AppControl {
    pub(crate) fn new(app: Arc<AppPlan>, is_paused: bool) -> Self {
        Self {
            app: Mutex::new(app),
            pending_reload: Mutex::default(),
            is_paused: watch::Sender::new(is_paused),
            is_shutting_down: false.into(),
            sequencer: watch::Sender::new(None),
        }
    }

    pub(crate) fn app(&self) -> Arc<AppPlan> {
        self.app.lock().clone()
    }

    /// The app that runs, and the edited one that is about to replace it.
    pub(crate) fn versions(&self) -> Vec<Arc<AppPlan>> {
        self.pending_reload.lock().iter().map(|pending_reload| pending_reload.app.clone()).chain([self.app()]).collect()
    }

    /// The answer comes when the next generation has been prepared. It never comes if the reload is cancelled first.
    pub(crate) fn request_reload(&self, app: Arc<AppPlan>) -> oneshot::Receiver<Result<(), StartError>> {
        let (answer, answered) = oneshot::channel();
        *self.pending_reload.lock() = Some(PendingReload { app, answer });
        answered
    }

    pub(crate) fn cancel_reload(&self) {
        self.pending_reload.lock().take();
    }

    /// Whether an operator has paused it.
    pub(crate) fn is_paused(&self) -> bool {
        *self.is_paused.borrow()
    }

    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.is_paused.send_replace(is_paused);
    }

    /// From now on, no generation follows the one that winds down.
    pub(crate) fn shut_down(&self) {
        self.is_shutting_down.store(true, Ordering::SeqCst);
    }

    pub(super) fn is_shutting_down(&self) -> bool {
        self.is_shutting_down.load(Ordering::SeqCst)
    }

    async fn running_sequencer(&self) -> Result<Addr<SequencerActor>, Fault> {
        let running = |address: &Option<WeakAddr<SequencerActor>>| address.as_ref()?.upgrade().filter(Addr::connected);
        let mut addresses = self.sequencer.subscribe();
        let found =
            tokio::time::timeout(RESTART_TIMEOUT, addresses.wait_for(|address| running(address).is_some())).await;
        found.ok().and_then(|found| running(&*found.ok()?)).ok_or(Fault::PeerGone)
    }

    pub(crate) async fn replay(&self, selection: Selection) -> Result<Replayed, Fault> {
        self.running_sequencer().await?.send(Replay(selection)).await?
    }

    /// Answers once the correction has committed, or has been refused.
    pub(crate) async fn correct(&self, unit: u64) -> Result<Result<(), CorrectionError>, Fault> {
        let (answer, answered) = oneshot::channel();
        let handled = self.running_sequencer().await?.send(Correct { unit, answer }).await;
        answered.await.or_else(|_| handled?.and(Err(Fault::PeerGone)))
    }

    pub(crate) async fn amend(&self, amendment: Amendment) -> Result<Result<Amended, RequestError>, Fault> {
        self.running_sequencer().await?.send(Amend(amendment)).await?
    }

    pub(crate) async fn flush(&self, steps: Vec<String>) -> Result<(), Fault> {
        self.running_sequencer().await?.send(Flush(steps)).await?
    }

    /// Returns whether there was such a sender.
    pub(crate) async fn forget_sender(&self, source: String, sender: String) -> Result<bool, Fault> {
        self.running_sequencer().await?.send(ForgetSender { source, sender }).await?
    }
}
