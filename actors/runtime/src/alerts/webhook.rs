//! Posts an app's events in order, from a thread of its own, so that a dead receiver holds up nothing else.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Alerts, Event};

const MAX_WAITING: usize = 256;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// An event that is this old gets no further try.
const PATIENCE: Duration = Duration::from_secs(3600);

struct Post {
    body: String,
    made_at: Instant,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    taken: u64,
    delivered: u64,
    dropped: u64,
}

#[derive(Default)]
pub(crate) struct Webhook {
    /// The thread starts with the first event.
    queue: OnceLock<SyncSender<Post>>,
    counts: Arc<watch::Sender<Counts>>,
    /// Read for each try, so that a reload mends a wrong URL for the events that wait too.
    to: Arc<Mutex<Option<Alerts>>>,
}

impl Webhook {
    pub(crate) fn aim(&self, to: Option<Alerts>) {
        *self.to.lock() = to;
    }

    pub(crate) fn post(&self, event: &Event) {
        if self.to.lock().is_none() {
            return;
        }
        let queue = self.queue.get_or_init(|| {
            let ((queue, posts), counts, to) = (mpsc::sync_channel(MAX_WAITING), self.counts.clone(), self.to.clone());
            // Without the thread the queue is closed, and every event is counted as dropped.
            let _ = std::thread::Builder::new()
                .spawn(move || posts.iter().for_each(|post| count(&counts, deliver(&post, &to))));
            queue
        });
        self.counts.send_modify(|counts| counts.taken += 1);
        let body = serde_json::to_string(event).expect("text always encodes");
        if queue.try_send(Post { body, made_at: Instant::now() }).is_err() {
            count(&self.counts, Err(format!("{MAX_WAITING} others are waiting")));
        }
    }

    /// Ends when no event is waiting.
    pub(crate) async fn drained(&self) {
        let _ = self.counts.subscribe().wait_for(|counts| counts.taken == counts.delivered + counts.dropped).await;
    }

    /// How many events were delivered, and how many dropped.
    pub(crate) fn outcomes(&self) -> (u64, u64) {
        let counts = *self.counts.borrow();
        (counts.delivered, counts.dropped)
    }
}

fn count(counts: &watch::Sender<Counts>, outcome: Result<(), String>) {
    match outcome {
        Ok(()) => counts.send_modify(|counts| counts.delivered += 1),
        Err(why) => {
            tracing::error!("an alert for the webhook is dropped: {why}");
            counts.send_modify(|counts| counts.dropped += 1);
        }
    }
}

fn deliver(Post { body, made_at }: &Post, to: &Mutex<Option<Alerts>>) -> Result<(), String> {
    // A redirect would turn the POST into a GET, and pass for a delivery.
    let config = ureq::Agent::config_builder().max_redirects(0).http_status_as_error(false);
    let roots = ureq::tls::TlsConfig::builder().root_certs(ureq::tls::RootCerts::PlatformVerifier).build();
    let agent = ureq::Agent::from(config.tls_config(roots).timeout_global(Some(REQUEST_TIMEOUT)).build());
    let mut delay = FIRST_DELAY;
    loop {
        let to = to.lock().clone().ok_or("the app has no webhook any more")?;
        let request = agent.post(&to.url).content_type("application/json");
        let request = to.authorization.iter().fold(request, |request, value| request.header("authorization", value));
        let why = match request.send(body).map(|reply| reply.status()) {
            Ok(status) if status.is_success() => return Ok(()),
            Ok(status) if matches!(status.as_u16(), 408 | 429 | 500..) => format!("it answers {status}"),
            Ok(status) => return Err(format!("it answers {status}")),
            // These two quote the URL.
            Err(ureq::Error::BadUri(_) | ureq::Error::RequireHttpsOnly(_)) => return Err("its URL is unusable".into()),
            Err(error) => error.to_string(),
        };
        if made_at.elapsed() > PATIENCE {
            return Err(why);
        } else if delay == FIRST_DELAY {
            tracing::warn!("the webhook did not take an alert, and is tried again: {why}");
        }
        std::thread::sleep(delay);
        delay = LONGEST_DELAY.min(delay * 2);
    }
}
