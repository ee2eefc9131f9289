//! Keeps a database's writes in a store, which is a directory or a bucket.
//!
//! A [`Log`] is a snapshot and the entries after it, and an entry counts once a [`Head`] names it. A cluster commits its
//! heads in etcd. A single server commits them in the store itself (`heads`), and calls its logs the *history*. There,
//! an [`AppShipper`] appends an app's writes and `files`, a [`LookupShipper`] appends the loads, and `reading` brings
//! them back.

mod abandoned;
mod app;
mod files;
mod head;
mod heads;
mod log;
mod lookups;
mod objects;
mod reading;
mod retention;
mod settings;
mod tail;
mod task;

pub use abandoned::abandon;
pub use app::{AppShipper, Lag};
pub use files::{FilePlaces, RestoredFiles, has_output_files};
pub use head::{Head, Snapshot, Writer};
pub use log::Log;
pub use lookups::LookupShipper;
pub use objects::{Objects, StoreConfig};
pub use reading::History;
pub use retention::KeptSnapshot;
pub use settings::{HISTORY, HistoryConfig, SNAPSHOT_AFTER, STORE_KIND, read_snapshot_after};
pub use tail::{interrupt, set_shipping};
pub use task::Task;
