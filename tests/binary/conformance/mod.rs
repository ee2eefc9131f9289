//! Holds each connector to the delivery guarantee that it declares.
//!
//! [`driver`] kills Millrace at each fail point, kills the other system, and checks which records have arrived. To
//! cover a new connector, implement [`Fixture`] for it and add a line to `fixtures!` below.

mod driver;
mod local;
mod process;
mod servers;
mod sockets;
mod systems;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::process::Command;

use serde::Deserialize;

use crate::azure::Azurite;
use crate::hdfs::Hdfs;
use crate::kafka::Kafka;
use crate::postgres::Postgres;
use crate::site::{COPY, Site, table};
use process::Millrace;
use servers::{NatsServer, S3Server, ServerFixture};

/// An app with the connector under test, and the system on the connector's other side (its peer).
///
/// A source's app writes to files, and a sink's app reads files. The record with the id 7 is the line `7,n7`.
trait Fixture {
    fn site(&self) -> &Site;

    /// Adds arguments or pipes to the command that starts Millrace.
    fn prepare(&mut self, _command: &mut Command) {}

    /// Offers records to the app. Millrace may be frozen, or may end at any moment.
    fn feed(&mut self, _millrace: &mut Millrace, ids: Range<u64>) {
        deliver(self.site(), ids);
    }

    /// Every record that has reached the end of the app so far, with any repeats.
    fn arrived(&mut self) -> Vec<String> {
        self.site().rows("rows")
    }

    /// Does the work of a peer that runs inside the test, while the driver waits for Millrace to end.
    fn serve(&mut self) {}

    fn outage(&self) -> Outage;

    /// Millrace is frozen during this call.
    fn kill_peer(&mut self, _millrace: &mut Millrace) {}

    fn restart_peer(&mut self, _millrace: &mut Millrace) {}
}

/// What Millrace does when the connector's peer is killed.
#[derive(Clone, Copy, PartialEq)]
enum Outage {
    /// There is no peer, or no connection to it that could break.
    Impossible,
    /// Millrace goes on and waits for the peer.
    Silent,
    /// Millrace logs a warning, and catches up when the peer is back.
    Reported,
    /// The peer is the other end of a pipe, so a new peer needs a new Millrace process.
    NeedsRestart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    Source,
    Sink,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "these are the usual names")]
enum Guarantee {
    ExactlyOnce,
    AtLeastOnce,
    AtMostOnce,
}

fn declared_guarantees() -> BTreeMap<(String, Role), Guarantee> {
    #[derive(Deserialize)]
    struct Connector {
        name: String,
        role: Role,
        guarantee: Guarantee,
    }
    let connectors: Vec<Connector> = serde_json::from_str(&Site::empty().expect(0, "connectors --json")).unwrap();
    connectors.into_iter().map(|Connector { name, role, guarantee }| ((name, role), guarantee)).collect()
}

/// Makes a test of each line, and lists the connectors in `COVERED`.
macro_rules! fixtures {
    ($($test:ident: $name:literal, $role:ident, $fixture:expr;)*) => {
        const COVERED: &[(&str, Role)] = &[$(($name, Role::$role)),*];
        $(#[test]
        fn $test() {
            let guarantee = declared_guarantees()[&($name.to_owned(), Role::$role)];
            driver::verify($name, Role::$role, guarantee, &mut $fixture);
        })*
    };
}

fixtures! {
    amqp_sink: "amqp", Sink, ServerFixture::<systems::Amqp>::new(Role::Sink);
    amqp_source: "amqp", Source, ServerFixture::<systems::Amqp>::new(Role::Source);
    azure_sink: "azure", Sink, ServerFixture::<Azurite>::new(Role::Sink);
    azure_source: "azure", Source, ServerFixture::<Azurite>::new(Role::Source);
    beacon_source: "beacon", Source, local::Beacon::new();
    export_sink: "export", Sink, local::TwoApps::with_peer("importer");
    files_sink: "files", Sink, local::Files::with_peer("out");
    files_source: "files", Source, local::Files::with_peer("in");
    ftp_sink: "ftp", Sink, ServerFixture::<systems::Remote<false>>::new(Role::Sink);
    ftp_source: "ftp", Source, ServerFixture::<systems::Remote<false>>::new(Role::Source);
    hdfs_sink: "hdfs", Sink, ServerFixture::<Hdfs>::new(Role::Sink);
    hdfs_source: "hdfs", Source, ServerFixture::<Hdfs>::new(Role::Source);
    http_sink: "http", Sink, ServerFixture::<systems::HttpService>::new(Role::Sink);
    http_source: "http", Source, sockets::HttpSource::new();
    import_source: "import", Source, local::TwoApps::with_peer("app");
    kafka_sink: "kafka", Sink, ServerFixture::<Kafka>::new(Role::Sink);
    kafka_source: "kafka", Source, ServerFixture::<Kafka>::new(Role::Source);
    nats_sink: "nats", Sink, ServerFixture::<NatsServer>::new(Role::Sink);
    nats_source: "nats", Source, ServerFixture::<NatsServer>::new(Role::Source);
    odbc_mariadb_sink: "odbc", Sink, ServerFixture::<systems::Odbc<true>>::new(Role::Sink);
    odbc_mariadb_source: "odbc", Source, ServerFixture::<systems::Odbc<true>>::new(Role::Source);
    odbc_postgres_sink: "odbc", Sink, ServerFixture::<systems::Odbc<false>>::new(Role::Sink);
    odbc_postgres_source: "odbc", Source, ServerFixture::<systems::Odbc<false>>::new(Role::Source);
    postgres_sink: "postgres", Sink, ServerFixture::<Postgres>::new(Role::Sink);
    postgres_source: "postgres", Source, ServerFixture::<Postgres>::new(Role::Source);
    radius_source: "radius", Source, sockets::RadiusSource::new();
    s3_sink: "s3", Sink, ServerFixture::<S3Server>::new(Role::Sink);
    s3_source: "s3", Source, ServerFixture::<S3Server>::new(Role::Source);
    sftp_sink: "sftp", Sink, ServerFixture::<systems::Remote<true>>::new(Role::Sink);
    sftp_source: "sftp", Source, ServerFixture::<systems::Remote<true>>::new(Role::Source);
    stdin_source: "stdin", Source, sockets::StdinSource::new();
    stdout_sink: "stdout", Sink, sockets::StdoutSink::new();
    tcp_sink: "tcp", Sink, sockets::TcpSink::new();
    tcp_source: "tcp", Source, sockets::TcpSource::new();
    udp_sink: "udp", Sink, sockets::UdpSink::new();
    udp_source: "udp", Source, sockets::UdpSource::new();
}

/// No server of these can run on loopback. The manual says that they are untested.
const WITHOUT_A_SERVER: &[(&str, Role)] = &[("gcs", Role::Sink), ("gcs", Role::Source)];

#[test]
fn every_connector_has_a_fixture() {
    let covered =
        BTreeSet::from_iter(COVERED.iter().chain(WITHOUT_A_SERVER).map(|(name, role)| (name.to_string(), *role)));
    assert_eq!(BTreeSet::from_iter(declared_guarantees().into_keys()), covered);
}

#[test]
#[should_panic(expected = "these are repeated")]
fn the_driver_notices_a_broken_guarantee() {
    let mut fixture = local::Files::with_peer("out");
    fixture.site().edit("sinks:\n", "sinks:\n  again: { directory: out/rows, name: '{sequence}.csv' }\n");
    driver::verify("files", Role::Sink, Guarantee::ExactlyOnce, &mut fixture);
}

/// An app that copies the records of this source to files.
fn source_site(source: &str) -> Site {
    Site::new(&crate::sockets::app(source, ""))
}

/// An app that copies the records of files to this sink.
fn sink_site(sink: &str) -> Site {
    let app = COPY.replace("settle: 0s", "settle: 0s, poll: 20ms");
    Site::new(&app.replace("rows: {}", &format!("rows: {{ {sink} }}")))
}

fn deliver(site: &Site, ids: Range<u64>) {
    site.deliver(&format!("{:06}.csv", ids.start), table(ids));
}
