//! Reads a JetStream consumer, and acknowledges each message after its commit.
//!
//! The sequence numbers of the messages commit with their unit. So a redelivered message is recognised, in whatever
//! order it comes.

mod consumer;
mod losses;
mod options;
mod position;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::Stream;
use async_nats::{Client, Subject};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use millrace_formats::Framed;
use roaring::RoaringTreemap;

use super::client::stored_messages;
use crate::api::SourceContext;
use crate::connector_state::{self, Position};
use crate::fault::{DynError, Fault};
use crate::net::cannot;
use crate::queue::{Acknowledgements, Batch, Due};
use crate::streaming::{self, SourceReader, UnitEnd};
use consumer::{MAX_UNACKNOWLEDGED, Selection};
use losses::{Evidence, LossTracker, ServerStatus};
use options::Subscription;

pub(super) use options::SOURCE;

/// How often the status of the stream and the consumer is polled. The server does not announce discarded messages. The
/// poll also shows that the server is up.
const STATUS_PERIOD: Duration = Duration::from_millis(250);
/// How often the loss tracker is stored while no units commit.
const STORE_PERIOD: Duration = Duration::from_secs(10);
/// The least time between two alerts, while a stream keeps discarding messages.
const ALERT_PERIOD: Duration = Duration::from_secs(10);
/// If the set of read sequences needs more bytes than this, its gaps below the acknowledged floor are filled.
const MAX_SCATTERED_BYTES: usize = 64 << 10;

struct Messages<'a> {
    context: SourceContext<'a>,
    place: String,
    key: Vec<u8>,
    /// Messages that were delivered to an earlier run and did not commit. They are read first, to keep the stream's
    /// order.
    missed: Option<BoxStream<'static, Result<StreamMessage, DynError>>>,
    pulled: pull::Stream,
    statuses: BoxStream<'static, Result<ServerStatus, DynError>>,
    /// A status that counts deliveries which have not all been read yet.
    status: Option<ServerStatus>,
    /// The number of the last delivery that has been read.
    deliveries: u64,
    read: RoaringTreemap,
    /// When the newest message in `read` was published, in nanoseconds.
    newest: i128,
    losses: LossTracker,
    losses_key: Vec<u8>,
    /// The stored form of `losses`, and when it was stored.
    stored: (LossTracker, Instant),
    evidence: Evidence,
    /// Lost messages that wait for their alert, and the time of the last alert.
    unreported: u64,
    reported_at: Option<Instant>,
    /// All messages up to this sequence are acknowledged.
    floor: u64,
    /// Where the stream ended when this run began.
    last_at_start: u64,
    /// How many messages the open unit has.
    open_messages: usize,
    max_messages: usize,
    uncommitted_units: Arc<AtomicUsize>,
    /// Under `--once`: whether the server has delivered everything, so that the current unit can end.
    has_all: bool,
    acks: Acknowledgements<Subject>,
}

impl Messages<'_> {
    /// Returns whether this run has got all that it was to read.
    fn apply_status(&mut self, status: ServerStatus) -> Result<bool, DynError> {
        self.floor = status.floor;
        self.has_all = !self.context.is_endless && !status.has_undelivered && self.open_messages > 0;
        self.unreported += self.losses.apply_status(status, &self.read, self.evidence);
        let is_idle = !status.has_undelivered && !status.has_unacknowledged;
        let is_done = !self.context.is_endless && (is_idle || self.floor >= self.last_at_start);
        let has_reported = self.reported_at.is_none_or(|time| time.elapsed() > ALERT_PERIOD) && self.report();
        if is_done || has_reported || self.stored.1.elapsed() > STORE_PERIOD {
            self.store_losses()?;
        }
        Ok(is_done)
    }

    /// Returns whether there was anything to report.
    fn report(&mut self) -> bool {
        let count = std::mem::take(&mut self.unreported);
        if count == 0 {
            return false;
        }
        let source = &self.context.source.name;
        let place = &self.place;
        let text = match self.evidence {
            Evidence::Exact => format!(
                "the source `{source}` has lost {count} messages of {place}: they were discarded before it had read \
                 them, or acknowledged by another reader of its consumer"
            ),
            _ => format!(
                "the source `{source}` has lost up to {count} messages of {place}: they were discarded before it had \
                 got that far, and the stream no longer knows which were on its subject"
            ),
        };
        self.context.engine.report_loss(text);
        self.reported_at = Some(Instant::now());
        true
    }

    /// Stores nothing while a message is uncommitted, because a crash could still lose that message.
    fn store_losses(&mut self) -> Result<(), DynError> {
        let is_committed = self.open_messages == 0 && self.uncommitted_units.load(Ordering::SeqCst) == 0;
        if is_committed && self.losses != self.stored.0 {
            self.report();
            self.context.store.change_notes(&[connector_state::put(self.losses_key.clone(), &self.losses)])?;
            self.stored = (self.losses, Instant::now());
        }
        Ok(())
    }

    /// Returns whether the message is new.
    fn take(&mut self, sequence: u64, published: i128, payload: &[u8], parts: &mut Batch) -> bool {
        if published > self.newest && self.read.max() >= Some(sequence) {
            tracing::warn!("{} uses its sequence numbers from {sequence} on again, for new messages", self.place);
            self.read.remove_range(sequence..);
            self.losses.checked_until = self.losses.checked_until.min(sequence.saturating_sub(1));
            self.floor = 0;
        }
        self.newest = self.newest.max(published);
        let is_new = self.read.insert(sequence);
        if is_new {
            parts.add(payload);
            self.open_messages += 1;
        }
        is_new
    }

    fn take_delivery(&mut self, message: &Message, parts: &mut Batch) -> Result<(), DynError> {
        let info = message.info()?;
        let reply = message.reply.clone().ok_or("a message cannot be acknowledged")?;
        self.deliveries = info.consumer_sequence;
        self.take(info.stream_sequence, info.published.unix_timestamp_nanos(), &message.payload, parts);
        self.acks.add(reply, self.open_messages > 0);
        Ok(())
    }

    async fn receive(&mut self) -> Result<Option<Vec<Arc<Framed>>>, DynError> {
        let mut parts = Batch::new(&self.context.source.decoding);
        while let Some(missed) = &mut self.missed {
            let Some(message) = missed.try_next().await? else {
                self.missed = None;
                break;
            };
            if self.take(message.sequence, message.time.unix_timestamp_nanos(), &message.payload, &mut parts) {
                return Ok(Some(parts.take()));
            }
        }
        loop {
            // A message that was delivered and then discarded is not lost. So a status is applied only after its
            // deliveries have been read.
            let mut due = self.status.take_if(|status| status.deliveries <= self.deliveries);
            let mut next = None;
            if due.is_none() {
                tokio::select! {
                    biased;
                    status = self.statuses.next() => {
                        let status = status.ok_or("the server no longer answers")??;
                        next = self.pulled.next().now_or_never();
                        // If nothing has arrived by the next status, the deliveries of the earlier one were lost in
                        // transit.
                        due = self.status.take_if(|_| next.is_none());
                        self.status.get_or_insert(status);
                    }
                    message = self.pulled.next() => next = Some(message),
                }
            }
            if let Some(status) = due {
                if self.apply_status(status)? {
                    return Ok(None);
                } else if self.has_all {
                    return Ok(Some(parts.take()));
                }
            }
            let before = self.acks.in_open_unit();
            let mut bytes = 0;
            while let Some(message) = next {
                let message = message.ok_or("the consumer has ended")??;
                self.take_delivery(&message, &mut parts)?;
                bytes += message.length;
                let has_room = !self.is_full() && bytes < self.context.source.cut_limits.bytes;
                next = has_room.then(|| self.pulled.next().now_or_never()).flatten();
            }
            if self.acks.in_open_unit() > before {
                return Ok(Some(parts.take()));
            }
        }
    }
}

impl Drop for Messages<'_> {
    fn drop(&mut self) {
        self.report();
    }
}

impl SourceReader for Messages<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Arc<Framed>>>, Fault> {
        self.receive().await.map_err(|error| cannot("read", &self.place, &error))
    }

    fn is_full(&self) -> bool {
        self.has_all || self.open_messages.max(self.acks.in_open_unit()) >= self.max_messages
    }

    fn close(&mut self) -> UnitEnd {
        if self.read.serialized_size() > MAX_SCATTERED_BYTES {
            self.read.insert_range(self.read.min().unwrap_or(0)..=self.floor.min(self.losses.checked_until));
        }
        self.read.optimize();
        self.has_all = false;
        self.open_messages = 0;
        let mut read = Vec::new();
        self.read.serialize_into(&mut read).expect("memory takes any write");
        let mut state_changes = vec![connector_state::put(self.key.clone(), &(read, self.newest, self.losses.created))];
        // Do not store a loss that has not been reported, or a kill would hide it for ever.
        if self.unreported == 0 {
            state_changes.push(connector_state::put(self.losses_key.clone(), &self.losses));
            self.stored = (self.losses, Instant::now());
        }
        let acknowledge = self.acks.close();
        let units = self.uncommitted_units.clone();
        units.fetch_add(1, Ordering::SeqCst);
        let committed = move || {
            units.fetch_sub(1, Ordering::SeqCst);
            acknowledge();
        };
        UnitEnd { state_changes, committed: Box::new(committed) }
    }
}

async fn acknowledge(client: Client, mut due: Due<Subject>) {
    while let Some(replies) = due.next().await {
        for reply in replies {
            let _ = client.publish(reply, bytes::Bytes::new()).await;
        }
    }
}

/// Polls the status as a stream, so that messages can be read while a request waits for its answer.
fn statuses(stream: Stream, consumer: PullConsumer) -> BoxStream<'static, Result<ServerStatus, DynError>> {
    let status = |(stream, consumer, delay): (Stream, PullConsumer, Duration)| async move {
        tokio::time::sleep(delay).await;
        let state = stream.get_info().await?.state;
        let status = ServerStatus::new(&state, &consumer.get_info().await?);
        Ok::<_, DynError>(Some((status, (stream, consumer, STATUS_PERIOD))))
    };
    stream::try_unfold((stream, consumer, Duration::ZERO), status).boxed()
}

async fn open<'a>(
    options: &Subscription,
    context: SourceContext<'a>,
    place: &str,
    name: &str,
) -> Result<Messages<'a>, DynError> {
    let store = context.store;
    let (client, jetstream) = options.broker.connect().await?;
    let stream = jetstream.get_stream(&options.stream).await?;
    let consumer = consumer::open(options, &stream, name).await?;
    let info = consumer.cached_info();
    let selection = Selection::of(&jetstream, &stream, info).await?;

    let owner = format!("{}.{name}", options.stream);
    let key = connector_state::position(Position::Messages, &owner);
    position::inherit(store, &context.source.name, &key, &options.stream, &selection)?;
    let (read, newest) = position::remembered(&stream, store.note(&key)?, place).await?;
    let losses_key = connector_state::position(Position::Losses, &owner);
    let fresh = LossTracker::open(stream.cached_info(), info, &read);
    let losses = match store.note::<LossTracker>(&losses_key)? {
        Some(losses) if losses.created == fresh.created => losses,
        _ => store.change_notes(&[connector_state::put(losses_key.clone(), &fresh)]).map(|()| fresh)?,
    };

    let evidence = Evidence::of(&selection, &stream.cached_info().config);
    // The server would deliver them only after `ack_wait`, behind newer ones.
    let unacknowledged = info.ack_floor.stream_sequence.max(losses.checked_until) + 1..=info.delivered.stream_sequence;
    let missed = (info.num_ack_pending > 0 && selection.is_in_order).then(|| {
        let messages = stored_messages(&stream, selection.widest(), unacknowledged);
        messages.try_filter(move |message| std::future::ready(selection.has(&message.subject))).boxed()
    });
    let max_unacknowledged = Some(info.config.max_ack_pending).filter(|most| *most > 0).unwrap_or(MAX_UNACKNOWLEDGED);
    let pulled = consumer::pull(&consumer, client.max_payload()).await?;
    let (acks, waiting) = Acknowledgements::new();
    tokio::spawn(acknowledge(client, waiting));
    Ok(Messages {
        context,
        place: place.to_owned(),
        key,
        missed,
        pulled,
        status: None,
        deliveries: info.delivered.consumer_sequence,
        read,
        newest,
        losses,
        losses_key,
        stored: (losses, Instant::now()),
        evidence,
        unreported: 0,
        reported_at: None,
        floor: 0,
        last_at_start: stream.cached_info().state.last_sequence,
        open_messages: 0,
        // The next unit fills while this one commits.
        max_messages: (max_unacknowledged as usize).div_ceil(2),
        uncommitted_units: Arc::default(),
        has_all: false,
        acks,
        statuses: statuses(stream, consumer),
    })
}

async fn run(options: &Subscription, context: SourceContext<'_>) -> Result<(), Fault> {
    let place = format!("the stream `{}` on {}", options.stream, options.broker);
    let name = options.consumer.clone().unwrap_or_else(|| format!("millrace-{}", context.app.name()));
    let request = context.engine.begin_request();
    let mut messages = open(options, context, &place, &name).await.map_err(|error| cannot("read", &place, &error))?;
    drop(request);
    streaming::cut_into_units(&mut messages, context, false).await
}
