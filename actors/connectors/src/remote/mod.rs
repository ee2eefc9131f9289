//! What the connectors for file servers share. Each implements [`Server`] and [`Session`], and gets its source and its
//! sink from here.

mod collector;
mod disposal;
mod hosts;
mod listing;
mod memory;
mod probes;
mod session;
pub(crate) mod sink;
pub(crate) mod source;

pub(crate) use hosts::{HostOptions, Hosted, Place, connector};
pub(crate) use session::{Entry, EntryKind, Filter, MAX_LISTED_FILES, Server, Session, Version, too_many_files};
