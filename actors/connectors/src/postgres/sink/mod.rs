//! Loads rows with COPY. The number of the last unit is written in the same transaction, so a repeated attempt can skip
//! what is loaded.

mod arrays;
mod columns;
mod commits;
mod errors;
mod options;

use std::io::BufRead;

use bytes::Bytes;
use futures_util::SinkExt;
use millrace_checkpoint::{AppStore, fail_point};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::client::identifier;
use crate::api::{SinkContext, SinkSpec, Staged};
use crate::bisection::Bisection;
use crate::database::commits::NAME;
use crate::database::next_rows;
use crate::fault::DynError;
use crate::net::{block_on, within};
use columns::{Checks, Column};
use commits::Commits;
use options::Table;

pub(super) use options::SINK;

/// The size of one COPY.
const CHUNK_BYTES: u64 = 8 << 20;
const INCOMING: &str = "pg_temp.millrace_incoming";
const ARRIVAL: &str = "millrace_arrival";

pub(super) struct Loader {
    table: Table,
    session: Option<(Session, Commits)>,
}

struct Session {
    client: Client,
    target: String,
    /// The sink's fields and the table's columns when the statements and checks were prepared.
    fields: String,
    columns: Vec<Column>,
    checks: Checks,
    copy: String,
    /// For an upsert, the statements that move the rows from the temporary table to the target.
    merge: String,
}

enum CopyOutcome {
    Loaded,
    /// The database has refused one of the rows, with this message. None was loaded.
    RowRefused(String),
}

fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(names.into_iter().map(identifier)).join(", ")
}

/// Prepares an upsert, and returns its statements. Of two rows with one key the later counts.
async fn prepare_merge(client: &Client, target: &str, table: &Table, sink: &SinkSpec) -> Result<String, DynError> {
    let columns = list(sink.schema.names());
    let key = list(table.key.iter().map(String::as_str));
    let mut statements = format!(
        "CREATE TEMP TABLE {INCOMING} AS SELECT {columns} FROM {target} WITH NO DATA; \
         ALTER TABLE {INCOMING} ADD {ARRIVAL} bigint GENERATED ALWAYS AS IDENTITY"
    );
    // Without `NULLS NOT DISTINCT`, a key with a NULL matches no row, so its row would be added again each time.
    let query =
        "SELECT FROM pg_index i WHERE indrelid = $1::text::regclass AND to_jsonb(i)->>'indnullsnotdistinct' = 'true'";
    if client.query(query, &[&target]).await?.is_empty() {
        statements.extend(table.key.iter().map(|name| format!(", ALTER {} SET NOT NULL", identifier(name))));
    }
    let others = sink.schema.names().filter(|name| table.key.iter().all(|known| known != name)).map(identifier);
    let action = match Vec::from_iter(others.map(|name| format!("{name} = excluded.{name}"))).join(", ") {
        none if none.is_empty() => "NOTHING".to_owned(),
        changes => format!("UPDATE SET {changes}"),
    };
    let merge = format!(
        "INSERT INTO {target} ({columns}) SELECT DISTINCT ON ({key}) {columns} FROM {INCOMING} \
         ORDER BY {key}, {ARRIVAL} DESC ON CONFLICT ({key}) DO {action}; TRUNCATE {INCOMING}; "
    );
    // Running it without rows checks that the table has a unique index for this key.
    match client.batch_execute(&format!("{statements}; {merge}")).await {
        Err(error) if error.code() == Some(&SqlState::INVALID_COLUMN_REFERENCE) => {
            Err(format!("`upsert` needs a unique index on exactly ({key})").into())
        }
        prepared => Ok(prepared.map(|()| merge)?),
    }
}

impl Session {
    /// Checks the table against the sink's columns.
    async fn open(table: &Table, sink: &SinkSpec) -> Result<Self, DynError> {
        let client = table.database.connect().await?;
        let target = table.beside(&table.name);
        // The staged file is deleted after the commit, so the commit must be synchronous. The timeouts free the locks
        // of a session whose client has vanished.
        let limit = table.timeout.as_millis().min(i32::MAX as u128);
        let settings = format!(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'; \
             SET statement_timeout TO {limit}; SET idle_in_transaction_session_timeout TO {limit}"
        );
        client.batch_execute(&settings).await?;
        let columns = columns::read(&client, &target).await?;
        let checks = Checks::prepare(&client, &columns, &sink.schema).await?;
        let (landing, merge) = match table.key.is_empty() {
            true => (&*target, String::new()),
            false => (INCOMING, prepare_merge(&client, &target, table, sink).await?),
        };
        let copy = format!("COPY {landing} ({}) FROM STDIN", list(sink.schema.names()));
        // An empty COPY checks the permissions.
        std::pin::pin!(client.copy_in::<_, Bytes>(&copy).await?).finish().await?;
        Ok(Self { client, target, fields: sink.columns(), columns, checks, copy, merge })
    }

    async fn has_same_table(&self, table: &Table) -> Result<bool, DynError> {
        Ok(within(table.timeout, columns::read(&self.client, &self.target)).await? == self.columns)
    }

    async fn copy(&self, rows: Bytes) -> Result<(), tokio_postgres::Error> {
        let mut sink = std::pin::pin!(self.client.copy_in(&self.copy).await?);
        sink.send(self.checks.with_arrays(rows)).await?;
        sink.finish().await?;
        self.client.batch_execute(&format!("{}RELEASE SAVEPOINT rows; SAVEPOINT rows", self.merge)).await
    }

    /// Loads all of the rows, or none.
    async fn attempt(&self, rows: Bytes) -> Result<CopyOutcome, tokio_postgres::Error> {
        let Err(error) = self.copy(rows).await else { return Ok(CopyOutcome::Loaded) };
        let Some(refusal) = error.as_db_error().and_then(errors::of_row) else { return Err(error) };
        self.client.batch_execute("ROLLBACK TO SAVEPOINT rows").await?;
        Ok(CopyOutcome::RowRefused(refusal))
    }

    /// Refuses the rows that the database would change, and returns the others.
    fn exact(&self, rows: Vec<u8>, staged: &mut Staged) -> std::io::Result<Bytes> {
        if self.checks.is_empty() {
            return Ok(rows.into());
        }
        let mut exact = Vec::with_capacity(rows.len());
        for line in rows.split_inclusive(|byte| *byte == b'\n') {
            let row = &line[..line.len() - 1];
            match self.checks.refusal(row) {
                Some(why) => staged.refuse(row, why)?,
                None => exact.extend_from_slice(line),
            }
        }
        Ok(exact.into())
    }

    async fn load(&self, rows: Bytes, staged: &mut Staged, table: &Table) -> Result<(), DynError> {
        let starts = Vec::from_iter([0].into_iter().chain(memchr::memchr_iter(b'\n', &rows).map(|end| end + 1)));
        let mut bisection = Bisection::new(starts.len() - 1, starts.len());
        while let Some(batch) = bisection.batch() {
            let bytes = rows.slice(starts[batch.start]..starts[batch.end]);
            match within(table.timeout, self.attempt(bytes.clone())).await? {
                CopyOutcome::Loaded => bisection.accepted(),
                CopyOutcome::RowRefused(why) if bisection.refused().is_some() => {
                    staged.refuse(&bytes[..bytes.len() - 1], &why)?;
                }
                CopyOutcome::RowRefused(_) => {}
            }
        }
        Ok(())
    }

    async fn send(
        &self,
        files: &mut [Staged],
        commits: &Commits,
        table: &Table,
        store: &AppStore,
    ) -> Result<(), DynError> {
        let Some(last) = files.last().map(|staged| staged.unit) else { return Ok(()) };
        let client = &self.client;
        let mark = async |unit| within(table.timeout, commits.advance(client, unit)).await;
        let run = async |statements| within(table.timeout, client.batch_execute(statements)).await;
        run("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE").await?;
        // This waits for a transaction of an earlier run that may yet commit.
        let done = mark(0).await?;
        run("SAVEPOINT rows").await?;
        for staged in files.iter_mut().filter(|staged| staged.unit > done) {
            let mut file = staged.open()?;
            while !file.fill_buf()?.is_empty() {
                self.load(self.exact(next_rows(&mut file, CHUNK_BYTES)?, staged)?, staged, table).await?;
            }
            staged.sync_refusals(store)?;
        }
        // Check again, because only now does the load hold a lock that prevents changes to the table.
        if !self.has_same_table(table).await? {
            return Err("the table was altered during the load".into());
        }
        mark(last).await?;
        fail_point("postgres.before", "");
        run("COMMIT").await?;
        fail_point("postgres.after", "");
        Ok(())
    }
}

impl Loader {
    pub(super) fn new(table: Table) -> Self {
        Self { table, session: None }
    }

    pub(super) fn send(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), DynError> {
        let is_fit =
            |(session, _): &(Session, Commits)| !session.client.is_closed() && session.fields == context.sink.columns();
        let kept = self.session.take().filter(is_fit);
        let table = &self.table;

        self.session = Some(block_on(async {
            let (session, commits) = match kept {
                Some(kept) if kept.0.has_same_table(table).await? => kept,
                _ => {
                    let session = within(table.timeout, Session::open(table, context.sink)).await?;
                    let name = table.beside(NAME);
                    let commits =
                        within(table.timeout, Commits::open(&session.client, &name, &table.name, context)).await?;
                    (session, commits)
                }
            };
            session.send(files, &commits, table, context.store).await.map(|()| (session, commits))
        })?);
        Ok(())
    }
}

/// Does what a start does, in a transaction that never commits.
async fn probe(table: &Table, sink: &SinkSpec) -> Result<&'static str, DynError> {
    let Session { client, .. } = Session::open(table, sink).await?;
    let name = table.beside(NAME);
    client.batch_execute("BEGIN").await?;
    commits::create(&client, &name).await?;
    let rights = format!("INSERT INTO {name} SELECT * FROM {name} WHERE false; UPDATE {name} SET unit = 0 WHERE false");
    client.batch_execute(&format!("{rights}; ROLLBACK")).await?;
    Ok("the table fits, and can be loaded")
}
