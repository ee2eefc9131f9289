//! The commit log, the ledger and step state, on RocksDB and in bincode.

pub mod codec;
mod database;
mod fail_points;
mod held;
mod journal;
mod ledger;
mod state;
mod steps;
mod store;

pub use database::{Access, Database, Purpose, StoreError, Writes};
pub use fail_points::{durable, fail_point};
pub use held::{Held, HeldKey, HeldRecord, Taker};
pub use journal::{Batch, Journal};
pub use ledger::{Books, Digest, FileIdentity, Input, KnownBy, LedgerEntry, Outcome, Output, Received, Replay, Totals};
pub use state::{Change, LASTING, MemoryState, StateEntry, StateReader, StateStore, StepChanges};
pub use steps::{Declaration, Shape};
pub use store::{AppStore, Commit, LEDGER_RETENTION};

#[cfg(test)]
mod tests;
