//! What the ledger knows of a unit.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use bincode::{Decode, Encode};
use serde::Serialize;

/// The BLAKE3 hash of a file's bytes.
pub type Digest = [u8; 32];

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct LedgerEntry {
    pub unit: u64,
    /// Microseconds since the epoch.
    pub committed_at: i64,
    /// Absent for a unit that only closes windows.
    pub input: Option<Input>,
    pub outcome: Outcome,
    pub books: Books,
    /// How many lines it wrote among the rejects, by reason.
    pub rejects: BTreeMap<String, u64>,
    /// The version of each segment that the unit saw.
    pub lookups: Vec<(String, u64)>,
    pub outputs: Vec<Output>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Input {
    pub source: String,
    /// As the file system has it, which need not be text.
    pub name: Vec<u8>,
    pub identity: FileIdentity,
}

/// Tells the file that was read from another that has since taken its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct FileIdentity {
    pub inode: u64,
    pub size: u64,
    /// Its status-change time, in nanoseconds. While that stands, the bytes do.
    pub changed_at: i128,
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Outcome {
    Committed,
    Duplicate { of_unit: u64 },
    Failed { cause: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Output {
    pub sink: String,
    pub file: String,
    pub rows: u64,
}

/// Counts each source record once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize)]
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

impl AddAssign for Books {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.passed += other.passed;
        self.filtered += other.filtered;
        self.rejected += other.rejected;
        self.duplicate += other.duplicate;
    }
}

/// Sums over many units.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Totals {
    pub committed_files: u64,
    pub duplicate_files: u64,
    pub failed_files: u64,
    pub records: Books,
    pub rows_by_sink: BTreeMap<String, u64>,
    pub rejects_by_reason: BTreeMap<String, u64>,
}

impl Totals {
    pub fn add(&mut self, entry: &LedgerEntry) {
        let files = match entry.outcome {
            Outcome::Committed => &mut self.committed_files,
            Outcome::Duplicate { .. } => &mut self.duplicate_files,
            Outcome::Failed { .. } => &mut self.failed_files,
        };
        *files += u64::from(entry.input.is_some());
        self.records += entry.books;
        for (reason, count) in &entry.rejects {
            *self.rejects_by_reason.entry(reason.clone()).or_default() += count;
        }
        for output in &entry.outputs {
            *self.rows_by_sink.entry(output.sink.clone()).or_default() += output.rows;
        }
    }
}
