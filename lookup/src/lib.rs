//! Versioned enrichment stores on RocksDB.
//!
//! Every kind of store is a sorted list of [`item`]s, each of which covers a span of keys for a period. The items are
//! stored in the pages of a [`table`]. A load writes one [`layer`] of tables, and a [`Version`] is a stack of layers. A
//! probe asks each layer, through a [`resident`] index or through the [`cache`], and keeps the best answer.

mod build;
mod cache;
mod compact;
mod compare;
mod definition;
mod difference;
mod flaws;
mod gaps;
mod handle;
mod item;
mod key_table;
mod keys;
mod layer;
mod layer_writer;
mod lazy;
mod manifest;
mod overlaps;
mod probe;
mod progress;
mod replaced;
mod resident;
mod sort;
mod spans;
mod storage;
mod table;
mod version;
mod withdrawals;

pub use build::{Action, BuildError, Builder, GapTest, StoreRows};
pub use compare::{Comparison, Contents};
pub use definition::{Definition, Matching, Repeats, StoreDefinition, Validity};
pub use difference::RowPair;
pub use flaws::{Flaw, FlawedRow, MAX_FLAWS};
pub use key_table::{Entry, KeyTable, WARM_RUN, key_hash, warm_slice};
pub use keys::{Keys, first_block, low_bytes};
pub use manifest::{Changes, Provenance, SourceLoad, Undone, VersionRecord};
pub use probe::{Found, Probes};
pub use progress::Progress;
pub use replaced::Keeping;
pub use storage::{Dump, LookupStorage, MAX_HISTORY, Switch};
pub use version::{StoreStatus, Version};

#[cfg(test)]
mod tests;
