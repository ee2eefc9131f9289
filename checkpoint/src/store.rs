//! One app's database.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;

use bincode::{Decode, Encode};

use crate::{
    Change, Database, Digest, LedgerEntry, Outcome, StateEntry, StateReader, StepChanges, StoreError, Totals, Writes,
    codec,
};

const LEDGER_RETENTION_MICROS: i64 = 90 * 86_400 * 1_000_000;
/// Old entries that one commit removes, beyond as many as it adds. Keeps expiry from ever holding up a commit.
const EXPIRED_PER_COMMIT: usize = 64;

// The first byte of a key says what it holds.
const HEAD: &[u8] = b"h";
const SHAPES: &[u8] = b"c";
const LEDGER: &[u8] = b"l";
const DIGESTS: &[u8] = b"d";
const UNFINISHED: &[u8] = b"u";
const STATE: &[u8] = b"s";

#[derive(Clone, Debug, Encode, Decode)]
struct Head {
    /// Random. Ties an output directory to this state.
    id: u128,
    next_unit: u64,
    /// Where the ledger starts, so that expiry need not skip over what it has deleted.
    oldest_unit: u64,
    totals: Totals,
}

/// Everything that one unit makes durable.
#[derive(Clone, Debug)]
pub struct Commit {
    pub entry: LedgerEntry,
    pub state: Vec<StepChanges>,
}

pub struct AppStore {
    database: Database,
}

fn unit_key(kind: &[u8], unit: u64) -> Vec<u8> {
    [kind, &unit.to_be_bytes()].concat()
}

fn state_key(step: &str, key: &[u8]) -> Vec<u8> {
    [STATE, step.as_bytes(), b"/", key].concat()
}

/// The key under which a later file with the same bytes finds this unit.
fn digest_key(entry: &LedgerEntry) -> Option<Vec<u8>> {
    let input = entry.input.as_ref().filter(|_| entry.outcome == Outcome::Committed && entry.books.read > 0)?;
    Some([DIGESTS, &input.identity.digest].concat())
}

impl AppStore {
    pub fn open(directory: &Path) -> Result<Self, StoreError> {
        let database = Database::open(directory)?;
        if database.get::<Head>(HEAD)?.is_none() {
            let mut writes = Writes::default();
            writes.put(HEAD, &Head { id: fastrand::u128(..), next_unit: 1, oldest_unit: 1, totals: Totals::default() });
            database.write_synced(writes)?;
        }
        Ok(Self { database })
    }

    fn head(&self) -> Result<Head, StoreError> {
        self.database.get(HEAD)?.ok_or_else(|| StoreError::damaged("its first record is missing"))
    }

    pub fn id(&self) -> Result<u128, StoreError> {
        Ok(self.head()?.id)
    }

    pub fn next_unit(&self) -> Result<u64, StoreError> {
        Ok(self.head()?.next_unit)
    }

    pub fn totals(&self) -> Result<Totals, StoreError> {
        Ok(self.head()?.totals)
    }

    /// The shape of each stateful step, by name, as last declared.
    pub fn shapes(&self) -> Result<BTreeMap<String, String>, StoreError> {
        Ok(self.database.get(SHAPES)?.unwrap_or_default())
    }

    /// Declares the shapes, and deletes what is left of the state of every step that had another.
    pub fn declare_shapes(&self, shapes: &BTreeMap<String, String>) -> Result<(), StoreError> {
        let mut writes = Writes::default();
        for (step, _) in self.shapes()?.iter().filter(|(step, shape)| shapes.get(*step) != Some(shape)) {
            writes.delete_prefix(&state_key(step, &[]));
        }
        writes.put(SHAPES, shapes);
        self.database.write_synced(writes)
    }

    /// The unit in the ledger that committed records from a file with these bytes.
    pub fn unit_with(&self, digest: &Digest) -> Result<Option<u64>, StoreError> {
        self.database.get(&[DIGESTS, digest].concat())
    }

    /// Commits consecutive units in one synced write. Each stays unfinished until [`Self::finish`].
    pub fn commit(&self, commits: &[Commit]) -> Result<(), StoreError> {
        let Some(last) = commits.last() else { return Ok(()) };
        let mut head = self.head()?;
        let state_bytes: usize = commits.iter().flat_map(|commit| &commit.state).map(StepChanges::bytes).sum();
        let mut writes = Writes::with_capacity(state_bytes + state_bytes / 8);
        self.expire(&mut head, last.entry.committed_at, commits.len() + EXPIRED_PER_COMMIT, &mut writes)?;
        for Commit { entry, state } in commits {
            assert_eq!(entry.unit, head.next_unit, "units commit in order, without gaps");
            assert!(entry.books.balance(), "the books of unit {} do not balance: {:?}", entry.unit, entry.books);
            head.next_unit += 1;
            head.totals.add(entry);
            writes.put(&unit_key(LEDGER, entry.unit), entry);
            writes.put(&unit_key(UNFINISHED, entry.unit), entry);
            if let Some(key) = digest_key(entry) {
                writes.put(&key, &entry.unit);
            }
            for StepChanges { step, changes } in state {
                for change in changes {
                    match change {
                        Change::Put { key, value } => writes.put_encoded(&state_key(step, key), value),
                        Change::Delete { key } => writes.delete(&state_key(step, key)),
                        Change::DeletePrefix { prefix } => writes.delete_prefix(&state_key(step, prefix)),
                    }
                }
            }
        }
        writes.put(HEAD, &head);
        self.database.write_synced(writes)
    }

    fn expire(&self, head: &mut Head, now: i64, most: usize, writes: &mut Writes) -> Result<(), StoreError> {
        let end = head.oldest_unit + most as u64;
        self.database.scan_from(LEDGER, &head.oldest_unit.to_be_bytes(), |_, value| {
            let entry: LedgerEntry = codec::decode(value)?;
            if entry.unit >= end || now - entry.committed_at < LEDGER_RETENTION_MICROS {
                return Ok(ControlFlow::Break(()));
            }
            writes.delete(&unit_key(LEDGER, entry.unit));
            if let Some(key) = digest_key(&entry) {
                writes.delete(&key);
            }
            head.oldest_unit = entry.unit + 1;
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Committed units whose outputs may not all be renamed, or whose input may not be moved, oldest first.
    pub fn unfinished(&self) -> Result<Vec<LedgerEntry>, StoreError> {
        let mut entries = Vec::new();
        self.database.scan(UNFINISHED, |_, value| codec::decode(value).map(|entry| entries.push(entry)))?;
        Ok(entries)
    }

    /// Notes that these units' renames are durable. Losing the note only repeats a check, so it is not synced.
    pub fn finish(&self, entries: &[LedgerEntry]) -> Result<(), StoreError> {
        let mut writes = Writes::default();
        for entry in entries {
            writes.delete(&unit_key(UNFINISHED, entry.unit));
        }
        self.database.write_unsynced(writes)
    }
}

impl StateReader for AppStore {
    fn read(&self, step: &str, prefix: &[u8]) -> Result<Vec<StateEntry>, StoreError> {
        let mut entries = Vec::new();
        self.database.scan(&state_key(step, prefix), |key, value| {
            entries.push((key.to_vec(), value.to_vec()));
            Ok(())
        })?;
        Ok(entries)
    }
}
