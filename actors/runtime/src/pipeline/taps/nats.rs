//! Reads a JetStream consumer, and acknowledges each message after its commit.
//!
//! The stream sequences that have been taken commit with their units, so a message that comes again is known, in
//! whatever order it comes.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::{RawMessageErrorKind, Stream};
use async_nats::{Client, Subject};
use futures_util::{FutureExt, StreamExt};
use millrace_formats::{Framed, Framer, MAX_RECORD_BYTES, Then};
use roaring::RoaringTreemap;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Interval, MissedTickBehavior};

use super::Tapping;
use super::flow::{self, Closure, Tap};
use crate::app::Subscription;
use crate::fault::Fault;
use crate::notes::{self, Position};
use crate::remote::{Trouble, cannot};

/// Of a consumer that is created here.
const MAX_UNACKNOWLEDGED: i64 = 100_000;
/// Of one request.
const PULLED_MESSAGES: usize = 2000;
const PULLED_BYTES: usize = 64 << 20;
/// How often the server is asked how the consumer stands, which also shows that it is up.
const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// Sequences that take more to store lose their gaps below what the server has seen acknowledged.
const MAX_SCATTERED_BYTES: usize = 64 << 10;

/// Where to acknowledge, once the unit that has these messages has committed.
type Acks = (Vec<Subject>, Option<oneshot::Receiver<()>>);

struct Messages<'a> {
    tapping: Tapping<'a>,
    place: String,
    key: Vec<u8>,
    consumer: PullConsumer,
    pulled: pull::Stream,
    checks: Interval,
    taken: RoaringTreemap,
    /// When the newest of them was published, in nanoseconds.
    newest: i128,
    /// When the stream was created, in nanoseconds.
    created: i128,
    /// All up to this sequence are acknowledged.
    floor: u64,
    /// Where the stream ended when this run began.
    last_at_start: u64,
    /// Those of the open unit.
    replies: Vec<Subject>,
    max_replies: usize,
    /// Whether a run that ends has nothing more to wait for with this unit.
    has_all: bool,
    acks: mpsc::UnboundedSender<Acks>,
}

impl Messages<'_> {
    /// Returns whether all that was there has been acknowledged.
    async fn check(&mut self) -> Result<bool, Trouble> {
        let info = self.consumer.info().await?;
        self.floor = info.ack_floor.stream_sequence;
        self.has_all = !self.tapping.is_endless && info.num_pending == 0 && !self.replies.is_empty();
        Ok(info.num_pending == 0 && info.num_ack_pending == 0 || self.floor >= self.last_at_start)
    }

    fn take(&mut self, message: &Message, parts: &mut Vec<Framed>) -> Result<(), Trouble> {
        let (info, reply) = (message.info()?, message.reply.clone().ok_or("a message cannot be acknowledged")?);
        let (sequence, published) = (info.stream_sequence, info.published.unix_timestamp_nanos());
        if published > self.newest && self.taken.max() >= Some(sequence) {
            tracing::warn!("{} uses its sequence numbers from {sequence} on again, for new messages", self.place);
            self.taken.remove_range(sequence..);
            self.floor = 0;
        }
        self.newest = self.newest.max(published);
        if self.taken.insert(sequence) {
            // What cannot be read is among the parts, as a reject.
            let _ = Framer::new(&self.tapping.plan().feed, MAX_RECORD_BYTES).push(&message.payload, Then::End, parts);
        } else if self.replies.is_empty() {
            let _ = self.acks.send((vec![reply], None));
            return Ok(());
        }
        self.replies.push(reply);
        Ok(())
    }

    async fn receive(&mut self) -> Result<Option<Vec<Framed>>, Trouble> {
        let mut parts = Vec::new();
        loop {
            let mut next = tokio::select! {
                biased;
                _ = self.checks.tick() => match self.check().await? && !self.tapping.is_endless {
                    true => return Ok(None),
                    false if self.has_all => return Ok(Some(parts)),
                    false => continue,
                },
                message = self.pulled.next() => Some(message),
            };
            let (before, mut bytes) = (self.replies.len(), 0);
            while let Some(message) = next {
                let message = message.ok_or("the consumer has ended")??;
                self.take(&message, &mut parts)?;
                bytes += message.length;
                let has_room = !self.is_full() && bytes < self.tapping.plan().cutting.bytes;
                next = has_room.then(|| self.pulled.next().now_or_never()).flatten();
            }
            if self.replies.len() > before {
                return Ok(Some(parts));
            }
        }
    }
}

impl Tap for Messages<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Arc<Framed>>>, Fault> {
        let parts = self.receive().await.map_err(|error| cannot("read", &self.place, &error))?;
        Ok(parts.map(|parts| parts.into_iter().map(Arc::new).collect()))
    }

    fn is_full(&self) -> bool {
        self.has_all || self.replies.len() >= self.max_replies
    }

    fn close(&mut self) -> Closure {
        if self.taken.serialized_size() > MAX_SCATTERED_BYTES {
            self.taken.insert_range(self.taken.min().unwrap_or(0)..=self.floor);
        }
        self.taken.optimize();
        self.has_all = false;
        let (mut taken, (committed, heard)) = (Vec::new(), oneshot::channel());
        self.taken.serialize_into(&mut taken).expect("memory takes any write");
        let _ = self.acks.send((std::mem::take(&mut self.replies), Some(heard)));
        let notes = vec![notes::put(self.key.clone(), &(taken, self.newest, self.created))];
        Closure { notes, committed: Box::new(move || committed.send(()).unwrap_or(())) }
    }
}

/// In order, so that a redelivery is acknowledged only when the unit with its first copy has committed. One that is
/// lost only brings another redelivery.
async fn acknowledge(client: Client, mut acks: mpsc::UnboundedReceiver<Acks>) {
    while let Some((replies, committed)) = acks.recv().await {
        if let Some(committed) = committed
            && committed.await.is_err()
        {
            return;
        }
        for reply in replies {
            let _ = client.publish(reply, bytes::Bytes::new()).await;
        }
    }
}

/// The sequences that have been taken and the time of the newest, unless they are those of another stream of its name.
async fn remembered(
    stream: &Stream,
    stored: Option<(Vec<u8>, i128, i128)>,
    place: &str,
) -> Result<(RoaringTreemap, i128), Trouble> {
    let Some((taken, newest, created)) = stored else { return Ok(Default::default()) };
    let taken = RoaringTreemap::deserialize_from(&taken[..])?;
    // One that was restored from a backup is new too, and has the same messages.
    let has_newest = async || match stream.get_raw_message(taken.max().unwrap_or(0)).await {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(false),
        found => found.map(|message| message.time.unix_timestamp_nanos() == newest),
    };
    if stream.cached_info().created.unix_timestamp_nanos() == created || has_newest().await? {
        return Ok((taken, newest));
    }
    tracing::warn!("{place} is not the one that was read before, so its sequence numbers count anew");
    Ok(Default::default())
}

async fn open<'a>(plan: &Subscription, tapping: Tapping<'a>, place: &str, name: &str) -> Result<Messages<'a>, Trouble> {
    let (client, jetstream) = plan.broker.connect().await?;
    let (stream, filter_subject) =
        (jetstream.get_stream(&plan.stream).await?, plan.subject.clone().unwrap_or_default());
    let wanted = pull::Config {
        durable_name: Some(name.to_owned()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: plan.ack_wait,
        max_ack_pending: MAX_UNACKNOWLEDGED,
        filter_subject: filter_subject.clone(),
        ..pull::Config::default()
    };
    let consumer: PullConsumer = stream.get_or_create_consumer(name, wanted).await?;
    let found = &consumer.cached_info().config;
    if found.ack_policy != AckPolicy::Explicit || found.max_deliver > 0 {
        return Err(
            format!("the consumer `{name}` could lose messages: it needs explicit acks, and no max deliver").into()
        );
    } else if (plan.subject.is_some() || plan.consumer.is_none()) && found.filter_subject != filter_subject {
        return Err(
            format!("the consumer `{name}` is there already, with another subject; edit it or delete it").into()
        );
    }
    let unacknowledged = if found.max_ack_pending > 0 { found.max_ack_pending } else { MAX_UNACKNOWLEDGED };
    let request = consumer.stream().max_messages_per_batch(PULLED_MESSAGES).max_bytes_per_batch(PULLED_BYTES);
    let (pulled, mut checks) = (request.messages().await?, tokio::time::interval(CHECK_PERIOD));
    checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (acks, waiting) = mpsc::unbounded_channel();
    tokio::spawn(acknowledge(client, waiting));
    let (key, created) = (
        notes::position(Position::Messages, &format!("{}.{name}", plan.stream)),
        stream.cached_info().created.unix_timestamp_nanos(),
    );
    let (taken, newest) = remembered(&stream, tapping.shared().store.note(&key)?, place).await?;
    Ok(Messages {
        tapping,
        place: place.to_owned(),
        key,
        created,
        // The next unit fills while this one commits.
        max_replies: (unacknowledged as usize).div_ceil(2),
        last_at_start: stream.cached_info().state.last_sequence,
        consumer,
        pulled,
        checks,
        taken,
        newest,
        floor: 0,
        replies: Vec::new(),
        has_all: false,
        acks,
    })
}

pub(super) async fn run(plan: &Subscription, tapping: Tapping<'_>) -> Result<(), Fault> {
    let (shared, place) = (tapping.shared(), format!("the stream `{}` on {}", plan.stream, plan.broker));
    let name = plan.consumer.clone().unwrap_or_else(|| format!("millrace-{}", shared.app.name));
    let reaching = shared.standing.reaching();
    let mut messages = open(plan, tapping, &place, &name).await.map_err(|error| cannot("read", &place, &error))?;
    drop(reaching);
    flow::cut(&mut messages, tapping, false).await
}
