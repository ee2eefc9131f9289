//! The head of a log: the value in etcd that names its committed objects. Its JSON is stored, and must not change.

use millrace_checkpoint::StoreError;
use millrace_connectors::paths;
use serde::{Deserialize, Serialize};

use crate::etcd::KeyValue;

/// A random part of an object's name. It changes after each failed write, because that write may still arrive, and must
/// not replace a later object.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Writer(u64);

impl Writer {
    pub(super) fn new() -> Self {
        Self(fastrand::u64(..))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    /// The number of the last entry in the snapshot, and the log's weight at that entry.
    pub(super) number: u64,
    pub(super) weight: u64,
    pub(super) writer: Writer,
    pub(super) bytes: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Head {
    /// Entries are numbered from 1.
    pub(super) last: u64,
    /// The sum of the weights of all entries since the log began.
    pub(super) weight: u64,
    pub(super) snapshot: Option<Snapshot>,
    /// Each writer, with the number of its first entry.
    pub(super) writers: Vec<(u64, Writer)>,
    /// The revision at which the head last changed in etcd.
    #[serde(skip)]
    pub(super) revision: i64,
}

pub(super) fn entry_name(number: u64, Writer(writer): Writer) -> String {
    format!("{}-{writer:016x}", paths::numbered(number))
}

impl Snapshot {
    pub(super) fn name(&self) -> String {
        entry_name(self.number, self.writer) + ".snapshot"
    }
}

impl Head {
    pub(super) fn of(stored: Option<&KeyValue>) -> Result<Self, StoreError> {
        stored.map_or(Ok(Self::default()), |stored| Ok(Self { revision: stored.changed, ..stored.decode()? }))
    }

    pub(super) fn writer_of(&self, number: u64) -> Option<Writer> {
        self.writers.iter().rfind(|(first, _)| (*first..=self.last).contains(&number)).map(|(_, writer)| *writer)
    }
}
