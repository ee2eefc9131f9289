//! A query that a segment is loaded from.

use std::io::Write;
use std::time::Duration;

use futures_util::TryStreamExt;

use super::client::Postgres;
use crate::database::lookup::Exporting;
use crate::fault::DynError;

impl Exporting for Postgres {
    async fn export(&self, sql: &str, timeout: Duration, out: &mut dyn Write) -> Result<(), DynError> {
        let client = self.connect().await?;
        client.batch_execute(&Self::begin_reading(timeout)).await?;
        let chunks = client.copy_out(&format!("COPY (\n{sql}\n) TO STDOUT (FORMAT csv, HEADER)")).await?;
        let mut chunks = std::pin::pin!(chunks);
        while let Some(chunk) = chunks.try_next().await? {
            out.write_all(&chunk)?;
        }
        Ok(())
    }

    fn sql_state(error: &DynError) -> Option<&str> {
        Some(error.downcast_ref::<tokio_postgres::Error>()?.code()?.code())
    }
}
