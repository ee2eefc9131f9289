//! A queue of a broker that speaks AMQP 1.0, as a source and as a sink.

mod broker;
mod link;
mod message;
mod sink;
mod source;

use crate::api::Connector;

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(source::SOURCE),
    sink: Some(sink::SINK),
    silenced_crates: &["fe2o3_amqp"],
    ..Connector::NONE
};
