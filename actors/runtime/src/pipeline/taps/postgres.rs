//! Polls a query for the rows above the last value of a rising column.

use std::sync::Arc;
use std::time::Duration;

use bincode::{Decode, Encode};
use futures_util::TryStreamExt;
use millrace_checkpoint::Change;
use millrace_formats::{Framed, Framer, MAX_RECORD_BYTES, Then};
use tokio_postgres::Client;

use super::Tapping;
use super::flow::{self, Closure, Tap};
use crate::app::Poll;
use crate::fault::Fault;
use crate::notes::{self, Position};
use crate::remote::{Database, Trouble, cannot, identifier, literal, within};

/// Rows with the same value belong to one unit, and that is held in memory.
const MAX_UNIT_BYTES: usize = 1 << 30;
const FRAMED_BYTES: usize = 256 << 10;
const WRITER_POLL: Duration = Duration::from_millis(20);
/// The other transactions that are writing to any table that this one has read, or have drawn from its sequences.
const WRITERS: &str = "\
    WITH read AS (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()) \
    SELECT DISTINCT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' AND granted \
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND relation IN (TABLE read \
    UNION SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refobjid IN (TABLE read) \
    UNION SELECT refobjid FROM pg_depend JOIN pg_attrdef ON classid = 'pg_attrdef'::regclass AND objid = pg_attrdef.oid \
    WHERE adrelid IN (TABLE read))";

#[derive(Encode, Decode)]
struct Progress {
    /// By it, a source that has been renamed is known.
    outline: String,
    column: String,
    last: String,
}

fn outline(Poll { database, sql, column, after, .. }: &Poll) -> String {
    serde_json::json!([database.to_string(), sql, column, after]).to_string()
}

struct Rows<'a> {
    plan: &'a Poll,
    tapping: Tapping<'a>,
    client: Client,
    last: Option<String>,
    /// Whether the last poll has left no row behind.
    is_caught_up: bool,
    /// Of the source whose progress this one has taken over.
    inherited: Option<Change>,
}

impl Rows<'_> {
    async fn writers(&self) -> Result<Vec<String>, Trouble> {
        Ok(within(self.plan.timeout, self.client.query(WRITERS, &[])).await?.iter().map(|row| row.get(0)).collect())
    }

    /// A transaction that is still open may hold a lower value than one that has committed.
    async fn outwait_writers(&self) -> Result<(), Trouble> {
        let (mut writers, mut waited) = (self.writers().await?, Duration::ZERO);
        while !writers.is_empty() {
            if waited > self.plan.timeout {
                return Err(
                    "a transaction that writes to the query's tables has been open for longer than `timeout`".into()
                );
            }
            tokio::time::sleep(WRITER_POLL).await;
            let open = self.writers().await?;
            writers.retain(|writer| open.contains(writer));
            waited += WRITER_POLL;
        }
        Ok(())
    }

    async fn copy(&self, selection: &str) -> Result<Vec<Framed>, Trouble> {
        let mut chunks =
            std::pin::pin!(self.client.copy_out(&format!("COPY ({selection}) TO STDOUT (FORMAT csv, HEADER)")).await?);
        let mut framer = Framer::new(&self.tapping.plan().feed, MAX_RECORD_BYTES);
        let (mut parts, mut bytes, mut total) = (Vec::new(), Vec::new(), 0);
        while let Some(row) = chunks.try_next().await? {
            total += row.len();
            if total > MAX_UNIT_BYTES {
                return Err(
                    "one unit's rows are past 1 GiB; lower `per_unit`, or choose a column with fewer ties".into()
                );
            }
            // The framer could not find its end, and would take the lines within it for rows.
            let is_too_long = row.len() > MAX_RECORD_BYTES;
            bytes.extend_from_slice(if is_too_long { &[] } else { &row });
            if bytes.len() >= FRAMED_BYTES || is_too_long {
                framer.push(&std::mem::take(&mut bytes), Then::More, &mut parts)?;
            }
            let why = || format!("the row is past the limit of {} MiB", MAX_RECORD_BYTES >> 20);
            parts.extend(is_too_long.then(|| Framed::refused(row.to_vec(), why())));
        }
        Ok(framer.push(&bytes, Then::End, &mut parts).map(|()| parts)?)
    }

    async fn poll(&mut self) -> Result<Option<Vec<Framed>>, Trouble> {
        let (Poll { sql, rows, timeout, .. }, column) = (self.plan, identifier(&self.plan.column));
        let above = self.last.as_ref().map_or("IS NOT NULL".to_owned(), |last| format!("> {}", literal(last)));
        let source = format!("FROM (\n{sql}\n) AS polled WHERE {column} {above}");
        let highest = format!(
            "SELECT page.{column}::text, count(*) OVER () FROM (SELECT {column} {source} ORDER BY 1 LIMIT {rows}) AS page \
             ORDER BY page.{column} DESC LIMIT 1"
        );
        within(*timeout, self.client.batch_execute(&Database::begin_reading(*timeout))).await?;
        let (found, mut parts) = (within(*timeout, self.client.query_opt(&highest, &[])).await?, None);
        self.is_caught_up = found.as_ref().is_none_or(|found| found.get::<_, i64>(1) < *rows as i64);
        if let Some(last) = found.map(|found| found.get::<_, String>(0)) {
            self.outwait_writers().await?;
            let selection = format!("SELECT * {source} AND {column} <= {} ORDER BY {column}", literal(&last));
            (parts, self.last) = (Some(within(*timeout, self.copy(&selection)).await?), Some(last));
        }
        within(*timeout, self.client.batch_execute("COMMIT")).await.map(|()| parts)
    }
}

impl Tap for Rows<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Arc<Framed>>>, Fault> {
        loop {
            match (self.is_caught_up, self.tapping.is_endless) {
                (true, false) => return Ok(None),
                (true, true) => tokio::time::sleep(self.plan.period).await,
                (false, _) => {}
            }
            let _reaching = self.tapping.shared().standing.reaching();
            if let Some(parts) = self.poll().await.map_err(|error| cannot("query", &self.plan.database, &error))? {
                return Ok(Some(parts.into_iter().map(Arc::new).collect()));
            }
        }
    }

    fn is_full(&self) -> bool {
        true
    }

    fn close(&mut self) -> Closure {
        let (outline, column, last) =
            (outline(self.plan), self.plan.column.clone(), self.last.clone().unwrap_or_default());
        let own =
            notes::put(notes::position(Position::Rows, &self.tapping.plan().name), &Progress { outline, column, last });
        Closure { notes: self.inherited.take().into_iter().chain([own]).collect(), committed: Box::new(|| {}) }
    }
}

pub(super) async fn run(plan: &Poll, tapping: Tapping<'_>) -> Result<(), Fault> {
    let (shared, name) = (tapping.shared(), &tapping.plan().name);
    let stored = shared.store.notes::<Progress>(&notes::position(Position::Rows, ""))?;
    let stored = || stored.iter().map(|(owner, progress)| (String::from_utf8_lossy(owner), progress));
    let was_this =
        |owner: &str, its: &Progress| shared.app.source_named(owner).is_none() && its.outline == outline(plan);
    let earlier =
        stored().find(|(owner, _)| owner == name).or_else(|| stored().find(|(owner, its)| was_this(owner, its)));
    if let Some((_, Progress { column, last, .. })) = earlier.as_ref().filter(|(_, its)| its.column != plan.column) {
        return Err(Fault::Fatal(format!(
            "the source `{name}` has read up to {column} = {last}, and by another `rising` column would read rows a \
             second time. Put it back; or give the source a new name, and say in `after` where it starts"
        )));
    }
    let inherited = earlier.as_ref().filter(|(owner, _)| owner != name);
    if let Some((owner, Progress { column, last, .. })) = inherited {
        tracing::warn!("the source `{name}` goes on where `{owner}` was, above {column} = {last}");
    }
    let inherited = inherited.map(|(owner, _)| Change::Delete { key: notes::position(Position::Rows, owner) });
    let (last, reaching) =
        (earlier.map(|(_, its)| its.last.clone()).or(plan.after.clone()), shared.standing.reaching());
    let client =
        within(plan.timeout, plan.database.connect()).await.map_err(|error| cannot("query", &plan.database, &error))?;
    drop(reaching);
    flow::cut(&mut Rows { plan, tapping, client, last, is_caught_up: false, inherited }, tapping, false).await
}
