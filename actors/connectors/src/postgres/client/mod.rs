//! A PostgreSQL database.

mod tls;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use millrace_config::{Fields, Kind, Node, Opt};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::database::Database;
use crate::fault::DynError;
use crate::net::{CONNECT_TIMEOUT, Secret, causes, describe, within};
use tls::Tls;

/// These settings make values look as they do in a plain file, whatever the database's defaults are.
const SETTINGS: &str = "SET LOCAL DateStyle TO ISO; SET LOCAL extra_float_digits TO 3; SET LOCAL bytea_output TO hex";

/// Not `Debug`: it holds a password.
#[derive(Clone, PartialEq)]
pub(crate) struct Postgres {
    config: Box<Config>,
    tls: Box<Tls>,
    password: Option<Secret>,
}

pub(crate) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// An untyped SQL literal, which gets the type of the value that it is compared with.
pub(crate) fn literal(text: &str) -> String {
    let escapes = if text.contains('\\') { "E" } else { "" };
    format!("{escapes}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// The library's messages may quote the URL, and so are not passed on.
fn read_url(node: &Node, base: &Path) -> Option<(Config, Tls)> {
    let text = node.text()?;
    let (place, parameters) = text.split_once('?').unwrap_or((text, ""));
    let mut tls = Tls::default();
    let parameters = Vec::from_iter(parameters.split('&').filter_map(|parameter| tls.take(parameter, base)));
    // A string of keywords has its `sslmode` among the rest.
    let place = place.replace("sslmode=verify-full", "sslmode=require");
    let url = if text.contains('?') { format!("{place}?{}", parameters.join("&")) } else { place.clone() };
    let config = url.parse::<Config>().ok().filter(|config| !config.get_hosts().is_empty());
    let Some(config) = config else {
        let help = "write postgres://USER@HOST:PORT/DATABASE; `sslmode` may be disable, prefer, require, verify-ca or \
                    verify-full, and files are named by `sslrootcert`, `sslcert` and `sslkey`";
        return node.refuse("this is no PostgreSQL URL with a host", help);
    };
    // With an unescaped `@` in a password, its rest would be read as the host, and shown in messages.
    if place.contains("://")
        && (place.matches('@').count() > 1 || config.get_user().is_some_and(|user| user.contains(['/', '?'])))
    {
        return node.refuse("this URL has an `@` in the wrong place", "write it as %40, or use the option `password`");
    }
    match tls.files.is_complete() {
        true => Some((config, tls)),
        false => node.refuse("`sslcert` and `sslkey` go together", ""),
    }
}

fn serve<C: Future<Output: Send> + Send + 'static>((client, connection): (Client, C)) -> Client {
    tokio::spawn(connection);
    client
}

const URL: Opt = Opt::new("url", Kind::Text, "The database: postgres://USER@HOST:PORT/DATABASE.");
const PASSWORD: Opt = Opt::new("password", Secret::KIND, "The user's password. Write ${NAME}, or name a file.");
/// Whether the server's certificate was refused because nobody that we trust has signed it.
fn has_unknown_issuer(error: &tokio_postgres::Error) -> bool {
    let of_tls = |cause: &(dyn std::error::Error + 'static)| {
        let inner = cause.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
        inner.and_then(|inner| inner.downcast_ref::<rustls::Error>()).cloned()
    };
    causes(error).filter_map(of_tls).any(|error| error == rustls::CertificateError::UnknownIssuer.into())
}

impl Database for Postgres {
    const OPTIONS: &[Opt] = &[URL, PASSWORD];

    fn read(options: Fields, base: &Path) -> Option<Self> {
        let password = options.optional(PASSWORD, |node| Secret::read(node, base));
        let (mut config, tls) = options.required(URL).and_then(|url| read_url(url, base))?;
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config.application_name(config.get_application_name().unwrap_or("millrace").to_owned());
        Some(Self { config: Box::new(config), tls: Box::new(tls), password: password? })
    }

    async fn columns_of(&self, sql: &str, timeout: Duration) -> Result<Vec<String>, DynError> {
        let describe = async {
            let client = self.connect().await?;
            client.batch_execute(&Self::begin_reading(timeout)).await?;
            let statement = client.prepare(&format!("SELECT * FROM (\n{sql}\n) AS asked LIMIT 0")).await?;
            client.query(&statement, &[]).await?;
            Ok::<_, DynError>(statement.columns().iter().map(|column| column.name().to_owned()).collect())
        };
        within(timeout, describe).await
    }
}

impl Postgres {
    /// The connection is served by a task of the runtime that calls this.
    pub(crate) async fn connect(&self) -> Result<Client, DynError> {
        let mut config = self.config.clone();
        if let Some(password) = &self.password {
            config.password(password.reveal()?);
        }
        let connected = match config.get_ssl_mode() {
            SslMode::Disable => config.connect(NoTls).await.map(serve),
            _ => config.connect(MakeRustlsConnect::new(self.tls.client()?)).await.map(serve),
        };
        connected.map_err(|error| match has_unknown_issuer(&error) {
            true => {
                let help = "name the certificate to trust with `sslrootcert=` in the URL, or in SSL_CERT_FILE";
                format!("{}; {help}", describe(&error)).into()
            }
            false => error.into(),
        })
    }

    /// The statements that start a read-only transaction. The database gets the `timeout` too, because it may not
    /// notice that the client has given up.
    pub(crate) fn begin_reading(timeout: Duration) -> String {
        let limit = timeout.as_millis().min(i32::MAX as u128);
        format!("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; {SETTINGS}; SET LOCAL statement_timeout TO {limit}")
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let config = &self.config;
        let port = self.config.get_ports().first().unwrap_or(&5432);
        let host = match &config.get_hosts()[0] {
            Host::Tcp(name) => name.clone(),
            Host::Unix(directory) => directory.display().to_string(),
        };
        write!(f, "postgres://{host}:{port}/{}", config.get_dbname().or(config.get_user()).unwrap_or_default())
    }
}
