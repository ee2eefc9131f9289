//! A query that a segment is loaded from.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::LocalBoxFuture;
use millrace_config::{Kind, Node, Opt};

use super::client::read_sql;
use super::client::{Database, QUERY};
use crate::api::{LookupKind, LookupQuery, QueryError};
use crate::fault::DynError;
use crate::net::describe;

/// SQLSTATE classes for errors in the query itself: unsupported feature, bad data, a write in a read-only transaction,
/// and syntax or access.
const QUERY_ERROR_CLASSES: [&str; 4] = ["0A", "22", "25", "42"];

const EVERY: Opt =
    Opt::new("every", Kind::Duration, "How often the query runs. Without it, it runs once and then on request.");
const TIMEOUT: Opt = Opt::new("timeout", Kind::Duration, "How long one run of the query may take.").default("1h");

fn options() -> Vec<Opt> {
    [Database::OPTIONS, &[QUERY, EVERY, TIMEOUT]].concat()
}

pub(super) const LOOKUP: LookupKind = LookupKind {
    option: Opt::new("postgres", Kind::Joined(options), "A PostgreSQL query that the segment is loaded from."),
    read: |node, base| Some(Arc::new(Query::read(node, base)?)),
};

#[derive(PartialEq)]
struct Query {
    database: Database,
    sql: String,
    every: Option<Duration>,
    timeout: Duration,
}

impl Query {
    fn read(node: &Node, base: &Path) -> Option<Self> {
        let options = node.fields(&options())?;
        let database = Database::read(options, base);
        let sql = options.required(QUERY).and_then(read_sql);
        let every = options.optional(EVERY, Node::positive_duration);
        let timeout = options.value(TIMEOUT, Node::positive_duration);
        Some(Self { database: database?, sql: sql?, every: every?, timeout: timeout? })
    }

    async fn copy(&self, out: &mut dyn Write) -> Result<(), DynError> {
        let client = self.database.connect().await?;
        client.batch_execute(&Database::begin_reading(self.timeout)).await?;
        let chunks = client.copy_out(&format!("COPY (\n{}\n) TO STDOUT (FORMAT csv, HEADER)", self.sql)).await?;
        let mut chunks = std::pin::pin!(chunks);
        while let Some(chunk) = chunks.try_next().await? {
            out.write_all(&chunk)?;
        }
        Ok(())
    }
}

fn classify(error: DynError) -> QueryError {
    let state = error.downcast_ref::<tokio_postgres::Error>().and_then(tokio_postgres::Error::code);
    match state.is_some_and(|state| QUERY_ERROR_CLASSES.iter().any(|class| state.code().starts_with(class))) {
        true => QueryError::Wrong(describe(&*error)),
        false => QueryError::Unavailable(describe(&*error)),
    }
}

impl LookupQuery for Query {
    fn text(&self) -> &str {
        &self.sql
    }

    fn period(&self) -> Option<Duration> {
        self.every
    }

    fn run<'a>(&'a self, out: &'a mut dyn Write) -> LocalBoxFuture<'a, Result<(), QueryError>> {
        Box::pin(async {
            let copied = tokio::time::timeout(self.timeout, self.copy(out)).await;
            copied.unwrap_or_else(|_| Err("it has taken longer than its `timeout`".into())).map_err(classify)
        })
    }
}
