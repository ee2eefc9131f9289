//! The records that a listener has read and that have not committed.
//!
//! The records are kept in batches, which are numbered across all runs. Each unit commits the number after its last
//! batch. A power cut can remove batches from the journal, so the numbers may have gaps.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_checkpoint::{AppStore, Change, StoreError};
use millrace_formats::Framed;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::journal::Journal;
use crate::connector_state::{self, Position};
use crate::fault::Fault;

/// At this size the listener stops reading, so senders have to wait.
const MAX_BYTES: usize = 128 << 20;
/// How often a journal that cannot be written is tried again. Only the file system can tell when it works, so this is a
/// poll.
const RETRY_PERIOD: Duration = Duration::from_millis(500);

/// Has the same encoding as [`StoredBatch`], without copying.
pub(super) fn stored_batch(batch: &Framed) -> impl bincode::Encode {
    (&batch.preamble, &batch.bytes, &batch.ends, &batch.refusal)
}

pub struct ReceiveBuffer {
    contents: watch::Sender<Contents>,
    /// Locked while batches are added, so that they reach the disk in the order of their numbers.
    writer: Mutex<Writer>,
}

struct Writer {
    journal: Journal,
    /// The batches from this number on are only in memory.
    written_until: u64,
    failed_at: Option<Instant>,
}

#[derive(Default)]
struct Contents {
    batches: VecDeque<(u64, Arc<Framed>)>,
    /// The number that the next batch will get.
    end: u64,
    bytes: usize,
    /// The batches below this number are also in the store.
    persisted_until: u64,
    has_ended: bool,
    failure: Option<String>,
}

fn memory_size(batch: &Framed) -> usize {
    size_of::<Framed>() + batch.preamble.len() + batch.bytes.capacity() + size_of_val(&batch.ends[..])
}

impl Contents {
    fn load(source: &str, store: &AppStore) -> Result<Self, Fault> {
        let mut contents = Self { end: ReceiveBuffer::committed(source, store)?, ..Self::default() };
        for (key, (preamble, bytes, ends, refusal)) in store.notes::<StoredBatch>(&persisted_key(source, None))? {
            let number =
                key.try_into().map_err(|_| StoreError::damaged("a stored batch of a receive buffer has no number"))?;
            let number = u64::from_be_bytes(number);
            // A batch may have been stored although it had committed, if the outcome of that commit was unknown.
            if number >= contents.end {
                contents.push(number, Arc::new(Framed { preamble, bytes, ends, refusal, sender: None }));
            }
        }
        Ok(Self { persisted_until: contents.end, ..contents })
    }

    fn push(&mut self, number: u64, batch: Arc<Framed>) {
        self.bytes += memory_size(&batch);
        self.end = number + 1;
        self.batches.push_back((number, batch));
    }

    fn batches_from(&self, number: u64) -> impl Iterator<Item = (u64, Arc<Framed>)> {
        self.batches.range(self.batches.partition_point(|(its_number, _)| *its_number < number)..).cloned()
    }
}

fn persist_change(source: &str, number: u64, batch: &Framed) -> Change {
    connector_state::put(persisted_key(source, Some(number)), &stored_batch(batch))
}

impl ReceiveBuffer {
    /// The journal in `directory` must have been recovered.
    pub(super) fn load(source: &str, store: &AppStore, directory: &Path) -> Result<Self, Fault> {
        let contents = Contents::load(source, store)?;
        let writer = Writer { journal: Journal::new(directory, source), written_until: contents.end, failed_at: None };
        Ok(Self { contents: watch::Sender::new(contents), writer: Mutex::new(writer) })
    }

    /// The number of the first batch that has not committed.
    pub fn committed(source: &str, store: &AppStore) -> Result<u64, Fault> {
        Ok(store.note(&connector_state::position(Position::Batches, source))?.unwrap_or(0))
    }

    /// The connector state to commit with a unit that has the batches `start..end`.
    pub fn state_changes(&self, source: &str, start: u64, end: u64) -> Vec<Change> {
        let [first, last] = [start, end].map(|batch| persisted_key(source, Some(batch)));
        let is_persisted = start < self.contents.borrow().persisted_until;
        let delete_persisted = is_persisted.then_some(Change::DeleteRange { start: first, end: last });
        delete_persisted
            .into_iter()
            .chain([connector_state::put(connector_state::position(Position::Batches, source), &end)])
            .collect()
    }

    /// Moves the uncommitted batches into the store. Unlike the journal, the store is synced and backed up, and moves
    /// with a shard.
    pub(super) fn persist(&self, source: &str, store: &AppStore) -> Result<(), Fault> {
        self.release(Self::committed(source, store)?);
        let batches = Vec::from_iter(self.contents.borrow().batches_from(0));
        store.change_notes(&Vec::from_iter(
            batches.iter().map(|(number, batch)| persist_change(source, *number, batch)),
        ))?;
        self.trim_journal(batches.last().map_or(0, |(number, _)| number + 1));
        if let records @ 1.. = batches.iter().map(|(_, batch)| batch.ends.len()).sum::<usize>() {
            tracing::warn!(
                "{records} records of the source `{source}` have not committed, and are kept for its next run"
            );
        }
        Ok(())
    }

    /// Hands the uncommitted records to the renamed source, which reads its own first.
    pub(super) fn hand_over(&self, source: &str, new_name: &str, store: &AppStore) -> Result<(), Fault> {
        let committed = Self::committed(source, store)?;
        let batches = Vec::from_iter(self.contents.borrow().batches_from(committed));
        let end = batches.last().map_or(committed, |(number, _)| number + 1);
        let numbers = Contents::load(new_name, store)?.end..;
        let mut changes =
            Vec::from_iter(numbers.zip(&batches).map(|(number, (_, batch))| persist_change(new_name, number, batch)));
        let [first, last] = [0, u64::MAX].map(|batch| persisted_key(source, Some(batch)));
        changes.push(Change::DeleteRange { start: first, end: last });
        // After a kill, the journal must not bring them back under the old name.
        changes.push(connector_state::put(connector_state::position(Position::Batches, source), &end));
        store.change_notes(&changes)?;
        self.release(end);
        Ok(())
    }

    /// The batches are in the journal before any actor sees them, unless the disk fails.
    pub(super) fn add(&self, batches: Vec<Framed>) {
        if batches.is_empty() {
            return;
        }
        let mut writer = self.writer.lock();
        let first = self.contents.borrow().end;
        let batches = Vec::from_iter((first..).zip(batches.into_iter().map(Arc::new)));
        self.write(&mut writer, &batches);
        self.contents
            .send_modify(|contents| batches.into_iter().for_each(|(number, batch)| contents.push(number, batch)));
    }

    /// Writes these batches, after any that could not be written earlier.
    fn write(&self, writer: &mut Writer, new: &[(u64, Arc<Framed>)]) {
        if writer.failed_at.is_some_and(|time| time.elapsed() < RETRY_PERIOD) {
            return;
        }
        let mut batches = Vec::from_iter(self.contents.borrow().batches_from(writer.written_until));
        batches.extend_from_slice(new);
        match writer.journal.write(&batches) {
            Ok(()) => {
                writer.written_until = batches.last().map_or(writer.written_until, |(number, _)| number + 1);
                writer.failed_at = None;
            }
            Err(fault) => {
                if writer.failed_at.replace(Instant::now()).is_none() {
                    tracing::error!("records that have been read are only in memory: {fault}");
                }
            }
        }
    }

    fn trim_journal(&self, end: u64) {
        // Delete without holding the lock, which would block the reader. If a file stays, the next start skips its
        // batches.
        let spent = self.writer.lock().journal.take_committed_files(end);
        spent.into_iter().for_each(|path| drop(std::fs::remove_file(path)));
    }

    pub fn end(&self, failure: Option<String>) {
        self.writer.lock().journal.close_file();
        self.contents.send_modify(|contents| {
            contents.has_ended = true;
            contents.failure = contents.failure.take().or(failure);
        });
        let first = self.contents.borrow().batches.front().map(|(number, _)| *number);
        self.trim_journal(first.unwrap_or_else(|| self.contents.borrow().end));
    }

    pub(super) fn reopen(&self) {
        self.contents.send_modify(|contents| {
            contents.has_ended = false;
            contents.failure = None;
        });
    }

    /// The error that has stopped the listener before the end of its input.
    pub fn failure(&self) -> Option<String> {
        self.contents.borrow().failure.clone()
    }

    pub fn is_empty(&self) -> bool {
        self.contents.borrow().batches.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.contents.borrow().bytes
    }

    async fn when(&self, condition: impl FnMut(&Contents) -> bool) {
        let _ = self.contents.subscribe().wait_for(condition).await;
    }

    pub async fn has_room(&self) {
        self.when(|contents| contents.bytes < MAX_BYTES).await;
    }

    /// Waits until all batches are in the journal. A listener whose sender can wait calls it before each read.
    pub async fn written(&self) {
        while self.writer.lock().failed_at.is_some() {
            tokio::time::sleep(RETRY_PERIOD).await;
            self.write(&mut self.writer.lock(), &[]);
        }
    }

    pub async fn emptied(&self) {
        self.when(|contents| contents.batches.is_empty()).await;
    }

    /// Waits for the first batch with this number or a higher one. Returns `None` if the buffer has ended without one.
    pub async fn batch(&self, number: u64) -> Option<(u64, Arc<Framed>)> {
        self.when(|contents| contents.has_ended || number < contents.end).await;
        self.contents.borrow().batches_from(number).next()
    }

    /// Drops the batches below this number.
    pub fn release(&self, end: u64) {
        self.contents.send_modify(|contents| {
            while let Some((_, batch)) = contents.batches.pop_front_if(|(number, _)| *number < end) {
                contents.bytes -= memory_size(&batch);
            }
        });
        self.trim_journal(end);
    }
}

/// A batch's preamble, bytes, record ends and refusal, as in [`Framed`].
pub(super) type StoredBatch = (Vec<u8>, Vec<u8>, Vec<u32>, Option<String>);

/// Without a number, this is the prefix of all such keys of the source.
pub(super) fn persisted_key(source: &str, batch: Option<u64>) -> Vec<u8> {
    connector_state::key(
        connector_state::PERSISTED_RECORDS,
        &[source.as_bytes(), batch.map(u64::to_be_bytes).as_ref().map_or(&[], |number| number)],
    )
}

/// The number of stored records for each source that has any.
pub(super) fn persisted_records(store: &AppStore) -> Result<BTreeMap<String, usize>, StoreError> {
    let mut records = BTreeMap::new();
    for (key, (_, _, ends, _)) in store.notes::<StoredBatch>(connector_state::PERSISTED_RECORDS)? {
        let source = key.split(|byte| *byte == 0).next().unwrap_or_default();
        *records.entry(String::from_utf8_lossy(source).into_owned()).or_default() += ends.len();
    }
    Ok(records)
}
