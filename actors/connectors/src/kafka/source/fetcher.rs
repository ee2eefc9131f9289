//! Reads the partitions on a thread of its own, because the client's requests block.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_formats::{DecodingConfig, Framed};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::{mpsc, watch};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::decoder::Decoder;
use super::options::{Start, Subscription};
use super::positions::{Position, Positions};
use crate::clock;
use crate::fault::DynError;
use crate::kafka::cluster::no_topic;
use crate::kafka::errors::Reports;
use crate::kafka::registry::Registry;

/// How long the client is asked for a message before what has been read is handed on.
const POLL: Duration = Duration::from_millis(100);
/// How often the brokers are asked for new partitions. That also shows that they are up.
const METADATA_PERIOD: Duration = Duration::from_secs(2);

/// What has been read since the last one.
pub(super) struct Fetched {
    pub(super) parts: Vec<Arc<Framed>>,
    pub(super) positions: Positions,
    /// Each partition with the offsets that were removed unread.
    pub(super) losses: Vec<(i32, std::ops::Range<i64>)>,
    /// The partitions that have more messages.
    pub(super) behind: Vec<String>,
    /// All messages that the brokers had at this time have been read.
    pub(super) read_until: i64,
    /// Whether each partition has been read up to where it ended at the start.
    pub(super) has_all: bool,
}

/// What a fetcher is started with.
pub(super) struct Job {
    pub(super) options: Subscription,
    pub(super) decoding: DecodingConfig,
    pub(super) group: String,
    /// For each partition that a topic may have: whether this shard reads it.
    pub(super) is_own: Vec<bool>,
    pub(super) stored: Option<Positions>,
    pub(super) committed: watch::Receiver<Positions>,
}

struct Partition {
    position: Position,
    sender: Arc<str>,
    /// Whether its last message must still be compared.
    is_unverified: bool,
    end_at_start: i64,
    is_behind: bool,
    caught_up_at: i64,
}

struct Fetcher<'a> {
    job: &'a Job,
    consumer: &'a BaseConsumer<Reports>,
    decoder: Decoder<'a>,
    partitions: BTreeMap<i32, Partition>,
    losses: Vec<(i32, std::ops::Range<i64>)>,
    /// When the brokers last answered, on both clocks.
    contact: (Instant, i64),
}

fn connect(options: &Subscription, group: &str) -> Result<BaseConsumer<Reports>, DynError> {
    let mut config = options.cluster.config()?;
    config.set("group.id", group).set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
    config
        .set("isolation.level", "read_committed")
        .set("auto.offset.reset", "error")
        .set("enable.partition.eof", "true");
    config.set("check.crcs", "true").set("queued.max.messages.kbytes", "32768");
    // With the usual second, a backlog would be read in bursts.
    config.set("fetch.queue.backoff.ms", "5").set("fetch.wait.max.ms", "100");
    Ok(config.create_with_context(Reports::default())?)
}

/// The client's reports are only served together with its messages, so it may not have any.
fn first_contact(options: &Subscription, consumer: &BaseConsumer<Reports>) -> Result<usize, DynError> {
    let poll = || while consumer.poll(Duration::from_millis(10)).is_some() {};
    options.cluster.partitions(consumer.client(), &options.topic, poll)?.ok_or_else(|| no_topic(&options.topic))
}

fn list(topic: &str, offsets: impl IntoIterator<Item = (i32, Offset)>) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::new();
    offsets.into_iter().try_for_each(|(number, offset)| list.add_partition_offset(topic, number, offset)).map(|()| list)
}

pub(super) fn probe(options: &Subscription, group: &str) -> Result<String, DynError> {
    let consumer = connect(options, group)?;
    let count = first_contact(options, &consumer)?;
    consumer.assign(&list(&options.topic, [(0, Offset::End)])?)?;
    let began = Instant::now();
    loop {
        match consumer.poll(POLL) {
            Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => break,
            Some(Err(error)) if error.rdkafka_error_code() != Some(Code::GroupAuthorizationFailed) => {
                return Err(error.into());
            }
            _ if began.elapsed() > options.cluster.timeout => return Err("the first partition does not answer".into()),
            _ => {}
        }
    }
    options.registry.iter().try_for_each(|service| Registry::new(service)?.probe())?;
    Ok(format!("it has {count} partitions, and can be read"))
}

fn hash(message: &BorrowedMessage) -> u64 {
    let time = message.timestamp().to_millis().unwrap_or_default() as u64;
    xxh3_64_with_seed(message.payload().unwrap_or_default(), time)
}

impl Fetcher<'_> {
    /// Where a partition without a position is begun.
    fn start_of(&self, number: i32, start: Start, (low, high): (i64, i64)) -> Result<Position, DynError> {
        let Subscription { topic, cluster, .. } = &self.job.options;
        let offset = |found: TopicPartitionList| {
            found.elements().first().and_then(|it| it.offset().to_raw()).filter(|it| *it >= 0)
        };
        let next = match start {
            Start::Earliest => low,
            Start::Latest => high,
            Start::Group => {
                let found =
                    self.consumer.committed_offsets(list(topic, [(number, Offset::Invalid)])?, cluster.timeout)?;
                let lacks = || {
                    format!(
                        "the group `{}` has no offset for partition {number}; choose another `start`",
                        self.job.group
                    )
                };
                offset(found).or((low == high).then_some(low)).ok_or_else(lacks)?
            }
            Start::At(time) => offset(
                self.consumer.offsets_for_times(list(topic, [(number, Offset::Offset(time))])?, cluster.timeout)?,
            )
            .unwrap_or(high),
        };
        Ok(Position { next, last: None, start: self.job.options.start })
    }

    /// Where to go on in a partition that is not the one that was read.
    fn after_mismatch(&self, number: i32, old: Position, marks: (i64, i64)) -> Result<Position, DynError> {
        match self.job.options.start {
            start if start != old.start => self.start_of(number, start, marks),
            _ => Err(format!(
                "partition {number} no longer has the message before offset {} that was read last. The topic was created \
                 anew, has lost messages, or is on another cluster. To go on, set `start` to the time from which its \
                 messages are new",
                old.next,
            )
            .into()),
        }
    }

    fn watermarks(&self, number: i32) -> Result<(i64, i64), KafkaError> {
        self.consumer.fetch_watermarks(&self.job.options.topic, number, self.job.options.cluster.timeout)
    }

    fn open(&mut self, number: i32, known: Option<Position>, start: Start) -> Result<(), DynError> {
        let marks @ (low, high) = self.watermarks(number)?;
        let mut position = match known {
            Some(known) if known.next > high && known.last.is_some() => self.after_mismatch(number, known, marks)?,
            Some(known) => Position { next: known.next.min(high), ..known },
            None => self.start_of(number, start, marks)?,
        };
        if position.next < low {
            self.losses.push((number, position.next..low));
            position.next = low;
        }
        position.last = position.last.filter(|(offset, _)| *offset >= low);
        if position.last.is_none() {
            position.start = self.job.options.start;
        }
        let partition = Partition {
            position,
            sender: number.to_string().into(),
            is_unverified: position.last.is_some(),
            end_at_start: high,
            is_behind: position.next < high,
            caught_up_at: i64::MIN,
        };
        self.partitions.insert(number, partition);
        Ok(())
    }

    /// Opens the own partitions at their positions. `start` is for those without one.
    fn assign(&mut self, count: usize, known: &Positions, start: Start) -> Result<(), DynError> {
        self.consumer.unassign()?;
        let is_own = &self.job.is_own;
        if count > is_own.len() {
            return Err(format!("the topic is past the limit of {} partitions", is_own.len()).into());
        }
        for number in (0..count).filter(|number| is_own[*number]) {
            self.open(number as i32, known.get(&(number as i32)).copied(), start)?;
        }
        let first = |(number, it): (&i32, &Partition)| {
            (*number, Offset::Offset(it.position.last.map_or(it.position.next, |(at, _)| at)))
        };
        Ok(self.consumer.assign(&list(&self.job.options.topic, self.partitions.iter().map(first))?)?)
    }

    fn positions(&self) -> Positions {
        self.partitions.iter().map(|(number, partition)| (*number, partition.position)).collect()
    }

    /// Returns whether the partitions must be assigned again.
    fn take(&mut self, message: &BorrowedMessage) -> Result<bool, DynError> {
        let (number, offset) = (message.partition(), message.offset());
        let Some(partition) = self.partitions.get_mut(&number) else { return Ok(false) };
        let old = partition.position;
        if std::mem::take(&mut partition.is_unverified) {
            // Compaction may have removed that message.
            if old.last.is_some_and(|(at, its)| at == offset && its != hash(message)) {
                let position = self.after_mismatch(number, old, self.watermarks(number)?)?;
                self.partitions.entry(number).and_modify(|partition| partition.position = position);
                return Ok(true);
            }
            partition.position.start = self.job.options.start;
        }
        if offset >= old.next {
            self.decoder.batch.sender = Some(partition.sender.clone());
            self.decoder.add(message)?;
            partition.is_behind = true;
            partition.position.next = offset + 1;
            partition.position.last = Some((offset, hash(message)));
        }
        Ok(false)
    }

    /// Reads what is ready. Returns whether the partitions must be assigned again.
    fn poll(&mut self) -> Result<bool, DynError> {
        let mut wait = POLL;
        let began = Instant::now();
        while let Some(event) = self.consumer.poll(std::mem::take(&mut wait)) {
            match event {
                Ok(message) if self.take(&message)? => return Ok(true),
                Ok(_) | Err(KafkaError::MessageConsumption(Code::GroupAuthorizationFailed)) => {}
                Err(KafkaError::PartitionEOF(number)) => {
                    self.partitions
                        .entry(number)
                        .and_modify(|it| (it.is_behind, it.caught_up_at, it.end_at_start) = (false, clock::now(), 0));
                }
                Err(KafkaError::MessageConsumption(Code::AutoOffsetReset | Code::OffsetOutOfRange)) => return Ok(true),
                // The client goes on with other brokers. The next request for metadata shows whether one is up.
                Err(KafkaError::MessageConsumption(
                    Code::BrokerTransportFailure | Code::AllBrokersDown | Code::Resolve | Code::OperationTimedOut,
                )) => {}
                Err(error) => return Err(self.consumer.context().explain(error.into())),
            }
            if self.decoder.batch.is_full() || began.elapsed() > POLL {
                break;
            }
        }
        Ok(false)
    }

    /// Transactions leave offsets that have no message. If retention removed those unread, it would look like a loss.
    fn pass_gaps(&mut self) -> Result<(), KafkaError> {
        for reached in self.consumer.position()?.elements() {
            let partition =
                self.partitions.get_mut(&reached.partition()).filter(|it| !it.is_behind && !it.is_unverified);
            if let (Some(partition), Offset::Offset(next)) = (partition, reached.offset()) {
                partition.position.next = partition.position.next.max(next);
            }
        }
        Ok(())
    }

    fn fetched(&mut self) -> Fetched {
        let behind = self.partitions.values().filter(|partition| partition.is_behind);
        Fetched {
            parts: self.decoder.batch.take(),
            positions: self.positions(),
            losses: std::mem::take(&mut self.losses),
            read_until: behind.clone().map(|partition| partition.caught_up_at).fold(self.contact.1, i64::min),
            behind: behind.map(|partition| partition.sender.to_string()).collect(),
            has_all: self
                .partitions
                .values()
                .all(|it| it.end_at_start == 0 || it.position.next >= it.end_at_start && !it.is_unverified),
        }
    }

    /// Only monitors read these offsets, so a failure does not matter.
    fn show_in_group(&self, committed: &Positions) {
        let offsets = committed.iter().map(|(number, position)| (*number, Offset::Offset(position.next)));
        let _ = list(&self.job.options.topic, offsets)
            .and_then(|offsets| self.consumer.commit(&offsets, CommitMode::Async));
    }

    fn count_partitions(&mut self) -> Result<usize, DynError> {
        let Subscription { cluster, topic, .. } = &self.job.options;
        let now = (Instant::now(), clock::now());
        let count = cluster.partitions(self.consumer.client(), topic, || {})?.ok_or_else(|| no_topic(topic))?;
        self.contact = now;
        Ok(count)
    }
}

/// Runs until `out` is closed.
pub(super) fn run(job: &Job, out: &mpsc::Sender<Result<Fetched, DynError>>) -> Result<(), DynError> {
    let consumer = &connect(&job.options, &job.group)?;
    let contact = (Instant::now(), clock::now());
    let mut count = first_contact(&job.options, consumer)?;
    let decoder = Decoder::new(&job.options, &job.decoding)?;
    let mut fetcher = Fetcher { job, consumer, decoder, partitions: BTreeMap::new(), losses: Vec::new(), contact };
    // A partition that is added later has only new messages.
    let start = if job.stored.is_some() { Start::Earliest } else { job.options.start };
    fetcher.assign(count, &job.stored.clone().unwrap_or_default(), start)?;
    let mut committed = job.committed.clone();
    while out.blocking_send(Ok(fetcher.fetched())).is_ok() {
        let mut must_assign = fetcher.poll()?;
        if !must_assign && !fetcher.decoder.batch.is_full() {
            fetcher.pass_gaps()?;
        }
        if fetcher.contact.0.elapsed() > METADATA_PERIOD {
            must_assign |= std::mem::replace(&mut count, fetcher.count_partitions()?) != count;
            if committed.has_changed().unwrap_or(false) {
                fetcher.show_in_group(&committed.borrow_and_update());
            }
        }
        if must_assign {
            fetcher.assign(count, &fetcher.positions(), Start::Earliest)?;
        }
    }
    fetcher.show_in_group(&committed.borrow());
    Ok(())
}
