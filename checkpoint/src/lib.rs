//! The commit log, the ledger and step state, on RocksDB and in bincode.

pub mod codec;
mod database;
mod ledger;
mod state;
mod store;

pub use database::{Database, StoreError, Writes};
pub use ledger::{Books, Digest, FileIdentity, Input, LedgerEntry, Outcome, Output, Totals};
pub use state::{Change, MemoryState, StateEntry, StateReader, StepChanges};
pub use store::{AppStore, Commit};

#[cfg(test)]
mod tests;
