//! An HDFS cluster, and the login for it.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use hdfs_native::ClientBuilder;
use millrace_config::{Fields, Kind, Node, Opt};

use super::session::{HdfsSession, failure};
use crate::net::{Address, TIMEOUT};
use crate::remote::{Place, Server};

/// The library tries the name nodes in turn, and waits between the rounds. Operators see only the app's own retries, so
/// there are just enough to pass a standby or two.
const FAILOVER: [(&str, &str); 3] = [
    ("dfs.client.failover.max.attempts", "4"),
    ("dfs.client.failover.sleep.base.millis", "50"),
    ("dfs.client.failover.sleep.max.millis", "200"),
];

const URL: Opt = Opt::new("url", Kind::Text, "The directory: hdfs://HOST:PORT/PATH, or hdfs://NAMESERVICE/PATH.");
const USER: Opt =
    Opt::new("user", Kind::Text, "The user's name. By default it is HADOOP_USER_NAME, or the server's own.");
const CONFIG: Opt = Opt::new(
    "config",
    Kind::Text,
    "The directory with core-site.xml and hdfs-site.xml. By default it is HADOOP_CONF_DIR.",
);
const PRINCIPAL: Opt = Opt::new("principal", Kind::Text, "The Kerberos principal. It needs a keytab.");
const KEYTAB: Opt = Opt::new("keytab", Kind::Text, "The file with that principal's keys.");

#[derive(Clone, PartialEq)]
pub(super) struct Cluster {
    /// The name node, or the name service.
    authority: String,
    user: Option<String>,
    config: Option<PathBuf>,
    kerberos: Option<(String, PathBuf)>,
    timeout: Duration,
}

fn read_url(node: &Node) -> Option<(String, String)> {
    let parts = node.text()?.strip_prefix("hdfs://").and_then(|rest| Some(rest.split_at(rest.find('/')?)));
    match parts.filter(|(authority, _)| Address::parse(authority, Some(1)).is_some()) {
        Some((authority, path)) => Some((authority.to_owned(), format!("/{}", path.trim_matches('/')))),
        None => node.refuse("expected hdfs://HOST:PORT/PATH or hdfs://NAMESERVICE/PATH", ""),
    }
}

impl Cluster {
    pub(super) const OPTIONS: &[Opt] = &[URL, USER, CONFIG, PRINCIPAL, KEYTAB, TIMEOUT];

    pub(super) fn read(options: Fields, base: &Path) -> Option<Place<Self>> {
        let url = options.required(URL).and_then(read_url);
        let user = options.optional(USER, Node::string);
        let config = options.optional(CONFIG, |path| Some(base.join(path.text()?)));
        let timeout = options.value(TIMEOUT, Node::positive_duration);
        let kerberos = match options.get(PRINCIPAL).or(options.get(KEYTAB)) {
            Some(_) => Some((options.required(PRINCIPAL)?.string()?, base.join(options.required(KEYTAB)?.text()?))),
            None => None,
        };
        let (authority, directory) = url?;
        Some(Place { server: Self { authority, user: user?, config: config?, kerberos, timeout: timeout? }, directory })
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "hdfs://{}", self.authority)
    }
}

impl Server for Cluster {
    const SCHEME: &str = "hdfs";
    type Session = HdfsSession;

    async fn connect(&self) -> io::Result<HdfsSession> {
        let mut builder = ClientBuilder::new().with_url(self.to_string()).with_config(FAILOVER);
        if let Some(user) = &self.user {
            builder = builder.with_user(user);
        }
        if let Some(directory) = &self.config {
            builder = builder.with_config_dir(directory.to_string_lossy());
        }
        if let Some((principal, keytab)) = &self.kerberos {
            builder = builder.with_kerberos_principal(principal).with_kerberos_keytab(keytab.to_string_lossy());
        }
        Ok(HdfsSession { client: builder.build().map_err(failure)?, timeout: self.timeout })
    }
}
