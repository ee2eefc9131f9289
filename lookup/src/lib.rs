//! Versioned enrichment stores: rows in RocksDB, and resident indexes over them.

mod definition;
mod index;
mod key_table;
mod keys;
mod storage;
mod version;

pub use definition::{Definition, Keying, Matching, StoreDefinition};
pub use key_table::{Entry, KeyTable, WARM_RUN, key_hash};
pub use keys::{Keys, first_block, low_bytes};
pub use storage::{LookupStorage, Stored};
pub use version::{Conflict, Found, MAX_ROWS, Version};

#[cfg(test)]
mod tests;
