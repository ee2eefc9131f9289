//! A PostgreSQL database.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use millrace_config::{Fields, Node, Piece};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{CONNECT_TIMEOUT, Secret, Trouble, describe};

/// So that values come out as a plain file has them, whatever the database's own settings are.
const SETTINGS: &str = "SET LOCAL DateStyle TO ISO; SET LOCAL extra_float_digits TO 3; SET LOCAL bytea_output TO hex";

/// Not `Debug`: it holds a password.
#[derive(Clone, PartialEq)]
pub(crate) struct Database {
    config: Box<Config>,
    password: Option<Secret>,
}

/// COPY takes no bound values, so a parameter may hold only what cannot end a string or start a comment.
pub(crate) fn read_sql(node: &Node) -> Option<String> {
    let is_inert = |value: &str| {
        value.chars().all(|c| c.is_alphanumeric() || "_-.:".contains(c))
            && !value.contains("--")
            && !value.starts_with('-')
    };
    if node.pieces()?.iter().any(|piece| matches!(piece, Piece::Parameter(value) if !is_inert(value))) {
        return node.refuse("a parameter in a query may hold only letters, digits, `_`, `.`, `:` and an inner `-`", "");
    }
    Some(node.text()?.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).to_owned())
}

pub(crate) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// It takes the type of what it is compared with.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// The library's messages may quote the URL, and so are not passed on.
fn read_url(node: &Node) -> Option<Config> {
    // Wherever TLS is used, the certificate and the name are checked.
    let config = node.text()?.replace("sslmode=verify-full", "sslmode=require").parse::<Config>().ok();
    config.filter(|config| !config.get_hosts().is_empty()).or_else(|| {
        let help = "write postgres://USER@HOST:PORT/DATABASE; `sslmode` may be disable, prefer, require or verify-full";
        node.refuse("this is no PostgreSQL URL with a host", help)
    })
}

impl Database {
    pub(crate) const OPTIONS: [&str; 2] = ["url", "password"];

    pub(crate) fn read(options: Fields, base: &Path) -> Option<Self> {
        let password = options.optional("password", |node| Secret::read(node, base));
        let mut config = options.required("url").and_then(read_url)?;
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config.application_name(config.get_application_name().unwrap_or("millrace").to_owned());
        Some(Self { config: Box::new(config), password: password? })
    }

    /// The connection is served by a task of the runtime that calls this.
    pub(crate) async fn connect(&self) -> Result<Client, Trouble> {
        let mut config = self.config.clone();
        if let Some(password) = &self.password {
            config.password(password.reveal()?);
        }
        // A machine without certificates can still reach a database that needs none.
        let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let tls = tls.with_safe_default_protocol_versions()?;
        let tls = match tls.clone().with_platform_verifier() {
            Err(_) if config.get_ssl_mode() != SslMode::Require => {
                tls.with_root_certificates(rustls::RootCertStore::empty())
            }
            verifying => verifying?,
        };
        let connected = config.connect(MakeRustlsConnect::new(tls.with_no_client_auth())).await;
        let (client, connection) = connected.map_err(|error| match describe(&error) {
            text if text.contains("certificate") => {
                format!("{text}; name the certificate to trust in SSL_CERT_FILE, or put `sslmode=disable` in the URL")
            }
            text => text,
        })?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// Starts a transaction for a query. The database gives up after `timeout` too, since it may not notice that we have.
    pub(crate) fn begin_reading(timeout: std::time::Duration) -> String {
        let limit = timeout.as_millis().min(i32::MAX as u128);
        format!("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; {SETTINGS}; SET LOCAL statement_timeout TO {limit}")
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (config, port) = (&self.config, self.config.get_ports().first().unwrap_or(&5432));
        let host = match &config.get_hosts()[0] {
            Host::Tcp(name) => name.clone(),
            Host::Unix(directory) => directory.display().to_string(),
        };
        write!(f, "postgres://{host}:{port}/{}", config.get_dbname().or(config.get_user()).unwrap_or_default())
    }
}
