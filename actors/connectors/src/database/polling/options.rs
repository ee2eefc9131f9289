//! The options of a source.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use millrace_config::{Fields, Kind, Node, Opt};

use super::Polled;
use crate::api::{
    AppView, Capabilities, Guarantee, InputKind, Probe, Rewind, SourceConfig, SourceContext, SourceKind, SourceSpec,
};
use crate::database::{QUERY, read_sql};
use crate::fault::Fault;
use crate::logbook::LoggedInput;
use crate::net::{TIMEOUT, block_on};
use crate::streaming::MAX_FETCHED_UNITS;

const MAX_QUERY_ROWS: usize = 10_000_000;

const RISING: Opt = Opt::new("rising", Kind::Text, "The column by which new rows are found. Its values must rise.");
const AFTER: Opt =
    Opt::new("after", Kind::Text, "A source that has never read starts above this value of the rising column.");
const EVERY: Opt =
    Opt::new("every", Kind::Duration, "The wait after a poll that has found no more rows.").default("1s");
const PER_UNIT: Opt = Opt::new("per_unit", Kind::Number, "How many rows one unit has.").default("100000");

pub(crate) const fn kind<D: Polled>(name: &'static str, help: &'static str) -> SourceKind {
    let options = Kind::Joined(|| [D::OPTIONS, &[QUERY, RISING, AFTER, EVERY, PER_UNIT, TIMEOUT]].concat());
    SourceKind {
        option: Opt::new(name, options, help),
        guarantee: Guarantee::ExactlyOnce,
        input: InputKind::Rows,
        read: |options| Some(Arc::new(read_source::<D>(options.own, options.base)?)),
    }
}

struct Source<D> {
    database: D,
    query: PolledQuery,
}

pub(crate) struct PolledQuery {
    /// The database, as messages show it.
    pub(super) place: String,
    pub(crate) sql: String,
    pub(crate) column: String,
    /// A source that has never read starts above this value.
    pub(crate) after: Option<String>,
    pub(crate) period: Duration,
    pub(crate) rows: usize,
    pub(crate) timeout: Duration,
}

fn read_source<D: Polled>(options: Fields, base: &Path) -> Option<Source<D>> {
    let database = D::read(options, base);
    let sql = options.required(QUERY).and_then(read_sql);
    let column = options.required(RISING).and_then(Node::string);
    let after = options.optional(AFTER, Node::string);
    let period = options.value(EVERY, Node::positive_duration);
    let rows = options.value(PER_UNIT, |rows| rows.count(1..=MAX_QUERY_ROWS));
    let timeout = options.value(TIMEOUT, Node::positive_duration);
    let query = PolledQuery {
        place: database.as_ref()?.to_string(),
        sql: sql?,
        column: column?,
        after: after?,
        period: period?,
        rows: rows?,
        timeout: timeout?,
    };
    Some(Source { database: database?, query })
}

impl<D: Polled> SourceConfig for Source<D> {
    fn capabilities(&self) -> Capabilities {
        Capabilities { is_client: true, ..Capabilities::default() }
    }

    fn rewind(&self, _: &dyn AppView, later: &[&LoggedInput]) -> Result<Rewind, Fault> {
        Ok(Rewind::unless_it_has_read(later))
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(super::run(&self.database, &self.query, context))
    }

    fn probe(&self, _: &dyn AppView, _: &SourceSpec) -> Vec<Probe> {
        let PolledQuery { sql, column, timeout, .. } = &self.query;
        let outcome = block_on(self.database.columns_of(sql, *timeout)).and_then(|names| {
            match names.iter().any(|name| name.eq_ignore_ascii_case(column)) {
                true => Ok(format!("the query gives {}", names.join(", "))),
                false => Err(format!("the query gives {}, but not `{column}`", names.join(", ")).into()),
            }
        });
        vec![Probe::new(&self.database, outcome)]
    }

    fn max_units_in_flight(&self, _: usize) -> Option<usize> {
        Some(MAX_FETCHED_UNITS)
    }
}
