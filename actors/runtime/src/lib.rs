//! The supervised actors that run an app.
//!
//! [`App`] is a checked app file. [`Server`] runs apps: `pipeline` has the actors of one app and the file that wires
//! them, `supervisor` keeps them alive, and `files` has every step that touches input and output directories.

mod alerts;
mod app;
mod census;
mod clock;
mod fault;
mod files;
mod lookup_manager;
mod metrics;
mod pipeline;
mod server;
mod state;
mod status;
mod supervisor;
mod values;

pub use app::{App, AppError};
pub use lookup_manager::{BadLine, Entry, Load, LoadKind, Loaded, LookupError};
pub use millrace_formats::Compression;
pub use server::{AggregatePage, AggregateQuery, Options, RequestError, Server, StartError};
pub use state::{AppBackup, Backup, Contents, check as check_state, restore, verify_backup};
pub use status::{AppState, AppStatus};
pub use supervisor::{ActorState, ActorStatus, CommandError};
