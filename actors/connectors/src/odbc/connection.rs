//! A connection on a thread of its own, because a driver blocks and may ignore any time limit.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use odbc_api::handles::StatementImpl;
use odbc_api::{ConnectionOptions, Preallocated};
use tokio::sync::{Semaphore, oneshot};

use super::column::Column;
use super::data_source::DataSource;
use super::dialect::Dialect;
use super::errors::SqlError;
use super::parameter::Parameter;
use super::{driver_manager, rows};
use crate::fault::DynError;
use crate::net::{CONNECT_TIMEOUT, outage, within};

/// It counts those that wait for a driver after their time is up.
const MAX_CONNECTIONS: usize = 1024;

static CONNECTIONS: Semaphore = Semaphore::const_new(MAX_CONNECTIONS);

type Job = Box<dyn FnOnce(&Link) + Send>;

pub(super) struct Connection {
    jobs: mpsc::Sender<Job>,
    timeout: Duration,
    password: Arc<str>,
    pub(super) dialect: Dialect,
}

/// The connection as its thread has it.
pub(super) struct Link<'a> {
    pub(super) connection: &'a odbc_api::Connection<'static>,
    pub(super) dialect: Dialect,
    timeout: Duration,
}

impl Link<'_> {
    pub(super) fn statement(&self) -> Result<Preallocated<StatementImpl<'_>>, DynError> {
        let mut statement = self.connection.preallocate()?;
        // The database gets the limit too, so that it gives up. Not every driver has one.
        let _ = statement.set_query_timeout_sec(self.timeout.as_secs().clamp(1, i32::MAX as u64) as usize + 1);
        Ok(statement)
    }

    pub(super) fn execute(&self, sql: &str, parameters: &[Parameter]) -> Result<(), DynError> {
        rows::each(self, sql, parameters, |_, _| Ok(())).map(drop)
    }

    /// All rows as text. NULL is empty.
    pub(super) fn query(&self, sql: &str, parameters: &[Parameter]) -> Result<Vec<Vec<String>>, DynError> {
        let mut all = Vec::new();
        rows::each(self, sql, parameters, |_, row| {
            all.push(row.iter().map(|value| value.clone().unwrap_or_default()).collect());
            Ok(())
        })?;
        Ok(all)
    }

    pub(super) fn columns_of(&self, sql: &str) -> Result<Vec<Column>, DynError> {
        rows::each(self, &format!("SELECT * FROM (\n{sql}\n) asked WHERE 1 = 0"), &[], |_, _| Ok(()))
    }
}

fn prepare<'a>(connection: &'a odbc_api::Connection<'static>, timeout: Duration) -> Result<Link<'a>, DynError> {
    let dialect = Dialect::of(&connection.database_management_system_name()?);
    let link = Link { connection, dialect, timeout };
    connection.set_autocommit(true)?;
    dialect.settings().iter().try_for_each(|setting| link.execute(setting, &[]))?;
    Ok(link)
}

fn serve(text: &str, timeout: Duration, opened: oneshot::Sender<Result<Dialect, DynError>>, jobs: mpsc::Receiver<Job>) {
    let options = ConnectionOptions { login_timeout_sec: Some(CONNECT_TIMEOUT.as_secs() as u32), ..Default::default() };
    let connect = || Ok(driver_manager::environment()?.connect_with_connection_string(text, options)?);
    let connection = match connect() {
        Ok(connection) => connection,
        Err(error) => return drop(opened.send(Err(error))),
    };
    match prepare(&connection, timeout) {
        Ok(link) => {
            let _ = opened.send(Ok(link.dialect));
            jobs.iter().for_each(|job| job(&link));
        }
        Err(error) => drop(opened.send(Err(error))),
    }
    let _ = connection.rollback();
    // The bindings would panic if a broken connection cannot be closed.
    let mut handle = connection.into_handle();
    if handle.disconnect().is_err() {
        std::mem::forget(handle);
    }
}

async fn answer<T>(
    answer: oneshot::Receiver<Result<T, DynError>>,
    timeout: Duration,
    password: &str,
) -> Result<T, DynError> {
    let answer = within(timeout, async { answer.await.map_err(|_| outage("the connection has ended")) }).await?;
    answer.map_err(|error| SqlError::from_driver(error, password))
}

impl Connection {
    pub(super) async fn open(source: &DataSource, timeout: Duration) -> Result<Self, DynError> {
        let too_many = |_| outage(format!("the limit of {MAX_CONNECTIONS} ODBC connections is reached"));
        let permit = CONNECTIONS.try_acquire().map_err(too_many)?;
        let (text, password) = source.reveal()?;
        let (jobs, waiting) = mpsc::channel();
        let (opened, outcome) = oneshot::channel();
        std::thread::Builder::new().name("odbc".into()).spawn(move || {
            serve(&text, timeout, opened, waiting);
            drop(permit);
        })?;
        let dialect = answer(outcome, timeout, &password).await?;
        Ok(Self { jobs, timeout, password: password.into(), dialect })
    }

    /// After an error that is not the database's own, the job may still be running. The connection must then be dropped.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Link) -> Result<T, DynError> + Send + 'static,
    ) -> Result<T, DynError> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.jobs.send(Box::new(move |link| drop(sender.send(job(link)))));
        answer(receiver, self.timeout, &self.password).await
    }

    pub(super) async fn columns_of(&self, sql: &str) -> Result<Vec<Column>, DynError> {
        let sql = sql.to_owned();
        self.run(move |link| link.columns_of(&sql)).await
    }
}
