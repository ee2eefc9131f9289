//! A topic of Apache Kafka, as a source and as a sink.

mod cluster;
mod errors;
mod registry;
mod runs;
mod sink;
mod source;

use crate::api::Connector;

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(source::SOURCE),
    sink: Some(sink::SINK),
    silenced_crates: &["rdkafka", "librdkafka"],
    ..Connector::NONE
};
