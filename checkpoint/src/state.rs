//! A stateful step's view of the store: it reads what was committed, and hands its changes to the next commit.

use std::collections::BTreeMap;

use crate::StoreError;

/// A change to one step's keys. Values are in the envelope of [`crate::codec`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put { key: Vec<u8>, value: Vec<u8> },
    Delete { key: Vec<u8> },
    DeletePrefix { prefix: Vec<u8> },
}

#[derive(Clone, Debug)]
pub struct StepChanges {
    pub step: String,
    pub changes: Vec<Change>,
}

impl StepChanges {
    pub fn bytes(&self) -> usize {
        let size = |change: &Change| match change {
            Change::Put { key, value } => key.len() + value.len(),
            Change::Delete { key } | Change::DeletePrefix { prefix: key } => key.len(),
        };
        self.changes.iter().map(size).sum()
    }
}

/// A key, less the prefix that was asked for, and its value.
pub type StateEntry = (Vec<u8>, Vec<u8>);

pub trait StateReader: Send + Sync {
    /// The committed entries of `step` whose keys start with `prefix`, in key order.
    fn read(&self, step: &str, prefix: &[u8]) -> Result<Vec<StateEntry>, StoreError>;
}

/// State that is never written to disk, for running steps without a server.
#[derive(Clone, Debug, Default)]
pub struct MemoryState(BTreeMap<String, BTreeMap<Vec<u8>, Vec<u8>>>);

impl MemoryState {
    pub fn apply(&mut self, StepChanges { step, changes }: StepChanges) {
        let entries = self.0.entry(step).or_default();
        for change in changes {
            match change {
                Change::Put { key, value } => drop(entries.insert(key, value)),
                Change::Delete { key } => drop(entries.remove(&key)),
                Change::DeletePrefix { prefix } => entries.retain(|key, _| !key.starts_with(&prefix)),
            }
        }
    }
}

impl StateReader for MemoryState {
    fn read(&self, step: &str, prefix: &[u8]) -> Result<Vec<StateEntry>, StoreError> {
        let entries = self.0.get(step).into_iter().flatten();
        Ok(entries.filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.to_vec(), value.clone()))).collect())
    }
}
