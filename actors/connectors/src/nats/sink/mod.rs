//! Publishes each row to JetStream exactly once.
//!
//! The stream drops a repeated message id, but only within its duplicate window. It also acknowledges a message before
//! it has synced it. So the sink logs the sequence number of each row, and reads back rows whose acknowledgement it has
//! missed. It keeps a copy of each unit for some minutes, to publish rows again if the stream loses them.

mod delivery_log;
mod options;
mod read_back;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::header::{HeaderMap, NATS_MESSAGE_ID};
use async_nats::jetstream::Context;
use async_nats::jetstream::context::{PublishAckFuture, PublishErrorKind};
use async_nats::jetstream::stream::Stream;
use async_nats::{Client, Subject};
use millrace_checkpoint::{durable, fail_point};
use tokio::sync::Mutex;
use tokio::task::AbortHandle;

use super::client::Broker;
use super::errors::StreamError;
use crate::api::{SinkContext, Staged, next_message};
use crate::disk::ensure_directory;
use crate::disk::identity::if_present;
use crate::fault::DynError;
use crate::net::{block_on, describe, within};
use crate::paths;
use delivery_log::{DeliveryLog, Head, StoredRow};

pub(super) use options::SINK;

/// This many messages are sent before the sink waits for their acknowledgements.
const WINDOW: usize = 1000;
const WINDOW_BYTES: usize = 8 << 20;
/// The most bytes that the header with the message id needs.
const HEADER_BYTES: usize = 192;
/// How long a unit's copy is kept. A server syncs every two minutes, unless its `sync_interval` says otherwise.
const KEEP: Duration = Duration::from_secs(180);
/// How often the stream is checked for lost rows between two units. The server does not announce a loss, so this is a
/// poll.
const CHECK_PERIOD: Duration = Duration::from_secs(2);
const LOG_EXTENSION: &str = "acks";

pub(super) struct StreamWriter {
    target: Arc<Mutex<Target>>,
    /// The task that checks the copies between two units.
    checker: Option<AbortHandle>,
}

struct Target {
    broker: Broker,
    subject: Subject,
    session: Option<Session>,
    /// The directory of the copies and logs. It is set by the first send.
    directory: PathBuf,
    /// The units that have a delivery log in the directory.
    units: BTreeSet<u64>,
}

struct Session {
    client: Client,
    jetstream: Context,
    stream: Stream,
}

impl Session {
    fn max_row_bytes(&self) -> usize {
        let own_limit = usize::try_from(self.stream.cached_info().config.max_message_size);
        let limit = own_limit.ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
        limit.min(self.client.max_payload()).saturating_sub(HEADER_BYTES)
    }
}

/// Logs the rows that the stream has acknowledged, even if others have failed.
async fn await_acks(window: Vec<(u64, PublishAckFuture)>, log: &mut DeliveryLog) -> Result<(), DynError> {
    let mut acks = Vec::new();
    let mut failure: Option<DynError> = None;
    for (row, answer) in window {
        match answer.await {
            Ok(ack) if ack.sequence > 0 => acks.push(StoredRow { row, sequence: ack.sequence }),
            // A replicated stream of NATS 2.10 remembers the id of a message that it has refused.
            Ok(_) => {
                let why = "the stream calls a row a duplicate that it has not stored, as it does after it was full; \
                           the row is sent again when the stream's duplicate window has passed";
                failure.get_or_insert_with(|| why.into());
            }
            Err(error) => {
                let is_silent = error.kind() == PublishErrorKind::TimedOut;
                failure.get_or_insert(error.into());
                if is_silent {
                    break;
                }
            }
        }
    }
    fail_point("nats.published", "");
    if failure.is_none() {
        log.in_doubt_after = log.in_doubt_after.max(acks.iter().map(|ack| ack.sequence).max());
    }
    log.append(&acks)?;
    failure.map_or(Ok(()), Err)
}

impl Target {
    fn copy(&self, unit: u64) -> PathBuf {
        self.directory.join(paths::numbered(unit))
    }

    fn log_path(&self, unit: u64) -> PathBuf {
        self.copy(unit).with_extension(LOG_EXTENSION)
    }

    fn attach(&mut self, context: SinkContext) -> Result<(), DynError> {
        let parent = paths::published(context.app.workplace());
        self.directory = parent.join(&context.sink.name);
        ensure_directory(&parent)?;
        ensure_directory(&self.directory)?;
        for entry in fs::read_dir(&self.directory)? {
            let name = entry?.file_name();
            let unit = name.to_str().and_then(|name| name.strip_suffix(LOG_EXTENSION)).and_then(paths::staged_unit);
            self.units.extend(unit);
        }
        Ok(())
    }

    /// Takes the session, or connects, and refreshes the stream's information. The caller puts the session back only
    /// after a success.
    async fn take_session(&mut self) -> Result<Session, DynError> {
        let is_up = |session: &Session| session.client.connection_state() == State::Connected;
        if let Some(mut session) = self.session.take().filter(is_up) {
            session.stream.info().await?;
            return Ok(session);
        }
        let (client, jetstream) = self.broker.connect().await?;
        let name = jetstream.stream_by_subject(self.subject.as_str()).await;
        let name = name.map_err(StreamError::NotFound)?;
        let stream = jetstream.get_stream(name).await?;
        Ok(Session { client, jetstream, stream })
    }

    /// Publishes the rows that are not done, and that `is_wanted` picks by their number and their bytes.
    async fn publish(
        &self,
        session: &Session,
        mut file: impl BufRead,
        log: &mut DeliveryLog,
        mut is_wanted: impl FnMut(u64, &[u8]) -> Result<bool, DynError>,
    ) -> Result<(), DynError> {
        log.in_doubt_after.get_or_insert(session.stream.cached_info().state.last_sequence);
        log.save()?;
        let done = log.done();
        let mut row = 0;
        loop {
            let mut window = Vec::new();
            let mut bytes = 0;
            while window.len() < WINDOW
                && bytes < WINDOW_BYTES
                && let Some(mut message) = next_message(&mut file)?
            {
                row += 1;
                message.pop_if(|last| *last == b'\n' && log.head.has_lines);
                if !done.contains(row) && is_wanted(row, &message)? {
                    let mut headers = HeaderMap::new();
                    headers.insert(NATS_MESSAGE_ID, log.id(row));
                    bytes += message.len();
                    let sent = session.jetstream.publish_with_headers(self.subject.clone(), headers, message.into());
                    window.push((row, within(self.broker.timeout, sent).await?));
                }
            }
            if window.is_empty() {
                log.in_doubt_after = None;
                return Ok(log.save()?);
            }
            await_acks(window, log).await?;
        }
    }

    /// Finds out what the stream has of the recent units, and publishes from their copies what it has lost.
    async fn repair(&mut self, session: &Session) -> Result<(), DynError> {
        let mut unsettled = Vec::new();
        // A stream can only lose its end, so the units before an intact one are intact too. Check all units before
        // publishing any row, because new rows reuse the sequence numbers of the lost ones.
        for unit in self.units.iter().rev() {
            let Some(mut log) = DeliveryLog::load(&self.log_path(*unit))? else { continue };
            let has_changed = read_back::reconcile(&session.stream, &self.subject, &mut log).await?;
            if log.in_doubt_after.is_some() || !log.missing().is_empty() {
                unsettled.push((*unit, log));
            } else if !has_changed && log.ack_count() > 0 {
                break;
            }
        }
        for (unit, mut log) in unsettled.into_iter().rev() {
            // A unit without a copy is still staged.
            if let Some(copy) = if_present(File::open(self.copy(unit)))? {
                let missing = log.missing();
                self.publish(session, BufReader::new(copy), &mut log, |row, _| Ok(missing.contains(row))).await?;
            }
        }
        self.delete_old_copies()
    }

    fn delete_old_copies(&mut self) -> Result<(), DynError> {
        while let Some(&unit) = self.units.first() {
            let modified = if_present(fs::metadata(self.log_path(unit)).and_then(|file| file.modified()))?;
            let is_old = modified.is_none_or(|time| time.elapsed().is_ok_and(|age| age > KEEP));
            let may_be_staged = self.units.len() == 1 && !self.copy(unit).try_exists()?;
            if !is_old || may_be_staged {
                break;
            }
            if_present(fs::remove_file(self.copy(unit)))?;
            if_present(fs::remove_file(self.log_path(unit)))?;
            self.units.pop_first();
        }
        Ok(())
    }

    async fn send_file(
        &mut self,
        session: &Session,
        context: SinkContext<'_>,
        staged: &mut Staged,
    ) -> Result<(), DynError> {
        let path = self.log_path(staged.unit);
        let head = Head {
            id_prefix: format!("{}.{}.{}.", context.state, context.sink.name, staged.unit),
            has_lines: context.sink.format.has_lines(),
            stream_created: session.stream.cached_info().created.unix_timestamp_nanos(),
            // The first release stored only a count of the delivered rows.
            delivered: Vec::from([Range { start: 1, end: staged.delivered() + 1 }]),
            lost: Vec::new(),
        };
        let mut log = DeliveryLog::load(&path)?.unwrap_or_else(|| DeliveryLog::new(path, head));
        self.units.insert(staged.unit);
        let max_row_bytes = session.max_row_bytes();
        let file = staged.open()?;
        let fits = |_, message: &[u8]| {
            if message.len() > max_row_bytes {
                staged.refuse(message, &format!("a message may have {max_row_bytes} bytes"))?;
            }
            Ok(message.len() <= max_row_bytes)
        };
        self.publish(session, file, &mut log, fits).await?;
        staged.sync_refusals(context.store)?;
        Ok(durable("nats.keep", || fs::rename(&staged.path, self.copy(staged.unit)))?)
    }

    async fn send(&mut self, context: SinkContext<'_>, files: &mut [Staged]) -> Result<(), DynError> {
        let session = self.take_session().await?;
        self.repair(&session).await?;
        for staged in files {
            self.send_file(&session, context, staged).await?;
        }
        self.session = Some(session);
        Ok(())
    }

    async fn check(&mut self) -> Result<(), DynError> {
        if !self.units.is_empty() {
            let session = self.take_session().await?;
            self.repair(&session).await?;
            self.session = Some(session);
        }
        Ok(())
    }
}

async fn keep_checking(target: Arc<Mutex<Target>>) {
    let mut has_failed = false;
    loop {
        tokio::time::sleep(CHECK_PERIOD).await;
        let mut target = target.lock().await;
        let checked = target.check().await;
        // The copies stay until a check succeeds. The next unit will meet the same error, and report it.
        if let (Err(error), false) = (&checked, has_failed) {
            tracing::warn!(
                "cannot check what `{}` on {} has kept: {}",
                target.subject,
                target.broker,
                describe(&**error)
            );
        }
        has_failed = checked.is_err();
    }
}

impl StreamWriter {
    pub(super) fn new(broker: Broker, subject: String) -> Self {
        let target = Target {
            broker,
            subject: subject.into(),
            session: None,
            directory: PathBuf::new(),
            units: BTreeSet::new(),
        };
        Self { target: Arc::new(Mutex::new(target)), checker: None }
    }

    pub(super) fn send(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), DynError> {
        block_on(async {
            let mut target = self.target.lock().await;
            // Also after a failure, because the output directory may have been replaced.
            if target.session.is_none() {
                target.attach(context)?;
            }
            self.checker.get_or_insert_with(|| tokio::spawn(keep_checking(self.target.clone())).abort_handle());
            target.send(context, files).await
        })
    }
}

impl Drop for StreamWriter {
    fn drop(&mut self) {
        if let Some(checker) = self.checker.take() {
            checker.abort();
            // Wait for the task to stop, so that the next committer does not use the files at the same time.
            let _ = block_on(async {
                drop(self.target.lock().await);
                Ok(())
            });
        }
    }
}
