//! Streams between the apps of one server: a sink that exports, and a source that imports.

mod layout;
mod sink;
mod source;
mod stream;

use crate::api::Connector;

pub(crate) const IMPORT: Connector = Connector { source: Some(source::SOURCE), ..Connector::NONE };
pub(crate) const EXPORT: Connector = Connector { sink: Some(sink::SINK), ..Connector::NONE };
