//! What a segment holds, and how its stores find rows.

use arrow_schema::SchemaRef;

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: String,
    pub schema: SchemaRef,
    /// What identifies a row, for updates and deletes.
    pub identity: Keying,
    pub stores: Vec<StoreDefinition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoreDefinition {
    pub name: String,
    pub keying: Keying,
    pub values: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Keying {
    pub columns: Vec<usize>,
    pub matching: Matching,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Matching {
    Exact,
    /// The last column is text, and the longest one that starts the probe wins.
    LongestPrefix,
}

impl Definition {
    /// The identity first, then each store's keying.
    pub(crate) fn keyings(&self) -> impl Iterator<Item = &Keying> {
        std::iter::once(&self.identity).chain(self.stores.iter().map(|store| &store.keying))
    }

    pub(crate) fn column_names(&self, keying: &Keying) -> Vec<String> {
        keying.columns.iter().map(|column| self.schema.field(*column).name().clone()).collect()
    }
}
