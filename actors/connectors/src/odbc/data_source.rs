//! The options that say which database to connect to.

use std::fmt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use millrace_config::{Fields, Kind, Node, Opt};
use regex::Regex;

use super::connection::Connection;
use crate::database::Database;
use crate::fault::DynError;
use crate::net::Secret;

const CONNECTION: Opt =
    Opt::new("connection", Kind::Text, "The connection string without the login, such as DSN=billing.");
const USER: Opt = Opt::new("user", Kind::Text, "The user's name.");
const PASSWORD: Opt = Opt::new("password", Secret::KIND, "The user's password. Write ${NAME}, or name a file.");

/// The attributes that say where the database is. Any other may be a secret.
const SHOWN: [&str; 7] = ["dsn", "server", "servername", "hostname", "port", "database", "dbq"];

#[derive(Clone, PartialEq)]
pub(crate) struct DataSource {
    connection: String,
    user: Option<String>,
    password: Option<Secret>,
}

/// The names in lower case, with their values.
fn attributes(connection: &str) -> impl Iterator<Item = (String, &str)> {
    static ATTRIBUTE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([^=;]+)=\s*(\{(?:[^}]|\}\})*\}|[^;]*)").expect("it is valid"));
    let all = ATTRIBUTE.captures_iter(connection).map(|attribute| attribute.extract());
    all.map(|(_, [name, value])| (name.trim().to_lowercase(), value.trim()))
}

fn read_connection(node: &Node) -> Option<String> {
    let has = |names: &[&str]| Some(attributes(node.text()?).any(|(name, _)| names.contains(&&*name)));
    if has(&["pwd", "password"])? {
        return node.refuse("a password does not belong in the connection string", "use the option `password`");
    }
    match has(&["dsn", "driver", "filedsn"])? {
        true => Some(node.text()?.trim().trim_end_matches(';').to_owned()),
        false => node.refuse("a connection string needs DSN= or Driver=", "such as 'DSN=billing'"),
    }
}

impl DataSource {
    /// The whole connection string, and the password.
    pub(super) fn reveal(&self) -> Result<(String, String), DynError> {
        let password = self.password.as_ref().map(Secret::reveal).transpose()?;
        let mut text = self.connection.clone();
        for (name, value) in [("UID", &self.user), ("PWD", &password)] {
            text.extend(value.as_ref().map(|value| match value.contains(|c| ";{}=+ ".contains(c)) {
                true => format!(";{name}={{{}}}", value.replace('}', "}}")),
                false => format!(";{name}={value}"),
            }));
        }
        Ok((text, password.unwrap_or_default()))
    }
}

impl Database for DataSource {
    const OPTIONS: &[Opt] = &[CONNECTION, USER, PASSWORD];

    fn read(options: Fields, base: &Path) -> Option<Self> {
        let connection = options.required(CONNECTION).and_then(read_connection);
        let user = options.optional(USER, Node::string);
        let password = options.optional(PASSWORD, |node| Secret::read(node, base));
        Some(Self { connection: connection?, user: user?, password: password? })
    }

    async fn columns_of(&self, sql: &str, timeout: Duration) -> Result<Vec<String>, DynError> {
        let columns = Connection::open(self, timeout).await?.columns_of(sql).await?;
        Ok(columns.into_iter().map(|column| column.name).collect())
    }
}

impl fmt::Display for DataSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = attributes(&self.connection).filter(|(name, _)| SHOWN.contains(&&**name));
        write!(f, "odbc:{}", Vec::from_iter(shown.map(|(name, value)| format!("{name}={value}"))).join(";"))
    }
}
