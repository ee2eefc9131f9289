//! The head of a log: the value that names its committed objects. Its JSON is stored, and must not change.

use bincode::{Decode, Encode};
use millrace_connectors::paths;
use serde::{Deserialize, Serialize};

/// A random part of an object's name. It changes after each failed write, because that write may still arrive, and must
/// not replace a later object.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Writer(u64);

impl Writer {
    pub fn random() -> Self {
        Self(fastrand::u64(..))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The number of the last entry in the snapshot, and the log's weight at that entry.
    pub number: u64,
    pub weight: u64,
    pub writer: Writer,
    pub bytes: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Head {
    /// Entries are numbered from 1.
    pub last: u64,
    /// The sum of the weights of all entries since the log began.
    pub weight: u64,
    pub snapshot: Option<Snapshot>,
    /// Each writer, with the number of its first entry.
    pub writers: Vec<(u64, Writer)>,
    /// In a cluster, the revision at which the head last changed in etcd.
    #[serde(skip)]
    pub revision: i64,
}

pub(crate) fn entry_name(number: u64, Writer(writer): Writer) -> String {
    format!("{}-{writer:016x}", paths::numbered(number))
}

/// The number of the entry in the name of an object.
pub(crate) fn number_in(name: &str) -> Option<u64> {
    name.split_once('-')?.0.parse().ok()
}

impl Snapshot {
    pub fn name(&self) -> String {
        entry_name(self.number, self.writer) + ".snapshot"
    }
}

impl Head {
    pub fn writer_of(&self, number: u64) -> Option<Writer> {
        self.writers.iter().rfind(|(first, _)| (*first..=self.last).contains(&number)).map(|(_, writer)| *writer)
    }
}
