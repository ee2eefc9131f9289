//! A query that a segment is loaded from.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use millrace_config::{Kind, Node, Opt};

use super::{Database, QUERY, read_sql};
use crate::api::{LookupKind, LookupQuery, Probe, QueryError};
use crate::fault::DynError;
use crate::net::{block_on, describe};

/// SQLSTATE classes for errors in the query itself: unsupported feature, bad data, a write in a read-only transaction,
/// and syntax or access.
const QUERY_ERROR_CLASSES: [&str; 4] = ["0A", "22", "25", "42"];

const EVERY: Opt =
    Opt::new("every", Kind::Duration, "How often the query runs. Without it, it runs once and then on request.");
const TIMEOUT: Opt = Opt::new("timeout", Kind::Duration, "How long one run of the query may take.").default("1h");

pub(crate) trait Exporting: Database {
    /// Writes the query's result as CSV with a header.
    async fn export(&self, sql: &str, timeout: Duration, out: &mut dyn Write) -> Result<(), DynError>;

    fn sql_state(error: &DynError) -> Option<&str>;
}

fn options<D: Database>() -> Vec<Opt> {
    [D::OPTIONS, &[QUERY, EVERY, TIMEOUT]].concat()
}

pub(crate) const fn kind<D: Exporting>(name: &'static str, help: &'static str) -> LookupKind {
    LookupKind {
        option: Opt::new(name, Kind::Joined(options::<D>), help),
        read: |node, base| Some(Arc::new(Query::<D>::read(node, base)?)),
    }
}

#[derive(PartialEq)]
struct Query<D> {
    database: D,
    sql: String,
    every: Option<Duration>,
    timeout: Duration,
}

impl<D: Database> Query<D> {
    fn read(node: &Node, base: &Path) -> Option<Self> {
        let options = node.fields(&options::<D>())?;
        let database = D::read(options, base);
        let sql = options.required(QUERY).and_then(read_sql);
        let every = options.optional(EVERY, Node::positive_duration);
        let timeout = options.value(TIMEOUT, Node::positive_duration);
        Some(Self { database: database?, sql: sql?, every: every?, timeout: timeout? })
    }
}

fn classify<D: Exporting>(error: DynError) -> QueryError {
    match D::sql_state(&error).is_some_and(|state| QUERY_ERROR_CLASSES.iter().any(|class| state.starts_with(class))) {
        true => QueryError::Wrong(describe(&*error)),
        false => QueryError::Unavailable(describe(&*error)),
    }
}

impl<D: Exporting> LookupQuery for Query<D> {
    fn text(&self) -> &str {
        &self.sql
    }

    fn period(&self) -> Option<Duration> {
        self.every
    }

    fn run<'a>(&'a self, out: &'a mut dyn Write) -> LocalBoxFuture<'a, Result<(), QueryError>> {
        Box::pin(async {
            let copied = tokio::time::timeout(self.timeout, self.database.export(&self.sql, self.timeout, out)).await;
            copied.unwrap_or_else(|_| Err("it has taken longer than its `timeout`".into())).map_err(classify::<D>)
        })
    }

    fn probe(&self) -> Probe {
        let columns = block_on(self.database.columns_of(&self.sql, self.timeout));
        Probe::new(&self.database, columns.map(|names| format!("the query gives {}", names.join(", "))))
    }
}
