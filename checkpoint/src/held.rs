//! Rejected records, held so that they can be replayed. Like a step's bulk, they are written ahead of their commit.

use std::ops::{ControlFlow, Range};

use bincode::{Decode, Encode};

use crate::codec::{Added, Format};
use crate::database::Family;
use crate::{AppStore, Change, Replay, StoreError, Writes, codec};

const HELD: &[u8] = b"r";

/// The unit that rejected the records, and which of its batches with rejects they are from.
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
    /// What a decoder needs of the file besides the records.
    pub preamble: Vec<u8>,
    pub records: Vec<HeldRecord>,
    pub kind: Added<HeldKind>,
}

/// Where the replay of a batch begins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub enum HeldKind {
    /// At their source, which reads their bytes again.
    #[default]
    Records,
    /// Below the stateful step that has given them out. The slot is that of its state, which outlasts a rename.
    Rows { step: String, slot: Option<u64>, fields: Vec<HeldField> },
    /// At the sink whose destination has refused them. `sent_as` is their output's, and `key` the sink's `upsert`.
    Refused { sink: String, sent_as: String, key: Vec<String>, sent_in: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct HeldField {
    pub name: String,
    /// As an app file spells it.
    pub ty: String,
}

impl Held {
    /// Roughly, in memory.
    pub fn bytes(&self) -> usize {
        self.preamble.len() + self.records.iter().map(HeldRecord::bytes).sum::<usize>()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[bincode(decode_context = "Format")]
pub struct HeldRecord {
    /// In its file, from 1. A row has 0.
    pub number: u64,
    pub raw: Vec<u8>,
    pub reasons: Vec<String>,
    /// The step that has given the first of those, and its words.
    pub step: String,
    pub detail: String,
    pub takers: Vec<Taker>,
    /// Of a row, whose `raw` only shows it: the encoded value of each field.
    pub values: Added<Vec<Vec<u8>>>,
    /// Of a total that a later row may replace.
    pub revision: Added<Option<Revision>>,
}

/// Tells one row from all others that a step gives out for the same window and key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Revision {
    /// Of the step's state.
    pub slot: u64,
    /// A hash of the window and the key.
    pub subject: u128,
    pub unit: u64,
    pub serial: u64,
}

impl HeldRecord {
    fn bytes(&self) -> usize {
        let values: usize = self.values.iter().map(|value| size_of_val(value) + value.len()).sum();
        2 * size_of::<Self>() + self.raw.len() + self.detail.len() + values
    }
}

/// A sink or stateful step that has taken a record, and must not get it again.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Taker {
    pub label: String,
    /// Of a step's state, which keeps it through a rename.
    pub slot: Option<u64>,
    /// Which copy it took, where there are several, and a mark of how those were numbered.
    pub copy: u64,
    pub lineage: u64,
    /// What it has added to the record, and will add again.
    pub memo: Vec<u8>,
}

fn key((unit, batch): HeldKey) -> Vec<u8> {
    [unit.to_be_bytes(), batch.to_be_bytes()].concat()
}

impl AppStore {
    /// The next commit makes them durable.
    pub fn hold(&self, at: HeldKey, held: &Held) -> Result<(), StoreError> {
        let mut writes = Writes::default();
        self.stage_held(&mut writes, at, Some(held));
        self.database().write_unsynced("hold", writes)
    }

    /// The first batch from this key on, of a unit before `end`.
    pub fn next_held(&self, from: HeldKey, end: u64) -> Result<Option<(HeldKey, Held)>, StoreError> {
        let mut found = None;
        self.database().scan_from(None, Family::Held, HELD, &key(from), |key, value| {
            let ([unit, batch], []) = key.as_chunks() else {
                return Err(StoreError::damaged("a reject has a wrong key"));
            };
            let at = (u64::from_be_bytes(*unit), u64::from_be_bytes(*batch));
            found = (at.0 < end).then(|| codec::decode(value).map(|held| (at, held))).transpose()?;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(found)
    }

    /// Deletes what was held for units that never committed, before others get their numbers.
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
