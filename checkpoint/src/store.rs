//! One app's database: its commits, its ledger and its connector state.

use parking_lot::Mutex;
use std::collections::HashSet;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::time::Duration;

use bincode::{BorrowDecode, Decode, Encode};

use crate::codec::{Added, Format};
use crate::database::Family;
use crate::steps::{STEPS, StoredSteps};
use crate::{
    Access, Account, Change, Database, Digest, Held, HeldKey, KnownBy, LedgerEntry, Movement, Outcome, RetentionClock,
    StepChanges, StoreError, Tally, Totals, Writes, codec,
};

pub const LEDGER_RETENTION: Duration = Duration::from_secs(90 * 86_400);
/// How many expired ledger entries one commit may delete, in addition to one for each entry that it adds. The limit
/// keeps expiry from delaying a commit.
const EXPIRED_PER_COMMIT: usize = 64;

// The first byte of a key says what it holds. `steps.rs`, `held.rs` and `rerun.rs` use `c`, `s`, `r` and `p`.
const HEAD: &[u8] = b"h";
const LEDGER: &[u8] = b"l";
const DIGESTS: &[u8] = b"d";
const NAMES: &[u8] = b"f";
pub(crate) const NOTES: &[u8] = b"n";
const UNFINISHED: &[u8] = b"u";

#[derive(Clone, Debug, Encode, Decode)]
#[bincode(decode_context = "Format")]
struct Head {
    /// Random. Ties an output directory to this state.
    id: u128,
    next_unit: u64,
    /// The first unit in the ledger, so that expiry need not scan over deleted entries.
    oldest_unit: u64,
    /// The first unit that may have held rejects.
    oldest_held: u64,
    totals: Totals,
    clock: Added<Option<RetentionClock>>,
}

/// Everything that one unit makes durable.
#[derive(Clone, Debug)]
pub struct Commit {
    pub entry: LedgerEntry,
    pub state: Vec<StepChanges>,
    /// Changes to what the unit's source and sinks must remember.
    pub notes: Vec<Change>,
    /// For each batch of held rejects that the unit replayed or gave up, the records that remain held.
    pub replayed: Vec<(HeldKey, Option<Held>)>,
}

impl Commit {
    /// The approximate size of the parts that can be large.
    pub fn bytes(&self) -> usize {
        let left = self.replayed.iter().flat_map(|(_, left)| left).map(Held::bytes);
        self.state.iter().map(StepChanges::bytes).chain(left).sum()
    }
}

pub struct AppStore {
    pub(crate) database: Database,
    pub(crate) steps: StoredSteps,
    /// Held while the head is read, changed and written. A commit and a sink's refusals may come at the same time.
    changing_head: Mutex<()>,
}

fn unit_key(kind: &[u8], unit: u64) -> Vec<u8> {
    [kind, &unit.to_be_bytes()].concat()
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

/// The changes to the steps' state, in order, without those that a later change of the same key replaces.
fn last_changes<'c>(commits: &'c [Commit]) -> impl Iterator<Item = (&'c str, &'c Change)> {
    let all = commits.iter().flat_map(|commit| &commit.state);
    let all = all.flat_map(|StepChanges { step, changes }| changes.iter().map(move |change| (step.as_str(), change)));
    let mut seen = HashSet::new();
    let is_last = |(step, change): &(&'c str, &'c Change)| {
        commits.len() == 1 || matches!(change, Change::DeleteRange { .. }) || seen.insert((*step, change.key()))
    };
    Vec::from_iter(all.rev().filter(is_last)).into_iter().rev()
}

/// What a [`crate::Shipper`] must know of an app's database.
impl Database {
    fn head(&self) -> Result<Head, StoreError> {
        self.get(HEAD)?.ok_or_else(|| StoreError::damaged("the record with the state's identity and totals is missing"))
    }

    pub fn state_id(&self) -> Result<u128, StoreError> {
        Ok(self.head()?.id)
    }

    pub fn next_unit(&self) -> Result<u64, StoreError> {
        Ok(self.head()?.next_unit)
    }

    /// Visits the ledger's entries of these units, in their order.
    pub fn ledger_of(&self, units: Range<u64>, mut visit: impl FnMut(LedgerEntry)) -> Result<(), StoreError> {
        self.scan_until(LEDGER, &units.start.to_be_bytes(), |_, value| {
            let entry: LedgerEntry = codec::decode(value)?;
            if entry.unit >= units.end {
                return Ok(ControlFlow::Break(()));
            }
            visit(entry);
            Ok(ControlFlow::Continue(()))
        })
    }

    pub fn has_note(&self, key: &[u8]) -> Result<bool, StoreError> {
        Ok(self.get_encoded(None, Family::Default, &[NOTES, key].concat())?.is_some())
    }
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
        Ok(Self { steps: database.get(STEPS)?.unwrap_or_default(), database, changing_head: Mutex::default() })
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    pub fn database_mut(&mut self) -> &mut Database {
        &mut self.database
    }

    fn head(&self) -> Result<Head, StoreError> {
        self.database.head()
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

    /// A correction may hold rejects under a unit whose earlier ones had all expired.
    pub(crate) fn find_oldest_held(&self, writes: &mut Writes) -> Result<(), StoreError> {
        let head = self.head()?;
        if let Some(((oldest_held, _), _)) = self.next_held((0, 0), head.oldest_held)? {
            writes.put(HEAD, &Head { oldest_held, ..head });
        }
        Ok(())
    }

    /// The clock that decides what has expired. `now` is the wall clock, in microseconds.
    pub fn retention_clock(&self, now: i64) -> Result<RetentionClock, StoreError> {
        let head = self.head()?;
        let clock = match *head.clock {
            Some(clock) => clock,
            None => RetentionClock::starting_at(self.last_entry()?.map_or(now, |entry| entry.committed_at)),
        };
        Ok(clock.at(now, head.next_unit))
    }

    /// Leaves the next `count` unit numbers unused.
    pub fn skip_units(&self, count: u64) -> Result<(), StoreError> {
        self.discard_uncommitted()?;
        let head = self.head()?;
        let mut writes = Writes::default();
        writes.put(HEAD, &Head { next_unit: head.next_unit + count, ..head });
        self.database.write_synced("skip_units", writes)
    }

    /// Turns a copy of an app's state into the state of one shard, with a new identity and these totals. Only the units
    /// that `keeps` accepts remain, with their held rejects.
    pub fn narrow(&self, keeps: impl Fn(&LedgerEntry) -> bool, totals: Totals) -> Result<(), StoreError> {
        let head = self.head()?;
        let with_held = self.units_with_held(0..head.next_unit)?;
        let mut writes = Writes::default();
        self.ledger(u64::MAX, |entry| {
            if !keeps(&entry) {
                writes.delete(&unit_key(LEDGER, entry.unit));
                duplicate_keys(&entry).for_each(|key| writes.delete(&key));
                if with_held.binary_search(&entry.unit).is_ok() {
                    self.release(&mut writes, entry.unit..entry.unit + 1);
                }
            }
            ControlFlow::Continue(())
        })?;
        writes.put(HEAD, &Head { id: fastrand::u128(..), totals, ..head });
        self.database.write_synced("narrow", writes)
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

    /// Records the rows of a unit that a sink's destination refused, and whether they are held. Repeating
    /// the call changes nothing.
    pub fn note_refused(&self, unit: u64, sink: &str, refused: &Tally, are_held: bool) -> Result<(), StoreError> {
        let rows = refused.count.cast_unsigned();
        let _alone = self.changing_head.lock();
        let Some(mut entry) = self.entry(unit)? else { return Ok(()) };
        let mut head = self.head()?;
        let mut writes = Writes::default();
        for output in entry.outputs.iter_mut().filter(|output| output.sink == sink) {
            let total = head.totals.refused_by_sink.entry(sink.to_owned()).or_default();
            *total = *total + rows - std::mem::replace(&mut output.refused, rows);
        }
        if let Some(postings) = &mut *entry.postings {
            postings.remove(|line| line.movement == Movement::Refused && line.place == sink);
            let accounts =
                [Account::Sink(sink.to_owned())].into_iter().chain(are_held.then_some(Account::Refusals(unit)));
            accounts.for_each(|account| postings.post(account, Movement::Refused, sink, refused));
        }
        writes.put(&unit_key(LEDGER, unit), &entry);
        writes.put(HEAD, &head);
        self.database.write_synced("note_refused", writes)
    }

    /// Visits the ledger from the unit `last` backwards, until `visit` breaks.
    pub fn ledger(&self, last: u64, mut visit: impl FnMut(LedgerEntry) -> ControlFlow<()>) -> Result<(), StoreError> {
        let [first, last] = [self.head()?.oldest_unit, last].map(u64::to_be_bytes);
        self.database.scan_back(LEDGER, &first, &last, |value| codec::decode(value).map(&mut visit))
    }

    pub fn last_entry(&self) -> Result<Option<LedgerEntry>, StoreError> {
        let mut last = None;
        self.ledger(u64::MAX, |entry| {
            last = Some(entry);
            ControlFlow::Break(())
        })?;
        Ok(last)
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
        self.database.scan_from(None, Family::Default, &[NOTES, prefix].concat(), &[], |_, _| {
            has_any = true;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(has_any)
    }

    /// Writes changes that belong to no unit.
    pub fn change_notes(&self, changes: &[Change]) -> Result<(), StoreError> {
        let mut writes = Writes::default();
        changes.iter().for_each(|change| self.database.stage(&mut writes, Family::Default, NOTES, change));
        if changes.is_empty() { Ok(()) } else { self.database.write_synced("change_notes", writes) }
    }

    /// Commits consecutive units in one synced write. Each stays unfinished until [`Self::finish`].
    pub fn commit(&self, commits: &[Commit]) -> Result<(), StoreError> {
        let _alone = self.changing_head.lock();
        let Some(first) = commits.first() else { return Ok(()) };
        let mut head = self.head()?;
        let bytes: usize = commits.iter().map(Commit::bytes).sum();
        let mut writes = Writes::with_capacity(bytes + bytes / 8);
        for Commit { replayed, .. } in commits {
            replayed.iter().for_each(|(at, left)| self.stage_held(&mut writes, *at, left.as_ref()));
        }
        let mut clock = self.retention_clock(first.entry.committed_at)?;
        self.expire(&mut head, &clock, commits.len() + EXPIRED_PER_COMMIT, &mut writes)?;
        for Commit { entry, notes, .. } in commits {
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
            notes.iter().for_each(|change| self.database.stage(&mut writes, Family::Default, NOTES, change));
        }
        for (step, change) in last_changes(commits) {
            self.stage(&mut writes, &self.steps[step], std::slice::from_ref(change));
        }
        *head.clock = Some(clock);
        writes.put(HEAD, &head);
        self.database.write_synced("commit", writes)
    }

    /// Deletes up to `most` of the oldest ledger entries, if they have expired.
    fn expire(
        &self,
        head: &mut Head,
        clock: &RetentionClock,
        most: usize,
        writes: &mut Writes,
    ) -> Result<(), StoreError> {
        let mut old = Vec::new();
        self.database.scan_from(None, Family::Default, LEDGER, &head.oldest_unit.to_be_bytes(), |_, value| {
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

    /// The committed units whose outputs may still have to be renamed, or whose input moved. The oldest comes first.
    pub fn unfinished(&self) -> Result<Vec<LedgerEntry>, StoreError> {
        let mut entries = Vec::new();
        self.database.scan(UNFINISHED, |_, value| codec::decode(value).map(|entry| entries.push(entry)))?;
        Ok(entries)
    }

    /// Records that these units' renames are durable. The write is not synced, because losing it only repeats a check.
    pub fn finish(&self, units: &[u64]) -> Result<(), StoreError> {
        if units.is_empty() {
            return Ok(());
        }
        let mut writes = Writes::default();
        for unit in units {
            writes.delete(&unit_key(UNFINISHED, *unit));
        }
        self.database.write_unsynced("finish", writes)
    }
}
