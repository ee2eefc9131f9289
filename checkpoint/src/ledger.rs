//! The ledger's entry for a unit, and the sums over many entries.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{AddAssign, Sub};

use bincode::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::codec::{Added, Format};
use crate::{Correction, Handling, Postings};

/// The BLAKE3 hash of a file's bytes.
pub type Digest = [u8; 32];

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[bincode(decode_context = "Format")]
pub struct LedgerEntry {
    pub unit: u64,
    /// Microseconds since the epoch.
    pub committed_at: i64,
    /// `None` if the unit only closes windows, replays rejects, or has its records from another shard.
    pub input: Option<Input>,
    pub replay: Option<Replay>,
    pub received: Option<Received>,
    pub outcome: Outcome,
    pub books: Books,
    /// How many records the unit sent to other shards. They count in the books of those shards.
    pub handed_on: u64,
    /// How many records wait in stitches after this unit. The books have counted them as passed.
    pub held: u64,
    /// How many lines the unit wrote to the rejects, by reason.
    pub rejects: BTreeMap<String, u64>,
    /// How many elements of its records were skipped, because the grammar does not have them.
    pub unknown_tags: u64,
    /// The version of each segment that the unit saw.
    pub lookups: Vec<(String, u64)>,
    pub outputs: Vec<Output>,
    /// How many of the passed records were also rejected, in some elements or on some branch.
    pub partial: Added<u64>,
    /// For each stateful step, what became of the rows that it emitted.
    pub steps: Added<BTreeMap<String, StepBooks>>,
    /// How many held rejects the unit deleted because they expired, by reason. `replay` names the unit that rejected
    /// them.
    pub given_up: Added<BTreeMap<String, u64>>,
    /// Set if the unit has replayed, edited, written off or given up held rejects.
    pub handling: Added<Option<Handling>>,
    pub correction: Added<Option<Correction>>,
    /// `None` in format version 1, which has only the books.
    pub postings: Added<Option<Postings>>,
    /// For each stateful step's slot, how the clock bore on it in this unit. A rerun repeats that.
    pub step_times: Added<Vec<(u64, Vec<u8>)>>,
    /// The fingerprint of the app's sources, steps and columns. It is 0 in format version 1.
    pub rules: Added<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[bincode(decode_context = "Format")]
pub struct Input {
    pub source: String,
    /// Which of the source's directories, as the app file spells it.
    pub directory: String,
    /// The file's path within that directory. It need not be valid UTF-8.
    pub name: Vec<u8>,
    /// For a part of a growing file, the size and the hash are the part's.
    pub identity: FileIdentity,
    /// The byte offset at which that part starts.
    pub offset: Option<u64>,
    pub known_by: KnownBy,
    /// The hash that finds duplicates of the content, if it differs from the hash of the bytes.
    pub fingerprint: Added<Option<Digest>>,
    /// The unit that read the file's first records, before the file grew.
    pub continues: Added<Option<u64>>,
}

impl Input {
    /// Whether it is a member of a zip or tar archive. Its name then starts with the archive's, as in `day.zip/a.csv`.
    pub fn is_member(&self) -> bool {
        self.identity == self.identity.of_member()
    }

    pub fn is_member_of(&self, archive: &Self) -> bool {
        self.is_member()
            && (&self.source, &self.directory) == (&archive.source, &archive.directory)
            && self.name.strip_prefix(&archive.name[..]).is_some_and(|rest| rest.starts_with(b"/"))
    }

    /// For a source of named files: whether this is an archive's own unit, which follows those of its members.
    pub fn is_archive(&self) -> bool {
        self.known_by == KnownBy::Nothing && self.offset.is_none()
    }
}

/// What makes a later input a duplicate of this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum KnownBy {
    /// The same content, or the same name where the source says so.
    Content,
    /// The same name, which the sender supplied as an idempotency key.
    Key,
    Nothing,
}

/// The origin of the rejects that a unit has replayed, edited, written off or given up.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Replay {
    /// The unit that rejected them.
    pub of_unit: u64,
    /// `source` and `name` are empty if that unit had no file.
    pub source: String,
    pub name: Vec<u8>,
}

impl Replay {
    pub fn file(&self) -> Option<(&str, &[u8])> {
        (!self.source.is_empty()).then_some((&self.source, &self.name))
    }
}

/// The unit of another shard that sent these records, and the file that they came from.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Received {
    pub shard: String,
    pub unit: u64,
    pub source: String,
    pub name: Vec<u8>,
}

impl LedgerEntry {
    pub fn balances(&self) -> bool {
        self.books.balance() && self.steps.values().all(|step| step.rows.balance())
    }

    /// The slots of the steps that the unit has run. A unit that closes nothing names none.
    pub fn slots(&self) -> BTreeSet<u64> {
        self.step_times.iter().map(|(slot, _)| *slot).collect()
    }

    pub fn has_records(&self) -> bool {
        self.books.read + self.handed_on > 0
    }

    /// The hash by which a later file would be a duplicate of this unit's.
    pub fn digest(&self) -> Option<Digest> {
        let input = self.input.as_ref().filter(|input| input.known_by == KnownBy::Content && self.has_records());
        input.map(|input| input.fingerprint.unwrap_or(input.identity.digest))
    }

    /// The unit's number, if the unit failed.
    pub fn failed_in(&self) -> Option<u64> {
        matches!(self.outcome, Outcome::Failed { .. }).then_some(self.unit)
    }

    /// The source and the path of the file that its records are from.
    pub fn file(&self) -> Option<(&str, &[u8])> {
        let replayed = self.replay.as_ref().and_then(Replay::file);
        let received = self.received.as_ref().map(|received| (&*received.source, &*received.name));
        self.input.as_ref().map(|input| (&*input.source, &*input.name)).or(replayed).or(received)
    }
}

/// Distinguishes the file that was read from a later file with the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct FileIdentity {
    pub inode: u64,
    pub size: u64,
    /// The status-change time (ctime), in nanoseconds. While it is unchanged, the content is unchanged.
    pub changed_at: i128,
    pub digest: Digest,
}

impl FileIdentity {
    /// A member of an archive has only a size and a hash. Its time is one that no file can have.
    #[must_use]
    pub fn of_member(self) -> Self {
        Self { inode: 0, changed_at: i128::MIN, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Outcome {
    Committed,
    /// `of_shard` is set if the original unit belongs to another shard.
    Duplicate {
        of_unit: u64,
        of_shard: Option<String>,
    },
    Failed {
        cause: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Output {
    pub sink: String,
    /// The sink's own `directory`, if it has one, as the app file spells it.
    pub directory: Option<String>,
    /// The path within the sink's directory. `None` if the sink writes no files.
    pub file: Option<String>,
    pub rows: u64,
    /// The file's position among those that this unit staged for this sink, from 0.
    pub part: u32,
    /// For a staged file that must be sent on: the destination and format that it was written for. The sink can send it
    /// only while these are unchanged.
    pub sent_as: Option<String>,
    /// How many rows the destination refused. This is known only after the commit.
    pub refused: u64,
}

/// Counts each source record once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct Books {
    pub read: u64,
    pub passed: u64,
    pub filtered: u64,
    pub rejected: u64,
    pub duplicate: u64,
}

impl Books {
    pub fn balance(&self) -> bool {
        self.read == self.passed + self.filtered + self.rejected + self.duplicate
    }
}

impl Sub for Books {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            read: self.read - other.read,
            passed: self.passed - other.passed,
            filtered: self.filtered - other.filtered,
            rejected: self.rejected - other.rejected,
            duplicate: self.duplicate - other.duplicate,
        }
    }
}

impl AddAssign for Books {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.passed += other.passed;
        self.filtered += other.filtered;
        self.rejected += other.rejected;
        self.duplicate += other.duplicate;
    }
}

/// Counts once each row that a stitch, window, join, sort or delay has given out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct StepBooks {
    /// `read` is how many the step has given out.
    pub rows: Books,
    /// Of the rows that have passed, those that were also rejected: in some elements, or on some branch.
    pub partial: u64,
    /// For a stitch, its rows with each of these two statuses.
    pub complete: u64,
    pub incomplete: u64,
}

impl AddAssign for StepBooks {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.partial += other.partial;
        self.complete += other.complete;
        self.incomplete += other.incomplete;
    }
}

impl Sub for StepBooks {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            rows: self.rows - other.rows,
            partial: self.partial - other.partial,
            complete: self.complete - other.complete,
            incomplete: self.incomplete - other.incomplete,
        }
    }
}

/// Sums over many units.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[bincode(decode_context = "Format")]
pub struct Totals {
    pub committed_files: u64,
    pub duplicate_files: u64,
    pub failed_files: u64,
    pub records: Books,
    /// Replayed rejects. A record counts once for each replay.
    pub replayed: Books,
    pub handed_on: u64,
    /// How many records wait in stitches after the last unit.
    pub held: u64,
    pub unknown_tags: u64,
    pub rows_by_sink: BTreeMap<String, u64>,
    pub refused_by_sink: BTreeMap<String, u64>,
    pub rejects_by_reason: BTreeMap<String, u64>,
    /// How many of the passed `records` were also rejected.
    pub partial: Added<u64>,
    pub steps: Added<BTreeMap<String, StepBooks>>,
    pub given_up: Added<u64>,
}

impl Totals {
    pub fn add(&mut self, entry: &LedgerEntry) {
        let files = match entry.outcome {
            Outcome::Committed => &mut self.committed_files,
            Outcome::Duplicate { .. } => &mut self.duplicate_files,
            Outcome::Failed { .. } => &mut self.failed_files,
        };
        *files += u64::from(entry.input.is_some());
        *if entry.replay.is_some() { &mut self.replayed } else { &mut self.records } += entry.books;
        if entry.replay.is_none() {
            *self.partial += *entry.partial;
        }
        for (step, books) in entry.steps.iter() {
            *self.steps.entry(step.clone()).or_default() += *books;
        }
        *self.given_up += entry.given_up.values().sum::<u64>();
        self.handed_on += entry.handed_on;
        self.held = entry.held;
        self.unknown_tags += entry.unknown_tags;
        for (reason, count) in &entry.rejects {
            *self.rejects_by_reason.entry(reason.clone()).or_default() += count;
        }
        for output in &entry.outputs {
            *self.rows_by_sink.entry(output.sink.clone()).or_default() += output.rows;
        }
    }
}
