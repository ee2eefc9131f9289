//! The servers that tests reach through a helper of their own.

use std::ops::Range;

use super::servers::Server;
use super::{sink_site, source_site};
use crate::amqp::{self, RabbitMq};
use crate::azure::Azurite;
use crate::file_servers::FileServer;
use crate::hdfs::Hdfs;
use crate::kafka::{self, Kafka};
use crate::odbc::{MariaDb, Product};
use crate::postgres::Postgres;
use crate::site::{Owned, Site, free_port, lines, table};

fn file_name(ids: &Range<u64>) -> String {
    format!("{:06}.csv", ids.start)
}

pub(super) struct Remote<const IS_SFTP: bool>(FileServer);

impl<const IS_SFTP: bool> Server for Remote<IS_SFTP> {
    fn new() -> Self {
        Self(if IS_SFTP { FileServer::sftp("") } else { FileServer::ftp("") })
    }

    fn source(&self) -> Site {
        source_site(&self.0.source("settle: 0s, after: { move: done }, duplicates: none"))
    }

    fn sink(&self) -> Site {
        sink_site(&self.0.sink())
    }

    fn write(&mut self, ids: Range<u64>) {
        self.0.put(&file_name(&ids), table(ids));
    }

    fn read(&mut self) -> Vec<String> {
        self.0.rows()
    }

    fn kill(&mut self) {
        self.0.kill();
    }

    fn restart(&mut self) {
        self.0.start();
    }
}

impl Server for Hdfs {
    fn new() -> Self {
        Self::new()
    }

    fn source(&self) -> Site {
        source_site(&format!(
            "hdfs: {{ {}, every: 50ms, settle: 0s, after: delete, duplicates: none }}",
            self.options()
        ))
    }

    fn sink(&self) -> Site {
        sink_site(&format!("hdfs: {{ {} }}", self.options()))
    }

    fn write(&mut self, ids: Range<u64>) {
        self.put(&file_name(&ids), &table(ids));
    }

    fn read(&mut self) -> Vec<String> {
        self.rows()
    }

    fn kill(&mut self) {
        self.cluster = None;
    }

    fn restart(&mut self) {
        self.start();
    }
}

impl Server for Azurite {
    fn new() -> Self {
        Self::new()
    }

    fn source(&self) -> Site {
        source_site(&format!("azure: {{ {}, every: 50ms }}", self.options()))
    }

    fn sink(&self) -> Site {
        sink_site(&format!("azure: {{ {} }}", self.options()))
    }

    fn write(&mut self, ids: Range<u64>) {
        self.put(&file_name(&ids), table(ids));
    }

    fn read(&mut self) -> Vec<String> {
        self.rows()
    }

    /// The emulator saves its index only now and then, so a kill would lose what it has acknowledged.
    fn kill(&mut self) {
        self.server.take().unwrap().stop();
    }

    fn restart(&mut self) {
        self.start();
    }
}

impl Server for Kafka {
    fn new() -> Self {
        let mut kafka = Self::new();
        kafka.ask("create calls 2");
        kafka
    }

    fn source(&self) -> Site {
        source_site(&kafka::source(&self.options("calls")))
    }

    fn sink(&self) -> Site {
        sink_site(&format!("kafka: {{ {}, timeout: 10s }}", self.options("calls")))
    }

    fn write(&mut self, ids: Range<u64>) {
        ids.for_each(|id| self.send("calls", id % 2, lines(id..id + 1)));
    }

    fn read(&mut self) -> Vec<String> {
        self.values("calls")
    }

    fn kill(&mut self) {
        Kafka::kill(self);
    }

    fn restart(&mut self) {
        self.start();
    }
}

/// With the messages that have been taken from its queue.
pub(super) struct Amqp(RabbitMq, Vec<String>);

impl Server for Amqp {
    fn new() -> Self {
        Self(RabbitMq::new(), Vec::new())
    }

    fn source(&self) -> Site {
        source_site(&amqp::source(&self.0.options("calls")))
    }

    fn sink(&self) -> Site {
        sink_site(&format!("amqp: {{ {} }}", self.0.options("calls")))
    }

    fn write(&mut self, ids: Range<u64>) {
        self.0.publish("calls", amqp::with_ids(ids));
    }

    fn read(&mut self) -> Vec<String> {
        self.1.extend(self.0.take("calls"));
        self.1.clone()
    }

    fn kill(&mut self) {
        self.0.server = None;
    }

    fn restart(&mut self) {
        self.0.start();
    }
}

pub(super) enum Odbc<const IS_MARIADB: bool> {
    MariaDb(MariaDb),
    Postgres(Postgres),
}

impl<const IS_MARIADB: bool> Odbc<IS_MARIADB> {
    fn database(&self) -> &dyn Product {
        match self {
            Self::MariaDb(database) => database,
            Self::Postgres(database) => database,
        }
    }
}

impl<const IS_MARIADB: bool> Server for Odbc<IS_MARIADB> {
    fn new() -> Self {
        let own = if IS_MARIADB { Self::MariaDb(MariaDb::new()) } else { Self::Postgres(Postgres::new()) };
        own.database().rows("CREATE TABLE t (id int, note text)");
        own
    }

    fn source(&self) -> Site {
        source_site(&format!(
            "odbc: {{ {}, query: SELECT * FROM t, rising: id, every: 20ms }}",
            self.database().options()
        ))
    }

    fn sink(&self) -> Site {
        sink_site(&format!("odbc: {{ {}, table: t }}", self.database().options()))
    }

    fn write(&mut self, ids: Range<u64>) {
        let rows = Vec::from_iter(ids.map(|id| format!("({id}, 'n{id}')")));
        self.database().rows(&format!("INSERT INTO t VALUES {}", rows.join(", ")));
    }

    fn read(&mut self) -> Vec<String> {
        self.database().rows("SELECT * FROM t")
    }

    fn kill(&mut self) {
        match self {
            Self::MariaDb(database) => database.server = None,
            Self::Postgres(database) => database.crash(),
        }
    }

    fn restart(&mut self) {
        match self {
            Self::MariaDb(database) => database.start(),
            Self::Postgres(database) => database.start(),
        }
    }
}

/// Another Millrace, whose HTTP source honours the idempotency key.
pub(super) struct HttpService {
    site: Site,
    port: u16,
    server: Option<Owned>,
}

impl Server for HttpService {
    fn new() -> Self {
        let mut service = Self { site: source_site("http: {}"), port: free_port(), server: None };
        service.restart();
        service
    }

    fn source(&self) -> Site {
        unreachable!("the source has a fixture of its own")
    }

    fn sink(&self) -> Site {
        sink_site(&format!(
            "http: {{ url: 'http://127.0.0.1:{}/v1/apps/app/sources/feed', per_request: 2 }}",
            self.port
        ))
    }

    fn write(&mut self, _: Range<u64>) {
        unreachable!("the source has a fixture of its own")
    }

    fn read(&mut self) -> Vec<String> {
        self.site.rows("rows")
    }

    fn kill(&mut self) {
        self.server = None;
    }

    fn restart(&mut self) {
        let mut command = self.site.command(&format!("run app.yaml --listen 127.0.0.1:{}", self.port));
        self.server = Some(Owned(command.stderr(std::process::Stdio::null()).spawn().unwrap()));
    }
}
