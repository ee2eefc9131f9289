//! Fixtures for the connectors whose peer is a server.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};

use super::{Fixture, Millrace, Outage, Role, deliver, sink_site, source_site};
use crate::nats::Nats;
use crate::postgres::Postgres;
use crate::s3::Store;
use crate::site::{Site, lines, table};

/// A server that is the peer of a source in one test, and of a sink in another.
pub(super) trait Server {
    fn new() -> Self;
    fn source(&self) -> Site;
    fn sink(&self) -> Site;
    /// Stores records for the source to read.
    fn write(&mut self, ids: Range<u64>);
    /// All records that the sink has stored.
    fn read(&mut self) -> Vec<String>;
    fn kill(&mut self);
    fn restart(&mut self);
}

pub(super) struct ServerFixture<S> {
    server: S,
    site: Site,
    role: Role,
}

impl<S: Server> ServerFixture<S> {
    pub(super) fn new(role: Role) -> Self {
        let server = S::new();
        let site = match role {
            Role::Source => server.source(),
            Role::Sink => server.sink(),
        };
        Self { server, site, role }
    }
}

impl<S: Server> Fixture for ServerFixture<S> {
    fn site(&self) -> &Site {
        &self.site
    }

    fn feed(&mut self, _: &mut Millrace, ids: Range<u64>) {
        match self.role {
            Role::Source => self.server.write(ids),
            Role::Sink => deliver(&self.site, ids),
        }
    }

    fn arrived(&mut self) -> Vec<String> {
        match self.role {
            Role::Source => self.site.rows("rows"),
            Role::Sink => self.server.read(),
        }
    }

    fn outage(&self) -> Outage {
        Outage::Reported
    }

    fn kill_peer(&mut self, _: &mut Millrace) {
        self.server.kill();
    }

    fn restart_peer(&mut self, _: &mut Millrace) {
        self.server.restart();
    }
}

impl Server for Postgres {
    fn new() -> Self {
        let postgres = Postgres::new();
        postgres.sql("CREATE TABLE t (id int, note text)");
        postgres
    }

    fn source(&self) -> Site {
        self.poller("rising: id")
    }

    fn sink(&self) -> Site {
        sink_site(&format!("postgres: {{ {}, table: t }}", self.options()))
    }

    fn write(&mut self, ids: Range<u64>) {
        self.sql(&format!(
            "INSERT INTO t SELECT id, 'n' || id FROM generate_series({}, {}) id",
            ids.start,
            ids.end - 1
        ));
    }

    fn read(&mut self) -> Vec<String> {
        self.loaded()
    }

    fn kill(&mut self) {
        self.crash();
    }

    fn restart(&mut self) {
        self.start();
    }
}

pub(super) struct NatsServer {
    nats: Nats,
    /// The stream's messages that have been read since the server last started.
    messages: Vec<String>,
}

impl Server for NatsServer {
    fn new() -> Self {
        Self { nats: Nats::new(), messages: Vec::new() }
    }

    fn source(&self) -> Site {
        self.nats.source("20ms")
    }

    fn sink(&self) -> Site {
        sink_site(&format!("nats: {{ {}, subject: calls.out, timeout: 2s }}", self.nats.options()))
    }

    fn write(&mut self, ids: Range<u64>) {
        self.nats.publish("calls.in", lines(ids));
    }

    fn read(&mut self) -> Vec<String> {
        self.nats.with(async |jetstream| {
            let stream = jetstream.get_stream("CALLS").await.unwrap();
            for sequence in self.messages.len() as u64 + 1..=stream.cached_info().state.last_sequence {
                let message = stream.get_raw_message(sequence).await.unwrap();
                self.messages.push(String::from_utf8(message.payload.into()).unwrap());
            }
        });
        self.messages.clone()
    }

    fn kill(&mut self) {
        self.nats.kill();
        self.messages.clear();
    }

    fn restart(&mut self) {
        self.nats.start();
    }
}

pub(super) struct S3Server {
    store: Store,
    /// The records of the objects that have been downloaded since the server last started, by key and ETag.
    objects: BTreeMap<(String, Option<String>), Vec<String>>,
}

impl Server for S3Server {
    fn new() -> Self {
        Self { store: Store::new(), objects: BTreeMap::new() }
    }

    fn source(&self) -> Site {
        source_site(&format!("s3: {{ {}, every: 50ms }}", self.store.options("calls")))
    }

    fn sink(&self) -> Site {
        sink_site(&format!("s3: {{ {} }}", self.store.options("calls")))
    }

    fn write(&mut self, ids: Range<u64>) {
        self.store.put(&format!("calls/{:06}.csv", ids.start), table(ids));
    }

    fn read(&mut self) -> Vec<String> {
        self.store.with(async |store| {
            let listed: Vec<_> = store.list(Some(&"calls".into())).try_collect().await.unwrap();
            let mut records = Vec::new();
            for object in listed {
                let version = (object.location.to_string(), object.e_tag);
                if !self.objects.contains_key(&version) {
                    let bytes = store.get(&object.location).await.unwrap().bytes().await.unwrap();
                    let rows = str::from_utf8(&bytes).unwrap().lines().skip(1).map(str::to_owned);
                    self.objects.insert(version.clone(), rows.collect());
                }
                records.extend_from_slice(&self.objects[&version]);
            }
            records
        })
    }

    fn kill(&mut self) {
        self.store.server = None;
        self.objects.clear();
    }

    fn restart(&mut self) {
        self.store.start();
    }
}
