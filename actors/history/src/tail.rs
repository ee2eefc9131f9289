//! The end of a history's log, as the server that appends to it knows it.
//!
//! Each entry ends with a *receipt*: a batch that records in the database that this entry is shipped. So a database
//! always knows which entry it continues, also after a restore, and a head that names any other entry is not its own.

use bincode::{Decode, Encode};
use millrace_checkpoint::{Batch, Database, StoreError, Writes, durable, fail_point};
use millrace_connectors::clock;
use millrace_lookup::Dump;

use crate::files;
use crate::head::{Head, Snapshot, Writer};
use crate::heads::{Heads, StoredHead};

const POSITION: &[u8] = b"~position";
const PENDING: &[u8] = b"~pending";

/// An entry's number and its writer.
pub(crate) type EntryId = (u64, Writer);

#[derive(Default, Encode, Decode)]
struct Position {
    /// See `HistoryConfig::address`.
    address: String,
    /// The last entry that this database has shipped. After an interruption, each entry that may be the last.
    entries: Vec<EntryId>,
    /// Whether the database may have writes that it cannot ship as entries. The log must then begin anew.
    is_interrupted: bool,
}

/// The receipt of an entry whose head may or may not have been committed.
#[derive(Clone, Encode, Decode)]
pub(crate) struct Receipt {
    entry: EntryId,
    batch: Batch,
    /// The entry has the database's queued writes below this number.
    queue_end: u64,
}

impl Receipt {
    /// Call it once the head is committed. If a power cut loses this write, the receipt is still pending.
    pub(crate) fn apply(&self, database: &Database) -> Result<(), StoreError> {
        database.dequeue(self.queue_end, &self.batch)
    }
}

fn pending(database: &Database) -> Result<Vec<Receipt>, StoreError> {
    Ok(database.get(PENDING)?.unwrap_or_default())
}

/// Each entry that may be the last one which this database has shipped.
pub(crate) fn own_entries(database: &Database) -> Result<Vec<EntryId>, StoreError> {
    let shipped = database.get::<Position>(POSITION)?.unwrap_or_default().entries;
    Ok(shipped.into_iter().chain(pending(database)?.iter().map(|receipt| receipt.entry)).collect())
}

pub(crate) fn has_pending(database: &Database) -> Result<bool, StoreError> {
    Ok(!pending(database)?.is_empty())
}

/// Records that the database is about to get writes which its history will miss. It does nothing if there has never
/// been a history.
pub fn interrupt(database: &Database) -> Result<(), StoreError> {
    let pending = pending(database)?;
    let position = database.get::<Position>(POSITION)?;
    if pending.is_empty() && position.as_ref().is_none_or(|position| position.is_interrupted) {
        return Ok(());
    }
    let mut position = Position { is_interrupted: true, ..position.unwrap_or_default() };
    position.entries.extend(pending.iter().map(|receipt| receipt.entry));
    let mut writes = Writes::default();
    writes.put(POSITION, &position);
    writes.delete(PENDING);
    files::forget_all(&mut writes);
    database.write_unqueued("interrupt_history", writes)
}

/// Makes an app's database queue its writes for a history, or stop that.
pub fn set_shipping(database: &mut Database, is_shipped: bool) -> Result<(), StoreError> {
    if database.has_queue() == is_shipped {
        return Ok(());
    }
    interrupt(database)?;
    database.set_queue(is_shipped)
}

/// After any error it must be dropped, and opened again.
pub(crate) struct Tail {
    heads: Heads,
    pub(crate) stored: StoredHead,
    pub(crate) writer: Writer,
    /// Whether [`Self::begin`] must come before the next entry.
    pub(crate) must_begin: bool,
    /// An uploaded snapshot, which the next entry will name.
    pub(crate) snapshot: Option<Snapshot>,
}

pub(crate) fn last_entry(head: &Head) -> Option<EntryId> {
    Some((head.last, head.writer_of(head.last)?))
}

impl Tail {
    /// Finds out what became of the last attempt, and checks that the database continues the history. It changes
    /// nothing in the store.
    pub(crate) fn open(heads: &Heads, database: &Database) -> Result<Self, StoreError> {
        let latest = heads.latest()?;
        let last = latest.as_ref().and_then(|stored| last_entry(&stored.head));
        if let Some(receipt) = pending(database)?.iter().find(|receipt| Some(receipt.entry) == last) {
            receipt.apply(database)?;
        }
        let position = database.get::<Position>(POSITION)?.unwrap_or_default();
        let place = heads.objects();
        let gone = || {
            StoreError::Unavailable(format!(
                "the history in {place} is gone, or is not whole. Mount it again; or, if it is lost for good, name a \
                 new place in `history.store` and restart the server"
            ))
        };
        match (&latest, last) {
            (None, _) if position.address == heads.config.address && !position.is_interrupted => return Err(gone()),
            (None, _) => {}
            (Some(stored), Some(last)) if position.entries.contains(&last) => {
                let snapshot = stored.head.snapshot.ok_or_else(gone)?;
                if !position.is_interrupted && !place.exists(&heads.log.folder, &snapshot.name())? {
                    return Err(gone());
                }
            }
            (Some(_), _) => return Err(not_its_own(heads, &position, last)),
        }
        Ok(Self {
            heads: heads.clone(),
            must_begin: latest.is_none() || position.is_interrupted,
            stored: latest.unwrap_or_default(),
            writer: Writer::random(),
            snapshot: None,
        })
    }

    /// Uploads a snapshot that replaces the whole log, once the next entry is committed.
    pub(crate) fn begin(&mut self, dump: Dump) -> Result<Snapshot, StoreError> {
        self.heads.objects().create()?;
        self.stored.head = self.heads.log.begin_anew(&self.stored.head, dump)?;
        self.must_begin = false;
        Ok(*self.snapshot.insert(self.stored.head.snapshot.expect("a new log has a snapshot")))
    }

    /// Uploads and commits an entry: the batches of `dump`, and a receipt that begins with `receipt`.
    pub(crate) fn append(
        &mut self,
        database: &Database,
        dump: Dump,
        mut receipt: Writes,
        queue_end: u64,
    ) -> Result<Receipt, StoreError> {
        let entry = (self.stored.head.last + 1, self.writer);
        let address = self.heads.config.address.clone();
        receipt.put(POSITION, &Position { address, entries: vec![entry], is_interrupted: false });
        receipt.delete(PENDING);
        let receipt = Receipt { entry, batch: receipt.batch(), queue_end };
        let head = self.heads.log.propose(&self.stored.head, self.snapshot.take(), self.writer, &|take| {
            dump(take).and_then(|()| take(receipt.batch.clone()))
        })?;

        // The head of an earlier attempt may still arrive, so its receipt stays. This synced write also makes the
        // queue durable, so the history never has a write that a power cut can take from the database.
        let mut receipts = pending(database)?;
        receipts.push(receipt.clone());
        let mut writes = Writes::default();
        writes.put(PENDING, &receipts);
        database.write_unqueued("keep_receipt", writes)?;

        self.stored.serial += 1;
        self.stored.shipped_at = clock::now();
        self.stored.head = head;
        if !durable("ship", || self.heads.commit(&self.stored))? || fail_point("ship", "") {
            // If another server has the history now, this says so.
            Self::open(&self.heads, database)?;
            return Err(StoreError::Unavailable(format!("{} has not confirmed a commit", self.heads.objects())));
        }
        Ok(receipt)
    }
}

fn not_its_own(heads: &Heads, position: &Position, last: Option<EntryId>) -> StoreError {
    let place = heads.objects();
    let is_older = |(number, _): &EntryId| last.is_some_and(|(last, _)| last < *number);
    StoreError::Superseded(match position.entries.first() {
        None => format!(
            "{place} has the history of another state. To get that state back, move this one away and run `millrace \
             restore`; or, to begin a new history, name another place in `history.store`"
        ),
        Some(own) if is_older(own) => format!(
            "the history in {place} ends before this state's last commit, so it is an old copy or belongs to another \
             state. To begin a new history, name another place in `history.store`"
        ),
        Some(_) => format!(
            "the history in {place} has gone on without this state: another server has taken it over, or this state \
             is an old copy. Going on would bill records twice. If no other server runs, move this state away and run \
             `millrace restore`"
        ),
    })
}
