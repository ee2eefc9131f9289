//! Any database that has an ODBC driver: a polled query as a source, a table as a sink, a query that loads a segment,
//! and one that a step asks.

mod column;
mod connection;
mod data_source;
mod dialect;
mod driver_manager;
mod errors;
mod keyed;
mod lookup;
mod parameter;
mod rows;
mod sink;
mod source;

use crate::api::Connector;
use crate::database;
use data_source::DataSource;

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(database::polling::kind::<DataSource>(
        "odbc",
        "The new rows of a query through ODBC, which is polled.",
    )),
    sink: Some(sink::SINK),
    lookup: Some(database::lookup::kind::<DataSource>("odbc", "A query through ODBC that the segment is loaded from.")),
    database: Some(database::keyed::kind::<DataSource>("odbc", "The query to ask through ODBC.")),
    silenced_crates: &["odbc_api"],
};
