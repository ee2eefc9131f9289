//! What a segment holds, and how its stores find rows.

use arrow_schema::DataType;
use bincode::{Decode, Encode};

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: String,
    /// The name and the type of each, as the app file spells them.
    pub columns: Vec<(String, String)>,
    /// The columns that identify a row, for updates and deletes.
    pub identity: Vec<usize>,
    /// Those of them that may be NULL.
    pub may_be_empty: Vec<usize>,
    /// For rows of one load that have the same identity.
    pub repeats: Repeats,
    pub stores: Vec<StoreDefinition>,
    /// How many earlier versions keep their rows.
    pub history: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoreDefinition {
    pub name: String,
    pub matching: Matching,
    pub validity: Validity,
    pub repeats: Repeats,
    pub values: Vec<DataType>,
    /// In bytes.
    pub memory: usize,
    /// Says in full how its keys and values come from a row. It is stored, and another one needs a new index.
    pub recipe: String,
}

/// How the last column of a key matches. Those before it always match exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    Exact,
    /// The longest text that starts the probe.
    Prefix,
    /// From a lowest to a highest value, both included.
    Range,
    /// Ranges that are apart or lie inside each other, as networks do. The narrowest wins.
    Nested,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validity {
    Always,
    /// Until a row that starts later.
    From,
    Period,
}

/// What to do with rows that would answer the same probe equally well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeats {
    Fail,
    First,
    Last,
}

/// All of a definition that stored tables depend on.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Layout {
    pub(crate) columns: Vec<(String, String)>,
    identity: Vec<usize>,
    recipes: Vec<String>,
}

impl Definition {
    pub(crate) fn layout(&self) -> Layout {
        let recipes = self.stores.iter().map(|store| store.recipe.clone()).collect();
        Layout { columns: self.columns.clone(), identity: self.identity.clone(), recipes }
    }
}
