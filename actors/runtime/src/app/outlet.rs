//! Where a sink's rows go, if not into files of its own.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use millrace_config::{Fields, Node, all};
use millrace_operators::Sink;

use crate::remote::{Broker, Bucket, DEFAULT_TIMEOUT, Database, Endpoint, read_subject};

const DEFAULT_BUFFER_BYTES: usize = 1 << 30;
const MAX_BUFFER_BYTES: usize = 1 << 50;

#[derive(Clone, PartialEq)]
pub(crate) enum Outlet {
    Tcp { endpoint: Endpoint, timeout: Duration },
    Udp(String),
    Stdout,
    Postgres(Table),
    S3(Bucket),
    Nats { broker: Broker, subject: String },
}

#[derive(Clone, PartialEq)]
pub(crate) struct Table {
    pub(crate) database: Database,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
    /// The columns by which a row replaces another. Without any, rows are appended.
    pub(crate) key: Vec<String>,
    pub(crate) timeout: Duration,
}

#[derive(Clone)]
pub(crate) struct Export {
    pub(crate) stream: String,
    pub(crate) buffer: u64,
    /// Whether a full buffer loses its oldest units, where otherwise the exporter waits.
    pub(crate) drops: bool,
}

impl Export {
    pub(super) fn read(node: &Node) -> Option<Self> {
        let options = node.fields(&["stream", "buffer", "when_full"])?;
        let stream = options.required("stream").and_then(Node::name);
        let buffer = options.or("buffer", DEFAULT_BUFFER_BYTES, |size| size.size(1..=MAX_BUFFER_BYTES));
        let drops = options.or("when_full", false, |node| node.choice("choice", [("wait", false), ("drop", true)]));
        Some(Self { stream: stream?.to_owned(), buffer: buffer? as u64, drops: drops? })
    }
}

fn read_key(node: &Node, Sink { schema, adder, .. }: &Sink) -> Option<Vec<String>> {
    if let Some(step) = adder {
        return node.refuse(
            format!("a further row of `{step}` holds only what has been added, and would take the place of the total"),
            "give that step `emit: total`, which needs event time; or leave `upsert` out, and sum the rows in the database",
        );
    }
    Some(schema.project(&schema.read_fields(node)?).names().map(str::to_owned).collect())
}

fn read_table(options: Fields, sink: &Sink, base: &Path) -> Option<Table> {
    let database = Database::read(options, base);
    let key = options.or("upsert", Vec::new(), |key| read_key(key, sink));
    let timeout = options.or("timeout", DEFAULT_TIMEOUT, Node::positive_duration);
    let node = options.required("table")?;
    let parts = all(node.text()?.split('.').map(|part| (!part.is_empty()).then(|| part.to_owned())));
    let (namespace, name) = match parts.as_deref() {
        Some([name]) => (None, name.clone()),
        Some([namespace, name]) => (Some(namespace.clone()), name.clone()),
        _ => return node.refuse("expected TABLE or SCHEMA.TABLE", ""),
    };
    Some(Table { database: database?, namespace, name, key: key?, timeout: timeout? })
}

impl Outlet {
    pub(super) const KINDS: [&str; 6] = ["tcp", "udp", "stdout", "postgres", "s3", "nats"];

    pub(super) fn read(kind: &str, node: &Node, sink: &Sink, base: &Path) -> Option<Self> {
        let fields = |shared: &[&str], own: &[&str]| node.fields(&[shared, own].concat());
        Some(match kind {
            "tcp" => {
                let options = fields(&Endpoint::OPTIONS, &["timeout"])?;
                let timeout = options.or("timeout", DEFAULT_TIMEOUT, Node::positive_duration);
                Self::Tcp { endpoint: Endpoint::read(options)?, timeout: timeout? }
            }
            "udp" => Self::Udp(Endpoint::read_connect(node.fields(&["connect"])?.required("connect")?)?),
            "stdout" => node.fields(&[] as &[&str]).map(|_| Self::Stdout)?,
            "postgres" => {
                Self::Postgres(read_table(fields(&Database::OPTIONS, &["table", "upsert", "timeout"])?, sink, base)?)
            }
            "s3" => Self::S3(Bucket::read_for_sink(fields(&Bucket::OPTIONS, &Bucket::SINK_OPTIONS)?, base)?),
            _ => {
                let options = fields(&Broker::OPTIONS, &["subject"])?;
                let subject = options.required("subject").and_then(|subject| read_subject(subject, false));
                Self::Nats { broker: Broker::read(options, base)?, subject: subject? }
            }
        })
    }

    /// Whether each row is sent on its own.
    pub(crate) fn takes_messages(&self) -> bool {
        matches!(self, Self::Udp(_) | Self::Nats { .. })
    }
}

/// Never with a secret.
impl fmt::Display for Outlet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { endpoint, .. } => write!(f, "tcp://{endpoint}"),
            Self::Udp(address) => write!(f, "udp://{address}"),
            Self::Stdout => f.write_str("standard output"),
            Self::Postgres(Table { database, name, .. }) => write!(f, "`{name}` in {database}"),
            Self::S3(bucket) => bucket.fmt(f),
            Self::Nats { broker, subject } => write!(f, "`{subject}` on {broker}"),
        }
    }
}
