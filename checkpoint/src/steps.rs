//! The state of an app's stateful steps: which steps the store knows, and each step's keys.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use bincode::{Decode, Encode};
use rocksdb::Snapshot;

use crate::database::Family;
use crate::{AppStore, Change, LASTING, StateEntry, StateReader, StateStore, StoreError, Writes};

// The first byte of a key says what it holds.
pub(crate) const STEPS: &[u8] = b"c";
pub(crate) const STATE: &[u8] = b"s";

/// The configuration that a step's stored state depends on, as text that a message can show.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Shape {
    /// The operator, key, time, window, grouping and time zone.
    pub frame: String,
    /// The values that the step keeps for each key, sorted.
    pub values: Vec<String>,
}

impl Shape {
    /// Whether a step of this shape can use state of the `stored` shape. A step may gain values, but not lose any.
    pub fn continues(&self, stored: &Self) -> bool {
        self.frame == stored.frame && stored.values.iter().all(|value| self.values.contains(value))
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.frame)?;
        if self.values.is_empty() { Ok(()) } else { write!(f, ", values [{}]", self.values.join(", ")) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    pub step: String,
    pub shape: Shape,
    /// The stored step whose state this step takes over. With `None` it starts empty.
    pub inherits: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct StoredStep {
    /// The prefix of the step's keys. It is independent of the name, so a rename moves no data.
    pub(crate) slot: u64,
    pub(crate) shape: Shape,
}

pub(crate) type StoredSteps = BTreeMap<String, StoredStep>;

fn state_key(step: &StoredStep, key: &[u8]) -> Vec<u8> {
    [STATE, &step.slot.to_be_bytes(), key].concat()
}

fn family_of(key: &[u8]) -> Family {
    if key.first() == Some(&LASTING) { Family::Lasting } else { Family::Default }
}

impl AppStore {
    /// The shape of each stateful step, by name, as last declared.
    pub fn shapes(&self) -> BTreeMap<&str, &Shape> {
        self.steps.iter().map(|(name, step)| (name.as_str(), &step.shape)).collect()
    }

    /// Each stateful step's name, and the number that its state is stored under.
    pub fn slots(&self) -> impl Iterator<Item = (&str, u64)> {
        self.steps.iter().map(|(name, step)| (name.as_str(), step.slot))
    }

    /// Replaces the list of stateful steps. Deletes the state of every stored step that no declaration inherits.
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

    pub(crate) fn stage(&self, writes: &mut Writes, step: &StoredStep, changes: &[Change]) {
        let prefix = state_key(step, &[]);
        changes.iter().for_each(|change| self.database.stage(writes, family_of(change.key()), &prefix, change));
    }

    /// A reader that does not see later commits.
    pub fn snapshot(&self) -> impl StateReader {
        SnapshotReader(self, self.database.snapshot())
    }

    fn get_state(&self, as_of: Option<&Snapshot>, step: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let Some(step) = self.steps.get(step) else { return Ok(None) };
        self.database.get_encoded(as_of, family_of(key), &state_key(step, key))
    }

    fn list_state(&self, as_of: Option<&Snapshot>, step: &str, prefix: &[u8]) -> Result<Vec<StateEntry>, StoreError> {
        let mut entries = Vec::new();
        let Some(step) = self.steps.get(step) else { return Ok(entries) };
        self.database.scan_from(as_of, Family::Default, &state_key(step, prefix), &[], |key, value| {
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

struct SnapshotReader<'a>(&'a AppStore, Snapshot<'a>);

impl StateReader for SnapshotReader<'_> {
    fn get(&self, step: &str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.get_state(Some(&self.1), step, key)
    }

    fn list(&self, step: &str, prefix: &[u8]) -> Result<Vec<StateEntry>, StoreError> {
        self.0.list_state(Some(&self.1), step, prefix)
    }
}
