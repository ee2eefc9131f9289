//! PostgreSQL: a polled query as a source, a table as a sink, a query that loads a segment, and one that a step asks.

mod client;
mod keyed;
mod lookup;
mod sink;
mod source;

use crate::api::Connector;
use crate::database;
use client::Postgres;

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(database::polling::kind::<Postgres>(
        "postgres",
        "The new rows of a PostgreSQL query, which is polled.",
    )),
    sink: Some(sink::SINK),
    lookup: Some(database::lookup::kind::<Postgres>("postgres", "A PostgreSQL query that the segment is loaded from.")),
    database: Some(database::keyed::kind::<Postgres>("postgres", "The PostgreSQL query to ask.")),
    silenced_crates: &["tokio_postgres"],
};
