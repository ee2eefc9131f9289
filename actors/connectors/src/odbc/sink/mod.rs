//! Loads rows with statements of many rows each. The number of the last unit is written in the same transaction, so a
//! repeated attempt can skip what is loaded.

mod commits;
mod mysql;
mod options;
mod target;

use std::io::BufRead;

use millrace_checkpoint::{AppStore, fail_point};

use super::connection::Connection;
use super::dialect::Dialect;
use super::errors::is_outage;
use crate::api::{Committer, PublishError, SinkContext, SinkSpec, Staged};
use crate::bisection::Bisection;
use crate::database::commits::{NAME, OwnRow};
use crate::database::next_rows;
use crate::fault::DynError;
use crate::net::block_on;
use options::Table;
use target::{Target, Values};

pub(super) use options::SINK;

/// It keeps a statement below MySQL's usual `max_allowed_packet`.
const CHUNK_BYTES: u64 = 1 << 20;

struct Loader {
    table: Table,
    session: Option<Session>,
}

struct Session {
    connection: Connection,
    target: Target,
    own: OwnRow,
}

async fn connect(table: &Table, sink: &SinkSpec) -> Result<(Connection, Target), DynError> {
    let connection = Connection::open(&table.database, table.timeout).await?;
    let (table, schema) = (table.clone(), sink.schema.clone());
    let target = connection.run(move |link| Target::check(link, &table, schema)).await?;
    Ok((connection, target))
}

async fn probe(table: &Table, sink: &SinkSpec) -> Result<String, DynError> {
    let (connection, _) = connect(table, sink).await?;
    let name = table.beside(NAME);
    let check = connection.run(move |link| {
        if commits::read(link, &name).is_err() {
            return Ok(format!(
                "the table fits, and can be loaded. {name} cannot be read yet, so the app will try to create it"
            ));
        }
        link.execute(&format!("INSERT INTO {name} SELECT * FROM {name} WHERE 1 = 0"), &[])?;
        link.execute(&format!("UPDATE {name} SET unit = unit WHERE 1 = 0"), &[])?;
        Ok("the table fits, and can be loaded".to_owned())
    });
    check.await
}

impl Session {
    async fn open(table: &Table, context: SinkContext<'_>) -> Result<Self, DynError> {
        let (connection, target) = connect(table, context.sink).await?;
        let name = table.beside(NAME);
        let found = connection.run(move |link| commits::open(link, &name)).await?;
        let own = OwnRow::among(&found, &table.beside(NAME), &table.name, context)?;
        let row = own.clone();
        let prepare = connection.run(move |link| {
            if link.dialect == Dialect::MySql {
                mysql::check_transactional(link, &row.table)?;
            }
            if !row.exists {
                commits::insert(link, &row)?;
            }
            link.connection.set_autocommit(false)?;
            commits::advance(link, &row, row.unit)?;
            Ok(link.connection.commit()?)
        });
        prepare.await?;
        Ok(Self { connection, target, own })
    }

    async fn has_same_table(&self) -> Result<bool, DynError> {
        let name = self.target.name.clone();
        Ok(self.connection.run(move |link| Target::columns_now(link, &name)).await? == self.target.all)
    }

    /// Whether it can load the sink's rows. The database may have closed an idle connection.
    async fn is_fit(&self, sink: &SinkSpec) -> bool {
        self.target.schema == sink.schema
            && self.has_same_table().await.unwrap_or(false)
            && self.connection.run(|link| Ok(link.connection.rollback()?)).await.is_ok()
    }

    /// Loads all of the rows or none, and then returns the database's reason.
    async fn attempt(&self, rows: &[(&[u8], Values)], last: u64) -> Result<Option<String>, DynError> {
        let (sql, parameters) = self.target.statement(rows.iter().map(|(_, values)| values));
        let Err(error) = self.connection.run(move |link| link.execute(&sql, &parameters)).await else {
            return Ok(None);
        };
        let why = self.target.refusal(&error).ok_or(error)?;
        // Some errors undo the whole transaction, and with it the rows before.
        let own = self.own.clone();
        match self.connection.run(move |link| commits::unit(link, &own)).await? == last {
            true => Ok(Some(why)),
            false => Err(format!("the database has undone the whole load because of one row: {why}").into()),
        }
    }

    async fn load(&self, lines: &[u8], staged: &mut Staged, last: u64) -> Result<(), DynError> {
        let mut rows = Vec::new();
        for line in lines[..lines.len() - 1].split(|byte| *byte == b'\n') {
            match self.target.values(line) {
                Ok(values) => rows.push((line, values)),
                Err(why) => staged.refuse(line, &why)?,
            }
        }
        let mut bisection = Bisection::new(rows.len(), self.target.rows_at_once());
        while let Some(batch) = bisection.batch() {
            staged.beat();
            match self.attempt(&rows[batch], last).await? {
                None => bisection.accepted(),
                Some(why) => bisection.refused().map_or(Ok(()), |row| staged.refuse(rows[row].0, &why))?,
            }
        }
        Ok(())
    }

    async fn send(&self, files: &mut [Staged], store: &AppStore) -> Result<(), DynError> {
        let Some(last) = files.last().map(|staged| staged.unit) else { return Ok(()) };
        let own = self.own.clone();
        let done = self.connection.run(move |link| commits::advance(link, &own, last)).await?;
        for staged in files.iter_mut().filter(|staged| staged.unit > done) {
            let mut file = staged.open()?;
            while !file.fill_buf()?.is_empty() {
                self.load(&next_rows(&mut file, CHUNK_BYTES)?, staged, last).await?;
            }
            staged.sync_refusals(store)?;
        }
        // Check again, because only now does the load hold a lock that prevents changes to the table.
        if !self.has_same_table().await? {
            return Err("the table was altered during the load".into());
        }
        fail_point("odbc.before", "");
        self.connection.run(|link| Ok(link.connection.commit()?)).await?;
        fail_point("odbc.after", "");
        Ok(())
    }
}

impl Committer for Loader {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        let kept = self.session.take();
        let sending = async {
            let session = match kept {
                Some(session) if session.is_fit(context.sink).await => session,
                _ => Session::open(&self.table, context).await?,
            };
            session.send(files, context.store).await.map(|()| session)
        };
        self.session = Some(block_on(sending).map_err(|error| PublishError::new(is_outage(&error), error))?);
        Ok(())
    }
}
