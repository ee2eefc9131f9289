//! Files in local directories, as a source and as a sink.

pub mod archive;
mod directory_lock;
mod growing;
pub mod inbox;
pub mod layout;
mod listing;
mod options;
mod regrowth;
mod retry;
mod returned;
mod rewind;
mod scanner;
mod sink;
mod source;
mod unread;
mod writers;

use crate::api::Connector;

pub use sink::{LocalFiles, SINK};
pub use source::DirectorySource;

pub(crate) const CONNECTOR: Connector = Connector { source: Some(source::SOURCE), sink: Some(SINK), ..Connector::NONE };
