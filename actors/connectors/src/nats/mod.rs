//! NATS JetStream.

mod client;
mod errors;
mod sink;
mod source;

use crate::api::Connector;

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(source::SOURCE),
    sink: Some(sink::SINK),
    silenced_crates: &["async_nats"],
    ..Connector::NONE
};
