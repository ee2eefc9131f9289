//! The stateful steps that an app's state knows of.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};

/// What a step's stored state depends on, in words that a message can show.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Shape {
    /// Its operator, key, time, window, grouping and zone.
    pub frame: String,
    /// What it keeps for each key, sorted.
    pub values: Vec<String>,
}

impl Shape {
    /// Whether state of the `stored` shape can go on under this one. It may gain values, but lose none.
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
    /// The stored step whose state it takes over. Without one it starts empty.
    pub inherits: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct StoredStep {
    /// What its keys start with. It is not the name, so that a rename moves nothing.
    pub(crate) slot: u64,
    pub(crate) shape: Shape,
}

pub(crate) type StoredSteps = BTreeMap<String, StoredStep>;
