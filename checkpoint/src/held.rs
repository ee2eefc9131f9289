//! Rejected records, held so that they can be replayed. They are written ahead of their commit, like the bulk of a
//! step's state.

use std::ops::{ControlFlow, Range};

use bincode::{Decode, Encode};

use crate::codec::{Added, Format};
use crate::database::Family;
use crate::{Account, AppStore, Change, Replay, StoreError, Sums, Tally, Writes, codec};

pub(crate) const HELD: &[u8] = b"r";

/// The unit that rejected the records, and the number of the batch among that unit's batches with rejects.
pub type HeldKey = (u64, u64);

/// The rejects of one batch.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[bincode(decode_context = "Format")]
pub struct Held {
    pub origin: Replay,
    /// When their file was committed, in microseconds since the epoch.
    pub read_at: i64,
    /// The values of the file's header and trailer, by name and as text.
    pub envelope: Vec<(String, String)>,
    /// What a decoder needs from the file to read the records again, such as a CSV header line.
    pub preamble: Vec<u8>,
    pub records: Vec<HeldRecord>,
    pub kind: Added<HeldKind>,
}

/// Where the replay of a batch begins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub enum HeldKind {
    /// At the source, which decodes the records' raw bytes again.
    #[default]
    Records,
    /// Below the stateful step that emitted the rows. `slot` identifies the step's state, also after a rename.
    Rows { step: String, slot: Option<u64>, fields: Vec<HeldField> },
    /// At the sink whose destination refused the rows. `sent_as` comes from the ledger's output, and `key` is the
    /// sink's `upsert`.
    Refused { sink: String, sent_as: String, key: Vec<String>, sent_in: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct HeldField {
    pub name: String,
    /// The type, as an app file spells it.
    pub ty: String,
}

impl Held {
    /// The account that has its records.
    pub fn account(&self) -> Account {
        match &*self.kind {
            HeldKind::Refused { sent_in, .. } => Account::Refusals(*sent_in),
            HeldKind::Records | HeldKind::Rows { .. } => Account::Rejects(self.origin.of_unit),
        }
    }

    /// The approximate size in memory.
    pub fn bytes(&self) -> usize {
        self.preamble.len() + self.records.iter().map(HeldRecord::bytes).sum::<usize>()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[bincode(decode_context = "Format")]
pub struct HeldRecord {
    /// The record's number in its file, from 1. It is 0 for a row that a step emitted.
    pub number: u64,
    pub raw: Vec<u8>,
    pub reasons: Vec<String>,
    /// The step that gave the first of the reasons. `detail` is its message.
    pub step: String,
    pub detail: String,
    pub consumers: Vec<RecordConsumer>,
    /// For a row that a step emitted: the encoded value of each field. Its `raw` is only for display.
    pub values: Added<Vec<Vec<u8>>>,
    /// Set for a row of `emit: total`, which a later row may replace.
    pub revision: Added<Option<Revision>>,
    /// For a row: its number, from 1, among the rows that its step emitted or its destination refused in that unit.
    pub serial: Added<u64>,
    /// The measures that it had when it was rejected.
    pub sums: Added<Sums>,
}

/// Identifies one of the rows that a step emits for the same window and key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Revision {
    /// Identifies the step's state.
    pub slot: u64,
    /// A hash of the window and the key.
    pub subject: u128,
    pub unit: u64,
    pub serial: u64,
}

impl HeldRecord {
    /// Tells it from the other rejects of its [series](Held::series).
    pub fn position(&self) -> u64 {
        self.number.max(*self.serial)
    }

    pub fn tally_of(records: &[Self]) -> Tally {
        let mut tally = Tally::of(records.len() as u64);
        records.iter().for_each(|record| tally.add_sums(&record.sums));
        tally
    }

    fn bytes(&self) -> usize {
        let values: usize = self.values.iter().map(|value| size_of_val(value) + value.len()).sum();
        2 * size_of::<Self>() + self.raw.len() + self.detail.len() + values
    }
}

/// A sink or stateful step that has consumed a record. A replay must not give it that record again.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct RecordConsumer {
    pub label: String,
    /// Identifies a step's state, also after the step is renamed.
    pub slot: Option<u64>,
    /// Which copy of the record it consumed, where `explode` or a union made several. `lineage` is a fingerprint of how
    /// the copies were numbered.
    pub copy: u64,
    pub lineage: u64,
    /// The values that the step added to the record. A replay adds the same values again.
    pub memo: Vec<u8>,
}

fn key((unit, batch): HeldKey) -> Vec<u8> {
    [unit.to_be_bytes(), batch.to_be_bytes()].concat()
}

impl AppStore {
    /// Writes the rejects ahead. The next commit makes them durable.
    pub fn hold(&self, at: HeldKey, held: &Held) -> Result<(), StoreError> {
        let mut writes = Writes::default();
        self.stage_held(&mut writes, at, Some(held));
        self.database().write_unsynced("hold", writes)
    }

    /// The first batch at or after `from`, if its unit is before `end`.
    pub fn next_held(&self, from: HeldKey, end: u64) -> Result<Option<(HeldKey, Held)>, StoreError> {
        let mut found = None;
        self.database().scan_from(None, Family::Held, HELD, &key(from), |key, value| {
            let ([unit, batch], []) = key.as_chunks() else {
                return Err(StoreError::damaged("a held reject has an invalid key"));
            };
            let at = (u64::from_be_bytes(*unit), u64::from_be_bytes(*batch));
            found = (at.0 < end).then(|| codec::decode(value).map(|held| (at, held))).transpose()?;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(found)
    }

    /// Those of the `units` that have held rejects, oldest first.
    pub fn units_with_held(&self, units: Range<u64>) -> Result<Vec<u64>, StoreError> {
        let mut found = Vec::new();
        loop {
            let from = found.last().map_or(units.start, |last| last + 1);
            let mut next = None;
            self.database().scan_from(None, Family::Held, HELD, &key((from, 0)), |key, _| {
                next = key.first_chunk().copied().map(u64::from_be_bytes);
                Ok(ControlFlow::Break(()))
            })?;
            match next.filter(|unit| *unit < units.end) {
                Some(unit) => found.push(unit),
                None => return Ok(found),
            }
        }
    }

    /// Deletes the rejects of units that never committed, before new units reuse those numbers.
    pub fn discard_uncommitted(&self) -> Result<(), StoreError> {
        let next = self.next_unit()?;
        let mut writes = Writes::default();
        if self.next_held((next, 0), u64::MAX)?.is_none() {
            return Ok(());
        }
        self.release(&mut writes, next..u64::MAX);
        self.database().write_unsynced("discard_held", writes)
    }

    pub(crate) fn stage_held(&self, writes: &mut Writes, at: HeldKey, held: Option<&Held>) {
        let change = match held {
            Some(held) => Change::Put { key: key(at), value: codec::encode(held) },
            None => Change::Delete { key: key(at) },
        };
        self.database().stage(writes, Family::Held, HELD, &change);
    }

    pub(crate) fn release(&self, writes: &mut Writes, units: Range<u64>) {
        let range = Change::DeleteRange { start: key((units.start, 0)), end: key((units.end, 0)) };
        self.database().stage(writes, Family::Held, HELD, &range);
    }
}
