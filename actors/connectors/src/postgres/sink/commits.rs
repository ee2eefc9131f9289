//! The statements for the table `millrace_commits`.

use tokio_postgres::Client;

use crate::api::SinkContext;
use crate::database::commits::{NAME, OwnRow, StoredRow};
use crate::fault::DynError;

pub(super) struct Commits(OwnRow);

impl Commits {
    /// Creates the sink's row in `table`. Fails if loading `target` would repeat or skip rows.
    pub(super) async fn open(
        client: &Client,
        table: &str,
        target: &str,
        context: SinkContext<'_>,
    ) -> Result<Self, DynError> {
        create(client, table).await?;
        let mut found = Vec::new();
        for row in client.query(&format!("SELECT state, sink, unit FROM {table}"), &[]).await? {
            let unit = row.try_get::<_, i64>(2)?.try_into()?;
            found.push(StoredRow { state: row.try_get(0)?, sink: row.try_get(1)?, unit });
        }
        let own = OwnRow::among(&found, table, target, context)?;
        if !own.exists {
            let rename = format!("UPDATE {table} SET state = $1 WHERE state = $2 AND sink = $3");
            client.execute(&rename, &[&own.owner, &context.state, &own.sink]).await?;
        }
        let commits = Self(own);
        commits.advance(client, commits.0.unit).await?;
        Ok(commits)
    }

    /// Raises the row's unit to at least `unit`, and returns the result. The row stays locked until the transaction
    /// ends.
    pub(super) async fn advance(&self, client: &Client, unit: u64) -> Result<u64, DynError> {
        let statement = format!(
            "INSERT INTO {} AS known VALUES ($1, $2, $3) ON CONFLICT (state, sink) \
             DO UPDATE SET unit = greatest(known.unit, excluded.unit) RETURNING unit",
            self.0.table
        );
        let row = client.query_one(&statement, &[&self.0.owner, &self.0.sink, &i64::try_from(unit)?]).await?;
        Ok(row.try_get::<_, i64>(0)?.try_into()?)
    }
}

pub(super) async fn create(client: &Client, table: &str) -> Result<(), DynError> {
    // `IF NOT EXISTS` alone would need the right to create it, also where it is there.
    if client.query_one("SELECT to_regclass($1) IS NULL", &[&table]).await?.try_get(0)? {
        let columns = "state text, sink text, unit bigint NOT NULL, PRIMARY KEY (state, sink)";
        // Shards start together, and all but the first would fail on the catalog's unique index.
        let lock = format!("SELECT pg_advisory_xact_lock(hashtext('{NAME}'))");
        client.batch_execute(&format!("{lock}; CREATE TABLE IF NOT EXISTS {table} ({columns})")).await?;
    }
    Ok(())
}
