//! What a segment holds, and how its stores find rows.

use arrow_schema::DataType;
use bincode::{Decode, Encode};

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: String,
    /// The name and the type of each column, as the app file spells them.
    pub columns: Vec<(String, String)>,
    /// The columns that identify a row, for updates and deletes.
    pub identity: Vec<usize>,
    /// The identity columns that may be NULL.
    pub may_be_empty: Vec<usize>,
    /// What to do with rows of one load that have the same identity.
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
    /// Whether the last of the `values` is a flag for the rows that withdraw their key. A probe does not return it.
    pub has_withdrawals: bool,
    /// The memory budget, in bytes.
    pub memory: usize,
    /// Describes exactly how keys and values are computed from a row. It is stored, and a change requires a new index.
    pub recipe: String,
}

/// How the last column of a key matches. The other columns always match exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    Exact,
    /// The longest prefix of the probe wins.
    Prefix,
    /// From a lowest to a highest value, both included.
    Range,
    /// Ranges that are disjoint or nested, as networks are. The narrowest wins.
    Nested,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validity {
    Always,
    /// A row is valid from its start until a later row starts.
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

/// The parts of a definition that stored tables depend on.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Layout {
    pub(crate) columns: Vec<(String, String)>,
    identity: Vec<usize>,
    recipes: Vec<String>,
}

impl Layout {
    /// Whether rows and their identities are encoded alike.
    pub(crate) fn has_rows_like(&self, other: &Self) -> bool {
        self.columns == other.columns && self.identity == other.identity
    }
}

impl Definition {
    pub(crate) fn layout(&self) -> Layout {
        let recipes = self.stores.iter().map(|store| store.recipe.clone()).collect();
        Layout { columns: self.columns.clone(), identity: self.identity.clone(), recipes }
    }
}
