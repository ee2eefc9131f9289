//! One app's database.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use bincode::{BorrowDecode, Decode, Encode};
use rocksdb::Snapshot;

use crate::codec::{Added, Format};
use crate::database::Family;
use crate::steps::{StoredStep, StoredSteps};
use crate::{
    Access, Change, Database, Declaration, Digest, Held, HeldKey, KnownBy, LASTING, LedgerEntry, Outcome,
    RetentionClock, Shape, StateEntry, StateReader, StateStore, StepChanges, StoreError, Totals, Writes, codec,
};

pub const LEDGER_RETENTION: Duration = Duration::from_secs(90 * 86_400);
/// Old entries that one commit removes, beyond as many as it adds. Keeps expiry from ever holding up a commit.
const EXPIRED_PER_COMMIT: usize = 64;

// The first byte of a key says what it holds.
const HEAD: &[u8] = b"h";
const STEPS: &[u8] = b"c";
const LEDGER: &[u8] = b"l";
const DIGESTS: &[u8] = b"d";
const NAMES: &[u8] = b"f";
const NOTES: &[u8] = b"n";
const UNFINISHED: &[u8] = b"u";
const STATE: &[u8] = b"s";

#[derive(Clone, Debug, Encode, Decode)]
#[bincode(decode_context = "Format")]
struct Head {
    /// Random. Ties an output directory to this state.
    id: u128,
    next_unit: u64,
    /// Where the ledger starts, so that expiry need not skip over what it has deleted.
    oldest_unit: u64,
    /// The same for held rejects.
    oldest_held: u64,
    totals: Totals,
    clock: Added<Option<RetentionClock>>,
}

/// Everything that one unit makes durable.
#[derive(Clone, Debug)]
pub struct Commit {
    pub entry: LedgerEntry,
    pub state: Vec<StepChanges>,
    /// What its source and its sinks must remember.
    pub notes: Vec<Change>,
    /// What is left of each batch of held rejects that it has replayed or given up.
    pub replayed: Vec<(HeldKey, Option<Held>)>,
}

impl Commit {
    /// Roughly, and of what can be large.
    pub fn bytes(&self) -> usize {
        let left = self.replayed.iter().flat_map(|(_, left)| left).map(Held::bytes);
        self.state.iter().map(StepChanges::bytes).chain(left).sum()
    }
}

pub struct AppStore {
    database: Database,
    steps: StoredSteps,
}

fn unit_key(kind: &[u8], unit: u64) -> Vec<u8> {
    [kind, &unit.to_be_bytes()].concat()
}

fn state_key(step: &StoredStep, key: &[u8]) -> Vec<u8> {
    [STATE, &step.slot.to_be_bytes(), key].concat()
}

fn family_of(key: &[u8]) -> Family {
    if key.first() == Some(&LASTING) { Family::Lasting } else { Family::Usual }
}

fn name_key(source: &str, name: &[u8]) -> Vec<u8> {
    [NAMES, source.as_bytes(), &[0], name].concat()
}

/// The keys under which a later file with the same bytes, or the same name, finds this unit.
fn duplicate_keys(entry: &LedgerEntry) -> impl Iterator<Item = Vec<u8>> {
    let has_records = entry.outcome == Outcome::Committed && entry.has_records();
    entry.input.iter().filter(move |input| has_records && input.known_by != KnownBy::Nothing).flat_map(|input| {
        let by_content = entry.digest().map(|digest| [DIGESTS, &digest].concat());
        by_content.into_iter().chain([name_key(&input.source, &input.name)])
    })
}

impl AppStore {
    pub fn open(directory: &Path, access: Access) -> Result<Self, StoreError> {
        Self::of(Database::open(directory, access, crate::Purpose::App)?, access)
    }

    pub fn of(database: Database, access: Access) -> Result<Self, StoreError> {
        if access == Access::CreateIfMissing && database.get::<Head>(HEAD)?.is_none() {
            let mut writes = Writes::default();
            writes.put(
                HEAD,
                &Head {
                    id: fastrand::u128(..),
                    next_unit: 1,
                    oldest_unit: 1,
                    oldest_held: 1,
                    totals: Totals::default(),
                    clock: Added(None),
                },
            );
            database.write_synced("create_state", writes)?;
        }
        Ok(Self { steps: database.get(STEPS)?.unwrap_or_default(), database })
    }

    pub fn database(&self) -> &Database {
        &self.database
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

    /// The ledger has forgotten all earlier units.
    pub fn oldest_unit(&self) -> Result<u64, StoreError> {
        Ok(self.head()?.oldest_unit)
    }

    /// No earlier unit has held rejects.
    pub fn oldest_held(&self) -> Result<u64, StoreError> {
        Ok(self.head()?.oldest_held)
    }

    /// The clock to delete by, given the wall clock's time in microseconds.
    pub fn retention_clock(&self, now: i64) -> Result<RetentionClock, StoreError> {
        let head = self.head()?;
        let mut last_commit = now;
        if head.clock.is_none() {
            self.ledger(u64::MAX, |entry| {
                last_commit = entry.committed_at;
                ControlFlow::Break(())
            })?;
        }
        Ok(head.clock.unwrap_or(RetentionClock::starting_at(last_commit)).at(now, head.next_unit))
    }

    /// Leaves so many unit numbers unused.
    pub fn skip_units(&self, count: u64) -> Result<(), StoreError> {
        self.discard_uncommitted()?;
        let head = self.head()?;
        let mut writes = Writes::default();
        writes.put(HEAD, &Head { next_unit: head.next_unit + count, ..head });
        self.database.write_synced("skip_units", writes)
    }

    /// Makes a copy of a state a part of that state, with an identity and totals of its own. It keeps the units that `keeps`
    /// says, with their held rejects.
    pub fn narrow(&self, keeps: impl Fn(&LedgerEntry) -> bool, totals: Totals) -> Result<(), StoreError> {
        let head = self.head()?;
        let mut writes = Writes::default();
        self.ledger(u64::MAX, |entry| {
            if !keeps(&entry) {
                writes.delete(&unit_key(LEDGER, entry.unit));
                duplicate_keys(&entry).for_each(|key| writes.delete(&key));
                if entry.may_hold() {
                    self.release(&mut writes, entry.unit..entry.unit + 1);
                }
            }
            ControlFlow::Continue(())
        })?;
        writes.put(HEAD, &Head { id: fastrand::u128(..), totals, ..head });
        self.database.write_synced("narrow", writes)
    }

    /// The shape of each stateful step, by name, as last declared.
    pub fn shapes(&self) -> BTreeMap<&str, &Shape> {
        self.steps.iter().map(|(name, step)| (name.as_str(), &step.shape)).collect()
    }

    /// Each stateful step's name, and the number that its state is stored under.
    pub fn slots(&self) -> impl Iterator<Item = (&str, u64)> {
        self.steps.iter().map(|(name, step)| (name.as_str(), step.slot))
    }

    /// Makes these the steps of the state, and deletes the state of every stored step that none of them inherits.
    pub fn declare(&mut self, declarations: &[Declaration]) -> Result<(), StoreError> {
        let declare = |Declaration { step, shape, inherits }: &Declaration| {
            let slot = inherits.as_ref().map_or_else(|| fastrand::u64(..), |stored| self.steps[stored].slot);
            (step.clone(), StoredStep { slot, shape: shape.clone() })
        };
        let steps: StoredSteps = declarations.iter().map(declare).collect();
        if steps != self.steps {
            let mut writes = Writes::default();
            for unclaimed in self.steps.values().filter(|stored| steps.values().all(|step| step.slot != stored.slot)) {
                writes.delete_prefix(&state_key(unclaimed, &[]));
                let lasting = Change::DeleteRange { start: vec![LASTING], end: vec![LASTING + 1] };
                self.stage(&mut writes, unclaimed, &[lasting]);
            }
            writes.put(STEPS, &steps);
            self.database.write_synced("declare_steps", writes)?;
            self.steps = steps;
        }
        Ok(())
    }

    /// The unit in the ledger that committed records from a file with these bytes.
    pub fn unit_with(&self, digest: &Digest) -> Result<Option<u64>, StoreError> {
        self.database.get(&[DIGESTS, digest].concat())
    }

    /// The last unit in the ledger that committed records from a file of this source and name.
    pub fn unit_named(&self, source: &str, name: &[u8]) -> Result<Option<u64>, StoreError> {
        self.database.get(&name_key(source, name))
    }

    pub fn entry(&self, unit: u64) -> Result<Option<LedgerEntry>, StoreError> {
        self.database.get(&unit_key(LEDGER, unit))
    }

    /// Notes how many of a unit's rows a sink's destination has refused. Noting it again changes nothing.
    pub fn note_refused(&self, unit: u64, sink: &str, rows: u64) -> Result<(), StoreError> {
        let (Some(mut entry), mut head, mut writes) = (self.entry(unit)?, self.head()?, Writes::default()) else {
            return Ok(());
        };
        for output in entry.outputs.iter_mut().filter(|output| output.sink == sink) {
            let total = head.totals.refused_by_sink.entry(sink.to_owned()).or_default();
            *total = *total + rows - std::mem::replace(&mut output.refused, rows);
        }
        writes.put(&unit_key(LEDGER, unit), &entry);
        writes.put(HEAD, &head);
        self.database.write_synced("note_refused", writes)
    }

    /// Visits the ledger from the unit `last` backwards, until `visit` breaks.
    pub fn ledger(&self, last: u64, mut visit: impl FnMut(LedgerEntry) -> ControlFlow<()>) -> Result<(), StoreError> {
        let [first, last] = [self.head()?.oldest_unit, last].map(u64::to_be_bytes);
        self.database.scan_back(LEDGER, [&first, &last], |value| codec::decode(value).map(&mut visit))
    }

    pub fn note<T: for<'a> BorrowDecode<'a, Format>>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        self.database.get(&[NOTES, key].concat())
    }

    /// The notes whose keys start with `prefix`, each with the rest of its key.
    pub fn notes<T: for<'a> BorrowDecode<'a, Format>>(&self, prefix: &[u8]) -> Result<Vec<(Vec<u8>, T)>, StoreError> {
        let mut notes = Vec::new();
        let prefix = [NOTES, prefix].concat();
        self.database.scan(&prefix, |key, value| codec::decode(value).map(|note| notes.push((key.to_vec(), note))))?;
        Ok(notes)
    }

    pub fn has_notes(&self, prefix: &[u8]) -> Result<bool, StoreError> {
        let mut has_any = false;
        self.database.scan_from(None, Family::Usual, &[NOTES, prefix].concat(), &[], |_, _| {
            has_any = true;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(has_any)
    }

    /// For changes that belong to no unit.
    pub fn change_notes(&self, changes: &[Change]) -> Result<(), StoreError> {
        let mut writes = Writes::default();
        changes.iter().for_each(|change| self.database.stage(&mut writes, Family::Usual, NOTES, change));
        if changes.is_empty() { Ok(()) } else { self.database.write_synced("change_notes", writes) }
    }

    /// Commits consecutive units in one synced write. Each stays unfinished until [`Self::finish`].
    pub fn commit(&self, commits: &[Commit]) -> Result<(), StoreError> {
        let Some(first) = commits.first() else { return Ok(()) };
        let mut head = self.head()?;
        let bytes: usize = commits.iter().map(Commit::bytes).sum();
        let mut writes = Writes::with_capacity(bytes + bytes / 8);
        for Commit { replayed, .. } in commits {
            replayed.iter().for_each(|(at, left)| self.stage_held(&mut writes, *at, left.as_ref()));
        }
        let mut clock = self.retention_clock(first.entry.committed_at)?;
        self.expire(&mut head, &clock, commits.len() + EXPIRED_PER_COMMIT, &mut writes)?;
        for Commit { entry, state, notes, .. } in commits {
            assert_eq!(entry.unit, head.next_unit, "units commit in order, without gaps");
            assert!(entry.balances(), "the books do not balance: {entry:?}");
            clock = clock.at(entry.committed_at, entry.unit);
            if let Some(emptied) = entry.replay.as_ref().filter(|_| !entry.given_up.is_empty()) {
                head.oldest_held = emptied.of_unit + 1;
            }
            head.next_unit += 1;
            head.totals.add(entry);
            writes.put(&unit_key(LEDGER, entry.unit), entry);
            writes.put(&unit_key(UNFINISHED, entry.unit), entry);
            duplicate_keys(entry).for_each(|key| writes.put(&key, &entry.unit));
            writes.files.extend(entry.digest().map(|digest| (digest, entry.unit)));
            notes.iter().for_each(|change| self.database.stage(&mut writes, Family::Usual, NOTES, change));
            for StepChanges { step, changes } in state {
                self.stage(&mut writes, &self.steps[step], changes);
            }
        }
        *head.clock = Some(clock);
        writes.put(HEAD, &head);
        self.database.write_synced("commit", writes)
    }

    fn stage(&self, writes: &mut Writes, step: &StoredStep, changes: &[Change]) {
        let prefix = state_key(step, &[]);
        changes.iter().for_each(|change| self.database.stage(writes, family_of(change.key()), &prefix, change));
    }

    /// Deletes up to `most` of the ledger's oldest entries, where they are past its retention.
    fn expire(
        &self,
        head: &mut Head,
        clock: &RetentionClock,
        most: usize,
        writes: &mut Writes,
    ) -> Result<(), StoreError> {
        let mut old = Vec::new();
        self.database.scan_from(None, Family::Usual, LEDGER, &head.oldest_unit.to_be_bytes(), |_, value| {
            let entry: LedgerEntry = codec::decode(value)?;
            if old.len() == most || clock.age(entry.unit, entry.committed_at) < LEDGER_RETENTION {
                return Ok(ControlFlow::Break(()));
            }
            old.push(entry);
            Ok(ControlFlow::Continue(()))
        })?;
        for entry in old {
            writes.delete(&unit_key(LEDGER, entry.unit));
            for key in duplicate_keys(&entry) {
                if self.database.get(&key)? == Some(entry.unit) {
                    writes.delete(&key);
                }
            }
            head.oldest_unit = entry.unit + 1;
        }
        Ok(())
    }

    /// Committed units whose outputs may not all be renamed, or whose input may not be moved, oldest first.
    pub fn unfinished(&self) -> Result<Vec<LedgerEntry>, StoreError> {
        let mut entries = Vec::new();
        self.database.scan(UNFINISHED, |_, value| codec::decode(value).map(|entry| entries.push(entry)))?;
        Ok(entries)
    }

    /// Notes that these units' renames are durable. Losing the note only repeats a check, so it is not synced.
    pub fn finish(&self, entries: &[LedgerEntry]) -> Result<(), StoreError> {
        if entries.is_empty() {
            return Ok(());
        }
        let mut writes = Writes::default();
        for entry in entries {
            writes.delete(&unit_key(UNFINISHED, entry.unit));
        }
        self.database.write_unsynced("finish", writes)
    }

    /// A reader that no later commit disturbs.
    pub fn snapshot(&self) -> impl StateReader {
        AsOf(self, self.database.snapshot())
    }

    fn get_state(&self, as_of: Option<&Snapshot>, step: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let Some(step) = self.steps.get(step) else { return Ok(None) };
        self.database.get_encoded(as_of, family_of(key), &state_key(step, key))
    }

    fn list_state(&self, as_of: Option<&Snapshot>, step: &str, prefix: &[u8]) -> Result<Vec<StateEntry>, StoreError> {
        let mut entries = Vec::new();
        let Some(step) = self.steps.get(step) else { return Ok(entries) };
        self.database.scan_from(as_of, Family::Usual, &state_key(step, prefix), &[], |key, value| {
            entries.push((key.to_vec(), value.to_vec()));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(entries)
    }
}

impl StateReader for AppStore {
    fn get(&self, step: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.get_state(None, step, key)
    }

    fn list(&self, step: &str, prefix: &[u8]) -> Result<Vec<StateEntry>, StoreError> {
        self.list_state(None, step, prefix)
    }
}

impl StateStore for AppStore {
    fn write_ahead(&self, step: &str, changes: &[Change]) -> Result<(), StoreError> {
        let bytes: usize = changes.iter().map(Change::bytes).sum();
        let mut writes = Writes::with_capacity(bytes + bytes / 8);
        self.stage(&mut writes, &self.steps[step], changes);
        self.database.write_unsynced("write_ahead", writes)
    }
}

struct AsOf<'a>(&'a AppStore, Snapshot<'a>);

impl StateReader for AsOf<'_> {
    fn get(&self, step: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.get_state(Some(&self.1), step, key)
    }

    fn list(&self, step: &str, prefix: &[u8]) -> Result<Vec<StateEntry>, StoreError> {
        self.0.list_state(Some(&self.1), step, prefix)
    }
}
