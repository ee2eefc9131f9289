//! Posts an app's events in order, from a thread of its own, so that a dead receiver holds up nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::Thread;
use std::time::Duration;

use millrace_connectors::back_off::BackOff;
use parking_lot::Mutex;
use tokio::sync::Notify;
use ureq::http::StatusCode;

use super::event::Event;
use super::journal::Journal;
use crate::plan::Alerts;

const MAX_WAITING: usize = 4096;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const BACK_OFF: BackOff = BackOff::new(Duration::from_millis(250), Duration::from_secs(60));
/// These statuses refuse the event itself, so a retry would block the events behind it. Any other status is retried.
const FINAL_STATUSES: [u16; 3] = [400, 413, 422];

pub struct Deliveries {
    pub(crate) delivered: u64,
    pub(crate) dropped: u64,
    pub(crate) waiting: usize,
}

/// Why an event is never delivered.
#[derive(Debug, thiserror::Error)]
enum Undeliverable {
    #[error("{MAX_WAITING} others are waiting")]
    QueueFull,
    #[error("the app has no webhook any more")]
    NoWebhook,
    #[error("it answers {0}")]
    Refused(StatusCode),
}

pub(super) struct Webhook {
    journal: Arc<Journal>,
    /// This is read for each attempt, so that a reload also corrects the URL of the events that wait.
    target: Mutex<Option<Alerts>>,
    /// The thread starts with the first event.
    sender: Mutex<Option<Thread>>,
    delivered: AtomicU64,
    dropped: AtomicU64,
    /// Is signalled each time that an event leaves the queue.
    dequeued: Notify,
}

impl Webhook {
    pub(super) fn new(journal: Arc<Journal>, target: Option<Alerts>) -> Arc<Self> {
        Arc::new(Self {
            journal,
            target: Mutex::new(target),
            sender: Mutex::default(),
            delivered: 0.into(),
            dropped: 0.into(),
            dequeued: Notify::new(),
        })
    }

    pub(super) fn set_target(&self, target: Option<Alerts>) {
        *self.target.lock() = target;
    }

    pub(super) fn post(self: &Arc<Self>, event: Event) {
        if self.target.lock().is_none() {
            return;
        }
        let queued = self
            .journal
            .change(|persisted| (persisted.waiting.len() < MAX_WAITING).then(|| persisted.waiting.push_back(event)));
        if queued.is_none() {
            self.record_drop(&Undeliverable::QueueFull);
        }
        self.wake_sender();
    }

    pub(super) fn wake_sender(self: &Arc<Self>) {
        let mut sender = self.sender.lock();
        if sender.is_none() && self.deliveries().waiting > 0 {
            let webhook = self.clone();
            let spawned = std::thread::Builder::new().name("webhook".into()).spawn(move || webhook.send());
            *sender = spawned.ok().map(|handle| handle.thread().clone());
        }
        sender.iter().for_each(Thread::unpark);
    }

    /// Ends when no event is waiting.
    pub(super) async fn drained(&self) {
        loop {
            let dequeued = self.dequeued.notified();
            if self.deliveries().waiting == 0 {
                return;
            }
            dequeued.await;
        }
    }

    pub(super) fn deliveries(&self) -> Deliveries {
        Deliveries {
            waiting: self.journal.read(|persisted| persisted.waiting.len()),
            delivered: self.delivered.load(Ordering::SeqCst),
            dropped: self.dropped.load(Ordering::SeqCst),
        }
    }

    fn record_drop(&self, why: &Undeliverable) {
        tracing::error!("an alert for the webhook is dropped: {why}");
        self.dropped.fetch_add(1, Ordering::SeqCst);
    }

    fn send(&self) {
        loop {
            let Some(event) = self.journal.read(|persisted| persisted.waiting.front().cloned()) else {
                std::thread::park();
                continue;
            };
            match self.deliver(&event) {
                Ok(()) => _ = self.delivered.fetch_add(1, Ordering::SeqCst),
                Err(why) => self.record_drop(&why),
            }
            self.journal.change(|persisted| persisted.waiting.pop_front());
            self.dequeued.notify_waiters();
        }
    }

    fn deliver(&self, event: &Event) -> Result<(), Undeliverable> {
        let body = serde_json::to_string(event).expect("text always encodes");
        // A redirect would turn the POST into a GET, and pass for a delivery.
        let config = ureq::Agent::config_builder().max_redirects(0).http_status_as_error(false);
        let roots = ureq::tls::TlsConfig::builder().root_certs(ureq::tls::RootCerts::PlatformVerifier).build();
        let agent = ureq::Agent::from(config.tls_config(roots).timeout_global(Some(REQUEST_TIMEOUT)).build());
        let mut failures = 0;
        loop {
            let target = self.target.lock().clone().ok_or(Undeliverable::NoWebhook)?;
            let request = agent.post(&target.url).content_type("application/json");
            let request =
                target.authorization.iter().fold(request, |request, value| request.header("authorization", value));
            let why = match request.send(&body).map(|reply| reply.status()) {
                Ok(status) if status.is_success() => return Ok(()),
                Ok(status) if FINAL_STATUSES.contains(&status.as_u16()) => return Err(Undeliverable::Refused(status)),
                Ok(status) => format!("it answers {status}"),
                // The messages of these two errors quote the URL, which is often a secret.
                Err(ureq::Error::BadUri(_) | ureq::Error::RequireHttpsOnly(_)) => "its URL is unusable".into(),
                Err(error) => error.to_string(),
            };
            failures += 1;
            if failures == 1 {
                tracing::warn!("the webhook did not take an alert, and is tried again: {why}");
            }
            std::thread::sleep(BACK_OFF.after(failures));
        }
    }
}
