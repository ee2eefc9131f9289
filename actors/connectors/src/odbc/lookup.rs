//! A query that a segment is loaded from.

use std::io::Write;
use std::time::Duration;

use tokio::sync::mpsc;

use super::connection::Connection;
use super::data_source::DataSource;
use super::errors::SqlError;
use super::rows;
use crate::database::lookup::Exporting;
use crate::fault::DynError;

const CHUNK_BYTES: usize = 256 << 10;
const WAITING_CHUNKS: usize = 4;

impl Exporting for DataSource {
    async fn export(&self, sql: &str, timeout: Duration, out: &mut dyn Write) -> Result<(), DynError> {
        let connection = Connection::open(self, timeout).await?;
        let sql = sql.to_owned();
        let (chunks, mut read) = mpsc::channel(WAITING_CHUNKS);
        let reading = connection.run(move |link| {
            let mut chunk = None;
            let columns = rows::each(link, &sql, &[], |columns, row| {
                let chunk = chunk.get_or_insert_with(|| rows::csv_header(columns));
                rows::push_csv_row(columns, row, chunk);
                if chunk.len() >= CHUNK_BYTES {
                    chunks.blocking_send(std::mem::take(chunk))?;
                }
                Ok(())
            })?;
            Ok(chunks.blocking_send(chunk.unwrap_or_else(|| rows::csv_header(&columns)))?)
        });
        let writing = async {
            while let Some(chunk) = read.recv().await {
                out.write_all(&chunk)?;
            }
            Ok(())
        };
        tokio::try_join!(reading, writing).map(drop)
    }

    fn sql_state(error: &DynError) -> Option<&str> {
        Some(&SqlError::of(error)?.state)
    }
}
