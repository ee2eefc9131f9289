//! The SQL statements of a source.

use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio_postgres::Client;

use super::client::{Postgres, identifier, literal};
use crate::database::polling::{Checksum, Page, Polled, PolledQuery, Query, RowHash, Span};
use crate::fault::DynError;
use crate::net::within;

const WRITER_POLL: Duration = Duration::from_millis(20);
/// The other transactions that are writing to any table that this one has read, or have drawn from its sequences.
/// A vacuum takes the same lock, but only on indexes.
const WRITERS: &str = "\
    WITH read AS (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()) \
    SELECT DISTINCT virtualtransaction FROM pg_locks JOIN pg_class ON pg_class.oid = relation \
    WHERE mode = 'RowExclusiveLock' AND granted AND relkind NOT IN ('i', 'I', 't') \
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND relation IN (TABLE read \
    UNION SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refobjid IN (TABLE read) \
    UNION SELECT refobjid FROM pg_depend JOIN pg_attrdef ON classid = 'pg_attrdef'::regclass AND objid = pg_attrdef.oid \
    WHERE adrelid IN (TABLE read))";
/// The settings that affect the text of values. The last item is a sample hash, which shows if the hash function has
/// changed.
const TEXT_SETTINGS: &str = "SELECT concat_ws(' ', current_setting('TimeZone'), current_setting('IntervalStyle'), \
    current_setting('lc_monetary'), current_setting('server_encoding'), hashtextextended('millrace', 0))";

struct Session<'a> {
    options: &'a PolledQuery,
    client: Client,
    /// The rising column, and the hash of its value.
    column: String,
    hash: String,
    /// Transactions that were still open after `timeout`. They are not waited for again.
    overdue: Vec<String>,
}

/// Removes the first field from a line, and returns it.
fn take_field(line: &mut Bytes) -> Result<Bytes, DynError> {
    let end = line.iter().position(|byte| *byte == b',').ok_or("a row has too few columns")?;
    Ok(line.split_to(end + 1).slice(..end))
}

impl Polled for Postgres {
    async fn poll<'a>(&self, options: &'a PolledQuery) -> Result<impl Query + 'a, DynError> {
        let client = within(options.timeout, self.connect()).await?;
        let column = format!("polled.{}", identifier(&options.column));
        let hash = format!("hashtextextended({column}::text COLLATE \"C\", 0)");
        Ok(Session { options, client, column, hash, overdue: Vec::new() })
    }
}

impl Session<'_> {
    fn rows_in(&self, Span { above, up_to }: Span) -> String {
        let column = &self.column;
        let above = above.map_or("IS NOT NULL".to_owned(), |value| format!("> {}", literal(value)));
        let up_to = up_to.map(|value| format!("AND {column} <= {}", literal(value))).unwrap_or_default();
        format!("FROM (\n{}\n) AS polled WHERE {column} {above} {up_to}", self.options.sql)
    }

    async fn copy(&self, statement: &str) -> Result<Page, DynError> {
        // Each message of a COPY is one line.
        let mut lines = std::pin::pin!(self.client.copy_out(statement).await?);
        let mut page = Page::default();
        while let Some(mut line) = lines.try_next().await? {
            let value = take_field(&mut line)?;
            let content = take_field(&mut line)?;
            if page.header.is_empty() {
                page.header = line;
            } else {
                page.push(line, RowHash::new(str::from_utf8(&value)?.parse()?, str::from_utf8(&content)?.parse()?))?;
            }
        }
        Ok(page)
    }

    async fn writers(&self) -> Result<Vec<String>, DynError> {
        let rows = within(self.options.timeout, self.client.query(WRITERS, &[])).await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }
}

impl Query for Session<'_> {
    async fn begin(&mut self) -> Result<String, DynError> {
        let PolledQuery { sql, after, timeout, .. } = self.options;
        within(*timeout, self.client.batch_execute(&Postgres::begin_reading(*timeout))).await?;
        // Preparing the statement locks the table, so the column's type cannot change during the transaction.
        let values = format!("SELECT {} {}", self.column, self.rows_in(Span { above: None, up_to: None }));
        let values = within(*timeout, self.client.prepare(&values)).await?;
        let types =
            Vec::from_iter(values.columns().iter().map(|column| (column.type_().name(), column.type_modifier())));
        let text_settings: String = within(*timeout, self.client.query_one(TEXT_SETTINGS, &[])).await?.try_get(0)?;
        Ok(serde_json::json!([sql, after, types, text_settings]).to_string())
    }

    async fn end(&self) -> Result<(), DynError> {
        within(self.options.timeout, self.client.batch_execute("COMMIT")).await
    }

    async fn page_end(&self, span: Span<'_>, rows: usize) -> Result<Option<(String, bool)>, DynError> {
        let highest = format!(
            "SELECT page.value::text, count(*) OVER () FROM (SELECT {} AS value {} ORDER BY 1 LIMIT {rows}) AS page \
             ORDER BY page.value DESC LIMIT 1",
            self.column,
            self.rows_in(span),
        );
        let Some(found) = within(self.options.timeout, self.client.query_opt(&highest, &[])).await? else {
            return Ok(None);
        };
        Ok(Some((found.try_get(0)?, found.try_get::<_, i64>(1)? == rows as i64)))
    }

    async fn has_reached(&self, value: &str) -> Result<bool, DynError> {
        let rows = self.rows_in(Span { above: None, up_to: None });
        let query = format!("SELECT EXISTS (SELECT {rows} AND {} >= {})", self.column, literal(value));
        Ok(within(self.options.timeout, self.client.query_one(&query, &[])).await?.try_get(0)?)
    }

    /// The database can compute this from the index alone.
    async fn checksum(&self, span: Span<'_>) -> Result<Checksum, DynError> {
        let query = format!("SELECT count(*), coalesce(sum({} >> 32), 0)::bigint {}", self.hash, self.rows_in(span));
        let found = within(self.options.timeout, self.client.query_one(&query, &[])).await?;
        Ok(Checksum { rows: found.try_get(0)?, sum: found.try_get(1)? })
    }

    async fn page(&self, span: Span<'_>) -> Result<Page, DynError> {
        let Self { hash, column, .. } = self;
        let copy = format!(
            "COPY (SELECT {hash}, hashtext(ROW(polled.*)::text COLLATE \"C\"), polled.* {} ORDER BY {column}) \
             TO STDOUT (FORMAT csv, HEADER)",
            self.rows_in(span),
        );
        within(self.options.timeout, self.copy(&copy)).await
    }

    /// PostgreSQL does not announce the end of a transaction, so this polls.
    async fn wait_for_writers(&mut self) -> Result<(), DynError> {
        let mut writers = self.writers().await?;
        self.overdue.retain(|writer| writers.contains(writer));
        writers.retain(|writer| !self.overdue.contains(writer));
        let began = tokio::time::Instant::now();
        while !writers.is_empty() && began.elapsed() < self.options.timeout {
            tokio::time::sleep(WRITER_POLL).await;
            let open = self.writers().await?;
            writers.retain(|writer| open.contains(writer));
        }
        self.overdue.extend(writers);
        Ok(())
    }
}
