//! The SQL statements of a source.

use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use millrace_formats::{Continuation, DecodingConfig, Framed, Framer, MAX_RECORD_BYTES};
use tokio_postgres::Client;

use super::options::PolledQuery;
use super::row_hashes::{Checksum, RowHash};
use crate::fault::DynError;
use crate::net::within;
use crate::postgres::client::{Database, identifier, literal};

/// Rows with the same rising value must go into one unit, which is held in memory. This limits its size.
const MAX_UNIT_BYTES: usize = 1 << 30;
const FRAMED_BYTES: usize = 256 << 10;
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

/// Values of the rising column, as text. A bound that is missing leaves that side open.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub(super) above: Option<&'a str>,
    pub(super) up_to: Option<&'a str>,
}

/// Lines of CSV, and the hashes of each.
#[derive(Default)]
pub(super) struct Page {
    header: Bytes,
    rows: Vec<Bytes>,
    pub(super) hashes: Vec<RowHash>,
}

pub(super) struct Query<'a> {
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

impl<'a> Query<'a> {
    pub(super) async fn connect(options: &'a PolledQuery) -> Result<Self, DynError> {
        let client = within(options.timeout, options.database.connect()).await?;
        let column = format!("polled.{}", identifier(&options.column));
        let hash = format!("hashtextextended({column}::text COLLATE \"C\", 0)");
        Ok(Self { options, client, column, hash, overdue: Vec::new() })
    }

    fn rows_in(&self, Span { above, up_to }: Span) -> String {
        let column = &self.column;
        let above = above.map_or("IS NOT NULL".to_owned(), |value| format!("> {}", literal(value)));
        let up_to = up_to.map(|value| format!("AND {column} <= {}", literal(value))).unwrap_or_default();
        format!("FROM (\n{}\n) AS polled WHERE {column} {above} {up_to}", self.options.sql)
    }

    /// Starts a transaction. Returns the basis: everything that row hashes depend on. Hashes with different bases
    /// cannot be compared.
    pub(super) async fn begin(&self) -> Result<String, DynError> {
        let PolledQuery { sql, after, timeout, .. } = self.options;
        within(*timeout, self.client.batch_execute(&Database::begin_reading(*timeout))).await?;
        // Preparing the statement locks the table, so the column's type cannot change during the transaction.
        let values = format!("SELECT {} {}", self.column, self.rows_in(Span { above: None, up_to: None }));
        let values = within(*timeout, self.client.prepare(&values)).await?;
        let types =
            Vec::from_iter(values.columns().iter().map(|column| (column.type_().name(), column.type_modifier())));
        let text_settings: String = within(*timeout, self.client.query_one(TEXT_SETTINGS, &[])).await?.try_get(0)?;
        Ok(serde_json::json!([sql, after, types, text_settings]).to_string())
    }

    pub(super) async fn end(&self) -> Result<(), DynError> {
        within(self.options.timeout, self.client.batch_execute("COMMIT")).await
    }

    /// Returns the highest value among the first `rows` rows, and whether that many rows exist.
    pub(super) async fn page_end(&self, span: Span<'_>, rows: usize) -> Result<Option<(String, bool)>, DynError> {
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

    pub(super) async fn has_reached(&self, value: &str) -> Result<bool, DynError> {
        let rows = self.rows_in(Span { above: None, up_to: None });
        let query = format!("SELECT EXISTS (SELECT {rows} AND {} >= {})", self.column, literal(value));
        Ok(within(self.options.timeout, self.client.query_one(&query, &[])).await?.try_get(0)?)
    }

    /// The database can compute this from the index alone.
    pub(super) async fn checksum(&self, span: Span<'_>) -> Result<Checksum, DynError> {
        let query = format!("SELECT count(*), coalesce(sum({} >> 32), 0)::bigint {}", self.hash, self.rows_in(span));
        let found = within(self.options.timeout, self.client.query_one(&query, &[])).await?;
        Ok(Checksum { rows: found.try_get(0)?, sum: found.try_get(1)? })
    }

    pub(super) async fn page(&self, span: Span<'_>) -> Result<Page, DynError> {
        let Self { hash, column, .. } = self;
        let copy = format!(
            "COPY (SELECT {hash}, hashtext(ROW(polled.*)::text COLLATE \"C\"), polled.* {} ORDER BY {column}) \
             TO STDOUT (FORMAT csv, HEADER)",
            self.rows_in(span),
        );
        within(self.options.timeout, self.copy(&copy)).await
    }

    async fn copy(&self, statement: &str) -> Result<Page, DynError> {
        // Each message of a COPY is one line.
        let mut lines = std::pin::pin!(self.client.copy_out(statement).await?);
        let mut page = Page::default();
        let mut total = 0;
        while let Some(mut line) = lines.try_next().await? {
            let value = take_field(&mut line)?;
            let content = take_field(&mut line)?;
            total += line.len();
            if total > MAX_UNIT_BYTES {
                return Err(
                    "one unit's rows are past 1 GiB; lower `per_unit`, or choose a column with fewer ties".into()
                );
            } else if page.header.is_empty() {
                page.header = line;
            } else {
                page.hashes.push(RowHash::new(str::from_utf8(&value)?.parse()?, str::from_utf8(&content)?.parse()?));
                page.rows.push(line);
            }
        }
        Ok(page)
    }

    async fn writers(&self) -> Result<Vec<String>, DynError> {
        let rows = within(self.options.timeout, self.client.query(WRITERS, &[])).await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    /// Waits for the open transactions on the query's tables, because they may hold lower values than rows that have
    /// committed. That keeps the rows in order. PostgreSQL does not announce the end of a transaction, so this polls.
    pub(super) async fn wait_for_writers(&mut self) -> Result<(), DynError> {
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

impl Page {
    /// Makes records of the rows at the positions that are `wanted`.
    pub(super) fn frame(
        self,
        decoding: &DecodingConfig,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<Framed>, DynError> {
        let mut framer = Framer::new(decoding, MAX_RECORD_BYTES);
        let mut parts = Vec::new();
        let mut bytes = self.header.to_vec();
        for (_, row) in self.rows.into_iter().enumerate().filter(|(position, _)| wanted(*position)) {
            // The framer would not find the end of such a row, and would mistake the lines inside it for rows.
            let is_too_long = row.len() > MAX_RECORD_BYTES;
            bytes.extend_from_slice(if is_too_long { &[] } else { &row });
            if bytes.len() >= FRAMED_BYTES || is_too_long {
                framer.push(&std::mem::take(&mut bytes), Continuation::More, &mut parts)?;
            }
            let why = || format!("the row is past the limit of {} MiB", MAX_RECORD_BYTES >> 20);
            parts.extend(is_too_long.then(|| Framed::refused(row.to_vec(), why())));
        }
        Ok(framer.push(&bytes, Continuation::End, &mut parts).map(|()| parts)?)
    }
}
