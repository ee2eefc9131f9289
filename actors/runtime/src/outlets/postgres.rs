//! Loads rows by COPY. The number of the last unit goes into the same transaction, so a repeat finds it there.

use std::io::{BufRead, Read};

use bytes::Bytes;
use futures_util::SinkExt;
use millrace_checkpoint::fail_point;
use millrace_formats::Type;
use tokio_postgres::Client;
use tokio_postgres::error::{DbError, SqlState};

use super::{Consignor, Staged};
use crate::app::{SinkPlan, Table};
use crate::remote::{Trouble, block_on, identifier, within};

/// Of one COPY.
const CHUNK_BYTES: u64 = 8 << 20;
const COMMITS: &str = "millrace_commits";
const INCOMING: &str = "pg_temp.millrace_incoming";
const ARRIVAL: &str = "millrace_arrival";
/// The classes of SQLSTATE that a row can be blamed for: two for one key, its values, a constraint, a view's check,
/// its size, and a trigger's exception.
const ROW_FAULTS: [&str; 6] = ["21", "22", "23", "44", "54000", "P0001"];

pub(super) struct Loader {
    table: Table,
    session: Option<Session>,
}

struct Session {
    client: Client,
    /// Those that its statements were made for.
    columns: String,
    commits: String,
    copy: String,
    /// What takes an upsert's rows from where COPY has put them.
    merge: String,
}

fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(names.into_iter().map(identifier)).join(", ")
}

/// Why a column of this type, which keeps so many decimals, would lose part of every value or refuse it.
fn loss(ty: Type, column: &str, kept: Option<i32>) -> Option<String> {
    let kept = kept.or(["smallint", "integer", "bigint"].contains(&column).then_some(0));
    match (ty, column, kept) {
        (Type::Decimal { scale, .. }, _, Some(kept)) if kept < scale.into() => {
            Some(format!("keeps {kept} decimals of {scale}"))
        }
        (Type::Decimal { scale: 3.., .. }, "money", _)
        | (Type::Decimal { .. } | Type::Int, "real", _)
        | (Type::Decimal { .. }, "double precision", _)
        | (Type::Timestamp, "date", _) => Some(format!("is of the type {column}, which cannot hold every {ty}")),
        _ => None,
    }
}

/// PostgreSQL would round such values without a word, or refuse every row once it is too late to replay them.
async fn check_columns(client: &Client, target: &str, sink: &SinkPlan) -> Result<(), Trouble> {
    let query = "SELECT attname::text, atttypid::regtype::text, CASE WHEN atttypid = 'numeric'::regtype AND atttypmod >= 4 \
                 THEN (((atttypmod - 4) & 2047) # 1024) - 1024 END, \
                 attnotnull AND NOT atthasdef AND attidentity = '' AND (SELECT typdefault IS NULL FROM pg_type WHERE oid = atttypid) \
                 AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = attrelid AND NOT tgisinternal) \
                 FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped";
    let columns = client.query(query, &[&target]).await?;
    for field in &sink.schema.fields {
        let (name, column) = (&field.name, columns.iter().find(|column| column.get::<_, &str>(0) == field.name));
        let column =
            column.ok_or_else(|| format!("the table has no column `{name}`; say which to write in `columns`"))?;
        if let Some(loss) = loss(field.ty, column.get(1), column.get(2)) {
            return Err(format!("its column `{name}` {loss}; widen it, or cast in `columns`").into());
        }
    }
    let mut needed = columns.iter().filter(|column| column.get(3)).map(|column| column.get::<_, &str>(0));
    match needed.find(|name| sink.schema.position(name).is_none()) {
        Some(name) => Err(format!("its column `{name}` is NOT NULL and has no default; add it to `columns`").into()),
        None => Ok(()),
    }
}

/// Prepares an upsert, and returns its statements. Of two rows with one key the later counts.
async fn prepare_merge(client: &Client, target: &str, table: &Table, sink: &SinkPlan) -> Result<String, Trouble> {
    let (columns, key) = (list(sink.schema.names()), list(table.key.iter().map(String::as_str)));
    let mut statements = format!(
        "CREATE TEMP TABLE {INCOMING} AS SELECT {columns} FROM {target} WITH NO DATA; \
         ALTER TABLE {INCOMING} ADD {ARRIVAL} bigint GENERATED ALWAYS AS IDENTITY"
    );
    // Elsewhere a NULL in the key equals nothing, so its row would be added again and again.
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
    // Without rows, it shows whether the table has a unique index for this key.
    match client.batch_execute(&format!("{statements}; {merge}")).await {
        Err(error) if error.code() == Some(&SqlState::INVALID_COLUMN_REFERENCE) => {
            Err(format!("`upsert` needs a unique index on exactly ({key})").into())
        }
        prepared => Ok(prepared.map(|()| merge)?),
    }
}

impl Session {
    async fn open(table: &Table, sink: &SinkPlan) -> Result<Self, Trouble> {
        let client = table.database.connect().await?;
        let beside =
            |name| String::from_iter(table.namespace.iter().map(|own| identifier(own) + ".")) + &identifier(name);
        let (target, commits) = (beside(&table.name), beside(COMMITS));
        // A staged file is deleted on the strength of the commit, so that must be on disk. A session whose client has
        // vanished must not keep its lock.
        let limit = table.timeout.as_millis().min(i32::MAX as u128);
        let settings = format!(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'; \
             SET statement_timeout TO {limit}; SET idle_in_transaction_session_timeout TO {limit}"
        );
        client.batch_execute(&settings).await?;
        check_columns(&client, &target, sink).await?;
        // `IF NOT EXISTS` alone would need the right to create it, also where it is there.
        if client.query_one("SELECT to_regclass($1) IS NULL", &[&commits]).await?.get(0) {
            let columns = "state text, sink text, unit bigint NOT NULL, PRIMARY KEY (state, sink)";
            client.batch_execute(&format!("CREATE TABLE IF NOT EXISTS {commits} ({columns})")).await?;
        }
        let (landing, merge) = match table.key.is_empty() {
            true => (&*target, String::new()),
            false => (INCOMING, prepare_merge(&client, &target, table, sink).await?),
        };
        let copy = format!("COPY {landing} ({}) FROM STDIN", list(sink.schema.names()));
        // Without rows, it shows whether we may.
        std::pin::pin!(client.copy_in::<_, Bytes>(&copy).await?).finish().await?;
        Ok(Self { client, columns: sink.columns(), commits, copy, merge })
    }

    async fn copy(&self, rows: Bytes) -> Result<(), tokio_postgres::Error> {
        let mut sink = std::pin::pin!(self.client.copy_in(&self.copy).await?);
        sink.send(rows).await?;
        sink.finish().await?;
        self.client.batch_execute(&format!("{}RELEASE SAVEPOINT rows; SAVEPOINT rows", self.merge)).await
    }

    /// Loads all of the rows, or none. The inner error is why the database refuses one of them.
    async fn attempt(&self, rows: Bytes) -> Result<Result<(), String>, tokio_postgres::Error> {
        let Err(error) = self.copy(rows).await else { return Ok(Ok(())) };
        let is_of_a_row = |error: &&DbError| ROW_FAULTS.iter().any(|class| error.code().code().starts_with(class));
        let Some(refusal) = error.as_db_error().filter(is_of_a_row) else { return Err(error) };
        self.client.batch_execute("ROLLBACK TO SAVEPOINT rows").await?;
        let column = refusal.where_().and_then(|place| place.split_once(", column ")?.1.split_once(':'));
        let details = column.map(|(name, _)| format!("column {name}")).or(refusal.detail().map(str::to_owned));
        Ok(Err(format!("{}{}", refusal.message(), details.map(|details| format!(": {details}")).unwrap_or_default())))
    }

    /// Tries half as many rows after a refusal and twice as many after none, until each bad row has stood alone.
    async fn load(&self, mut rows: Bytes, staged: &mut Staged, table: &Table) -> Result<(), Trouble> {
        let mut wanted = rows.len();
        while !rows.is_empty() {
            let line_end = |from: usize| {
                rows[from..].iter().position(|byte| *byte == b'\n').map_or(rows.len(), |at| from + at + 1)
            };
            let (first, end) = (line_end(0), line_end(wanted.clamp(1, rows.len()) - 1));
            match within(table.timeout, self.attempt(rows.slice(..end))).await? {
                Ok(()) => wanted = end * 2,
                Err(why) if end == first => staged.refuse(&rows[..end - 1], &why)?,
                Err(_) => {
                    wanted = wanted.min(end) / 2;
                    continue;
                }
            }
            rows = rows.slice(end..);
        }
        Ok(())
    }

    async fn send(&self, from: Consignor<'_>, files: &mut [Staged], table: &Table) -> Result<(), Trouble> {
        let (Some(last), client) = (files.last().map(|staged| staged.unit as i64), &self.client) else { return Ok(()) };
        let mark = format!(
            "INSERT INTO {} AS known VALUES ($1, $2, $3) ON CONFLICT (state, sink) \
             DO UPDATE SET unit = greatest(known.unit, excluded.unit) RETURNING unit",
            self.commits
        );
        let mark = async |unit: i64| {
            within(table.timeout, client.query_one(&mark, &[&from.state, &from.sink.name, &unit])).await
        };
        let run = async |statements| within(table.timeout, client.batch_execute(statements)).await;
        run("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE").await?;
        // This waits for a transaction of an earlier run that may yet commit.
        let done: i64 = mark(0).await?.try_get(0)?;
        run("SAVEPOINT rows").await?;
        for staged in files.iter_mut().filter(|staged| staged.unit as i64 > done) {
            let mut file = staged.open()?;
            while !file.fill_buf()?.is_empty() {
                let mut rows = Vec::new();
                file.by_ref().take(CHUNK_BYTES).read_to_end(&mut rows)?;
                if !rows.ends_with(b"\n") {
                    file.read_until(b'\n', &mut rows)?;
                }
                self.load(rows.into(), staged, table).await?;
            }
            staged.secure_refusals()?;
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

    pub(super) fn send(&mut self, from: Consignor, files: &mut [Staged]) -> Result<(), Trouble> {
        let is_fit = |session: &Session| !session.client.is_closed() && session.columns == from.sink.columns();
        let (kept, table) = (self.session.take().filter(is_fit), &self.table);
        self.session = Some(block_on(async {
            let session = match kept {
                Some(session) => session,
                None => within(table.timeout, Session::open(table, from.sink)).await?,
            };
            session.send(from, files, table).await.map(|()| session)
        })?);
        Ok(())
    }
}
