//! A stateful step's view of the store.
//!
//! A step writes most of its data ahead of the commit, under keys that no committed value refers to. The commit then
//! only has to store references to those keys.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::StoreError;

/// The first byte of the keys of long-lived values. [`StateReader::get`] finds such keys, but [`StateReader::list`]
/// does not.
pub const LASTING: u8 = b'l';

/// A change to one step's keys. Values are in the envelope of [`crate::codec`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put {
        key: Vec<u8>,
        value: Vec<u8>,
    },
    Delete {
        key: Vec<u8>,
    },
    /// `start` and `end` must have the same first byte. `end` is excluded.
    DeleteRange {
        start: Vec<u8>,
        end: Vec<u8>,
    },
}

impl Change {
    pub(crate) fn key(&self) -> &[u8] {
        let (Self::Put { key, .. } | Self::Delete { key } | Self::DeleteRange { start: key, .. }) = self;
        key
    }

    pub fn bytes(&self) -> usize {
        self.key().len() + if let Self::Put { value, .. } = self { value.len() } else { 0 }
    }
}

#[derive(Clone, Debug)]
pub struct StepChanges {
    pub step: String,
    pub changes: Vec<Change>,
}

impl StepChanges {
    pub fn bytes(&self) -> usize {
        self.changes.iter().map(Change::bytes).sum()
    }
}

/// A key without the prefix that was listed, and its value.
pub type StateEntry = (Vec<u8>, Vec<u8>);

pub trait StateReader: Send + Sync {
    fn get(&self, step: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// The entries of `step` whose keys start with `prefix`, in key order.
    fn list(&self, step: &str, prefix: &[u8]) -> Result<Vec<StateEntry>, StoreError>;
}

pub trait StateStore: StateReader {
    /// Readers see the changes at once, and the next commit makes them durable.
    fn write_ahead(&self, step: &str, changes: &[Change]) -> Result<(), StoreError>;
}

/// State that is never written to disk, for running steps without a server.
#[derive(Debug, Default)]
pub struct MemoryState(Mutex<BTreeMap<String, Entries>>);

type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

impl StateReader for MemoryState {
    fn get(&self, step: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.0.lock().get(step).and_then(|entries| entries.get(key)).cloned())
    }

    fn list(&self, step: &str, prefix: &[u8]) -> Result<Vec<StateEntry>, StoreError> {
        let steps = self.0.lock();
        let entries = steps.get(step).into_iter().flatten();
        Ok(entries.filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.to_vec(), value.clone()))).collect())
    }
}

impl StateStore for MemoryState {
    fn write_ahead(&self, step: &str, changes: &[Change]) -> Result<(), StoreError> {
        let mut steps = self.0.lock();
        let entries = steps.entry(step.to_owned()).or_default();
        for change in changes {
            match change {
                Change::Put { key, value } => drop(entries.insert(key.clone(), value.clone())),
                Change::Delete { key } => drop(entries.remove(key)),
                Change::DeleteRange { start, end } => {
                    entries.extract_if(start.clone()..end.clone(), |_, _| true).for_each(drop)
                }
            }
        }
        Ok(())
    }
}
