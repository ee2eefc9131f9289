//! Where a source's records come from, if not from files.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use millrace_config::{Fields, Node};
use millrace_formats::MAX_RECORD_BYTES;

use super::Beacon;
use crate::remote::{Broker, Bucket, DEFAULT_TIMEOUT, Database, Endpoint, read_sql, read_subject};

const DEFAULT_MAX_RECORD: usize = 1 << 20;
const DEFAULT_MAX_CONNECTIONS: usize = 256;
const MAX_CONNECTIONS: usize = 65_536;
const DEFAULT_MAX_BODY: usize = 256 << 20;
const MAX_BODY: usize = 64 << 30;
const DEFAULT_QUERY_PERIOD: Duration = Duration::from_secs(1);
const DEFAULT_QUERY_ROWS: usize = 100_000;
const MAX_QUERY_ROWS: usize = 10_000_000;
const DEFAULT_LISTING_PERIOD: Duration = Duration::from_secs(10);
const DEFAULT_ACK_WAIT: Duration = Duration::from_secs(30);
const MAX_CUT_BYTES: usize = 32 << 20;
const MAX_CUT_AGE: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq)]
pub(crate) enum Inlet {
    Beacon(Beacon),
    /// Its records are sent once, whether or not the app is ready for them.
    Live(Live),
    Nats(Subscription),
    Postgres(Poll),
    Http {
        max_body: u64,
    },
    S3 {
        bucket: Bucket,
        period: Duration,
    },
    Import {
        stream: String,
    },
}

#[derive(Clone, PartialEq)]
pub(crate) enum Live {
    Tcp { endpoint: Endpoint, max_connections: usize, max_record: usize },
    Udp(SocketAddr),
    Stdin { max_record: usize },
}

#[derive(Clone, PartialEq)]
pub(crate) struct Subscription {
    pub(crate) broker: Broker,
    pub(crate) stream: String,
    pub(crate) subject: Option<String>,
    /// Without one it is named after the app.
    pub(crate) consumer: Option<String>,
    pub(crate) ack_wait: Duration,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Poll {
    pub(crate) database: Database,
    pub(crate) sql: String,
    pub(crate) column: String,
    /// Where a source that has never read starts.
    pub(crate) after: Option<String>,
    pub(crate) period: Duration,
    pub(crate) rows: usize,
    pub(crate) timeout: Duration,
}

/// When a unit of a stream ends.
#[derive(Clone, Copy)]
pub(crate) struct Cutting {
    pub(crate) bytes: usize,
    /// From its first record.
    pub(crate) age: Duration,
}

impl Default for Cutting {
    fn default() -> Self {
        Self { bytes: 4 << 20, age: Duration::from_secs(1) }
    }
}

impl Cutting {
    pub(super) fn read(node: &Node) -> Option<Self> {
        let options = node.fields(&["size", "age"])?;
        let usual = Self::default();
        let bytes = options.or("size", usual.bytes, |size| size.size(1..=MAX_CUT_BYTES));
        let age = options.or("age", usual.age, |age| match age.positive_duration()? {
            long if long > MAX_CUT_AGE => {
                age.refuse("a unit stays open for 1m at most", "for larger files, `gather` in the sink")
            }
            age => Some(age),
        });
        Some(Self { bytes: bytes?, age: age? })
    }
}

fn read_max_record(options: Fields) -> Option<usize> {
    options.or("max_record", DEFAULT_MAX_RECORD, |size| size.size(1..=MAX_RECORD_BYTES))
}

fn read_tcp(options: Fields) -> Option<Live> {
    let endpoint = Endpoint::read(options);
    let max_record = read_max_record(options);
    let max_connections = options.or("max_connections", DEFAULT_MAX_CONNECTIONS, |node| match endpoint {
        Some(Endpoint::Connect(_)) => node.refuse("`max_connections` goes with `listen`", ""),
        _ => node.count(1..=MAX_CONNECTIONS),
    });
    Some(Live::Tcp { endpoint: endpoint?, max_connections: max_connections?, max_record: max_record? })
}

fn read_subscription(options: Fields, base: &Path) -> Option<Subscription> {
    let name = |node: &Node| node.name().map(str::to_owned);
    let broker = Broker::read(options, base);
    let stream = options.required("stream").and_then(name);
    let subject = options.optional("subject", |node| read_subject(node, true));
    let consumer = options.optional("consumer", name);
    let ack_wait = options.or("ack_wait", DEFAULT_ACK_WAIT, Node::positive_duration);
    Some(Subscription { broker: broker?, stream: stream?, subject: subject?, consumer: consumer?, ack_wait: ack_wait? })
}

fn read_poll(options: Fields, base: &Path) -> Option<Poll> {
    let database = Database::read(options, base);
    let sql = options.required("query").and_then(read_sql);
    let column = options.required("rising").and_then(Node::string);
    let after = options.optional("after", Node::string);
    let period = options.or("every", DEFAULT_QUERY_PERIOD, Node::positive_duration);
    let rows = options.or("per_unit", DEFAULT_QUERY_ROWS, |rows| rows.count(1..=MAX_QUERY_ROWS));
    let timeout = options.or("timeout", DEFAULT_TIMEOUT, Node::positive_duration);
    Some(Poll {
        database: database?,
        sql: sql?,
        column: column?,
        after: after?,
        period: period?,
        rows: rows?,
        timeout: timeout?,
    })
}

impl Inlet {
    /// The keys of those that have a schema of the user's.
    pub(super) const KINDS: [&str; 8] = ["tcp", "udp", "stdin", "http", "import", "postgres", "s3", "nats"];

    /// What may stand below the kind's key.
    pub(super) fn options(kind: &str) -> Vec<&'static str> {
        match kind {
            "tcp" => [&Endpoint::OPTIONS[..], &["max_connections", "max_record"]].concat(),
            "udp" => vec!["listen"],
            "stdin" => vec!["max_record"],
            "http" => vec!["max_body"],
            "import" => vec!["stream", "where"],
            "postgres" => {
                [&Database::OPTIONS[..], &["query", "rising", "after", "every", "per_unit", "timeout"]].concat()
            }
            "s3" => [&Bucket::OPTIONS[..], &["pattern", "every", "duplicates", "duplicate_scope"]].concat(),
            _ => [&Broker::OPTIONS[..], &["stream", "subject", "consumer", "ack_wait"]].concat(),
        }
    }

    pub(super) fn read(kind: &str, options: Fields, base: &Path) -> Option<Self> {
        Some(match kind {
            "tcp" => Self::Live(read_tcp(options)?),
            "udp" => Self::Live(Live::Udp(Endpoint::read_listen(options.required("listen")?)?)),
            "stdin" => Self::Live(Live::Stdin { max_record: read_max_record(options)? }),
            "http" => Self::Http {
                max_body: options.or("max_body", DEFAULT_MAX_BODY, |size| size.size(1..=MAX_BODY))? as u64,
            },
            "import" => Self::Import { stream: options.required("stream")?.name()?.to_owned() },
            "postgres" => Self::Postgres(read_poll(options, base)?),
            "s3" => {
                let period = options.or("every", DEFAULT_LISTING_PERIOD, Node::positive_duration);
                Self::S3 { bucket: Bucket::read(options, base)?, period: period? }
            }
            _ => Self::Nats(read_subscription(options, base)?),
        })
    }

    /// What no other source of the same app may read.
    pub(super) fn exclusive(&self) -> Option<String> {
        match self {
            Self::Live(Live::Stdin { .. }) => Some("standard input".into()),
            Self::Import { stream } => Some(format!("the stream `{stream}`")),
            Self::Nats(Subscription { stream, consumer, .. }) => {
                Some(format!("`{stream}` through the `consumer` {}", consumer.as_deref().unwrap_or("of the app")))
            }
            _ => None,
        }
    }
}
