//! Versioned enrichment stores on RocksDB.
//!
//! Every kind of store is the same thing underneath: sorted [`item`]s, each of which covers a span of keys for a period.
//! They lie in the pages of a [`table`], a load writes one [`layer`] of tables, and a [`Version`] is a stack of layers.
//! A probe asks each layer, through a [`resident`] index or else through the [`cache`], and keeps the best answer.

mod build;
mod cache;
mod compact;
mod compare;
mod definition;
mod gaps;
mod item;
mod key_table;
mod keys;
mod layer;
mod lazy;
mod overlaps;
mod probe;
mod resident;
mod shelf;
mod sort;
mod spans;
mod storage;
mod table;
mod version;

pub use build::{Action, BuildError, Builder, Flaw, FlawedRow, GapTest, MAX_FLAWS, Progress, StoreRows};
pub use compare::{Comparison, Contents};
pub use definition::{Definition, Matching, Repeats, StoreDefinition, Validity};
pub use key_table::{Entry, KeyTable, WARM_RUN, key_hash};
pub use keys::{Keys, first_block, low_bytes};
pub use probe::{Found, Probes};
pub use storage::{Changes, Dump, LookupStorage, MAX_HISTORY, Provenance, Record, Sourced, Switch, Undone};
pub use version::{StoreStatus, Version};

#[cfg(test)]
mod tests;
