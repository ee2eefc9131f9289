//! Sends rows in transactions. Each also records its last row, so a repeated attempt can skip what has been sent.

mod admin;
mod commits;
mod options;
mod reader;
mod repair;
mod watermarks;

use std::time::{Duration, Instant};

use millrace_checkpoint::fail_point;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::cluster::no_topic;
use super::errors::{Reports, is_outage};
use super::registry::{self, Registry};
use super::runs::Runs;
use crate::api::{AppView, Committer, PublishError, SinkContext, SinkSpec, Staged};
use crate::fault::DynError;
use crate::net::outage;
use crate::queue::{Message, next_row};
use admin::{Admin, Settings};
use commits::{Entry, Mark};
use options::Topic;
use reader::COMMITTED;
use watermarks::{Offsets, Watermarks};

pub(super) use options::SINK;

/// A transaction ends after this, so that it stays well within its time limit.
const TRANSACTION_BYTES: usize = 64 << 20;
/// Or after this many runs of offsets, so that its entry stays small.
const TRANSACTION_RUNS: usize = 10_000;
const MAX_ENTRY_BYTES: usize = 4 << 20;
/// The brokers' default for `transaction.max.timeout.ms`.
const MAX_TRANSACTION_TIME: Duration = Duration::from_secs(900);
/// Nobody finds and aborts a transaction sooner, so after a quicker commit nothing need be read back.
const TIME_TO_ABORT: Duration = Duration::from_secs(2);
const MAX_BATCH_BYTES: usize = 1_000_000;
/// Room for the framing of a batch and a record, and of each header.
const RECORD_OVERHEAD: usize = 128;
const HEADER_OVERHEAD: usize = 10;
const POLL: Duration = Duration::from_millis(1);

struct Writer {
    topic: Topic,
    session: Option<Session>,
    /// How far the next session waits for transactions to end. It outlives an attempt, so that the transactions which
    /// other producers begin meanwhile cannot keep the sink waiting for ever.
    awaited: Offsets,
}

struct Connection {
    producer: BaseProducer<Reports>,
    id: String,
    settings: Settings,
}

struct Session {
    connection: Connection,
    watermarks: Watermarks,
    /// The sink's columns, and what stands before each row of them.
    frame: (String, Vec<u8>),
    /// The last row that has committed.
    done: Mark,
    /// When the open transaction began, and its size.
    open: Option<(Instant, usize)>,
}

fn drain(producer: &BaseProducer<Reports>) {
    producer.poll(POLL * 10);
}

/// Returns the topic's settings, and its number of partitions. `only_tries` leaves a missing topic for commits uncreated.
fn check_topics(topic: &Topic, only_tries: bool) -> Result<(Settings, usize), DynError> {
    let cluster = &topic.cluster;
    let producer: BaseProducer<Reports> = cluster.config()?.create_with_context(Reports::default())?;
    let partitions = |name| cluster.partitions(producer.client(), name, || drain(&producer));
    let exists = |name| partitions(name).map(|found| found.is_some());
    let count = partitions(&topic.name)?.ok_or_else(|| no_topic(&topic.name))?;
    let admin = Admin::new(cluster)?;
    let settings = admin.settings(&topic.name)?;
    if settings.is_compacted() && !topic.columns.has_key() {
        return Err("the topic is compacted, so its messages need a `key`".into());
    }
    if !exists(&topic.commits)? {
        admin.create_commits(&topic.commits, only_tries)?;
        let began = Instant::now();
        while !only_tries && !exists(&topic.commits)? && began.elapsed() < cluster.timeout {
            drain(&producer);
        }
    } else if admin.settings(&topic.commits)?.cleanup_policy.is_some_and(|policy| policy != "compact") {
        return Err(
            format!("`{}` would forget what has been sent; give it cleanup.policy=compact", topic.commits).into()
        );
    }
    Ok((settings, count))
}

impl Settings {
    fn is_compacted(&self) -> bool {
        self.cleanup_policy.as_ref().is_some_and(|policy| policy.contains("compact"))
    }
}

impl Connection {
    /// It ends any transaction of an earlier producer with this id, and shuts that producer out.
    fn open(topic: &Topic, id: String, settings: Settings) -> Result<Self, DynError> {
        let timeout = topic.cluster.timeout;
        let mut config = topic.cluster.config()?;
        let limit = timeout.clamp(Duration::from_secs(2), MAX_TRANSACTION_TIME).as_millis();
        config.set("transactional.id", &id).set("transaction.timeout.ms", limit.to_string());
        config.set("message.max.bytes", settings.max_bytes.clamp(MAX_ENTRY_BYTES, 1_000_000_000).to_string());
        config.set("batch.size", settings.max_bytes.min(MAX_BATCH_BYTES).to_string());
        config.set("compression.type", topic.compression).set("queue.buffering.max.kbytes", "65536");
        // The partitions of Kafka's own client.
        config.set("partitioner", "murmur2_random");
        let producer: BaseProducer<Reports> = config.create_with_context(Reports::default())?;
        producer.init_transactions(timeout)?;
        Ok(Self { producer, id, settings })
    }

    fn send(&self, mut record: BaseRecord<[u8], [u8]>) -> Result<(), KafkaError> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => record = unsent,
                Err((error, _)) => return self.producer.context().check_deliveries().and(Err(error)),
            }
            self.producer.poll(POLL);
            self.producer.context().check_deliveries()?;
        }
    }

    /// Returns where the messages since the last flush are. The library's own wait takes at least 100 ms.
    fn flush(&self, timeout: Duration) -> Result<Runs, DynError> {
        let began = Instant::now();
        while self.producer.flush(Duration::ZERO).is_err() {
            self.producer.poll(POLL);
            self.producer.context().check_deliveries()?;
            if began.elapsed() > timeout {
                return Err(outage("the brokers have not acknowledged the messages in time").into());
            }
        }
        self.producer.context().check_deliveries()?;
        Ok(std::mem::take(&mut self.producer.context().delivered.lock()))
    }

    fn check(&self, Message { key, headers, content }: &Message, frame: usize) -> Result<(), String> {
        let of_headers: usize = headers.iter().map(|(name, value)| HEADER_OVERHEAD + name.len() + value.len()).sum();
        let bytes = RECORD_OVERHEAD + key.as_ref().map_or(0, Vec::len) + of_headers + frame + content.len();
        match key {
            None if self.settings.is_compacted() => Err("the key is NULL, and the topic is compacted".into()),
            _ if bytes > self.settings.max_bytes => {
                Err(format!("the message needs {bytes} bytes, and the topic's limit is {}", self.settings.max_bytes))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Connection {
    /// An open transaction would hold up all readers until it times out.
    fn drop(&mut self) {
        self.producer.purge(rdkafka::producer::PurgeConfig::default().queue().inflight());
        drain(&self.producer);
        let _ = self.producer.abort_transaction(Duration::from_secs(1));
    }
}

fn frame(topic: &Topic, sink: &SinkSpec) -> Result<Vec<u8>, DynError> {
    match topic.registry.as_ref().zip(sink.format.avro_schema(&sink.schema)) {
        Some(((service, subject), schema)) => Ok(registry::frame(Registry::new(service)?.register(subject, &schema)?)),
        None => Ok(Vec::new()),
    }
}

/// It sends no message, because readers at `read_uncommitted` would see even one that is aborted.
fn probe(topic: &Topic, app: &dyn AppView, sink: &SinkSpec) -> Result<&'static str, DynError> {
    let (settings, _) = check_topics(topic, true)?;
    Connection::open(topic, format!("millrace-{}-{}-check", app.name(), sink.name), settings)?;
    topic.registry.iter().try_for_each(|(service, _)| Registry::new(service)?.probe())?;
    Ok("the topic exists, and transactions are allowed. The right to write cannot be tried without a message")
}

impl Session {
    fn open(topic: &Topic, context: SinkContext, first_unit: u64, awaited: &mut Offsets) -> Result<Self, DynError> {
        let SinkContext { state, sink, store, .. } = context;
        let frame = (sink.columns(), frame(topic, sink)?);
        let (settings, partitions) = check_topics(topic, false)?;
        let connection = Connection::open(topic, format!("millrace-{state}-{}", sink.name), settings)?;
        // The brokers do not tell this client whose a transaction is, so each open one may be the last session's.
        let watermarks = Watermarks::new(&topic.cluster)?;
        let earliest = |(number, end): (i32, i64)| (number, awaited.get(&number).map_or(end, |old| end.min(*old)));
        *awaited = watermarks.high(&topic.name, 0..partitions as i32)?.into_iter().map(earliest).collect();
        watermarks.wait_until_stable(&topic.name, awaited)?;
        let end = commits::stable_end(topic, &watermarks)?;
        let done = commits::read(topic, &connection.id, COMMITTED, end)?.mark;
        // A restore leaves a gap in the numbers, so a unit may be below the state's next one and still be unknown to it.
        if done.unit > 0 && done.unit >= store.oldest_unit()? && store.entry(done.unit)?.is_none() {
            return Err(format!(
                "the topic has rows up to unit {}, which this state does not know: it is restored or an old copy. Those \
                 rows would be sent twice. See that their input is not read again, or that the readers can bear it. Then \
                 delete the key `{}` from `{}` with a tombstone",
                done.unit, connection.id, topic.commits,
            )
            .into());
        }
        awaited.clear();
        let mut session = Self { connection, watermarks, frame, done, open: None };
        session.repair(topic, end, first_unit)?;
        Ok(session)
    }

    /// Returns the size of the open transaction.
    fn begin(&mut self) -> Result<&mut usize, KafkaError> {
        if self.open.is_none() {
            self.connection.producer.begin_transaction()?;
        }
        Ok(&mut self.open.get_or_insert_with(|| (Instant::now(), 0)).1)
    }

    fn send_row(&mut self, topic: &Topic, Message { key, headers, content }: Message) -> Result<(), DynError> {
        *self.begin()? += content.len();
        let framed = (!self.frame.1.is_empty()).then(|| [&self.frame.1, content].concat());
        let add = |all: OwnedHeaders, (key, value): &(&str, Vec<u8>)| all.insert(Header { key, value: Some(value) });
        let headers = (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), add));
        let record = BaseRecord::to(&topic.name).payload(framed.as_deref().unwrap_or(content));
        Ok(self.connection.send(BaseRecord { key: key.as_deref(), headers, ..record })?)
    }

    /// Returns once readers can see the whole transaction.
    fn commit(&mut self, topic: &Topic, mark: Mark, is_repair: bool) -> Result<(), DynError> {
        if self.open.take().is_none() {
            return Ok(());
        }
        let Connection { producer, id, .. } = &self.connection;
        let entry = Entry { mark, runs: self.connection.flush(topic.cluster.timeout)?, is_repair };
        let text = serde_json::to_vec(&entry)?;
        self.connection
            .send(BaseRecord::to(&topic.commits).partition(commits::PARTITION).key(id.as_bytes()).payload(&text))?;
        self.connection.flush(topic.cluster.timeout)?;
        fail_point("kafka.before", "");
        let began = Instant::now();
        producer.commit_transaction(topic.cluster.timeout)?;
        fail_point("kafka.after", "");
        let ends = entry.runs.spans().into_iter().map(|(number, span)| (number, span.end)).collect();
        self.watermarks.wait_until_stable(&topic.name, &ends)?;
        let end = commits::stable_end(topic, &self.watermarks)?;
        if began.elapsed() <= TIME_TO_ABORT {
            self.done = mark;
            return Ok(());
        }
        self.done = commits::read(topic, id, COMMITTED, end)?.mark;
        self.repair(topic, end, mark.unit)?;
        if self.done != mark {
            return Err(outage("the last transaction has been aborted, so its rows are sent again").into());
        }
        Ok(())
    }

    fn send(&mut self, topic: &Topic, context: SinkContext, files: &mut [Staged]) -> Result<(), DynError> {
        let mut mark = self.done;
        for staged in files {
            let whole = Mark { unit: staged.unit, part: staged.output.part, row: u64::MAX, refused: 0 };
            if whole <= self.done {
                continue;
            }
            mark = Mark { row: 0, ..whole };
            let mut file = staged.open()?;
            while let Some(row) = next_row(&mut file, context.sink)? {
                mark.row += 1;
                let message = topic.columns.message(&row, context.sink)?;
                let fit = self.connection.check(&message, self.frame.1.len());
                mark.refused += u64::from(fit.is_err());
                match fit {
                    // Otherwise a row would be neither sent nor refused, or both.
                    _ if mark != self.done && mark == Mark { refused: mark.refused, ..self.done } => {
                        return Err(
                            "the topic's limits have changed within a unit; put them back until it is sent".into()
                        );
                    }
                    Err(why) => staged.refuse(&row, &why)?,
                    Ok(()) if mark > self.done => self.send_row(topic, message)?,
                    Ok(()) => {}
                }
                let runs = || self.connection.producer.context().delivered.lock().count();
                let is_long = |began: Instant| {
                    mark.row.is_multiple_of(1024)
                        && (began.elapsed() > topic.cluster.timeout / 4 || runs() > TRANSACTION_RUNS)
                };
                if self.open.is_some_and(|(began, bytes)| bytes > TRANSACTION_BYTES || is_long(began)) {
                    self.commit(topic, mark, false)?;
                }
            }
            staged.sync_refusals(context.store)?;
            mark = whole;
        }
        self.commit(topic, mark, false)
    }
}

impl Committer for Writer {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        let kept = self.session.take().filter(|session| session.frame.0 == context.sink.columns());
        let first_unit = files.first().map_or(u64::MAX, |staged| staged.unit);
        let opened = kept.map_or_else(|| Session::open(&self.topic, context, first_unit, &mut self.awaited), Ok);
        let sent = opened.and_then(|mut session| {
            session.connection.producer.context().clear();
            match session.send(&self.topic, context, files) {
                Ok(()) => Ok(session),
                Err(error) => Err(session.connection.producer.context().explain(error)),
            }
        });
        self.session = Some(sent.map_err(|error| PublishError::new(is_outage(&*error), error))?);
        Ok(())
    }
}
