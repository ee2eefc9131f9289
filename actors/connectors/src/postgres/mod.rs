//! PostgreSQL: a polled query as a source, a table as a sink, and a query that loads a segment.

mod client;
mod lookup;
mod sink;
mod source;

use crate::api::Connector;

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(source::SOURCE),
    sink: Some(sink::SINK),
    lookup: Some(lookup::LOOKUP),
    silenced_crates: &["tokio_postgres"],
};
