//! The options of a source.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use millrace_config::{Fields, Kind, Node, Opt};

use crate::api::{AppView, Capabilities, Guarantee, InputKind, Rewind, SourceConfig, SourceContext, SourceKind};
use crate::fault::Fault;
use crate::logbook::LoggedInput;
use crate::net::TIMEOUT;
use crate::postgres::client::read_sql;
use crate::postgres::client::{Database, QUERY};
use crate::streaming::MAX_FETCHED_UNITS;

const MAX_QUERY_ROWS: usize = 10_000_000;

const RISING: Opt = Opt::new("rising", Kind::Text, "The column by which new rows are found. Its values must rise.");
const AFTER: Opt =
    Opt::new("after", Kind::Text, "A source that has never read starts above this value of the rising column.");
const EVERY: Opt =
    Opt::new("every", Kind::Duration, "The wait after a poll that has found no more rows.").default("1s");
const PER_UNIT: Opt = Opt::new("per_unit", Kind::Number, "How many rows one unit has.").default("100000");

pub(crate) const SOURCE: SourceKind = SourceKind {
    option: Opt::new(
        "postgres",
        Kind::Joined(|| [Database::OPTIONS, &[QUERY, RISING, AFTER, EVERY, PER_UNIT, TIMEOUT]].concat()),
        "The new rows of a PostgreSQL query, which is polled.",
    ),
    guarantee: Guarantee::ExactlyOnce,
    input: InputKind::Rows,
    read: |options| Some(Arc::new(read_poll(options.own, options.base)?)),
};

pub(crate) struct PolledQuery {
    pub(crate) database: Database,
    pub(crate) sql: String,
    pub(crate) column: String,
    /// A source that has never read starts above this value.
    pub(crate) after: Option<String>,
    pub(crate) period: Duration,
    pub(crate) rows: usize,
    pub(crate) timeout: Duration,
}

fn read_poll(options: Fields, base: &Path) -> Option<PolledQuery> {
    let database = Database::read(options, base);
    let sql = options.required(QUERY).and_then(read_sql);
    let column = options.required(RISING).and_then(Node::string);
    let after = options.optional(AFTER, Node::string);
    let period = options.value(EVERY, Node::positive_duration);
    let rows = options.value(PER_UNIT, |rows| rows.count(1..=MAX_QUERY_ROWS));
    let timeout = options.value(TIMEOUT, Node::positive_duration);
    Some(PolledQuery {
        database: database?,
        sql: sql?,
        column: column?,
        after: after?,
        period: period?,
        rows: rows?,
        timeout: timeout?,
    })
}

impl SourceConfig for PolledQuery {
    fn capabilities(&self) -> Capabilities {
        Capabilities { is_client: true, ..Capabilities::default() }
    }

    fn rewind(&self, _: &dyn AppView, later: &[&LoggedInput]) -> Result<Rewind, Fault> {
        Ok(Rewind::unless_it_has_read(later))
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(super::run(self, context))
    }

    fn max_units_in_flight(&self, _: usize) -> Option<usize> {
        Some(MAX_FETCHED_UNITS)
    }
}
