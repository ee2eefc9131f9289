//! The commit log, the ledger and step state, on RocksDB and in bincode.

mod amount;
pub mod codec;
mod correction;
mod database;
mod fail_points;
mod handling;
mod held;
mod journal;
mod ledger;
mod postings;
mod rerun;
mod retention;
mod state;
mod steps;
mod store;

pub use amount::{Amount, Sum, Sums, Tally};
pub use correction::{Correction, LookupOverride, SinkCorrection, UnitRuns};
pub use database::{Access, Database, Purpose, Shipper, StoreError, Writes};
pub use fail_points::{durable, fail_point};
pub use handling::{Action, Edit, Handling, RejectId, RejectSet};
pub use held::{Held, HeldField, HeldKey, HeldKind, HeldRecord, RecordConsumer, Revision};
pub use journal::{Batch, Journal};
pub use ledger::{
    Books, Digest, FileIdentity, Input, KnownBy, LedgerEntry, Outcome, Output, Received, Replay, StepBooks, Totals,
};
pub use postings::{Account, Line, Movement, Postings, Restatement};
pub use rerun::{Replaced, RerunStep};
pub use retention::RetentionClock;
pub use state::{Change, LASTING, MemoryState, StateEntry, StateReader, StateStore, StepChanges};
pub use steps::{Declaration, Shape};
pub use store::{AppStore, Commit, LEDGER_RETENTION};

#[cfg(test)]
mod tests;
