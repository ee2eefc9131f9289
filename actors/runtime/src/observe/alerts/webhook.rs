//! Posts an app's events in order, from a thread of its own, so that a dead receiver holds up nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::Thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::event::Event;
use super::journal::Journal;
use crate::plan::Alerts;

const MAX_WAITING: usize = 4096;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
const DRAIN_POLL: Duration = Duration::from_millis(10);
/// These refuse the event itself, which would hold up all behind it. Any other status can be mended.
const FINAL_STATUSES: [u16; 3] = [400, 413, 422];

pub struct Deliveries {
    pub(crate) delivered: u64,
    pub(crate) dropped: u64,
    pub(crate) waiting: usize,
}

pub(super) struct Webhook {
    journal: Arc<Journal>,
    /// Read for each try, so that a reload mends a wrong URL for the events that wait too.
    to: Mutex<Option<Alerts>>,
    /// It starts with the first event.
    sender: Mutex<Option<Thread>>,
    delivered: AtomicU64,
    dropped: AtomicU64,
}

impl Webhook {
    pub(super) fn new(journal: Arc<Journal>, to: Option<Alerts>) -> Arc<Self> {
        Arc::new(Self { journal, to: Mutex::new(to), sender: Mutex::default(), delivered: 0.into(), dropped: 0.into() })
    }

    pub(super) fn set_target(&self, to: Option<Alerts>) {
        *self.to.lock() = to;
    }

    pub(super) fn post(self: &Arc<Self>, event: Event) {
        if self.to.lock().is_none() {
            return;
        }
        let queued = self
            .journal
            .change(|persisted| (persisted.waiting.len() < MAX_WAITING).then(|| persisted.waiting.push_back(event)));
        if queued.is_none() {
            self.note_drop(&format!("{MAX_WAITING} others are waiting"));
        }
        self.send_what_waits();
    }

    pub(super) fn send_what_waits(self: &Arc<Self>) {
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
        while self.deliveries().waiting > 0 {
            tokio::time::sleep(DRAIN_POLL).await;
        }
    }

    pub(super) fn deliveries(&self) -> Deliveries {
        Deliveries {
            waiting: self.journal.read(|persisted| persisted.waiting.len()),
            delivered: self.delivered.load(Ordering::SeqCst),
            dropped: self.dropped.load(Ordering::SeqCst),
        }
    }

    fn note_drop(&self, why: &str) {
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
                Err(why) => self.note_drop(&why),
            }
            self.journal.change(|persisted| persisted.waiting.pop_front());
        }
    }

    fn deliver(&self, event: &Event) -> Result<(), String> {
        let body = serde_json::to_string(event).expect("text always encodes");
        // A redirect would turn the POST into a GET, and pass for a delivery.
        let config = ureq::Agent::config_builder().max_redirects(0).http_status_as_error(false);
        let roots = ureq::tls::TlsConfig::builder().root_certs(ureq::tls::RootCerts::PlatformVerifier).build();
        let agent = ureq::Agent::from(config.tls_config(roots).timeout_global(Some(REQUEST_TIMEOUT)).build());
        let mut delay = FIRST_DELAY;
        loop {
            let to = self.to.lock().clone().ok_or("the app has no webhook any more")?;
            let request = agent.post(&to.url).content_type("application/json");
            let request =
                to.authorization.iter().fold(request, |request, value| request.header("authorization", value));
            let why = match request.send(&body).map(|reply| reply.status()) {
                Ok(status) if status.is_success() => return Ok(()),
                Ok(status) if FINAL_STATUSES.contains(&status.as_u16()) => return Err(format!("it answers {status}")),
                Ok(status) => format!("it answers {status}"),
                // These two quote the URL.
                Err(ureq::Error::BadUri(_) | ureq::Error::RequireHttpsOnly(_)) => "its URL is unusable".into(),
                Err(error) => error.to_string(),
            };
            if delay == FIRST_DELAY {
                tracing::warn!("the webhook did not take an alert, and is tried again: {why}");
            }
            std::thread::sleep(delay);
            delay = LONGEST_DELAY.min(delay * 2);
        }
    }
}
